"""What a model is trained to do, and how its outputs are scored."""

from .base import CONFIDENCE, LOSS, MARGIN, PREDICTION, RIVAL, Task
from .labels import Labels, fitting_tasks, prepare_labels
from .logits import logit_blocks
from .registry import TASKS, has_own_loss, is_text, task_named, task_of
from .scoring import Score
from .single_label import class_logits

__all__ = [
    "CONFIDENCE",
    "LOSS",
    "MARGIN",
    "PREDICTION",
    "RIVAL",
    "TASKS",
    "Labels",
    "Score",
    "Task",
    "class_logits",
    "fitting_tasks",
    "has_own_loss",
    "is_text",
    "logit_blocks",
    "prepare_labels",
    "task_named",
    "task_of",
]
