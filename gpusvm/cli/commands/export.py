"""`gpusvm export` and `gpusvm compress`, which write a model in another form."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Data, Json, Model, Reading, Running, flag
from gpusvm.cli.outputs import LIBSVM_MODEL, MODEL, ONNX_MODEL, check_output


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


def compress(
    data: Data,
    model: Model,
    out: Annotated[Path, Argument(metavar="OUT", help="Where to save the smaller model, in MODEL's format.")],
    *,
    max_error: Annotated[
        float | None,
        flag("--max-error", "X", "The share of the labels, or of a regression's variance, that may change: 0.01."),
    ] = None,
    max_vectors: Annotated[int | None, flag("--max-vectors", "N", "A size, in place of --max-error.", min=1)] = None,
    reading: Reading,
    running: Running,
) -> None:
    """Make a model with fewer support vectors, which predicts sooner.

    DATA has rows like those that the model will meet, such as its training rows. They need no labels.

    \b
    Examples:
      gpusvm compress train.csv large.model small.model
      gpusvm compress --max-vectors 200 train.txt train.txt.model small.model
    """
    import gpusvm
    from gpusvm.cli.models import ready_to_predict, save_like
    from gpusvm.estimators.threshold import split_threshold

    if max_error is not None and (max_vectors or not 0 <= max_error < 1):
        raise BadParameter("Give either --max-vectors, or a --max-error of at least 0 and under 1.")
    check_output(out, data, model, replaces=(MODEL, LIBSVM_MODEL))
    job = ready_to_predict(data, model, reading, running)
    limit = {"max_vectors": max_vectors} if max_error is None else {"max_error": max_error}
    job.svm.set_params(verbose=console.shows_progress(running))
    svm = split_threshold(gpusvm.compress(job.model, job.rows, **limit))[0].set_params(verbose=False)
    save_like(job.loaded, svm, out, zero_based=job.is_libsvm)
    fields = {"model": out, "support_vectors": svm.support_.size, "before": job.svm.support_.size}
    fields["compression_error"] = svm.compression_error_
    console.result("" if running.quiet else console.listing(fields), fields, running.as_json)
