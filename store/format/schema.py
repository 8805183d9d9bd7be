"""The records of a run's manifest, with the limits that a reader enforces. docs/format.md specifies them."""

import math
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

FORMAT_VERSION = 1
DEFAULT_PROBE = "train"
DEFAULT_LAYER = "penultimate"
IGNORED_LABEL = -100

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
ArrayPath = Annotated[str, Meta(pattern=r"^(activations|heads|probes|series)(/[a-z0-9_-][a-z0-9_.-]{0,99}){1,3}\Z")]
Role = Literal["train", "validation", "test", "perturbed"]
Task = Literal["single-label", "multi-label", "regression", "next-token"]
Origin = Literal["logged", "computed"]
# JSON has no spelling for the last three.
Scalar = float | Literal["nan", "inf", "-inf"]
Setting = bool | int | float | str | list[int | float | str] | None


class Entry(Struct, frozen=True, omit_defaults=True):
    """Anything that the manifest holds."""


class Array(Entry, frozen=True):
    """A stored array, cut into chunks along its first axis only."""

    path: ArrayPath
    dtype: Literal["float16", "float32", "float64", "int64", "uint8"]
    shape: Annotated[tuple[Rows, ...], Meta(min_length=1, max_length=2)]
    dims: tuple[Literal["row", "unit", "output", "target", "byte", "step"], ...]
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


class Provenance(Entry, frozen=True):
    """Where a run came from. The list of fields is fixed, so that sharing a run shares nothing unforeseen."""

    source: str | None = None  # what wrote the run: "recorder", "replay", "import", ...
    model: str | None = None
    signature: str | None = None  # fingerprint of the names and shapes of the model's weights
    parameters: int | None = None
    initial_fingerprint: str | None = None  # of the weights when recording began
    weights: str | None = None  # which of a checkpoint's weights were read, such as "raw" or "ema"
    preprocessing: dict[str, Setting] = {}
    settings: dict[str, Setting] = {}
    versions: dict[str, str] = {}


class Record(Entry, frozen=True, tag_field="record"):
    """One line of the manifest."""


class Header(Record, frozen=True, tag="run"):
    id: str
    step_unit: Name
    provenance: Provenance
    compressed: bool = False
    job: str | None = None  # set on a copy or an import, which is not a run until a `Closed` record ends it


class Probe(Record, frozen=True, tag="probe"):
    name: Name
    role: Role
    rows: Rows
    role_assumed: bool = False
    task: Task | None = None
    loss: str | None = None
    fingerprint: str | None = None  # of the inputs
    class_names: tuple[str, ...] | None = None
    labels: Array | None = None
    sample_ids: Array | None = None
    positions: Array | None = None


class Layer(Record, frozen=True, tag="layer"):
    name: Name
    units: Annotated[int, Meta(ge=1, le=MAX_COLUMNS)]
    last: bool = False  # the linear layer that reads it gives the model's output
    module: str | None = None
    side: Literal["input", "output"] | None = None
    reader: str | None = None
    pooling: str | None = None


class StepInfo(Entry, frozen=True):
    epoch: float | None = None
    updates: int | None = None
    fingerprint: str | None = None  # of the weights
    checkpoint: str | None = None  # a relative path
    checkpoint_digest: str | None = None


class Activations(Entry, frozen=True):
    probe: Name
    layer: Name
    array: Array
    finite: bool = True


class StoredHead(Entry, frozen=True):
    layer: Name
    weight: Array | None = None
    bias: Array | None = None
    absent_because: str | None = None


class Step(Record, frozen=True, tag="step"):
    step: StepNumber
    info: StepInfo = StepInfo()
    activations: tuple[Activations, ...] = ()
    heads: tuple[StoredHead, ...] = ()


class Scalars(Record, frozen=True, tag="scalars"):
    origin: Origin
    values: dict[Name, list[tuple[StepNumber, Scalar | None]]]  # None withdraws an earlier value
    roles: dict[Name, Role] = {}
    source: str | None = None
    source_digest: str | None = None


class Rewind(Record, frozen=True, tag="rewind"):
    """Supersedes everything after step `to`, or everything if that is None."""

    to: StepNumber | None


class Closed(Record, frozen=True, tag="closed"):
    """A writer finished, and left the `series` arrays up to date."""


AnyRecord = Header | Probe | Layer | Step | Scalars | Rewind | Closed
