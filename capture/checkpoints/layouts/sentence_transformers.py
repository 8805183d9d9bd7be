"""Sentence-transformers' folders: a Transformers encoder, then its pooling and perhaps dense layers.

`modules.json` names classes to import, so the few that such models use are rebuilt here, and others are refused.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ....common.errors import InputError
from ..checkpoint import RAW, Checkpoint
from ..matching import load_strictly
from ..tensors import Weights
from . import adapter, hugging_face
from .base import CheckpointFiles, CheckpointLayout
from .plain import tensors_of

LAYER = "sentence_embedding"

# As older versions spell them, in the order in which they are joined.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}

_Part = tuple[str, Mapping[str, Any]]  # the name of a class, and its configuration


def _read(files: CheckpointFiles) -> Checkpoint | None:
    modules = [(each["type"].rpartition(".")[2], Path(each["path"]).name) for each in files.json("modules.json")]
    if "Pooling" not in dict(modules) or modules[0] != ("Transformer", ""):
        return None  # such as a cross-encoder, which is an ordinary classifier
    checkpoint = (adapter.read if "adapter_config.json" in files.names else hugging_face.read)(files)
    if not checkpoint.build:
        raise ValueError("its config.json is missing")
    parts: list[_Part] = []
    weights = dict(checkpoint.weights[RAW])
    for number, (kind, name) in enumerate(modules[1:]):
        folder = CheckpointFiles(files.path / name)
        parts.append((kind, folder.json("config.json")))
        for file in folder.matching(*hugging_face.WHOLE_FILES)[:1]:
            weights |= {f"{LAYER}.{number}.{key}": value for key, value in tensors_of(folder.path / file).items()}
    saved = files.json("sentence_bert_config.json")
    if saved.get("do_lower_case"):
        raise InputError("it lower-cases text apart from its tokenizer: give --model, and the data from a function")
    return replace(
        checkpoint,
        weights={RAW: weights},
        build=partial(_with_pooling, parts, checkpoint.build),
        fill=partial(_fill, checkpoint.fill),
        options={"layers": LAYER, "task": "none"},
        max_length=saved.get("max_seq_length"),
    )


def _with_pooling(parts: list[_Part], build: Callable[[], nn.Module]) -> nn.Module:
    """The encoder keeps its own names for its modules, and returns the embedding."""
    model = build()
    model.add_module(LAYER, _Embedding(map(_module, parts)))
    model.register_forward_hook(_embed, with_kwargs=True)
    return model


def _embed(model: Any, arguments: Any, keywords: Mapping[str, Any], output: Any) -> dict[str, torch.Tensor]:
    tokens, mask = output[0], keywords.get("attention_mask")
    return {LAYER: getattr(model, LAYER)(tokens, tokens.new_ones(tokens.shape[:2]) if mask is None else mask)}


def _fill(fill_adapter: Callable[[nn.Module, Weights], None] | None, model: nn.Module, weights: Weights) -> None:
    """A model that the user built gets the encoder's weights alone."""
    encoder = {key: value for key, value in weights.items() if not key.startswith(f"{LAYER}.")}
    embedding = model._modules.pop(LAYER, None)
    try:
        (fill_adapter or hugging_face.load_renaming)(model, encoder)
    finally:
        if embedding is not None:
            model.add_module(LAYER, embedding)
    if embedding is not None:
        load_strictly(embedding, {key.partition(".")[2]: weights[key] for key in weights.keys() - encoder.keys()})


def _module(part: _Part) -> nn.Module:
    kind, config = part
    if kind == "Pooling":
        modes = config.get("pooling_mode") or [
            m for key, m in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{key}")
        ]
        return _Pooling([modes] if isinstance(modes, str) else modes or ["mean"])
    if kind == "Normalize":
        return _Normalize()
    activation = _ACTIVATIONS.get(config.get("activation_function", "Tanh").rpartition(".")[2])
    if kind != "Dense" or not activation or config.get("use_residual"):
        raise InputError(f"Penult cannot rebuild its {kind} module: save its embeddings and use `penult import`")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    return nn.Sequential(OrderedDict(linear=linear, activation=activation()))


class _Embedding(nn.ModuleList):
    def forward(self, values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        for module in self:
            values = module(values, mask) if isinstance(module, _Pooling) else module(values)
        return values


class _Pooling(nn.Module):
    def __init__(self, modes: list[str]) -> None:
        super().__init__()
        if unknown := set(modes) - set(_POOLING_FLAGS.values()):
            raise InputError(f"its pooling {min(unknown)!r} is unknown: save its embeddings and use `penult import`")
        self.modes = modes

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        real = mask[..., None].float()
        place, length = real.cumsum(1) * real, real.sum(1, keepdim=True)  # from 1, on whichever side padding is
        shares = {
            "cls": place == 1,
            "lasttoken": place == length,
            "mean": real / length,
            "mean_sqrt_len_tokens": real / length.sqrt(),
            "weightedmean": place / place.sum(1, keepdim=True),
        }
        pooled = [
            tokens.masked_fill(real == 0, -torch.inf).amax(1) if mode == "max" else (tokens * shares[mode]).sum(1)
            for mode in self.modes
        ]
        return torch.cat(pooled, 1).to(tokens.dtype)


class _Normalize(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(values, dim=1)


LAYOUT = CheckpointLayout(_read, folders_with=("modules.json",))
