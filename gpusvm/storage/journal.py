"""A checkpoint file: the work so far on one job, rewritten at an interval."""

import os
import time
import warnings
from pathlib import Path
from typing import Any

from gpusvm.storage.archive import read_archive, write_archive
from gpusvm.storage.atomic import remove_drafts
from gpusvm.storage.identity import digest, was_digest

FORMAT = "gpusvm checkpoint"
VERSION = 1
# These say how to get a result, not which, so a resumed call may change them.
MEANS = frozenset(
    {"device", "n_jobs", "cache_size", "verbose", "checkpoint", "checkpoint_interval", "prediction_precision"}
)
LIMITS = frozenset({"max_time", "max_iter"})  # alike for a fit, but they change the scores that a search has kept


class Journal:
    def __init__(
        self,
        path: str | os.PathLike[str],
        interval: float,
        identity: dict[str, Any],
        free: frozenset[str] = frozenset(),
    ) -> None:
        """`identity` names what the job is made of. A file with work in it must agree on each part that it has."""
        self._path = Path(path)
        self._interval = interval
        free |= MEANS
        self._identity = {name: digest(part, free) for name, part in identity.items()}
        self._written = time.monotonic()
        content = read_archive(path, FORMAT, VERSION) if self._path.exists() else {}
        self.found: Any = content.get("work")
        if self.found is None:  # a file with no work in it has nothing to lose
            self._store(None)  # a path that can't be written should fail before the work, not during it
            return
        stored = content["identity"]
        changed = [name for name in identity if stored.get(name, self._identity[name]) != self._identity[name]]
        if other := [name for name in changed if not was_digest(stored.get(name), identity[name], free)]:
            raise ValueError(
                f"The checkpoint {path} belongs to other {' and '.join(other)}. Delete it, or name another."
            )

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._interval

    def write(self, work: Any) -> None:
        try:
            self._store(work)
        except OSError as error:
            warnings.warn(f"The checkpoint wasn't updated, and the last one stays: {error}", stacklevel=2)
        self._written = time.monotonic()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        remove_drafts(self._path)

    def _store(self, work: Any) -> None:
        write_archive(self._path, FORMAT, VERSION, {"identity": self._identity, "work": work})
