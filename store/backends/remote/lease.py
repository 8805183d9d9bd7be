"""The writer's claim on a run in an object store, which has no locks.

The claim is an object that its holder keeps rewriting with conditional puts. Another writer watches it: if it
changes, the run is busy; if it stays the same for a whole lease, its holder is gone. No two clocks are compared.
"""

import logging
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

from ...errors import RunBusyError, StorageError
from ..files import CLAIM_KEY
from .places import Place
from .requests import ChangedError

LEASE_SECONDS = 15.0
_BEATS_PER_LEASE = 5


def put_if(place: Place, key: str, data: Any, version: str | None) -> str | None:
    """Write an object that is at `version`, or absent if that is None. Returns its new version."""
    mode: Any = {"e_tag": version} if version else "create"
    return place.send("write", key, lambda store, path: store.put(path, data, mode=mode, use_multipart=False))["e_tag"]


def read_versioned(place: Place, key: str, limit: int) -> tuple[bytes, str | None]:
    """The start of an object and its version, which is None if it is absent."""

    def request(store: Any, path: str) -> tuple[bytes, str | None]:
        found = store.get(path)
        version, size = found.meta["e_tag"], found.meta["size"]
        return (bytes(found.bytes()) if size <= limit else b""), version

    try:
        return place.send("read", key, request)
    except FileNotFoundError:
        return b"", None


class Lease:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._holder = uuid.uuid4().hex.encode()
        self._version: str | None = None
        self._renewed = 0.0
        self._lost = False
        self._renewing = threading.Lock()
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="penult-lease", daemon=True)
        self.taken_over = False

    def acquire(self) -> None:
        while not self._put():
            self._version = self._wait_for_lapse()
            self.taken_over |= self._version is not None
        with suppress(ChangedError):
            put_if(self._place, CLAIM_KEY, b"", None)
            self._place.send("delete", CLAIM_KEY, lambda store, path: store.delete(path))
            raise StorageError(
                f"The server of {self._place.run_address} ignores conditional writes, so it cannot keep two writers "
                "apart: upgrade it, or write to a disk and upload the finished run with your own tools."
            )
        self._heart.start()

    def _put(self) -> bool:
        """Write the claim over the version last seen, unless somebody else has written it since."""
        while True:
            started = time.monotonic()
            try:
                # A version is a digest of the content, so every beat must differ.
                content = self._holder + b" " + uuid.uuid4().hex.encode()
                self._version, self._renewed = put_if(self._place, CLAIM_KEY, content, self._version), started
                return True
            except ChangedError:
                found, version = read_versioned(self._place, CLAIM_KEY, 1024)
                if not found.startswith(self._holder):
                    return False
                self._version = version  # our own put, whose reply was lost

    def _wait_for_lapse(self) -> str | None:
        """The version of a claim that nobody renews, or None once it is released."""
        first = read_versioned(self._place, CLAIM_KEY, 0)[1]
        started, told = time.monotonic(), False
        while first and (waited := time.monotonic() - started) < LEASE_SECONDS:
            if not told and waited > 1.5 * LEASE_SECONDS / _BEATS_PER_LEASE:
                told = True
                logging.getLogger("penult").info(
                    f"Waiting {LEASE_SECONDS - waited:.0f} s for a stopped writer's claim on {self._place.run_address}."
                )
            time.sleep(LEASE_SECONDS / 30)
            version = read_versioned(self._place, CLAIM_KEY, 0)[1]
            if version is None:
                return None
            if version != first:
                raise RunBusyError(
                    f"Another writer is recording to {self._place.run_address}: wait for it, or write to another run."
                )
        return first

    def _beat(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _BEATS_PER_LEASE) and not self._lost:
            with suppress(OSError, StorageError, RunBusyError):  # the next write will meet it too, and report it
                self.renew()

    def renew(self) -> None:
        """Prove to the server that the claim is still ours, or raise RunBusyError."""
        with self._renewing:
            self._lost = self._lost or not self._put()
        if self._lost:
            raise RunBusyError(
                f"Another writer took over {self._place.run_address} while this one was paused or cut off: "
                "what this one committed before is intact, but it can add nothing more."
            )

    def check(self) -> None:
        """Like `renew`, but without a request while nobody can have taken the claim."""
        if self._lost or time.monotonic() - self._renewed > LEASE_SECONDS / 2:
            self.renew()

    def release(self) -> None:
        self._released.set()
        self._heart.join(LEASE_SECONDS / _BEATS_PER_LEASE)
        if self._heart.is_alive():
            return  # the server is out of reach, and the claim lapses by itself
        with suppress(OSError, StorageError, RunBusyError):
            self.renew()
            self._place.send("delete", CLAIM_KEY, lambda store, path: store.delete(path))
