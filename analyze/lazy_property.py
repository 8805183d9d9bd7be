"""A cached property for threads. Before Python 3.12, `functools.cached_property` locks all instances at once."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy_property(Generic[Value]):
    """Computed by the first thread that asks, while the others wait."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        name, state = self._compute.__name__, vars(instance)
        with state.setdefault("_lazy_locks", {}).setdefault(name, threading.Lock()):
            if name not in state:
                state[name] = self._compute(instance)
            return state[name]
