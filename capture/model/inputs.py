"""Tells a batch's inputs from its labels, finds its padding, and calls the model on it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from ...common.errors import InputError
from .isolation import device_of
from .nested import Path, leaves, map_leaves
from .weights import unwrap

Forward = Callable[[Any, Any], Any]

_LABEL_KEYS = ("labels", "label", "label_ids", "targets", "target", "y")
_MAIN_KEYS = ("input_ids", "pixel_values", "image", "images", "img", "x", "input", "inputs", "features", "data")
_NOTE_KEYS = {"id", "ids", "idx", "index", "length", "special_tokens_mask", "offset_mapping", "weight"}
_WHOLE_BATCH_PARAMETERS = ("batch", "sample", "example", "batch_dict", "input_dict")
# Whether a true value marks a real position or a padded one.
_MASKS = {
    "attention_mask": True,
    "padding_mask": False,
    "key_padding_mask": False,
    "src_key_padding_mask": False,
}


class Feeder:
    """How one probe's batches go into the model, worked out from the first of them and the model's signature."""

    def __init__(self, model: nn.Module, batch: Any, forward: Forward | None) -> None:
        self._forward = forward
        parameters = inspect.signature((model if forward else _callable_part(model)).forward).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._names = [each.name for each in named]
        self._required = sum(each.default is each.empty for each in named)
        self._takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.has_decoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        self._positional: list[Path] = []
        self._keywords: dict[str, Path] = {}
        self._label_path: Path | None = None
        self._assign(batch, ())

        passed = [*self._positional, *self._keywords.values()]
        tensors = {
            path: leaf
            for path, leaf in leaves(batch)
            if torch.is_tensor(leaf) and path != self._label_path and any(path[: len(top)] == top for top in passed)
        }
        self._main_path = next((path for path in tensors if path and path[-1] in _MAIN_KEYS), next(iter(tensors), None))
        names = {path: path[-1] for path in tensors if path}
        names |= dict(zip(self._positional, self._names, strict=False))
        names |= {path: name for name, path in self._keywords.items()}
        self._padding_from = _find_padding(model, tensors, names, self._main_path)

    def _assign(self, batch: Any, at: Path) -> None:
        if isinstance(batch, Mapping):
            self._assign_mapping(batch, at)
        elif type(batch) in (tuple, list) or (isinstance(batch, tuple) and self._required):
            self._assign_sequence(batch, at)
        else:
            self._positional.append(at)

    def _assign_mapping(self, batch: Mapping[str, Any], at: Path) -> None:
        label_key = next(
            (key for key in _LABEL_KEYS if key in batch and key not in self._names[: self._required]), None
        )
        if label_key:
            self._label_path = (*at, label_key)
        tensors = [key for key in batch if key != label_key and key not in _NOTE_KEYS and torch.is_tensor(batch[key])]
        keys = [key for key in batch if key != label_key and key in self._names]
        if self._takes_any_keyword and (keys or not self._required):
            keys = list(dict.fromkeys([*keys, *tensors]))
        if label_key and self.has_decoder and "decoder_input_ids" not in batch:
            keys.append(label_key)  # the decoder's input is made from them
        self._keywords |= {key: (*at, key) for key in keys}
        if not keys or set(self._names[: self._required]) - set(keys):
            main = tensors if len(tensors) == 1 else [key for key in _MAIN_KEYS if key in tensors]
            whole = not main or (self._names and self._names[0] in _WHOLE_BATCH_PARAMETERS)
            self._positional.append(at if whole else (*at, main[0]))

    def _assign_sequence(self, batch: Any, at: Path) -> None:
        keys = list(getattr(batch, "_fields", range(len(batch))))
        first, rest = batch[0], keys[1:]
        if isinstance(first, Mapping):
            self._assign_mapping(first, (*at, keys[0]))
        elif type(first) in (tuple, list) and len(self._names) > 1:
            self._positional += [(*at, keys[0], index) for index in range(len(first))]
        elif rest and "attention_mask" in self._names and _is_attention_mask(batch[1], first):
            self._positional.append((*at, keys[0]))
            self._keywords["attention_mask"] = (*at, rest.pop(0))
            if len(rest) == 2 and "token_type_ids" in self._names:
                self._keywords["token_type_ids"] = (*at, rest.pop(0))
        else:
            count = max(1, self._required)
            # (x, mask, y) fills an optional parameter, while (x, y, index) does not.
            if count < len(keys) - 1 <= len(self._names) and _is_extra_input(batch[count], self._names[count]):
                count = len(keys) - 1
            self._positional += [(*at, key) for key in keys[:count]]
            rest = keys[count:]
        if rest:
            # A custom `forward` may use any part, so the labels are last unless (x, y, index) fits.
            last = self._forward and getattr(_at(batch, (rest[0],)), "ndim", 0) > 1
            self._label_path = (*at, rest[-1 if last else 0])

    def labels(self, batch: Any) -> Any:
        """A tensor, an array of text, or None."""
        labels = None if self._label_path is None else _at(batch, self._label_path)
        return labels if isinstance(labels, torch.Tensor | np.ndarray) else None

    def main_input(self, batch: Any) -> torch.Tensor | None:
        """The images, features or token ids."""
        return None if self._main_path is None else _at(batch, self._main_path)

    def real_positions(self, batch: Any) -> torch.Tensor | None:
        """Samples by positions, false for padding. None if nothing marks any."""
        return self._padding_from(batch) if self._padding_from else None

    def placed(self, model: nn.Module, batch: Any) -> Any:
        """A copy of the batch on the model's device: a model may change its input in place."""
        device = device_of(model)
        dtype = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)

        def place(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return leaf.to(device, dtype if leaf.is_floating_point() else None, copy=True)
            return leaf.clone().to(device) if hasattr(leaf, "clone") and hasattr(leaf, "to") else leaf

        return map_leaves(place, batch)

    def call(self, model: nn.Module, batch: Any) -> Any:
        """The model's output for a batch that `placed` gave."""
        batch = map_leaves(lambda leaf: leaf.tolist() if isinstance(leaf, np.ndarray) else leaf, batch)
        if self._forward:
            return self._forward(model, batch)
        keywords = {name: _at(batch, path) for name, path in self._keywords.items()}
        if "use_cache" in self._names:
            keywords["use_cache"] = False
        return _callable_part(model)(*(_at(batch, path) for path in self._positional), **keywords)

    def with_main_input(self, batch: Any, replacement: torch.Tensor) -> Any:
        main = self.main_input(batch)
        return map_leaves(lambda leaf: replacement if leaf is main else leaf, batch)

    def explain(self, batch: Any, error: Exception) -> InputError:
        shapes = ", ".join(f"{leaf.dtype} {tuple(leaf.shape)}" for _, leaf in leaves(batch) if torch.is_tensor(leaf))
        return InputError(
            f"The model failed on a batch of {shapes} ({type(error).__name__}: {error}): give the data as the "
            "training feeds it, or say how to call the model, with forward= (--forward), a function of model and batch."
        )


def _callable_part(model: nn.Module) -> nn.Module:
    """A LightningModule need have no `forward`. Its steps then call the one network that it holds."""
    if getattr(model.forward, "__qualname__", "") not in ("_forward_unimplemented", "LightningModule.forward"):
        return model
    networks = [child for child in model.children() if next(child.parameters(), None) is not None]
    if len(networks) != 1:
        raise InputError(
            f"{type(model).__name__} has no forward method: add one, or say how to call it "
            "with forward= (--forward), a function of model and batch."
        )
    return unwrap(networks[0])


def _at(batch: Any, path: Path) -> Any:
    for key in path:
        batch = getattr(batch, key) if isinstance(key, str) and isinstance(batch, tuple) else batch[key]
    return batch


def _is_attention_mask(value: Any, ids: Any) -> bool:
    if not torch.is_tensor(value) or not torch.is_tensor(ids) or value.ndim != 2 or value.shape != ids.shape[:2]:
        return False
    return bool(((value == 0) | (value == 1)).all() and (value[:, 0].all() or value[:, -1].all()))


def _is_extra_input(value: Any, parameter: str) -> bool:
    return parameter not in _LABEL_KEYS and (getattr(value, "ndim", 0) > 1 or parameter.startswith("len"))


def _find_padding(
    model: nn.Module, tensors: Mapping[Path, torch.Tensor], names: Mapping[Path, Any], main_path: Path | None
) -> Callable[[Any], torch.Tensor] | None:
    """From a mask, else from lengths, else from the padding token."""
    if main_path is None or (main := tensors[main_path]).ndim not in (2, 3):
        return None
    for path, tensor in tensors.items():
        name = str(names.get(path))
        if "mask" in name and name not in _NOTE_KEYS and tensor.ndim == 2 and path != main_path:
            # Padding is at one end, so the first or the last position of every sample is real.
            marks_real = _MASKS.get(name, bool(tensor[:, 0].all() or tensor[:, -1].all()) and "pad" not in name)
            return lambda batch: _at(batch, path).bool() == marks_real
        if name in ("lengths", "lens", "seq_lens", "seq_lengths") and tensor.ndim == 1:
            return lambda batch: torch.arange(_at(batch, main_path).shape[1]) < _at(batch, path)[:, None]
    embedding = next((module for module in model.modules() if isinstance(module, nn.Embedding)), None)
    if main.is_floating_point() or embedding is None:
        return None
    config = getattr(model, "config", None)
    token = getattr(config, "pad_token_id", None) if embedding.padding_idx is None else embedding.padding_idx
    # A token that also ends a text is no sign of padding.
    if token is None or token == getattr(config, "eos_token_id", None):
        return None
    return lambda batch: _at(batch, main_path) != token
