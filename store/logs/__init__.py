"""Training logs: finding them, reading them whole, and joining them to a run's steps."""

from .attaching import AttachedLog, attach_log, declare_series, remove_log
from .finding import find_log

__all__ = ["AttachedLog", "attach_log", "declare_series", "find_log", "remove_log"]
