"""What a text model does with its text, and how that text becomes its tokens."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

from torch import nn

from ...common.errors import InputError
from ...store import IGNORED_LABEL
from ..model.declared import transformers_part

TextKind = Literal["sequences", "tokens", "next-token", "text-to-text", "encoder"]

_NO_LIMIT = 10**9  # a tokenizer without one says 1e30
_NEEDS_ITS_OWN_TOKENS = ("ForQuestionAnswering", "ForMultipleChoice", "ForMaskedLM", "ForPreTraining")


class TextModel:
    """The tokenizer is loaded only for data that is not tokenised yet."""

    def __init__(self, model: nn.Module, load_tokenizer: Callable[[], Any], max_length: int | None) -> None:
        self._load_tokenizer, self._max_length = load_tokenizer, max_length
        inner = transformers_part(model)
        self._name, self._config = type(inner).__name__, getattr(inner, "config", None)
        self.reads_tokens = getattr(inner, "main_input_name", None) == "input_ids"
        self.kind: TextKind = "sequences"
        if self._name.endswith("ForTokenClassification"):
            self.kind = "tokens"
        elif inner is not None and inner.can_generate():
            self.kind = "text-to-text" if inner.config.is_encoder_decoder else "next-token"
        elif inner is model and inner.base_model is inner:
            self.kind = "encoder"
        has_head = self._name.endswith("Classification")
        self.outputs: int | None = getattr(self._config, "num_labels", None) if has_head else None
        problem = getattr(self._config, "problem_type", None)
        self.is_regression = problem == "regression" or (problem is None and self.outputs == 1)
        self.is_multi_label = problem == "multi_label_classification"

    @cached_property
    def tokenizer(self) -> Any:
        return self._load_tokenizer()

    @cached_property
    def max_length(self) -> int | None:
        """A saved tokenizer remembers the length that it last cut to."""
        remembered = (self.tokenizer.is_fast and self.tokenizer.backend_tokenizer.truncation) or {}
        limits = (
            remembered.get("max_length"),
            self.tokenizer.model_max_length,
            getattr(self._config, "max_position_embeddings", None),
        )
        return self._max_length or min((int(each) for each in limits if each and 0 < each < _NO_LIMIT), default=None)

    def encode(self, texts: list[list[Any]], labels: list[Any] | None) -> tuple[dict[str, list[Any]], bool]:
        """The model's inputs and labels for one column of texts or two, and whether any may have been cut."""
        if self._name.endswith(_NEEDS_ITS_OWN_TOKENS) and (labels or not self._name.endswith("LM")):
            raise InputError(
                f"The labels of a {self._name} come from its own preparation: give the tokenised data set."
            )
        are_words = isinstance(texts[0][0], list)
        if self.kind == "tokens" and labels and not are_words:
            raise InputError("A tagger's text must be a list of words, with a tag for each: save it as JSON Lines.")
        limit = {"truncation": bool(self.max_length), "max_length": self.max_length}
        encoded = self.tokenizer(*texts, is_split_into_words=are_words, **limit)
        columns = dict(encoded)
        if labels and self.kind == "text-to-text":
            labels = self.tokenizer(text_target=labels, **limit)["input_ids"]
        elif labels and self.kind == "tokens":
            if any(len(tags) != len(words) for tags, words in zip(labels, texts[0], strict=True)):
                raise InputError("A row has more or fewer tags than words: give one tag for each word.")
            labels = [_on_first_tokens(tags, encoded.word_ids(row)) for row, tags in enumerate(labels)]
        is_cut = any(len(ids) == self.max_length for ids in columns["input_ids"])
        return columns | ({"labels": labels} if labels else {}), is_cut


def _on_first_tokens(tags: list[int], words: list[int | None]) -> list[int]:
    """As in Transformers' own examples, a word's other tokens have no label."""
    pairs = zip(words, [None, *words], strict=False)
    return [IGNORED_LABEL if word in (None, before) else tags[word or 0] for word, before in pairs]
