"""Gives each checkpoint of a series its step, and counts copies once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError
from .errors import CheckpointError, reading
from .layouts import read_checkpoint
from .names import bare_numbers, epoch_in, is_step_folder_name, natural_order, updates_in
from .tensors import StoredTensor, same_bits
from .wrappers import AVERAGED, RAW


class Entry(NamedTuple):
    """The little that is kept of each checkpoint until its turn comes."""

    path: Path
    framework: str
    unit: str | None
    step: int | None
    epoch: float | None
    epochs_completed: float | None
    updates: int | None

    @property
    def home(self) -> Path:
        """The training's folder. A final model may be saved straight into it."""
        is_home = self.path.is_dir() and not is_step_folder_name(self.path.name)
        return self.path if is_home else self.path.parent


@dataclass
class Series:
    unit: str
    steps: dict[int, Entry] = field(default_factory=dict)  # in order
    failed: dict[Path, str] = field(default_factory=dict)
    unplaced: list[Path] = field(default_factory=list)  # sound, but with no step and not a copy


def number_checkpoints(paths: Sequence[Path], unit: str | None = None) -> Series:
    """`unit` chooses between the epochs and updates that plain checkpoints state, or says what a bare number is."""
    entries, failed = [], {}
    for path in sorted(paths, key=lambda path: natural_order(str(path))):
        try:
            found = read_checkpoint(path)
        except CheckpointError as error:
            failed[path] = str(error)
            continue
        if found.weights:  # otherwise an optimiser's state, or the like
            entries.append(Entry(path, *(getattr(found, name) for name in Entry._fields[1:])))
    unit, numbers = _choose_steps(entries, unit)
    series = Series(unit, failed=failed)
    if len(entries) == 1 and not numbers and not failed:
        numbers = {entries[0].path: 0}
    by_step = defaultdict(list)
    for entry in entries:
        if entry.path in numbers:
            by_step[numbers[entry.path]].append(entry)
    for step in sorted(by_step):
        if kept := _one_of(by_step[step], series, step):
            series.steps[step] = kept
    for entry in entries:
        if entry.path not in numbers:
            try:
                if not any(_same_weights(entry.path, other.path) for other in reversed(series.steps.values())):
                    series.unplaced.append(entry.path)
            except CheckpointError:
                series.unplaced.append(entry.path)
    return series


def _choose_steps(entries: list[Entry], asked: str | None) -> tuple[str, dict[Path, int]]:
    if len(frameworks := {entry.framework for entry in entries if entry.unit}) > 1:
        raise InputError(f"These are checkpoints of {' and '.join(sorted(frameworks))}: replay one training at a time.")
    own = next((entry.unit for entry in entries if entry.unit), None)
    if own and asked in (None, own):
        return own, {entry.path: entry.step for entry in entries if entry.step is not None}

    epochs = {e.path: int(e.epoch) for e in entries if e.epoch is not None and e.epoch == int(e.epoch)}
    updates = {entry.path: entry.updates for entry in entries if entry.updates is not None}
    # Files that share a name, such as epoch_3/model.pt, are told apart by their folders.
    apart = len({entry.path.name for entry in entries}) < len(entries)
    if apart and not (epochs or updates):
        epochs = {e.path: n for e in entries if (n := epoch_in(e.path.parent.name)) is not None}
        updates = {e.path: n for e in entries if (n := updates_in(e.path.parent.name)) is not None}
    named = {entry.path: entry.path.parent if apart else entry.path for entry in entries}
    found = bare_numbers(named.values())
    bare = {path: found[name] for path, name in named.items() if name in found}
    counts = {"epoch": epochs, "update": updates}
    if asked:
        if other_unit_in := {"epoch": updates_in, "update": epoch_in}.get(asked):
            bare = {path: number for path, number in bare.items() if other_unit_in(named[path].name) != number}
        numbers = max(counts.get(asked, {}), {} if own else bare, key=len)
        if not numbers and (other := own or next((unit for unit in counts if counts[unit]), None)):
            raise InputError(f"These checkpoints count their steps by {other}, not by {asked} as the run is to.")
        return asked, numbers
    # The count that tells the most checkpoints apart. Of equals, the first: epochs are what people remember.
    return max((counts | {"step": bare}).items(), key=lambda item: len(set(item[1].values())))


def _one_of(entries: list[Entry], series: Series, step: int) -> Entry | None:
    """Of checkpoints with one step, the one whose name will last: `last` and `best` get overwritten."""
    entries = sorted(entries, key=lambda entry: (not _is_numbered(entry.path), len(entry.path.name)))
    while entries:
        try:
            for other in entries[1:]:
                if not _same_weights(entries[0].path, other.path):
                    raise InputError(
                        f"{entries[0].path} and {other.path} are both {series.unit} {step} but hold different "
                        "weights, so they are of two trainings or two models: leave one set out with --exclude, "
                        "or name the files to replay."
                    )
            return entries[0]
        except CheckpointError as error:
            damaged = next(entry for entry in entries if entry.path == error.path)
            series.failed[damaged.path] = str(error)
            entries.remove(damaged)
    return None


def _is_numbered(path: Path) -> bool:
    lasting = not any(word in path.name.lower() for word in ("last", "best", "final"))
    return lasting and any(character.isdigit() for character in path.name)


def _same_weights(first: Path, second: Path) -> bool:
    if first.samefile(second):
        return True
    ours, theirs = (read_checkpoint(path).weights for path in (first, second))
    shared = [name for name in (RAW, AVERAGED) if name in ours and name in theirs]
    for table, other in ((ours[name], theirs[name]) for name in shared):
        if table.keys() != other.keys():
            return False
        # From the head back: with a frozen trunk, that is where they differ.
        for name in reversed(list(table)):
            if isinstance(table[name], StoredTensor):
                with reading(first):
                    tensor = table[name].read()
                with reading(second):
                    if not same_bits(tensor, other[name].read()):
                        return False
    return bool(shared)
