"""What a series of scalars means: which data it describes, what it measures, and which way is better."""

from .info import SeriesInfo, checked_declarations, describe_series, used_origin, why_not_logged
from .kinds import KINDS, Direction, score_from_name
from .roles import assign_roles, role_from_name

__all__ = [
    "KINDS",
    "Direction",
    "SeriesInfo",
    "assign_roles",
    "checked_declarations",
    "describe_series",
    "role_from_name",
    "score_from_name",
    "used_origin",
    "why_not_logged",
]
