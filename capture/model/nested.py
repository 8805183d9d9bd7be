"""Tensors inside tuples, lists and mappings, as batches and model outputs hold them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

KeyPath = tuple[Any, ...]  # the keys and indices that lead to a leaf


def _children(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return vars(value) if dataclasses.is_dataclass(value) and not isinstance(value, type) else None


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Everything that is no container, with the keys that lead to it."""
    children = _children(value)
    if children is None:
        yield path, value
    else:
        for key, child in children.items():
            yield from leaves(child, (*path, key))


def floats_in(value: Any) -> dict[KeyPath, torch.Tensor]:
    """The floating-point tensors, by their paths."""
    return {path: leaf for path, leaf in leaves(value) if torch.is_tensor(leaf) and leaf.is_floating_point()}


def map_leaves(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """The same structure, holding `function` of each leaf and of the leaves at the same place in `others`."""
    children = _children(value)
    if children is None:
        return function(value, *others)
    siblings: list[Any] = [_children(other) for other in others]
    mapped = {key: map_leaves(function, child, *(each[key] for each in siblings)) for key, child in children.items()}
    if isinstance(value, Mapping):
        return mapped
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return type(value)(mapped.values())
    return type(value)(**mapped)


def leaf_at(value: Any, path: KeyPath) -> Any:
    """What a path of `leaves` leads to."""
    for key in path:
        children: Any = _children(value)
        value = children[key]
    return value
