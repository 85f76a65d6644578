"""`gpusvm train` and `gpusvm tune`, which make a model from data."""

import math
from dataclasses import replace
from typing import Annotated, Any

from typer import BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Data, Fitting, Html, NewModel, Reading, Running, flag
from gpusvm.cli.outputs import check_output

MOST_VALUES = 10_000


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


def _numbers(words: str) -> list[float]:
    try:
        return sorted({float(word) for word in words.split(",")})
    except ValueError:
        raise BadParameter(f"{words!r} is not a list of numbers such as 1,10,100.") from None


def _powers(words: str) -> list[float]:
    """As in LIBSVM's grid.py, where null leaves the parameter at its default."""
    if words == "null":
        return []
    try:
        begin, end, step = map(float, words.split(","))
        count = math.floor((end - begin) / step + 1e-9) + 1 if begin != end else 1
        if 0 < count <= MOST_VALUES and max(abs(begin), abs(end)) < 1000:
            return sorted(2 ** (begin + k * step) for k in range(count))
    except (ValueError, ArithmeticError):
        pass
    raise BadParameter(f"{words!r} is not BEGIN,END,STEP such as -5,15,2, with 1 to {MOST_VALUES:,} values.")


def _values(names: str, what: str) -> Any:
    return flag(names, "X,X,...", f"Values of {what} to try, instead of the default ones.", parser=_numbers)


def tune(
    data: Data,
    model: NewModel = None,
    *,
    cost: Annotated[Any, _values("-c --cost", "C")] = None,
    gamma: Annotated[Any, _values("-g --gamma", "gamma")] = None,
    nu: Annotated[Any, _values("-n --nu", "nu")] = None,
    epsilon: Annotated[Any, _values("-p --epsilon", "epsilon")] = None,
    log2c: Annotated[
        Any, flag("-log2c --log2c", "BEGIN,END,STEP", "Values of C as powers of 2.", parser=_powers)
    ] = None,
    log2g: Annotated[Any, flag("-log2g --log2g", "BEGIN,END,STEP", "The same for gamma.", parser=_powers)] = None,
    random: Annotated[
        int | None,
        flag("--random", "N", "Try N random candidates from the values' ranges, not the grid.", min=1, max=MOST_VALUES),
    ] = None,
    folds: Annotated[int, flag("-v --folds", "N", "Folds of cross-validation.", min=2)] = 5,
    fitting: Fitting,
    reading: Reading,
    running: Running,
) -> None:
    """Scale, search for parameters, and save the best model.

    \b
    Examples:
      gpusvm tune sklearn:digits
      gpusvm tune --target species --metric balanced_accuracy penguins.csv penguins.model
      gpusvm tune -t linear,rbf --target kind --positive fraud --metric average_precision payments.csv
      gpusvm tune --random 40 --groups patient --target outcome visits.csv
      gpusvm tune -log2c -5,15,2 -log2g 3,-15,-2 train.txt
      gpusvm tune -c 1,10,100 -g 0.01,0.1 -v 3 --checkpoint search.state train.txt
    """
    from gpusvm.cli.training import fitting as work
    from gpusvm.cli.training.input import read_jobs
    from gpusvm.cli.training.search import search

    if (cost and log2c is not None) or (gamma and log2g is not None):
        raise BadParameter("Give a parameter's values once: -c or -log2c, and -g or -log2g.")
    path = work.model_path(data, model, fitting)
    jobs = read_jobs(data, {}, fitting, reading, running, tuning=True)
    for job in jobs:
        work.check_flags(job, fitting)
    given = {"C": cost, "gamma": gamma, "nu": nu, "epsilon": epsilon}
    given |= {} if log2c is None else {"C": log2c or [1.0]}
    given |= {} if log2g is None else {"gamma": log2g or [1 / job.rows.shape[1]]}
    found = search(jobs, given, random, folds, fitting, running)
    job = next(own for own in jobs if own.svm.kernel == found["best"].get("kernel", own.svm.kernel))
    job.svm.set_params(**found["best"])
    summary = work.fit_and_save(job, path, replace(fitting, checkpoint=None), running, folds)
    has_moved = fitting.threshold and found["metric"] not in ("average_precision", "roc_auc")
    score = {f"cross-validated {found['metric']}{' without the threshold' if has_moved else ''}": found["score"]}
    score["always guessing"] = found["guessing_score"]
    console.result("" if running.quiet else console.listing(summary | score), summary | found, running.as_json)
