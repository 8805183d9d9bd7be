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
    """What `embed` returns: where each row is in the picture, and how far to believe it.

    Attributes:
        coords: Rows x dims, as float32.
        method, title: The method's name, and that name as a figure prints it.
        step: The step that is shown, or None for a plain array.
        parameters: The method's, with every default as it was settled.
        quality: `recall` is the share of a row's 15 nearest neighbours that are also its nearest in the picture.
            `trustworthiness` is 1, less a penalty for neighbours in the picture that are far off in the data.
        notes: What else you should know, such as that only a sample of the rows was embedded.
        rows, sample_ids, positions: Each row's number in its probe, its sample and, for tokens, its position there.
        labels, class_names: Each row's class number (-100 for none) or single target, and the classes' names.
        probe, probes, layer: What was embedded. `probes` gives each row's, if there are several.

    Example:
        >>> picture = embed("run.zarr", "pca")
        >>> picture.coords.shape
        (300, 2)
        >>> list(picture.table().columns[-2:])
        ['x', 'y']
    """

    coords: np.ndarray
    method: str
    title: str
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
            >>> embed(activations[:80], "isomap").place(activations[80:]).shape
            (20, 2)
        """
        fitted = self._source.rows(self.step)
        new = self._source.new_rows(rows, fitted.shape[1])
        return place_rows(new, fitted, self.coords[: len(fitted)], self._projection)

    def table(self) -> pd.DataFrame:
        """One line a row: what it is, and its coordinates."""
        return _table(self, slice(None), self.coords)

    def arrays(self) -> dict[str, Any]:
        """Internal: what an .npz file holds beside the samples."""
        scores = self.quality._asdict() if self.quality else {}
        return {"coords": self.coords, "step": self.step, "method": self.method, "probes": self.probes, **scores}

    def description(self) -> dict[str, Any]:
        """Internal: what a file says about how it was made."""
        quality = self.quality and self.quality._asdict()
        return {"step": self.step, "parameters": self.parameters, "quality": quality, "notes": self.notes}


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(Samples):
    """What `trajectory` returns: one aligned picture for each step.

    Attributes:
        coords: Steps x rows x dims, as float32.
        steps: The steps that are shown.
        frames: An `Embedding` for each. Among its parameters, `change` is the share of neighbours that are new since
            the frame before, and `strength_kept` is how much of the best axes a turned view shows.
        method, title, notes, rows, sample_ids, positions, labels, class_names, probe, probes, layer: As in `Embedding`.

    Example:
        >>> film = trajectory("run.zarr", "pca", steps=[1, 6, 12])
        >>> film.coords.shape
        (3, 300, 2)
        >>> len(film.table())
        900
    """

    coords: np.ndarray
    method: str
    title: str
    steps: list[int]
    frames: list[Embedding]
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
        """One line for each step and row."""
        import pandas as pd

        tables = [frame.table() for frame in self.frames]
        return pd.concat(tables, keys=self.steps, names=["step", None]).reset_index(0).reset_index(drop=True)

    def arrays(self) -> dict[str, Any]:
        """Internal: what an .npz file holds beside the samples."""
        scored = [quality for quality in self.quality if quality]
        scores = dict(zip(Quality._fields, zip(*scored, strict=True), strict=False))
        return {"coords": self.coords, "steps": self.steps, "method": self.method, "probes": self.probes, **scores}

    def description(self) -> dict[str, Any]:
        """Internal: what a file says about how it was made."""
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
        """Internal: what a file says about how it was made."""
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
