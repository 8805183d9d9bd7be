"""Arrays in another program's HDF5 file. Nothing outside the file is read, and no plug-in is loaded."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from ...common.errors import InputError
from ...common.text import printable
from .dumped import Dumped, check_held

_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
    h5py.h5z.FILTER_NBIT,
    h5py.h5z.FILTER_SCALEOFFSET,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_SZIP,
}


def list_hdf5(path: Path, fill_missing: bool) -> list[Dumped]:
    arrays: list[Dumped] = []
    links: list[tuple[str, Any]] = []
    with h5py.File(path, "r") as file:
        file.visititems_links(lambda key, link: links.append((key, link)))
        for key, link in links:
            if isinstance(link, h5py.ExternalLink):
                raise InputError(
                    f"{path}:{key} is a link to another file, which is never followed: import that file itself."
                )
            if not isinstance(link, h5py.HardLink):
                logging.getLogger("penult").info(printable(f"{path}:{key} is a link, and was left out."))
            elif isinstance(item := file[key], h5py.Dataset) and item.shape is not None:
                opener = partial(_open, path, key, fill_missing)
                arrays.append(Dumped(path, key, item.shape, item.dtype, opener, item.chunks))
    return arrays


@contextmanager
def _open(path: Path, key: str, fill_missing: bool) -> Iterator[h5py.Dataset]:
    # The cache holds chunks that span several steps.
    with h5py.File(path, "r", rdcc_nbytes=2**25) as file:
        dataset = file[key]
        _check(f"{path}:{key}", dataset, fill_missing)
        yield dataset


def _check(name: str, dataset: h5py.Dataset, fill_missing: bool) -> None:
    if dataset.is_virtual or dataset.external:
        raise InputError(f"{name} keeps its values in other files, which are never followed: import those themselves.")
    if "scale_factor" in dataset.attrs or "add_offset" in dataset.attrs:
        raise InputError(f"{name} is packed with a scale factor or an offset: save the values themselves.")
    properties = dataset.id.get_create_plist()
    for code, _, _, label in map(properties.get_filter, range(properties.get_nfilters())):
        if code not in _BUILT_IN_FILTERS:
            raise InputError(
                f"{name} needs the plug-in filter {label.decode(errors='replace') or code!r:.40}, and no plug-in is "
                "loaded: save it with gzip, lzf or no compression."
            )
    if dataset.chunks:
        check_held(f"A chunk of {name}", dataset.chunks, dataset.dtype)
        expected = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        written = dataset.id.get_num_chunks() >= expected
    else:
        written = dataset.id.get_storage_size() > 0
    if not written and not fill_missing:
        raise InputError(
            f"Part of {name} was never written, and would read as {dataset.fillvalue}: finish the dump, or give "
            "--fill-missing if those values are right."
        )
