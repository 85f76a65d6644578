"""`cross_validate` and `GridSearchCV`. scikit-learn supplies the splitters, the scorers and the form of the results."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import indexable
from tqdm.auto import tqdm

from gpusvm.backends.devices import to_host
from gpusvm.estimators.device_table import DeviceTable
from gpusvm.estimators.parameters import CHECKPOINT_CONSTRAINTS
from gpusvm.model_selection.cluster import run_on_cluster
from gpusvm.model_selection.jobs import Job, Study
from gpusvm.model_selection.placement import placed
from gpusvm.model_selection.splits import Split
from gpusvm.sklearn_private import (
    _insert_error_scores,
    _MultimetricScorer,
    _num_samples,
    _warn_or_raise_about_fit_failures,
)
from gpusvm.storage.journal import Journal


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
    client: Any = None,
) -> dict[str, Any]:
    """scikit-learn's `cross_validate`, with the folds solved as one batch.

    Parameters
    ----------
    estimator, X, y, groups, scoring, cv, params, return_train_score, return_estimator, return_indices, error_score
        As in scikit-learn.
    n_jobs, verbose, pre_dispatch, client
        As for `GridSearchCV`.

    Returns
    -------
    dict of arrays
        As in scikit-learn. A batch's whole time counts in the `fit_time` of its first fold.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import cross_validate
    >>> cross_validate(SVC(gamma=0.5), *load_iris(return_X_y=True), cv=3)["test_score"]
    array([0.98, 0.98, 0.94])
    """
    search = GridSearchCV(estimator, {}, scoring=scoring, cv=cv, n_jobs=n_jobs, refit=False, error_score=error_score)
    search._validate_params()
    scorer = check_scoring(estimator, scoring, raise_exc=error_score == "raise")
    X, y, groups = indexable(placed(X, estimator, [{}], scorer, client), to_host(y), to_host(groups))
    fit_params = {name: to_host(value) for name, value in (params or {}).items()}
    score_params, split_params = {}, {"groups": groups}
    if get_config()["enable_metadata_routing"]:
        routed = search._get_routed_params_for_fit(fit_params | ({} if groups is None else split_params))
        fit_params, score_params, split_params = map(
            dict, (routed.estimator.fit, routed.scorer.score, routed.splitter.split)
        )
    options = error_score, n_jobs, return_train_score, return_estimator
    study = Study(estimator, X, y, scorer, fit_params, score_params, *options)
    splits = _splits(study, cv, split_params)
    outcomes = _evaluate(study, [{}], splits, verbose, client)
    results: dict[str, Any] = {key: np.array([o[key] for o in outcomes]) for key in ("fit_time", "score_time")}
    if return_estimator:
        results["estimator"] = [outcome["estimator"] for outcome in outcomes]
    if return_indices:
        results["indices"] = {side: tuple(getattr(split, side) for split in splits) for side in ("train", "test")}
    for side in ("test", "train")[: 1 + return_train_score]:
        scores = [outcome[f"{side}_scores"] for outcome in outcomes]
        named = scores if isinstance(scores[0], dict) else [{"score": score} for score in scores]
        results |= {f"{side}_{name}": np.array([fold[name] for fold in named]) for name in named[0]}
    return results


class GridSearchCV(model_selection.GridSearchCV):
    """scikit-learn's `GridSearchCV`, with its attributes and methods, run as batches with warm starts along C.

    That takes one of gpusvm's estimators, or a Pipeline that ends in one. Any other is fitted fold by fold.

    Parameters
    ----------
    estimator, param_grid, scoring, refit, cv, error_score, return_train_score
        As in scikit-learn.
    n_jobs : int or None, default=None
        CPU threads for the batches. None leaves it to the estimator, which takes every core by default.
    verbose : int, default=0
        Whether to show a progress bar.
    pre_dispatch : int or str, default="2*n_jobs"
        Accepted for compatibility. It has no effect.
    checkpoint : path or None, default=None
        A file that keeps the scores so far. The same call resumes from it, and removes it at the end.
    checkpoint_interval : float, default=60
        Seconds between checkpoints.
    client : dask.distributed.Client or None, default=None
        Spreads the batches over its workers. The refit runs here. A pickled search leaves its client behind.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import GridSearchCV
    >>> GridSearchCV(SVC(gamma=0.5), {"C": [0.01, 1]}).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **model_selection.GridSearchCV._parameter_constraints,
        **CHECKPOINT_CONSTRAINTS,
        "client": "no_validation",
    }

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        checkpoint: Any = None,
        checkpoint_interval: float = 60,
        client: Any = None,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, then refit the best. `params` are `groups` and the fit's arguments."""
        self._validate_params()
        scorer, metric = self._get_scorers()
        candidates, given = list(model_selection.ParameterGrid(self.param_grid)), X
        X, y = indexable(placed(X, self.estimator, candidates, scorer, self.client), to_host(y))
        routed = self._get_routed_params_for_fit({name: to_host(value) for name, value in params.items()})
        arguments = dict(routed.estimator.fit), dict(routed.scorer.score)
        study = Study(self.estimator, X, y, scorer, *arguments, self.error_score, self.n_jobs, self.return_train_score)
        splits = _splits(study, self.cv, routed.splitter.split)
        journal = None
        if self.checkpoint is not None:
            settings = self.estimator, candidates, self.scoring, self.error_score, self.return_train_score
            data = to_host(given) if isinstance(X, DeviceTable) else X, y, study.fit_params
            identity = {"data": data, "folds": splits, "parameters": settings}
            journal = Journal(self.checkpoint, self.checkpoint_interval, identity)
        outcomes = _evaluate(study, candidates, splits, self.verbose, self.client, journal)

        self.n_splits_, self.multimetric_ = len(splits), isinstance(outcomes[0]["test_scores"], dict)
        self.scorer_ = scorer._scorers if isinstance(scorer, _MultimetricScorer) else scorer
        self.cv_results_ = results = self._format_results(candidates, len(splits), outcomes)
        if self.multimetric_:
            self._check_refit_for_multimetric(outcomes[0]["test_scores"])
            metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, results)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            start, best = time.perf_counter(), clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
            self.best_estimator_ = best.fit(X, y, **study.fit_params)
            self.refit_time_ = time.perf_counter() - start
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_
        if journal:
            journal.remove()
        return self

    def __sklearn_clone__(self) -> Self:
        params = {name: value for name, value in self.get_params(deep=False).items() if name != "client"}
        return type(self)(**{name: clone(value, safe=False) for name, value in params.items()}, client=self.client)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}


def _splits(study: Study, cv: Any, params: dict[str, Any]) -> list[Split]:
    splitter = model_selection.check_cv(cv, study.y, classifier=is_classifier(study.estimator))
    return [Split.of(_num_samples(study.X), *rows) for rows in splitter.split(study.X, study.y, **params)]


def _evaluate(
    study: Study,
    candidates: Sequence[dict[str, Any]],
    splits: list[Split],
    verbose: int,
    client: Any,
    journal: Journal | None = None,
) -> list[dict[str, Any]]:
    """The outcomes, candidate by candidate and within each split by split."""
    if not (candidates and splits):
        raise ValueError("No fits were performed. Was the CV iterator empty? Were there no candidates?")
    done = dict(journal.found or {}) if journal else {}
    jobs = []
    for group in study.groups(candidates):
        left = {n: params for n, params in group.items() if any((n, k) not in done for k in range(len(splits)))}
        if left:
            jobs.append(
                Job(left, {k: split for k, split in enumerate(splits) if any((n, k) not in done for n in left)})
            )
    stream = chain.from_iterable(map(study.run, jobs)) if client is None else run_on_cluster(client, study, jobs)
    with tqdm(total=len(candidates) * len(splits), initial=len(done), unit="fit") if verbose else nullcontext() as bar:
        for candidate, split, outcome in stream:
            done[candidate, split] = outcome
            if bar is not None:
                bar.update(len(done) - bar.n)
            if journal and journal.is_due():
                journal.write(done)
    if journal:
        journal.write(done)
    outcomes = [done[key] for key in sorted(done)]
    _warn_or_raise_about_fit_failures(outcomes, study.error_score)
    _insert_error_scores(outcomes, study.error_score)
    return outcomes
