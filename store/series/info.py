"""What is known about a series, and whether its logged or its computed values count."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..format.schema import Origin, Probe, Role
from .kinds import KINDS, Direction, score_from_name
from .roles import role_from_name

Values = Mapping[int, float]

# A probe is a sample, so its score may miss the whole set's by about three standard errors. Rounding and
# mixed precision account for a little more than nothing.
_STANDARD_ERRORS, _LEAST_TOLERANCE = 3, 0.05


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
        rows = rows or (probes[probe].rows if probe in probes else None)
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


def used_origin(name: str, origins: Mapping[Origin, Values], probes: Mapping[str, Probe]) -> Origin | None:
    """Which of the values under one name count. None if no value is left."""
    logged, computed = origins.get("logged"), origins.get("computed")
    if not logged or not computed:
        return "logged" if logged else "computed" if computed else None
    probe = probes.get(name.rpartition("_")[0])
    return "computed" if why_not_logged(logged, computed, probe.rows if probe else None) else "logged"


def why_not_logged(logged: Values, computed: Values, rows: int | None) -> str | None:
    """None where a logged series may stand for one that was computed on so many rows: it covers it, and agrees.

    The logged one usually rests on more rows, but only the computed one is sure to measure the stored weights.
    """
    # No framework evaluates the untrained model unasked.
    steps = [step for step, value in computed.items() if math.isfinite(value) and (step or step in logged)]
    if missing := sum(step not in logged for step in steps):
        return f"lacks {missing:,} of the {len(steps):,} steps"
    if not steps:
        return "lacks the computed step"
    tolerance = max(_LEAST_TOLERANCE, _STANDARD_ERRORS / math.sqrt(rows) if rows else 0)
    typical = sorted(abs(computed[step]) for step in steps)[len(steps) // 2]
    for scale in (1, 100):  # an accuracy may be logged in per cent
        limits = ((logged[step] / scale - computed[step], max(abs(computed[step]), typical)) for step in steps)
        if all(abs(difference) <= tolerance * size for difference, size in limits):
            return None
    return "differs from it"
