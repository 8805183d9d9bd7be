"""Reads the probes that the user gave, with their roles and whatever else was asked for them."""

import logging
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..store import Role, checked_name
from ..store.series import assign_roles
from .options import DEFAULT_MAX_SAMPLES, CaptureOptions
from .probes.annotations import Annotator, for_each_probe
from .probes.datasets import named_probes
from .probes.held import HeldProbe

logger = logging.getLogger("penult")


class GivenProbe(NamedTuple):
    held: HeldProbe
    role: Role
    role_assumed: bool
    whole: HeldProbe | None  # all of its data, if that is to be scored
    annotator: Annotator | None


def read_probes(probes: Any, options: CaptureOptions) -> dict[str, GivenProbe]:
    sources, unnamed = named_probes(probes)
    given_roles, score_all = options.get("roles") or {}, options.get("score_all") or ()
    scored_whole = sources if score_all is True else [score_all] if isinstance(score_all, str) else score_all
    for option, names in (("roles", given_roles), ("score_all", scored_whole)):
        if unknown := set(names) - sources.keys():
            raise InputError(f"{option} names {min(unknown)!r}, but the probes are {', '.join(map(repr, sources))}.")
    roles = assign_roles([checked_name(name, "probe") for name in sources], given_roles)
    previews = for_each_probe("previews", options.get("previews"), sources)
    metadata = for_each_probe("metadata", options.get("metadata"), sources)
    max_samples, seed = options.get("max_samples", DEFAULT_MAX_SAMPLES), options.get("seed", 0)

    given = {}
    for name, data in sources.items():
        role, assumed = roles[name]
        if assumed := assumed or (unnamed and not given_roles):
            logger.info("Probe %r is taken to be %s data: if it is not, name it train, val or test.", name, role)
        held = HeldProbe(name, data, max_samples, seed)
        whole, annotator = held.whole(data, max_samples, seed) if name in scored_whole else None, None
        if name in previews or name in metadata:
            annotator = Annotator(whole or held, previews.get(name), metadata.get(name), options.get("tokenizer"))
        given[name] = GivenProbe(held, role, assumed, whole, annotator)
    return given
