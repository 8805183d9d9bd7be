"""Checks on the numbers that users pass."""

from numbers import Integral, Real
from typing import Any

from ...common.errors import InputError


def whole_number(name: str, value: Any, low: int, high: int, reason: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}{reason}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float, high: float, reason: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}{reason}, not {value!r}.")
    return float(value)
