import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from scipy.spatial.distance import pdist
from scipy.stats import chisquare

from penult.store import InputError
from penult.studies import Noise, PermuteBytes, ShuffleBytes

VARIANTS = [ShuffleBytes, PermuteBytes, Noise]
IMAGES = arrays.arrays(np.uint8, arrays.array_shapes(min_dims=1, max_dims=3))
PHOTO = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


@given(IMAGES, st.sampled_from(VARIANTS), st.integers(0, 2**63))
def test_a_variant_is_a_function_of_image_and_seed(image, kind, seed):
    before, transform = image.copy(), kind(seed)
    changed = transform(image)
    transform(PHOTO)
    assert changed.shape == image.shape and changed.dtype == image.dtype
    np.testing.assert_array_equal(image, before)
    # Loader workers get a pickled copy, and the layout in memory is no part of an image.
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(transform))(np.asfortranarray(image)), changed)
    if kind is not Noise:
        np.testing.assert_array_equal(np.sort(changed, axis=None), np.sort(image, axis=None))


@pytest.mark.parametrize("kind", VARIANTS)
def test_arrays_tensors_and_pillow_images_agree(kind):
    expected = kind()(PHOTO)
    assert (expected != PHOTO).mean() > 0.95 and (expected != kind(seed=1)(PHOTO)).mean() > 0.95
    np.testing.assert_array_equal(kind()(Image.fromarray(PHOTO)), expected)
    assert torch.equal(kind()(torch.from_numpy(PHOTO)), torch.from_numpy(expected))
    for dtype in (torch.float32, torch.bfloat16):
        changed = kind()(torch.from_numpy(PHOTO / 255).to(dtype))
        assert changed.dtype == dtype and changed.min() >= 0 and 0.9 < changed.max() <= 1


def test_one_permutation_keeps_every_distance_and_shuffling_does_not(digits):
    data = digits.subset(3, 10, 10)

    def distances(each):
        return pdist(np.concatenate([each.train_images, each.test_images]).reshape(60, -1))

    np.testing.assert_allclose(distances(data.transformed(PermuteBytes())), distances(data))
    assert np.corrcoef(distances(data.transformed(ShuffleBytes())), distances(data))[0, 1] < 0.3


def test_bytes_move_across_channels():
    red = np.zeros((3, 32, 32), np.uint8)
    red[0] = 255
    for kind in (ShuffleBytes, PermuteBytes):
        np.testing.assert_allclose(kind()(red).mean((1, 2)), 85, atol=15)


def test_noise_is_uniform_and_test_noise_does_not_repeat_training_noise(digits):
    data = digits.subset(10, 20, 20).transformed(Noise())
    assert chisquare(np.bincount((data.train_images * 255).round().astype(int).ravel(), minlength=256)).pvalue > 0.01
    assert abs(np.corrcoef(data.train_images.ravel(), data.test_images.ravel())[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Noise(PHOTO), "make the transform first"),
        (lambda: Noise(-1), "from 0 up"),
        (lambda: ShuffleBytes()(np.stack([PHOTO, PHOTO])), "for a batch"),
        (lambda: ShuffleBytes()([1, 2]), "takes one image"),
        (lambda: PermuteBytes()(Image.new("P", (4, 4))), "convert it"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
