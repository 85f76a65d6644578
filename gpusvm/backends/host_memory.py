"""How much memory this process may still take."""

from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version of Linux's control groups: its folder, limit and usage, and the count of pages that it can drop.
VERSIONS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("", "memory.high", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
HOST_SHARE = 0.25  # of what is free, that a fit takes by default. Other programs need the host's memory too.

# The resident bytes at which a supervisor, such as Dask's, stops this process.
supervised_limit: ContextVar[float] = ContextVar("supervised_limit", default=float("inf"))


def free_bytes() -> int:
    """What the machine has available, within the limits of this process, its container and its supervisor."""
    return int(max(min(psutil.virtual_memory().available, *_left_to_process(), *_left_to_groups()), 0))


def _left_to_process() -> Iterator[float]:
    process = psutil.Process()
    used = process.memory_info()
    yield supervised_limit.get() - used.rss
    if psutil.LINUX:  # as set by `ulimit -v` and `ulimit -d`
        for resource, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken


def _left_to_groups() -> Iterator[int]:
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    own = {controller: Path(path.lstrip("/")) for _, controller, path in (line.split(":", 2) for line in lines)}
    for controller, limit, usage, droppable in VERSIONS:
        group = own.get(controller, Path())
        for folder in (CGROUPS / controller / part for part in (group, *group.parents)):
            try:
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # no such group, or its limit is "max"
                continue
            yield left + int(counts.get(droppable, 0))
