"""What `embed`, `trajectory` and `class_pairs` return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .placing import place_rows
from .quality import Quality
from .source import Samples, StepMatrices

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Embedding(Samples):
    """What `embed` returns: the `coords` of each row, with its id and label, and how far to believe the picture."""

    coords: np.ndarray  # rows x dims, float32
    method: str
    title: str  # the method's
    step: int | None
    parameters: dict[str, Any]
    quality: Quality | None
    notes: list[str]
    _source: StepMatrices
    _projection: np.ndarray | None

    def __repr__(self) -> str:
        recall = f", recall {self.quality.recall:.3f}" if self.quality else ""
        return f"<Embedding {self.method} {self.coords.shape}{recall}>"

    def place(self, rows: Any) -> np.ndarray:
        """Where new rows fall in this picture, which does not move.

        Args:
            rows: An array of rows as wide as the embedded ones.

        Example:
            >>> embed(train, "tsne").place(test)
        """
        fitted = self._source.rows(self.step)
        new = self._source.new_rows(rows, fitted.shape[1])
        return place_rows(new, fitted, self.coords[: len(fitted)], self._projection)

    def table(self) -> pd.DataFrame:
        """One line a row: what it is, and its coordinates."""
        return _table(self, slice(None), self.coords)

    def arrays(self) -> dict[str, Any]:
        scores = self.quality._asdict() if self.quality else {}
        return {"coords": self.coords, "step": self.step, "method": self.method, "probes": self.probes, **scores}

    def description(self) -> dict[str, Any]:
        quality = self.quality and self.quality._asdict()
        return {"step": self.step, "parameters": self.parameters, "quality": quality, "notes": self.notes}


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(Samples):
    """What `trajectory` returns: an `Embedding` for each step, and their `coords` in one array."""

    coords: np.ndarray  # steps x rows x dims, float32
    method: str
    title: str  # the method's
    steps: list[int]
    frames: list[Embedding]  # each with its own parameters and quality
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Trajectory {self.method} {self.coords.shape}>"

    @property
    def parameters(self) -> dict[str, Any]:
        """Those of the first frame."""
        return self.frames[0].parameters

    @property
    def quality(self) -> list[Quality | None]:
        return [frame.quality for frame in self.frames]

    def table(self) -> pd.DataFrame:
        import pandas as pd

        tables = [frame.table() for frame in self.frames]
        return pd.concat(tables, keys=self.steps, names=["step", None]).reset_index(0).reset_index(drop=True)

    def arrays(self) -> dict[str, Any]:
        scored = [quality for quality in self.quality if quality]
        scores = dict(zip(Quality._fields, zip(*scored, strict=True), strict=False))
        return {"coords": self.coords, "steps": self.steps, "method": self.method, "probes": self.probes, **scores}

    def description(self) -> dict[str, Any]:
        return {"frames": [frame.description() for frame in self.frames], "notes": self.notes}


class Panel(NamedTuple):
    """The PCA of two classes' rows alone, or of one's."""

    members: np.ndarray  # indices into `labels` and `sample_ids`
    coords: np.ndarray
    explained_variance: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ClassPairs(Samples):
    shown_classes: list[int]
    panels: dict[tuple[int, int], Panel]  # (a, b) for a at or before b in `shown_classes`
    step: int | None
    notes: list[str]

    def __repr__(self) -> str:
        return f"<ClassPairs of {len(self.shown_classes)} classes>"

    def table(self) -> pd.DataFrame:
        import pandas as pd

        tables = [_table(self, panel.members, panel.coords) for panel in self.panels.values()]
        return (
            pd.concat(tables, keys=self.panels, names=["first", "second", None])
            .reset_index([0, 1])
            .reset_index(drop=True)
        )

    def arrays(self) -> dict[str, Any]:
        """The panels one after another, with each point's pair of classes."""
        members, coords, _ = map(np.concatenate, zip(*self.panels.values(), strict=True))
        pairs = np.repeat(list(self.panels), [len(panel.members) for panel in self.panels.values()], axis=0)
        return {"coords": coords, "pairs": pairs, "members": members, "probes": self.probes, "step": self.step}

    def description(self) -> dict[str, Any]:
        return {"step": self.step, "classes": self.shown_classes, "notes": self.notes}


Result = Embedding | Trajectory | ClassPairs


def _table(samples: Samples, members: slice | np.ndarray, coords: np.ndarray) -> pd.DataFrame:
    import pandas as pd

    columns = {
        "probe": samples.probes,
        "sample_id": samples.sample_ids,
        "position": samples.positions,
        "label": samples.labels,
    }
    table = pd.DataFrame({name: values[members] for name, values in columns.items() if values is not None})
    if samples.classes is not None and samples.class_names:
        table["class"] = table["label"].map(samples.class_name)
    return table.assign(**dict(zip("xyz", coords.T, strict=False)))
