"""One vector for each sample of a probe: its row of activations, or the mean of its tokens' rows."""

from collections.abc import Callable

import numpy as np

from ...common.errors import InputError
from ...store import HELD_OUT_ROLES, Run, group_rows
from ...store.tasks import is_text, task_of
from .scores import coverage_notes

_LEAST_VARIANCE = 0.01  # of the mean, so that whitening does not blow up rounding errors


class SampleVectors:
    def __init__(self, run: Run, probe: str, layer: str | None = None) -> None:
        self.run, self.probe, self.layer = run, probe, run.layer_name(layer)
        ids, self._has_sequences = run.sample_ids(probe), is_text(run.probes[probe])
        self.rows, self._sample_of_row = group_rows(ids if self._has_sequences else np.arange(len(ids)))
        self.sample_ids = ids[self.rows]
        self.steps = [step for step in run.steps_with(probe, layer) if run.is_finite(step, probe, layer)]
        self.notes = coverage_notes(run, probe, len(self.rows))

    def at(self, step: int, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What `reduce` makes of each row, averaged over a sample's rows. Only that is held."""
        activations = self.run.activations(step, self.probe, self.layer)
        blocks = (reduce(block.astype(np.float32, copy=False)) for block in activations.blocks())
        if not self._has_sequences:
            return np.concatenate(list(blocks))
        totals, start = None, 0
        for block in blocks:
            totals = np.zeros((len(self.rows), block.shape[1])) if totals is None else totals
            np.add.at(totals, self._sample_of_row[start : start + len(block)], block)
            start += len(block)
        assert totals is not None
        return (totals / np.bincount(self._sample_of_row)[:, None]).astype(np.float32)

    def vector(self, step: int, sample: int) -> np.ndarray:
        rows = self.run.activations(step, self.probe, self.layer)[np.flatnonzero(self._sample_of_row == sample)]
        return rows.mean(axis=0, dtype=np.float64).astype(np.float32)

    def distances(self, step: int, centre: np.ndarray) -> np.ndarray:
        """From each sample to a point."""
        if self._has_sequences:
            return np.linalg.norm(self.at(step, lambda rows: rows - centre), axis=1)
        return self.at(step, lambda rows: np.linalg.norm(rows - centre, axis=1))

    @property
    def labels(self) -> np.ndarray | None:
        """By sample, where each has one label."""
        return None if self._has_sequences else self.run.labels(self.probe)

    @property
    def classes(self) -> np.ndarray | None:
        labels = self.labels
        return None if labels is None else task_of(self.run.probes[self.probe]).classes(labels)


def real_probes(run: Run, layer: str | None = None) -> list[SampleVectors]:
    """The probes of real samples, training data first. A perturbed probe is a copy by design."""
    names = [name for role in ("train", *HELD_OUT_ROLES) for name, each in run.probes.items() if each.role == role]
    probes = [SampleVectors(run, name, layer) for name in names]
    if not (held := [each for each in probes if each.steps]):
        raise InputError(f"{run.name} has no step with finite activations to compare its samples by.")
    return held


def sketch(probes: list[SampleVectors], steps: list[int], width: int, whiten: bool = False) -> np.ndarray:
    """The probes' samples, end to end, with `width` columns for each step, in which distances are roughly kept.

    Each step is centred and given the same spread, so that none outweighs the others. `whiten` does the same for its
    directions, of which the largest tell classes apart and the smaller ones samples.
    """
    return np.hstack([_projected(probes, step, width, seed, whiten) for seed, step in enumerate(steps)])


def _projected(probes: list[SampleVectors], step: int, width: int, seed: int, whiten: bool) -> np.ndarray:
    first = probes[0].run.activations(step, probes[0].probe, probes[0].layer).chunk(0)
    # Taken off before the product, which in single precision would lose small differences to a large mean.
    centre, units = first.mean(axis=0, dtype=np.float64).astype(np.float32), first.shape[1]
    axes = np.linalg.qr(np.random.default_rng(seed).standard_normal((units, min(width, units))))[0].astype(np.float32)
    values = np.concatenate([each.at(step, lambda rows: (rows - centre) @ axes) for each in probes])
    values -= values.mean(axis=0, dtype=np.float64).astype(np.float32)
    if whiten and values.any():
        variances, axes = np.linalg.eigh((values.T @ values).astype(np.float64) / len(values))
        values = values @ (axes / np.sqrt(variances + _LEAST_VARIANCE * variances.mean())).astype(np.float32)
    values /= np.sqrt(np.vecdot(values, values).mean(dtype=np.float64)) or 1
    return values
