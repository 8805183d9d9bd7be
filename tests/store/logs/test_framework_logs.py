"""Logs that the frameworks themselves write, against losses recomputed from the checkpoints that they write."""

import json
import shutil
from argparse import Namespace

import numpy as np
import pytest
import torch
from torch.nn.functional import linear, mse_loss
from torch.utils.data import DataLoader, TensorDataset

from penult.store import InputError, create_run, open_run
from penult.store.logs import attach_log, find_log

INPUTS = torch.randn(20, 3, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS.sum(dim=1, keepdim=True)


def loss_of(weights):
    return mse_loss(linear(INPUTS, weights["layer.weight"], weights["layer.bias"]), TARGETS).item()


def run_of(path, unit, steps):
    """`steps` gives each step's own description."""
    with create_run(path, step_unit=unit) as writer:
        for step, info in steps.items():
            writer.add(step, np.ones((2, 2)), **info)
    return path


def train_with_lightning(folder, every_updates=None, own_step=False, on_step=False, batch_size=2, **options):
    import lightning
    from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch, index):
            loss = mse_loss(self.layer(batch[0]), batch[1])
            self.log("train/loss", loss)
            return loss

        def validation_step(self, batch, index):
            self.log("val/loss", mse_loss(self.layer(batch[0]), batch[1]), on_step=on_step, on_epoch=True)

        def on_validation_epoch_end(self):
            if own_step:
                self.log("step", float(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.03)

    torch.manual_seed(0)
    model, data = Model(), DataLoader(TensorDataset(INPUTS, TARGETS), batch_size)
    untrained = loss_of(model.state_dict())
    trainer = lightning.Trainer(
        logger=[CSVLogger(folder / "csv"), TensorBoardLogger(folder / "events")],
        callbacks=[ModelCheckpoint(save_top_k=-1, every_n_train_steps=every_updates), LearningRateMonitor("epoch")],
        accelerator="cpu",
        log_every_n_steps=3,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    if not own_step:
        trainer.validate(model, data, verbose=False)
    trainer.fit(model, data, data)
    paths = sorted(folder.glob("csv/*/*/checkpoints/*.ckpt"))
    if not own_step:
        trainer.validate(model, data, ckpt_path=paths[0], verbose=False)
    saved = [torch.load(path) for path in paths]
    losses = {checkpoint["global_step"]: loss_of(checkpoint["state_dict"]) for checkpoint in saved}
    logs = {"csv": find_log(paths[0].parent), "events": find_log(folder / "events")}
    return Namespace(losses=dict(sorted(losses.items())), untrained=untrained, logs=logs)


@pytest.fixture(scope="module")
def lightning_run(tmp_path_factory):
    return train_with_lightning(tmp_path_factory.mktemp("lightning"), max_epochs=4, accumulate_grad_batches=2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("log", ["csv", "events"])
class TestLightning:
    def test_by_update(self, lightning_run, tmp_path, log):
        assert list(lightning_run.losses) == [5, 10, 15, 20]
        path = run_of(tmp_path / "run.zarr", "update", {step: {} for step in lightning_run.losses})
        attach_log(path, lightning_run.logs[log])
        run = open_run(path)
        assert run.series("val/loss").to_dict() == pytest.approx({0: lightning_run.untrained} | lightning_run.losses)
        roles = {name: info.role for name, info in run.series_info.items()}
        assert roles == {"val/loss": "validation", "train/loss": "train", "lr-SGD": None}
        assert run.scalars().loc[run.steps].notna().all(axis=None)

    @pytest.mark.parametrize("known", ["nothing", "epoch", "updates"])
    def test_by_epoch(self, lightning_run, tmp_path, log, known):
        steps = {n: {"nothing": {}, "epoch": {"epoch": n}, "updates": {"updates": 5 * n}}[known] for n in (2, 4)}
        path = run_of(tmp_path / "run.zarr", "epoch", steps)
        attach_log(path, lightning_run.logs[log])
        expected = dict(enumerate([lightning_run.untrained, *lightning_run.losses.values()]))
        assert open_run(path).series("val/loss").to_dict() == pytest.approx(expected)

    def test_steps_numbered_from_zero_need_their_epochs_or_an_offset(self, lightning_run, tmp_path, log):
        expected = dict(enumerate(lightning_run.losses.values()))
        stated = run_of(tmp_path / "stated.zarr", "epoch", {n: {"epoch": n + 1} for n in range(4)})
        attach_log(stated, lightning_run.logs[log])
        assert open_run(stated).series("val/loss").to_dict() == pytest.approx(expected)

        bare = run_of(tmp_path / "bare.zarr", "epoch", {n: {"epoch": n} for n in range(4)})
        with pytest.raises(InputError, match="--offset 0 if the first epoch ends at step 0"):
            attach_log(bare, lightning_run.logs[log])
        attach_log(bare, lightning_run.logs[log], offset=0)
        assert open_run(bare).series("val/loss").to_dict() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
def test_lightning_csv_is_known_away_from_its_folder(lightning_run, tmp_path):
    path = run_of(tmp_path / "run.zarr", "update", {10: {}})
    attach_log(path, shutil.copy(lightning_run.logs["csv"], tmp_path / "copy.csv"))
    assert open_run(path).series("val/loss")[10] == pytest.approx(lightning_run.losses[10])


@pytest.mark.filterwarnings("ignore")
def test_lightning_validating_within_epochs_and_stopping_within_one(tmp_path):
    trained = train_with_lightning(tmp_path, every_updates=5, max_steps=25, val_check_interval=5)
    by_update = run_of(tmp_path / "updates.zarr", "update", {step: {} for step in trained.losses})
    by_epoch = run_of(tmp_path / "epochs.zarr", "epoch", {1: {}, 2: {}})
    for path in (by_update, by_epoch):
        attach_log(path, trained.logs["csv"])
    assert open_run(by_update).series("val/loss").drop(0).to_dict() == pytest.approx(trained.losses)
    expected = {1: trained.losses[10], 2: trained.losses[20]}
    assert open_run(by_epoch).series("val/loss").drop(0).to_dict() == pytest.approx(expected)


def assert_joined(trained, tmp_path, steps, name="val/loss"):
    for log, path in trained.logs.items():
        run = run_of(tmp_path / f"{log}{len(steps)}.zarr", "update", steps)
        report = attach_log(run, path)
        assert dict(open_run(run).series(name)[list(steps)]) == pytest.approx({n: trained.losses[n] for n in steps})
    return report


@pytest.mark.filterwarnings("ignore")
def test_lightning_with_the_epoch_as_its_step(tmp_path):
    trained = train_with_lightning(tmp_path, own_step=True, max_epochs=4)
    assert_joined(trained, tmp_path, {step: {"epoch": step / 10} for step in trained.losses})


@pytest.mark.filterwarnings("ignore")
def test_lightnings_values_of_validation_batches_are_left_out(tmp_path):
    trained = train_with_lightning(tmp_path, on_step=True, max_epochs=3)
    report = assert_joined(trained, tmp_path, {step: {} for step in trained.losses}, "val/loss_epoch")
    assert "val/loss_step" not in report.series and "batches of held-out data" in report.notes[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("batches", "every"), [(4, 0.25), (3, 0.25), (4, 7)])
def test_lightning_validating_while_it_accumulates(tmp_path, batches, every):
    options = {"accumulate_grad_batches": batches, "val_check_interval": every}
    trained = train_with_lightning(tmp_path, batch_size=1, max_epochs=3, **options)
    assert len(trained.losses) >= 6
    for steps in (trained.losses, list(trained.losses)[1::3]):  # all checkpoints, or only the best few
        assert_joined(trained, tmp_path, {step: {} for step in steps})


@pytest.mark.filterwarnings("ignore")
def test_evenly_spaced_validations_are_placed_by_the_training_batch_that_follows_one(tmp_path):
    """Each is logged at a multiple of 3, and measures the update before."""
    options = {"accumulate_grad_batches": 3, "val_check_interval": 8, "limit_train_batches": 18, "max_epochs": 2}
    trained = train_with_lightning(tmp_path, every_updates=1, batch_size=1, **options)
    for log, path in trained.logs.items():
        run = run_of(tmp_path / f"{log}.zarr", "update", {step: {} for step in trained.losses})
        attach_log(run, path)
        logged = dict(open_run(run).series("val/loss"))
        assert [logged.get(step) for step in (2, 3, 8, 9)] == pytest.approx(
            [trained.losses[2], None, trained.losses[8], None]
        )


@pytest.mark.parametrize("seed", range(24))
def test_a_validation_is_at_the_checkpoint_that_was_saved_with_it(tmp_path, seed):
    """Whatever the accumulation, with a single checkpoint too. Each value is the update that it measured."""
    random = np.random.default_rng(seed)
    batches, accumulated = int(random.integers(4000, 6000)), int(random.choice([1, 4, 16]))
    interval, lines, validated, updates = batches // int(random.choice([2, 4])), ["epoch,step,val_loss"], [], 0
    for epoch, batch in np.ndindex(2, batches):
        steps = (batch + 1) % accumulated == 0 or batch + 1 == batches
        if (batch + 1) % interval == 0:
            validated.append(updates + steps)
            lines.append(f"{epoch},{updates},{validated[-1]}")
        updates += steps
    (tmp_path / "metrics.csv").write_text("\n".join(lines))
    (tmp_path / "hparams.yaml").touch()
    saved = sorted(random.choice(validated[2:], 1 + seed % 2, replace=False).tolist())
    run = run_of(tmp_path / "run.zarr", "update", {step: {} for step in saved})
    attach_log(run, tmp_path / "metrics.csv")
    logged = open_run(run).series("val_loss")
    assert logged[saved].tolist() == saved
    assert accumulated > 1 or logged.index.tolist() == validated


@pytest.fixture(scope="module")
def trainer_run(tmp_path_factory):
    from safetensors.torch import load_file
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def forward(self, x, labels):
            return {"loss": mse_loss(self.layer(x), labels), "logits": self.layer(x)}

    folder = tmp_path_factory.mktemp("trainer")
    data = [{"x": x, "labels": y} for x, y in zip(INPUTS, TARGETS, strict=True)]
    arguments = TrainingArguments(
        folder,
        num_train_epochs=3,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=20,
        learning_rate=0.05,
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_steps=2,
        # The first checkpoint counts as the best, so the evaluation after training differs from the last one.
        load_best_model_at_end=True,
        metric_for_best_model="loss",
        greater_is_better=True,
        report_to="tensorboard",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = Trainer(Model(), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    trainer.evaluate()
    trainer.save_state()
    (folder / "log.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in trainer.state.log_history))
    losses = {step: loss_of(load_file(folder / f"checkpoint-{step}/model.safetensors")) for step in (5, 10, 15)}
    assert trainer.state.log_history[-1]["eval_loss"] == pytest.approx(losses[5]) != losses[15]
    return Namespace(folder=folder, losses=losses)


@pytest.mark.parametrize("unit", ["update", "epoch"])
@pytest.mark.parametrize("log", [".", "trainer_state.json", "log.jsonl", "runs"])
def test_trainer(trainer_run, tmp_path, log, unit):
    expected = {step if unit == "update" else step // 5: loss for step, loss in trainer_run.losses.items()}
    path = run_of(tmp_path / "run.zarr", unit, {step: {} for step in expected})
    attach_log(path, trainer_run.folder / log)
    run = open_run(path)
    assert run.series("eval/loss" if log == "runs" else "eval_loss").to_dict() == pytest.approx(expected)
    if log == "trainer_state.json":
        about = run.series_info["eval_loss"]
        assert (about.monitored, about.direction, about.rows) == (True, "higher", pytest.approx(20, abs=1))
    # Neither the timings, nor the mean over the whole training that the Trainer calls train_loss.
    assert {name.removeprefix("train/").replace("/", "_") for name in run.series_info} == {
        "eval_loss",
        "loss",
        "grad_norm",
        "learning_rate",
    }


def test_the_newest_whole_trainer_state_is_found(trainer_run, tmp_path):
    folder = shutil.copytree(trainer_run.folder, tmp_path / "copy")
    assert find_log(folder) == folder / "checkpoint-15/trainer_state.json"
    (folder / "checkpoint-15/trainer_state.json").write_text('{"log_hist')
    assert find_log(folder) == folder / "trainer_state.json"
    (folder / "trainer_state.json").unlink()
    assert find_log(folder) == folder / "checkpoint-10/trainer_state.json"


def test_timm(tmp_path):
    from timm.utils import CheckpointSaver, update_summary

    model = torch.nn.ModuleDict({"layer": torch.nn.Linear(3, 1)})
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    saver = CheckpointSaver(model, optimizer, checkpoint_dir=str(tmp_path), decreasing=True)
    for epoch in range(3):
        optimizer.zero_grad()
        mse_loss(model["layer"](INPUTS), TARGETS).backward()
        optimizer.step()
        results = {"loss": loss_of(model.state_dict()), "top1": 50.0}
        update_summary(epoch, {"loss": 1.0}, results, tmp_path / "summary.csv", lr=0.1, write_header=epoch < 2)
        saver.save_checkpoint(epoch, metric=results["loss"])
    losses = [loss_of(torch.load(tmp_path / f"checkpoint-{n}.pth.tar")["state_dict"]) for n in range(3)]

    as_named = run_of(tmp_path / "named.zarr", "epoch", {n: {"epoch": n + 1} for n in range(3)})
    as_completed = run_of(tmp_path / "completed.zarr", "epoch", {n + 1: {} for n in range(3)})
    for path, first in ((as_named, 0), (as_completed, 1)):
        attach_log(path, find_log(tmp_path))
        assert open_run(path).series("eval_loss").to_dict() == pytest.approx(dict(enumerate(losses, first)))


def test_a_log_of_uncertain_origin_is_not_found(tmp_path):
    for version in ("version_0", "version_1"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "metrics.csv").touch()
    (tmp_path / "saved").mkdir()
    assert find_log(tmp_path) is None
    assert find_log(tmp_path / "saved") is None
