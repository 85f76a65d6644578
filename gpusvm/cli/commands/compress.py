"""`gpusvm compress`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Data, Model, Reading, Running, flag
from gpusvm.cli.outputs import LIBSVM_MODEL, MODEL, check_output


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
