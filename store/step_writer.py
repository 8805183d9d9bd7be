"""Gathers one step, and checks it against what the run already holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from ..common.arrays import as_numpy
from ..common.errors import InputError
from .annotations import write_strings
from .array_writer import ActivationWriter, as_floats, blocks_of
from .arrays import LazyArray
from .backends.container import Container
from .checks import checked_ids, checked_integers, checked_name, checked_scalar
from .errors import ConflictError
from .format import chunks
from .format.contents import Contents
from .format.schema import (
    DEFAULT_LAYER,
    DEFAULT_PROBE,
    OUTPUT_TOTALS,
    ROW_SCORES,
    Activations,
    AnyRecord,
    Array,
    DataSet,
    Declaration,
    Layer,
    Origin,
    Probe,
    RowScores,
    Scalar,
    Scalars,
    Step,
    StepInfo,
    StoredHead,
    Vocabulary,
)
from .series.roles import assign_roles, checked_role
from .tasks import Labels, prepare_labels, task_named
from .tasks.scoring import HeadScorer


class StepWriter:
    """One step that is being written. Made by `RunWriter.step`: all of it appears when that block ends, or none.

    Example:
        >>> with writer.step(2) as step:
        ...     step.add(activations, weight=weight)
        ...     step.log({"lr": 0.01})
    """

    def __init__(
        self,
        container: Container,
        contents: Contents,
        stored_heads: Mapping[tuple[str, str], Array],
        dtype: np.dtype | None,
        step: int,
        info: StepInfo,
    ) -> None:
        self._container, self._contents = container, contents
        self._stored_heads, self._dtype = stored_heads, dtype
        self.step, self._info = step, info
        self._earlier = contents.steps.get(step)
        if self._earlier and len({self._earlier.info.fingerprint, info.fingerprint} - {None}) > 1:
            raise self._conflict(f"step {step} from other weights", "rewind it, or record to a new run")
        # Superseded arrays stay where they are, so each history has names of its own.
        self._name = f"{step}.{len(contents.superseded)}" if contents.superseded else str(step)
        self._probes: dict[str, Probe] = {}
        self._layers: dict[str, Layer] = {}
        self._activations: dict[tuple[str, str], ActivationWriter] = {}
        self._heads: dict[str, StoredHead] = {}
        self._scalars: dict[Origin, dict[str, Scalar]] = {"computed": {}, "logged": {}}
        self._declared: dict[Origin, dict[str, Declaration]] = {"computed": {}, "logged": {}}
        self._scores: list[RowScores] = []
        self._totals: dict[tuple[str, str], Array] = {}
        self._vocabulary: list[Vocabulary] = []
        self.paths: set[str] = set()  # of the arrays that this step began to write

    def _conflict(self, holds: str, remedy: str = "record to a new run") -> ConflictError:
        return ConflictError(f"{self._container.address} already holds {holds}: {remedy}.")

    def _claim_path(self, path: str) -> str:
        if path in self._contents.arrays or path in self.paths:
            raise self._conflict(f"an array at {path}", "use another name")
        self.paths.add(path)
        return path

    def _store(self, array: Array, values: np.ndarray) -> Array:
        self._claim_path(array.path)
        self._container.folder.write_chunks(array, values)
        return array

    def activations(
        self, probe: str = DEFAULT_PROBE, layer: str = DEFAULT_LAYER, rows: int | None = None
    ) -> ActivationWriter:
        """Internal: where to `append` this probe's and layer's rows, block by block."""
        key = checked_name(probe, "probe"), checked_name(layer, "layer")
        if key in self._activations or (self._earlier and key in self._earlier.activations):
            raise self._conflict(
                f"step {self.step} of probe {probe!r} and layer {layer!r}",
                "skip it, rewind, or record to a new run",
            )
        path = self._claim_path(f"activations/{chunks.slug(probe)}/{chunks.slug(layer)}/{self._name}")
        rows = known.rows if (known := self._probe(probe)) else rows
        what = f"The activations of step {self.step} (probe {probe!r}, layer {layer!r})"
        self._activations[key] = ActivationWriter(self._container.folder, path, what, rows, self._dtype)
        return self._activations[key]

    def _probe(self, name: str) -> Probe | None:
        return self._probes.get(name) or self._contents.probes.get(name)

    def _layer(self, name: str) -> Layer | None:
        return self._layers.get(name) or self._contents.layers.get(name)

    def _head(self, layer: str) -> StoredHead | None:
        return self._heads.get(layer) or (self._earlier.heads.get(layer) if self._earlier else None)

    def describe_probe(
        self,
        name: str,
        rows: int,
        *,
        labels: Labels | None = None,
        sample_ids: Any = None,
        positions: Any = None,
        role: str | None = None,
        role_assumed: bool = False,
        loss: str | None = None,
        chance_loss: float | None = None,
        task: str | None = None,
        fingerprint: str | None = None,
        drawn_from: int | None = None,
    ) -> Probe:
        """Internal: state a probe. Later steps may repeat or complete the statement, but not contradict it."""
        probe = self._probe(checked_name(name, "probe"))
        if probe is None:
            names = [*self._contents.probes, *self._probes, name]
            found, assumed = assign_roles(names, {name: role} if role else {})[name]
            probe = Probe(name, found, rows, role_assumed or assumed)
        if probe.rows != rows:
            raise self._conflict(f"probe {name!r} with {probe.rows:,} rows, not {rows:,}", "give the same samples")
        if chance_loss is not None:
            chance_loss = float(chance_loss) if np.isfinite(chance_loss) else None
        stated: dict[str, Any] = {
            "role": role and checked_role(role),
            "task": task or (labels and labels.task),
            "class_names": labels and labels.class_names,
            "loss": loss,
            "chance_loss": chance_loss if probe.chance_loss is None else None,  # it may differ by rounding
            "fingerprint": fingerprint,
            "drawn_from": drawn_from,
        }
        return self._complete(probe, stated | self._columns(name, "probes", probe, labels, sample_ids, positions))

    def describe_data_set(
        self, probe: str, rows: int, *, labels: Labels | None = None, sample_ids: Any = None, positions: Any = None
    ) -> None:
        """Internal: state the rows that a described probe is a sample of. Its row scores are then of all these rows."""
        known = self._probe(probe)
        if known is None:
            raise InputError(f"Describe probe {probe!r} before its data set.")
        if known.scored.rows != rows and (known.data_set or self._contents.has_scores(probe)):
            raise self._conflict(f"scores of {known.scored.rows:,} rows for probe {probe!r}, not of {rows:,}")
        columns = self._columns(probe, "data_sets", known.data_set or DataSet(rows), labels, sample_ids, positions)
        self._complete(known, {"data_set": DataSet(rows, **columns)})

    def _columns(
        self, probe: str, folder: str, known: Probe | DataSet, labels: Labels | None, sample_ids: Any, positions: Any
    ) -> dict[str, Array]:
        given = {
            "labels": labels.values if labels else None,
            "sample_ids": checked_ids(sample_ids),
            "positions": checked_integers(positions, "Positions"),
        }
        arrays = {}
        for kind, values in given.items():
            if values is None:
                continue
            if len(values) != known.rows:
                raise InputError(
                    f"Probe {probe!r} has {known.rows:,} rows but {len(values):,} {kind.replace('_', ' ')}."
                )
            dims = ("row", "target" if kind == "labels" else "byte")[: values.ndim]
            arrays[kind] = chunks.describe(f"{folder}/{chunks.slug(probe)}/{kind}", values, dims)
            if getattr(known, kind) is None:
                self._store(arrays[kind], values)
        return arrays

    def _complete(self, probe: Probe, stated: dict[str, Any]) -> Probe:
        stated = {field: value for field, value in stated.items() if value is not None}
        for field, value in stated.items():
            if getattr(probe, field) not in (None, value):
                words = "inputs" if field == "fingerprint" else field.replace("_", " ")
                raise self._conflict(
                    f"probe {probe.name!r} with different {words}", "give the same ones, or use a new run"
                )
        self._probes[probe.name] = replace(probe, **stated)
        return self._probes[probe.name]

    def row_scores(self, probe: str, blocks: Any) -> None:
        """Internal: store each row's loss, margin, confidence, prediction and rival, from an array or row blocks."""
        path = self._claim_path(f"scores/{chunks.slug(checked_name(probe, 'probe'))}/{self._name}")
        what, known = f"The row scores of step {self.step} (probe {probe!r})", self._probe(probe)
        rows = known.scored.rows if known else None
        writer = ActivationWriter(self._container.folder, path, what, rows, np.dtype("float32"), "score")
        for block in blocks_of(blocks):
            with np.errstate(over="ignore"):  # the loss of a diverged step
                writer.append(as_numpy(block).astype(np.float32, copy=False))
        if writer.shape[1] != len(ROW_SCORES):
            raise InputError(f"{what} must have the columns {', '.join(ROW_SCORES)}.")
        self._scores.append(RowScores(probe, writer.finish()))

    def output_totals(self, probe: str, layer: str, totals: Any) -> None:
        """Internal: store what diversity needs of a head that is not kept: outputs by `OUTPUT_TOTALS`."""
        values = as_floats(totals, "The totals of a head", np.dtype("float64"))
        if values.shape[1:] != (len(OUTPUT_TOTALS),) or not len(values) or (probe, layer) not in self._activations:
            raise InputError(f"Totals go with a step's activations, in the columns {', '.join(OUTPUT_TOTALS)}.")
        path = self._claim_path(f"totals/{chunks.slug(probe)}/{chunks.slug(layer)}/{self._name}")
        self._totals[probe, layer] = self._container.folder.write_array(path, values, ("output", "total"))

    def token_names(self, names: Iterable[str]) -> None:
        """Internal: store the text of each token, by its number, unless the run has its token names already."""
        if not self._contents.vocabulary and not self._vocabulary and (names := list(map(str, names))):
            self._vocabulary = [Vocabulary(write_strings(self._container.folder, "tokens", names, "token"))]

    def describe_layer(self, layer: Layer) -> None:
        """Internal: state a layer. Later steps may repeat the statement, but not contradict it."""
        known = self._layer(checked_name(layer.name, "layer")) or layer
        for field, value in asdict(layer).items():
            if getattr(known, field) != value:
                raise self._conflict(f"layer {layer.name!r} with {field} {getattr(known, field)!r}, not {value!r}")
        self._layers[layer.name] = layer

    def head(self, layer: str, weight: Any, bias: Any = None) -> None:
        """Internal: store the linear layer that reads `layer`, unless an earlier step stored the same values."""
        values = {"weight": as_floats(weight, "The head's weights")}
        if values["weight"].ndim != 2 or not values["weight"].size:
            raise InputError(f"The head's weight must be outputs by units, not shape {values['weight'].shape}.")
        outputs = len(values["weight"])
        if bias is not None:
            values["bias"] = as_floats(bias, "The head's biases")
            if values["bias"].shape != (outputs,):
                raise InputError(
                    f"The head's bias has shape {values['bias'].shape} for {outputs} outputs: the weight must be "
                    "outputs by units, so transpose a Keras or Flax kernel."
                )
        earlier = self._head(layer)
        arrays = {}
        for kind, value in values.items():
            group = f"heads/{chunks.slug(layer)}/{kind}"
            array = chunks.describe(f"{group}/{self._name}", value, ("output", "unit")[: value.ndim])
            if earlier and earlier.weight:
                arrays[kind] = getattr(earlier, kind)
                if not arrays[kind] or chunks.content_digest(arrays[kind]) != chunks.content_digest(array):
                    raise self._conflict(f"another head for layer {layer!r} at step {self.step}")
            else:
                first = self._stored_heads.get((group, ""))
                if first and first.shape[0] != outputs:
                    raise self._conflict(f"a head with {first.shape[0]} outputs for layer {layer!r}, not {outputs}")
                stored = self._stored_heads.get((group, chunks.content_digest(array)))
                arrays[kind] = stored or self._store(array, value)
        self._heads[layer] = earlier if earlier and earlier.weight else StoredHead(layer, **arrays)

    def no_head(self, layer: str, reason: str, outputs: int | None = None) -> None:
        """Internal: say why `layer` has no head at this step. Metrics that need one are absent, with this reason."""
        self._heads[layer] = StoredHead(layer, absent_because=reason, outputs=outputs)

    def score(self, name: str, value: Any, role: str, **facts: Any) -> None:
        """Internal: a value that was computed at this step, such as `test_loss`. `facts` are a `Declaration`'s."""
        self._scalars["computed"][name] = checked_scalar(name, value)
        self._declared["computed"][name] = Declaration(checked_role(role), **facts)

    def log(self, scalars: Mapping[str, Any], declared: Mapping[str, Declaration] | None = None) -> None:
        """Store values that the training reported at this step.

        Args:
            scalars: By name. None stands for no value.
            declared: By name, what a series is, where its name does not say.
        """
        self._scalars["logged"] |= {
            name: checked_scalar(name, value) for name, value in scalars.items() if value is not None
        }
        self._declared["logged"] |= declared or {}

    def add(
        self,
        activations: Any,
        *,
        labels: Any = None,
        weight: Any = None,
        bias: Any = None,
        probe: str = DEFAULT_PROBE,
        layer: str = DEFAULT_LAYER,
        last: bool | None = None,
        sample_ids: Any = None,
        positions: Any = None,
        class_names: Sequence[str] | None = None,
        role: str | None = None,
        task: str | None = None,
    ) -> None:
        """Store one probe's activations at one layer: an array of any library, or an iterable of row blocks.

        Args:
            activations: Rows by units.
            labels: One for each row. Like ids, positions and class names, they need be given only once a run.
            weight: Outputs by units, of the linear layer that reads the activations.
            bias: That layer's bias.
            probe: The name of these samples.
            layer: The name of this layer.
            last: Whether `weight` gives the model's output, as it does by default for the layer "penultimate".
                If so, and the probe has labels, its loss and accuracy are computed.
            sample_ids: Which sample each row came from: whole numbers or text.
            positions: For rows that are tokens, each one's place in its sample.
            class_names: By class number.
            role: "train", "validation" or "test". By default the probe's name tells.
            task: What the labels mean, such as "regression", where they do not show it.

        Example:
            >>> with writer.step(2) as step:
            ...     step.add(activations, labels=labels, weight=weight)
            ...     step.add(activations[:20], labels=labels[:20], probe="test")
            >>> list(writer.run.series_values("test_accuracy"))
            [2]
        """
        if weight is not None:
            self.head(layer, weight, bias)
        elif bias is not None:
            raise InputError("A head's bias was given without its weight.")
        known_layer, known_probe = self._layer(layer), self._probe(probe)
        if last is None:
            last = known_layer.last if known_layer else layer == DEFAULT_LAYER
        head = (last and self._head(layer)) or StoredHead(layer)
        outputs = head.weight.shape[0] if head.weight else None
        if known_probe and known_probe.labels:
            task = task or known_probe.task
            class_names = known_probe.class_names if class_names is None else class_names
            if labels is None and outputs:
                labels = self._read(known_probe.labels)
        prepared = None if labels is None else prepare_labels(labels, outputs, task, class_names)

        rows = activations.shape[0] if getattr(activations, "shape", None) else None
        writer = self.activations(probe, layer, rows or (len(prepared.values) if prepared else None))
        scorer = None
        if prepared and head.weight:
            scorer = HeadScorer(self._read(head.weight), self._read(head.bias) if head.bias else 0.0, prepared)
        for block in blocks_of(activations):
            start = writer.rows
            writer.append(block)
            if scorer:
                scorer.add(as_numpy(block), start)
        rows, units = writer.shape

        self.describe_layer(replace(known_layer or Layer(layer, 1), units=units, last=last))
        loss = task_named(prepared.task).loss_name(outputs) if prepared and outputs else None
        described = self.describe_probe(
            probe, rows, labels=prepared, sample_ids=sample_ids, positions=positions, role=role, loss=loss
        )
        for name, value in scorer.score.result().items() if scorer else ():
            self.score(f"{probe}_{name}", value, described.role, kind=name, probe=probe)

    def _read(self, array: Array) -> np.ndarray:
        return LazyArray(self._container, array, self._contents.places.get(array.path, f"step {self.step}"))[:]

    def finish(self) -> list[AnyRecord]:
        """Internal: write what is still in memory, and return the records that commit the step."""
        entries = []
        for (probe, layer), writer in self._activations.items():
            rows, units = writer.shape
            self.describe_probe(probe, rows)
            self.describe_layer(replace(self._layer(layer) or Layer(layer, 1, layer == DEFAULT_LAYER), units=units))
            entries.append(Activations(probe, layer, writer.finish(), writer.finite, self._totals.get((probe, layer))))
        for name, head in self._heads.items():
            known = self._layer(name)
            if known is None:
                raise InputError(f"Step {self.step} has a head for layer {name!r}, which has no activations.")
            if head.weight and head.weight.shape[1] != known.units:
                raise InputError(
                    f"The head's weight has shape {head.weight.shape}, but layer {name!r} has {known.units} units: "
                    "it must be outputs by units, so transpose a Keras or Flax kernel."
                )
        for scores in self._scores:
            rows = described.scored.rows if (described := self._probe(scores.probe)) else 0
            if rows != (given := scores.array.shape[0]):
                raise InputError(f"Probe {scores.probe!r} has {rows:,} rows to score, but {given:,} row scores.")
        records: list[AnyRecord] = [
            *(probe for name, probe in self._probes.items() if probe != self._contents.probes.get(name)),
            *(layer for name, layer in self._layers.items() if name not in self._contents.layers),
            *self._vocabulary,
            Step(self.step, self._info, tuple(entries), tuple(self._heads.values()), tuple(self._scores)),
        ]
        for origin, values in self._scalars.items():
            if (declared := self._contents.not_yet_declared(self._declared[origin])) or values:
                pairs: dict[str, Any] = {name: [(self.step, value)] for name, value in values.items()}
                records.append(Scalars(origin, pairs, declared=declared))
        return records
