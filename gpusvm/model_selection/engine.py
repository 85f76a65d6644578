"""Candidates on splits, fitted here or on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from tqdm.auto import tqdm

from gpusvm.model_selection.distributed.remote import Calls, Opaque, result_of
from gpusvm.model_selection.folds import Split
from gpusvm.model_selection.study import Outcome, PathFits, Study
from gpusvm.sklearn_private import _insert_error_scores, _num_samples, _warn_or_raise_about_fit_failures
from gpusvm.storage.journal import Journal

JOBS_PER_WORKER = 2
Outcomes = dict[tuple[int, int], dict[str, Any]]  # by candidate and split


def splits_of(study: Study, cv: Any, params: dict[str, Any]) -> list[Split]:
    splitter = check_cv(cv, study.y, classifier=is_classifier(study.estimator))
    return [Split.of(_num_samples(study.X), *rows) for rows in splitter.split(study.X, study.y, **params)]


def evaluate(
    study: Study,
    candidates: dict[int, dict[str, Any]],
    splits: Sequence[Split],
    verbose: int,
    client: Any,
    done: Outcomes,
    journal: Journal | None = None,
) -> list[dict[str, Any]]:
    """The outcomes, candidate by candidate and within each split by split. Those that `done` lacks are added to it."""
    if not (candidates and splits):
        raise ValueError("No fits were performed. Was the CV iterator empty? Were there no candidates?")
    wanted = [(n, k) for n in candidates for k in range(len(splits))]
    paths = []
    for group in study.groups(candidates):
        by_splits: dict[tuple[int, ...], dict[int, dict[str, Any]]] = {}
        for n, params in group.items():
            by_splits.setdefault(tuple(k for k in range(len(splits)) if (n, k) not in done), {})[n] = params
        paths += [PathFits(own, {k: splits[k] for k in left}) for left, own in by_splits.items() if left]
    if study.timed:
        paths = [PathFits(fits.candidates, {k: split}) for fits in paths for k, split in fits.splits.items()]
    found = sum(key in done for key in wanted)
    bar = tqdm(total=len(wanted), initial=found, unit="fit") if verbose else None

    def record(result: Outcome) -> None:
        candidate, split, outcome = result
        if bar is not None:
            bar.update((candidate, split) not in done)
        done[candidate, split] = outcome
        if journal and journal.is_due():
            journal.write(done)

    with nullcontext() if bar is None else bar:
        try:
            if client is None:
                for fits in paths:
                    study.run(fits, record)
            else:
                for result in run_on_cluster(client, study, paths):
                    record(result)
        except KeyboardInterrupt:
            if journal and done:
                journal.write(done)
            raise
    if journal:
        journal.write(done)
    outcomes = [dict(done[key]) for key in wanted]
    _warn_or_raise_about_fit_failures(outcomes, study.error_score)
    _insert_error_scores(outcomes, study.error_score)
    return outcomes


def run_on_cluster(client: Any, study: Study, jobs: list[PathFits]) -> Iterator[Outcome]:
    with closing(Calls(client)) as calls:
        pieces = -(-JOBS_PER_WORKER * len(calls.workers) // max(len(jobs), 1))
        shared = calls.share(study)
        for job in jobs:
            for piece in _cut(study, job, pieces):
                calls.add(_run, shared, Opaque(piece))
        for _, future in calls.completed():
            yield from result_of(future)


def _cut(study: Study, job: PathFits, pieces: int) -> Iterator[PathFits]:
    """Between kernels first, since the folds of one kernel share the most."""
    kernels = study.groups(job.candidates, shared=())
    splits = list(job.splits.items())
    runs = np.array_split(np.arange(len(kernels)), min(pieces, len(kernels)))
    shares = min(-(-pieces // len(runs)), len(splits))
    for run in runs:
        candidates = {n: params for k in run for n, params in kernels[k].items()}
        yield from (PathFits(candidates, dict(splits[k::shares])) for k in range(shares))


def _run(study: Study, job: Opaque) -> list[Outcome]:
    outcomes: list[Outcome] = []
    study.run(job.content, outcomes.append)
    return outcomes
