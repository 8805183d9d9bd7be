"""Tells a batch's inputs from its labels, and calls the model on it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from ...common.errors import InputError
from .declared import Declared
from .isolation import device_of
from .nested import KeyPath, floats_in, leaf_at, leaves, map_leaves
from .padding import LENGTH_NAMES, Padding
from .weights import unwrap

Forward = Callable[[Any, Any], Any]

LABEL_KEYS = ("labels", "label", "label_ids", "targets", "target", "y")
_MAIN_KEYS = ("input_ids", "pixel_values", "image", "images", "img", "x", "input", "inputs", "features", "data")
_NOTE_KEYS = {"id", "ids", "idx", "index", "length", "special_tokens_mask", "offset_mapping", "weight"}
_WHOLE_BATCH_PARAMETERS = ("batch", "sample", "example", "batch_dict", "input_dict")


class Feeder:
    """How one probe's batches go into the model, worked out from the first of them and the model's signature."""

    def __init__(self, model: nn.Module, declared: Declared, batch: Any, forward: Forward | None) -> None:
        self._forward = forward
        parameters = inspect.signature((model if forward else _callable_part(model)).forward).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._names = [each.name for each in named]
        self._required = sum(each.default is each.empty for each in named)
        self._takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._positional: list[KeyPath] = []  # where in a batch each argument is
        self._keywords: dict[str, KeyPath] = {}
        self.label_path: KeyPath | None = None
        self._label_keyword: str | None = None  # of an optional parameter that takes them
        self.passes_labels = False  # to that parameter
        self._assign(batch)

        by_parameter = dict(zip(self._positional, self._names, strict=False))
        by_parameter |= {path: name for name, path in self._keywords.items()}
        if self.label_path is None:  # the model may need them, as a margin head does
            self.label_path = next((at for at, name in by_parameter.items() if _is_label(name, batch, at)), None)
        inputs = {
            path: leaf
            for path, leaf in leaves(batch)
            if torch.is_tensor(leaf) and path != self.label_path and (self.feeds(path) or path == ("attention_mask",))
        }
        self._main_path = next((path for path in inputs if path and path[-1] in _MAIN_KEYS), next(iter(inputs), None))
        names = {path: by_parameter.get(path, str(path[-1]) if path else "") for path in inputs}
        names = {path: "" if name in _NOTE_KEYS else name for path, name in names.items()}
        self.padding = Padding(model, declared, inputs, names, self._main_path, self.labels(batch))
        self._lengths = [path for path, name in names.items() if name in LENGTH_NAMES]
        self._left_on_cpu: list[KeyPath] = []

    def _assign(self, batch: Any) -> None:
        """Say which parts of a batch are the model's arguments, and which is the labels."""
        if isinstance(batch, Mapping):
            self._assign_mapping(batch, ())
        elif type(batch) in (tuple, list) or (isinstance(batch, tuple) and self._required):
            self._assign_sequence(batch)
        else:
            self._positional.append(())

    def _assign_mapping(self, batch: Mapping[str, Any], at: KeyPath) -> None:
        label_key = next((key for key in LABEL_KEYS if key in batch and key not in self._names[: self._required]), None)
        if label_key:
            self.label_path = (*at, label_key)
        tensors = [key for key in batch if key != label_key and key not in _NOTE_KEYS and torch.is_tensor(batch[key])]
        keys = [key for key in batch if key != label_key and key in self._names]
        if self._takes_any_keyword and (keys or not self._required):
            keys = list(dict.fromkeys([*keys, *tensors]))
        self._keywords |= {key: (*at, key) for key in keys}
        if not keys or set(self._names[: self._required]) - set(keys):
            main = tensors if len(tensors) == 1 else [key for key in _MAIN_KEYS if key in tensors]
            whole = not main or (self._names and self._names[0] in _WHOLE_BATCH_PARAMETERS)
            self._positional.append(at if whole else (*at, main[0]))

    def _assign_sequence(self, batch: Any) -> None:
        keys = list(getattr(batch, "_fields", range(len(batch))))
        first, rest = batch[0], keys[1:]
        if isinstance(first, Mapping):
            self._assign_mapping(first, (keys[0],))
        elif type(first) in (tuple, list) and len(self._names) > 1:
            self._positional += [(keys[0], index) for index in range(len(first))]
        elif rest and "attention_mask" in self._names and _is_attention_mask(batch[1], first):
            self._positional.append((keys[0],))
            self._keywords["attention_mask"] = (rest.pop(0),)
            if len(rest) == 2 and "token_type_ids" in self._names:
                self._keywords["token_type_ids"] = (rest.pop(0),)
        else:
            count = max(1, self._required)
            # (x, mask, y) fills an optional parameter, while (x, y, index) does not.
            if count < len(keys) - 1 <= len(self._names) and _is_extra_input(batch[count], self._names[count]):
                count = len(keys) - 1
            self._positional += [(key,) for key in keys[:count]]
            rest = keys[count:]
        if rest:
            # A custom `forward` may use any part, so the labels are last unless (x, y, index) fits.
            last = self._forward and getattr(leaf_at(batch, (rest[0],)), "ndim", 0) > 1
            self.label_path = (rest[-1 if last else 0],)

    def feeds(self, path: KeyPath) -> bool:
        """Whether the model is given this part of a batch."""
        return any(path[: len(top)] == top for top in (*self._positional, *self._all_keywords().values()))

    def _all_keywords(self) -> dict[str, KeyPath]:
        if self.passes_labels and self._label_keyword and self.label_path:
            return self._keywords | {self._label_keyword: self.label_path}
        return self._keywords

    def labels(self, batch: Any) -> Any:
        """A tensor, an array of text, or None."""
        labels = None if self.label_path is None else leaf_at(batch, self.label_path)
        return labels if isinstance(labels, torch.Tensor | np.ndarray) else None

    def main_input(self, batch: Any) -> Any:
        """The images, features or token ids, or None if no input is a tensor."""
        return None if self._main_path is None else leaf_at(batch, self._main_path)

    def find_lengths_device(self, model: nn.Module, batch: Any) -> None:
        """Packing a sequence needs its lengths on the CPU, and any other use needs them on the model's device."""
        if self._lengths and device_of(model).type != "cpu" and self._attempt(model, batch) is None:
            self._left_on_cpu = self._lengths

    def offer_labels(self, model: nn.Module, batch: Any) -> torch.Tensor | None:
        """Call the model with its optional labels and without, and return the loss that it gave.

        Later calls pass them only if the prediction depends on them.
        """
        path, takes = self.label_path, [name for name in self._names[len(self._positional) :] if name in LABEL_KEYS]
        if self._forward or path is None or self.feeds(path) or not torch.is_tensor(self.labels(batch)):
            return None
        self._label_keyword = (
            takes[0] if takes else path[-1] if self._takes_any_keyword and path[-1] in LABEL_KEYS else None
        )
        if not self._label_keyword:
            return None
        without = self._attempt(model, batch)
        self.passes_labels = True
        returned = self._attempt(model, batch)
        loss, before, after = self.own_loss(returned), _prediction_in(without), _prediction_in(returned)
        # Other values alone are no reason: a model may mix its samples up when it is given their labels.
        is_needless = after is None or (before is not None and _agree(before, after, by_value=loss is not None))
        self.passes_labels = without is None or not is_needless
        return loss

    def _attempt(self, model: nn.Module, batch: Any) -> Any:
        try:
            return self.call(model, batch)
        except torch.OutOfMemoryError:
            raise
        except Exception:
            return None  # if no way of calling it works, the traced call reports why

    def own_loss(self, returned: Any) -> torch.Tensor | None:
        """The loss that the model computed: the number called "loss" or, if it had the labels, the only number."""
        has_labels = self.label_path is not None and self.feeds(self.label_path)
        numbers = {path: tensor for path, tensor in floats_in(returned).items() if not tensor.ndim}
        if ("loss",) in numbers and (has_labels or self._forward or self.label_path is None):
            return numbers["loss",]
        return next(iter(numbers.values())) if has_labels and len(numbers) == 1 else None

    def call(self, model: nn.Module, batch: Any) -> Any:
        """The model's output for a copy of the batch on its device: a model may change its input in place."""
        device = device_of(model)
        dtype = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)
        staying = [id(leaf_at(batch, path)) for path in self._left_on_cpu]

        def place(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                kind = dtype if leaf.is_floating_point() else None
                return leaf.to("cpu" if id(leaf) in staying else device, kind, copy=True)
            if isinstance(leaf, np.ndarray):
                return leaf.tolist()
            return leaf.clone().to(device) if hasattr(leaf, "clone") and hasattr(leaf, "to") else leaf

        placed = map_leaves(place, batch)
        if self._forward:
            return self._forward(model, placed)
        keywords = {name: leaf_at(placed, path) for name, path in self._all_keywords().items()}
        if "use_cache" in self._names:
            keywords["use_cache"] = False
        return _callable_part(model)(*(leaf_at(placed, path) for path in self._positional), **keywords)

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


def _is_label(parameter: str, batch: Any, path: KeyPath) -> bool:
    """A parameter `y` or `target` may as well be a second input, or a decoder's."""
    value = leaf_at(batch, path)
    is_vague = parameter in ("y", "target")
    return parameter in LABEL_KEYS and torch.is_tensor(value) and (value.ndim == 1 or not is_vague)


def _prediction_in(returned: Any) -> torch.Tensor | None:
    floats = {path: tensor for path, tensor in floats_in(returned).items() if tensor.ndim}
    return floats.get(("logits",), next(iter(floats.values()), None))


def _agree(first: torch.Tensor, second: torch.Tensor, by_value: bool) -> bool:
    return first.shape == second.shape and (not by_value or torch.allclose(first.float(), second.float(), 1e-3, 1e-5))


def _is_attention_mask(value: Any, ids: Any) -> bool:
    if not torch.is_tensor(value) or not torch.is_tensor(ids) or value.ndim != 2 or value.shape != ids.shape[:2]:
        return False
    return bool(((value == 0) | (value == 1)).all() and (value[:, 0].all() or value[:, -1].all()))


def _is_extra_input(value: Any, parameter: str) -> bool:
    return parameter not in LABEL_KEYS and (getattr(value, "ndim", 0) > 1 or parameter.startswith("len"))
