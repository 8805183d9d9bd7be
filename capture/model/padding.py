"""Finds which positions of a batch are padding."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ...store import IGNORED_LABEL
from .declared import Declared
from .nested import KeyPath, leaf_at

LENGTH_NAMES = ("lengths", "lens", "seq_lens", "seq_lengths")
_DECODER_NAME = re.compile(r"(tgt|trg|target|dec|decoder)(_|$)")
# Whether a true value marks a real position or a padded one.
_MASKS = {"attention_mask": True, "padding_mask": False, "key_padding_mask": False, "src_key_padding_mask": False}

Mask = Callable[[Any], torch.Tensor]


class Padding:
    """`inputs` are a batch's tensors by their paths, and `names` what the model or the batch calls them."""

    def __init__(
        self,
        model: nn.Module,
        declared: Declared,
        inputs: Mapping[KeyPath, torch.Tensor],
        names: Mapping[KeyPath, str],
        main: KeyPath | None,
        labels: Any,
    ) -> None:
        self._declared, self._inputs, self._main = declared, inputs, main
        embedding = next((module for module in model.modules() if isinstance(module, nn.Embedding)), None)
        self.vocabulary = None if embedding is None else embedding.num_embeddings
        token = None
        if embedding is not None:
            token = declared.pad_token if embedding.padding_idx is None else embedding.padding_idx
        self.token = None if token == declared.end_token else token  # one that also ends a text is no sign of padding
        for_decoder = {path: name for path, name in names.items() if _DECODER_NAME.match(name)}
        self._decoder = next(
            (
                path
                for path, ids in inputs.items()
                if path != main and "mask" not in names[path] and _are_tokens_for(ids, labels)
                if path in for_decoder or are_next_tokens(labels, ids, self.token)
            ),
            None,
        )
        self._input_mask = self._find(main, {path: name for path, name in names.items() if path not in for_decoder})
        self._decoder_mask = self._find(self._decoder, for_decoder)

    def _find(self, sequence: KeyPath | None, names: Mapping[KeyPath, str]) -> Mask | None:
        """From a mask, else from lengths, else from the padding token."""
        if sequence is None or self._inputs[sequence].ndim not in (2, 3):
            return None
        for path, name in names.items():
            tensor = self._inputs[path]
            if "mask" in name and tensor.ndim == 2 and path != sequence:
                # Padding is at one end, so the first or the last position of every sample is real.
                marks_real = _MASKS.get(name, bool(tensor[:, 0].all() or tensor[:, -1].all()) and "pad" not in name)
                return lambda batch: leaf_at(batch, path).bool() == marks_real
            if name in LENGTH_NAMES and tensor.ndim == 1:
                return lambda batch: _up_to(leaf_at(batch, path), leaf_at(batch, sequence).shape[1])
        if self.token is None or not are_token_ids(self._inputs[sequence]):
            return None
        return lambda batch: leaf_at(batch, sequence) != self.token

    def real_inputs(self, batch: Any) -> torch.Tensor | None:
        """Samples by the positions that the model's layers have, false for padding. None if nothing marks any."""
        if not self._input_mask:
            return None
        real = self._input_mask(batch)
        if not self._declared.convolutions:
            return nn.functional.pad(real, (self._declared.virtual_tokens, 0), value=True)
        lengths, total = real.sum(1), real.shape[1]
        for kernel, stride in self._declared.convolutions:
            lengths, total = (lengths - kernel) // stride + 1, (total - kernel) // stride + 1
        return _up_to(lengths, total)

    def real_outputs(self, batch: Any) -> torch.Tensor | None:
        """The same for the model's output, which follows the decoder's input if there is one."""
        if self._declared.has_decoder:
            return None  # Transformers marks a target's padding in its labels
        if self._decoder is None:
            return self.real_inputs(batch)
        # The first token may be the padding token, as a sign to start.
        return nn.functional.pad(self._decoder_mask(batch)[:, 1:], (1, 0), value=True) if self._decoder_mask else None

    def output_tokens(self, batch: Any) -> torch.Tensor | None:
        """The token that the model is given at each position of its output."""
        path = None if self._declared.has_decoder else self._decoder or self._main
        return ids if path is not None and are_token_ids(ids := leaf_at(batch, path)) else None

    def pooled_by_model(self, batch: Any) -> torch.Tensor | None:
        """The positions of which a decoder classifier reads the last. None for any other model."""
        if not self._declared.pools_last_token or (ids := self.output_tokens(batch)) is None:
            return None
        prefix = self._declared.virtual_tokens  # behind which the model sees embeddings, and so no padding
        if prefix:
            return ids.new_ones((len(ids), prefix + ids.shape[1]), dtype=torch.bool)
        return None if self._declared.pad_token is None else ids.ne(self._declared.pad_token)


def are_token_ids(values: Any) -> bool:
    return torch.is_tensor(values) and values.ndim == 2 and not values.is_floating_point()


def are_next_tokens(labels: torch.Tensor, ids: torch.Tensor, pad_token: int | None) -> bool:
    """Whether each position's label is the token that the model is given at the next."""
    known = (labels >= 0) & (ids != (IGNORED_LABEL if pad_token is None else pad_token))
    compared = known[:, :-1] & known[:, 1:]
    return bool(compared.any() and (labels[:, :-1] == ids[:, 1:])[compared].all())


def _are_tokens_for(ids: torch.Tensor, labels: Any) -> bool:
    return are_token_ids(ids) and are_token_ids(labels) and ids.shape == labels.shape and bool(ids.max() > 1)


def _up_to(lengths: torch.Tensor, total: int) -> torch.Tensor:
    return torch.arange(total, device=lengths.device) < lengths[:, None]
