"""Running a study's jobs on a Dask cluster. Dask schedules them, and repeats those of a worker that is lost."""

import warnings
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import numpy as np

from gpusvm.model_selection.jobs import Job, Outcome, Study

JOBS_PER_WORKER = 2


def workers_of(client: Any) -> list[Any]:
    return list(client.nthreads()) or [None]  # a cluster may have none yet


def run_on_cluster(client: Any, study: Study, jobs: list[Job]) -> Iterator[Outcome]:
    from distributed import as_completed

    workers = workers_of(client)
    pieces = -(-JOBS_PER_WORKER * len(workers) // max(len(jobs), 1))
    shared = submit(client, _unwrap, None, Opaque(study))
    futures = [
        submit(client, _run, worker, shared, Opaque(piece))
        for piece, worker in zip((piece for job in jobs for piece in _cut(study, job, pieces)), cycle(workers))
    ]
    try:
        for future in as_completed(futures, loop=client.loop):
            outcomes, caught = future.result()
            for message in caught:
                warnings.warn(message, stacklevel=2)
            yield from outcomes
    finally:
        client.cancel([shared, *futures])


def submit(client: Any, function: Callable[..., Any], worker: Any, *arguments: Any) -> Any:
    """Left alone, Dask would keep the jobs where the data is. The worker is only a preference, so an idle worker may
    still steal a job, and the jobs of a lost one go to the others.
    """
    with warnings.catch_warnings():
        # Scattered data dies with its workers. In a task it is kept by the scheduler.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *arguments, pure=False, workers=worker, allow_other_workers=bool(worker))


def _cut(study: Study, job: Job, pieces: int) -> Iterator[Job]:
    """Between kernels first, since the folds of one kernel share the most."""
    kernels, splits = study.groups(job.candidates, shared=()), list(job.splits.items())
    runs = np.array_split(np.arange(len(kernels)), min(pieces, len(kernels)))
    shares = min(-(-pieces // len(runs)), len(splits))
    for run in runs:
        candidates = {n: params for k in run for n, params in kernels[k].items()}
        yield from (Job(candidates, dict(splits[k::shares])) for k in range(shares))


class Opaque:
    """Dask would search a tuple or a dataclass for its own objects, and rebuild it."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unwrap(parcel: Opaque) -> Any:
    return parcel.content


def _run(study: Study, job: Opaque) -> tuple[list[Outcome], list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        return list(study.run(job.content)), [warning.message for warning in caught]
