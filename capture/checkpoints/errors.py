"""The errors for one checkpoint that cannot be used, among others that may be sound."""

import importlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...common.errors import InputError


class CheckpointError(InputError):
    """A checkpoint is damaged, unfinished, in a refused layout, or does not fit the model."""

    path: Path  # where `reading` raised it


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in whatever goes wrong. Inside, an InputError's text is a clause: "it is ...: do ..."."""
    try:
        yield
    except CheckpointError:
        raise
    except Exception as cause:  # parsers meet damage with errors of every kind
        error = CheckpointError(_describe(path, cause))
        error.path = path
        raise error from cause


def _describe(path: Path, cause: Exception) -> str:
    if isinstance(cause, InputError):
        return f"Cannot use {path}, as {str(cause).rstrip('.')}."
    detail = " ".join(str(cause).split())[:200] or type(cause).__name__
    if isinstance(cause, OSError | MemoryError):
        return f"Cannot read {path} ({detail})."
    return f"{path} is damaged or only partly written ({detail}): restore it, or let its writer finish."


def require(module: str, because: str) -> Any:
    """An optional library."""
    library = module.partition(".")[0]
    if importlib.util.find_spec(library) is None:
        raise InputError(f"{because}, and {library} is not installed: run `pip install {library}`")
    return importlib.import_module(module)
