"""Every page's commands and links, and the examples of the pages that no other test folder covers."""

import re

import lightning
import numpy as np
import pytest
import torch
import transformers as hf
import typer
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from penult.cli.main import build_app
from penult.store import convert, create_run, open_run
from tests.capture.replaying.test_lightning import Classifier
from tests.capture.replaying.test_lightning import train as train_lightning
from tests.capture.replaying.test_timm import train as train_timm
from tests.docs_examples import ROOT, commands, examples

pytestmark = pytest.mark.filterwarnings("ignore")

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
X = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
Y = X[:, :3].argmax(1)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page):
    known = typer.main.get_command(build_app()).commands
    for name, *words in (words for block in examples(page, "sh") for words in commands(block)):
        options = {"--help", *(flag for each in known[name].params for flag in (*each.opts, *each.secondary_opts))}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= options, name


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", (ROOT / page).read_text(encoding="utf-8")):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


@pytest.fixture
def run_commands(tmp_path, monkeypatch, penult):
    """Runs `penult` commands in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*argument_lists):
        for arguments in argument_lists:
            finished = penult(*arguments)
            assert finished.code == 0, finished.err

    return run


def shell(page):
    return [commands(block) for block in examples(page, "sh")]


def users_program():
    """The names that the examples take to exist."""

    def build():
        return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))

    def train_one_epoch(model):
        nn.functional.cross_entropy(model(X[:25]), Y[:25]).backward()
        torch.optim.SGD(model.parameters(), 0.3).step()
        model.zero_grad()

    sets = {"train_set": (X[:25], Y[:25]), "test_set": (X[25:], Y[25:]), "val_set": (X[25:], Y[25:])}
    return {"build": build, "model": build(), "train_one_epoch": train_one_epoch, "lr": 0.3, "torch": torch} | sets


def test_readme(run_commands):
    names = users_program()
    for block in examples("README.md"):
        exec(block, names)
    run_commands(*(words for block in shell("README.md") for words in block if words[1:2] == ["run.zarr"]))
    assert names["verdict"].step in open_run("run.zarr").steps


def test_runs_and_format(run_commands):
    names = {}
    for block in examples("docs/runs.md"):
        exec(block, names)
    run_commands(*shell("docs/runs.md")[0])
    exec(examples("docs/format.md")[0], names)
    np.testing.assert_array_equal(names["steps"].sel(step=10)[:100], names["first_rows"])


def test_recording(run_commands, tmp_path, monkeypatch):
    loop, perturbed, callbacks = examples("docs/recording.md")
    exec(loop, names := users_program())
    assert len(open_run("run.zarr").series("lr")) == 100

    (tmp_path / "run.zarr").rename("first.zarr")
    with eval(perturbed, names) as recorder:
        assert "perturbed_noise_loss" in recorder.capture(1)

    (tmp_path / "run.zarr").rename("second.zarr")
    imports, with_lightning, with_trainer = callbacks.split("\n\n")
    exec(f"{imports}\n{with_lightning}", names := {"lightning": lightning})
    names["trainer"].fit_loop.max_epochs = 1
    names["trainer"].fit(Classifier(16), DataLoader(TensorDataset(X, Y), 10))
    assert open_run("run.zarr").steps == [4]

    (tmp_path / "run.zarr").rename("third.zarr")
    exec(with_trainer, names := names | {"trainer": tiny_trainer()})
    names["trainer"].train()
    assert open_run("run.zarr").steps == [1, 2]


def tiny_trainer():
    config = hf.DistilBertConfig(vocab_size=9, dim=8, n_layers=1, n_heads=2, hidden_dim=8)
    arguments = hf.TrainingArguments("outputs", num_train_epochs=2, save_strategy="epoch", use_cpu=True, report_to=[])
    texts = [{"input_ids": [1 + n, 5], "labels": n % 2} for n in range(4)]
    return hf.Trainer(hf.DistilBertForSequenceClassification(config), arguments, train_dataset=texts)


def save_photos(folder):
    for number, name in enumerate("abc"):
        (folder / name).mkdir(parents=True)
        for index in range(2):
            Image.new("RGB", (40, 50), (90 * number, 40 * index, 9)).save(folder / name / f"{index}.png")
    return folder


def test_replay(run_commands, tmp_path):
    def replayed(arguments):
        run_commands(arguments)
        return open_run((tmp_path / "run.zarr").rename(f"{len(list(tmp_path.iterdir()))}.zarr")).steps

    (with_lightning, with_trainer, with_timm), (with_photos,) = shell("docs/replay.md")
    train_lightning(tmp_path)
    (tmp_path / "train.py").write_text("from tests.capture.replaying.archives import Net as build, load")
    assert replayed(with_lightning) == [5, 10, 15]

    tiny_trainer().train()
    (tmp_path / "data.py").write_text("import torch\nload = lambda: {'input_ids': torch.tensor([[1, 5], [2, 5]])}")
    assert replayed(with_trainer) == [1, 2]

    (archive := tmp_path / "output/train/my_run").mkdir(parents=True)
    train_timm(archive, save_photos(tmp_path / "datasets/pets"), averaged=False)
    assert replayed(with_timm) == [0, 1, 2]

    save_photos(tmp_path / "photos")
    model = "nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3))"
    (tmp_path / "model.py").write_text(f"from torch import nn\nbuild = lambda: {model}")
    (tmp_path / "checkpoints").mkdir()
    torch.save(eval(model).state_dict(), "checkpoints/epoch_3.pt")
    assert replayed(with_photos) == [3]

    names = users_program()
    torch.save(names["model"].state_dict(), "checkpoints/epoch_3.pt")
    exec(examples("docs/replay.md")[0], names)
    assert names["done"].recorded == [3]


def test_importing(run_commands, tmp_path):
    import h5py

    (from_folder, from_files, from_hdf5), (spelled_out,) = shell("docs/importing.md")[:2]
    values, labels = X.numpy(), Y.numpy()
    for folder in ("dumps", "a", "b", "checkpoints"):
        (tmp_path / folder).mkdir()
    for epoch in (1, 2):
        for name in ("dumps/train_epoch", "epoch_", "train_", "test_"):
            np.save(f"{name}{epoch}.npy", values * epoch)
        for folder in "ab":
            np.savez(f"{folder}/epoch_{epoch}.npz", fc7=values * epoch, gold=labels)
        torch.save({"fc.weight": X[:3] * epoch, "fc.bias": X[0, :3]}, f"checkpoints/epoch_{epoch}.pt")
    np.save("labels.npy", labels)
    np.save("test_labels.npy", labels)
    (tmp_path / "names.txt").write_text("cat\ndog\nowl\n")
    (tmp_path / "val.csv").write_text("n,species\n" + "".join(f"0,{['cat', 'dog', 'owl'][n]}\n" for n in labels))
    with h5py.File("features.h5", "w") as file:
        file["fc7"] = np.stack([values] * 10)

    run_commands(from_hdf5)
    assert open_run("run.h5").steps == list(range(10, 101, 10))
    for number, arguments in enumerate((from_folder, from_files, spelled_out)):
        run_commands(arguments)
        run = open_run((tmp_path / "run.zarr").rename(f"{number}.zarr"))
        np.testing.assert_array_equal(run.activations(2), values * 2)
    assert run.series("train_loss").equals(run.series("val_loss"))
    exec(examples("docs/importing.md")[0], names := {"y_train": labels})
    assert list(names["run"].probes) == ["train", "test"]


def test_logs(run_commands, tmp_path):
    with create_run("empty.zarr") as writer:
        for epoch in (1, 2, 3):
            writer.add(epoch, np.ones((2, 2)), epoch=epoch, updates=5 * epoch)
    first = train_lightning(tmp_path, max_epochs=2)
    train_lightning(tmp_path, resume=first.checkpoint_callback.last_model_path)
    (tmp_path / "metrics.csv").write_text("epoch,val_loss\n1,3\n2,2\n3,1\n")
    (tmp_path / "history.csv").write_text("epoch,holdout_loss\n0,3\n1,2\n2,1\n")
    for arguments in shell("docs/logs.md")[0]:
        convert("empty.zarr", "run.zarr", overwrite=True)
        run_commands(arguments)
        run = open_run("run.zarr")
        (held_out,) = (name for name, info in run.series_info.items() if info.role == "validation")
        assert list(run.series(held_out).index) == [1, 2, 3]
