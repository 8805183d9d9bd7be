"""How well a layer's features predict the labels, which stands in for a loss where the model is an encoder."""

from typing import Annotated

from msgspec import Meta

from .... import analyze
from ....store import Run
from ....store.tasks import task_of
from ..parameters import Probe, text
from ..plain import Data, Progress, table_data
from ..registry import view
from ..samples.table import has_classes
from ..steps import MAX_STEPS, spaced, thinning_note

_STEPS_IN_REPORT = 20


def is_encoder(run: Run) -> bool:
    """Whether the default probe has classes, against which the model's outputs are not scored."""
    probe = run.probe_name() if run.probes else None
    return probe is not None and not task_of(run.probes[probe]).has_loss and has_classes(run, probe)


@view(
    is_table=True,
    is_totals=True,
    in_report=lambda scope: [{"most_steps": _STEPS_IN_REPORT}] * (scope.has_audits and is_encoder(scope.run)),
)
def transfer(
    run: Run,
    progress: Progress,
    probe: Probe = None,
    held_out: Annotated[str | None, text("By default the validation probe, else the test one, else folds.")] = None,
    folds: Annotated[int | None, Meta(description="Cross-validate on `probe` alone.", ge=2, le=100)] = None,
    layer: Annotated[list[str] | None, Meta(description="Repeat it for each. By default all.")] = None,
    most_steps: Annotated[int, Meta(description="Beyond this, evenly spaced ones.", ge=2)] = MAX_STEPS,
) -> Data:
    """The accuracy of nearest neighbours and of a linear probe, for each step and layer."""
    steps = spaced(run.steps, most_steps)
    table = analyze.transfer(
        run,
        probe=probe,
        held_out=held_out,
        folds=folds,
        layers=layer,
        steps=steps,
        skip_damaged=True,
        progress=progress,
    )
    about = {"scored_rows": table.attrs["rows"], "notes": [*table.attrs["notes"], *thinning_note(steps, run.steps)]}
    return table_data(table) | about
