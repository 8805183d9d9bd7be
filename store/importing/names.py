"""What the name of a dumped array says about it: what it holds, of which probe, and at which step."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ...common.step_names import bare_numbers, counts_in, unit_of, words_of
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
# Dumps are often cut into pieces, or named after their layer.
_NOT_STEPS = "batch|part|shard|chunk|gpu|layers?|fc|conv|block|class"
# Such as "val_loss=0.31", which says nothing about the array.
_SCORES = re.compile(r"(?:(?:val|test|train|eval)[a-z]*[-_])?(?:loss|acc[a-z]*)[-_=]?\d[\d.]*", re.I)


class StepNumbers(NamedTuple):
    numbers: list[int]
    unit: str | None = None
    updates: list[int] | None = None


def _tokens(name: str) -> list[str]:
    return words_of(_SCORES.sub("", name))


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


def tidied(names: np.ndarray) -> np.ndarray:
    """Text labels without the differences that nobody can see: padding, kinds of space, ways to encode an accent."""
    if names.dtype.kind not in "OUT":
        return names
    texts = {name for name in names.reshape(-1).tolist() if isinstance(name, str)}
    tidy = {
        text: " ".join(unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", text)).split()) for text in texts
    }
    return np.array([tidy.get(name, name) for name in names.reshape(-1).tolist()], object).reshape(names.shape)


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
    counts = [counts_in(name) for name in names]
    by_unit = {unit: [found[unit] for found in counts] for unit in counts[0] if all(unit in c for c in counts)}
    by_unit = {unit: numbers for unit, numbers in by_unit.items() if len(set(numbers)) == len(names)}
    updates = by_unit.get("update") or by_unit.get("step")
    if prefer == "update" and updates:
        return StepNumbers(updates, "update")
    if unit := next(iter(by_unit), None):
        return StepNumbers(by_unit[unit], unit.replace("checkpoint", "step"), updates if unit == "epoch" else None)
    # NumPy calls the first unnamed array of any file arr_0.
    bare = bare_numbers(names, _NOT_STEPS + "|arr" * (len(names) == 1))
    return StepNumbers([bare[name] for name in names]) if len(set(bare.values())) == len(names) else None
