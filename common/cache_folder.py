"""Where Penult keeps what it can do without."""

import os
from functools import lru_cache
from pathlib import Path


def cache_folder() -> Path:
    """The folder of cached results: `PENULT_CACHE_DIR`, or else the system's place for this user's caches.

    Results are stored by the content that they come from, so a copy of a run finds them too. The folder stays near
    10 GB at most, and it is always safe to delete.

    Example:
        >>> cache_folder() / "results"
    """
    return _folder(os.environ.get("PENULT_CACHE_DIR"))


@lru_cache(maxsize=1)
def _folder(chosen: str | None) -> Path:
    if chosen:
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("penult", appauthor=False)
