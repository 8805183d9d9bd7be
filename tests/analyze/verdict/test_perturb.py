import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from penult.capture import Recorder
from penult.capture.probes.perturbations import perturbations
from penult.store import InputError

RANDOM = np.random.default_rng(0)
IMAGES = torch.tensor(ndimage.gaussian_filter(RANDOM.normal(size=(40, 3, 32, 32)), (0, 0, 2, 2))).float()


def changed(inputs, name="perturbed_warp", **options):
    torch.manual_seed(0)
    return perturbations(True, inputs, **options)[name](inputs)


@pytest.mark.parametrize("side", [8, 64])
def test_a_warp_moves_pixels_smoothly_by_a_twentieth_of_the_side(side):
    places = torch.tensor(np.indices((side, side))).float().expand(300, 2, side, side)
    moves = (changed(places) - places)[..., side // 4 : -side // 4, side // 4 : -side // 4] / side
    assert moves.std() == pytest.approx(0.05, rel=0.2) and abs(moves.mean()) < 0.005
    assert (moves.diff(dim=3).std() < 0.3 * moves.std() or side == 8) and moves.std(0).min() > 0.02
    assert torch.equal(changed(places), changed(places).round()) == (side == 64)


def test_swapped_detail_matches_scikit_learn():
    digits = load_digits().data[:400]
    pca = PCA(0.8, svd_solver="full").fit(digits)
    outlines = pca.inverse_transform(pca.transform(digits))
    nearest = NearestNeighbors(n_neighbors=1).fit(outlines).kneighbors(return_distance=False)[:, 0]
    expected = (outlines + (digits - outlines)[nearest]).clip(0, 16)
    np.testing.assert_allclose(changed(torch.tensor(digits), "perturbed_detail"), expected, atol=0.01)


@pytest.mark.parametrize("name", ["perturbed_warp", "perturbed_detail"])
@pytest.mark.parametrize(
    "inputs",
    [IMAGES, IMAGES[:1], IMAGES * 0, IMAGES.half(), IMAGES.double(), (IMAGES * 100 + 128).to(torch.uint8)],
    ids=["plain", "one", "black", "half", "double", "bytes"],
)
def test_any_images_stay_finite_images_of_their_kind(inputs, name):
    before = inputs.clone()
    with torch.autocast("cpu"):
        after = changed(inputs, name)
    assert (after.shape, after.dtype) == (inputs.shape, inputs.dtype) and torch.equal(inputs, before)
    assert inputs.min() <= after.min() <= after.max() <= inputs.max()


def test_images_of_several_sizes_are_recorded_without_perturbed_probes(tmp_path):
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(4, 2)
    batches = [(IMAGES[:, :, :side, :side], torch.arange(40) % 2) for side in (32, 20)]
    loader = torch.utils.data.DataLoader(batches, batch_size=None)
    with Recorder(torch.nn.Sequential(*layers), tmp_path / "run.zarr", loader) as recorder:
        assert set(recorder.capture(1)) == {"train_loss", "train_accuracy"}


@pytest.mark.parametrize(
    "arrange",
    [
        lambda images: images.permute(0, 2, 3, 1).contiguous(),
        lambda images: images.flatten(1),
        lambda images: images.permute(0, 2, 3, 1).flatten(1),
        lambda images: images[:, 0],
        lambda images: images[:, 0].flatten(1),
        lambda images: images.bfloat16(),
    ],
)
def test_every_layout_gets_the_same_warp(arrange):
    assert torch.equal(changed(arrange(IMAGES)), arrange(changed(IMAGES)))


def test_flattened_digits_are_recognised():
    assert len(perturbations(True, torch.tensor(load_digits().data))) == 2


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
    assert changed(noise, image_shape=(10, 20)).shape == noise.shape
    assert perturbations(False, IMAGES) == {}
    assert perturbations(abs, None) == {"perturbed": abs}
    assert perturbations({"typos": abs}, None) == {"perturbed_typos": abs}
    with pytest.raises(InputError, match="does not describe"):
        perturbations(True, noise, (28, 28))
    with pytest.raises(InputError, match="perturb must be"):
        perturbations("shift", IMAGES)
