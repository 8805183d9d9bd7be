"""A batch over checkpoint folders."""

import os
from functools import partial

import numpy as np
import torch

from penult.capture import find_checkpoint_folders, replay
from penult.store import open_run
from tests.capture.replaying.archives import Net, X, Y, assert_holds, load, save_epochs, trained
from tests.docs_examples import ROOT
from tests.service.batch.archives import record, wide


def test_folders_are_replayed_and_then_analysed_with_the_runs(root, here):
    save_epochs(root / "sweep/one")
    os.truncate(save_epochs(root / "sweep/torn") / "epoch_2.pt", 500)
    (root / "other").mkdir()
    torch.save(Net(4).state_dict(), root / "other/epoch_1.pt")
    record(root / "a.zarr")

    def batch():
        task = partial(replay, model=Net, data=load)
        return here(output=root / "results", checkpoints=find_checkpoint_folders(root), replay=task)

    done = batch()
    statuses = {"a.zarr": "ok", "sweep/one": "ok", "sweep/torn": "partial", "other": "failed"}
    assert done.ranking["status"].to_dict() == statuses
    assert "epoch_2.pt is damaged" in done.problems["sweep/torn"][0]
    assert len(done.problems["other"]) == 1
    assert not [name for name in ("index.html", "ranking.csv") if "epoch_2.pt" in (done.folder / name).read_text()]
    expected = [trained(epoch).body(X).detach().double().numpy().var(0).var() for epoch in (1, 2, 3)]
    np.testing.assert_allclose(wide(done.table(), "sweep/one")["vovu"], expected, rtol=1e-5)

    save_epochs(root / "sweep/torn", (2,))
    again = batch()
    assert again.ranking["status"].to_dict() == statuses | {"sweep/torn": "ok"}
    assert again.analysed == ["other", "sweep/torn"]


def test_the_command_passes_options_on_and_skips_unchanged_folders(root, out, penult, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_epochs(root / "one", (1, 2, 3))
    np.savez("data.npz", x=X, y=Y)
    source = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nfrom tests.capture.replaying.archives import Net\n"
    (tmp_path / "model.py").write_text(source)
    command = ["batch", "archive", "-o", out, "--workers", 0, "--model", "model.py:Net", "--data", "data.npz", "--"]
    assert penult(*command, "--evry", 2).code == 2
    done = penult(*command, "--every", 2)
    assert (done.code, done.err) == (0, "Replaying 1 checkpoint folder.\n")
    assert_holds(open_run(out / "runs/one.zarr"), [1, 3])
    done = penult(*command, "--every", 2)
    assert (done.code, done.err) == (0, "")

    (tmp_path / "model.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    done = penult(*command, "--every", 2)
    assert (done.code, done.err.splitlines()[-1]) == (1, "one: Replay was ended by signal 9.")
