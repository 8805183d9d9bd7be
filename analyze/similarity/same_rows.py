"""Whether two probes hold the same samples in the same order, as far as the runs can tell."""

import numpy as np

from ...common.errors import InputError
from ..measure.classes import read_classes
from ..measure.probe_layer import ProbeLayer


def require_same_rows(left: ProbeLayer, right: ProbeLayer) -> bool:
    """Refuses probes that are known to differ. Returns whether anything stored shows that they match."""
    first, second = left.run.probes[left.probe], right.run.probes[right.probe]
    if first is second or (first.fingerprint and first.fingerprint == second.fingerprint):
        return True
    if difference := _difference(left, right):
        raise InputError(
            f"CKA compares the same samples, but probe {left.probe!r} of {left.run.name} and probe {right.probe!r} of "
            f"{right.run.name} {difference}: record both on the same data, with the same max_samples and seed."
        )
    return bool(first.labels and left.run.labels_digest(left.probe) == right.run.labels_digest(right.probe))


def _difference(left: ProbeLayer, right: ProbeLayer) -> str | None:
    first, second = left.run.probes[left.probe], right.run.probes[right.probe]
    if first.rows != second.rows:
        return f"have {first.rows:,} and {second.rows:,} rows"
    if first.sample_ids and second.sample_ids:
        ids = [side.run.sample_ids(side.probe) for side in (left, right)]
        positions = [np.asarray(side.run.positions(side.probe)) for side in (left, right)]
        if not np.array_equal(ids[0], ids[1]) or not np.array_equal(positions[0], positions[1]):
            return "have different sample ids"
    one, two = (read_classes(side.run, side.probe, None) for side in (left, right))
    if isinstance(one, str) or isinstance(two, str) or first.class_names != second.class_names:
        return None
    known = (one.of_row >= 0) & (two.of_row >= 0)
    comparable = np.array_equal(one.numbers, two.numbers) and known.any()
    return "have unrelated labels" if comparable and _agree_by_chance(one.of_row[known], two.of_row[known]) else None


def _agree_by_chance(one: np.ndarray, two: np.ndarray) -> bool:
    """Labels may differ where some were corrupted on purpose, but those of unrelated rows agree only by chance."""
    classes = max(one.max(), two.max()) + 1
    chance = np.bincount(one, minlength=classes) @ np.bincount(two, minlength=classes) / len(one) ** 2
    return bool(np.mean(one == two) < min(1, chance + 3 * np.sqrt(chance * (1 - chance) / len(one))))
