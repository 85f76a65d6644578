"""Running a study's jobs on a Dask cluster. Dask schedules them, and repeats those of a worker that is lost."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from gpusvm.model_selection.distributed.remote import Calls, Opaque, result_of
from gpusvm.model_selection.study import Outcome, PathFits, Study

JOBS_PER_WORKER = 2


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
