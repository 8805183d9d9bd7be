"""MNIST and Fashion-MNIST, in their four IDX files."""

import gzip
import hashlib
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from .downloads import download
from .image_data import ImageData

FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_LARGEST_FILE_BYTES = 2**26


@dataclass(frozen=True)
class IdxSet:
    title: str
    url: str
    # SHA-256 of each of FILES, unpacked: copies differ in how they were compressed. Files on disk are checked too,
    # since the two data sets have the same names and shapes.
    checksums: tuple[str, ...]
    class_names: list[str]
    shape = (1, 28, 28)

    def fetch(self, folder: Path) -> None:
        for name, checksum in zip(FILES, self.checksums, strict=True):
            if not self._find(folder, name):
                download(f"{self.url}/{name}.gz", folder / f"{name}.gz", partial(_is_right, checksum=checksum))

    def read(self, folder: Path) -> ImageData:
        arrays = []
        for name, checksum in zip(FILES, self.checksums, strict=True):
            if not (path := self._find(folder, name)):
                raise InputError(
                    f"{folder} does not hold {name}.gz: give the folder with {self.title}'s four IDX files, "
                    "or one with train/CLASS/ and test/CLASS/ folders of images."
                )
            if not (content := _content(path, checksum)):
                raise InputError(f"{path} is damaged, or is not {self.title}'s own file: fetch it again.")
            axes = content[3]
            arrays.append(
                np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(np.frombuffer(content, ">u4", axes, 4))
            )
        train, test = (arrays[0][:, None], arrays[1]), (arrays[2][:, None], arrays[3])
        return ImageData.from_bytes(train, test, self.class_names, "the official IDX files")

    def _find(self, folder: Path, name: str) -> Path | None:
        # In the folder itself or where torchvision puts it. Unpacking on Windows gives the name with the dot.
        places = (folder, folder / "raw", folder / self.title.replace("-", "") / "raw")
        paths = (place / each for place in places for each in (f"{name}.gz", name, name.replace("-idx", ".idx")))
        return next(filter(Path.is_file, paths), None)


def _content(path: Path, checksum: str) -> bytes | None:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read(_LARGEST_FILE_BYTES)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return None
    return content if hashlib.sha256(content).hexdigest() == checksum else None


def _is_right(path: Path, checksum: str) -> bool:
    return _content(path, checksum) is not None
