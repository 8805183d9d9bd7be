import gzip
import hashlib
import io
import pickle
import shutil
import struct
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torchvision
from PIL import Image

from penult.store import InputError
from penult.studies import image_folder, load_dataset
from penult.studies.data import image_folders
from penult.studies.data.datasets import DATASETS, DEBIAN_FASHION_MNIST
from penult.studies.data.idx_files import FILES


def assert_holds(data, train, test):
    for images, labels, (pixels, numbers) in (
        (data.train_images, data.train_labels, train),
        (data.test_images, data.test_labels, test),
    ):
        assert images.dtype == np.float32 and labels.dtype == np.int64
        np.testing.assert_array_equal((images * 255).round(), pixels)
        np.testing.assert_array_equal(labels, numbers)


def change(monkeypatch, name, **fields):
    monkeypatch.setitem(DATASETS, name, replace(DATASETS[name], **fields))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves tmp_path on loopback, and keeps the paths that were asked for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *details):
            served.asked.append(self.path)

    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as served:
        served.asked, served.url = [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


@pytest.fixture
def mnist(tmp_path, monkeypatch):
    """Small IDX files where torchvision keeps them, which the catalogue takes for the published ones."""
    random, checksums = np.random.default_rng(0), []
    splits = [
        (random.integers(0, 256, (rows, 28, 28), np.uint8), random.integers(0, 10, rows, np.uint8)) for rows in (7, 3)
    ]
    (folder := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for name, array in zip(FILES, [*splits[0], *splits[1]], strict=True):
        content = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
        (folder / name).write_bytes(content)
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
        checksums.append(hashlib.sha256(content).hexdigest())
    change(monkeypatch, "mnist", checksums=tuple(checksums))
    return folder


def read_by_torchvision(root):
    splits = (torchvision.datasets.MNIST(root, train=train) for train in (True, False))
    return [(split.data[:, None], split.targets) for split in splits]


def test_idx_files_packed_or_not_read_as_in_torchvision(mnist, tmp_path):
    expected = read_by_torchvision(tmp_path)
    assert_holds(load_dataset("mnist", tmp_path), *expected)
    for name in FILES:
        (mnist / f"{name}.gz").unlink()
        (mnist / name).rename(mnist / name.replace("-idx", ".idx"))
    assert_holds(load_dataset("mnist", str(mnist)), *expected)


def test_idx_files_that_are_missing_damaged_or_of_the_other_data_set_are_refused(mnist, tmp_path):
    with pytest.raises(InputError, match="is not Fashion-MNIST's own file"):
        load_dataset("fashion-mnist", mnist)
    with pytest.raises(InputError, match=r"does not hold train-images-idx3-ubyte\.gz"):
        load_dataset("mnist", tmp_path / "elsewhere")
    packed = mnist / f"{FILES[2]}.gz"
    packed.write_bytes(packed.read_bytes()[:500])
    with pytest.raises(InputError, match=f"{packed.name} is damaged"):
        load_dataset("mnist", mnist)


@pytest.mark.skipif(not DEBIAN_FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist_matches_its_checksums():
    data = load_dataset("fashion-mnist")
    assert data.train_images.shape == (60_000, 1, 28, 28)
    assert np.bincount(data.test_labels).tolist() == [1000] * 10


def test_a_download_is_checked_kept_and_continued(mnist, server, monkeypatch, tmp_path, result_cache):
    change(monkeypatch, "mnist", url=f"{server.url}/MNIST/raw")
    third = mnist / f"{FILES[2]}.gz"
    right = third.read_bytes()
    third.write_bytes(b"<html>Sign in to use this network</html>")
    with pytest.raises(InputError, match="did not give the published file"):
        load_dataset("mnist")
    assert sorted(path.name for path in (result_cache / "datasets" / "mnist").iterdir()) == [
        f"{name}.gz" for name in FILES[:2]
    ]
    third.unlink()
    with pytest.raises(InputError, match=r"Cannot download .*404.*--data"):
        load_dataset("mnist")

    third.write_bytes(right)
    server.asked.clear()
    for _ in range(2):
        assert_holds(load_dataset("mnist"), *read_by_torchvision(tmp_path))
    assert server.asked == [f"/MNIST/raw/{name}.gz" for name in FILES[2:]]


def python_2_pickle(value):
    """As Python 2 wrote CIFAR's files: text and bytes are both its one string type."""

    class Pickler(pickle._Pickler):
        def save(self, item, save_persistent_id=True):
            if not isinstance(item, str | bytes):
                return super().save(item)
            content = item.encode() if isinstance(item, str) else item
            return self.write(pickle.BINSTRING + struct.pack("<i", len(content)) + content)

    Pickler(file := io.BytesIO(), protocol=2).dump(value)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


def write_cifar(root, name, version):
    """A folder in the official layout with four images a file, and the (images, labels) of training and test."""
    hundred, random = name == "cifar100", np.random.default_rng(1)
    folders = {
        "python": ("cifar-10-batches-py", "cifar-100-python"),
        "binary": ("cifar-10-batches-bin", "cifar-100-binary"),
    }
    (folder := root / folders[version][hundred]).mkdir()
    files = ["train", "test"] if hundred else [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    classes = [f"class_{number}" for number in range(100 if hundred else 10)]
    pixels, labels = (
        random.integers(0, 256, (len(files), 4, 3072), np.uint8),
        random.integers(0, len(classes), (len(files), 4)),
    )
    for file, rows, fine in zip(files, pixels, labels, strict=True):
        if version == "binary":
            (folder / f"{file}.bin").write_bytes(
                np.column_stack([*[fine // 5] * hundred, fine, rows]).astype(np.uint8).tobytes()
            )
        else:
            fields = (
                {"fine_labels": fine.tolist(), "coarse_labels": (fine // 5).tolist()}
                if hundred
                else {"labels": fine.tolist()}
            )
            (folder / file).write_bytes(python_2_pickle({"data": rows, "batch_label": "a batch", **fields}))
    if version == "binary":
        (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text("\n".join(classes) + "\n\n")
    else:
        (folder / ("meta" if hundred else "batches.meta")).write_bytes(
            python_2_pickle({"fine_label_names" if hundred else "label_names": classes})
        )
    images = pixels.reshape(len(files), 4, 3, 32, 32)
    return folder, [(np.concatenate(images[:-1]), labels[:-1].ravel()), (images[-1], labels[-1])]


def pack(folder, name):
    with tarfile.open(archive := folder.with_name(name), "w:gz") as packed:
        packed.add(folder, folder.name)
    shutil.rmtree(folder)
    return archive


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
@pytest.mark.parametrize("version", ["python", "binary"])
def test_cifar_in_each_official_form(tmp_path, name, version):
    folder, expected = write_cifar(tmp_path, name, version)
    for place in (folder, tmp_path):
        assert_holds(load_dataset(name, place), *expected)
    archive = pack(folder, f"{DATASETS[name].title.lower()}-{version}.tar.gz")
    for place in (archive, tmp_path):
        assert_holds(data := load_dataset(name, place), *expected)
    assert data.class_names[:2] == ["class_0", "class_1"] and version in data.source.lower()


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align)")
@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_reads_as_in_torchvision(tmp_path, monkeypatch, name):
    write_cifar(tmp_path, name, "python")
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *given: True)
    train, test = (getattr(torchvision.datasets, name.upper())(tmp_path, train=train) for train in (True, False))
    data = load_dataset(name, tmp_path)
    assert_holds(data, *[(split.data.transpose(0, 3, 1, 2), split.targets) for split in (train, test)])
    assert data.class_names == train.classes


def test_a_cifar_pickle_runs_no_code(tmp_path):
    class Copies:
        def __reduce__(self):
            return shutil.copy, (str(folder / "test_batch"), str(tmp_path / "ran"))

    folder, _ = write_cifar(tmp_path, "cifar10", "python")
    (folder / "data_batch_1").write_bytes(pickle.dumps({"data": Copies(), "labels": [0]}))
    with pytest.raises(InputError, match="its images are not bytes"):
        load_dataset("cifar10", folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("version", ["python", "binary"])
def test_broken_cifar_files_are_refused(tmp_path, version):
    folder, _ = write_cifar(tmp_path, "cifar10", version)
    with pytest.raises(InputError, match="does not hold CIFAR-100"):
        load_dataset("cifar100", tmp_path)
    (batch,) = folder.glob("data_batch_3*")
    batch.write_bytes(batch.read_bytes()[:-10])
    with pytest.raises(InputError, match="is damaged"):
        load_dataset("cifar10", folder)
    batch.unlink()
    with pytest.raises(InputError, match="lacks 'data_batch_3"):
        load_dataset("cifar10", folder)
    archive = pack(folder, "cifar.tar.gz")
    archive.write_bytes(archive.read_bytes()[:30_000])
    with pytest.raises(InputError, match="is damaged"):
        load_dataset("cifar10", archive)


def test_cifar_is_downloaded_once_and_only_with_its_checksum(tmp_path, server, monkeypatch):
    folder, expected = write_cifar(tmp_path, "cifar100", "python")
    archive = pack(folder, "cifar-100-python.tar.gz")
    change(monkeypatch, "cifar100", url=f"{server.url}/{archive.name}")
    with pytest.raises(InputError, match="did not give the published file"):
        load_dataset("cifar100")
    change(monkeypatch, "cifar100", checksum=hashlib.sha256(archive.read_bytes()).hexdigest())
    for _ in range(2):
        assert_holds(load_dataset("cifar100"), *expected)
    assert len(server.asked) == 2


def test_an_image_folder_holds_what_torchvision_reads_in_mixed_order(digit_folder):
    data = image_folder(digit_folder, (1, 8, 8))
    reference = torchvision.datasets.ImageFolder(digit_folder / "train", lambda image: np.asarray(image)[..., 0])
    ours = zip((data.train_images * 255).round().astype(np.uint8), data.train_labels, strict=True)
    assert sorted((image.tobytes(), label) for image, label in ours) == sorted(
        (image.tobytes(), label) for image, label in reference
    )
    assert data.class_names == reference.classes and data.source == "an image folder"
    assert len(set(data.train_labels[:40])) > 7


@pytest.fixture
def photos(tmp_path):
    for split in ("train", "val"):
        for name, colour in (("red", (255, 0, 0)), ("青", (0, 0, 255))):
            (tmp_path / split / name).mkdir(parents=True)
            Image.new("RGB", (50, 40), colour).save(tmp_path / split / name / "a.JPG")
    return tmp_path


def test_an_image_folder_stands_in_for_a_data_set_and_says_so(photos):
    data = load_dataset("cifar10", photos)
    assert data.source == "an image folder, a lossy JPEG copy, resized to 32 x 32"
    assert data.test_images.shape == (2, 3, 32, 32) and data.class_names == ["red", "青"]
    np.testing.assert_allclose(data.test_images[data.test_labels == 1].mean((0, 2, 3)), [0, 0, 1], atol=0.01)


def test_bad_image_folders_are_refused(photos, monkeypatch):
    with pytest.raises(InputError, match="shape must be"):
        image_folder(photos, (32, 32, 3))
    Image.fromarray(np.full((4, 4), 30_000, np.uint16)).save(bad := photos / "val" / "red" / "b.png")
    with pytest.raises(InputError, match="more than 8 bits"):
        image_folder(photos)
    bad.write_bytes(b"not a picture")
    with pytest.raises(InputError, match=r"Cannot use the image .*b\.png"):
        image_folder(photos)
    monkeypatch.setattr(image_folders, "_MOST_VALUES", 3 * 3072)
    with pytest.raises(InputError, match="holds 5 images: give at most 3"):
        image_folder(photos)
    shutil.rmtree(photos / "val" / "red")
    with pytest.raises(InputError, match="the same two or more class folders"):
        image_folder(photos)
    shutil.rmtree(photos / "val")
    with pytest.raises(InputError, match="is not an image folder"):
        image_folder(photos)


@pytest.mark.parametrize("sizes", [{"classes": 0}, {"train_per_class": -1}, {"test_per_class": 0}])
def test_a_subset_of_nothing_is_refused(digits, sizes):
    with pytest.raises(InputError, match=f"{min(sizes)} must be 1 or more"):
        digits.subset(**sizes)


def test_a_subset_is_balanced_and_keeps_images_with_their_labels(digits):
    part = digits.subset(3, 5, 2)
    assert np.bincount(part.train_labels).tolist() == [5, 5, 5] and np.bincount(part.test_labels).tolist() == [2, 2, 2]
    np.testing.assert_array_equal(
        part.train_images[part.train_labels == 2], digits.train_images[digits.train_labels == 2][:5]
    )
    assert part.class_names == ["0", "1", "2"] and part.fingerprint != digits.fingerprint == digits.subset().fingerprint
