"""Finding checkpoints, and their steps."""

import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from penult.capture.checkpoints import find_checkpoint_folders
from penult.capture.checkpoints.numbering import number_checkpoints
from penult.store import InputError
from tests.capture.replaying.archives import X, assert_holds, replayed, save_epochs, state

NAMES = {
    "epoch_{}.pt": "epoch",
    "epoch={:02d}-val_loss=0.31.ckpt": "epoch",
    "resnet18_seed1_lr1e-4_ep{}.pth": "epoch",
    "modelEpoch{}.pth.tar": "epoch",
    "net_{}epochs.pt": "epoch",
    "vgg16_e{}_acc93.pt": "epoch",
    "with_optimizer_epoch{}.pt": "epoch",
    "iter_{:07d}.pth": "update",
    "global_step{}.pt": "update",
    "model-{}-steps.pt": "update",
    "resnet50_{}.pt": "step",
    "{}.pt": "step",
    "model{}.pkl": "step",
    "weights.{:03d}-0.45.pt": "step",
    "mlp_lr1e-3_bs64_{}.pt": "step",
    "model_20240101_120000_{}": "step",
}


@pytest.mark.parametrize(("name", "unit"), NAMES.items())
def test_steps_come_from_names_in_numeric_order(folder, name, unit):
    series = number_checkpoints(list(save_epochs(folder, (0, 2, 10), name).iterdir()))
    assert series.unit == unit
    assert [(step, entry.path.name) for step, entry in series.steps.items()] == [
        (n, name.format(n)) for n in (0, 2, 10)
    ]


@given(st.sampled_from(list(NAMES)[:-1]), st.sets(st.integers(0, 10**7), min_size=1, max_size=4))
def test_any_steps_are_recovered_from_their_names(tmp_path_factory, name, steps):
    folder = tmp_path_factory.mktemp("names")
    for step in steps:
        torch.save({"weight": torch.ones(2)}, folder / name.format(step))
    assert list(number_checkpoints(list(folder.iterdir())).steps) == sorted(steps)


@pytest.mark.parametrize("wrap", [lambda weights, n: weights, lambda weights, n: {"epoch": n, "model": weights}])
def test_copies_count_once(folder, out, wrap):
    save_epochs(folder, (2, 10), wrap=wrap)
    shutil.copy(folder / "epoch_10.pt", folder / "epoch_10-v1.pt")
    (folder / "last.pt").symlink_to("epoch_10.pt")
    torch.save(wrap(state(2), 2), folder / "best.pt")
    run = replayed(folder, out)
    assert_holds(run, [2, 10])
    assert [run.step_info(step).checkpoint for step in run.steps] == ["epoch_2.pt", "epoch_10.pt"]


def test_two_trainings_in_one_folder_are_not_mixed(folder, out):
    save_epochs(save_epochs(folder), (1, 2), "epoch_{}-v1.pt", seed=1)
    with pytest.raises(InputError, match=r"epoch_1.pt and \S+epoch_1-v1.pt are both epoch 1.*--exclude"):
        replayed(folder, out)
    assert not out.exists()
    assert_holds(replayed(folder, out, exclude="*-v1*"), [1, 2, 3])


def test_a_checkpoint_with_no_step_is_named_and_given_none(folder, out, tmp_path, notes):
    torch.save(state(9), folder / "resnet18_final.pt")
    assert_holds(replayed(folder, tmp_path / "alone.zarr"), {0: 9})
    torch.save(state(8), folder / "resnet18_best.pt")
    with pytest.raises(InputError, match="Nothing says which step"):
        replayed(folder, out)
    assert_holds(replayed(save_epochs(folder), out), [1, 2, 3])
    assert "Left out 'resnet18_best.pt', 'resnet18_final.pt'" in notes.text


def test_updates_number_the_steps_when_epochs_repeat(folder, out, tmp_path):
    save_epochs(folder, (1, 2, 3), "{}.pt", lambda weights, n: {"model": weights, "epoch": n // 2, "iter": n * 50})
    run = replayed(folder, out)
    assert run.step_unit == "update"
    assert_holds(run, {50: 1, 100: 2, 150: 3})
    assert (
        replayed(save_epochs(tmp_path / "bare", name="{}.pt"), tmp_path / "b.h5", step_unit="epoch").step_unit
        == "epoch"
    )


def steps_of(folder):
    numbered = number_checkpoints(list(folder.iterdir()))
    return {step: each.path.name for step, each in numbered.steps.items()}, [path.name for path in numbered.unplaced]


def test_bare_numbers_of_two_units_are_not_mixed(folder):
    for epoch, name in enumerate(["checkpoint_6_180", "checkpoint_6_182", "checkpoint_6_184", "checkpoint6"]):
        torch.save(state(epoch), folder / f"{name}.pt")
    assert steps_of(folder) == ({n: f"checkpoint_6_{n}.pt" for n in (180, 182, 184)}, ["checkpoint6.pt"])


@pytest.mark.parametrize(("name", "epoch"), [("final.pt", -1), ("final.pt", 2**63 - 1), ("epoch_9999.pt", 9999)])
def test_a_placeholder_is_no_step(folder, name, epoch):
    save_epochs(folder, (1, 2), wrap=lambda weights, n: {"model": weights, "epoch": n})
    torch.save({"model": state(3), "epoch": epoch}, folder / name)
    assert steps_of(folder) == ({1: "epoch_1.pt", 2: "epoch_2.pt"}, [name])


def test_steps_that_count_from_zero_may_end_in_nines(folder):
    for epoch, step in enumerate((9, 99, 999)):
        torch.save(state(epoch), folder / f"iter_{step}.pt")
    assert list(steps_of(folder)[0]) == [9, 99, 999]


def test_updates_that_start_again_each_epoch_order_nothing(folder):
    for number, (epoch, step) in enumerate([(1, 100), (1, 200), (2, 50)]):
        torch.save(state(number), folder / f"epoch{epoch}_step{step}.pt")
    with pytest.raises(InputError, match="from the start of each epoch"):
        steps_of(folder)
    (folder / "epoch1_step100.pt").unlink()
    assert steps_of(folder) == ({1: "epoch1_step200.pt", 2: "epoch2_step50.pt"}, [])


def test_a_folder_for_each_step(folder, out, tmp_path):
    for epoch in (2, 10):
        save_epochs(folder / f"epoch_{epoch}", (epoch,), "net.pt")
        torch.save({"state": {}, "param_groups": []}, folder / f"epoch_{epoch}" / "optimizer.pt")
    assert_holds(replayed(folder, out), [2, 10])
    run = replayed(sorted(folder.glob("*/net.pt")), tmp_path / "files.zarr")
    assert_holds(run, [2, 10])
    assert run.step_info(2).checkpoint == "epoch_2/net.pt"


def test_every(folder, out):
    save_epochs(folder, range(1, 8))
    assert_holds(replayed(folder, out, every=4), [1, 5, 7])
    assert_holds(replayed(folder, out), range(1, 8))


def test_finding_the_trainings_of_an_archive(tmp_path, out):
    root = tmp_path / "archive"
    trainings = ["0", "1", "lightning_logs/version_0/checkpoints", "lr_0.1_epoch_3", "width_2/saved", "width_10/saved"]
    for name in trainings:
        save_epochs(root / name, (1, 2))
    save_epochs(root / "x" / "step_5", (1,), "model.pt")
    save_epochs(root / ".trash", (1,))
    (root / "data" / "3").mkdir(parents=True)
    torch.save({"inputs": X}, root / "data" / "part_1.pt")
    (root / "data" / "paths.pth").write_text("/somewhere\n")
    (root / "data" / "loop").symlink_to(root)
    assert find_checkpoint_folders(root) == [root / Path(name) for name in [*trainings, "x"]]
    with pytest.raises(InputError, match="7 trainings"):
        replayed(root, out)
    assert_holds(replayed(root / "lightning_logs", out), [1, 2])


def test_the_step_in_a_checkpoint_comes_before_that_in_its_name(folder, out, tmp_path, notes):
    save_epochs(folder, wrap=lambda weights, n: {"model": weights, "epoch": n - 1})
    assert_holds(replayed(folder, out), {0: 1, 1: 2, 2: 3})
    assert "epoch_1.pt is epoch 0" in notes.text
    with pytest.raises(InputError, match="count their steps by update, not by epoch"):
        replayed(save_epochs(tmp_path / "others", name="iter_{}.pt"), out)
