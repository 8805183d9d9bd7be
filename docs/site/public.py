"""What the API reference holds: all that a package's `__init__.pyi` lists, and the methods of those classes.

A docstring that begins "Internal" marks what is there only for Penult's other packages.
"""

import importlib
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from penult.analyze.lazy_property import lazy_property

PACKAGES = [importlib.import_module(f"penult.{name}") for name in ("capture", "store", "analyze", "service", "studies")]
EXPORTS = {name: (package, getattr(package, name)) for package in PACKAGES for name in package.__all__}


def docstring(thing: Any) -> str:
    return (inspect.cleandoc(thing.__doc__ or "") if inspect.isclass(thing) else inspect.getdoc(thing)) or ""


def is_public(thing: Any) -> bool:
    return _is_ours(thing) and not docstring(thing).startswith("Internal")


def methods(cls: type) -> dict[str, Callable[..., Any]]:
    return {name: each for name, each in _members(cls).items() if is_public(each) and not inspect.isclass(each)}


def properties(cls: type) -> dict[str, Any]:
    kinds = (property, cached_property, lazy_property)
    found = {name: each for name, each in _members(cls).items() if isinstance(each, kinds)}
    return {name: each for name, each in found.items() if not docstring(each).startswith("Internal")}


def _is_ours(thing: Any) -> bool:
    is_defined = inspect.isfunction(thing) or inspect.ismethod(thing) or inspect.isclass(thing)
    return is_defined and thing.__module__.startswith("penult.")


def _members(cls: type) -> dict[str, Any]:
    """Less those that a framework calls, and those that a public base class explains."""
    bases = [base for base in cls.__mro__[1:] if not _is_ours(base) or base.__name__ in EXPORTS]
    names = (name for name in dir(cls) if name[0] != "_" and not any(hasattr(base, name) for base in bases))
    return {name: getattr(cls, name) for name in names}
