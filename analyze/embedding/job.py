"""What a method is given, and what it hands back."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...common.errors import InputError
from ..lazy_property import lazy_property
from ..nearest import Neighbours
from .checks import whole_number
from .geometry.points import Points
from .rows import Rows

MAX_NEIGHBOURS = 1_000
MAX_ITERATIONS = 100_000
_SPARE_AXES = 6


class Layout(NamedTuple):
    """Coordinates, with `job.axes` columns, best first, if they come with each column's `strengths`."""

    coords: np.ndarray
    strengths: np.ndarray | None = None
    least_strength: float = 0.85  # the share of the best axes' strength that a trajectory's frame must hold
    projection: np.ndarray | None = None  # units by columns, if `coords` are that product of the rows plus a constant

    @classmethod
    def of_smallest(cls, costs: np.ndarray, vectors: np.ndarray, dims: int) -> "Layout":
        """From the eigenpairs at the low end of a spectrum. Each axis gets a unit mean square and a fixed sign."""
        signs = np.where((vectors**3).sum(axis=0) < 0, -1, 1)
        costs = costs.clip(min=1e-15)
        coords = vectors * signs / np.sqrt((vectors**2).mean(axis=0))
        # These eigenvalues swing with every change of a neighbour, so a trajectory may stray further from the best.
        return cls(coords, 1 / (costs + costs[:dims][-1]), least_strength=0.5)


class Frame(NamedTuple):
    """A finished picture. In a trajectory, the next one starts from it."""

    key: str  # in the result cache
    rows: Rows
    coords: np.ndarray
    projection: np.ndarray | None
    parameters: dict[str, Any]
    notes: list[str]


@dataclass
class Job:
    rows: Rows
    dims: int
    seed: int
    classes: np.ndarray | None = None
    previous: Frame | None = None
    progress: Callable[[float], None] = lambda share: None
    # A method adds the values that it settled on, and whatever else the user should know.
    parameters: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def points(self) -> Points:
        return self.rows.points

    @property
    def axes(self) -> int:
        """How many eigenvectors to find. Spare ones let a trajectory pass smoothly through a change of their order."""
        return self.dims if self.previous is None else self.dims + _SPARE_AXES

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def start(self) -> np.ndarray | None:
        """Where the previous frame had each point, for an iterative method to carry on from."""
        return None if self.previous is None else self.previous.coords[self.points.first_rows]

    @lazy_property
    def change(self) -> float:
        """The share of nearest neighbours that are new since the previous frame."""
        if self.previous is None:
            return 1.0
        now, before = self.points.sampled_neighbours, self.previous.rows.points.sampled_neighbours
        kept = float((now[:, :, None] == before[:, None, :]).any(axis=2).mean())
        self.parameters["change"] = max(1 - kept, 1e-3)  # a sample of rows cannot show that nothing changed
        return self.parameters["change"]

    def neighbour_count(self, given: int | None, among: int | None = None) -> int:
        """Settle `n_neighbors`: 15, or fewer on small input, unless it is `given`."""
        among = among or len(self.points)
        count = min(15, max(self.dims + 1, (among - 1) // 2)) if given is None else given
        self.parameters["n_neighbors"] = whole_number(
            "n_neighbors", count, self.dims + 1, min(among - 1, MAX_NEIGHBOURS), f" for {among:,} distinct rows"
        )
        return self.parameters["n_neighbors"]

    def neighbours(self, given: int | None) -> Neighbours:
        return self.points.neighbours(self.neighbour_count(given))

    def subsample(self, name: str, given: int | None, default: int, most: int) -> np.ndarray:
        """Settle the parameter `name`, and choose that many points: the same rows at every step."""
        total = len(self.points)
        count = min(total, default) if given is None else given
        count = whole_number(name, count, self.dims + 2, min(total, most), f" for {total:,} distinct rows")
        self.parameters[name] = count
        if count < total:
            kind = "landmarks" if name == "landmarks" else "rows"
            self.notes.append(f"Fitted on {count:,} random {kind}, by which all {len(self.rows):,} rows were placed.")
        priority = self.random().random(len(self.rows))[self.points.first_rows]
        return np.sort(np.argsort(priority)[:count])


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    fit: Callable[..., Layout]
    streams: bool = False
    needs_labels: bool = False
    is_foreign: bool = False  # another library's, which gets every row as it is and chooses its own threads

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.fit) or "").partition("\n")[0]

    @property
    def cacheable(self) -> bool:
        """The cache notices changes to Penult's own code only."""
        return not self.is_foreign and str(inspect.unwrap(self.fit).__module__).startswith(f"{__package__}.")

    @property
    def defaults(self) -> dict[str, Any]:
        """The method's own parameters. A default of None depends on the number of rows."""
        parameters = inspect.signature(self.fit).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}

    def complete(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given` with the defaults filled in."""
        if unknown := sorted(given.keys() - self.defaults.keys()):
            takes = ", ".join(self.defaults) or "none of its own"
            raise InputError(f"{self.name} has no parameter {unknown[0]!r}; it takes {takes}.")
        plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
        return self.defaults | {name: value for name, value in plain.items() if value is not None}
