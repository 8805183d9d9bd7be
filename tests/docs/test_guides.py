"""The pages that start from a reader's own model or files, run on small ones that the real frameworks make."""

from collections import OrderedDict
from pathlib import Path

import h5py
import lightning
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from penult.store import convert, create_run, open_run
from tests.capture.replaying.archives import Net, X, Y, save_epochs
from tests.capture.replaying.test_lightning import Classifier
from tests.capture.replaying.test_lightning import train as train_lightning
from tests.capture.replaying.test_timm import train as train_timm
from tests.docs.following import follow, run
from tests.docs_examples import commands, examples

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very"]
TEXTS = ["a good film", "a bad film", "very very good", "very bad"]
TINY = {"vocab_size": len(WORDS), "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def users_program(model):
    """The names that the examples take to exist."""

    def train_one_epoch(model):
        nn.functional.cross_entropy(model(X[:25]), Y[:25]).backward()
        torch.optim.SGD(model.parameters(), 0.3).step()
        model.zero_grad()

    sets = {"train_set": (X[:25], Y[:25]), "val_set": (X[25:], Y[25:])}
    return {"model": model, "train_one_epoch": train_one_epoch, "torch": torch} | sets


def text_trainer(model):
    """A Trainer for two epochs of one update, beside its data as train.csv and dev.jsonl."""
    table = pd.DataFrame({"text": TEXTS, "label": [0, 1, 0, 1]})
    table.to_csv("train.csv", index=False)
    table[::-2].to_json("dev.jsonl", orient="records", lines=True)
    Path("vocabulary").mkdir(exist_ok=True)
    Path("vocabulary/vocab.txt").write_text("\n".join(WORDS))
    tokenizer = hf.BertTokenizerFast.from_pretrained("vocabulary")
    rows = [
        {"input_ids": ids, "labels": ids if model.can_generate() else label}
        for ids, label in zip(tokenizer(TEXTS, padding=True).input_ids, table.label, strict=True)
    ]
    arguments = hf.TrainingArguments("outputs", num_train_epochs=2, save_strategy="epoch", use_cpu=True, report_to=[])
    return hf.Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)


def text_classifier():
    return hf.BertForSequenceClassification(hf.BertConfig(**TINY, intermediate_size=8))


def save_photos(folder):
    for number, name in enumerate("abc"):
        (folder / name).mkdir(parents=True)
        for index in range(2):
            Image.new("RGB", (40, 50), (90 * number, 40 * index, 9)).save(folder / name / f"{index}.png")
    return folder


def test_the_readme():
    save_epochs(Path("checkpoints"), range(1, 7))
    Path("train.py").write_text("from tests.capture.replaying.archives import Net as build, load")
    skipped = {name: f"# {name}" for name in ("pip install", "penult demo")}  # each has its own test
    follow("README.md", users_program(Net()), replacing=skipped)
    assert (len(open_run("run.zarr").steps), len(open_run("live.zarr").steps)) == (6, 30)


def test_recording():
    loader = DataLoader(TensorDataset(X, Y), 10)
    given = {"lightning": lightning, "module": Classifier(16), "train_loader": loader, "val_loader": loader}
    follow("docs/guides/record.md", users_program(Net()) | given | {"hf_trainer": text_trainer(text_classifier())})
    assert len(open_run("run.zarr").series("val_loss")) == 30
    assert (open_run("lightning.zarr").steps, open_run("trainer.zarr").steps) == ([4, 8, 12], [1, 2])


def test_replaying(tmp_path):
    train_lightning(tmp_path)
    Path("train.py").write_text("from tests.capture.replaying.archives import Net as build, load")
    text_trainer(text_classifier()).train()
    (archive := tmp_path / "output/train/my_run").mkdir(parents=True)
    train_timm(archive, save_photos(tmp_path / "datasets/pets"), averaged=False)
    save_photos(tmp_path / "photos")
    model = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3))"
    Path("model.py").write_text(f"from torch import nn\nbuild = lambda: {model}")
    Path("checkpoints").mkdir()
    torch.save(eval(model).state_dict(), "checkpoints/epoch_3.pt")

    follow("docs/guides/replay.md")
    steps = {"lightning": [5, 10, 15], "trainer": [1, 2], "timm": [0, 1, 2], "photos": [3]}
    assert {name: open_run(f"{name}.zarr").steps for name in steps} == steps


def test_importing():
    values, labels, names = X.numpy(), Y.numpy(), np.array(["cat", "dog", "owl"])
    for folder in ("dumps", "a", "b", "checkpoints"):
        Path(folder).mkdir()
    for epoch in (1, 2):
        for name in ("dumps/train_epoch", "dumps/test_epoch", "epoch_"):
            np.save(f"{name}{epoch}.npy", values * epoch)
        np.savez(f"dumps/head_epoch{epoch}.npz", weight=values[:3] * epoch, bias=values[0, :3])
        for folder in "ab":
            np.savez(f"{folder}/epoch_{epoch}.npz", fc7=values * epoch, gold=labels)
        torch.save({"fc.weight": X[:3] * epoch, "fc.bias": X[0, :3]}, f"checkpoints/epoch_{epoch}.pt")
    for name in ("labels", "dumps/train_labels", "dumps/test_labels"):
        np.save(name, labels)
    np.save("dumps/class_names", names)
    Path("names.txt").write_text("\n".join(names))
    pd.DataFrame({"n": 0, "species": names[labels]}).to_csv("val.csv", index=False)
    with h5py.File("features.h5", "w") as file:
        file["fc7"] = np.stack([values] * 10)

    evaluated = values * 2, values[:3].T * 2, values[0, :3], 0.5
    follow("docs/guides/import.md", {"train_and_evaluate": lambda: evaluated, "y_val": labels})
    assert open_run("stacked.zarr").steps == list(range(10, 101, 10))
    np.testing.assert_array_equal(open_run("named.zarr").activations(2), values * 2)
    expected = nn.functional.cross_entropy(4 * X @ X[:3].T + X[0, :3], Y).item()
    for name, series in ("run", "test_loss"), ("spelled", "val_loss"), ("written", "val_loss"):
        assert open_run(f"{name}.zarr").series(series)[2] == pytest.approx(expected, rel=1e-5)


def test_attaching_logs(tmp_path):
    with create_run("run.zarr") as writer:
        for epoch in (1, 2, 3):
            writer.add(epoch, np.ones((2, 2)), epoch=epoch, updates=5 * epoch)
    convert("run.zarr", "empty.zarr")
    first = train_lightning(tmp_path, max_epochs=2)
    train_lightning(tmp_path, resume=first.checkpoint_callback.last_model_path)
    Path("metrics.csv").write_text("epoch,val_loss\n1,3\n2,2\n3,1\n")
    Path("history.csv").write_text("epoch,holdout_loss\n0,3\n1,2\n2,1\n")
    follow("docs/guides/logs.md")
    assert "holdout_loss" not in open_run("run.zarr").series_info

    for arguments in commands(examples("docs/guides/logs.md", "sh")[0])[:3]:
        convert("empty.zarr", "run.zarr", overwrite=True)
        run(["penult", *arguments])
        logged = open_run("run.zarr")
        (held_out,) = (name for name, info in logged.series_info.items() if info.role == "validation")
        assert list(logged.series(held_out).index) == [1, 2, 3]


def test_judging_an_encoder():
    torch.manual_seed(0)
    encoder = nn.Sequential(OrderedDict(backbone=Net().body, projector=nn.Linear(16, 8)))
    printed = follow("docs/guides/encoder.md", users_program(encoder) | {"encoder": encoder})["printed"]
    assert all(word in printed["penult transfer encoder.zarr"] for word in ("backbone", "projector", "knn_accuracy"))
    assert "layer" in printed["penult best encoder.zarr"]


def test_studying_a_language_model():
    text_trainer(hf.GPT2LMHeadModel(hf.GPT2Config(**TINY))).train()
    printed = follow("docs/guides/language-model.md")["printed"]
    assert "very very good" in printed["penult tokens run.zarr --show memorised"]
