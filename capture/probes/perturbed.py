"""Perturbed copies of a probe's samples, which are the same at every step."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from ...common.errors import InputError
from ...store import sample_rows
from ..model.inputs import Feeder
from ..model.isolation import seeded
from .datasets import Chunk
from .held import ProbeSamples, chunk_bytes, joined
from .perturbations import PERTURBED_ROWS, Perturb, Perturbation, perturbations

# Fixed, so that the batch size does not change which random numbers a sample gets.
_BLOCK_SAMPLES = 256
# A larger copy is made anew at each step: beside a model that takes such inputs, that costs little.
_KEPT_BYTES = 2**25
_EXAMPLE_VALUES = 2**24


def perturbed_copies(
    probe: ProbeSamples, feeder: Feeder, perturb: Perturb, image_shape: Sequence[int] | None, seed: int
) -> list["PerturbedCopy"]:
    inputs = [feeder.main_input(chunk.batch) if chunk.divisible else None for chunk in probe.chunks()]
    tensors = [each for each in inputs if each is not None]
    is_whole = len(tensors) == len(inputs)
    with seeded(seed):
        functions = perturbations(
            perturb, _examples(tensors, seed) if is_whole and perturb is True else None, image_shape
        )
    if functions and not is_whole:
        raise InputError(f"perturb needs probe {probe.name!r} to hold tensors with one row for each sample.")
    return [PerturbedCopy(name, probe, feeder, function, seed) for name, function in functions.items()]


def _examples(inputs: list[torch.Tensor], seed: int) -> torch.Tensor | None:
    """A sample from all over the probe, which may be sorted by class. None if the inputs differ in shape."""
    if len({each.shape[1:] for each in inputs}) > 1:
        return None
    sizes = [len(each) for each in inputs]
    count = int(np.clip(_EXAMPLE_VALUES // max(1, inputs[0][0].numel()), 2, PERTURBED_ROWS))
    wanted = torch.zeros(sum(sizes), dtype=torch.bool, device="cpu")
    wanted[sample_rows(len(wanted), count, seed)] = True
    return torch.cat([each[mask] for each, mask in zip(inputs, wanted.split(sizes), strict=True)])


class PerturbedCopy(ProbeSamples):
    def __init__(self, name: str, probe: ProbeSamples, feeder: Feeder, function: Perturbation, seed: int) -> None:
        self.name = name
        self._probe, self._feeder, self._function, self._seed = probe, feeder, function, seed
        self._chosen = sample_rows(len(probe.sample_ids), PERTURBED_ROWS, seed)
        self.sample_ids = probe.sample_ids[self._chosen]
        size = sum(map(chunk_bytes, probe.chunks())) * len(self._chosen) / len(probe.sample_ids)
        self._kept = list(joined(self._blocks())) if size <= _KEPT_BYTES else None

    def chunks(self) -> Iterable[Chunk]:
        return self._kept or self._blocks()

    def _blocks(self) -> Iterator[Chunk]:
        start = 0
        for chunk in self._probe.chunks():
            low, high = np.searchsorted(self._chosen, (start, start + chunk.samples))
            for first in range(low, high, _BLOCK_SAMPLES):
                block = chunk.take(self._chosen[first : min(high, first + _BLOCK_SAMPLES)] - start)
                with seeded(self._seed + first, owners=[self._function]):
                    changed = self._function(self._feeder.main_input(block.batch))
                if not isinstance(changed, torch.Tensor | np.ndarray) or changed.shape[:1] != (block.samples,):
                    raise InputError(f"The function for {self.name!r} must return a tensor with a row for each input.")
                yield Chunk(
                    self._feeder.with_main_input(block.batch, torch.as_tensor(changed, device="cpu")), block.samples
                )
            start += chunk.samples
