"""Fitting and scoring candidates on folds, sharing as much as can be shared without a leak."""

import copy
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gpusvm.backends.errors import StartAgainError
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.estimators.model import with_known_values
from gpusvm.model_selection.paths import PATH_PARAMETERS, Path
from gpusvm.model_selection.splits import Split
from gpusvm.sklearn_private import _check_method_params, _MultimetricScorer, _safe_split, _score

# A fold that trains on less of the data than this is cheaper on a copy of its own rows.
SHARED_TRAINING_SHARE = 0.6

Outcome = tuple[int, int, dict[str, Any]]  # a candidate, a split, and what scikit-learn records of their fit


class Job(NamedTuple):
    """Candidates that differ in their penalties alone, and splits, each by its number."""

    candidates: dict[int, dict[str, Any]]
    splits: dict[int, Split]


@dataclass(frozen=True)
class Study:
    """What all jobs of a search have in common."""

    estimator: Any
    X: Any
    y: Any
    scorer: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    error_score: float | str
    n_jobs: int | None
    train_scores: bool
    keep_estimators: bool = False

    def groups(self, candidates: Sequence[dict[str, Any]]) -> list[dict[int, dict[str, Any]]]:
        prefix = _final_step(self.estimator)[0]
        path = {prefix + name for name in PATH_PARAMETERS}
        groups: dict[Any, dict[int, dict[str, Any]]] = {}
        for number, params in enumerate(candidates):
            others = ((name, value) for name, value in params.items() if name not in path)
            key = frozenset(
                (name, repr(value) if isinstance(value, Real | str) else id(value)) for name, value in others
            )
            groups.setdefault(key, {})[number] = params
        return list(groups.values())

    def run(self, job: Job) -> Iterator[Outcome]:
        """A fit's time is the time since the outcome before it, so a batch's time falls on its first fold."""
        clock = time.perf_counter()
        try:
            for candidate, number, model, values in self._fits(job):
                outcome = self._scored(model, job.splits[number], values, time.perf_counter() - clock)
                yield candidate, number, outcome
                clock = time.perf_counter()
        except StartAgainError:  # the new outcomes replace those given so far
            yield from self.run(job)

    def _fits(self, job: Job) -> Iterator[tuple[int, int, Any, Floats | None]]:
        models = {n: clone(self.estimator).set_params(**clone(p, safe=False)) for n, p in job.candidates.items()}
        for svm in (_final_step(model)[1] for model in models.values()):
            if isinstance(svm, BaseSVM):
                svm.checkpoint = None  # one file can't serve every fold
        path = sorted((n for n in models if self._joins_path(models[n])), key=lambda n: _penalties(models[n]))
        splits = dict(job.splits)
        if path:
            steps = [models[n] for n in path]
            for step, number, model, values in self._fit_together(steps, splits):
                yield path[step], number, model, values
            for number, split in splits.items():
                for step, model in self._fit_apart(steps, split):
                    yield path[step], number, model, None
        for candidate in sorted(models.keys() - set(path)):
            for number, split in job.splits.items():
                yield candidate, number, self._fit_plainly(models[candidate], split), None

    def _joins_path(self, model: Any) -> bool:
        prefix, svm = _final_step(model)
        if not fits_as_ours(svm) or self.fit_params.keys() - {prefix + "sample_weight"}:
            return False
        try:
            svm._validate_params()
        except ValueError:  # its own fit will say so
            return False
        return svm.max_time is None  # it limits each fit by itself

    def _fit_together(
        self, steps: list[Any], splits: dict[int, Split]
    ) -> Iterator[tuple[int, int, Any, Floats | None]]:
        """One batch over the whole data, if the kernel is the same in every fold. Takes its splits out of `splits`."""
        svm = steps[0]
        if not isinstance(svm, BaseSVM) or callable(svm.kernel):
            return
        if svm.gamma == "scale" and svm.kernel not in ("linear", "precomputed"):
            return
        try:
            path = self._path(steps, self.X, self.y, self.fit_params.get("sample_weight"))
        except (ValueError, TypeError):  # the fault may lie in rows that some folds don't train on
            return
        with closing(path):
            large = (n for n, split in splits.items() if split.train.size >= SHARED_TRAINING_SHARE * split.rows)
            # The order of the training rows shows in Platt's folds, and in a returned model's `support_`.
            any_order = not (self.keep_estimators or hasattr(svm, "predict_proba"))
            numbers = [n for n in large if path.can_hold_out(splits[n]) and (any_order or splits[n].is_in_order)]
            for step, fold, model, values in path.fit([splits.pop(n) for n in numbers]):
                yield step, numbers[fold], model, values

    def _fit_apart(self, steps: list[Any], split: Split) -> Iterator[tuple[int, Any]]:
        """One fold's transformers and gamma are fitted once, for the whole path."""
        (prefix, _), svms = _final_step(steps[0]), [_final_step(step)[1] for step in steps]
        X, y = _safe_split(steps[0], self.X, self.y, split.train)
        weight = _check_method_params(self.X, self.fit_params, split.train).get(prefix + "sample_weight")
        head = clone(steps[0][:-1]) if prefix and len(steps[0]) > 1 else None
        try:
            path = self._path(svms, head.fit_transform(X, y) if head else X, y, weight)
        except Exception as error:
            yield from ((step, error) for step in range(len(steps)))
            return
        with closing(path):
            for step, _, model, _ in path.fit_whole():
                if prefix and not isinstance(model, Exception):
                    pipeline = copy.copy(steps[step])
                    pipeline.steps = [*(head.steps if head else []), (pipeline.steps[-1][0], model)]
                    model = pipeline
                yield step, model

    def _path(self, svms: list[BaseSVM], X: Any, y: Any, weight: Any) -> Path:
        return Path(svms if self.n_jobs is None else [svm.set_params(n_jobs=self.n_jobs) for svm in svms], X, y, weight)

    def _fit_plainly(self, model: Any, split: Split) -> Any:
        X, y = _safe_split(model, self.X, self.y, split.train)
        try:
            return clone(model).fit(X, y, **_check_method_params(self.X, self.fit_params, split.train))
        except Exception as error:
            return error

    def _scored(self, model: Any, split: Split, values: Floats | None, fit_time: float) -> dict[str, Any]:
        outcome: dict[str, Any] = {"fit_time": fit_time, "score_time": 0.0, "fit_error": None}
        if isinstance(model, Exception):
            if self.error_score == "raise":
                raise model
            scores: Any = self.error_score
            if isinstance(self.scorer, _MultimetricScorer):
                scores = dict.fromkeys(self.scorer._scorers, scores)
            failure = "".join(traceback.format_exception_only(model))
            outcome |= {"fit_error": failure, "test_scores": scores, "train_scores": scores}
            return outcome | {"estimator": clone(self.estimator) if self.keep_estimators else None}
        start = time.perf_counter()
        outcome["test_scores"] = self._score(model, split, split.test, values)
        outcome["score_time"] = time.perf_counter() - start
        outcome["train_scores"] = self._score(model, split, split.train, None) if self.train_scores else None
        return outcome | {"estimator": model if self.keep_estimators else None}

    def _score(self, model: Any, split: Split, rows: Any, values: Floats | None) -> Any:
        X, y = _safe_split(model, self.X, self.y, rows, split.train)
        # A user's own scorer might change X in place before it predicts.
        if values is not None and is_from_sklearn(self.scorer):
            model = with_known_values(model, X, values)
        return _score(model, X, y, self.scorer, _check_method_params(self.X, self.score_params, rows), self.error_score)


def fits_as_ours(model: Any) -> bool:
    """A subclass may fit in a way of its own."""
    return isinstance(model, BaseSVM) and type(model).fit.__module__.startswith("gpusvm.")


def is_from_sklearn(scorer: Any) -> bool:
    """Such a scorer only hands X to the model."""
    parts = scorer._scorers.values() if isinstance(scorer, _MultimetricScorer) else [scorer]
    return all(type(part).__module__.startswith("sklearn.") for part in parts)


def _final_step(model: Any) -> tuple[str, Any]:
    """The prefix of its parameters' names, and the step. A subclass of Pipeline may fit in a way of its own."""
    return (f"{model.steps[-1][0]}__", model.steps[-1][1]) if type(model) is Pipeline else ("", model)


def _penalties(model: Any) -> tuple[Any, ...]:
    """Sorts a path so that C, which rises, changes fastest: small C is the easier problem."""
    params = _final_step(model)[1].get_params()
    return *(str(params.get(name)) for name in ("loss", "class_weight")), *(
        params.get(name, 0) for name in ("epsilon", "nu", "C")
    )
