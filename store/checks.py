"""Checks the steps, names, numbers and ids that a writer is given, and puts them in their stored form."""

import math
import operator
from typing import Any

import numpy as np

from ..common.arrays import as_numpy
from ..common.errors import InputError
from .format.schema import MAX_NAME_LENGTH, MAX_STEP, Scalar
from .sharing.scrubbing import relative_ids


def checked_step(step: Any) -> int:
    """Internal: a step as a whole number, or InputError."""
    try:
        number = int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
    except TypeError:
        raise InputError(f"A step must be a whole number, not {step!r}.") from None
    if abs(number) > MAX_STEP:
        raise InputError(f"Step {number} is beyond the limit of 2**53.")
    return number


def checked_name(name: Any, kind: str) -> str:
    """Internal: the name of a `kind` of thing, such as a probe, or InputError."""
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"The name of a {kind} must be text of 1 to {MAX_NAME_LENGTH} characters, not {name!r:.80}.")
    return name


def checked_scalar(name: str, value: Any) -> Scalar:
    """Internal: a value of a series as the manifest spells it, or InputError."""
    checked_name(name, "series")
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The value of {name!r} must be one number, not {value!r:.80}.") from None
    return number if math.isfinite(number) else "nan" if math.isnan(number) else "inf" if number > 0 else "-inf"


def checked_integers(values: Any, what: str) -> np.ndarray | None:
    if values is None:
        return None
    array = as_numpy(values)
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(f"{what} must be one whole number for each row, not {array.dtype} of shape {array.shape}.")
    return np.ascontiguousarray(array, np.int64)


def checked_ids(ids: Any) -> np.ndarray | None:
    """Integers as they are. Text as rows of UTF-8 bytes, since Zarr v3 has no standard string type."""
    if ids is None:
        return None
    array = as_numpy(ids)
    if array.ndim != 1 or array.dtype.kind in "iu":
        return checked_integers(array, "Sample ids")
    texts = relative_ids([item.decode() if isinstance(item, bytes) else str(item) for item in array.tolist()])
    return np.array([text.encode(errors="backslashreplace") for text in texts]).view(np.uint8).reshape(len(texts), -1)
