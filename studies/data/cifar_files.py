"""CIFAR-10 and CIFAR-100, in their Python or binary version, packed or unpacked."""

import hashlib
import io
import math
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...common.errors import InputError
from .downloads import download
from .image_data import ImageData

_LARGEST_FILE_BYTES = 2**28
_MOST_MEMBERS = 100


@dataclass(frozen=True)
class CifarSet:
    title: str
    url: str  # of the Python version's archive
    checksum: str  # its SHA-256
    train_files: tuple[str, ...]  # as the Python version names them; the binary version adds .bin
    test_file: str
    names_files: tuple[str, str]  # of the Python and of the binary version
    field_prefix: str  # "fine_" where there are coarse labels too
    shape = (3, 32, 32)

    def fetch(self, folder: Path) -> None:
        if not (archive := folder / PurePosixPath(self.url).name).exists():
            download(self.url, archive, lambda path: hashlib.sha256(path.read_bytes()).hexdigest() == self.checksum)

    def read(self, place: Path) -> ImageData:
        """`place` is an archive, its unpacked folder, or the folder that holds either."""
        path = self._find(place)
        try:
            files = (
                self._unpack(path)
                if path.is_file()
                else {name: _read_file(path / name) for name in self._names() if (path / name).is_file()}
            )
            is_binary = self.test_file not in files
            parse: Callable[[bytes], tuple[np.ndarray, np.ndarray]] = (
                self._binary_batch if is_binary else self._pickled_batch
            )
            names = (
                files[self.names_files[1]].decode().split()
                if is_binary
                else _unpickle(files[self.names_files[0]])[f"{self.field_prefix}label_names"]
            )
            batches = [parse(files[name + ".bin" * is_binary]) for name in (*self.train_files, self.test_file)]
            if any(
                len(images) != len(labels) or labels.min() < 0 or labels.max() >= len(names)
                for images, labels in batches
            ):
                raise ValueError("its labels do not fit its images and classes")
        except KeyError as error:
            raise InputError(f"{path} is not all of {self.title}, since it lacks {error}: fetch it again.") from error
        except (PermissionError, MemoryError):
            raise
        except Exception as error:  # a damaged archive or pickle can raise nearly anything
            raise InputError(f"{path} is damaged, or is not {self.title} ({error}): fetch it again.") from error
        images, labels = (np.concatenate(part) for part in zip(*batches[:-1], strict=True))
        source = f"the official {'binary' if is_binary else 'Python'} version"
        return ImageData.from_bytes((images, labels), batches[-1], list(map(str, names)), source)

    def _names(self) -> set[str]:
        batches = (*self.train_files, self.test_file)
        return {*batches, *(f"{name}.bin" for name in batches), *self.names_files}

    def _find(self, place: Path) -> Path:
        stem = self.title.lower()
        for path in (place, *sorted(place.glob(f"{stem}-*"))):
            if any((path / name).is_file() for name in (self.test_file, f"{self.test_file}.bin")):
                return path
        for path in (place, place / f"{stem}-python.tar.gz", place / f"{stem}-binary.tar.gz"):
            if path.is_file():
                return path
        raise InputError(
            f"{place} does not hold {self.title}: give {stem}-python.tar.gz or {stem}-binary.tar.gz, packed or "
            "unpacked, or a folder with train/CLASS/ and test/CLASS/ folders of images."
        )

    def _unpack(self, path: Path) -> dict[str, bytes]:
        """In memory, so that no name in the archive ever becomes a path."""
        files = {}
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                if count >= _MOST_MEMBERS or member.size > _LARGEST_FILE_BYTES:
                    raise ValueError("it holds too much")
                name = PurePosixPath(member.name).name
                if member.isfile() and name in self._names() and (file := archive.extractfile(member)):
                    files[name] = file.read()
        return files

    def _pickled_batch(self, content: bytes) -> tuple[np.ndarray, np.ndarray]:
        from ...capture import numpy_value

        batch = _unpickle(content)
        pixels = numpy_value(batch["data"])
        if pixels is None or pixels.dtype != np.uint8:
            raise ValueError("its images are not bytes")
        return pixels.reshape(-1, *self.shape), np.array(batch[f"{self.field_prefix}labels"], np.int64)

    def _binary_batch(self, content: bytes) -> tuple[np.ndarray, np.ndarray]:
        # A record is the coarse label if there is one, the label, and the pixels.
        start = 2 if self.field_prefix else 1
        records = np.frombuffer(content, np.uint8).reshape(-1, start + math.prod(self.shape))
        return records[:, start:].reshape(-1, *self.shape), records[:, start - 1]


def _read_file(path: Path) -> bytes:
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise ValueError(f"{path.name} is too large")
    return path.read_bytes()


def _unpickle(content: bytes) -> Any:
    from ...capture import InertUnpickler

    return InertUnpickler(io.BytesIO(content)).load()
