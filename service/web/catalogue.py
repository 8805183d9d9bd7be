"""The runs under the served folder: their names, and a summary of each that follows its changes."""

import os
import threading
import time
from typing import Any, NamedTuple

from ...common.errors import PenultError
from ...common.step_names import natural_order
from ...common.threads import map_in_order
from ...store import (
    Address,
    Run,
    RunNotFoundError,
    change_stamp,
    files_at,
    is_remote,
    named_view,
    shared_view,
    survey_runs,
)
from ..viewer.naming import as_text, explain

_LISTING_SECONDS = 1
_REMOTE_SECONDS = 5  # an object store is asked about a run at most this often


class ServedFolderError(Exception):
    """Stands in for an error whose message names the folder."""


class UnknownRunError(RunNotFoundError):
    """Its message names the run alone, and so may be sent."""


class ListedRun(NamedTuple):
    address: str
    stamp: object
    summary: dict[str, Any]


def require_inside(name: str, address: str) -> None:
    """Addresses are made without links, so one that now passes through a link may lead anywhere."""
    if not is_remote(address) and os.path.realpath(address) != address:
        raise UnknownRunError(f"There is no run {name!r} here: links are not followed.")


def open_served(name: str, address: str) -> Run:
    """Whoever may ask sees ids and text, but no folder of the checkpoints, and nothing that the privacy rule omits."""
    require_inside(name, address)  # again, since a job may have waited
    return shared_view(
        address, name=name, keep_ids=True, keep_text=True, keep_settings=True, keep_previews=True, keep_metadata=True
    )


class Catalogue:
    """A request's text is only ever looked up among the names found, and never joined to a path."""

    def __init__(self, root: Address) -> None:
        self._root = os.fspath(root) if is_remote(root) else os.path.realpath(os.path.expanduser(root))
        self._lock = threading.Lock()
        self._entries: dict[str, ListedRun] = {}
        self._list()

    def _list(self) -> None:
        runs, unusable = ({as_text(name): each for name, each in part.items()} for part in survey_runs(self._root))
        self._addresses, self._unusable = runs, unusable
        self._names = sorted([*runs, *unusable], key=natural_order)
        self._listed_at = time.monotonic()
        self._entries = {name: entry for name, entry in self._entries.copy().items() if name in self._addresses}

    def names(self) -> list[str]:
        with self._lock:
            if time.monotonic() - self._listed_at > (_REMOTE_SECONDS if is_remote(self._root) else _LISTING_SECONDS):
                try:
                    self._list()
                except (PenultError, OSError):
                    raise ServedFolderError("The served folder cannot be read: it may have been moved.") from None
            return self._names

    def summaries(self, names: list[str]) -> list[dict[str, Any]]:
        def summary(name: str) -> dict[str, Any] | None:
            if reason := self._unusable.get(name):
                return {"name": name, "error": reason}
            try:
                return self.entry(name).summary
            except UnknownRunError:  # removed since the listing
                return None

        return list(filter(None, map_in_order(summary, names, files_at(self._root).requests_at_once)))

    def entry(self, name: str) -> ListedRun:
        if name not in self._addresses:
            self.names()
        if not (address := self._addresses.get(name)):
            reason = self._unusable.get(name, "The list of runs has their names.")
            raise UnknownRunError(f"There is no run {name!r} here. {reason}")
        require_inside(name, address)
        stamp = time.monotonic() // _REMOTE_SECONDS if is_remote(address) else change_stamp(address)
        known = self._entries.get(name)
        if not known or known.stamp != stamp or "error" in known.summary:
            self._entries[name] = known = ListedRun(address, stamp, _summary(name, address))
        return known


def _summary(name: str, address: str) -> dict[str, Any]:
    try:
        run = named_view(address, name)
    except RunNotFoundError:
        raise UnknownRunError(f"The run {name!r} is no longer here.") from None
    except (PenultError, OSError) as error:
        return {"name": name, "error": explain(error, {name: address})}
    return {
        "name": name,
        "version": run.digest,
        "model": run.provenance.model,
        "step_unit": run.step_unit,
        "steps": len(run.steps),
        "last_step": run.steps[-1] if run.steps else None,
        "probes": list(run.probes),
        "closed": run.closed,
    }
