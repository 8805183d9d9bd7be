"""Ties and `p_best` keep their promises on made-up rows whose truth is known."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from penult.analyze.ranking import buckets
from penult.analyze.ranking.standing import RunScore
from penult.analyze.ranking.ties import places


def probe(ids, labels=None):
    return SimpleNamespace(sample_ids=lambda _: np.asarray(ids), labels=lambda _: labels), "val"


def scores_of(losses):
    rows = losses.shape[1]
    moved = (buckets.deviations(*probe(range(rows)), each, np.ones(rows)) for each in losses)
    return [RunScore("loss", each.mean(), 1, True, deviations=x) for each, x in zip(losses, moved, strict=True)]


def test_equal_runs_are_seldom_told_apart(monkeypatch):
    monkeypatch.setattr("penult.analyze.ranking.ties._RESAMPLES", 250)
    random = np.random.default_rng(0)
    trials = (random.exponential(size=88) * random.lognormal(0, 0.5, (4, 88)) for _ in range(200))
    assert np.mean([places(scores_of(losses))[0][0] == 1 for losses in trials]) > 0.95


@given(st.integers(0, 999), st.integers(1, 6))
def test_chances_add_up_and_copies_share_theirs(seed, runs):
    losses = np.random.default_rng(seed).exponential(size=(runs, 50))
    ranks, chances = places(scores_of(np.concatenate([losses, losses[:1]])))
    assert np.isclose(chances.sum(), 1) and chances[0] == chances[-1] and ranks[0] == ranks[-1]
    assert ranks[losses.mean(axis=1).argmin()] == 1


@given(st.integers(0, 999), st.sampled_from([20, 88, 5000]), st.sampled_from([int, str]))
def test_shared_samples_are_told_from_others(seed, rows, kind):
    random = np.random.default_rng(seed)
    ids, labels = np.array([*map(kind, random.permutation(10 * rows))]), random.integers(0, 5, 10 * rows)

    def shares(places, labelled_as=None):
        other = buckets.signatures(*probe(ids[places], labels[places if labelled_as is None else labelled_as]))
        return buckets.share_samples(buckets.signatures(*probe(ids[:rows], labels[:rows])), other)

    own = np.arange(rows)
    assert shares(own[::-1]) and shares(own + rows // 2)
    assert not shares(own + rows) and not shares(own, labelled_as=own + rows)
