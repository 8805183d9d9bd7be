"""Says what a long replay will cost, and refuses one that the disk cannot hold."""

import logging
import shutil
import time
from pathlib import Path

from rich.filesize import decimal

from ...common.wording import counted
from ...store import Address, StorageError, absolute_address, is_remote

_notes = logging.getLogger("penult")
_LARGE_BYTES, _LONG_SECONDS = 10**8, 60


class Forecast:
    def __init__(self, address: Address, steps: int, size: int) -> None:
        self._steps, self._size, self._started = steps, size, time.monotonic()
        if not is_remote(address):
            _require_room(Path(absolute_address(address)), size)
        if size >= _LARGE_BYTES:
            _notes.info("Recording %s will take about %s of disk.", counted(steps, "checkpoint"), decimal(size))

    def after_first(self) -> None:
        """The first checkpoint shows the pace."""
        if (seconds := (time.monotonic() - self._started) * (self._steps - 1)) >= _LONG_SECONDS:
            left = counted(self._steps - 1, "more checkpoint")
            _notes.info("%s will take about %.0f min, for %s in all.", left, seconds / 60, decimal(self._size))


def _require_room(run: Path, size: int) -> None:
    if run.suffix.lower() in (".h5", ".hdf5"):  # its parts, and the one file into which they are then written
        size = 2 * size + (run.stat().st_size if run.is_file() else 0)
    free = shutil.disk_usage(next(place for place in (run, *run.parents) if place.exists())).free
    if size > free:
        raise StorageError(
            f"{run} needs about {decimal(size)}, and its disk has {decimal(free)} free: write elsewhere, or record "
            "less with --every, --max-samples, --dtype float16 or --no-heads."
        )
