"""The records of a run's manifest, with the limits that a reader enforces. The manual specifies them."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

FORMAT_VERSION = 2
DEFAULT_PROBE = "train"
DEFAULT_LAYER = "penultimate"
IGNORED_LABEL = -100
ROW_SCORES = ("loss", "margin", "confidence", "prediction", "rival")
OUTPUT_TOTALS = ("member_squares", "signed_member_squares", "output_squares")
ARRAY_FOLDERS = ("activations", "heads", "probes", "series", "scores", "totals", "data_sets", "annotations", "tokens")

MAX_ROWS = 2**31
MAX_COLUMNS = 2**20
MAX_CHUNK_BYTES = 2**26
MAX_MANIFEST_BYTES = 2**27
MAX_NAME_LENGTH = 500
MAX_STEP = 2**53

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
StepNumber = Annotated[int, Meta(ge=-MAX_STEP, le=MAX_STEP)]
Rows = Annotated[int, Meta(ge=1, le=MAX_ROWS)]
# No part of a path may start with a dot, so none can climb out of the run.
ArrayPath = Annotated[str, Meta(pattern=rf"^({'|'.join(ARRAY_FOLDERS)})(/[a-z0-9_-][a-z0-9_.-]{{0,99}}){{1,4}}\Z")]
Dimension = Literal["row", "unit", "output", "target", "byte", "step", "score", "total", "offset", "token"]
Role = Literal["train", "validation", "test", "perturbed"]
HELD_OUT_ROLES: tuple[Role, ...] = ("validation", "test")  # in the order in which a choice should rest on them
Origin = Literal["logged", "computed"]
# JSON has no spelling for the last three.
Scalar = float | Literal["nan", "inf", "-inf"]
Setting = bool | int | float | str | list[int | float | str] | None


class ManifestPart(Struct, frozen=True, omit_defaults=True):
    """Anything that the manifest holds."""


class Array(ManifestPart, frozen=True):
    """A stored array, cut into chunks along its first axis only."""

    path: ArrayPath
    dtype: Literal["float16", "float32", "float64", "int64", "uint8"]
    shape: Annotated[tuple[Rows, ...], Meta(min_length=1, max_length=2)]
    dims: tuple[Dimension, ...]
    chunk_rows: Rows
    checksums: tuple[str, ...]

    def __post_init__(self) -> None:
        if math.prod(self.shape[1:]) > MAX_COLUMNS or self.chunk_rows * self.row_bytes > MAX_CHUNK_BYTES:
            raise ValueError(f"{self.path} declares a shape or a chunk beyond the format's limits")
        if len(self.checksums) != -(-self.shape[0] // self.chunk_rows) or len(self.dims) != len(self.shape):
            raise ValueError(f"{self.path} declares a shape that its chunks do not fill")

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])


class Strings(ManifestPart, frozen=True):
    """Byte strings of any length, each followed by a zero byte, and the offset after each of those."""

    data: Array
    ends: Array

    def __post_init__(self) -> None:
        if (self.data.dtype, self.ends.dtype, *self.data.shape[1:], *self.ends.shape[1:]) != ("uint8", "int64"):
            raise ValueError(f"{self.data.path} does not hold strings")


class Provenance(ManifestPart, frozen=True):
    """Where a run came from. The list of fields is fixed, so that sharing a run shares nothing unforeseen.

    Attributes:
        source: What wrote the run, such as "recorder", "replay" or "import".
        model: The model's name.
        signature: A checksum of the names and shapes of its weights.
        parameters: How many weights it has.
        initial_fingerprint: A checksum of the weights when recording began.
        weights: Which of a checkpoint's weights were read, such as "raw" or "ema".
        preprocessing: How the inputs were prepared.
        settings: The training's own, such as its learning rate. `compare` shows those in which runs differ.
        capture: The options that Penult recorded it with.
        versions: Of Penult, Python and the frameworks.

    Example:
        >>> run.provenance.model, run.provenance.settings
        ('Sequential', {'lr': 0.05})
    """

    source: str | None = None
    model: str | None = None
    signature: str | None = None
    parameters: int | None = None
    initial_fingerprint: str | None = None
    weights: str | None = None
    preprocessing: dict[str, Setting] = {}
    settings: dict[str, Setting] = {}
    capture: dict[str, Setting] = {}
    versions: dict[str, str] = {}


class Record(ManifestPart, frozen=True, tag_field="record"):
    """One line of the manifest."""


class Header(Record, frozen=True, tag="run"):
    id: str
    step_unit: Name
    provenance: Provenance
    compressed: bool = False
    job: str | None = None  # set on a copy or an import, which is not a run until a `Closed` record ends it
    replaces: tuple[str, ...] = ()  # the ids of the runs that this one overwrote


class NewProvenance(Record, frozen=True, tag="provenance"):
    """Takes the place of the earlier provenance, as when a training is taken up with more epochs."""

    provenance: Provenance


class DataSet(ManifestPart, frozen=True):
    """Every row of the data that a probe is a sample of."""

    rows: Rows
    labels: Array | None = None
    sample_ids: Array | None = None
    positions: Array | None = None


class Probe(Record, frozen=True, tag="probe"):
    """A fixed set of samples: the same rows, in the same order, at every step.

    Attributes:
        name: As in `run.probes`.
        role: "train", "validation", "test" or "perturbed".
        rows: How many it has: one for each sample, or for each token.
        role_assumed: Neither its name nor the user gave the role.
        task: What its labels mean, such as "single-label" or "regression".
        loss: The name of the loss that it is scored by.
        chance_loss: For a loss of the user's, what it gives for the best constant output.
        fingerprint: A checksum of the inputs.
        class_names: By class number.
        labels, sample_ids, positions: Where these are stored. The `Run` methods of the same names read them.
        ids_replaced: The sample ids are numbers that stand in for the real ones, as in a shared copy.
        drawn_from: How many samples there were to choose from.
        data_set: All the rows that it was drawn from, if the row scores cover them all.

    Example:
        >>> probe = run.probes["val"]
        >>> probe.role, probe.rows, probe.task
        ('validation', 150, 'single-label')
    """

    name: Name
    role: Role
    rows: Rows
    role_assumed: bool = False
    task: Name | None = None
    loss: str | None = None
    chance_loss: float | None = None
    fingerprint: str | None = None
    class_names: tuple[str, ...] | None = None
    labels: Array | None = None
    sample_ids: Array | None = None
    positions: Array | None = None
    ids_replaced: bool = False
    drawn_from: Annotated[int, Meta(ge=1)] | None = None
    data_set: DataSet | None = None

    @property
    def scored(self) -> "Probe | DataSet":
        return self.data_set or self


class Annotations(Record, frozen=True, tag="annotations"):
    """Previews and metadata, with a row for each of `sample_ids`. What a later record gives for a sample wins."""

    probe: Name
    sample_ids: Array
    texts: Strings | None = None
    images: Strings | None = None
    metadata: dict[Name, Array] = {}
    text_metadata: dict[Name, Strings] = {}

    def __post_init__(self) -> None:
        columns = [*self.metadata.values(), *(strings.ends for strings in self.strings)]
        if any(column.shape != self.sample_ids.shape[:1] for column in columns):
            raise ValueError(f"the annotations of probe {self.probe!r} do not have a row for each sample")

    @property
    def strings(self) -> list[Strings]:
        return [strings for strings in (self.texts, self.images, *self.text_metadata.values()) if strings]


class Vocabulary(Record, frozen=True, tag="vocabulary"):
    """The name of each token, by its number."""

    names: Strings


class Layer(Record, frozen=True, tag="layer"):
    """A place in the network whose activations are recorded.

    Attributes:
        name: As in `run.layers`.
        units: Its width.
        last: The linear layer that reads it gives the model's output.
        module, side: The module whose "input" or "output" it is.
        reader: The linear module that reads it, which is stored as its head.
        pooling: How feature maps or tokens were reduced to rows.

    Example:
        >>> layer = run.layers["penultimate"]
        >>> layer.units, layer.last
        (32, True)
    """

    name: Name
    units: Annotated[int, Meta(ge=1, le=MAX_COLUMNS)]
    last: bool = False
    module: str | None = None
    side: Literal["input", "output"] | None = None
    reader: str | None = None
    pooling: str | None = None


class StepInfo(ManifestPart, frozen=True):
    epoch: float | None = None
    updates: int | None = None
    fingerprint: str | None = None  # of the weights
    checkpoint: str | None = None  # a relative path
    checkpoint_digest: str | None = None


class Activations(ManifestPart, frozen=True):
    probe: Name
    layer: Name
    array: Array
    finite: bool = True
    totals: Array | None = None  # outputs by `OUTPUT_TOTALS`, of a head that this step does not keep


class RowScores(ManifestPart, frozen=True):
    probe: Name
    array: Array  # rows by `ROW_SCORES`


class StoredHead(ManifestPart, frozen=True):
    layer: Name
    weight: Array | None = None
    bias: Array | None = None
    absent_because: str | None = None
    outputs: Rows | None = None  # of a head that is absent


class Step(Record, frozen=True, tag="step"):
    step: StepNumber
    info: StepInfo = StepInfo()
    activations: tuple[Activations, ...] = ()
    heads: tuple[StoredHead, ...] = ()
    scores: tuple[RowScores, ...] = ()


class Declaration(ManifestPart, frozen=True):
    """What a series is, where its name does not say. A later declaration replaces only the fields that it states.

    Attributes:
        role: The data that it describes: "train", "validation", "test" or "perturbed".
        kind: Such as "loss", "accuracy" or "f1".
        direction: Which is better, "lower" or "higher".
        rows: How many rows each value is taken over, which tells how noisy it is.
        monitored: The framework chooses its own best checkpoint by it.
        probe: The probe that it was computed on.

    Example:
        >>> writer.log_series({"reward": {1: 0.7}}, declared={"reward": Declaration("validation", direction="higher")})
    """

    role: Role | None = None
    kind: Name | None = None
    direction: Literal["lower", "higher"] | None = None
    rows: Annotated[int, Meta(ge=1)] | None = None
    monitored: bool | None = None
    probe: Name | None = None


class Scalars(Record, frozen=True, tag="scalars"):
    origin: Origin
    values: dict[Name, list[tuple[StepNumber, Scalar | None]]]  # None withdraws an earlier value
    roles: dict[Name, Role] = {}  # all that version 1 could declare
    source: str | None = None
    source_digest: str | None = None
    declared: dict[Name, Declaration] = {}


class Detach(Record, frozen=True, tag="detach"):
    """Undoes what the logs with these digests gave, and all that was logged under these names."""

    source_digests: tuple[str, ...] = ()
    names: tuple[Name, ...] = ()


class Rewind(Record, frozen=True, tag="rewind"):
    """Supersedes everything after step `to`, or everything if that is None."""

    to: StepNumber | None


class Closed(Record, frozen=True, tag="closed"):
    """A writer finished, and left the `series` arrays up to date."""


AnyRecord = (
    Header | NewProvenance | Probe | Annotations | Vocabulary | Layer | Step | Scalars | Detach | Rewind | Closed
)
