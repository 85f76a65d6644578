"""`gpusvm tune`."""

import math
from dataclasses import replace
from typing import Annotated, Any

from typer import BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Data, Fitting, NewModel, Reading, Running, flag

MOST_VALUES = 10_000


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
