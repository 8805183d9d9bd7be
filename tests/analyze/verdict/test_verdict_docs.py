import shutil

import lightning
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from penult.analyze import best_step
from penult.store import open_run
from tests.docs_examples import commands, examples

pytestmark = pytest.mark.filterwarnings("ignore")


class Memoriser(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(10, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3))

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


@pytest.fixture
def program(overfitted, tmp_path, monkeypatch):
    """The files and names that the examples take to exist."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(overfitted[0], "run.zarr")
    torch.manual_seed(0)
    model, rows = Memoriser(), TensorDataset(torch.randn(90, 10), torch.randint(3, (90,)))
    optimizer = model.configure_optimizers()

    def train_one_epoch(model):
        optimizer.zero_grad()
        model.training_step(rows.tensors).backward()
        optimizer.step()

    return {"model": model, "train_set": rows, "train_one_epoch": train_one_epoch}


def run_page(page, names, penult):
    for block in examples(page):
        exec(block, names)
    for arguments in (each for block in examples(page, "sh") for each in commands(block)):
        done = penult(*arguments)
        assert done.code == 0 and done.out, done.err


def test_the_correlation_page(program, penult):
    run_page("docs/correlation.md", program, penult)


def test_the_verdict_page(program, penult):
    run_page("docs/verdict.md", program, penult)
    callback = program["RecordAndStop"]("lightning.zarr")
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(max_epochs=200, accelerator="cpu", callbacks=[callback], **quiet)
    trainer.fit(Memoriser(), DataLoader(program["train_set"], 90))
    for path in ("live.zarr", "lightning.zarr"):
        assert best_step(path).step + 8 <= open_run(path).steps[-1] < 60
