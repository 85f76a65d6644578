"""One cache of compiled CPU code for the tests and the GPU's benchmark, so that it is compiled once."""

import hashlib
import os
import tempfile
from pathlib import Path


def share() -> None:
    """Numba notices a change to a cached function's own file, but not to the files that it calls."""
    sources = sorted((Path(__file__).parent.parent / "gpusvm" / "backends").glob("**/*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources if path.parent.name != "cuda")).hexdigest()
    os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir(), f"gpusvm-numba-{digest[:16]}")))
