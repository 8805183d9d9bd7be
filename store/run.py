"""Reading a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from ..common.errors import InputError
from .annotations import metadata_table, read_ids, read_previews, read_texts
from .arrays import LazyArray
from .backends.container import Address, Container
from .backends.files import is_remote
from .format.chunks import content_digest
from .format.contents import Contents, StepContents
from .format.manifest import Manifest
from .format.schema import Activations, Annotations, Array, Declaration, Origin, Rewind, StepInfo
from .notebook import run_card
from .series import SeriesInfo, describe_series, used_origin

if TYPE_CHECKING:
    import pandas as pd


class Head(NamedTuple):
    """The linear layer that reads a recorded layer.

    Attributes:
        weight: Outputs by units.
        bias: Zeros for a layer that has none.

    Example:
        >>> weight, bias = run.head(12)
        >>> (run.activations(12)[:] @ weight.T + bias).shape  # the logits
        (300, 10)
    """

    weight: np.ndarray
    bias: np.ndarray


class ScoredRows(NamedTuple):
    """The rows that a probe's row scores are of."""

    sample_ids: np.ndarray
    labels: np.ndarray | None
    positions: np.ndarray | None
    is_data_set: bool  # they are all of the data that the probe samples, and not the probe's own rows


class LogSource(NamedTuple):
    """A log that was attached to a run."""

    source: str | None  # its file names
    digest: str
    names: list[str]  # of its series


def open_run(run: Address | Run, *, history: int | None = None) -> Run:
    """Open a run for reading, as it is now. A run that is already open is returned as it is.

    Args:
        run: A path, or an s3:// or https:// address.
        history: 0 shows the run as it was before its first rewind, 1 before its second, and so on.

    Example:
        >>> run = open_run("run.zarr")
        >>> run.activations(run.steps[-1], probe="train")[:100].shape
        (100, 32)
    """
    if isinstance(run, Run):
        return run if history is None else Run(run.container.location, history)
    return Run(run, history)


class Run:
    """A run as it was when it was opened. Made by `open_run`. It holds no open file, and can be pickled.

    Where `probe` or `layer` is left out, the default is meant: see `probe_name` and `layer_name`.

    Attributes:
        address: Its path or address, without credentials.
        format: "zarr" or "hdf5".
        steps: The recorded steps, in order.
        step_unit: What they count, such as "epoch" or "update".
        probes: Each `Probe`, by name.
        layers: Each `Layer`, by name.
        provenance: Where it came from: see `Provenance`.
        superseded: For each rewind, the steps that it set aside.

    Example:
        What it holds:

        >>> run = open_run("run.zarr")
        >>> run.probe_name(), run.layer_name(), run.steps_with("val")[-1], ("val", "1") in run.recorded_at(12)
        ('train', 'penultimate', 12, True)
        >>> run.step_info(12).checkpoint, run.is_finite(12), run.refresh().steps[-1]
        ('epoch_12.pt', True, 12)

        Activations and heads:

        >>> run.activations(12, probe="val")[:100].shape
        (100, 32)
        >>> run.head(12).weight.shape, run.head_outputs(12), run.why_no_head(12)
        ((10, 32), 10, None)

        Samples:

        >>> run.labels("val").shape, run.sample_ids("val")[:3].tolist()
        ((150,), [0, 1, 2])
        >>> run.class_names(), run.positions(), run.token_names()  # this run has none of these
        (None, None, None)
        >>> len(run.scored_rows("val").sample_ids)
        150
        >>> run.has_previews("val"), len(run.previews("val", [0, 1]))
        (True, 2)
        >>> run.metadata_columns("val"), run.metadata("val").loc[0, "site"]
        (['site'], 'north')

        Series:

        >>> len(run.series("val_loss")), "val_loss" in run.scalars()
        (12, True)
        >>> run.series_values("lr")[12], run.series_info["val_loss"].direction
        (0.05, 'lower')
    """

    def __init__(self, address: Address, history: int | None = None) -> None:
        self.container = Container(address)
        self.address = self.container.address
        self._history = history
        self.refresh()

    @classmethod
    def showing(cls, container: Container, manifest: Manifest, contents: Contents) -> Run:
        """Internal: what a writer has committed, without reading its manifest again."""
        run = cls.__new__(cls)
        run.container, run.address, run._history, run._manifest = container, container.address, None, manifest
        run._show(contents)
        return run

    def refresh(self) -> Run:
        """Show what was recorded since the run was opened."""
        manifest, contents = self.container.load()
        if not contents.complete:
            raise InputError(f"{self.address} is an unfinished copy or import: repeat the command that began it.")
        if self._history is not None:
            ends = [index for index, record in enumerate(contents.records) if isinstance(record, Rewind)]
            if not 0 <= self._history <= len(ends):
                raise InputError(f"{self.address} has histories 0 to {len(ends)}, not {self._history}.")
            contents = Contents(contents.records[: [*ends, None][self._history]])
        self._manifest = manifest
        vars(self).pop("digest", None)
        self._show(contents)
        return self

    def _show(self, contents: Contents) -> None:
        vars(self).pop("series_info", None)
        self.contents = contents
        self.format = self.container.format
        self.id = contents.header.id
        self.step_unit = contents.header.step_unit
        self.provenance = contents.provenance
        self.probes = contents.probes
        self.layers = contents.layers
        self.steps = sorted(contents.steps)
        self.superseded = contents.superseded

    @cached_property
    def digest(self) -> str:
        """Changes whenever the run does."""
        return self._manifest.digest() + ("" if self._history is None else f"-{self._history}")

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Run, (self.container.location, self._history)

    def __repr__(self) -> str:
        return f"<Run {self.address}: {len(self.steps)} steps, probes {list(self.probes)}, layers {list(self.layers)}>"

    def _repr_html_(self) -> str:
        return run_card(self.name, self.contents, self.series_info)

    @property
    def name(self) -> str:
        """The last part of the address."""
        return self.address.replace("\\", "/").rstrip("/").rpartition("/")[2]

    @property
    def location(self) -> str:
        """Its absolute path, or its address without credentials."""
        return self.address if is_remote(self.container.location) else self.container.location

    @property
    def closed(self) -> bool:
        """False while it is being recorded, and after its writer was killed."""
        return self.contents.closed

    @property
    def nbytes(self) -> int:
        """The size of its values, uncompressed."""
        return sum(array.shape[0] * array.row_bytes for array in self.contents.arrays.values())

    @property
    def met_damage(self) -> bool:
        """Whether any read of this run has raised DamagedRunError."""
        return bool(self.container.damage)

    @property
    def requests_at_once(self) -> int:
        """How many reads are worth running side by side, to hide their latency."""
        return self.container.files.requests_at_once

    def keeping_chunks(self) -> AbstractContextManager[None]:
        """Internal: inside this block, a remote run's chunks are fetched once, however often they are read."""
        return self.container.keeping_chunks()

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
        """Internal: the values of one of the manifest's entries."""
        return LazyArray(self.container, array, self.contents.places[array.path])

    def _whole(self, array: Array | None) -> np.ndarray | None:
        return self.array(array)[:] if array else None

    def steps_with(self, probe: str | None = None, layer: str | None = None) -> list[int]:
        """The steps that hold activations of `probe` at `layer`."""
        key = self.probe_name(probe), self.layer_name(layer)
        return [step for step in self.steps if key in self.contents.steps[step].activations]

    def recorded_at(self, step: int) -> set[tuple[str, str]]:
        """The probes and layers, in pairs, whose activations `step` holds: none if there is no such step."""
        return set(self.contents.steps[step].activations) if step in self.contents.steps else set()

    @property
    def diverged_steps(self) -> list[int]:
        """The steps at which any activations hold NaN or infinity."""
        return [step for step in self.steps if not all(entry.finite for entry in self._step(step).activations.values())]

    def step_info(self, step: int) -> StepInfo:
        """The `epoch`, number of `updates` and `checkpoint` of `step`, each None where it is not known."""
        return self._step(step).info

    def activations(self, step: int, probe: str | None = None, layer: str | None = None) -> LazyArray:
        """Rows by units, of `probe` at `layer` and `step`. Nothing is read until it is sliced."""
        return self.array(self._entry(step, probe, layer).array)

    def is_finite(self, step: int, probe: str | None = None, layer: str | None = None) -> bool:
        """False if the activations of `probe` at `layer` hold NaN or infinity at `step`."""
        return self._entry(step, probe, layer).finite

    def head_arrays(self, step: int, layer: str | None = None) -> tuple[LazyArray, LazyArray | None] | None:
        """Internal: the head's weight and bias, unread."""
        head = self._step(step).heads.get(self.layer_name(layer))
        if not head or not head.weight:
            return None
        return self.array(head.weight), self.array(head.bias) if head.bias else None

    def head(self, step: int, layer: str | None = None) -> Head | None:
        """The linear layer that reads `layer` at `step`. Where there is none, `why_no_head` gives the reason."""
        if not (arrays := self.head_arrays(step, layer)):
            return None
        weight, bias = arrays
        return Head(weight[:], np.zeros(len(weight), weight.dtype) if bias is None else bias[:])

    def why_no_head(self, step: int, layer: str | None = None) -> str | None:
        """Why `layer` has no head at `step`, or None if it has one."""
        head = self._step(step).heads.get(self.layer_name(layer))
        return None if head and head.weight else (head and head.absent_because) or "no head was stored"

    def head_outputs(self, step: int, layer: str | None = None) -> int | None:
        """How many outputs the head of `layer` has, if known. A `step` that does not keep a large head still knows."""
        head = self._step(step).heads.get(self.layer_name(layer))
        return (head.weight.shape[0] if head.weight else head.outputs) if head else None

    def output_totals(self, step: int, probe: str | None = None, layer: str | None = None) -> LazyArray | None:
        """Internal: outputs by `OUTPUT_TOTALS`, over all of the probe's rows, at a step without its large head."""
        totals = self._entry(step, probe, layer).totals
        return self.array(totals) if totals else None

    def head_digest(self, step: int, layer: str | None = None) -> str | None:
        """Internal: equal digests mean equal heads."""
        arrays = self.head_arrays(step, layer)
        return "".join(array.digest for array in arrays if array is not None) if arrays else None

    def labels(self, probe: str | None = None) -> np.ndarray | None:
        """A class number for each row of `probe`, or -100 for none. Other kinds of label are rows by targets."""
        return self._whole(self.probes[self.probe_name(probe)].labels)

    def labels_digest(self, probe: str | None = None) -> str | None:
        """Internal: equal digests mean equal labels."""
        array = self.probes[self.probe_name(probe)].labels
        return content_digest(array) if array else None

    def class_names(self, probe: str | None = None) -> list[str] | None:
        """The names of the classes of `probe`, by class number, if they were stored."""
        names = self.probes[self.probe_name(probe)].class_names
        return None if names is None else list(names)

    def sample_ids(self, probe: str | None = None) -> np.ndarray:
        """Which sample each row of `probe` came from: integers or text. Row numbers, if no ids were stored."""
        record = self.probes[self.probe_name(probe)]
        return read_ids(self.array, record.sample_ids) if record.sample_ids else np.arange(record.rows)

    def positions(self, probe: str | None = None) -> np.ndarray | None:
        """Where the rows of `probe` are tokens, each one's position in its sample."""
        return self._whole(self.probes[self.probe_name(probe)].positions)

    def row_scores(self, step: int, probe: str | None = None) -> LazyArray | None:
        """For each of the `scored_rows` of `probe` at `step`: loss, margin, confidence, prediction and rival class.

        None if they were not stored, as where the stored head gives them: `samples` works either way.

        Example:
            >>> with Recorder(model, "new.zarr", val_set, max_samples=50, score_all=True) as recorder:
            ...     scores = recorder.capture(1)
            >>> open_run("new.zarr").row_scores(1).shape
            (150, 5)
        """
        array = self._step(step).scores.get(self.probe_name(probe))
        return self.array(array) if array else None

    def scored_rows(self, probe: str | None = None) -> ScoredRows:
        """The ids, labels and positions that go with `row_scores`. They may cover all that `probe` was drawn from."""
        record = self.probes[self.probe_name(probe)]
        rows = record.scored
        ids = read_ids(self.array, rows.sample_ids) if rows.sample_ids else np.arange(rows.rows)
        return ScoredRows(ids, self._whole(rows.labels), self._whole(rows.positions), bool(record.data_set))

    def _annotations(self, probe: str | None) -> list[Annotations]:
        name = self.probe_name(probe)
        return [record for record in self.contents.annotations if record.probe == name]

    def has_previews(self, probe: str | None = None) -> bool:
        """Whether any sample of `probe` has a text or a thumbnail."""
        return any(record.texts or record.images for record in self._annotations(probe))

    def previews(self, probe: str | None, sample_ids: Iterable[int | str]) -> list[str | bytes | None]:
        """For each of the `sample_ids` of `probe`: its text, or the bytes of its thumbnail, or None."""
        return read_previews(self.array, self._annotations(probe), list(sample_ids))

    def metadata_columns(self, probe: str | None = None) -> list[str]:
        """The names of the metadata columns of `probe`."""
        records = self._annotations(probe)
        return list(dict.fromkeys(name for record in records for name in (*record.metadata, *record.text_metadata)))

    def metadata(self, probe: str | None = None) -> pd.DataFrame:
        """The metadata of `probe`, indexed by the ids of the samples that have any."""
        return metadata_table(self.array, self._annotations(probe))

    def token_names(self) -> list[str] | None:
        """The text of each token, by its number."""
        return read_texts(self.array, self.contents.vocabulary.names) if self.contents.vocabulary else None

    @property
    def attached_logs(self) -> list[LogSource]:
        """The logs that were attached and not removed, oldest first."""
        logs: dict[str, LogSource] = {}
        for record in self.contents.logs():
            if digest := record.source_digest:
                names = logs.setdefault(digest, LogSource(record.source, digest, [])).names
                names += [name for name in record.values if name not in names]
        return [log for log in logs.values() if log.names]

    @cached_property
    def series_info(self) -> dict[str, SeriesInfo]:
        """What each series is, by name: its role, kind, direction, row count and origin."""
        contents, found = self.contents, {}
        for name, origins in contents.series.items():
            facts = asdict(contents.declared.get(name, Declaration()))
            if info := describe_series(name, origins, self.probes, source=contents.series_sources.get(name), **facts):
                found[name] = info
        return found

    def series(self, name: str, origin: Origin | None = None) -> pd.Series:
        """The series `name`, indexed by the steps that have a value.

        `origin` is "logged" or "computed", for a name that has both. By default it is the one in `series_info`.
        """
        import pandas as pd

        values = self.series_values(name, origin)
        steps = sorted(values)
        return pd.Series(np.array([values[step] for step in steps]), pd.Index(np.array(steps), name="step"), name=name)

    def series_values(self, name: str, origin: Origin | None = None) -> Mapping[int, float]:
        """`series(name, origin)` as a mapping from step to value, which needs no pandas."""
        origins = self.values_by_origin(name)
        if (used := origin or used_origin(name, origins, self.probes)) is None or used not in origins:
            self._known("series", name, self.series_info)
            raise InputError(f"{self.address} has no {origin} series {name!r}.")
        return origins[used]

    def values_by_origin(self, name: str) -> dict[Origin, Mapping[int, float]]:
        """Internal: the logged and the computed values under one name, as far as there are any."""
        origins = self.contents.series.get(name, {})
        return {origin: MappingProxyType(values) for origin, values in origins.items() if values}

    def scalars(self) -> pd.DataFrame:
        """Every series as a column, at the run's steps and at any other step with a value."""
        import pandas as pd

        series = {name: self.series_values(name) for name in self.series_info}
        steps = sorted(set(self.steps).union(*series.values()))
        columns = {name: np.array([values.get(step, np.nan) for step in steps]) for name, values in series.items()}
        return pd.DataFrame(columns, pd.Index(np.array(steps, np.int64), name="step"))
