"""What the names of checkpoints say about their steps."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

_EPOCH_WORDS = "epochs?|ep|e"
_UPDATE_WORDS = "steps?|iters?|iterations?|it|updates?"
_STEP_FOLDER = re.compile(
    r"((.*[-_.])?(checkpoint|ckpt|snapshot|epoch|ep|steps?|iter|iteration|update)[-_= ]?\d+([-_.].*)?|\d+)", re.I
)
# Scores, learning rates and the like. None of these is a step.
_OTHER_NUMBERS = re.compile(
    r"\d+(\.\d+)?e-\d+|\d+\.\d+|"
    r"(?<![a-z])(v|version|seed|fold|run|trial|rank|lr|bs|width|depth|acc|acc1|accuracy|loss|f1|auc|top)"
    r"[-_= ]?\d+(\.\d+)?(e-\d+)?",
    re.I,
)


def _counted(name: str, words: str) -> int | None:
    # "e-4" is the tail of a learning rate, so the shortest words take no hyphen.
    before = re.search(rf"(?<![a-z])(?<![0-9]e)(?!e-)(?:{words})[-_= .]?(\d+)(k?)(?![a-z0-9])", _split_words(name))
    after = re.search(rf"(?<![a-z0-9.])(\d+)(k?)[-_ ]?(?:{words})(?![a-z0-9]|-\d)", _split_words(name))
    found = before or after
    return int(found[1]) * (1000 if found[2] else 1) if found else None


def _split_words(name: str) -> str:
    """In lower case, with "modelEpoch3" and "epoch3step40" taken apart."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[a-zA-Z]{2})", "_", name).lower()


def epoch_in(name: str) -> int | None:
    return _counted(name, _EPOCH_WORDS)


def updates_in(name: str) -> int | None:
    return _counted(name, _UPDATE_WORDS)


def is_step_folder_name(name: str) -> bool:
    return name.endswith(".ckpt") or bool(_STEP_FOLDER.fullmatch(name))


def bare_numbers(paths: Iterable[Path]) -> dict[Path, int]:
    """The number in each name that can only be its step: the one that varies among like names, or the only one."""
    alike: dict[str, dict[Path, list[int]]] = defaultdict(dict)
    for path in paths:
        name = _OTHER_NUMBERS.sub("", path.name)
        alike[re.sub(r"\d+", "#", name).rstrip("-_")][path] = [int(digits) for digits in re.findall(r"\d+", name)]
    numbers: dict[Path, int] = {}
    for pattern, members in alike.items():
        columns = list(zip(*members.values(), strict=True))
        possible = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        if not possible:  # "resnet18_best" has no step, and "resnet18_5" has
            pieces = pattern.lower().split("#")
            possible = [index for index in range(len(columns)) if _stands_alone(pieces[index], pieces[index + 1])]
        if len(possible) == 1:
            numbers |= {path: found[possible[0]] for path, found in members.items()}
    return numbers


def _stands_alone(before: str, after: str) -> bool:
    return bool(re.search(r"(^|[^a-z]|model|ckpt|checkpoint|weights)$", before)) and not after[:1].isalpha()


def natural_order(name: str) -> list[int | str]:
    """A sorting key under which `epoch_2` comes before `epoch_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name.lower()))]
