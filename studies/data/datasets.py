"""The public data sets that the demo, the studies and the benchmarks train on."""

import os
from pathlib import Path

import numpy as np

from ...analyze import cache_folder
from ...common.errors import InputError
from .cifar_files import CifarSet
from .idx_files import IdxSet
from .image_data import ImageData
from .image_folders import image_folder, is_image_folder

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

DATASETS: dict[str, IdxSet | CifarSet] = {
    "fashion-mnist": IdxSet(
        "Fashion-MNIST",
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
        ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"],
    ),
    "mnist": IdxSet(
        "MNIST",
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
        list("0123456789"),
    ),
    "cifar10": CifarSet(
        "CIFAR-10",
        "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
        train_files=tuple(f"data_batch_{number}" for number in range(1, 6)),
        test_file="test_batch",
        names_files=("batches.meta", "batches.meta.txt"),
        field_prefix="",
    ),
    "cifar100": CifarSet(
        "CIFAR-100",
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
        train_files=("train",),
        test_file="test",
        names_files=("meta", "fine_label_names.txt"),
        field_prefix="fine_",
    ),
}


def load_dataset(name: str, folder: Path | str | None = None) -> ImageData:
    """A public data set, in memory.

    Args:
        name: "fashion-mnist", "mnist", "cifar10" or "cifar100".
        folder: Holds the official files, packed or not, or is a folder that `image_folder` reads. CIFAR may be the
            Python or the binary version, and its pickles run no code. By default the data set is downloaded to the
            cache folder, once, and kept only if its SHA-256 is the published one. Debian's package
            dataset-fashion-mnist is used where it is installed.

    Example:
        >>> load_dataset("cifar10", "images").train_images.shape[1:]
        (3, 32, 32)
    """
    if name not in DATASETS:
        raise InputError(f"There is no data set {name!r}: choose from {', '.join(DATASETS)}.")
    dataset = DATASETS[name]
    if folder is None and name == "fashion-mnist" and DEBIAN_FASHION_MNIST.is_dir():
        folder = DEBIAN_FASHION_MNIST
    if folder is None:
        folder = cache_folder() / "datasets" / name
        dataset.fetch(folder)
    folder = Path(os.path.expanduser(folder))
    return image_folder(folder, dataset.shape) if is_image_folder(folder) else dataset.read(folder)


def fashion_mnist(folder: Path | None = None) -> ImageData:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf): from `folder`, else from Debian's package, else downloaded once."""
    return load_dataset("fashion-mnist", folder)


def digits(train_samples: int | None = None, seed: int = 0) -> ImageData:
    """scikit-learn's 1,797 digits of 8 x 8 pixels (Alpaydin and Kaynak), split at random: 900 train by default."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    images, labels = (bundled.images[:, None] / 16).astype(np.float32), bundled.target.astype(np.int64)
    train, test = np.split(np.random.default_rng(seed).permutation(len(labels)), [train_samples or 900])
    return ImageData(images[train], labels[train], images[test], labels[test], list("0123456789"), "scikit-learn")
