"""The tasks by name. A new one is a module, and an entry in `TASKS`."""

from ...common.errors import InputError
from ..format.schema import Probe
from .base import Task
from .multi_label import MultiLabel
from .next_token import NextToken
from .no_task import NoTask
from .regression import Regression
from .single_label import SingleLabel

TASKS = {task.name: task for task in (SingleLabel(), MultiLabel(), Regression(), NextToken(), NoTask())}


def task_named(name: str) -> Task:
    """The task of this name, as in `task_named("regression")`."""
    if name not in TASKS:
        raise InputError(f"{name!r} is not a task: use one of {', '.join(TASKS)}.")
    return TASKS[name]


def task_of(probe: Probe) -> Task:
    """A stored probe's task, as in `task_of(run.probes["test"])`. A probe without labels has the task "none"."""
    return task_named(probe.task or NoTask.name)


def is_text(probe: Probe) -> bool:
    """Whether a probe's rows are parts of their samples, such as tokens, so that together they can rebuild one.

    A run does not say whether a position is a token or a pixel, so both count.
    """
    return probe.positions is not None or task_of(probe).predicts_tokens


def has_own_loss(probe: Probe) -> bool:
    """Whether a probe's computed loss is its task's own, and so the mean of its rows' losses."""
    task = task_of(probe)
    return task.has_loss and probe.loss in (None, task.loss_name(1), task.loss_name(2))
