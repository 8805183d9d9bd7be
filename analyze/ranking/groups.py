"""Which runs can be ranked against each other, and by which measure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...common.wording import listed
from .buckets import share_samples
from .standing import RunScore

Group = dict[str, RunScore]  # by run, all of one measure

_MOST_TRIED = 20  # of the largest groups, or an archive of unrelated runs would compare every pair
_MISSING = "is missing"
_DIFFERENCES = {
    "in_percent": "seems to be in another unit (percent against a share)",
    "definition": "is defined otherwise",
    "network": "depends on the network's scale or width",
}


def _difference(one: RunScore, other: RunScore) -> str | None:
    """What is known to keep two values of one measure from being compared."""
    for fact, words in _DIFFERENCES.items():
        if len({getattr(one, fact), getattr(other, fact)} - {None}) > 1:
            return words
    if one.samples and other.samples and one.samples != other.samples and not share_samples(one.samples, other.samples):
        return "is measured on other samples or labels"
    return None


def _alike(scores: Group) -> list[Group]:
    """A run of which less is known joins the largest group that it may belong to."""
    same: dict[tuple[object, ...], Group] = defaultdict(dict)
    for name, score in scores.items():
        same[() if score.is_named else (score.samples, *(getattr(score, fact) for fact in _DIFFERENCES))][name] = score
    groups: list[Group] = []
    for facts in sorted(same, key=lambda facts: (facts.count(None), -len(same[facts]))):
        fitting = (group for group in groups[:_MOST_TRIED] if not _difference(_first(group), _first(same[facts])))
        if home := max(fitting, key=len, default=None):
            home |= same[facts]
        else:
            groups.append(same[facts])
    return groups


def _first(group: Group) -> RunScore:
    return next(iter(group.values()))


def _has_held_out(scores: Sequence[RunScore]) -> bool:
    return any(score.is_held_out for score in scores)


def comparable_groups(scores: Mapping[str, Sequence[RunScore]]) -> list[Group]:
    """Held-out scores go before training data, and then the measure that ranks the most runs.

    A run that can be compared with no other is in no group, unless it is the only one.
    """

    def merit(group: Group) -> tuple[bool, int, int]:
        return _first(group).is_held_out, len(group), -sum(scores[name].index(score) for name, score in group.items())

    groups: list[Group] = []
    left = list(scores)
    while True:
        by_measure: dict[tuple[str, bool], Group] = defaultdict(dict)
        # Training data must not rank runs whose held-out scores have shown them to be unlike.
        may_fall_back = sum(map(_has_held_out, (scores[name] for name in left))) < 2
        for name in left:
            for score in scores[name]:
                if score.is_held_out or may_fall_back or not _has_held_out(scores[name]):
                    by_measure[score.measure, score.lower_is_better][name] = score
        found = [group for each in by_measure.values() for group in _alike(each) if len(group) >= min(2, len(scores))]
        if not found:
            return groups
        groups.append(max(found, key=merit))
        left = [name for name in left if name not in groups[-1]]


def why_apart(scores: Mapping[str, Sequence[RunScore]], groups: Sequence[Group]) -> Iterator[str]:
    """Notes on the runs that are not in the first group, and on doubts about those that are."""
    main = groups[0] if groups else next(({name: each[0]} for name, each in scores.items() if each), None)
    if main is None:
        return
    reference, reasons = _first(main), defaultdict(list)
    measure = reference.measure
    for name, candidates in scores.items():
        own = next((score for score in candidates if score.measure == measure), None)
        if difference := _difference(reference, own) if own else _MISSING:
            reasons[difference].append(name)
    for difference, names in reasons.items():
        if reference.is_named:
            yield f"The order may mean little: in {listed(names)}, {measure} {difference}."
            continue
        remedy = "--using train ranks them" if difference == _MISSING else "--maximize or --minimize ranks them"
        text = f"Not compared with {listed(main, 3)}: {listed(names)}, where {measure} {difference}."
        yield f"{text} {remedy} all the same." if reference.is_held_out else text
    if not reference.is_held_out and (validated := [name for name in main if _has_held_out(scores[name])]):
        yield f"Training data ranks the runs, since only {listed(validated)} has a validation score."
    if len({score.inputs for score in main.values()} - {None}) > 1:
        yield f"The inputs behind {measure} differ between the runs, in their preparation or in some of the samples."
