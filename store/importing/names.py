"""What the name of a dumped array says about it: what it holds, of which probe, and at which step."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..series.roles import role_from_name

Kind = Literal["activations", "labels", "class_names", "sample_ids", "weight", "bias", "steps", "other"]

_KINDS: dict[Kind, str] = {
    "activations": "activations? acts? features? feats? embeddings? embs? hidden penultimate representations? x h z",
    "labels": "labels? lbls? targets? class category y",
    "class_names": "classes classnames",
    "sample_ids": "ids? idx index indices paths? files? filenames?",
    "weight": "weights? kernels? w",
    "bias": "bias(es)? b",
    "other": "logits? preds? predictions? predicted probs? probabilities scores? inputs? images? loss(es)? masks?",
}
_PATTERNS = {kind: re.compile(words.replace(" ", "|")) for kind, words in _KINDS.items()}
_UNITS = {
    "epoch": re.compile("epochs?|ep|e"),
    "update": re.compile("updates?|iters?|iterations?|it|globalstep"),
    "step": re.compile("steps?|checkpoint|ckpt"),
}
_NOT_STEPS = re.compile("batch|part|shard|chunk|rank|gpu|layers?|fc|conv|block|seed|fold|run|trial|class|v|version")
# Such as "val_loss=0.31" and "1e-4", which say nothing about the array.
_SCORES = re.compile(r"(?:(?:val|test|train|eval)[a-z]*[-_])?(?:loss|acc[a-z]*)[-_=]?\d[\d.]*|\d+\.\d+|\d+e-\d+", re.I)


class StepNumbers(NamedTuple):
    numbers: list[int]
    unit: str | None = None
    updates: list[int] | None = None


def _tokens(name: str) -> list[str]:
    name = re.sub(r"global[-_]?step", "globalstep", _SCORES.sub("", name), flags=re.I)
    return [token.lower() for token in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]{1,18}", name)]


def unit_of(word: str) -> str | None:
    return next((unit for unit, pattern in _UNITS.items() if pattern.fullmatch("".join(_tokens(word)))), None)


def _is_probe(word: str) -> bool:
    return word not in ("loss", "acc", "accuracy") and role_from_name(word) is not None


def kind_of(parts: Sequence[str]) -> Kind | None:
    """By the last telling word in the last telling part of a path."""
    for part in reversed(parts):
        words = [word for word in _tokens(part) if not word.isdigit() and not _is_probe(word) and not unit_of(word)]
        if words[-1:] in (["name"], ["names"]) and {"class", "label", "target"} & {*words}:
            return "class_names"
        if words[-1:] in (["id"], ["ids"], ["idx"], ["index"]) and {"class", "label", "target"} & {*words}:
            return "labels"
        # A letter counts only alone, or as in "y_true" and "head_w".
        words = [word for word in words if word not in ("true", "head", "fc")]
        telling = [word for word in words if len(word) > 1 or len(words) == 1]
        kinds = [kind for word in telling for kind, pattern in _PATTERNS.items() if pattern.fullmatch(word)]
        if kinds:
            return "other" if "other" in kinds and "activations" not in kinds else kinds[-1]
    return None


def is_heading(cell: str) -> bool:
    """Whether the first line of a list is its header. A class may well be called "file" or "x"."""
    words = "label|target|class|category|y|y ?true|(sample |image )?id|(label|class) ?(id|name)|file ?name"
    return bool(re.fullmatch(f"({words})(s|es)?", " ".join(_tokens(cell))))


def spelled_alike(labels: np.ndarray) -> list[str]:
    """Text labels that differ only in case, punctuation or encoding, which may be slips or may be meant."""
    spellings: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels.tolist() if labels.dtype.kind in "OUT" else ()):
        spellings.setdefault(unicodedata.normalize("NFKC", str(label)).casefold().strip(" ."), []).append(str(label))
    return [label for group in spellings.values() if len(group) > 1 for label in group]


def probe_of(parts: Sequence[str]) -> str | None:
    for part in reversed(parts):
        if words := [word for word in _tokens(part) if _is_probe(word)]:
            role = role_from_name("_".join(words))
            return next(word for word in words if role_from_name(word) == role)
    return None


def step_numbers(names: Sequence[str], prefer: str | None = None) -> StepNumbers | None:
    """A different number for each name, if there is only one way to read them."""
    numbered = []
    for name in names:
        tokens = ["", *_tokens(re.sub(r"(?<=\d)k(?![a-z])", "000", name))]
        numbered.append([(tokens[at - 1], int(token)) for at, token in enumerate(tokens) if token.isdigit()])
    by_unit = {}
    for unit, pattern in _UNITS.items():
        found = [[number for word, number in pairs if pattern.fullmatch(word)] for pairs in numbered]
        if all(found) and len({numbers[-1] for numbers in found}) == len(names):
            by_unit[unit] = [numbers[-1] for numbers in found]
    if by_unit:
        updates = by_unit.get("update") or by_unit.get("step")
        if prefer == "update" and updates:
            return StepNumbers(updates, "update")
        unit = next(iter(by_unit))
        return StepNumbers(by_unit[unit], unit, updates if unit == "epoch" else None)
    if len(set(map(len, numbered))) > 1:
        return None
    columns = [([word for word, _ in column], [n for _, n in column]) for column in zip(*numbered, strict=True)]
    # In a lone name, "resnet18" is no step.
    varying = [(words, numbers) for words, numbers in columns if len(set(numbers)) > 1]
    if len(names) == 1 and (last := re.search(r"(?:^|[-_/ ])([0-9]{1,18})$", _SCORES.sub("", names[0]))):
        varying = columns[-1:] if int(last[1]) == columns[-1][1][0] and columns[-1][0] != ["arr"] else []
    if len(varying) != 1 or any(map(_NOT_STEPS.fullmatch, varying[0][0])) or len(set(varying[0][1])) < len(names):
        return None
    return StepNumbers(varying[0][1])
