"""One fit over a Dask cluster. Its functions are independent problems, so each worker takes a share of them."""

import copy
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config

from gpusvm.backends.arrays import to_host
from gpusvm.backends.devices import repeated
from gpusvm.backends.protocol import Counts, Mask, Matrix
from gpusvm.fitting.assembly import assembled, warn_unless_converged
from gpusvm.fitting.fit import fit as fit_by
from gpusvm.fitting.functions import Functions, renumbered
from gpusvm.fitting.model import KernelModel
from gpusvm.fitting.planning import basis_of, set_up
from gpusvm.fitting.request import Estimator, Request, Training
from gpusvm.fitting.schemes import Targets
from gpusvm.model_selection.distributed import shares
from gpusvm.model_selection.distributed.remote import Calls, Opaque, result_of
from gpusvm.model_selection.study import final_step, fits_as_ours, takes_all, unprefixed
from gpusvm.solver.control import Control

TRIAL_ROWS = 5 * shares.SAMPLED_ROWS  # On so many, a trial on a sample costs little beside the fit.
TRIAL_STEPS = 2000
TRIAL_TOL = 0.1


def fit(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, *, client: Any = None) -> Any:
    """Fit an estimator, with its pairs of classes or its targets spread over a cluster's workers.

    The model is that of a local fit, to within `tol`. Each worker gets only the rows that its share needs, and uses
    its own GPU, or else its own threads. The work of a worker that is lost goes to the others. One function, as for two
    classes, is solved by one worker. With `max_time`, `checkpoint` or `warm_start` the fit runs in this process.

    Parameters
    ----------
    estimator : estimator or Pipeline
        One of gpusvm's, or a Pipeline that ends in one, whose other steps are fitted here. It is fitted in place.
    X, y, sample_weight
        As for its `fit`.
    client : dask.distributed.Client or None, default=None
        Without one, this is the estimator's own `fit`.

    Returns
    -------
    estimator or Pipeline
        The same object.

    Raises
    ------
    Exception
        The first that a worker raised, with a note on every worker that failed.
    """
    svm = final_step(estimator)[1]
    if not fits_as_ours(svm):
        raise TypeError(
            f"Expected one of gpusvm's estimators, or a Pipeline that ends in one, not {type(svm).__name__}."
        )
    return _fit(estimator, X, y, client, sample_weight=sample_weight)


def _fit(estimator: Any, X: Any, y: Any, client: Any, **params: Any) -> Any:
    prefix, svm = final_step(estimator)
    if prefix and len(estimator) > 1:
        head = estimator[:-1]
        X = head.fit_transform(to_host(X), to_host(y))
        estimator.steps = [*head.steps, estimator.steps[-1]]
    if client is None or svm.max_time or svm.checkpoint or svm.warm_start:
        svm.fit(X, y, **params)
    else:
        fit_by(svm, to_host(X), y, method=partial(_on_cluster, client), **params)
        warn_unless_converged(svm)
    return estimator


def fit_with(estimator: Any, X: Any, y: Any, params: dict[str, Any], client: Any) -> Any:
    """A search's refit, of any estimator and with any arguments."""
    prefix = final_step(estimator)[0]
    routed = prefix and params and get_config()["enable_metadata_routing"]
    if client is None or routed or not takes_all(estimator, params):
        return estimator.fit(X, y, **params)
    return _fit(estimator, X, y, client, **unprefixed(params, prefix))


class Share(NamedTuple):
    svm: Any  # unfitted, with gamma as a number
    X: Matrix
    request: Request
    functions: Counts

    def on_rows(self, rows: Counts, functions: Counts) -> "Share":
        X = self.X
        if rows.size < X.shape[0]:
            X = X[np.ix_(rows, rows)] if self.svm.kernel == "precomputed" else X[rows]
        return Share(self.svm, X, self.request._replace(targets=self.request.targets.on_rows(rows)), functions)

    def solved(self) -> tuple[Functions, str]:
        """With the device's name."""
        request = self.request
        segment = np.unique(request.targets.segment, return_inverse=True)[1].astype(np.int32)
        with set_up(self.svm, self.X, segment, request.most_variables(segment)) as (solver, basis):
            return request.solve(solver, self.functions), basis.device


def _on_cluster(client: Any, svm: Estimator, training: Training, control: Control) -> KernelModel:
    request = training.request.with_folds()
    segment = request.targets.segment
    basis = basis_of(svm, training.X, training.weight)
    kernel = {"kernel": basis.kernel.kind.name.lower(), "gamma": basis.kernel.gamma}
    settings = type(svm)(**svm.get_params(deep=False) | kernel)
    whole = Share(settings, training.X, request, np.arange(request.scheme.functions))
    opponents = request.scheme.segments()
    trial = partial(_support_on, whole) if segment.size >= TRIAL_ROWS else None
    with closing(Calls(client)) as calls:
        groups = shares.divide(opponents, segment, len(calls.workers), trial)
        rows = [_rows_of(opponents[group], request.targets) for group in groups]
        for group, own in zip(groups, rows, strict=True):
            calls.add(_solve, Opaque(whole.on_rows(own, group)))
        results = _gathered(dict(calls.completed()))
    parts = [
        functions._replace(coef=renumbered(functions.coef, own, segment.size))
        for (functions, _), own in zip(results, rows, strict=True)
    ]
    functions = Functions.joined(parts).taken(np.argsort(np.concatenate(groups)))
    return assembled(svm, functions, basis._replace(device=results[0][1]), training)


def _rows_of(opponents: Counts, targets: Targets) -> Counts:
    """With one that has weight, which a pair of weightless classes needs."""
    wanted = np.isin(targets.segment, opponents) | (opponents < 0).any()
    wanted[np.argmax(targets.weight > 0)] = True
    return np.flatnonzero(wanted)


def _support_on(whole: Share, rows: Counts) -> Mask:
    """From a rough fit here. It only guides the division, so any failure makes every row count."""
    svm = copy.copy(whole.svm).set_params(device="cpu", tol=TRIAL_TOL, max_iter=TRIAL_STEPS)
    targets = whole.request.targets
    targets = targets._replace(fold=None, weight=np.where(targets.weight > 0, targets.weight, 1))
    trial = whole._replace(svm=svm, request=whole.request._replace(targets=targets, calibrates=False))
    try:
        functions, _ = repeated(trial.on_rows(rows, whole.functions).solved)
        return functions.coef.toarray() != 0
    except ValueError:
        return np.ones((whole.functions.size, rows.size), np.bool_)


def _solve(parcel: Opaque) -> tuple[Functions, str]:
    from distributed import get_worker

    share = parcel.content
    worker = get_worker()
    if share.svm.n_jobs is None:
        share.svm.n_jobs = worker.state.nthreads
    try:
        return repeated(share.solved)
    except Exception as error:
        cause = f", caused by {error.__cause__!r}" if error.__cause__ else ""
        error.add_note(f"On the worker {worker.address}: {error!r}{cause}")
        raise


def _gathered(futures: dict[int, Any]) -> list[tuple[Functions, str]]:
    results = []
    errors = []
    for number in sorted(futures):
        try:
            results.append(result_of(futures[number]))
        except Exception as error:
            errors.append(error)
    for other in errors[1:]:
        errors[0].add_note(getattr(other, "__notes__", [repr(other)])[-1])
    if errors:
        raise errors[0]
    return results
