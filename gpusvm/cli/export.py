"""`gpusvm export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gpusvm.cli import console
from gpusvm.cli.options import Json, Model
from gpusvm.cli.outputs import check_output


def export(
    model: Model, out: Annotated[Path, Argument(metavar="OUT", help="Where to write.")], as_json: Json = False
) -> None:
    """Write a model in LIBSVM's format, for svm-predict.

    That format can't hold scaling, encoded columns, text labels or a kernel that LIBSVM lacks.

    \b
    Example:
      gpusvm export train.txt.model libsvm.model
    """
    from gpusvm.cli.models import load_model
    from gpusvm.io import write_libsvm_model

    check_output(out, model)
    loaded = load_model(model)
    if not all(getattr(step, "is_identity_", False) for step in loaded.steps):
        raise ValueError(
            f"{model} prepares its data, which LIBSVM's format can't hold. To export a model, train it on a "
            "LIBSVM file with --no-scale, after svm-scale if need be."
        )
    write_libsvm_model(loaded.svm, out, zero_based=loaded.zero_based)
    console.result("", {"model": out, "format": "libsvm"}, as_json)
