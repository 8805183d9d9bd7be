"""Previews, metadata, and row scores for the whole data set."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from penult.capture import Recorder
from penult.store import ConflictError, InputError, open_run


def test_nothing_of_the_inputs_is_stored_unless_asked(record, mlp, data):
    run = record(mlp(), data, max_samples=20)
    assert not run.has_previews() and not run.metadata_columns() and run.row_scores(1) is None
    assert run.probes["train"].drawn_from == 96


def test_score_all_scores_every_row_and_stores_activations_of_a_sample(run_path, mlp, data):
    model, (x, y) = mlp(), data
    with Recorder(model, run_path, {"train": data, "val": (x[:9], y[:9])}, max_samples=20, score_all=True) as recorder:
        recorder.capture(1)
    run = open_run(run_path)
    losses = F.cross_entropy(model(x), y, reduction="none").detach()
    assert run.activations(1).shape[0] == 20
    assert_array_equal(run.scored_rows().labels, y)
    assert_allclose(run.row_scores(1)[:][:, 0], losses, atol=1e-6)
    assert_allclose(run.row_scores(1, "val")[:][:, 0], losses[:9], atol=1e-6)
    with Recorder(model, run_path, data, max_samples=20) as recorder, pytest.raises(ConflictError, match="score_all"):
        recorder.check(1)


def test_score_all_covers_the_tokens_that_the_limit_leaves_out(record):
    model, text = nn.Sequential(nn.Embedding(11, 6), nn.Linear(6, 11)), torch.randint(11, (7, 9))
    run = record(model, (text[:, :-1], text[:, 1:]), max_tokens=20, score_all="train", metadata={"n": range(7)})
    assert (run.probes["train"].rows, run.row_scores(1).shape) == (16, (56, 5))
    assert run.metadata()["n"].to_dict() == {number: number for number in range(7)}


@pytest.mark.parametrize("score_all", [False, True])
def test_given_values_follow_the_data_through_a_subset_and_a_choice(record, mlp, data, score_all):
    places = list(range(90, 10, -2))
    table = pd.DataFrame({"place": places, "side": ["odd", "even"] * 20}, index=range(500, 540))
    options = {"previews": [f"row {place}" for place in places], "metadata": table, "score_all": score_all}
    run = record(mlp(), D.Subset(D.TensorDataset(*data), places), max_samples=9, **options)
    ids = run.scored_rows().sample_ids.tolist()
    assert len(ids) == (40 if score_all else 9)
    assert run.previews("train", ids) == [f"row {id_}" for id_ in ids]
    assert run.metadata().loc[ids, "place"].tolist() == ids


def test_true_takes_what_the_data_holds(record, mlp, data):
    class Described(D.TensorDataset):
        sample_ids = previews = tuple(f"n{number}" for number in range(96))
        metadata = pd.DataFrame({"number": range(96)})

    samples = [{"x": x, "y": y, "site": f"s{n % 2}", "age": n} for n, (x, y) in enumerate(zip(*data, strict=True))]
    run = record(mlp(), {"train": D.Subset(Described(*data), [7, 3]), "val": samples}, previews=True, metadata=True)
    assert run.previews("train", ["n3"]) == ["n3"]
    assert run.metadata("train")["number"].to_dict() == {"n3": 3, "n7": 7}
    assert run.metadata("val").loc[5].to_dict() == {"site": "s1", "age": 5}
    assert_allclose(np.array(run.previews("val", [5])[0].split(","), float), data[0][5], rtol=1e-3)


def test_normalised_images_become_thumbnails_in_their_own_colours(record):
    colours = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1]])
    x = (colours[:, :, None, None].expand(3, 3, 80, 80) - torch.tensor([0.5, 0.4, 0.1])[:, None, None]) / 0.2
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    pictures = [Image.open(io.BytesIO(each)) for each in record(model, x, previews=True).previews("train", range(3))]
    assert pictures[0].size == (64, 64)
    assert_allclose([picture.getpixel((9, 9)) for picture in pictures], 255 * colours, atol=4)


def test_a_continued_run_stores_its_previews_once(run_path, mlp, data):
    sizes = []
    for previews in (False, True, True):
        with Recorder(mlp(), run_path, data, previews=previews) as recorder:
            recorder.capture(1)
        sizes.append(open_run(run_path).nbytes)
    assert sizes[0] < sizes[1] == sizes[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metadata": {"age": [1, 2]}}, "96 samples.*metadata 'age'.*not 2"),
        ({"metadata": ["age"]}, "a dict of columns"),
        ({"previews": {"test": True}}, "dict by probe"),
        ({"previews": [3] * 96}, "a text, a PIL image"),
        ({"score_all": ["test"]}, "score_all names 'test'"),
        ({"heads": "some"}, "heads must be"),
        ({"tokenizer": "gpt2"}, "Transformers tokenizer"),
        ({"loss_fn": "model"}, "returns its loss"),
    ],
)
def test_a_bad_option_is_named(record, mlp, data, options, message):
    with pytest.raises(InputError, match=message):
        record(mlp(), data, **options)


def test_what_cannot_be_previewed_or_read_twice_is_refused(record, mlp, data):
    with pytest.raises(InputError, match="tokenizer="):
        record(nn.Sequential(nn.EmbeddingBag(9, 4), nn.Linear(4, 2)), torch.randint(9, (5, 3)), previews=True)
    with pytest.raises(InputError, match="is a stream"):
        record(mlp(), iter([data]), max_samples=20, score_all=True)
