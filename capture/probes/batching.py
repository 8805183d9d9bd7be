"""Cuts a probe into the batches that the model runs on."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...store import IGNORED_LABEL
from ..model.inputs import LABEL_KEYS
from .collating import filler
from .datasets import Chunk
from .held import ProbeSamples

_PIECE_SAMPLES = 256


@dataclass(frozen=True)
class InOrder:
    size: int

    def batches(self, probe: ProbeSamples, first: int | None = None) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Each batch with the numbers of its samples. `first` says that only so many samples may be wanted."""
        start = 0
        for chunk in probe.batches(self.size):
            yield chunk, np.arange(start, start := start + chunk.samples)


@dataclass(frozen=True)
class ByLength(InOrder):
    """Puts texts of like length together, and cuts off the padding that none of them needs."""

    most_tokens: float  # in a batch
    window: int  # how many samples are sorted together. Their rows wait in memory until all are done
    keys: frozenset[str]  # the parts of a batch that have a value for each token
    pad_token: int
    mixes_lengths: bool = True  # false for a model whose output depends on the padding

    def batches(self, probe: ProbeSamples, first: int | None = None) -> Iterator[tuple[Chunk, np.ndarray]]:
        window = min(self.window, first or self.window)
        pieces, start = probe.batches(min(window, _PIECE_SAMPLES)), 0
        while group := list(itertools.islice(pieces, -(-window // _PIECE_SAMPLES))):
            chunk = self._joined(group)
            lengths = self.lengths(chunk)
            for samples in self._cut(np.argsort(-lengths, kind="stable"), lengths):
                yield self.trimmed(chunk.take(samples), lengths[samples[0]]), start + samples
            start += chunk.samples

    def lengths(self, chunk: Chunk) -> np.ndarray:
        """Up to each sample's last position that is real or has a label."""
        needed = chunk.batch["attention_mask"] != 0
        for key in self.keys.intersection(LABEL_KEYS):
            needed |= chunk.batch[key] != IGNORED_LABEL
        return (needed.numpy() * np.arange(1, needed.shape[1] + 1)).max(axis=1, initial=1)

    def most_padded(self, probe: ProbeSamples, among: np.ndarray) -> Chunk | None:
        """Of the samples that the mask `among` marks. None if none of them is padded."""
        best, most, start = None, 0, 0
        for chunk in probe.chunks():
            padding = chunk.batch["attention_mask"].shape[1] - self.lengths(chunk)
            padding *= among[start : (start := start + chunk.samples)]
            if padding.max() > most:
                best, most = chunk.take([padding.argmax()]), padding.max()
        return best

    def trimmed(self, chunk: Chunk, length: int) -> Chunk:
        batch = {key: part[:, :length].contiguous() if key in self.keys else part for key, part in chunk.batch.items()}
        return Chunk(batch, chunk.samples)

    def _cut(self, order: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
        while len(order):
            longest = lengths[order[0]]
            samples = order[: max(1, int(min(self.size, self.most_tokens / longest)))]
            # A batch ends where a tenth of the next sample would be padding.
            samples = samples[lengths[samples] >= (np.floor(0.9 * longest) if self.mixes_lengths else longest)]
            yield samples
            order = order[len(samples) :]

    def _joined(self, chunks: list[Chunk]) -> Chunk:
        def join(key: str, parts: list[Any]) -> Any:
            if not torch.is_tensor(parts[0]):
                return np.concatenate(parts)
            if parts[0].ndim == 2:
                width, value = max(part.shape[1] for part in parts), filler(key, self.pad_token)
                parts = [torch.nn.functional.pad(part, (0, width - part.shape[1]), value=value) for part in parts]
            return torch.cat(parts)

        batch = {key: join(key, [chunk.batch[key] for chunk in chunks]) for key in chunks[0].batch}
        return Chunk(batch, sum(chunk.samples for chunk in chunks))


def token_keys(probe: ProbeSamples, with_labels: bool) -> frozenset[str]:
    """The parts of a probe's batches that are as wide as their attention mask. Empty if it cannot be cut by length."""
    found: list[set[str]] = []
    for chunk in probe.chunks():
        batch = chunk.batch
        if not isinstance(batch, Mapping) or not chunk.divisible or not torch.is_tensor(batch.get("attention_mask")):
            return frozenset()
        if batch["attention_mask"].ndim != 2 or any(getattr(part, "ndim", 3) > 2 for part in batch.values()):
            return frozenset()
        found.append({key for key, part in batch.items() if part.shape == batch["attention_mask"].shape})
    keys = set.intersection(*found) - (set() if with_labels else set(LABEL_KEYS))
    return frozenset(key for key in keys if not key.startswith("decoder_"))
