"""Which columns of a table hold the text, its pair and the label."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError
from ...common.wording import listed
from .text_models import TextModel

_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
)
_TEXTS = ("text", "sentence", "tokens", "words", "source", "document", "article")
_LABELS = ("labels", "label", "ner_tags", "target", "summary", "class")


class TextColumns(NamedTuple):
    texts: list[str]  # none for tokens, one, or a pair
    labels: list[str]  # several for one target each


def choose_columns(
    path: Path,
    names: list[str],
    model: TextModel,
    text: str | None,
    pair: str | None,
    label: str | Sequence[str] | None,
    is_tokenised: bool,
) -> TextColumns:
    """The options come first, then the usual names. Where neither settles it, the error asks."""
    told = [label] if isinstance(label, str) else list(label or ())
    labels = [] if told == ["none"] and "none" not in names else told
    texts = [name for name in (text, pair) if name]
    if absent := [name for name in (*texts, *labels) if name not in names]:
        raise InputError(f"{path} has no column {absent[0]!r}: it has {listed(names)}.")
    if is_tokenised and texts:
        raise InputError(f"{path} is tokenised already, since it has input_ids: leave out --text-column.")
    by_word = {name.lower(): name for name in names}
    if not told and model.kind != "next-token":
        labels = [by_word[word] for word in _LABELS if word in by_word and by_word[word] not in texts][:1]
    if is_tokenised:
        return TextColumns([], labels or (["labels"] if "labels" in names and not told else []))
    if model.kind == "next-token" and labels:
        raise InputError("A language model's labels are its own text: leave out --label-column.")
    if not text:
        texts = _evident_texts(path, names, by_word, [*labels, *texts], takes_pair=not pair) + texts
    others = [name for name in names if name not in texts and name.lower() not in ("id", "idx", "sample_id")]
    if not labels and not told and others and model.kind not in ("next-token", "encoder"):
        raise InputError(
            f"Which column of {path} is the label ({listed(others)})? Name it with --label-column, or give "
            "--label-column none."
        )
    return TextColumns(texts, labels)


def _evident_texts(
    path: Path, names: list[str], by_word: dict[str, str], taken: list[str], takes_pair: bool
) -> list[str]:
    free = {word: name for word, name in by_word.items() if name not in taken}
    for words in (*(_PAIRS if takes_pair else ()), *((word,) for word in _TEXTS)):
        if set(words) <= free.keys():
            return [free[word] for word in words]
    if len(free) == 1:
        return list(free.values())
    raise InputError(
        f"Which column of {path} is the text ({listed(names)})? Name it with --text-column, and a second text with "
        "--pair-column."
    )
