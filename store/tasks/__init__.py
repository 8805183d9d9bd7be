"""What a model is trained to do, and how its outputs are scored."""

from .labels import CLASS_TASKS, Labels, prepare_labels
from .scoring import Score, default_loss

__all__ = ["CLASS_TASKS", "Labels", "Score", "default_loss", "prepare_labels"]
