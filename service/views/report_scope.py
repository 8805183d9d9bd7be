"""What a report shows of each run. Its runs, probes and layers share one budget, so that it stays a file to send."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...common.errors import InputError
from ...common.wording import listed
from ...store import Run, SharedRun
from .plain import Data
from .steps import MOST_STEPS, spaced

_MOST_LAYERS = 6  # by default, over all runs and probes; each run has at least one
_MOST_AUDITED_RUNS = 10
_STEPS, _FEWEST_STEPS = 3 * MOST_STEPS, 20


@dataclass(frozen=True)
class ReportScope:
    run: SharedRun
    layers: list[Data]  # each with its `probe` and `layer`
    shares: int  # how many of those the whole report has
    runs: int
    methods: Sequence[str] | None = None
    frames: int | None = None
    kept_step: int | None = None  # every picture includes it

    @property
    def probes(self) -> list[str]:
        return list(dict.fromkeys(choice["probe"] for choice in self.layers))

    @property
    def has_previews(self) -> bool:
        return any(map(self.run.has_previews, self.probes))

    @property
    def has_audits(self) -> bool:
        """Whether the runs are few enough for each to have its samples searched for faults."""
        return bool(self.layers) and self.runs <= _MOST_AUDITED_RUNS

    def at_some_steps(self, layers: list[Data], in_all: int) -> Iterator[Data]:
        """Each of `layers` at its share of the report's `in_all` steps, and at the step to keep."""
        run, kept, count = self.run, self.kept_step, in_all // self.shares
        for choice in layers:
            steps = [step for step in run.steps_with(**choice) if run.is_finite(step, **choice)]
            shown = spaced(steps, count, kept) if count > 1 else [kept] if kept in steps else steps[-1:]
            yield from (choice | {"step": step} for step in shown)

    def each_layer(self) -> list[Data]:
        return self.layers

    def each_layer_thinned(self) -> list[Data]:
        most_steps = min(MOST_STEPS, max(_FEWEST_STEPS, _STEPS // self.shares))
        return [choice | {"most_steps": most_steps} for choice in self.layers]


def shown_layers(runs: Sequence[Run], probes: Sequence[str] | None, layers: Sequence[str] | None) -> list[list[Data]]:
    """For each run: the main layer's probes first, then the main probe's layers, then the rest."""
    for kind, names in (("probe", probes), ("layer", layers)):
        known = dict.fromkeys(name for run in runs for name in (run.probes if kind == "probe" else run.layers))
        if unknown := [name for name in names or () if name not in known]:
            raise InputError(f"There is no {kind} {unknown[0]!r} to report on: choose from {listed(known)}.")

    def of(run: Run) -> list[Data]:
        held = [
            {"probe": probe, "layer": layer}
            for layer in layers or reversed(run.layers)
            for probe in probes or run.probes
            if probe in run.probes and layer in run.layers and run.steps_with(probe, layer)
        ]
        held.sort(key=lambda each: (each["layer"] != run.layer_name(), each["probe"] != run.probe_name()))
        return held if probes or layers else held[: max(1, _MOST_LAYERS // len(runs))]

    return [of(run) for run in runs]
