"""Holds fetched chunks on the local disk, for work that reads a remote run several times."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ...format.schema import Array

MOST_BYTES = 2**32


class KeptChunks:
    """The first chunks that fit stay, since passes over a larger run would push out each chunk before its next use."""

    def __init__(self) -> None:
        self._room = min(MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it has no name, so no kill can leave it behind)
        self._spans: dict[tuple[str, str, int], tuple[int, int]] = {}
        self._lock = threading.Lock()
        self._turns: dict[tuple[str, str, int], threading.Lock] = {}

    def get(self, array: Array, index: int, fetch: Callable[[], np.ndarray]) -> np.ndarray:
        key = array.path, array.checksums[index], index
        with self._turns.setdefault(key, threading.Lock()):  # threads that ask at once would each fetch it
            return self._get(key, array, fetch)

    def _get(self, key: tuple[str, str, int], array: Array, fetch: Callable[[], np.ndarray]) -> np.ndarray:
        with self._lock:
            if span := self._spans.get(key):
                self._file.seek(span[0])
                return np.frombuffer(self._file.read(span[1]), array.dtype).reshape(-1, *array.shape[1:])
        rows = fetch()
        with self._lock, suppress(OSError):
            start = self._room if self._file.closed else self._file.seek(0, os.SEEK_END)
            if start + rows.nbytes <= self._room and self._file.write(rows.data) == rows.nbytes:
                self._spans[key] = start, rows.nbytes
        return rows

    def close(self) -> None:
        with self._lock:
            self._spans.clear()
            self._file.close()
