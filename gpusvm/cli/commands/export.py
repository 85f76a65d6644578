"""`gpusvm export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Json, Model, flag
from gpusvm.cli.outputs import LIBSVM_MODEL, ONNX_MODEL, check_output


def export(
    model: Model,
    out: Annotated[Path, Argument(metavar="OUT", help="Where to write.")],
    double: Annotated[bool, flag("--double", None, "The ONNX model takes and gives float64, not float32.")] = False,
    as_json: Json = False,
) -> None:
    """Write a model in ONNX's format or LIBSVM's.

    An OUT that ends in .onnx gets the model with its preparation. Any other gets LIBSVM's format, which can't hold
    scaling, encoded columns, text labels, a threshold or a kernel that LIBSVM lacks.

    \b
    Examples:
      gpusvm export penguins.model penguins.onnx
      gpusvm export train.txt.model libsvm.model
    """
    import gpusvm
    from gpusvm.cli.models import load_model
    from gpusvm.io import read_libsvm_model, write_libsvm_model, write_onnx_model

    as_onnx = out.suffix.lower() == ".onnx"
    check_output(out, model, replaces=(ONNX_MODEL if as_onnx else LIBSVM_MODEL,))
    loaded = load_model(model)
    if as_onnx:
        write_onnx_model(read_libsvm_model(model) if loaded.is_libsvm else gpusvm.load(model), out, double=double)
    elif double:
        raise BadParameter("--double goes with an OUT that ends in .onnx.")
    elif loaded.threshold:
        raise ValueError(f"{model} has a threshold, which LIBSVM's format can't hold. Export it to a .onnx file.")
    elif not all(getattr(step, "is_identity_", False) for step in loaded.steps):
        raise ValueError(
            f"{model} prepares its data, which LIBSVM's format can't hold. Export it to a .onnx file, or train it on "
            "a LIBSVM file with --no-scale, after svm-scale if need be."
        )
    else:
        write_libsvm_model(loaded.svm, out, zero_based=loaded.zero_based)
    console.result("", {"model": out, "format": "onnx" if as_onnx else "libsvm"}, as_json)
