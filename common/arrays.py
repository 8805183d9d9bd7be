"""Arrays of any framework."""

from typing import Any

import numpy as np

from .errors import InputError


def as_numpy(values: Any) -> np.ndarray:
    """Any framework's array, or nested lists, as a NumPy array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"Expected an array with rows of one length ({error}).") from None
