"""Image folders and .npz files, against torchvision."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torchvision import datasets, transforms

from penult.capture.data.preprocessing import stated_preprocessing
from penult.store import InputError
from tests.capture.replaying.archives import X, Y, assert_holds, replayed, save_epochs

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
STATED = {"resize": 10, "crop": 8, "mean": MEAN, "std": STD, "classes": "sorted"}
PREPARE = transforms.Compose(
    [transforms.Resize(10), transforms.CenterCrop(8), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
)


def cnn(channels=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(channels, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3))


def pixels(*shape):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape, np.uint8)


def write_images(root, classes=("cat", "Dog", "train"), side=12):
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index, (mode, suffix) in enumerate([("RGB", "jpg"), ("L", "PNG"), ("RGBA", "png")]):
            image = Image.fromarray(pixels(side + index, side + 3 * number, 3)).convert(mode)
            image.save(root / name / f"{index}.{suffix}")
    return root


@pytest.fixture
def run_over(folder, out):
    def run(data, channels=3, **options):
        torch.save(cnn(channels).state_dict(), folder / "epoch_1.pt")
        return replayed(folder, out, model=lambda: cnn(channels), data=data, perturb=False, overwrite=True, **options)

    return run


def assert_gives(run, probe, inputs, labels, channels=3):
    with torch.no_grad():
        np.testing.assert_allclose(run.activations(1, probe)[:], cnn(channels)[:-1](inputs), atol=1e-5)
    assert run.labels(probe).tolist() == list(labels)


SIDES = st.integers(1, 20) | st.tuples(st.integers(1, 20), st.integers(1, 20))


@given(st.integers(2, 30), st.integers(2, 30), SIDES, SIDES, st.sampled_from(["bilinear", "bicubic", "nearest"]))
def test_preprocessing_is_torchvisions_to_the_bit(height, width, resize, crop, interpolation):
    image = Image.fromarray(pixels(height, width, 3))
    steps = [transforms.Resize(resize, transforms.InterpolationMode(interpolation)), transforms.CenterCrop(crop)]
    expected = transforms.Compose([*steps, *PREPARE.transforms[2:]])(image)
    assert torch.equal(stated_preprocessing(cnn(), resize, crop, MEAN, STD, interpolation).apply(image), expected)


@pytest.mark.parametrize("side", [12, 100])
def test_an_image_folder_is_read_as_torchvision_reads_it(run_over, tmp_path, side):
    root = write_images(tmp_path / "photos", side=side)
    reference = datasets.ImageFolder(root, PREPARE)
    inputs = torch.stack([image for image, _ in reference])
    (root / ".ipynb_checkpoints").mkdir()
    (root / "cat" / "._0.jpg").write_bytes(b"resource fork")
    (root / "cat" / "Thumbs.db").write_bytes(b"")
    run = run_over(root, previews=True, **STATED)
    assert Image.open(io.BytesIO(run.previews("train", ["Dog/0.jpg"])[0])).height == pytest.approx(min(side, 62), abs=1)
    assert_gives(run, "train", inputs, reference.targets)
    assert run.class_names() == reference.classes
    assert run.sample_ids()[0] == "Dog/0.jpg"
    recorded = {"resize": [10], "crop": [8], "mean": list(MEAN), "std": list(STD), "interpolation": "bilinear"}
    assert recorded.items() <= run.provenance.preprocessing.items()


def test_splits_become_probes_and_share_one_class_order(run_over, tmp_path):
    write_images(tmp_path / "set" / "train")
    write_images(tmp_path / "set" / "val", ["train"])
    (names := tmp_path / "classes.txt").write_bytes("\ufefftrain\r\ncat \r\nDog\r\n\r\n".encode())
    run = run_over(tmp_path / "set", **STATED | {"classes": names})
    assert {name: probe.role for name, probe in run.probes.items()} == {"train": "train", "val": "validation"}
    assert run.labels("train").tolist() == [2, 2, 2, 1, 1, 1, 0, 0, 0]
    assert run.labels("val").tolist() == [0, 0, 0]
    assert list(run_over(tmp_path / "set" / "val", **STATED | {"classes": "cat,Dog,train"}).probes) == ["val"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resize": None, "crop": None, "mean": None, "classes": None}, "does not guess.*--resize.*--mean.*--classes"),
        ({"classes": None}, "which output of the model each class is"),
        ({"classes": "cat,dog,train"}, "class 'Dog', which is not among"),
        ({"classes": "name,cat,Dog,train"}, "4 classes, but the model's last linear layer has 3"),
        ({"classes": "cat,Dog,train,cat"}, "listed twice"),
        ({"resize": "none", "crop": None}, "differ in size"),
        ({"resize": "big"}, "--resize takes"),
        ({"mean": (124, 116, 104)}, "divide them by 255"),
    ],
)
def test_nothing_about_images_is_guessed(run_over, tmp_path, out, options, message):
    with pytest.raises(InputError, match=message):
        run_over(write_images(tmp_path / "photos"), **STATED | options)
    assert not out.exists()


def test_a_damaged_image_is_named(run_over, tmp_path):
    path = write_images(tmp_path / "photos") / "cat" / "0.jpg"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"image cat/0\.jpg"):
        run_over(tmp_path / "photos", **STATED)


@pytest.mark.parametrize("layout", ["last", "first", "grey"])
def test_8_bit_images_in_an_npz_are_prepared_like_files(run_over, tmp_path, layout):
    images = pixels(5, 8, 8, 1 if layout == "grey" else 3)
    first = images.transpose(0, 3, 1, 2)
    np.savez(tmp_path / "d.npz", x={"last": images, "first": first, "grey": images[..., 0]}[layout], y=np.arange(5) % 3)
    with pytest.raises(InputError, match="does not guess"):
        run_over(tmp_path / "d.npz", images.shape[3])
    run = run_over(tmp_path / "d.npz", images.shape[3], resize="none", mean=[0.5], std=[0.25])
    assert_gives(run, "train", (torch.tensor(first) / 255 - 0.5) / 0.25, np.arange(5) % 3, images.shape[3])


@pytest.mark.parametrize(
    "arrays",
    [
        {"inputs": X, "labels": Y},
        {"X": X.double(), "y": Y.to(torch.uint8)[:, None], "unrelated": np.ones(3)},
        {"arr_0": np.asfortranarray(X).astype(">f4"), "arr_1": Y},
        {"x_train": X, "y_train": Y, "test_images": X[:4], "test_labels": Y[:4]},
        {"x": X, "y": np.array(["z", "猫", "a"])[Y], "class_names": ["z", "猫", "a"]},
    ],
)
def test_npz_files_as_people_save_them(folder, out, tmp_path, arrays):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    assert_holds(replayed(save_epochs(folder, (1,)), out, data=tmp_path / "data.npz"), [1])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "holds a, b: name its arrays"),
        ({"x": X, "y": Y[:7]}, r"40 inputs, but its labels have shape \(7,\)"),
        ({"x": X, "data": X}, "two arrays that could be the inputs"),
        ({"x": np.array([{}], object)}, "Cannot read"),
        ({"x": X, "y": np.array(["a", "b", "c"])[Y]}, "--classes"),
    ],
)
def test_an_unclear_npz_is_refused(folder, out, tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=message):
        replayed(save_epochs(folder, (1,)), out, data=tmp_path / "data.npz")


def test_a_model_that_needs_the_usual_memory_layout_keeps_it(folder, out):
    class Viewing(nn.Sequential):
        def forward(self, x):
            return self[4](self[1](self[0](x)).view(len(x), -1))

    inputs = torch.randn(5, 3, 4, 4)
    torch.save(cnn().state_dict(), folder / "epoch_1.pt")
    with pytest.raises(RuntimeError, match="view size"):
        Viewing(*cnn()).to(memory_format=torch.channels_last)(inputs)
    run = replayed(folder, out, model=lambda: Viewing(*cnn()), data=(inputs, Y[:5]), perturb=False)
    assert_gives(run, "train", inputs, Y[:5])
