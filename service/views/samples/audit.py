"""The analyses of samples and classes, each as the table that its command prints."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from .... import analyze
from ....common.errors import InputError
from ....store import HELD_OUT_ROLES, MAX_STEP, Run
from ..parameters import Layer, Probe, text
from ..plain import Data, Progress, table_data
from ..registry import view
from ..report_scope import ReportScope
from .table import has_classes, is_scored

HeldOut = Annotated[str | None, text("By default a validation probe, else a test one, else the training probe.")]
KeptStep = Annotated[int | None, Meta(description="By default the step to keep.", ge=-MAX_STEP, le=MAX_STEP)]
OtherStep = Annotated[
    int | None,
    Meta(description="By default the last step of one run, or the best of the second.", ge=-MAX_STEP, le=MAX_STEP),
]


def _scored(scope: ReportScope) -> list[str]:
    return [probe for probe in scope.probes if scope.has_audits and is_scored(scope.run, probe)]


@view(is_table=True)
def audit(run: Run, progress: Progress, probe: Probe = None, step: KeptStep = None) -> Data:
    """The table of `penult samples`: how each sample fared, and how suspect its label is."""
    return table_data(analyze.samples(run, probe, step=step, progress=progress))


# Shuffled tokens belong to no sample, and their copies would group them again.
@view(is_table=True, in_report=lambda scope: [{}] * (scope.has_audits and not scope.run.hidden_texts))
def duplicates(run: Run, progress: Progress, layer: Layer = None) -> Data:
    """Samples that are copies of each other, and the held-out scores without the `leaks`."""
    return table_data(analyze.duplicates(run, layer=layer, progress=progress))


@view(is_table=True)
def neighbours(
    run: Run,
    progress: Progress,
    sample_id: Annotated[str, text("As `audit` gives it.")],
    step: KeptStep = None,
    probe: Annotated[str | None, text("The probe that holds it. By default the first that has this id.")] = None,
    layer: Layer = None,
    count: Annotated[int, Meta(description="How many neighbours.", ge=1, le=1_000)] = 10,
) -> Data:
    """The samples of every probe that are nearest to one of them, which comes first."""
    return table_data(analyze.neighbours(run, sample_id, step, probe=probe, layer=layer, count=count))


@view(is_table=True)
def classes(run: Run, progress: Progress, probe: HeldOut = None) -> Data:
    """The loss, recall and precision of each class at each step."""
    return table_data(analyze.classes(run, probe, progress=progress))


@view(
    is_table=True, in_report=lambda scope: [{"probe": each} for each in _scored(scope) if has_classes(scope.run, each)]
)
def class_summary(run: Run, progress: Progress, probe: HeldOut = None, step: KeptStep = None) -> Data:
    """A row for each class at one step, the worst first."""
    return table_data(analyze.class_summary(run, probe, step=step, progress=progress))


@view(is_table=True)
def confusion(run: Run, progress: Progress, probe: HeldOut = None, step: KeptStep = None) -> Data:
    """The cells of the confusion matrix that are not empty."""
    matrix = analyze.confusion(run, step, probe=probe)
    cells = matrix.melt(ignore_index=False, value_name="rows").sort_index(kind="stable").query("rows > 0")
    return table_data(cells) | {str(name): value for name, value in matrix.attrs.items()}


def _slices_in_report(scope: ReportScope) -> list[Data]:
    return [{"probe": probe} for probe in _scored(scope) if scope.run.probes[probe].role in HELD_OUT_ROLES]


@view(is_table=True, in_report=_slices_in_report)
def slices(run: Run, progress: Progress, probe: HeldOut = None, step: KeptStep = None) -> Data:
    """Groups of samples whose loss is high beyond chance, each with its `sample_ids`."""
    return table_data(analyze.slices(run, probe, step=step, progress=progress))


@view(is_table=True)
def changes(
    runs: Sequence[Run], progress: Progress, probe: HeldOut = None, step: KeptStep = None, other_step: OtherStep = None
) -> Data:
    """The samples that were mended or broken between two steps of one run, or between two runs."""
    if len(runs) > 2:
        raise InputError(f"Changes lie between two runs, or within one, and not among {len(runs)}.")
    return table_data(analyze.changes(*runs, step=step, other_step=other_step, probe=probe))
