"""Checks every stored byte of a run against its manifest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ..common.threads import map_in_order, thread_count
from .backends.container import Address
from .backends.files import is_remote
from .backends.hdf5_file import body_checksum
from .backends.remote.single_pass import is_whole
from .backends.zarr_folder import MANIFEST_METADATA, group_metadata, groups_above, metadata_key
from .description import storage_notes
from .errors import DamagedRunError
from .format.schema import FORMAT_VERSION, Array
from .run import Run, open_run

_MAX_METADATA_BYTES = 2**26  # consolidated metadata can make the root's file large


@dataclass(frozen=True)
class Verification:
    steps: int
    chunks: int
    bytes: int
    problems: list[str]  # each names its place
    notes: list[str] = field(default_factory=list)  # for whoever copies the run, or reads it with other tools

    @property
    def whole(self) -> bool:
        return not self.problems


def verify(run: Run | Address, progress: Callable[[int, int], None] | None = None) -> Verification:
    """Read the whole run, superseded steps too. Only a damaged manifest raises: other damage is listed.

    Args:
        run: A run or its address.
        progress: Called with the work done and the total.

    Example:
        >>> verify("run.h5").problems
        []
    """
    run = open_run(run)
    container, contents = run.container, run.contents
    chunks = [(array, index) for array in contents.arrays.values() for index in range(len(array.checksums))]
    size, notes = run.nbytes, storage_notes(run)
    is_one_download = container.sealed and contents is container.sealed.contents and is_remote(container.location)
    if container.sealed and is_one_download and is_whole(container.sealed, progress):
        return Verification(len(run.steps), len(chunks), size, [])
    threads = max(container.files.requests_at_once, thread_count())

    def check(chunk: tuple[Array, int]) -> str | None:
        try:
            container.read_chunk(*chunk, contents.places[chunk[0].path])
        except DamagedRunError as damage:
            return str(damage)
        return None

    problems = []
    for done, problem in enumerate(map_in_order(check, chunks, threads), 1):
        problems += [problem] if problem else []
        if progress:
            progress(done, len(chunks))
    # Penult reads none of what follows, but plain Zarr and HDF5 readers rely on it.
    if run.format == "zarr":
        problems += () if container.is_moving_in() else _zarr_problems(run)
    elif container.sealed and not problems and body_checksum(container.file) != container.sealed.user_block.checksum:
        problems.append(
            f"{run.address} differs from its checksum outside the recorded values, in its HDF5 structure: "
            "`penult convert` writes a whole copy."
        )
    return Verification(len(run.steps), len(chunks), size, problems, notes)


def _zarr_problems(run: Run) -> Iterator[str]:
    folder, contents = run.container.folder, run.contents
    nodes = {array.path: folder.array_metadata(array) for array in contents.arrays.values()}
    for array, _, name in contents.series_arrays() if contents.closed else ():
        nodes[array.path] = folder.array_metadata(array, name)
        try:
            for index in range(len(array.checksums)):
                run.container.read_chunk(array, index, f"the plain copy of series {name!r}")
        except DamagedRunError as damage:
            yield str(damage)
    nodes |= {group: group_metadata(group) for group in groups_above(nodes)}
    nodes |= {"manifest": MANIFEST_METADATA} if nodes else {}

    def check(path: str) -> str | None:
        try:
            stored = msgspec.json.decode(
                folder.files.read(metadata_key(path), _MAX_METADATA_BYTES), type=dict[str, Any]
            )
        except (FileNotFoundError, ValueError, RecursionError):
            stored = {}
        if not path and stored.get("attributes") in [{"penult_format": n} for n in range(1, FORMAT_VERSION)]:
            stored["attributes"] = nodes[path]["attributes"]  # no writer of this version has been here
        if all(stored.get(name) == value for name, value in nodes[path].items()):
            return None
        place = contents.places.get(path, "its Zarr structure")
        return f"{run.address} is damaged at {place}: {metadata_key(path)} is missing or altered."

    yield from filter(None, map_in_order(check, nodes, max(folder.files.requests_at_once, thread_count())))
