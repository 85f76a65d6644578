"""One fit over a Dask cluster. Many functions are dealt out to the workers, and a large one is solved in blocks."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config

from gpusvm.backends.arrays import to_host
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Counts, Matrix
from gpusvm.fitting.assembly import assembled, warn_unless_converged
from gpusvm.fitting.audit import Audit
from gpusvm.fitting.fit import fit as fit_by
from gpusvm.fitting.fit import solved
from gpusvm.fitting.functions import Functions, renumbered
from gpusvm.fitting.inputs import kind_of, on_rows, shift_for
from gpusvm.fitting.model import KernelModel
from gpusvm.fitting.planning import Basis, basis_of, limits_of, set_up, with_kernel
from gpusvm.fitting.probability import FOLDS
from gpusvm.fitting.request import Estimator, Request, Training
from gpusvm.fitting.schemes import Targets
from gpusvm.model_selection.distributed.cluster_rows import (
    Chunks,
    ClusterRows,
    StopIfCancelled,
    is_dask,
    is_small,
    on_worker,
)
from gpusvm.model_selection.distributed.remote import Calls, Opaque, result_of
from gpusvm.model_selection.study import final_step, fits_as_ours, takes_all, unprefixed
from gpusvm.solver.blocks import BlockSolver
from gpusvm.solver.control import Control


def fit(estimator: Any, X: Any, y: Any = None, sample_weight: Any = None, *, client: Any = None) -> Any:
    """Fit an estimator on a cluster's workers, each with its own GPU, or else its own threads.

    The model is that of a local fit, to within `tol`. Many functions, such as pairs of classes, are dealt out whole.
    A single large one is spread over all the workers, unless one of them alone is faster. The work of a worker that is
    lost goes to the others. With `max_time` or `warm_start` the fit runs in this process.

    Parameters
    ----------
    estimator : estimator or Pipeline
        One of gpusvm's, or a Pipeline that ends in one, whose other steps are fitted here. It is fitted in place.
    X : array, sparse matrix, or Dask array or data frame
        A Dask collection's rows stay on the workers. It can't go with a Pipeline's other steps, a precomputed or
        callable kernel, `max_time` or `warm_start`.
    y, sample_weight
        As for the estimator's `fit`, or Dask collections, which are brought to this process.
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
    has_head = bool(prefix) and len(estimator) > 1
    if client is not None:
        if is_dask(X):
            _refuse_what_needs_all_rows(svm, has_head)
        y = client.compute(y).result() if is_dask(y) else y
        params = {name: client.compute(value).result() if is_dask(value) else value for name, value in params.items()}
    if has_head:
        head = estimator[:-1]
        X = head.fit_transform(to_host(X), to_host(y))
        estimator.steps = [*head.steps, estimator.steps[-1]]
    if client is None or svm.max_time or svm.warm_start:
        svm.fit(X, y, **params)
        return estimator
    with closing(Calls(client)) as calls:
        fit_by(svm, Chunks(calls, X) if is_dask(X) else to_host(X), y, method=partial(_on_cluster, calls), **params)
    warn_unless_converged(svm)
    return estimator


def _refuse_what_needs_all_rows(svm: Estimator, has_head: bool) -> None:
    svm._validate_params()
    settings = {
        "A Pipeline's other steps": has_head,
        "kernel='precomputed'": svm.kernel == "precomputed",
        "A callable kernel": callable(svm.kernel),
        "max_time": svm.max_time,
        "warm_start": svm.warm_start,
    }
    for name, is_set in settings.items():
        if is_set:
            raise ValueError(f"{name} can't be used with an X that stays on the workers. Pass X.compute() instead.")


def fit_with(estimator: Any, X: Any, y: Any, params: dict[str, Any], client: Any) -> Any:
    """A search's refit, of any estimator and with any arguments."""
    prefix = final_step(estimator)[0]
    routed = prefix and params and get_config()["enable_metadata_routing"]
    if client is None or routed or not takes_all(estimator, params):
        return estimator.fit(X, y, **params)
    return _fit(estimator, X, y, client, **unprefixed(params, prefix))


def _on_cluster(calls: Calls, svm: Estimator, training: Training, control: Control) -> KernelModel:
    X, request = training.X, training.request.with_folds()
    functions = request.scheme.functions
    are_many = functions >= len(calls.workers)
    if not isinstance(X, Chunks):
        is_given = kind_of(svm.kernel) == Kind.PRECOMPUTED
        if are_many or is_given or is_small(X, request.most_variables(request.targets.segment)):
            if control.checkpoint:  # A worker reports nothing until it has solved its share.
                return solved(svm, training._replace(request=request), control)
            basis = basis_of(svm, X, training.weight)
            found, device = _dealt_out(calls, with_kernel(svm, basis.kernel), X, request)
            return assembled(svm, found, basis._replace(device=device), training)
        X = Chunks(calls, X)
    rows = ClusterRows(X, svm, training.weight)
    if functions > 1 and are_many and X.shape[0] <= rows.capacity and not control.checkpoint:
        found, _ = _dealt_out(calls, rows.settings, X, request)
    else:
        if control.watcher:
            control.watcher.expect(X.shape[0], request.all_variables(), FOLDS * request.calibrates)
        audit = None if rows.device == "cpu" else Audit(X, rows, None, svm.tol, rows.device)
        solver = BlockSolver(None, rows, request.targets.segment, 0, *limits_of(svm), control, audit=audit)
        found = request.solve(solver)
        solver.confirm()
    model = assembled(svm, found, Basis(training.X, rows.kernel, None, rows.device), training)
    model.shift = shift_for(model.vectors, model.kernel)
    return model


def _dealt_out(calls: Calls, settings: Any, X: Any, request: Request) -> tuple[Functions, str]:
    """Each worker solves a share of the functions, on the rows that those need. Also gives the first one's device."""
    opponents = request.scheme.segments()
    shares = np.array_split(np.arange(len(opponents)), min(len(calls.workers), len(opponents)))
    rows = [_rows_of(opponents[share], request.targets) for share in shares]
    for share, own in zip(shares, rows, strict=True):
        if isinstance(X, Chunks):
            part = X.gathered(own.astype(np.int32))
        elif own.size == X.shape[0]:
            part = X
        else:
            part = on_rows(X, own, kind_of(settings.kernel))
        order = Opaque((request._replace(targets=request.targets.on_rows(own)), share))
        calls.add(on_worker, _solved, Opaque(settings), part, order)
    parts, devices = zip(*_gathered(dict(calls.completed())), strict=True)
    whole = [part._replace(coef=renumbered(part.coef, own, X.shape[0])) for part, own in zip(parts, rows, strict=True)]
    return Functions.joined(whole), devices[0]


def _rows_of(opponents: Counts, targets: Targets) -> Counts:
    """With one that has weight, which a pair of weightless classes needs."""
    wanted = np.isin(targets.segment, opponents) | (opponents < 0).any()
    wanted[np.argmax(targets.weight > 0)] = True
    return np.flatnonzero(wanted)


def _solved(svm: Any, X: Matrix, order: Opaque) -> tuple[Functions, str]:
    request, share = order.content
    segment = np.unique(request.targets.segment, return_inverse=True)[1].astype(np.int32)
    with set_up(svm, X, segment, request.most_variables(segment), Control(StopIfCancelled())) as (solver, basis):
        return request.solve(solver, share), basis.device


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
