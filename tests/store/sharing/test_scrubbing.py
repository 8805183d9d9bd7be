import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.analyze import metrics
from penult.store import convert, create_run, open_run
from penult.store.sharing.scrubbing import clean_provenance, relative_ids

VALUES = np.random.default_rng(0).random((6, 4), np.float32)


def cleaned(**settings):
    return clean_provenance({"settings": settings}).settings


@pytest.mark.parametrize(
    "settings",
    [
        {"credentials": {"id": "hunter2"}},
        {"loggers": [{"api_key": "hunter2", "folder": "/home/ada/logs"}]},
        {"nested": [["/home/ada/a", "b"]]},
        {"wandb_token": "hunter2", "github-token": "hunter2", "headers": {"Authorization": "hunter2"}},
        {"user": "ada", "wandb": {"entity": "ada"}, "hostname": "ada-laptop"},
        {"command": "python /home/ada/train.py --hub-token hunter2 --out=C:\\Users\\ada\\x password=hunter2"},
        {"command": "/home/ada/train.py --api-key hunter2 --data /home/ada"},
        {"home": "/home/ada/", "other": "~ada/", "up": "../../home/ada/data"},
        {"note": "from postgres://ada:hunter2@db/x and 'https://x.test/a?sig=hunter2'"},
        {"/home/ada/data": 1, "hub": "hf_hunter2hunter2hunter2hunter2"},
    ],
)
def test_names_places_and_secrets_never_reach_a_run(settings):
    text = str(cleaned(**settings))
    assert "ada" not in text
    assert "hunter2" not in text


def test_ordinary_settings_are_kept():
    settings = {
        "pad_token": "<pad>",
        "max_tokens": 9,
        "tokenizer": "google/t5-base",
        "monitor": "val/loss",
        "ratio": "1 / 3 of each token class",
        "num_users": 4,
        "betas": [0.9, 0.99],
    }
    assert cleaned(**settings) == settings


def test_sample_ids_lose_signatures_and_home_folders_but_stay_distinct():
    links = [f"https://ada:hunter2@x.test/get?id={n}&X-Amz-Signature=hunter2&token=hunter2" for n in (1, 2)]
    assert relative_ids(links) == ["get?id=1", "get?id=2"]
    assert relative_ids(["/home/ada/1.png", "/home/bob/1.png", "/data/1.png"]) == ["~1/1.png", "~2/1.png", "data/1.png"]


@given(st.lists(st.lists(st.sampled_from(["home", "ada", "bob", "x"]), min_size=1, max_size=4), max_size=5))
def test_distinct_paths_give_distinct_ids(parts):
    paths = sorted({"/" + "/".join(path) for path in parts})
    assert len(set(relative_ids(paths))) == len(paths)


def test_a_shared_file_holds_no_private_text(tmp_path, penult):
    source, shared = tmp_path / "run.zarr", tmp_path / "shared.h5"
    with create_run(source, provenance={"settings": {"lr": 0.1, "trained_by": "Lovelace"}}) as writer:
        for step in (1, 2):
            ids = [f"patient-{row}" for row in range(6)]
            writer.add(step, VALUES, sample_ids=ids, checkpoint=f"lovelace/step-{step}/model.pt")
    # Uncompressed, so that the search sees everything.
    result = penult("convert", source, shared, "--share", "--no-compress")
    assert "'trained_by'" in result.err
    assert not [word for word in (b"patient", b"ovelace", bytes(tmp_path)) if word in shared.read_bytes()]
    run = open_run(shared)
    assert (run.provenance.settings, run.step_info(2).checkpoint) == ({"lr": 0.1}, "step-2/model.pt")
    kept = convert(source, shared, share=True, keep_settings=True, overwrite=True)
    assert kept.provenance == open_run(source).provenance


def test_next_token_labels_are_the_text_and_stay_home(tmp_path):
    source, tokens = tmp_path / "run.zarr", np.array([2, 0, 1, 1, 2, 0])
    with create_run(source) as writer:
        writer.add(1, VALUES, labels=tokens, weight=VALUES[:3], task="next-token")
    shared = convert(source, tmp_path / "shared.h5", share=True)
    assert shared.labels() is None
    assert shared.scalars().equals(open_run(source).scalars())
    assert metrics(shared)["vovu"][1] == pytest.approx(metrics(source)["vovu"][1], rel=1e-6)  # summed in another order
    assert np.array_equal(convert(source, tmp_path / "text.h5", share=True, labels=True).labels(), tokens)
    assert convert(source, tmp_path / "bare.h5", labels=False).labels() is None
