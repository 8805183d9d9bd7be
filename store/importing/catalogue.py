"""Sorts the arrays that a user names into activations, labels, heads and so on."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...common.arrays import as_numpy
from ...common.errors import InputError
from ...common.step_names import unit_of
from ...common.wording import listed
from .dumped import Dumped, in_memory
from .names import Kind, kind_of, probe_of
from .sources import ArrayFiles, NamedArrays, with_key


@dataclass(frozen=True)
class FoundArray:
    array: Dumped
    name: str  # the part of its path that tells it from the others, and its key
    kind: Kind | None
    probe: str | None
    probe_stated: bool = False
    kind_stated: bool = False


def catalogue(sources: ArrayFiles, files: Any, key: str | None, companions: Mapping[Kind, Any]) -> list[FoundArray]:
    """Every array, with what it holds. An option such as `labels` replaces whatever the files hold under that name."""
    selections = list(_selections(sources, files, "the activations", None))
    if not selections:
        raise InputError("Name at least one file of activations.")
    in_files = [array for selection in selections for array in selection.arrays]
    stated: list[FoundArray] = []
    for kind, given in companions.items():
        if given is not None:
            stated += _stated(list(_selections(sources, given, f"the {kind.replace('_', ' ')}", in_files)), kind)
    if companions.get("bias") is None:
        stated += _biases_beside([entry for entry in stated if entry.kind == "weight"], sources)

    taken, replaced = {entry.array for entry in stated}, {entry.kind for entry in stated}
    if "weight" in replaced:
        replaced.add("bias")
    found = {entry.array: entry for entry in _entries(selections) if entry.array not in taken}.values()
    if key is not None:
        chosen = set(with_key(in_files, key))
    else:
        chosen = _activations(list(found), {array for s in selections if s.by_key for array in s.arrays})
    return stated + [
        replace(entry, kind="activations" if entry.array in chosen else _companion_kind(entry, replaced))
        for entry in found
    ]


def _companion_kind(entry: FoundArray, replaced: set[Kind | None]) -> Kind | None:
    return None if entry.kind == "activations" or entry.kind in replaced else entry.kind


def _selections(sources: ArrayFiles, given: Any, what: str, within: list[Dumped] | None) -> Iterator[NamedArrays]:
    if isinstance(given, Mapping):
        for probe, part in given.items():
            yield from (found._replace(probe=probe) for found in _selections(sources, part, what, within))
    elif isinstance(given, str | os.PathLike):
        yield sources.select(os.fspath(given), within)
    elif within is None and not hasattr(given, "shape"):
        for part in given:
            yield from _selections(sources, part, what, within)
    elif within is None:
        raise InputError("Activations are imported from files: write arrays that are in memory with create_run.")
    elif isinstance(given, list | tuple) and given and all(isinstance(part, os.PathLike) for part in given):
        yield from (sources.select(os.fspath(part), within) for part in given)
    else:
        yield NamedArrays(None, [in_memory(Path(what), "", as_numpy(given))], True)


def _entries(selections: list[NamedArrays]) -> Iterator[FoundArray]:
    paths = {array.path: Path(os.path.abspath(array.path)) for selection in selections for array in selection.arrays}
    root = Path(os.path.commonpath([path.parent for path in paths.values()]))
    # Folders above the files say nothing, unless the nearest is called just "test", "epoch_3" or the like.
    above = [root.name] if probe_of([root.name]) == root.name.lower() or unit_of(root.name.rstrip("0123456789")) else []
    for selection in selections:
        for array in selection.arrays:
            path = paths[array.path].relative_to(root)
            parts = [*above, *path.parent.parts, path.stem, *filter(None, array.key.split("/"))]
            kind = (
                "steps" if len(array.shape) < 2 and unit_of(parts[-1]) and parts[-1][-1].isalpha() else kind_of(parts)
            )
            yield FoundArray(
                array, "/".join(parts), kind, selection.probe or probe_of(parts), selection.probe is not None
            )


def _stated(selections: list[NamedArrays], kind: Kind) -> list[FoundArray]:
    narrowed = [selection if selection.by_key else _narrowed(selection, kind) for selection in selections]
    return [replace(entry, kind=kind, kind_stated=True) for entry in _entries(narrowed)]


def _narrowed(selection: NamedArrays, kind: Kind) -> NamedArrays:
    """From files of several arrays, those whose keys say that they are of this kind."""
    arrays = selection.arrays
    kinds = {kind_of(array.key.split("/")) for array in arrays}
    # A column of class names may be headed "label" or "class".
    fitting = {None, kind, "labels"} if kind == "class_names" else {None, kind, "activations"}
    if len({array.path for array in arrays}) == len(arrays) and kinds <= fitting:
        return selection
    if named := [array for array in arrays if kind_of(array.key.split("/")) == kind]:
        return selection._replace(arrays=named)
    keys = listed(array.key for array in arrays if array.path == arrays[0].path)
    raise InputError(f"{arrays[0].path} holds {keys}: say which is the {kind.replace('_', ' ')}, as in {arrays[0]}.")


def _biases_beside(weights: list[FoundArray], sources: ArrayFiles) -> list[FoundArray]:
    """Scoring through `fc.weight` without `fc.bias` would give a wrong loss."""
    paths = {weight.array.path for weight in weights if weight.array.key}
    beside = {(path, array.key): array for path in paths for array in sources.select(str(path)).arrays}
    return [
        replace(weight, array=bias, kind="bias")
        for weight in weights
        for ending in ("bias", "biases", "b")
        if (bias := beside.get((weight.array.path, re.sub(r"(weights?|kernel|w|W)$", ending, weight.array.key))))
        and bias is not weight.array
    ]


def _activations(entries: list[FoundArray], by_key: set[Dumped]) -> set[Dumped]:
    matrices = [entry for entry in entries if len(entry.array.shape) > 1]
    chosen = {entry.array for entry in matrices if entry.array in by_key}
    rest = [entry for entry in matrices if entry.array not in by_key]
    # Within one file, an array called "features" is preferred to one whose name says nothing.
    with_named = {entry.array.path for entry in rest if entry.kind == "activations"}
    for entry in rest:
        if entry.kind == "activations" or (entry.kind is None and entry.array.path not in with_named):
            chosen.add(entry.array)
    chosen = chosen or {entry.array for entry in matrices if entry.kind == "other"} or {e.array for e in matrices}
    if not chosen:
        if not entries:
            raise InputError("The files hold labels or heads, but no activations.")
        array = entries[0].array
        if array.dtype.hasobject:
            array.values()  # says why it is refused
        raise InputError(f"{array} has shape {array.shape}: activations are rows by units, or steps by rows by units.")
    # A file of the wrong shape among the others is a step that would go missing.
    used = {array.path for array in chosen}
    return chosen | {
        e.array for e in entries if e.kind in (None, "activations") and e.array.path not in used and _numbered(e)
    }


def _numbered(entry: FoundArray) -> bool:
    return any(map(str.isdigit, entry.name))
