"""Gives each checkpoint of a training its step, and counts copies once."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from ...common.errors import InputError
from ...common.step_names import bare_numbers, natural_order
from ...common.threads import map_in_order
from .checkpoint import AVERAGED, RAW, Checkpoint
from .errors import CheckpointError, reading
from .layouts import read_checkpoint
from .layouts.plain import counts_named
from .remote.listings import REQUESTS_AT_ONCE
from .remote.mirror import MirroredPath, fetched
from .tensors import StoredTensor, Weights, extents_of, same_bits

UNITS = ("epoch", "update")  # in the order of `counts_named`


@dataclass
class NumberedCheckpoints:
    unit: str
    steps: dict[int, Checkpoint] = field(default_factory=dict)  # in order, and without their weights
    failed: dict[Path, str] = field(default_factory=dict)
    unplaced: list[Path] = field(default_factory=list)  # sound, but with no step and not a copy


def number_checkpoints(paths: Sequence[Path], unit: str | None = None) -> NumberedCheckpoints:
    """`unit` chooses between the epochs and updates that plain checkpoints state, or says what a bare number is."""
    paths = sorted(paths, key=lambda path: natural_order(str(path)))
    threads = REQUESTS_AT_ONCE if any(isinstance(path, MirroredPath) for path in paths) else 1
    found = list(map_in_order(_summary, paths, threads))
    sound = [each for each in found if isinstance(each, Checkpoint)]
    failed = {path: each for path, each in zip(paths, found, strict=True) if isinstance(each, str)}
    unit, numbers = _choose_steps(sound, unit)
    numbers = _without_placeholder(numbers)
    numbered = NumberedCheckpoints(unit, failed=failed)
    if len(sound) == 1 and not numbers and not failed:
        numbers = {sound[0].path: 0}
    by_step = defaultdict(list)
    for checkpoint in sound:
        by_step[numbers.get(checkpoint.path)].append(checkpoint)
    for step in sorted(set(numbers.values())):
        if kept := _one_of(by_step[step], numbered, step):
            numbered.steps[step] = kept
    for stepless in by_step[None]:
        with suppress(CheckpointError):
            if any(_same_weights(stepless.path, other.path) for other in reversed(numbered.steps.values())):
                continue
        numbered.unplaced.append(stepless.path)
    return numbered


def _summary(path: Path) -> Checkpoint | str | None:
    """The checkpoint without its weights, or what is wrong with it. None for an optimiser's state or the like."""
    try:
        found = read_checkpoint(path)
    except CheckpointError as error:
        return str(error)
    return replace(found, weights={}, build=None, extend=None) if found.weights else None


def _choose_steps(checkpoints: list[Checkpoint], asked: str | None) -> tuple[str, dict[Path, int]]:
    if len(frameworks := {each.framework for each in checkpoints if each.unit}) > 1:
        raise InputError(f"These are checkpoints of {' and '.join(sorted(frameworks))}: replay one training at a time.")
    own = next((each.unit for each in checkpoints if each.unit), None)
    if own and asked in (None, own):
        return own, {each.path: each.step for each in checkpoints if each.step is not None}

    # Files that share a name, such as epoch_3/model.pt, are told apart by their folders.
    apart = len({each.path.name for each in checkpoints}) < len(checkpoints)
    names = {each.path: (each.path.parent if apart else each.path).name for each in checkpoints}
    stated = {each.path: (each.epoch, each.updates) for each in checkpoints}
    if set(stated.values()) == {(None, None)}:
        stated = {path: counts_named(name) for path, name in names.items()}
    counts = {
        unit: {path: int(n) for path, pair in stated.items() if (n := pair[index]) is not None and n == int(n)}
        for index, unit in enumerate(UNITS)
    }
    bare = _bare_steps(names)
    if _starts_again_each_epoch(counts["update"], counts["epoch"]):
        if asked == "update" or len(set(counts["epoch"].values())) < len(set(stated.values()) - {(None, None)}):
            raise InputError(
                "These checkpoints count their updates from the start of each epoch, so no one number orders them: "
                "name one checkpoint of each epoch, or save the total number of updates under the key 'step'."
            )
        counts["update"], bare = {}, {}
    if not asked:
        # The count that tells the most checkpoints apart. Of equals, the first: epochs are what people remember.
        return max((counts | {"step": bare}).items(), key=lambda item: len(set(item[1].values())))
    if asked in UNITS:
        bare = {path: n for path, n in bare.items() if counts_named(names[path])[1 - UNITS.index(asked)] != n}
    numbers = max(counts.get(asked, {}), {} if own else bare, key=len)
    if not numbers and (other := own or next((unit for unit in counts if counts[unit]), None)):
        raise InputError(f"These checkpoints count their steps by {other}, not by {asked} as the run is to.")
    return asked, numbers


def _bare_steps(names: dict[Path, str]) -> dict[Path, int]:
    """Only numbers in the same place of their names share a unit: unlike those of `model6` and `model_6_180`."""
    found = bare_numbers(names.values())
    places = {
        name: [place for place, digits in enumerate(re.findall(r"[0-9]+k?", name)) if _number(digits) == step]
        for name, step in found.items()
    }
    usual = Counter(place for each in places.values() for place in each).most_common(1)
    return {path: found[name] for path, name in names.items() if usual and usual[0][0] in places.get(name, ())}


def _number(digits: str) -> int:
    return int(digits.replace("k", "000"))


def _starts_again_each_epoch(updates: dict[Path, int], epochs: dict[Path, int]) -> bool:
    """Whether a later epoch has fewer updates than an earlier one."""
    in_order = sorted((epochs[path], count) for path, count in updates.items() if path in epochs)
    return any(before[1] > after[1] for before, after in pairwise(in_order))


def _without_placeholder(numbers: dict[Path, int]) -> dict[Path, int]:
    """A final model is often saved as 9999 or the like, far beyond the real steps."""
    *real, last = sorted(set(numbers.values())) or [0]
    if real and re.fullmatch("999+", str(last)) and last + 1 > 10 * (real[-1] + 1) > 10:
        return {path: number for path, number in numbers.items() if number != last}
    return numbers


def _one_of(checkpoints: list[Checkpoint], numbered: NumberedCheckpoints, step: int) -> Checkpoint | None:
    """Of checkpoints with one step, the one whose name will last: `last` and `best` get overwritten."""
    left = sorted(checkpoints, key=lambda each: (not _is_numbered(each.path), len(each.path.name)))
    while left:
        try:
            if other := next((each for each in left[1:] if not _same_weights(left[0].path, each.path)), None):
                raise InputError(
                    f"{left[0].path} and {other.path} are both {numbered.unit} {step} but hold different weights, so "
                    "they are of two trainings or two models: leave one set out with --exclude, or name the files to "
                    "replay."
                )
            return left[0]
        except CheckpointError as error:
            numbered.failed[error.path] = str(error)
            left.remove(next(each for each in left if each.path == error.path))
    return None


def _is_numbered(path: Path) -> bool:
    lasting = not any(word in path.name.lower() for word in ("last", "best", "final"))
    return lasting and any(character.isdigit() for character in path.name)


def _same_weights(first: Path, second: Path) -> bool:
    if first.samefile(second):
        return True
    ours, theirs = (read_checkpoint(path).weights for path in (first, second))
    pairs = [(ours[name], theirs[name]) for name in (RAW, AVERAGED) if name in ours and name in theirs]
    # A copy that was cut down to one set of weights may call it by another name.
    pairs = pairs or [(ours.get(RAW) or ours[AVERAGED], theirs.get(RAW) or theirs[AVERAGED])]
    return all(_same_tensors(first, table, second, other) for table, other in pairs)


def _same_tensors(first: Path, ours: Weights, second: Path, theirs: Weights) -> bool:
    if ours.keys() != theirs.keys():
        return False
    files = [sorted({part.path for part in extents_of(table.values())}) for table in (ours, theirs)]
    if first.is_dir() and len(files[0]) == len(files[1]) and all(a.samefile(b) for a, b in zip(*files, strict=True)):
        return True
    # From the head back, and its last tensor apart: with a frozen trunk, that is where they differ.
    names = [name for name in reversed(list(ours)) if isinstance(ours[name], StoredTensor)]
    for part in (names[:1], names[1:]):
        with reading(first), fetched(extents_of(table[name] for table in (ours, theirs) for name in part)):
            for name in part:
                tensor = ours[name].read()
                with reading(second):
                    if not same_bits(tensor, theirs[name].read()):
                        return False
    return True
