"""`gpusvm info`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from gpusvm import __version__
from gpusvm.cli import console
from gpusvm.cli.options import Json


def info(
    model: Annotated[Path | None, Argument(metavar="MODEL", help="In gpusvm's format or LIBSVM's.")] = None,
    as_json: Json = False,
) -> None:
    """Describe a model, or the devices.

    Without MODEL, it says what is missing for a GPU.

    \b
    Examples:
      gpusvm info
      gpusvm info --json penguins.model
    """
    fields = _model(model) if model else _machine()
    text = console.listing({key: value for key, value in fields.items() if key != "preparation"})
    steps = "".join(f"\n{console.printable(step)}" for step in fields.get("preparation", []))
    console.result(text + (steps and f"\n{steps}"), fields, as_json)


def _model(path: Path) -> dict[str, Any]:
    from gpusvm.cli.models import load_model
    from gpusvm.cli.summary import described

    loaded = load_model(path)
    fields = {"model": path, "format": "libsvm" if loaded.is_libsvm else "gpusvm", **described(loaded.svm)}
    if loaded.is_libsvm:  # the format keeps only what prediction needs
        return {key: fields[key] for key in fields if key not in ("C", "nu", "epsilon", "rows", "features", "device")}
    columns = getattr(loaded.preparation or loaded.svm, "feature_names_in_", None)
    steps = loaded.preparation.describe() if loaded.preparation else []
    if loaded.threshold:
        fields |= {"threshold": loaded.threshold.threshold, "threshold_class": loaded.threshold.pos_label}
    return fields | {"target": loaded.target, "columns": columns, "preparation": steps}


def _machine() -> dict[str, Any]:
    from gpusvm.backends.devices import choose_backend, default_threads, gpu_present
    from gpusvm.backends.errors import DeviceError
    from gpusvm.backends.host_memory import free_bytes

    gpus: list[str] = []
    try:
        while True:  # until there is no such GPU
            choose_backend(name := f"cuda:{len(gpus)}")
            gpus.append(name)
    except DeviceError as error:
        problem = str(error)
    return {
        "version": __version__,
        "cpu_threads": default_threads(),
        "free_memory_mb": free_bytes() >> 20,
        "gpu_present": bool(gpus) or gpu_present(),
        "gpus": gpus,
        "gpu_problem": None if gpus else problem,
    }
