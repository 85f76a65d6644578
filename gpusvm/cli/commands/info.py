"""`gpusvm info`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from gpusvm import __version__
from gpusvm.cli import console
from gpusvm.cli.options import Json
from gpusvm.messages import printable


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
    lists = {"preparation": fields.get("preparation", []), "largest_weights": _weight_lines(fields)}
    blocks = [console.listing({key: value for key, value in fields.items() if key not in lists})]
    blocks += ["\n".join(map(printable, lines)) for lines in lists.values() if lines]
    console.result("\n\n".join(blocks), fields, as_json)


def _weight_lines(fields: dict[str, Any]) -> list[str]:
    lines = [
        f"{entry['weight']:+10.4g}  {entry['column']}" + (f" (for {entry['for']})" if entry["for"] else "")
        for entry in fields.get("largest_weights", [])
    ]
    return lines and ["The largest weights, on the prepared columns:", *lines]


def _model(path: Path) -> dict[str, Any]:
    from gpusvm.cli.models import load_model
    from gpusvm.cli.training.summary import described, largest_weights

    loaded = load_model(path)
    fields: dict[str, Any] = {"model": path, "format": "libsvm" if loaded.is_libsvm else "gpusvm"}
    fields |= described(loaded.svm, loaded.threshold)
    if loaded.svm.kernel == "linear":
        fields["largest_weights"] = largest_weights(loaded.svm, loaded.prepared_columns, not loaded.zero_based)
    if loaded.is_libsvm:  # the format keeps only what prediction needs
        return {key: fields[key] for key in fields if key not in ("C", "nu", "epsilon", "rows", "features", "device")}
    columns = getattr(loaded.preparation or loaded.svm, "feature_names_in_", None)
    steps = loaded.preparation.describe() if loaded.preparation else []
    return fields | {"target": loaded.target, "columns": columns, "preparation": steps}


def _machine() -> dict[str, Any]:
    from gpusvm.backends.devices import default_threads, survey_gpus
    from gpusvm.backends.host_memory import free_bytes

    return {
        "version": __version__,
        "cpu_threads": default_threads(),
        "free_memory_mb": free_bytes() >> 20,
    } | survey_gpus()
