"""Checkpoints and logs that Lightning itself wrote."""

from pathlib import Path

import lightning
import pandas as pd
import pytest
import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from penult.store import ConflictError, InputError
from tests.capture.replaying.archives import Net, X, Y, replayed

pytestmark = pytest.mark.filterwarnings("ignore")

VALIDATION = {"val": (X[25:], Y[25:])}


class Classifier(lightning.LightningModule):
    """As is common, it has no `forward`."""

    def __init__(self, width, rate=0.2):
        super().__init__()
        self.save_hyperparameters()
        self.net = Net(width)
        self.criterion = nn.CrossEntropyLoss(torch.ones(3))

    def training_step(self, batch):
        loss = self.criterion(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.criterion(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate, momentum=0.5)


class TwoOptimisers(Classifier):
    def __init__(self, width):
        super().__init__(width)
        self.automatic_optimization = False

    def training_step(self, batch):
        self.zero_grad()
        self.manual_backward(super().training_step(batch))
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), 0.2) for part in self.net.children()]


def train(root, model=None, callbacks=(), saving=None, logger=CSVLogger, resume=None, data=(), **options):
    """Five batches an epoch."""
    torch.manual_seed(0)
    saver = ModelCheckpoint(save_top_k=-1, save_last=True, **saving or {})
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    options = {"max_epochs": 3, "log_every_n_steps": 1} | quiet | options
    trainer = lightning.Trainer(logger=logger(root), callbacks=[saver, *callbacks], **options)
    loaders = DataLoader(TensorDataset(X[:25], Y[:25]), 5), DataLoader(TensorDataset(*VALIDATION["val"]), 4)
    trainer.fit(model or Classifier(16), *data or loaders, ckpt_path=resume)
    return trainer


def assert_agrees_with_its_log(run):
    logged, computed = run.series("val_loss", "logged"), run.series("val_loss", "computed")
    assert computed.diff().abs().min() > 1e-4  # or a join that is one step off would pass
    pd.testing.assert_series_equal(logged[run.steps], computed, atol=1e-6, rtol=0)


def test_step_10_is_row_9_of_the_log(tmp_path, out):
    trainer = train(tmp_path)
    trainer.save_checkpoint(tmp_path / "lightning_logs/version_0/checkpoints/final.ckpt")
    run = replayed(tmp_path, out, model=Classifier, data=VALIDATION)
    assert (run.step_unit, run.steps) == ("update", [5, 10, 15])
    assert [run.step_info(step).epoch for step in run.steps] == [1, 2, 3]
    assert run.provenance.settings == {"width": 16, "rate": 0.2, "framework": "lightning"}
    assert run.step_info(10).checkpoint == "epoch=1-step=10.ckpt"
    rows = pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv").dropna(subset="val_loss").set_index("step")
    assert run.series("val_loss", "computed")[10] == pytest.approx(rows.val_loss[9], abs=1e-6)
    assert_agrees_with_its_log(run)
    alone = replayed(tmp_path / "lightning_logs/version_0/checkpoints/final.ckpt", tmp_path / "final.h5")
    assert alone.step_info(15).epoch == 3


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({"val_check_interval": 2, "saving": {"monitor": "val_loss"}, "max_epochs": 1}, {2: None, 4: None}),
        ({"accumulate_grad_batches": 2}, {3: 1, 6: 2, 9: 3}),
        ({"limit_train_batches": 2, "saving": {"save_weights_only": True}}, {2: 1, 4: 2, 6: 3}),
        ({"saving": {"save_on_train_epoch_end": False}, "logger": TensorBoardLogger}, {5: 1, 10: 2, 15: 3}),
    ],
)
def test_other_schedules_join_their_logs(tmp_path, out, options, epochs):
    train(tmp_path, **options)
    run = replayed(tmp_path, out, data=VALIDATION)
    assert {step: run.step_info(step).epoch for step in run.steps} == epochs
    assert_agrees_with_its_log(run)


class Data(lightning.LightningDataModule):
    def __init__(self, split=10):
        super().__init__()
        self.save_hyperparameters()

    def setup(self, stage):
        self.parts = [TensorDataset(X[rows], Y[rows]) for rows in torch.arange(40).tensor_split([self.hparams.split])]

    def train_dataloader(self):
        return DataLoader(self.parts[0], 5)

    def val_dataloader(self):
        return DataLoader(self.parts[1], 40)


class Smoothed(Classifier):
    def __init__(self, width):
        super().__init__(width)
        self.criterion = nn.CrossEntropyLoss(label_smoothing=0.3)


def test_the_data_the_loss_and_the_monitored_series_are_the_trainings(tmp_path, out):
    train(tmp_path, Smoothed(16), data=[Data(25)], saving={"monitor": "val_loss"})
    for exclude in ("epoch=1*", ()):
        run = replayed(tmp_path, out, model=Smoothed, data=Data, exclude=exclude)
    assert ({name: probe.rows for name, probe in run.probes.items()}, run.steps) == (
        {"train": 25, "val": 15},
        [5, 10, 15],
    )
    assert run.series_info["val_loss"].monitored
    assert_agrees_with_its_log(run)


def test_what_a_replay_cannot_do_as_the_training_did_is_asked_for(tmp_path, out):
    class Normalising(Data):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch[0] / 2, batch[1]

    def rooted(logits, labels):
        return nn.functional.cross_entropy(logits, labels, reduction="none").add(1).sqrt().mean()

    del (model := Classifier(16)).criterion
    model.criterion = rooted
    train(tmp_path, model)
    with pytest.raises(InputError, match=r"computes its own loss.*--loss"):
        replayed(tmp_path, out, model=model, data=VALIDATION)
    with pytest.raises(InputError, match="changes its batches in on_after_batch_transfer"):
        replayed(tmp_path, out, model=model, data=Normalising, loss_fn=rooted)
    assert_agrees_with_its_log(replayed(tmp_path, out, model=model, data=VALIDATION, loss_fn=rooted))


def test_two_optimisers_count_two_steps_a_batch(tmp_path, out):
    train(tmp_path, TwoOptimisers(16))
    run = replayed(tmp_path, out, data=VALIDATION)
    assert run.steps == [10, 20, 30]
    assert_agrees_with_its_log(run)


def test_a_training_that_was_resumed_in_another_folder(tmp_path, out):
    first = train(tmp_path, max_epochs=2).checkpoint_callback
    second = train(tmp_path, max_epochs=4, resume=first.last_model_path).checkpoint_callback
    run = replayed([second.dirpath, first.dirpath], out, data=VALIDATION)
    assert run.step_info(15).checkpoint == "version_1/checkpoints/epoch=2-step=15.ckpt"
    assert run.steps == [5, 10, 15, 20]
    assert_agrees_with_its_log(run)


def test_a_folder_that_two_experiments_used_is_refused_unless_vouched_for(tmp_path, folder, out):
    train(tmp_path, saving={"dirpath": folder, "enable_version_counter": False}, max_epochs=2)
    replayed(folder / "epoch=0-step=5.ckpt", out, data=VALIDATION)
    later = (folder / "epoch=1-step=10.ckpt").rename(tmp_path / "later.ckpt")
    train(tmp_path, Classifier(16, 0.21), saving={"dirpath": folder, "enable_version_counter": False}, max_epochs=2)
    with pytest.raises(ConflictError, match="another rate"):
        replayed(folder / "last.ckpt", out, data=VALIDATION)
    mixed = [folder / "epoch=0-step=5.ckpt", later]
    with pytest.raises(InputError, match=r"another rate.*--same-training"):
        replayed(mixed, tmp_path / "mixed.zarr", data=VALIDATION)
    assert replayed(mixed, tmp_path / "mixed.zarr", data=VALIDATION, same_training=True).steps == [5, 10]


def test_the_average_that_lightning_validates_is_the_default(tmp_path, out, notes):
    train(tmp_path, callbacks=[WeightAveraging()])
    run = replayed(tmp_path, out, data=VALIDATION)
    assert run.provenance.weights == "ema"
    assert "Using the averaged weights" in notes.text
    assert_agrees_with_its_log(run)
    raw = replayed(tmp_path, tmp_path / "raw.zarr", data=VALIDATION, weights="raw")
    assert abs(raw.series("val_loss", "computed")[15] - run.series("val_loss")[15]) > 1e-3


def test_a_class_is_not_made_with_defaults_in_place_of_saved_objects(tmp_path, out):
    class Configurable(Classifier):
        def __init__(self, width, notes=None, activation=nn.ReLU):
            super().__init__(width)
            self.save_hyperparameters()
            self.net.body[2] = activation()

    train(tmp_path, Configurable(16, tmp_path / "notes", nn.Tanh))
    with pytest.raises(InputError, match=r"cannot give safely \('activation'\)"):
        replayed(tmp_path, out, model=Configurable, data=VALIDATION)
    assert_agrees_with_its_log(replayed(tmp_path, out, model=Configurable(16, activation=nn.Tanh), data=VALIDATION))


def test_a_class_that_takes_one_configuration_is_not_made_without_it(tmp_path, out):
    class Configured(Classifier):
        def __init__(self, config):
            lightning.LightningModule.__init__(self)
            self.save_hyperparameters(config)
            self.net, self.criterion = Net(), nn.CrossEntropyLoss()

    class Defaulting(Configured):
        def __init__(self, config=None):
            super().__init__(config or {"rate": 0.1})

    train(tmp_path, Configured({"rate": 0.2}), max_epochs=1)
    for model, message in ((Configured, "argument: 'config'"), (Defaulting, "rate 0.2, but is made with 0.1")):
        with pytest.raises(InputError, match=f"{message}.*a function that makes it"):
            replayed(tmp_path, out, model=model, data=VALIDATION)


def test_the_folders_of_a_sharded_strategy(tmp_path, out):
    """FSDP needs a GPU, so its layout is made here from ordinary checkpoints."""
    for path in list(Path(train(tmp_path).checkpoint_callback.dirpath).iterdir()):
        contents = torch.load(path)
        path.unlink()
        tensors = {"model": contents.pop("state_dict"), "optimizer_0": contents.pop("optimizer_states")[0]}
        dcp.save(tensors, checkpoint_id=path)
        torch.save(contents, path / "meta.pt")
    run = replayed(tmp_path, out, model=Classifier, data=VALIDATION)
    assert run.steps == [5, 10, 15]
    assert_agrees_with_its_log(run)
