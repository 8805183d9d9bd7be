"""Reads a pickle as data. Nothing that it names is imported or called: each such object becomes an `Inert`."""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

MAX_DEPTH = 32
MAX_PLAIN_ITEMS = 10**6

_NUMPY_CORE = ("numpy.core.multiarray", "numpy._core.multiarray")


class Inert:
    """What a pickle said about an object: the name of its class, its arguments, its state and its items."""

    name = ""
    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments, self.entries = arguments, {}
        return self

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def extend(self, values: Any) -> None:
        """Subclasses of list and set are never needed, so their items are dropped."""

    append = add = extend


class InertUnpickler(pickle.Unpickler):
    """Internal: reads a pickle without running it. `functions` stand in for the globals of the same dotted name."""

    def __init__(self, file: IO[bytes], functions: Mapping[str, Callable[..., Any]] | None = None) -> None:
        super().__init__(file, encoding="latin-1")
        self._functions = {"_codecs.encode": _bytes_from_text, **(functions or {})}

    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{module}.{name}"
        if dotted == "collections.OrderedDict":
            return OrderedDict
        # A pickle can set attributes on whatever it is given, so it gets only objects made for it.
        if function := self._functions.get(dotted):
            return lambda *arguments: function(*arguments)
        return type("Inert", (Inert,), {"name": dotted})


def _bytes_from_text(text: str, encoding: str) -> bytes:
    return text.encode("latin-1")


def fields(value: Any) -> Mapping[Any, Any]:
    """The items of a dictionary, or the attributes of an object such as a Namespace. Otherwise nothing."""
    if isinstance(value, Inert):
        state = value.state if isinstance(value.state, dict) else {}
        return value.entries or (fields(state.get("_content")) if value.name.startswith("omegaconf.") else state)
    return value if isinstance(value, Mapping) else {}


def numpy_value(value: Any) -> np.ndarray | None:
    """Internal: the NumPy array or scalar that `value` stands for, if it is one of numbers or text."""
    if not isinstance(value, Inert):
        return None
    module, _, function = value.name.rpartition(".")
    if module in _NUMPY_CORE and function == "scalar":
        (kind, data), shape, order = value.arguments, (), "C"
    elif module in _NUMPY_CORE and function == "_reconstruct":
        _, shape, kind, fortran, data = value.state
        order = "F" if fortran else "C"
    elif module.startswith("numpy.") and function == "_frombuffer":
        data, kind, shape, order = value.arguments[:4]
    else:
        return None
    dtype = np.dtype(str(kind.arguments[0])).newbyteorder(kind.state[1])
    data = data.encode("latin-1") if isinstance(data, str) else data  # as Python 2 wrote bytes
    if dtype.kind not in "biufSU" or not isinstance(data, bytes | bytearray):
        return None
    return np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")


def hyperparameters(value: Any) -> dict[str, Any]:
    """A configuration as a run's settings, in which an enum is its value and a nested configuration a dictionary."""
    return {str(name): item for name, item in plain_settings(value, _described).items()}


def _described(item: Any) -> Any:
    if isinstance(item, type):
        return getattr(item, "name", item.__name__).rpartition(".")[2]
    if not isinstance(item, Inert) or "_modules" in fields(item):
        return getattr(item, "name", type(item).__name__).rpartition(".")[2]
    if item.name.startswith("omegaconf.") and isinstance(item.state, dict):
        return item.state.get("_val", item.state.get("_content"))
    return dict(fields(item)) or (item.arguments[0] if len(item.arguments) == 1 else item.name.rpartition(".")[2])


def plain_settings(value: Any, stand_in: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """Those entries of a configuration that are made of numbers, text, paths, lists and dictionaries alone.

    `stand_in` gives something plainer in place of any other object.
    """
    remaining = MAX_PLAIN_ITEMS

    def plain(item: Any, depth: int) -> Any:
        nonlocal remaining
        remaining -= 1
        if depth > MAX_DEPTH or remaining < 0:
            raise TypeError
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if (array := numpy_value(item)) is not None:
            return array.tolist()
        if isinstance(item, Inert) and item.name.startswith("pathlib."):
            return Path(*item.arguments)
        if type(item) in (list, tuple):
            return type(item)(plain(part, depth + 1) for part in item)
        if isinstance(item, dict):
            return {plain(key, depth + 1): plain(part, depth + 1) for key, part in item.items()}
        if stand_in:
            return plain(stand_in(item), depth + 1)
        raise TypeError

    settings = {}
    for name, item in fields(value).items():
        try:
            settings[name] = plain(item, 0)
        except TypeError:
            continue
    return settings
