"""`gpusvm tune`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import BadParameter

from gpusvm.cli import console
from gpusvm.cli.options import Data, Fitting, NewModel, Reading, Running, flag


def _numbers(words: str) -> list[float]:
    try:
        return sorted({float(word) for word in words.split(",")})
    except ValueError:
        raise BadParameter(f"{words!r} is not a list of numbers such as 1,10,100.") from None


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
    folds: Annotated[int, flag("-v --folds", "N", "Folds of cross-validation.", min=2)] = 5,
    metric: Annotated[
        str | None, flag("--metric", "NAME", "A scikit-learn scorer. By default accuracy, or r2 for regression.")
    ] = None,
    fitting: Fitting,
    reading: Reading,
    running: Running,
) -> None:
    """Scale, search a grid, and save the best model.

    \b
    Examples:
      gpusvm tune sklearn:digits
      gpusvm tune --target species --metric balanced_accuracy penguins.csv penguins.model
      gpusvm tune -c 1,10,100 -g 0.01,0.1 -v 3 --checkpoint search.state train.txt
    """
    from gpusvm.backends.kernel import BY_NAME
    from gpusvm.cli import fitting as work
    from gpusvm.cli.search import search

    if fitting.svm_type == "one-class":
        raise BadParameter("A one-class model has no labels to be tuned against. Use `gpusvm train -s one-class`.")
    if fitting.scale is None:
        fitting = replace(fitting, scale=fitting.kernel != "precomputed" and not BY_NAME[fitting.kernel].non_negative)
    path = work.model_path(data, model, fitting)
    plan = work.plan(data, {}, fitting, reading, running)
    given = {"C": cost, "gamma": gamma, "nu": nu, "epsilon": epsilon}
    found = search(plan, given, folds, metric, fitting, running)
    plan.svm.set_params(**found["best"])
    summary = work.fit_and_save(plan, path, None, running)
    score = {f"cross-validated {found['metric']}": found["score"]}
    console.result("" if running.quiet else console.listing(summary | score), summary | found, running.as_json)
