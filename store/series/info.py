"""What is known about a series, and whether its logged or its computed values count."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, get_args

from msgspec.structs import replace

from ...common.errors import InputError
from ...common.wording import listed
from ..format.schema import MAX_STEP, Declaration, Origin, Probe, Role
from .kinds import KINDS, Direction, score_from_name
from .roles import checked_role, role_from_name

Values = Mapping[int, float]

# A probe is a sample, so its score may miss the whole set's by three standard errors. Over the root of the row count,
# that is about this share of a loss, or at most this much of an accuracy.
_LOSS_ERROR, _ACCURACY_ERROR = 3, 1.5
_FEWEST_ROWS, _MOST_ROWS = 100, 3600  # more than 30% is never agreement, and 5% may be another precision's doing


class SeriesInfo(NamedTuple):
    """What was declared about a series or, failing that, what its name says."""

    role: Role | None
    origin: Origin  # the one that is used
    has_both_origins: bool
    source: str | None  # the log file that it came from
    kind: str | None  # "loss", "accuracy", "f1", ...; None for what is no known score
    direction: Direction | None  # which is better
    rows: int | None  # that each value was measured on
    monitored: bool  # the framework chose its own best checkpoint by it
    probe: str | None  # on which it was computed, also where the logged values are used
    is_whole: bool  # not a part or a variant of the score, as `val/kl_loss` is


def describe_series(
    name: str,
    origins: Mapping[Origin, Values],
    probes: Mapping[str, Probe],
    *,
    source: str | None = None,
    role: Role | None = None,
    kind: str | None = None,
    direction: Direction | None = None,
    rows: int | None = None,
    monitored: bool | None = None,
    probe: str | None = None,
) -> SeriesInfo | None:
    """The keywords are what the run declares. None if no value is left."""
    if not (origin := used_origin(name, origins, probes)):
        return None
    is_whole = kind is not None
    if origins.get("computed"):
        # Penult names these itself, as PROBE_KIND, and a probe may be called anything.
        prefix, _, suffix = name.rpartition("_")
        probe = probe or (prefix if prefix in probes else None)
        kind, is_whole = kind or (suffix if suffix in KINDS else None), True
        if probe and probe in probes and (not rows or origin == "computed"):  # a log may have declared its own rows
            rows = min(rows or probes[probe].rows, probes[probe].scored.rows)
    if not kind and (score := score_from_name(name)):
        kind, is_whole = score
    return SeriesInfo(
        role or role_from_name(name),
        origin,
        bool(origins.get("logged") and origins.get("computed")),
        source if origin == "logged" else None,
        kind,
        direction or (KINDS[kind].direction if kind in KINDS else None),
        rows,
        bool(monitored),
        probe,
        is_whole,
    )


def checked_declarations(
    declared: Mapping[str, Declaration] | None, roles: Mapping[str, str] | None, names: Collection[str]
) -> dict[str, Declaration]:
    """What a user says about some of the series with these `names`."""
    told = dict(declared or {})
    for name, role in (roles or {}).items():
        told[name] = replace(told.get(name, Declaration()), role=checked_role(role))
    for name, facts in told.items():
        if name not in names:
            raise InputError(f"The run or its log has no series {name!r}, only {listed(dict.fromkeys(names), 20)}.")
        if facts.role is not None:
            checked_role(facts.role)
        if facts.kind not in (None, *KINDS):
            raise InputError(f"{facts.kind!r} is no known kind: use one of {', '.join(KINDS)}, or give a direction.")
        if facts.direction not in (None, *get_args(Direction)):
            raise InputError(
                f"The direction of {name!r} says which is better: lower or higher, not {facts.direction!r}."
            )
        if facts.rows is not None and (type(facts.rows) is not int or not 1 <= facts.rows <= MAX_STEP):
            raise InputError(f"The rows of {name!r} must be a whole number from 1 up, not {facts.rows!r}.")
    return told


def used_origin(name: str, origins: Mapping[Origin, Values], probes: Mapping[str, Probe]) -> Origin | None:
    """Which of the values under one name count. None if no value is left."""
    logged, computed = origins.get("logged"), origins.get("computed")
    if not logged or not computed:
        return "logged" if logged else "computed" if computed else None
    probe, _, kind = name.rpartition("_")
    objection = why_not_logged(logged, computed, kind, probes[probe].rows if probe in probes else None)
    return "computed" if objection else "logged"


def why_not_logged(logged: Values, computed: Values, kind: str | None, rows: int | None) -> str | None:
    """None where a logged series may stand for one that was computed on so many rows: it covers it, and agrees.

    The logged one usually rests on more rows, but only the computed one is sure to measure the stored weights.
    """
    # No framework evaluates the untrained model unasked.
    steps = [step for step, value in computed.items() if math.isfinite(value) and (step or step in logged)]
    if missing := sum(step not in logged for step in steps):
        return f"lacks {missing:,} of the {len(steps):,} steps"
    if not steps:
        return "lacks the computed step"
    root = math.sqrt(min(max(rows or _MOST_ROWS, _FEWEST_ROWS), _MOST_ROWS))
    if kind == "accuracy":
        scale = 100 if max(logged[step] for step in steps) > 1 else 1  # it may be logged in per cent
        agrees = all(abs(logged[step] / scale - computed[step]) <= _ACCURACY_ERROR / root for step in steps)
    else:
        typical = sorted(abs(computed[step]) for step in steps)[len(steps) // 2]
        sizes = ((abs(logged[step] - computed[step]), max(abs(computed[step]), typical)) for step in steps)
        agrees = all(difference <= _LOSS_ERROR / root * size for difference, size in sizes)
    return None if agrees else "differs from it"
