"""The narrow stand-in for few rows of many units, against distances measured directly."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from penult.analyze import class_pairs, embed, wide_rows
from penult.analyze.embedding.rows import Rows
from penult.analyze.wide_rows import keeping_products, narrowed, row_products

KINDS = {
    "noise": lambda random: random.normal(size=(30, 3_000)),
    "one direction": lambda random: np.outer(random.normal(size=30), np.full(16_000, 0.1)),
    "a large mean": lambda random: 1e8 + random.normal(size=(30, 3_000)),
    "copies": lambda random: random.normal(size=(5, 3_000))[np.arange(30) % 5],
    "constant": lambda random: np.full((30, 3_000), 0.1),
    "half precision": lambda random: (1e4 * random.normal(size=(30, 3_000))).astype(np.float16),
}


@pytest.mark.parametrize("kind", KINDS)
def test_distances_are_kept_and_equal_rows_stay_equal(kind):
    rows = KINDS[kind](np.random.default_rng(0))
    wanted, found = pdist(rows, "sqeuclidean"), pdist(narrowed(rows), "sqeuclidean")
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-10 * wanted.max())
    assert np.array_equal(found == 0, wanted == 0)


def test_products_are_kept_only_inside_the_block_and_within_the_limit(monkeypatch):
    first, second = np.random.default_rng(0).normal(size=(2, 10, 50))
    monkeypatch.setattr(wide_rows, "_MOST_KEPT_BYTES", 1_000)
    with keeping_products():
        kept = row_products(first)
        assert row_products(first.copy()) is kept
        assert not np.allclose(row_products(second), kept) and row_products(first) is not kept
        kept = row_products(first)
    assert row_products(first) is not kept


def test_an_embedding_finds_and_scores_the_true_neighbours():
    rows = np.random.default_rng(0).gamma(0.5, size=(60, 2_500)).astype(np.float32)
    true = np.argsort(cdist(rows, rows))[:, 1:16]
    assert np.array_equal(Rows(rows).points.neighbours(15).indices, true)
    picture = embed(rows, "mds")
    shown = np.argsort(cdist(picture.coords, picture.coords))[:, 1:16]
    assert picture.quality.recall == pytest.approx((shown[:, :, None] == true[:, None]).any(axis=2).mean())


@pytest.mark.parametrize("count", [64, 200])
def test_a_class_of_equally_distant_rows_has_a_panel(count):
    panel = class_pairs(np.eye(count), labels=np.zeros(count, int)).panels[0, 0]
    np.testing.assert_allclose(panel.coords.T @ panel.coords, np.eye(2), atol=1e-5)
