import lightning as L
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, WeightAveraging
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanMetric

from penult.capture import Recorder
from penult.capture.callbacks.lightning import LightningRecorder
from penult.store import InputError, StorageError, open_run

pytestmark = pytest.mark.filterwarnings("ignore")


class Classifier(L.LightningModule):
    """It has no `forward`, and normalises its batches in a hook."""

    def __init__(self, rate=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3))

    def on_after_batch_transfer(self, batch, dataloader_idx):
        x, y = batch
        return x / 2 + (torch.randn_like(x) if self.trainer.training else 0), y

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        if self.trainer.accumulate_grad_batches > 1:
            self.log("step", float(self.current_epoch))
        self.log("val_loss", nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.rate)


@pytest.fixture
def fit(tmp_path, data):
    def fit(*callbacks, resume=None, **options):
        torch.manual_seed(0)
        model, (x, y) = Classifier(), data
        trainer = L.Trainer(
            **{"max_epochs": 3, "accelerator": "cpu", "enable_progress_bar": False} | options,
            callbacks=[*callbacks, ModelCheckpoint(tmp_path / "saved", "{step}", save_top_k=-1)],
            logger=CSVLogger(tmp_path),
        )
        train = DataLoader(TensorDataset(x[:64], y[:64]), 16, shuffle=True)
        trainer.fit(model, train, DataLoader(TensorDataset(x[64:], y[64:]), 10), ckpt_path=resume)
        return model

    return fit


def test_one_line_records_the_steps_of_the_checkpoints_and_changes_nothing(tmp_path, run_path, fit):
    recorded = fit(LightningRecorder(run_path))
    run = open_run(run_path)
    assert (run.step_unit, run.steps) == ("update", [4, 8, 12])
    assert [run.step_info(step).epoch for step in run.steps] == [1, 2, 3]
    assert [run.step_info(step).checkpoint for step in run.steps] == ["step=4.ckpt", "step=8.ckpt", "step=12.ckpt"]
    assert {name: probe.role for name, probe in run.probes.items()} == {"train": "train", "val": "validation"}
    assert run.provenance.settings == {"framework": "lightning", "rate": 0.1}
    for step in run.steps:
        assert_array_equal(
            run.head(step).weight, torch.load(tmp_path / f"saved/step={step}.ckpt")["state_dict"]["net.4.weight"]
        )
    log = pd.read_csv(tmp_path / "lightning_logs/version_0/metrics.csv")["val_loss"].dropna()
    assert_allclose(run.series("val_loss", "logged"), log)
    assert_allclose(run.series("val_loss", "computed"), log, rtol=1e-5)
    assert run.series_info["train_loss"].origin == "computed"  # not the last batch's
    plain = fit().state_dict()
    assert all(torch.equal(plain[name], value) for name, value in recorded.state_dict().items())


def test_resuming_from_an_earlier_checkpoint_supersedes(tmp_path, run_path, fit):
    fit(LightningRecorder(run_path))
    fit(LightningRecorder(run_path), resume=tmp_path / "saved/step=4.ckpt", max_epochs=2)
    run = open_run(run_path)
    assert (run.steps, run.superseded) == ([4, 8], [[8, 12]])
    assert_allclose(run.series("val_loss", "logged"), run.series("val_loss", "computed"), rtol=1e-5)


@pytest.mark.parametrize(
    ("every", "options", "epochs", "validated"),
    [
        (None, {"check_val_every_n_epoch": 2, "num_sanity_val_steps": 0}, {4: 1, 8: 2, 12: 3}, [8]),
        (None, {"val_check_interval": 2, "max_steps": 5}, {2: None, 4: 1, 5: None}, [2, 4]),
        (2, {"accumulate_grad_batches": 4, "max_epochs": 4}, {2: 2, 4: 4}, [1, 2, 3, 4]),
    ],
)
def test_schedules(tmp_path, fit, every, options, epochs, validated):
    fit(LightningRecorder(tmp_path / "run.zarr", every=every), **options)
    run = open_run(tmp_path / "run.zarr")
    assert {step: run.step_info(step).epoch for step in run.steps} == epochs
    assert run.steps_with("val") == run.steps
    assert [step for step in run.series("val_loss", "logged").index if step != 5] == validated


def test_a_trial_of_one_batch_leaves_no_run(run_path, fit):
    fit(LightningRecorder(run_path), fast_dev_run=True)
    assert not run_path.exists()


@pytest.mark.parametrize("every", [None, 4])
def test_the_weights_that_validation_evaluates_are_captured(tmp_path, fit, every):
    """Between validations too, and whichever callback comes first."""
    recorded = fit(LightningRecorder(tmp_path / "run.zarr", every=every), WeightAveraging(), check_val_every_n_epoch=2)
    run = open_run(tmp_path / "run.zarr")
    assert run.series("val_loss", "computed")[8] == pytest.approx(run.series("val_loss", "logged")[8], rel=1e-5)
    assert_array_equal(run.head(12).weight, recorded.net[4].weight.detach())  # training ends with the average
    plain = fit(WeightAveraging(), check_val_every_n_epoch=2).state_dict()
    assert all(torch.equal(plain[name], value) for name, value in recorded.state_dict().items())


def test_values_logged_while_gradients_accumulate_belong_to_the_captured_weights(tmp_path, fit):
    stopping = EarlyStopping("val_loss", patience=99)
    fit(LightningRecorder(tmp_path / "run.zarr"), stopping, accumulate_grad_batches=4, val_check_interval=0.25)
    run = open_run(tmp_path / "run.zarr")
    assert run.steps == [1, 2, 3] and "step" not in run.series_info
    assert_allclose(run.series("val_loss", "logged").loc[run.steps], run.series("val_loss", "computed"), rtol=1e-5)
    assert run.series_info["val_loss"].monitored


def test_what_cannot_be_recorded_is_refused_before_the_first_update(tmp_path, fit):
    with pytest.raises(InputError, match="'missing' is not in the model"):
        fit(LightningRecorder(tmp_path / "run.zarr", layers="missing"))
    assert not (tmp_path / "run.zarr").exists() and not (tmp_path / "saved").exists()


def test_a_failed_capture_does_not_end_the_training(tmp_path, fit, monkeypatch, caplog):
    def capture(recorder, step, real=Recorder.capture, **more):
        if step == 8:
            raise StorageError("The disk is full.")
        return real(recorder, step, **more)

    monkeypatch.setattr(Recorder, "capture", capture)
    fit(callback := LightningRecorder(tmp_path / "run.zarr"))
    assert (open_run(tmp_path / "run.zarr").steps, callback.failures) == ([4, 12], {8: "The disk is full."})
    assert "Step 8 was not recorded" in caplog.text and "failed at steps 8" in caplog.text


class Regressor(L.LightningModule):
    def __init__(self, loss):
        super().__init__()
        self.net, self.loss, self.validated = nn.Linear(12, 1), loss, []

    def training_step(self, batch):
        return self.loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.validated.append(batch_idx)
        self.log_dict(
            {"val_loss": self.training_step(batch), "val_mse": (self.net(batch[0]) - batch[1]).square().mean()}
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


class Averaging(Regressor):
    """It logs a metric, which is no number until the epoch ends."""

    def __init__(self, loss):
        super().__init__(loss)
        self.mean = MeanMetric()

    def validation_step(self, batch, batch_idx):
        self.validated.append(batch_idx)
        self.mean(self.training_step(batch))
        self.log("val_loss", self.mean)


class Quartic(nn.Module):
    def forward(self, output, target):
        return (output - target).pow(4).mean()


def fit_regressor(model, x, y, callback):
    loader = DataLoader(TensorDataset(x, y), 96)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    L.Trainer(max_epochs=1, accelerator="cpu", callbacks=[callback], **quiet).fit(model, loader, loader)
    run = open_run(callback.address)
    assert run.series("val_loss", "computed")[1] == pytest.approx(run.series("val_loss", "logged")[1], rel=1e-5)


@pytest.mark.parametrize("module", [Regressor, Averaging])
@pytest.mark.parametrize("loss", [nn.MSELoss(), nn.functional.l1_loss, nn.BCEWithLogitsLoss(), Quartic()])
def test_the_loss_is_the_one_that_validation_logs(run_path, data, module, loss):
    """Targets from 0 to 1 would otherwise be a question."""
    fit_regressor(model := module(loss), data[0], data[0][:, :1].sigmoid(), LightningRecorder(run_path))
    assert model.validated == [0]


@pytest.mark.parametrize("power", [1, 2])
def test_the_usual_formulas_are_recognised(run_path, data, power):
    model = Regressor(lambda z, y: (z - y).abs().pow(power).mean() ** (1 / power))
    fit_regressor(model, data[0], data[0][:, :1], LightningRecorder(run_path))


def test_a_loss_that_cannot_be_matched_is_asked_for_before_the_first_update(run_path, data):
    model, x = Regressor(Quartic().forward), data[0]
    with pytest.raises(InputError, match=r"computes its own loss.*loss_fn="):
        fit_regressor(model, x, x[:, :1], LightningRecorder(run_path))
    assert model.global_step == 0 and not run_path.exists()
    fit_regressor(model, x, x[:, :1], LightningRecorder(run_path, loss_fn=model.loss))
