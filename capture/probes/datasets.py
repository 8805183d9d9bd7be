"""Chooses a probe's samples from the data as users hold it, and reads them as collated batches."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from ...common.errors import InputError
from ...store import DEFAULT_PROBE, sample_rows
from ..model.nested import leaves, map_leaves
from . import collating

# Fixed, so that a collate function pads alike whatever the batch size of the training.
_COLLATED_AT_A_TIME = 64
_SLICED_BYTES_AT_A_TIME = 2**25
_COLUMN_NAMES = {"input_ids", "pixel_values", "input_values", "input_features", "image", "label", "labels", "x", "y"}
_WHOLE_DATASET_SAMPLERS = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


class Chunk(NamedTuple):
    """A collated batch of any structure, and how many samples it holds."""

    batch: Any
    samples: int

    @property
    def divisible(self) -> bool:
        """Whether everything in the batch is an array with one row for each sample."""
        return all(_is_array(leaf) and leaf.shape[:1] == (self.samples,) for _, leaf in leaves(self.batch))

    def take(self, rows: Any) -> "Chunk":
        return Chunk(map_leaves(lambda leaf: leaf[rows], self.batch), len(np.arange(self.samples)[rows]))


class Origin(NamedTuple):
    """Where a probe's samples are in the data, and what the data says of them."""

    sample_ids: np.ndarray
    rows: np.ndarray  # in the data set beneath any `Subset`, to which `previews` and `metadata` belong
    given_rows: np.ndarray  # in the data as it was given
    given_count: int | None = None  # the length of that, which a stream does not have
    drawn_from: int | None = None  # how many there were to choose from
    class_names: Sequence[str] | None = None
    previews: Any = None
    metadata: Any = None


class Prepared(NamedTuple):
    """Data whose batches pass through a function of the training's before the model sees them."""

    source: Any
    prepare: Callable[[Any], Any]


def named_probes(probes: Any) -> tuple[dict[str, Any], bool]:
    """The data by probe name, and whether it came alone, without a name."""
    if isinstance(probes, Mapping) and not _COLUMN_NAMES.intersection(probes):
        if not probes:
            raise InputError("There is no probe to record: give data, as in probes={'train': train_set}.")
        return dict(probes), False
    return {DEFAULT_PROBE: probes}, True


def choose_samples(source: Any, max_samples: int | None, seed: int) -> tuple[Iterator[Chunk], Origin | None]:
    """A stream gives its first samples, and has no origin."""
    if isinstance(source, Prepared):
        chunks, origin = choose_samples(source.source, max_samples, seed)
        return (_chunk(source.prepare(batch), samples) for batch, samples in chunks), origin
    if _is_columns(source):
        rows = sample_rows(count := _column_length(source), max_samples, seed)
        return _sliced(source, rows), Origin(rows, rows, rows, count, count)
    dataset, collate, pool, at_a_time = source, None, None, _COLLATED_AT_A_TIME
    if isinstance(source, data.DataLoader):
        dataset, at_a_time = source.dataset, source.batch_size or at_a_time
        if source.batch_sampler is None:
            return _first_batches(map(source.collate_fn, _in_order(dataset)), max_samples), None
        collate = None if source.collate_fn is data.default_collate else source.collate_fn
        pool = None if _is_stream(dataset) else _sampled_indices(source.batch_sampler, dataset)
    if isinstance(dataset, str | bytes) or not (isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")):
        raise InputError(f"it must be a Dataset, a DataLoader or arrays (x, y), not {type(dataset).__name__}")
    if _is_stream(dataset) or _is_list_of_batches(source):
        if not isinstance(dataset, data.IterableDataset):
            return _first_batches(dataset, max_samples), None
        return _collated(_in_groups(itertools.islice(dataset, max_samples)), collate, at_a_time), None
    pool = np.arange(len(dataset)) if pool is None else pool
    given_count, given_rows = len(dataset), pool[sample_rows(len(pool), max_samples, seed)]
    dataset, rows = _through_subsets(dataset, given_rows)
    notes = (getattr(dataset, name, None) for name in ("previews", "metadata"))
    if type(dataset) is data.TensorDataset and collate is None:
        chunks = _sliced(dataset.tensors, rows)
    else:
        chunks = _collated((_fetch(dataset, group) for group in _in_groups(iter(rows.tolist()))), collate, at_a_time)
    ids, names = _sample_ids(dataset, rows), _class_names(dataset)
    return chunks, Origin(ids, rows, given_rows, given_count, len(pool), names, *notes)


def _through_subsets(dataset: Any, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    if type(dataset) is not data.Subset:
        return dataset, rows
    return _through_subsets(dataset.dataset, np.asarray(dataset.indices, np.int64)[rows])


def _is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _is_columns(source: Any) -> bool:
    """An array, or a tuple or mapping of them, as against a data set or a list of samples."""
    if isinstance(source, list):
        return len(source) == 2 and all(map(_is_array, source)) and (source[0].ndim > 1)
    return isinstance(source, tuple | Mapping) or (hasattr(source, "__array__") and hasattr(source, "shape"))


def _map_columns(function: Callable[[Any], Any], columns: Any) -> Any:
    if isinstance(columns, Mapping):
        return {key: function(column) for key, column in columns.items()}
    if not isinstance(columns, tuple | list):
        return function(columns)
    given = (column for column in columns if column is not None)
    return tuple(_map_columns(function, part) if isinstance(part, Mapping) else function(part) for part in given)


def _column_length(columns: Any) -> int:
    if isinstance(columns, tuple) and any(isinstance(part, data.Dataset | data.DataLoader) for part in columns):
        raise InputError("several data sets need names, as in {'train': train_set, 'test': test_set}")
    try:
        lengths = {length for _, length in leaves(_map_columns(len, columns))}
    except TypeError:
        raise InputError("the parts of a tuple or of a dict of columns must be arrays, as in (x, y)") from None
    if len(lengths) != 1:
        raise InputError(f"its arrays have {sorted(lengths)} rows, and each must have one for every sample")
    return lengths.pop()


def _sliced(columns: Any, rows: np.ndarray) -> Iterator[Chunk]:
    # An HDF5 or a Zarr array stays on disk.
    columns = _map_columns(
        lambda part: part if _is_array(part) or hasattr(part, "chunks") else np.asarray(part), columns
    )
    row_bytes = sum(column[:1].nbytes for _, column in leaves(columns))
    count = max(1, _SLICED_BYTES_AT_A_TIME // max(1, row_bytes))
    for start in range(0, len(rows), count):
        yield _chunk(*Chunk(columns, _column_length(columns)).take(rows[start : start + count]))


def _is_stream(dataset: Any) -> bool:
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    return isinstance(dataset, data.IterableDataset) or not indexed


def _is_list_of_batches(source: Any) -> bool:
    """As `list(loader)` gives: an item has a row of class numbers, one for each of its inputs, or several texts."""
    first = source[0] if isinstance(source, list) and source else None
    if isinstance(first, Mapping):
        return getattr(first.get("input_ids"), "ndim", 0) == 2
    if not isinstance(first, tuple | list) or len(first) != 2 or not all(map(torch.is_tensor, first)):
        return False
    x, y = first
    return x.ndim > 1 and y.shape == x.shape[:1] and not y.is_floating_point()


def _in_order(dataset: Any) -> Iterable[Any]:
    return dataset if _is_stream(dataset) else map(dataset.__getitem__, range(len(dataset)))


def _sampled_indices(sampler: Any, dataset: Any) -> np.ndarray | None:
    """The samples that a loader draws from, or None for all. Loaders often split one data set by their samplers."""
    # A batch sampler, and Accelerate's and Lightning's wrappers that share a sampler out among processes.
    inner = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    inner = getattr(getattr(sampler, "dataset", None), "_sampler", inner)
    if inner is not None:
        return _sampled_indices(inner, dataset)
    if isinstance(sampler, data.WeightedRandomSampler):
        return np.flatnonzero(sampler.weights.cpu().numpy())
    if isinstance(sampler, _WHOLE_DATASET_SAMPLERS):
        return None
    # A copy, since drawing from a sampler may change it. An endless one is cut off.
    drawn = itertools.islice(copy.deepcopy(sampler, {id(dataset): dataset}), len(dataset))
    return np.unique(np.concatenate([np.empty(0, np.int64), *(np.ravel(indices) for indices in drawn)]))


def _fetch(dataset: Any, indices: list[int]) -> Any:
    if getattr(dataset, "__getitems__", None):
        return dataset.__getitems__(indices)
    return [dataset[index] for index in indices]


def _in_groups(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(itertools.islice(items, _COLLATED_AT_A_TIME)), [])


def _collated(groups: Iterable[Any], collate: Any, batch_size: int) -> Iterator[Chunk]:
    collate = collate or collating.collate
    for samples in groups:
        chunk = _chunk(collate(samples), len(samples))
        if chunk.divisible:
            yield chunk
            continue
        # It cannot be cut later, so it is made as large as the training's batches. Texts that the collate function
        # lays end to end do not see each other, so each goes in alone.
        is_packed = isinstance(chunk.batch, Mapping) and np.shape(chunk.batch.get("position_ids", ()))[:1] == (1,)
        size = 1 if is_packed else batch_size
        for start in range(0, len(samples), size):
            part = samples[start : start + size]
            yield _chunk(collate(part), len(part))


def _first_batches(batches: Iterable[Any], max_samples: int | None) -> Iterator[Chunk]:
    left = max_samples or np.inf
    for batch in batches:
        sizes = (len(leaf) for _, leaf in leaves(batch) if _is_array(leaf) and leaf.ndim)
        chunk = _chunk(batch, next(sizes, 0))
        if not chunk.samples:
            raise InputError(f"it must yield batches of tensors, not {type(batch).__name__}")
        yield chunk.take(slice(int(left))) if chunk.samples > left and chunk.divisible else chunk
        if (left := left - chunk.samples) <= 0:
            return


def _chunk(batch: Any, samples: int) -> Chunk:
    """Numbers as CPU tensors that nothing else holds, and text as NumPy arrays."""

    def own(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
            return torch.from_numpy(np.array(leaf, leaf.dtype.newbyteorder("="), order="C"))
        if isinstance(leaf, torch.Tensor):
            return leaf.detach().to("cpu", copy=True).to_dense().as_subclass(torch.Tensor).contiguous()
        return leaf

    return Chunk(map_leaves(own, _text_as_arrays(batch)), samples)


def _text_as_arrays(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _text_as_arrays(value) for key, value in batch.items() if value is not None}
    if type(batch) in (list, tuple):
        is_text = batch and all(isinstance(item, str) for item in batch)
        return np.array(batch, object) if is_text else type(batch)(map(_text_as_arrays, batch))
    return batch


def _sample_ids(dataset: Any, rows: np.ndarray) -> np.ndarray:
    if (ids := getattr(dataset, "sample_ids", None)) is not None:
        return np.asarray(ids)[rows]
    files = getattr(dataset, "samples", None)  # as torchvision's ImageFolder lists them
    if hasattr(dataset, "class_to_idx") and isinstance(files, list) and len(files) == len(dataset):
        return np.array([str(files[row][0]) for row in rows])
    return rows


def _class_names(dataset: Any) -> Sequence[str] | None:
    names = getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        names = getattr(features.get("label", features.get("labels")), "names", names)
    return list(map(str, names)) if isinstance(names, list | tuple | np.ndarray) else None
