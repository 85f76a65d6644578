"""The searches. scikit-learn's classes choose the candidates and give the results their form, and one engine fits."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import field, replace
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import indexable

from gpusvm import sklearn_private
from gpusvm.backends.arrays import to_host
from gpusvm.fitting.parameters import CHECKPOINT_CONSTRAINTS, with_constructor
from gpusvm.model_selection.distributed import one_fit
from gpusvm.model_selection.engine import Outcomes, evaluate, splits_of
from gpusvm.model_selection.folds import Split
from gpusvm.model_selection.scorers import for_labels
from gpusvm.model_selection.study import Study
from gpusvm.sklearn_private import BaseSearchCV, _MultimetricScorer, validate_parameter_constraints
from gpusvm.storage.journal import Journal

SCORE_SHARE = 0.01  # by which a score may differ when a fit ends elsewhere within `tol`, as on another device


class _NoCallbacks:
    """Since 1.9, `_run_search` reports to a context. Fits that run as a batch have no start and end of their own."""

    def __getattr__(self, name: str) -> Any:
        return lambda *args, **kwargs: self


class _Rounds:
    """What scikit-learn's `_run_search` calls with each list of candidates."""

    def __init__(self, search: "BatchedSearch", study: Study, split_params: dict[str, Any]) -> None:
        self._search = search
        self._split_params = split_params
        self._study = study
        self._done: Outcomes = {}
        self._more = defaultdict[str, list[Any]](list)
        self.candidates: list[dict[str, Any]] = []
        self.outcomes: list[dict[str, Any]] = []
        self.journal: Journal | None = None

    def __call__(self, candidates: Iterable[dict[str, Any]], cv: Any = None, more_results: Any = None, **_: Any) -> Any:
        search = self._search
        candidates = list(candidates)
        study = self._study
        splits = splits_of(study, cv or search._checked_cv_orig, self._split_params)
        if search.checkpoint is not None and self.journal is None:  # The first round determines the others.
            settings = study.estimator, candidates, search.scoring, study.error_score, study.train_scores
            identity = {
                "data": (study.X, study.y, study.fit_params),
                "folds": splits,
                "parameters": settings + search._later_rounds(),
                "arguments of its scorer": study.score_params,
            }
            self.journal = Journal(search.checkpoint, search.checkpoint_interval, identity)
            self._done = dict(self.journal.found or {})
            self._require_same_scores(candidates, splits)
        numbered = dict(enumerate(candidates, len(self.candidates)))
        self.outcomes += evaluate(study, numbered, splits, search.verbose, search.client, self._done, self.journal)
        self.candidates += candidates
        for key, values in (more_results or {}).items():
            self._more[key] += values
        self.splits = len(splits)
        self.results = search._format_results(self.candidates, len(splits), self.outcomes, self._more)
        return self.results

    def _require_same_scores(self, candidates: list[dict[str, Any]], splits: list[Split]) -> None:
        """A digest has a function's code, but not the values bound into it. So one finished fit is scored again."""
        search = self._search
        finished = [key for key, outcome in self._done.items() if not outcome["fit_error"]]
        if not finished:
            return
        number, split = finished[0]  # It started from no other fit, and neither does its repetition.
        scorers = search.scoring.values() if isinstance(search.scoring, dict) else [search.scoring]
        if not any(map(callable, [*scorers, *self._study.model_for(candidates[number]).get_params().values()])):
            return

        def scored() -> dict[str, Any]:
            return evaluate(self._study, {0: candidates[number]}, [splits[split]], 0, search.client, {})[0]

        again = scored()
        # Scores that differ at every fit, as after a transformer with no seed, show nothing.
        if not _scores_agree(again, self._done[number, split]) and _scores_agree(again, scored(), share=0):
            raise ValueError(
                f"The checkpoint {search.checkpoint} belongs to other arguments of its functions: a finished fit now "
                "gets another score. Delete it, or name another."
            )


def _scores_agree(first: dict[str, Any], second: dict[str, Any], share: float = SCORE_SHARE) -> bool:
    ours, theirs = first["test_scores"], second["test_scores"]
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        ours, theirs = list(ours.values()), [theirs[name] for name in ours]
    elif isinstance(ours, dict) or isinstance(theirs, dict):
        return False
    return np.allclose(ours, theirs, rtol=share, atol=0, equal_nan=True)


@with_constructor
class BatchedSearch(BaseSearchCV):
    """Comes between scikit-learn's search and its base class, whose `fit` it replaces."""

    estimator: Any = field(kw_only=False)
    scoring: Any = None
    n_jobs: int | None = None
    refit: Any = True
    cv: Any = None
    verbose: int = 0
    error_score: float | str = np.nan
    return_train_score: bool = False
    checkpoint: Any = None
    checkpoint_interval: float = 60
    client: Any = None

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, then refit the best. `params` are `groups` and the fit's arguments."""
        self._validate_params()
        scorer, metric = self._get_scorers()
        routed = self._get_routed_params_for_fit({name: to_host(value) for name, value in params.items()})
        X, y = indexable(to_host(X), to_host(y))
        scorer = for_labels(scorer, self.estimator, y)
        arguments = (dict(routed.estimator.fit), dict(routed.scorer.score))
        study = Study(self.estimator, X, y, scorer, *arguments, self.error_score, self.n_jobs, self.return_train_score)
        study = replace(study, row_groups=routed.splitter.split.get("groups"))
        self._checked_cv_orig = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if hasattr(self, "_check_input_parameters"):  # Halving sizes its resources there.
            self._check_input_parameters(X=X, y=y, split_params=routed.splitter.split)
        rounds = _Rounds(self, study, routed.splitter.split)
        self.n_splits_ = 0
        reports = "callback_ctx" in signature(self._run_search).parameters
        self._run_search(rounds, **{"callback_ctx": _NoCallbacks()} if reports else {})

        scores = rounds.outcomes[0]["test_scores"]
        results = rounds.results
        self.n_splits_ = rounds.splits
        self.multimetric_ = isinstance(scores, dict)
        self.cv_results_ = results
        self.scorer_ = scorer._scorers if isinstance(scorer, _MultimetricScorer) else scorer
        if self.multimetric_:
            self._check_refit_for_multimetric(scores)
            metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, metric, results)
            self.best_params_ = rounds.candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        if self.refit:
            start = time.perf_counter()
            best = study.model_for(self.best_params_)
            self.best_estimator_ = one_fit.fit_with(best, X, y, study.params_for(best), self.client)
            self.refit_time_ = time.perf_counter() - start
            if hasattr(best, "feature_names_in_"):
                self.feature_names_in_ = best.feature_names_in_
        if rounds.journal:
            rounds.journal.remove()
        return self

    def _validate_params(self) -> None:
        constraints = self._parameter_constraints | CHECKPOINT_CONSTRAINTS
        validate_parameter_constraints(constraints, self.get_params(deep=False), caller_name=type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cv_results_")

    def _later_rounds(self) -> tuple[Any, ...]:
        """What decides them, besides the first one's scores."""
        names = "factor", "max_resources", "aggressive_elimination", "random_state"
        return tuple(getattr(self, name) for name in names) if hasattr(self, "factor") else ()

    def __sklearn_clone__(self) -> Self:
        params = {name: value for name, value in self.get_params(deep=False).items() if name != "client"}
        return type(self)(**{name: clone(value, safe=False) for name, value in params.items()}, client=self.client)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}


@with_constructor
class GridSearchCV(model_selection.GridSearchCV, BatchedSearch):
    """scikit-learn's `GridSearchCV`, with its attributes and methods, run as batches with warm starts.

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
        Spreads the batches and the refit over its workers. A pickled search leaves its client behind.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import GridSearchCV
    >>> GridSearchCV(SVC(gamma=0.5), {"C": [0.01, 1]}).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    param_grid: Any = field(kw_only=False)
    pre_dispatch: int | str = "2*n_jobs"


@with_constructor
class RandomizedSearchCV(model_selection.RandomizedSearchCV, BatchedSearch):
    """scikit-learn's `RandomizedSearchCV`, with its attributes and methods, run as `GridSearchCV` is.

    Parameters
    ----------
    estimator, param_distributions, n_iter, scoring, refit, cv, random_state, error_score, return_train_score
        As in scikit-learn.
    n_jobs, verbose, pre_dispatch, checkpoint, checkpoint_interval, client
        As for `GridSearchCV`. To resume from a checkpoint, `random_state` must be a number.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import RandomizedSearchCV
    >>> search = RandomizedSearchCV(SVC(gamma=0.5), {"C": [0.001, 1]}, n_iter=2, random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    param_distributions: Any = field(kw_only=False)
    n_iter: int = 10
    random_state: Any = None
    pre_dispatch: int | str = "2*n_jobs"


@with_constructor
class _Halving:
    """scikit-learn's halving reads the data before the engine does."""

    factor: float = 3
    resource: str = "n_samples"
    max_resources: int | str = "auto"
    aggressive_elimination: bool = False
    random_state: Any = None
    cv: Any = 5
    return_train_score: bool = True

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score ever fewer candidates with ever more resources, then refit the best."""
        params = {name: to_host(value) for name, value in params.items()}
        return super().fit(to_host(X), to_host(y), **params)  # type: ignore[misc]


@with_constructor
class HalvingGridSearchCV(_Halving, sklearn_private.HalvingGridSearchCV, BatchedSearch):
    """scikit-learn's `HalvingGridSearchCV`, with its attributes and methods, run as `GridSearchCV` is.

    Parameters
    ----------
    estimator, param_grid, factor, resource, max_resources, min_resources, aggressive_elimination
        As in scikit-learn.
    cv, scoring, refit, error_score, return_train_score, random_state
        As in scikit-learn.
    n_jobs, verbose, checkpoint, checkpoint_interval, client
        As for `GridSearchCV`. To resume from a checkpoint, `random_state` must be a number.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import HalvingGridSearchCV
    >>> search = HalvingGridSearchCV(SVC(gamma=0.5), {"C": [0.001, 1]}, random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    param_grid: Any = field(kw_only=False)
    min_resources: int | str = "exhaust"


@with_constructor
class HalvingRandomSearchCV(_Halving, sklearn_private.HalvingRandomSearchCV, BatchedSearch):
    """scikit-learn's `HalvingRandomSearchCV`, with its attributes and methods, run as `GridSearchCV` is.

    Parameters
    ----------
    estimator, param_distributions, n_candidates, factor, resource, max_resources, min_resources
        As in scikit-learn.
    aggressive_elimination, cv, scoring, refit, error_score, return_train_score, random_state
        As in scikit-learn.
    n_jobs, verbose, checkpoint, checkpoint_interval, client
        As for `GridSearchCV`. To resume from a checkpoint, `random_state` must be a number.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gpusvm import SVC
    >>> from gpusvm.model_selection import HalvingRandomSearchCV
    >>> search = HalvingRandomSearchCV(SVC(gamma=0.5), {"C": [0.001, 1]}, n_candidates=2, random_state=0)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1}
    """

    param_distributions: Any = field(kw_only=False)
    n_candidates: int | str = "exhaust"
    min_resources: int | str = "smallest"
