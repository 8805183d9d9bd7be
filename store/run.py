"""Reading a run."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..common.display import Displayed
from ..common.errors import InputError
from .arrays import LazyArray
from .backends.container import Address, Container
from .format.chunks import content_digest
from .format.contents import Contents, StepContents
from .format.schema import Activations, Array, Origin, Rewind, Role, StepInfo
from .series.roles import role_from_name

if TYPE_CHECKING:
    import pandas as pd


class Head(NamedTuple):
    """The linear layer that reads a recorded layer."""

    weight: np.ndarray  # outputs by units
    bias: np.ndarray  # zeros for a layer that has none


class SeriesInfo(NamedTuple):
    role: Role | None
    origin: Origin  # the one that is used
    has_both_origins: bool
    source: str | None  # the log file that it came from


def open_run(run: Address | Run, *, history: int | None = None) -> Run:
    """Open a run for reading, as it is now. A run that is already open is returned as it is.

    `history=0` shows it as it was before its first rewind, `history=1` before its second, and so on.
    """
    if isinstance(run, Run):
        return run if history is None else Run(run.container.location, history)
    return Run(run, history)


class Run(Displayed):
    """A snapshot of a run: `refresh` shows what was recorded since. It holds no open file, and can be pickled.

    Wherever `probe` or `layer` is None, the default one is meant.
    """

    def __init__(self, address: Address, history: int | None = None) -> None:
        self.container = Container(address)
        self.address = self.container.address
        self._history = history
        self.refresh()

    def refresh(self) -> Run:
        manifest, contents = self.container.load()
        self.format = self.container.format
        if not contents.complete:
            raise InputError(f"{self.address} is an unfinished copy or import: repeat the command that began it.")
        self.digest = manifest.digest()  # changes whenever the run does
        if self._history is not None:
            ends = [index for index, record in enumerate(contents.records) if isinstance(record, Rewind)]
            if not 0 <= self._history <= len(ends):
                raise InputError(f"{self.address} has histories 0 to {len(ends)}, not {self._history}.")
            contents = Contents(contents.records[: [*ends, None][self._history]])
            self.digest += f"-{self._history}"
        self.contents = contents
        self.id = contents.header.id
        self.step_unit = contents.header.step_unit
        self.provenance = contents.header.provenance
        self.probes = contents.probes
        self.layers = contents.layers
        self.steps = sorted(contents.steps)
        self.superseded = contents.superseded
        return self

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.container.location, self._history)

    def __repr__(self) -> str:
        return f"<Run {self.address}: {len(self.steps)} steps, probes {list(self.probes)}, layers {list(self.layers)}>"

    @property
    def name(self) -> str:
        """The last part of the address."""
        return self.address.replace("\\", "/").rstrip("/").rpartition("/")[2]

    def probe_name(self, probe: str | None = None) -> str:
        """`probe` if the run has it. By default the training probe, else a validation one, else the first."""
        if probe is None and self.probes:
            preference = {"train": 0, "validation": 1}
            return min(self.probes, key=lambda name: (preference.get(self.probes[name].role, 2), name != "train"))
        return self._known("probe", probe, self.probes)

    def layer_name(self, layer: str | None = None) -> str:
        """`layer` if the run has it. By default the one that feeds the model's output, else the last one."""
        if layer is None and self.layers:
            return next((name for name in self.layers if self.layers[name].last), list(self.layers)[-1])
        return self._known("layer", layer, self.layers)

    def _known(self, kind: str, name: str | None, known: Mapping[str, object]) -> str:
        if name is None or not known:
            raise InputError(f"{self.address} has no {kind} yet.")
        if name not in known:
            raise InputError(f"{self.address} has no {kind} {name!r}: it has {', '.join(map(repr, known))}.")
        return name

    def _step(self, step: int) -> StepContents:
        if step not in self.contents.steps:
            shown = self.steps if len(self.steps) <= 12 else [*self.steps[:3], "...", *self.steps[-2:]]
            raise InputError(f"{self.address} has no step {step!r}: it has {', '.join(map(str, shown)) or 'none'}.")
        return self.contents.steps[step]

    def _entry(self, step: int, probe: str | None, layer: str | None) -> Activations:
        key = self.probe_name(probe), self.layer_name(layer)
        if key not in self._step(step).activations:
            raise InputError(f"Step {step} of {self.address} does not hold layer {key[1]!r} for probe {key[0]!r}.")
        return self._step(step).activations[key]

    def array(self, array: Array) -> LazyArray:
        """The values of one of the manifest's entries."""
        return LazyArray(self.container, array, self.contents.places[array.path])

    def steps_with(self, probe: str | None = None, layer: str | None = None) -> list[int]:
        """The steps that hold activations of this probe and layer."""
        key = self.probe_name(probe), self.layer_name(layer)
        return [step for step in self.steps if key in self.contents.steps[step].activations]

    def step_info(self, step: int) -> StepInfo:
        return self._step(step).info

    def activations(self, step: int, probe: str | None = None, layer: str | None = None) -> LazyArray:
        """Rows by units. Nothing is read until it is sliced."""
        return self.array(self._entry(step, probe, layer).array)

    def is_finite(self, step: int, probe: str | None = None, layer: str | None = None) -> bool:
        """False for a diverged step, whose activations hold NaN or infinity."""
        return self._entry(step, probe, layer).finite

    def head_arrays(self, step: int, layer: str | None = None) -> tuple[LazyArray, LazyArray | None] | None:
        """The head's weight and bias, unread."""
        head = self._step(step).heads.get(self.layer_name(layer))
        if not head or not head.weight:
            return None
        return self.array(head.weight), self.array(head.bias) if head.bias else None

    def head(self, step: int, layer: str | None = None) -> Head | None:
        """The linear layer that reads `layer`. Where there is none, `why_no_head` gives the reason."""
        if not (arrays := self.head_arrays(step, layer)):
            return None
        weight, bias = arrays
        return Head(weight[:], np.zeros(len(weight), weight.dtype) if bias is None else bias[:])

    def why_no_head(self, step: int, layer: str | None = None) -> str | None:
        head = self._step(step).heads.get(self.layer_name(layer))
        return None if head and head.weight else (head and head.absent_because) or "no head was stored"

    def head_digest(self, step: int, layer: str | None = None) -> str | None:
        arrays = self.head_arrays(step, layer)
        return "".join(array.digest for array in arrays if array is not None) if arrays else None

    def labels(self, probe: str | None = None) -> np.ndarray | None:
        """Class numbers (rows,), with -100 for none, or soft, multi-label or regression targets (rows, targets)."""
        array = self.probes[self.probe_name(probe)].labels
        return self.array(array)[:] if array else None

    def labels_digest(self, probe: str | None = None) -> str | None:
        array = self.probes[self.probe_name(probe)].labels
        return content_digest(array) if array else None

    def class_names(self, probe: str | None = None) -> list[str] | None:
        names = self.probes[self.probe_name(probe)].class_names
        return None if names is None else list(names)

    def sample_ids(self, probe: str | None = None) -> np.ndarray:
        """Which sample each row came from: integers or text. Row numbers, if none were stored."""
        record = self.probes[self.probe_name(probe)]
        if not record.sample_ids:
            return np.arange(record.rows)
        ids = self.array(record.sample_ids)[:]
        return ids if ids.ndim == 1 else np.strings.decode(ids.view(f"S{ids[0].nbytes}")[:, 0], "utf-8", "replace")

    def positions(self, probe: str | None = None) -> np.ndarray | None:
        """For token tasks, each row's position in its sample."""
        array = self.probes[self.probe_name(probe)].positions
        return self.array(array)[:] if array else None

    @property
    def series_info(self) -> dict[str, SeriesInfo]:
        """Every series of scalars, by name."""
        contents = self.contents
        return {
            name: SeriesInfo(
                contents.series_roles.get(name) or role_from_name(name),
                origin,
                all(origins.get(either) for either in ("logged", "computed")),
                contents.series_sources.get(name) if origin == "logged" else None,
            )
            for name, origins in contents.series.items()
            if (origin := contents.series_origin(name))
        }

    def series(self, name: str, origin: Origin | None = None) -> pd.Series:
        """One series, indexed by the steps that have a value. By default the logged one, else the computed one."""
        import pandas as pd

        values = self.series_values(name, origin)
        steps = sorted(values)
        return pd.Series(np.array([values[step] for step in steps]), pd.Index(np.array(steps), name="step"), name=name)

    def series_values(self, name: str, origin: Origin | None = None) -> Mapping[int, float]:
        """The same by step, without pandas."""
        used = origin or self.contents.series_origin(name)
        values = self.contents.series.get(name, {}).get(used) if used else None
        if not values:
            self._known("series", name, self.series_info)
            raise InputError(f"{self.address} has no {origin} series {name!r}.")
        return MappingProxyType(values)

    def scalars(self) -> pd.DataFrame:
        """Every series as a column, at the run's steps and at any other step with a value."""
        import pandas as pd

        series = {name: self.series_values(name) for name in self.series_info}
        steps = sorted(set(self.steps).union(*series.values()))
        columns = {name: np.array([values.get(step, np.nan) for step in steps]) for name, values in series.items()}
        return pd.DataFrame(columns, pd.Index(np.array(steps, np.int64), name="step"))
