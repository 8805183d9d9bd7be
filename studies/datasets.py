"""The public data sets that the demo and the benchmarks train on."""

import gzip
import hashlib
import logging
import urllib.request
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..analyze.cache import cache_folder
from ..store.errors import InputError

log = logging.getLogger("penult")

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
FASHION_MNIST_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
# SHA-256 of the unpacked files: copies of the data set differ in how they were compressed.
FASHION_MNIST_FILES = {
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
_FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot".split(",")  # noqa: SIM905
_LARGEST_FILE_BYTES = 2**26


@dataclass(frozen=True)
class ImageData:
    """Images as float32 (samples, channels, height, width) from 0 to 1, and labels as class numbers."""

    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    class_names: list[str]


def digits(train_samples: int = 900, seed: int = 0) -> ImageData:
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak), split at random."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    images, labels = (bundled.images[:, None] / 16).astype(np.float32), bundled.target.astype(np.int64)
    train, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [train_samples])
    return ImageData(images[train], labels[train], images[test], labels[test], list("0123456789"))


def fashion_mnist(folder: Path | None = None) -> ImageData:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf): from `folder`, else from Debian's package, else downloaded once."""
    download = folder is None and not DEBIAN_FASHION_MNIST.is_dir()
    folder = folder or (cache_folder() / "datasets" / "fashion-mnist" if download else DEBIAN_FASHION_MNIST)
    arrays = []
    for name, checksum in FASHION_MNIST_FILES.items():
        if download and not (folder / f"{name}.gz").exists():
            _download(f"{FASHION_MNIST_URL}/{name}.gz", folder / f"{name}.gz", checksum)
        arrays.append(_parse_idx(_read_checked(_find(folder, name), checksum)))
    train_images, train_labels, test_images, test_labels = arrays
    return ImageData(
        train_images[:, None] / np.float32(255),
        train_labels.astype(np.int64),
        test_images[:, None] / np.float32(255),
        test_labels.astype(np.int64),
        _FASHION_CLASSES,
    )


def _find(folder: Path, name: str) -> Path:
    # Packed or unpacked, in the folder itself or where torchvision puts it.
    for below in ("", "raw", "FashionMNIST/raw"):
        for path in (folder / below / f"{name}.gz", folder / below / name):
            if path.is_file():
                return path
    raise InputError(f"{folder} does not hold {name}.gz: give the folder with Fashion-MNIST's four IDX files.")


def _read_checked(path: Path, checksum: str, shown: str | None = None) -> bytes:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read(_LARGEST_FILE_BYTES)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        content = b""
    if hashlib.sha256(content).hexdigest() != checksum:
        raise InputError(f"{shown or path} is damaged, or is not Fashion-MNIST's own file: fetch it again.")
    return content


def _download(url: str, path: Path, checksum: str) -> None:
    log.info("Downloading %s", url)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial.gz")
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            partial.write_bytes(response.read(_LARGEST_FILE_BYTES))
        _read_checked(partial, checksum, shown=url)
        partial.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot download {url} ({error}): give a folder with --data, or install Debian's dataset-fashion-mnist."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _parse_idx(content: bytes) -> np.ndarray:
    axes = content[3]
    return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(np.frombuffer(content, ">u4", axes, 4))
