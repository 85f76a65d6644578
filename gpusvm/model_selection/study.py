"""Fitting and scoring candidates on folds, sharing as much as can be shared without a leak."""

import copy
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from gpusvm.backends.arrays import to_host
from gpusvm.backends.devices import repeated
from gpusvm.backends.errors import GpuDistrustedError
from gpusvm.backends.protocol import Floats
from gpusvm.estimators.base import BaseSVM
from gpusvm.fitting.convexity import has_one_result
from gpusvm.fitting.model import with_known_values
from gpusvm.model_selection import folds
from gpusvm.model_selection.folds import Split
from gpusvm.model_selection.paths import KERNEL_PARAMETERS, PENALTIES, Fitted, fit_path, kernel_of
from gpusvm.model_selection.scorers import Adapted
from gpusvm.model_selection.starts import Starts
from gpusvm.sklearn_private import _check_method_params, _MultimetricScorer, _num_samples, _safe_split, _score

# A fold that trains on less of the data than this is cheaper on a copy of its own rows.
SHARED_TRAINING_SHARE = 0.6

Outcome = tuple[int, int, dict[str, Any]]  # a candidate, a split, and what scikit-learn records of their fit


class Answers(NamedTuple):
    """In place of a scorer: what a method says of the test rows, with the classes of its columns."""

    method: str


class PathFits(NamedTuple):
    """A path's candidates and the splits to fit them on, each by its number."""

    candidates: dict[int, dict[str, Any]]
    splits: dict[int, Split]


@dataclass(frozen=True)
class Study:
    """What all the fits of a search have in common."""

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
    timed: bool = False  # Each split is fitted by itself, so that its time is its own.
    row_groups: Any = None  # the splitter's `groups`

    def model_for(self, candidate: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(candidate, safe=False))

    def params_for(self, model: Any) -> dict[str, Any]:
        """The arguments of its `fit`. Rows that the splitter keeps together stay together in a calibration too."""
        prefix, svm = final_step(model)
        calibrates = fits_as_ours(svm) and hasattr(svm, "predict_proba")
        if self.row_groups is None or not calibrates or get_config()["enable_metadata_routing"]:
            return self.fit_params
        return {prefix + "groups": self.row_groups} | self.fit_params

    def groups(
        self, candidates: dict[int, dict[str, Any]], shared: Sequence[str] = KERNEL_PARAMETERS
    ) -> list[dict[int, dict[str, Any]]]:
        """Those that differ only in their penalties and the `shared` parameters. A gamma by name isn't shared."""
        prefix = final_step(self.estimator)[0]
        penalties, kernel = ({prefix + name for name in names} for names in (PENALTIES, shared))
        groups: dict[Any, dict[int, dict[str, Any]]] = {}
        for number, params in candidates.items():
            key = frozenset(
                (name, _key(value, name in kernel)) for name, value in params.items() if name not in penalties
            )
            groups.setdefault(key, {})[number] = params
        return list(groups.values())

    def run(self, fits: PathFits, record: Callable[[Outcome], None]) -> None:
        """A fit's time is the time since the outcome before it, so a batch's time falls on its first fold."""
        done: set[tuple[int, int]] = set()

        def attempt() -> None:
            clock = time.perf_counter()
            try:
                for candidate, number, model, values in self._fits(fits):
                    if (candidate, number) not in done:
                        outcome = self._scored(model, fits.splits[number], values, time.perf_counter() - clock)
                        record((candidate, number, outcome))
                        done.add((candidate, number))
                    clock = time.perf_counter()
            except GpuDistrustedError:  # The next attempt's outcomes replace those given so far.
                done.clear()
                raise

        repeated(attempt)

    def _fits(self, fits: PathFits) -> Iterator[Fitted]:
        """Each one's `step` is its candidate's number."""
        models = {n: self.model_for(params) for n, params in fits.candidates.items()}
        for svm in (final_step(model)[1] for model in models.values()):
            if isinstance(svm, BaseSVM):
                svm.checkpoint = None  # one file can't serve every fold
        path = sorted((n for n in models if self.shares_work(models[n])), key=lambda n: _order(models[n]))
        if path:
            steps = [models[n] for n in path]
            splits = dict(fits.splits)
            starts = Starts(_num_samples(self.X))
            if self.n_jobs is not None:
                for step in steps:
                    final_step(step)[1].set_params(n_jobs=self.n_jobs)
            for way in self._fit_held_out, self._fit_stacked:
                for fitted in way(steps, splits, starts):
                    model = fitted.estimator
                    if model is None:
                        model = self._fit_plainly(steps[fitted.step], fits.splits[fitted.fold])
                    yield Fitted(path[fitted.step], fitted.fold, model, fitted.held_out_values)
        for candidate in sorted(models.keys() - set(path)):
            for number, split in fits.splits.items():
                yield Fitted(candidate, number, self._fit_plainly(models[candidate], split))

    def shares_work(self, model: Any) -> bool:
        """Whether the model's fits may be batched, as far as its parameters tell."""
        svm = final_step(model)[1]
        if not takes_all(model, self.fit_params):
            return False
        try:
            svm._validate_params()
        except ValueError:  # its own fit will say so
            return False
        return svm.max_time is None and has_one_result(svm)  # `max_time` limits each fit by itself

    def _fit_held_out(self, steps: list[Any], splits: dict[int, Split], starts: Starts) -> Iterator[Fitted]:
        """Over the whole data, where the folds have kernel values or their sums in common. Removes those `splits`."""
        svm = steps[0]
        if not isinstance(svm, BaseSVM) or callable(svm.kernel):
            return
        # The order of the training rows shows in Platt's folds, and in a returned model's `support_`.
        any_order = not (self.keep_estimators or hasattr(svm, "predict_proba"))
        try:
            rows = folds.CheckedData.of(svm, self.X, self.y, **self.params_for(svm))
            if (folds.learns_gamma(svm) and not rows.is_wide) or not has_one_result(svm, rows.training.X):
                return
            large = {n: split for n, split in splits.items() if split.train.size >= SHARED_TRAINING_SHARE * split.rows}
            taken = {n: own for n, own in large.items() if rows.keeps_classes(own) and (any_order or own.is_in_order)}
            together = folds.held_out(rows, taken)
        except (ValueError, TypeError):  # the fault may lie in rows that some folds don't train on
            return
        for number in taken:
            del splits[number]
        yield from fit_path(steps, together, starts)

    def _fit_stacked(self, steps: list[Any], splits: dict[int, Split], starts: Starts) -> Iterator[Fitted]:
        """Each fold's transformers and gamma are fitted once, for the whole path."""
        prefix = final_step(steps[0])[0]
        svms = [final_step(step)[1] for step in steps]
        parts: dict[int, folds.CheckedData] = {}
        heads: dict[int, list[Any]] = {}

        def fit_stack() -> Iterator[Fitted]:
            try:
                found = fit_path(svms, folds.stacked(parts, splits), starts)
            except ValueError:
                found = (Fitted(step, number, None) for number in parts for step in range(len(steps)))
            for step, number, svm, _ in found:
                model = svm
                if prefix and isinstance(svm, BaseSVM):
                    model = copy.copy(steps[step])
                    model.steps = [*heads[number], (model.steps[-1][0], svm)]
                yield Fitted(step, number, model)
            parts.clear()

        for number, split in splits.items():
            X, y = _safe_split(steps[0], self.X, self.y, split.train)
            params = unprefixed(_check_method_params(self.X, self.params_for(steps[0]), split.train), prefix)
            head = clone(steps[0][:-1]) if prefix and len(steps[0]) > 1 else None
            try:
                rows = folds.CheckedData.of(svms[0], head.fit_transform(X, y) if head else X, y, **params)
            except Exception as error:
                yield from (Fitted(step, number, error) for step in range(len(steps)))
                continue
            if not has_one_result(svms[0], rows.training.X):
                yield from (Fitted(step, number, None) for step in range(len(steps)))
                continue
            if parts and not folds.can_stack(list(parts.values()), rows):
                yield from fit_stack()
                heads.clear()
            parts[number] = rows
            heads[number] = head.steps if head else []
        if parts:
            yield from fit_stack()

    def _fit_plainly(self, model: Any, split: Split) -> Any:
        X, y = _safe_split(model, self.X, self.y, split.train)
        try:
            return clone(model).fit(X, y, **_check_method_params(self.X, self.params_for(model), split.train))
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
        if isinstance(self.scorer, Answers):
            return to_host(getattr(model, self.scorer.method)(X)), getattr(model, "classes_", None)
        return _score(model, X, y, self.scorer, _check_method_params(self.X, self.score_params, rows), self.error_score)


def fits_as_ours(model: Any) -> bool:
    """A subclass may fit in a way of its own."""
    return isinstance(model, BaseSVM) and type(model).fit.__module__.startswith("gpusvm.")


def takes_all(model: Any, params: dict[str, Any]) -> bool:
    """Whether the model ends in one of our estimators, whose `fit` takes all these arguments."""
    prefix, svm = final_step(model)
    if not fits_as_ours(svm):
        return False
    names = ["sample_weight", "groups"] if is_classifier(svm) else ["sample_weight"]
    return params.keys() <= {prefix + name for name in names}


def unprefixed(params: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in params.items()}


def is_from_sklearn(scorer: Any) -> bool:
    """Such a scorer only hands X to the model."""
    parts = scorer._scorers.values() if isinstance(scorer, _MultimetricScorer) else [scorer]
    return all(isinstance(part, Answers | Adapted) or type(part).__module__.startswith("sklearn.") for part in parts)


def final_step(model: Any) -> tuple[str, Any]:
    """The prefix of its parameters' names, and the step. A subclass of Pipeline may fit in a way of its own."""
    return (f"{model.steps[-1][0]}__", model.steps[-1][1]) if type(model) is Pipeline else ("", model)


def _order(model: Any) -> tuple[Any, ...]:
    """Sorts a path so that C, which rises, changes fastest: small C is the easier problem."""
    svm = final_step(model)[1]
    named = (str(getattr(svm, name, None)) for name in ("loss", "class_weight"))
    return kernel_of(svm), *named, *(getattr(svm, name, 0) for name in ("epsilon", "nu", "C"))


def _key(value: Any, is_shared: bool) -> Any:
    """Equal for two values of a parameter that may be in one path."""
    if is_shared and isinstance(value, Real):
        return None
    return repr(value) if isinstance(value, Real | str) else id(value)
