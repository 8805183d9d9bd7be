"""Which answers a report holds. Its runs, probes and layers share one budget, so that it stays a file to send."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...analyze.embedding.registry import find_method
from ...common.errors import InputError
from ...common.wording import listed
from ...store import Run
from .findings import has_classes
from .limits import QUICK_METHODS, SHOWN_ROWS, SLOW_FRAMES, spaced
from .pictures import default_frames
from .plain import Data
from .predictions import head_shape
from .structure import MOST_STEPS

_DEFAULT_METHODS = ("pca", "tsne")
_MOST_RUNS_FOR_SLOW_DEFAULTS = 4
_MOST_SUBJECTS = 6  # by default; each run has at least one
_POINTS = 1_000_000  # in all frames of the quick methods, at 6 to 8 bytes each
_PAIR_GRIDS = 18
_STRUCTURE_STEPS, _FEWEST_STRUCTURE_STEPS = 3 * MOST_STEPS, 20


@dataclass(frozen=True)
class Question:
    view: str
    parameters: Data = field(default_factory=dict)  # those by which the viewer asks for it
    settings: Data = field(default_factory=dict)  # the report's own


class ReportPlan:
    def __init__(
        self,
        runs: Sequence[Run],
        methods: Sequence[str] | None,
        probes: Sequence[str] | None,
        layers: Sequence[str] | None,
        frames: int | None,
        keep_ids: bool,
    ) -> None:
        for kind, names in (("probe", probes), ("layer", layers)):
            known = dict.fromkeys(name for run in runs for name in (run.probes if kind == "probe" else run.layers))
            if unknown := [name for name in names or () if name not in known]:
                raise InputError(f"There is no {kind} {unknown[0]!r} to report on: choose from {listed(known)}.")
        self._chose_methods, self._frames, self._keep_ids = methods is not None, frames, keep_ids
        default = _DEFAULT_METHODS[: 2 if len(runs) <= _MOST_RUNS_FOR_SLOW_DEFAULTS else 1]
        self._methods = [find_method(name) for name in dict.fromkeys(default if methods is None else methods)]
        most = None if probes or layers else max(1, _MOST_SUBJECTS // len(runs))
        self._subjects = {run.name: _subjects(run, probes, layers)[:most] for run in runs}
        self._shares = max(1, sum(map(len, self._subjects.values())))

    def questions(self, run: Run, chosen: int | None) -> Iterator[Question]:
        """All but the verdict, whose step is `chosen`. Every picture includes that step."""
        yield Question("info")
        if not self._subjects[run.name]:
            yield Question("correlations")
        most_steps = min(MOST_STEPS, max(_FEWEST_STRUCTURE_STEPS, _STRUCTURE_STEPS // self._shares))
        for probe, layer in self._subjects[run.name]:
            choice = {"probe": probe, "layer": layer}
            for view in ("metrics", "correlations"):
                yield Question(view, choice)
            for view in ("units", "spectrum", "cka"):
                yield Question(view, choice, {"most_steps": most_steps})
            # In order, a next-token task's labels are its input text, and its predictions nearly so.
            labelled = self._keep_ids or run.probes[probe].task != "next-token"
            yield Question("samples", choice, {"keep_ids": self._keep_ids, "labelled": labelled})
            for method in self._methods_for(run, probe, layer):
                frames = self._frames or self._frames_for(run, probe, method)
                settings = {"frames": frames, "step": chosen, "labelled": labelled}
                yield Question("trajectory", choice | {"method": method}, settings)
            if labelled and has_classes(run, probe):
                steps = [step for step in run.steps_with(probe, layer) if run.is_finite(step, probe, layer)]
                count = _PAIR_GRIDS // self._shares
                for step in spaced(steps, count, chosen) if count > 1 else [chosen] if chosen in steps else steps[-1:]:
                    yield Question("pairs", choice | {"step": step})

    def _methods_for(self, run: Run, probe: str, layer: str) -> list[str]:
        names = [method.name for method in self._methods if has_classes(run, probe) or not method.needs_labels]
        is_main_layer = layer == self._subjects[run.name][0][1]
        return [name for name in names if self._chose_methods or is_main_layer or name in QUICK_METHODS]

    def _frames_for(self, run: Run, probe: str, method: str) -> int:
        if method not in QUICK_METHODS:
            return max(3, min(SLOW_FRAMES, 2 * SLOW_FRAMES // self._shares))
        quick = sum(each.name in QUICK_METHODS for each in self._methods)
        weight = 1 if has_classes(run, probe) or not head_shape(run)[0] else 2  # a value and an error for each point
        affordable = _POINTS // (self._shares * quick * weight * min(run.probes[probe].rows, SHOWN_ROWS))
        return max(2, min(default_frames(run, method), affordable))


def _subjects(run: Run, probes: Sequence[str] | None, layers: Sequence[str] | None) -> list[tuple[str, str]]:
    """Pairs of a probe and a layer: the main layer's first, then the main probe's, then the rest."""
    held = [
        (probe, layer)
        for layer in layers or reversed(run.layers)
        for probe in probes or run.probes
        if probe in run.probes and layer in run.layers and run.steps_with(probe, layer)
    ]
    return sorted(held, key=lambda pair: (pair[1] != run.layer_name(), pair[0] != run.probe_name()))
