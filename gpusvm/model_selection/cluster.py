"""Running a study's jobs on a Dask cluster. Dask schedules them, and repeats those of a worker that is lost."""

import warnings
from collections.abc import Iterator
from itertools import cycle
from typing import Any

from gpusvm.model_selection.jobs import Job, Outcome, Study

JOBS_PER_WORKER = 2


def run_on_cluster(client: Any, study: Study, jobs: list[Job]) -> Iterator[Outcome]:
    from distributed import as_completed

    workers = list(client.nthreads()) or [None]  # a cluster may have none yet
    pieces = -(-JOBS_PER_WORKER * len(workers) // max(len(jobs), 1))
    jobs = [
        job._replace(splits=dict(list(job.splits.items())[k::pieces]))
        for job in jobs
        for k in range(min(pieces, len(job.splits)))
    ]
    with warnings.catch_warnings():
        # Scattered data dies with its workers. As a task it is kept by the scheduler, and a worker fetches it once.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(_unwrap, _Opaque(study), pure=False)
    # Left alone, Dask would keep the jobs where the data is. The worker is only a preference, so an idle worker may
    # still steal a job, and the jobs of a lost one go to the others.
    futures = [
        client.submit(_run, shared, _Opaque(job), pure=False, workers=worker, allow_other_workers=bool(worker))
        for job, worker in zip(jobs, cycle(workers))
    ]
    try:
        for future in as_completed(futures, loop=client.loop):
            outcomes, caught = future.result()
            for message in caught:
                warnings.warn(message, stacklevel=2)
            yield from outcomes
    finally:
        client.cancel([shared, *futures])


class _Opaque:
    """Dask would search a tuple or a dataclass for its own objects, and rebuild it."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unwrap(parcel: _Opaque) -> Any:
    return parcel.content


def _run(study: Study, job: _Opaque) -> tuple[list[Outcome], list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        return list(study.run(job.content)), [warning.message for warning in caught]
