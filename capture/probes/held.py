"""A probe's samples, decoded once and held, so that every step sees the same inputs in the same rows."""

import copy
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
import torch
import xxhash

from ...common.errors import InputError
from ...store import StorageError
from ..model.isolation import seeded
from ..model.nested import KeyPath, leaves, map_leaves
from ..model.weights import tensor_bytes
from .collating import UNFILLED
from .datasets import Chunk, Origin, choose_samples

LARGEST_BATCH = 1024
# What a probe holds beyond this goes to a temporary file.
MEMORY_BYTES = 2**29
# Chunks are joined up to this size, so that most batches are slices of one chunk and need no copy.
_JOINED_BYTES = 2**26


class ProbeSamples(ABC):
    """A probe's samples, or a perturbed copy of them."""

    name: str
    sample_ids: np.ndarray

    @abstractmethod
    def chunks(self) -> Iterable[Chunk]: ...

    def batches(self, size: int = LARGEST_BATCH) -> Iterator[Chunk]:
        """Views of the held samples, at most `size` at a time."""
        for chunk in self.chunks():
            if chunk.samples <= size or not chunk.divisible:
                yield chunk
            else:
                even = -(-chunk.samples // -(-chunk.samples // size))
                yield from (chunk.take(slice(start, start + even)) for start in range(0, chunk.samples, even))


class HeldProbe(ProbeSamples):
    def __init__(self, name: str, data: Any, max_samples: int | None, seed: int) -> None:
        self.name = name
        self._digests: dict[KeyPath, Any] = {}
        self._held_bytes = 0
        try:
            with seeded(seed, owners=[data]), torch.inference_mode(False), tempfile.TemporaryFile() as file:
                chunks, origin = choose_samples(data, max_samples, seed)
                self._chunks = _mapped([self._hold(chunk, file) for chunk in joined(chunks)], file)
        except InputError as error:
            if str(error).endswith("."):  # a whole sentence, from the data set itself
                raise
            raise InputError(f"Probe {name!r} cannot be read: {error}.") from None
        self.samples = sum(chunk.samples for chunk in self._chunks)
        if not self.samples:
            raise InputError(f"Probe {name!r} has no samples: give data that is not empty.")
        self.origin = origin or Origin(numbers := np.arange(self.samples), numbers, numbers)
        self.sample_ids = self.origin.sample_ids
        self.fingerprint = xxhash.xxh3_64_hexdigest(b"".join(digest.digest() for digest in self._digests.values()))
        texts = [chunk.batch for chunk in self._chunks if _is_text(chunk.batch)]
        self.was_padded = any((batch["input_ids"] == UNFILLED).any() for batch in texts)  # by us
        padding = (batch["input_ids"][batch["attention_mask"] == 0] for batch in texts if _has_mask(batch))
        self.padding_token = next((int(tokens[0]) for tokens in padding if len(tokens)), None)
        self._is_filled = not self.was_padded

    def whole(self, data: Any, max_samples: int | None, seed: int) -> "HeldProbe":
        """Every sample of the data that this probe was chosen from."""
        if self.samples == self.origin.drawn_from or self.samples < (max_samples or np.inf):
            return self
        if self.origin.drawn_from is None:
            raise InputError(f"score_all needs a data set with a length, and probe {self.name!r} is a stream.")
        size, folder = self._held_bytes / self.samples * self.origin.drawn_from, tempfile.gettempdir()
        if size - MEMORY_BYTES > shutil.disk_usage(folder).free:
            raise StorageError(
                f"score_all holds all the data of probe {self.name!r} decoded, and its {size / 1e9:.3g} GB do not fit "
                f"in {folder}: give less data, or point TMPDIR at a larger disk."
            )
        return HeldProbe(self.name, data, None, seed)

    def fill_padding(self, token: int) -> None:
        """Put the model's padding token where the samples were padded, and give them a mask if they have none."""
        if not self._is_filled:
            for batch, _ in self._chunks:
                is_padding = batch["input_ids"] == UNFILLED
                batch.setdefault("attention_mask", (~is_padding).long())
                batch["input_ids"].masked_fill_(is_padding, token)
            self.padding_token, self._is_filled = token, True

    def _hold(self, chunk: Chunk, file: IO[bytes]) -> Chunk:
        for path, leaf in leaves(chunk.batch):
            if isinstance(leaf, torch.Tensor | np.ndarray):
                content = tensor_bytes(leaf) if torch.is_tensor(leaf) else "".join(map(ascii, leaf.tolist())).encode()
                self._digests.setdefault(path, xxhash.xxh3_64()).update(content)
        self._held_bytes += chunk_bytes(chunk)
        if self._held_bytes <= MEMORY_BYTES:
            return chunk
        return Chunk(map_leaves(lambda leaf: self._spill(leaf, file), chunk.batch), chunk.samples)

    def _spill(self, leaf: Any, file: IO[bytes]) -> Any:
        if not isinstance(leaf, torch.Tensor) or not leaf.nbytes:
            return leaf
        try:
            start = -(-file.seek(0, 2) // 64) * 64  # aligned for any dtype
            file.seek(start)
            file.write(tensor_bytes(leaf))
            file.flush()
        except OSError as error:
            raise StorageError(
                f"Probe {self.name!r} does not fit in {tempfile.gettempdir()} ({error.strerror}): "
                "lower max_samples, or point TMPDIR at a larger disk."
            ) from error
        return _Spilled(start, torch.empty_like(leaf, device="meta"))

    def subset(self, wanted: np.ndarray) -> "HeldProbe":
        """Without the samples that the mask leaves out, as far as their batches can be cut."""
        masks = np.split(wanted.copy(), np.cumsum([chunk.samples for chunk in self._chunks])[:-1])
        kept = []
        for chunk, mask in zip(self._chunks, masks, strict=True):
            if mask.any() and chunk.divisible:
                kept.append(chunk.take(mask))
            elif mask.any():
                kept.append(chunk)
                mask[:] = True
        probe = copy.copy(self)
        probe._chunks, probe.sample_ids = kept, self.sample_ids[np.concatenate(masks)]
        probe.samples = len(probe.sample_ids)
        return probe

    def chunks(self) -> Iterable[Chunk]:
        return self._chunks


def _is_text(batch: Any) -> bool:
    return isinstance(batch, Mapping) and torch.is_tensor(batch.get("input_ids"))


def _has_mask(batch: Mapping[str, Any]) -> bool:
    return getattr(batch.get("attention_mask"), "shape", None) == batch["input_ids"].shape


class _Spilled:
    """Stands for a tensor in the temporary file. It is no tuple, which `map_leaves` would look into."""

    def __init__(self, start: int, like: torch.Tensor) -> None:
        self.start, self.like = start, like


def _mapped(chunks: list[Chunk], file: IO[bytes]) -> list[Chunk]:
    """One mapping serves all, since each would keep a file descriptor."""
    if not file.tell():
        return chunks
    stored = torch.from_numpy(np.memmap(file, np.uint8, "r+"))

    def view(leaf: Any) -> Any:
        if not isinstance(leaf, _Spilled):
            return leaf
        return stored[leaf.start : leaf.start + leaf.like.nbytes].view(leaf.like.dtype).view(leaf.like.shape)

    return [Chunk(map_leaves(view, chunk.batch), chunk.samples) for chunk in chunks]


def chunk_bytes(chunk: Chunk) -> int:
    return sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(chunk.batch))


def joined(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Neighbours of the same shapes become one."""
    group: list[Chunk] = []
    group_layout = None
    for chunk in chunks:
        layout = chunk.divisible and [(path, leaf.shape[1:], leaf.dtype) for path, leaf in leaves(chunk.batch)]
        if group and (not layout or layout != group_layout or (len(group) + 1) * chunk_bytes(group[0]) > _JOINED_BYTES):
            yield _concatenated(group)
            group = []
        group.append(chunk)
        group_layout = layout
    if group:
        yield _concatenated(group)


def _concatenated(group: list[Chunk]) -> Chunk:
    def join(*parts: Any) -> Any:
        return torch.cat(parts) if isinstance(parts[0], torch.Tensor) else np.concatenate(parts)

    if len(group) == 1:
        return group[0]
    return Chunk(map_leaves(join, *(chunk.batch for chunk in group)), sum(chunk.samples for chunk in group))
