import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.datasets import load_digits

from penult.capture.perturb import perturbations
from penult.store import InputError

RANDOM = np.random.default_rng(0)
IMAGES = torch.tensor(ndimage.gaussian_filter(RANDOM.normal(size=(40, 3, 32, 32)), (0, 0, 2, 2))).float()


def shifted(inputs, name="perturbed_4px", **options):
    torch.manual_seed(0)
    return perturbations(True, inputs, **options)[name](inputs)


@pytest.mark.parametrize("distance", [1, 2, 4, 8])
def test_each_image_moves_by_whole_pixels_in_its_own_direction(distance):
    before = IMAGES.clone()
    moved = shifted(IMAGES, f"perturbed_{distance}px")
    span = range(-distance, distance + 1)
    offsets = [(down, across) for down in span for across in span if abs(np.hypot(down, across) - distance) < 0.75]
    references = {offset: ndimage.shift(IMAGES[:12], (0, 0, *offset), order=0, mode="nearest") for offset in offsets}
    found = [[offset for offset, each in references.items() if (each[i] == moved[i].numpy()).all()] for i in range(12)]
    assert all(found) and len({matches[0] for matches in found}) > 3
    assert torch.equal(IMAGES, before)


def test_small_images_move_by_parts_of_a_pixel():
    dots = torch.zeros(20, 1, 8, 8)
    dots[:, :, 4, 4] = 1
    centres = np.array([ndimage.center_of_mass(image[0].numpy()) for image in shifted(dots, "perturbed_0.5px")])
    np.testing.assert_allclose(np.hypot(*(centres - 4).T), 0.5, atol=1e-5)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda images: images.permute(0, 2, 3, 1).contiguous(),
        lambda images: images.flatten(1),
        lambda images: images.permute(0, 2, 3, 1).flatten(1),
        lambda images: images[:, 0],
        lambda images: images[:, 0].flatten(1),
        lambda images: (images * 100 + 128).to(torch.uint8),
        lambda images: images.bfloat16(),
    ],
)
def test_every_layout_gets_the_same_shifts(arrange):
    assert torch.equal(shifted(arrange(IMAGES)), arrange(shifted(IMAGES)))


def test_flattened_digits_are_recognised():
    assert len(perturbations(True, torch.tensor(load_digits().data))) == 4


@pytest.mark.parametrize(
    "inputs",
    [
        RANDOM.normal(size=(200, 64)),
        RANDOM.normal(size=(200, 100)) + 3 * RANDOM.normal(size=(200, 1)),  # a table with a common factor
        RANDOM.normal(size=(200, 784)).cumsum(axis=1),  # a time series
        RANDOM.normal(size=(200, 30, 16)).cumsum(axis=1),  # a sequence of features
        RANDOM.integers(1000, size=(200, 64)),
        np.zeros((200, 64)),
        RANDOM.normal(size=(1, 64)),
    ],
)
def test_other_data_is_left_alone(inputs):
    assert perturbations(True, torch.tensor(inputs)) == {}


def test_what_the_user_says_goes():
    noise = torch.randn(5, 10 * 20)
    assert shifted(noise, "perturbed_1px", image_shape=(10, 20)).shape == noise.shape
    assert perturbations(False, IMAGES) == {}
    assert perturbations(abs, None) == {"perturbed": abs}
    assert perturbations({"typos": abs}, None) == {"perturbed_typos": abs}
    with pytest.raises(InputError, match="does not describe"):
        perturbations(True, noise, (28, 28))
    with pytest.raises(InputError, match="perturb must be"):
        perturbations("shift", IMAGES)
