"""Finds what `file.py:name` or `module:name` refers to, and reports its errors as the user's own."""

import importlib
import importlib.util
import inspect
import operator
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...common.errors import InputError, PenultError
from ...store import checksum

_REFERENCE = re.compile(r"(?P<source>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")
_FOLDER_PARAMETER = re.compile(r"folder|^(checkpoint|ckpt)s?(_dir|_path)?$")


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


@contextmanager
def running(what: str) -> Iterator[None]:
    """Turns an error of the user's code into one sentence that says where it arose."""
    try:
        yield
    except PenultError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        package = str(Path(__file__).parents[1])
        own = [f for f in frames if not f.filename.startswith((package, sys.prefix, sys.base_prefix, "<"))]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        if isinstance(error, SystemExit):
            raise InputError(f"{what} exited{where}: put its script under `if __name__ == '__main__':`.") from error
        detail = " ".join(str(error).split()).rstrip(".")[:400]
        raise InputError(f"{what} failed{where} with {type(error).__name__}: {detail}.") from error


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Lets code import its neighbours, as it could when it ran as a script."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def resolve(reference: Any, option: str) -> Any:
    """What `file.py:name` or `module:name` names. Anything but text stands for itself."""
    if not isinstance(reference, str):
        return reference
    if not (parts := _REFERENCE.fullmatch(reference)):
        raise InputError(f"{option} takes file.py:name or module:name, not {reference!r}.")
    source = parts["source"]
    if source.endswith(".py") and not os.path.isfile(source):
        raise InputError(f"{source}, which {option} names, does not exist.")
    with running(f"Importing {source}"):
        if source.endswith(".py"):
            module = _import_file(Path(source).resolve())
        else:
            with importing_from(Path.cwd()):
                module = importlib.import_module(source)
    try:
        return operator.attrgetter(parts["name"])(module)
    except AttributeError:
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", 0) == module.__name__]
        raise InputError(f"{source} has no {parts['name']!r}: it defines {', '.join(defined) or 'nothing'}.") from None


def _import_file(path: Path) -> Any:
    """A file runs once for as long as its text stays the same, however many options name it."""
    text = path.read_bytes()
    name = f"penult_user_{checksum(os.fsencode(path) + text)}"
    if name not in sys.modules:
        specification = importlib.util.spec_from_file_location(name, path)
        assert specification
        sys.modules[name] = module = importlib.util.module_from_spec(specification)
        # Left in place, since functions import their neighbours when called, and so do a loader's workers.
        sys.path.extend(folder for folder in (str(path.parent), os.getcwd()) if folder not in sys.path)
        try:
            with importing_from(path.parent):
                exec(compile(text, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def call_with_folder(function: Callable[..., Any], folder: Path, what: str) -> Any:
    """Calls the user's function, with `folder` if it requires an argument or has a parameter named for one."""
    with running(what):
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY:
                return function(folder)
            if _FOLDER_PARAMETER.search(parameter.name):
                return function(**{parameter.name: folder})
        return function()
