"""What the name of a checkpoint or of a dumped array says about its step, and how steps are thinned."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

# "step" counts updates in a checkpoint's name, but may count anything elsewhere.
_UNITS = {
    "epoch": "epochs?|ep|e",
    "update": "global[-_]?step|iters?|iterations?|it|updates?",
    "step": "steps?",
    "checkpoint": "checkpoint|ckpt",
}
_NUMBER = "([0-9]{1,18})(k?)"
# Scores, learning rates and the like. None of these is a step.
_FRACTIONS = r"\d+(\.\d+)?e-\d+|\d+\.\d+"
_SETTINGS = "v|version|seed|fold|run|trial|rank|lr|bs|width|depth|acc|acc1|accuracy|loss|f1|auc|top"


def words_of(name: str) -> list[str]:
    """The words and numbers of a name, in lower case: `valTop1_acc` gives val, top, 1 and acc."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+", name)]


def unit_of(word: str) -> str | None:
    """What a word such as `epochs` or `global_step` counts: "epoch", "update", "step" or "checkpoint"."""
    return next((unit for unit, words in _UNITS.items() if re.fullmatch(words, "".join(words_of(word)))), None)


def counts_in(name: str) -> dict[str, int]:
    """The numbers that a name labels, by unit: `epoch=3-step=2k.ckpt` gives {"epoch": 3, "step": 2000}."""
    # With "modelEpoch3" and "epoch3step40" taken apart. A file's own name comes after its folders', and wins.
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[a-zA-Z]{2})", "_", name).lower()
    counts = {}
    for unit, words in _UNITS.items():
        # "e-4" is the tail of a learning rate, and ".ckpt" an extension.
        before = re.findall(rf"(?<![a-z])(?<![0-9]e)(?!e-)(?:{words})[-_= ./]?{_NUMBER}(?![a-z0-9])", text)
        after = re.findall(rf"(?<![a-z0-9.]){_NUMBER}[-_ ]?(?:{words})(?![a-z0-9]|[-_=]\d)", text)
        if found := before or after:
            counts[unit] = int(found[-1][0]) * (1000 if found[-1][1] else 1)
    return counts


def bare_numbers(names: Iterable[str], not_after: str = "") -> dict[str, int]:
    """The number in each name that can only be its step: the one that varies among like names, or the only one.

    Names that have no such number are left out. `not_after` is a pattern of more words whose numbers are no steps.
    """
    words = "|".join(filter(None, [_SETTINGS, not_after]))
    others = re.compile(rf"{_FRACTIONS}|(?<![a-z])({words})[-_= ]?\d+(\.\d+)?(e-\d+)?", re.IGNORECASE)
    alike: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for name in names:
        pieces = re.split(r"([0-9]{1,18})", re.sub(r"(?<=\d)k(?![a-z])", "000", others.sub("", name)))
        alike["#".join(pieces[::2]).rstrip("-_")][name] = list(map(int, pieces[1::2]))
    numbers: dict[str, int] = {}
    for pattern, members in alike.items():
        columns = list(zip(*members.values(), strict=True))
        possible = [index for index, column in enumerate(columns) if len(set(column)) > 1]
        if not possible:  # "resnet18_best" has no step, and "resnet18_5" has
            pieces = pattern.lower().split("#")
            possible = [index for index in range(len(columns)) if _stands_alone(pieces[index], pieces[index + 1])]
        if len(possible) == 1:
            numbers |= {name: found[possible[0]] for name, found in members.items()}
    return numbers


def _stands_alone(before: str, after: str) -> bool:
    return bool(re.search(r"(^|[^a-z]|model|ckpt|checkpoint|weights)$", before)) and not after[:1].isalpha()


def natural_order(name: str) -> list[int | str]:
    """A sorting key under which `epoch_2` comes before `epoch_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name.lower()))]


def every_nth(steps: Sequence[int], n: int) -> list[int]:
    """What `--every` keeps: the first step, each nth after it, and the last, which is how the training ended."""
    return [*steps[:-1:n], *steps[-1:]]
