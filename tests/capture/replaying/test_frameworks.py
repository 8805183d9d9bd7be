"""Checkpoints with the entries that fairseq, MMEngine and Ultralytics save."""

import argparse

import torch

from penult.capture import replay
from penult.store import open_run
from tests.capture.replaying.archives import assert_holds, load, replayed, save_epochs, state, trained


def test_fairseq_counts_updates_whatever_its_names_count(folder, out):
    names = {"checkpoint_6_180": 180, "checkpoint_6_182": 182, "checkpoint6": 186, "checkpoint_last": 186}
    for name, updates in names.items():
        contents = {
            "cfg": {"model": argparse.Namespace(dropout=0.1), "checkpoint": {"keep_last_epochs": updates}},
            "model": state(updates - 180),
            "optimizer_history": [{"optimizer_name": "FairseqAdam", "num_updates": updates}],
            "extra_state": {"train_iterator": {"epoch": 6}},
        }
        torch.save(contents, folder / f"{name}.pt")
    run = replayed(folder, out)
    assert (run.step_unit, run.provenance.settings["model.dropout"]) == ("update", 0.1)
    assert_holds(run, {180: 0, 182: 2, 186: 6})


def test_mmengine_swaps_its_average_with_the_raw_weights(folder, out, tmp_path):
    def saved(raw, epoch):
        swapped = {"steps": torch.tensor(epoch * 5)} | {f"module.{key}": value for key, value in raw.items()}
        meta = {"epoch": epoch, "iter": epoch * 5, "mmengine_version": "0.10.7"}
        return {"meta": meta, "state_dict": state(epoch + 5), "message_hub": {}, "ema_state_dict": swapped}

    run = replayed(save_epochs(folder, (1, 2), "epoch_{}.pth", saved), out)
    assert (run.provenance.weights, run.step_info(2).epoch, run.step_info(2).updates) == ("ema", 2, 10)
    assert_holds(run, {1: 6, 2: 7})
    assert_holds(replayed(folder, tmp_path / "raw.zarr", weights="raw"), [1, 2])


def test_ultralytics_moves_its_average_when_training_ends(folder, out):
    def saved(epoch, **changed):
        log = {"epoch": [1, 2, 3, 4]}
        shared = {"best_fitness": 0.5, "train_args": {"lr0": 0.01}, "train_results": log}
        return {"epoch": epoch, "model": None, "ema": trained(epoch), **shared} | changed

    save_epochs(folder, (1, 2), "epoch{}.pt", lambda _, epoch: saved(epoch))
    for name, epoch in (("best", 2), ("last", 3)):
        torch.save(saved(epoch, model=trained(epoch), ema=None) | {"epoch": -1}, folder / f"{name}.pt")
    assert not replay(folder, out, data=load, allow_pickle=True).unplaced
    run = open_run(out)
    assert (run.provenance.weights, run.provenance.settings["lr0"]) == ("ema", 0.01)
    assert [run.step_info(step).epoch for step in run.steps] == [2, 3, 4]
    assert_holds(run, [1, 2, 3])
