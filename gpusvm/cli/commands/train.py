"""`gpusvm train`."""

from typing import Annotated, Any

from typer import BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Data, Fitting, Html, NewModel, Reading, Running, flag
from gpusvm.cli.outputs import check_output


def _gamma(word: str) -> Any:
    try:
        return word if word in ("auto", "scale") else float(word) or "auto"  # LIBSVM takes 0 for its default
    except ValueError:
        raise BadParameter(f"{word!r} is not a number, auto or scale.") from None


def train(
    data: Data,
    model: NewModel = None,
    *,
    cost: Annotated[float, flag("-c --cost", "X", "C, the penalty on slack; inf allows none.")] = 1.0,
    gamma: Annotated[
        str, flag("-g --gamma", "X", "A number, auto (1/features) or scale (from the data's spread).", parser=_gamma)
    ] = "auto",
    nu: Annotated[float, flag("-n --nu", "X", "For nu-svc, one-class and nu-svr.")] = 0.5,
    epsilon: Annotated[float, flag("-p --epsilon", "X", "The error that costs nothing in epsilon-svr.")] = 0.1,
    folds: Annotated[int | None, flag("-v --folds", "N", "Cross-validate, and save no model.", min=2)] = None,
    html: Html = None,
    fitting: Fitting,
    reading: Reading,
    running: Running,
) -> None:
    """Train a model, or cross-validate one. It takes svm-train's flags.

    \b
    Examples:
      gpusvm train --target species penguins.csv penguins.model
      gpusvm train --target kind --positive fraud --threshold sensitivity=0.95 payments.csv
      gpusvm train --target species -v 5 --html report.html penguins.csv
      gpusvm train -c 32 -g 0.0078125 -w1 2 -w-1 5 train.txt
      gpusvm train --type epsilon-svr -c 100 -v 5 sklearn:diabetes
    """
    from gpusvm.backends.devices import expect_one_job
    from gpusvm.cli.training import fitting as work
    from gpusvm.cli.training.input import read_jobs

    if folds and fitting.checkpoint:
        raise BadParameter("--checkpoint doesn't go with -v. `gpusvm tune` can resume a cross-validation.")
    if fitting.metric and not folds:
        raise BadParameter("--metric scores a cross-validation, so it needs -v.")
    if html and not folds:
        raise BadParameter("--html reports on a cross-validation, so it needs -v. For a saved model, use evaluate.")
    check_output(html, data, model)
    path = None if folds else work.model_path(data, model, fitting)
    (job,) = read_jobs(data, {"C": cost, "gamma": gamma, "nu": nu, "epsilon": epsilon}, fitting, reading, running)
    work.check_flags(job, fitting, saves=not folds)
    if path:
        expect_one_job()
        summary = work.fit_and_save(job, path, fitting, running)
        console.result("" if running.quiet else console.listing(summary), summary, running.as_json)
    elif folds:
        from gpusvm.cli.training.validation import cross_validation

        console.notes([f"-v saves no model, so {model} isn't written."] if model else [], running)
        console.result(*cross_validation(job, folds, html, fitting, running), running.as_json)
