"""What a verdict is asked. The command line reads this too, so it imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from ...common.errors import InputError
from ...common.wording import listed

if TYPE_CHECKING:
    from ...store import Role
    from ..curves.series import Kind

Using = Literal["auto", "validation", "train", "activations", "test"]
Objective = Literal["loss", "accuracy", "calibrated"]


@dataclass(frozen=True)
class Question:
    """What the step is to be best at, and what may decide that."""

    using: Using = "auto"
    objective: Objective = "loss"
    signal: str | None = None
    layer: str | None = None
    maximize: str | None = None
    minimize: str | None = None

    def __post_init__(self) -> None:
        for name, value, allowed in (("using", self.using, Using), ("objective", self.objective, Objective)):
            if value not in get_args(allowed):
                raise InputError(f"{name} must be one of {listed(get_args(allowed))}, not {value!r}.")
        named = list(filter(None, (self.signal, self.maximize, self.minimize)))
        if len(named) > 1:
            raise InputError(f"Only one signal or series can choose the step, not {listed(named)}.")
        if named and self.using != "auto":
            raise InputError(f"{named[0]!r} is evidence of its own: give either it or the data to use, not both.")
        if named and self.objective != "loss" and not (self.signal and self.objective == "accuracy"):
            raise InputError(f"{named[0]!r} says what the step is to be best at: leave the objective out.")
        if self.layer and not self.signal:
            raise InputError("A layer matters only to a signal: name one, such as vovu, or leave the layer out.")
        if self.objective == "calibrated" and self.using in ("train", "activations"):
            raise InputError("A temperature cannot be fitted to training rows: use validation data, or choose by loss.")

    @property
    def kind(self) -> Kind:
        return "accuracy" if self.objective == "accuracy" else "loss"

    @property
    def role(self) -> Role:
        return "test" if self.using == "test" else "validation"
