"""Answers for language models, on a run whose logits are planted."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from penult.analyze.language.learning import memorised_sequences, token_changes
from penult.analyze.language.losses import perplexity, token_loss
from penult.store import InputError, create_run

WORDS = [" a", " cat", " sat", " on", " mat", " dog"]
LENGTH, MEMORISED, EASY = 9, 3, 5
SAMPLES, POSITIONS = np.repeat(np.arange(20), LENGTH), np.tile(np.arange(LENGTH), 20)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Step 2 learns " cat", forgets " mat", and memorises one sequence. Another is easy from the start."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("language") / "run.zarr"
    labels = {"train": random.choice(5, 180, p=[0.6, 0.2, 0.1, 0.05, 0.05]), "val": random.choice(6, 180)}
    logits = {}
    for probe, tokens in labels.items():
        right = np.eye(6)[tokens]
        first = random.normal(size=(180, 6)) + 9 * right * (SAMPLES == EASY)[:, None]
        gains = (tokens == 1) * 1.0 - (tokens == 4) + 5 * (SAMPLES == MEMORISED) * (probe == "train")
        logits |= {(1, probe): first, (2, probe): first + right * gains[:, None]}
    with create_run(path) as writer:
        for step in (1, 2):
            with writer.step(step) as stored:
                stored.token_names(WORDS)
                for probe, tokens in labels.items():
                    rows = {"labels": tokens, "sample_ids": SAMPLES + 100, "positions": POSITIONS}
                    stored.add(logits[step, probe], probe=probe, weight=np.eye(6), task="next-token", **rows)
    losses = {key: -log_softmax(values, 1)[np.arange(180), labels[key[1]]] for key, values in logits.items()}
    return path, labels, logits, losses


def test_perplexity_and_the_tokens_that_changed_sides(planted):
    path, labels, logits, losses = planted
    table = perplexity(path).set_index(["step", "probe"])
    assert table["perplexity"].to_dict() == pytest.approx({k: np.exp(v.mean()) for k, v in losses.items()}, rel=1e-5)
    before, after = (logits[step, "val"].argmax(1) == labels["val"] for step in (1, 2))
    assert table.loc[(2, "val"), ["learned", "forgotten"]].tolist() == [sum(after & ~before), sum(before & ~after)]
    assert table.loc[1, "learned"].isna().all()


@pytest.mark.parametrize("by", ["position", "frequency"])
def test_groups_cover_every_token_once(planted, by):
    path, labels, _, losses = planted
    values = POSITIONS if by == "position" else np.array([sum(labels["train"] == token) for token in labels["val"]])
    table = token_loss(path, by)
    assert table.groupby("step")["tokens"].sum().tolist() == [180, 180]
    assert table["least"].min() == 0  # the first position, and the token that training never saw
    for row in table.itertuples():
        inside = (row.least <= values) & (values <= row.most)
        assert (row.tokens, row.loss) == (inside.sum(), pytest.approx(losses[row.step, "val"][inside].mean(), rel=1e-5))


def test_what_a_step_learned_and_forgot(planted):
    path, labels, _, losses = planted
    table, moved = token_changes(path), losses[2, "val"] - losses[1, "val"]
    assert table["token"].iloc[[0, -1]].tolist() == [" cat", " mat"]
    assert table["change"].iloc[0] == pytest.approx(moved[labels["val"] == 1].sum(), rel=1e-5)
    row = moved.argmax()
    context = "".join(WORDS[token] for token in labels["val"][row - POSITIONS[row] : row])
    assert table.iloc[-1][["sample_id", "example"]].tolist() == [SAMPLES[row] + 100, f"{context}[ mat]".lstrip()]
    with pytest.raises(InputError, match="no earlier one"):
        token_changes(path, step=1)


def test_a_memorised_sequence_is_told_from_an_easy_one(planted):
    path, labels, _, _ = planted
    table = memorised_sequences(path).set_index("sample_id")
    assert table["loss"].idxmin() == EASY + 100
    assert table.index[0] == MEMORISED + 100
    assert abs(table.loc[EASY + 100, "memorisation"]) < 0.1
    text = "".join(WORDS[token] for token in labels["train"][SAMPLES == MEMORISED])
    assert table.iloc[0][["recited", "text"]].tolist() == [LENGTH, text.lstrip()]


def test_the_command(planted, penult, tmp_path):
    path = planted[0]
    assert len(pd.read_csv(io.StringIO(penult("tokens", path, "--format", "csv").out))) == 4
    header = penult("tokens", path, "--show", "position").out.splitlines()[2]
    assert header.split() == ["step", "0", "1", "2-3", "4-7", "8"]
    learned, forgotten = penult("tokens", path, "--show", "changes").out.split("Most forgotten")
    assert "[ cat]" in learned and "[ mat]" in forgotten
    assert penult("tokens", path, "--show", "memorised").out.splitlines()[3].split()[0] == "103"
    with create_run(tmp_path / "classes.zarr") as writer:
        writer.add(1, np.eye(3), labels=[0, 1, 2], weight=np.eye(3))
    assert "does not predict tokens" in penult("tokens", tmp_path / "classes.zarr").err
