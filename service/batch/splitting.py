"""Cuts what a run lacks into tasks. The cuts follow the data alone, so any number of workers gives the same result."""

from dataclasses import dataclass, field
from itertools import pairwise

from ...analyze.measure.api import MetricPlan
from ...analyze.measure.scan import StepScan
from ...store import Run

# However small, a step costs some milliseconds. But each task also looks through all of its run's steps.
_STEPS_A_TASK, _TASKS_FOR_SMALL_STEPS = 64, 256
# Blocks are larger than other tasks, since their sums must travel and be merged.
_TASKS_A_BLOCK = 4
_DATA_PER_BYTE_SENT = 16
_MOST_BYTES_MERGED = 2**30
_MOST_BLOCKS = 1024


@dataclass
class Piece:
    """Several whole steps, or one step in blocks of rows."""

    steps: list[int] = field(default_factory=list)
    metrics: set[str] = field(default_factory=set)
    blocks: list[slice] = field(default_factory=list)  # of the step's parts
    content: str = ""  # of the step in blocks, which every worker must see alike


def is_one_task(run: Run, task_bytes: int) -> bool:
    """Whether the run is so small that it need not be asked what it lacks."""
    sizes = (array.shape[0] * array.row_bytes for array in run.contents.arrays.values())
    return len(run.steps) <= _STEPS_A_TASK and sum(sizes) <= task_bytes


def split(plan: MetricPlan, task_bytes: int) -> list[Piece]:
    most_steps = max(_STEPS_A_TASK, len(plan.missing) // _TASKS_FOR_SMALL_STEPS)
    pieces: list[Piece] = []
    room = 0
    for step, lacking in plan.missing.items():
        scan, names = plan.scan(step), {metric.name for metric in lacking}
        size = scan.activations.nbytes
        if blocks := _blocks(scan, task_bytes):
            pieces.append(Piece([step], names, blocks, content_of(scan)))
            room = 0
            continue
        if size > room or len(pieces[-1].steps) == most_steps:
            pieces.append(Piece())
            room = task_bytes
        pieces[-1].steps.append(step)
        pieces[-1].metrics |= names
        room -= size
    return pieces


def content_of(scan: StepScan) -> str:
    return repr(scan.probe_layer.content(scan.step))


def _blocks(scan: StepScan, task_bytes: int) -> list[slice]:
    sent, parts = max(scan.totals_bytes, 1), len(scan.parts)
    block_bytes = max(_TASKS_A_BLOCK * task_bytes, _DATA_PER_BYTE_SENT * sent)
    count = min(scan.activations.nbytes // block_bytes, parts, _MOST_BYTES_MERGED // sent, _MOST_BLOCKS)
    return [slice(*ends) for ends in pairwise(parts * n // count for n in range(count + 1))] if count > 1 else []
