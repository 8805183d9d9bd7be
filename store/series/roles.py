"""Tells from a probe's or a series' name which data it describes."""

from collections.abc import Iterable, Mapping
from typing import get_args

from ...common.errors import InputError
from ...common.step_names import words_of
from ..format.schema import Role

# In order of caution: `test_eval_loss` must count as test data.
_WORDS: dict[Role, set[str]] = {
    "test": {"test", "testing", "testset"},
    "perturbed": {"perturbed"},
    "validation": {"val", "valid", "validation", "valset", "dev", "eval", "evaluation"},
    "train": {"train", "training", "trainset"},
}


def role_from_name(name: str) -> Role | None:
    words = {word for word in words_of(name) if not word.isdigit()}
    if words - {"loss", "accuracy"} == {"train", "eval"}:
        return "train"  # the training set in evaluation mode
    for role, marks in _WORDS.items():
        if words & marks:
            return role
    # Frameworks log the training loss under these bare names.
    return "train" if words and words - {"epoch", "step"} in ({"loss"}, {"accuracy"}, {"acc"}) else None


def checked_role(role: str) -> Role:
    for known in get_args(Role):
        if role == known:
            return known
    raise InputError(f"{role!r} is not a role: use one of {', '.join(get_args(Role))}.")


def assign_roles(names: Iterable[str], told: Mapping[str, str] | None = None) -> dict[str, tuple[Role, bool]]:
    """Each probe's role, and whether it was only assumed.

    A lone probe with no telling name is train. One among others is test, so that no choice rests on it.
    """
    names, told = list(names), told or {}
    roles: dict[str, tuple[Role, bool]] = {}
    for name in names:
        role = checked_role(told[name]) if name in told else role_from_name(name)
        roles[name] = (role, False) if role else ("train" if len(names) == 1 else "test", True)
    return roles
