from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from penult.studies.data import datasets


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    """A data set's address is a file that does not exist, until a test gives it a server of its own."""
    for name, dataset in datasets.DATASETS.items():
        monkeypatch.setitem(datasets.DATASETS, name, replace(dataset, url=(tmp_path / "no-such-file").as_uri()))


@pytest.fixture(scope="session")
def digits():
    return datasets.digits()


@pytest.fixture(scope="session")
def digit_folder(tmp_path_factory, digits):
    """Real images as an image folder, which can stand in for any data set."""
    root = tmp_path_factory.mktemp("digits")
    splits = {
        "train": (digits.train_images[:280], digits.train_labels),
        "test": (digits.test_images[:80], digits.test_labels),
    }
    for split, (images, labels) in splits.items():
        for number, image in enumerate(images):
            (folder := root / split / str(labels[number])).mkdir(parents=True, exist_ok=True)
            Image.fromarray((image[0] * 255).astype(np.uint8)).save(folder / f"{number}.png")
    return root
