"""A cached property for threads. Before Python 3.12, `functools.cached_property` locks all instances at once."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_LOCKS = "_lazy_locks"


class lazy_property(Generic[Value]):
    """Computed by the first thread that asks, while the others wait."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        name, state = self._compute.__name__, vars(instance)
        with state.setdefault(_LOCKS, {}).setdefault(name, threading.Lock()):
            if name not in state:
                state[name] = self._compute(instance)
            return state[name]


def without_computed(instance: Any) -> dict[str, Any]:
    """A `__getstate__` that leaves out what `lazy_property` can compute again."""
    state = vars(instance).copy()
    computed = state.pop(_LOCKS, {})
    return {name: value for name, value in state.items() if name not in computed}
