"""`penult replay`, with the user's code in files."""

import os
import sys

import numpy as np
import pytest
import torch

from penult.store import open_run
from tests.capture.replaying.archives import X, Y, assert_holds, save_epochs, state

MODEL, DATA = "tests.capture.replaying.archives:Net", "tests.capture.replaying.archives:load"


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_damaged_checkpoint_is_named_and_tried_again(penult, folder, run_path):
    os.truncate(save_epochs(folder) / "epoch_2.pt", 500)
    (folder / "epoch_4").mkdir()
    command = ["replay", folder, "--model", MODEL, "--data", DATA, "-o", run_path]
    done = penult(*command)
    assert done.code == 1
    assert done.out == f"Recorded 2 checkpoints (epochs 1 to 3) to {run_path}.\n"
    assert "epoch_2.pt is damaged" in done.err
    assert "epoch_4 is damaged or only partly written" in done.err
    save_epochs(folder, (2,))
    save_epochs(folder / "epoch_4", (4,), "model.pt")
    assert penult(*command)[:2] == (0, f"Recorded 2 checkpoints (epochs 2 to 4) to {run_path}; 2 recorded before.\n")
    assert_holds(open_run(run_path), [1, 2, 3, 4])
    assert penult(*command).out.startswith("Nothing new")


def test_one_function_serves_a_sweep_of_widths(penult, tmp_path):
    (tmp_path / "sweep_widths.py").write_text("def width_of(folder):\n    return int(folder.name[6:])\n")
    (tmp_path / "model.py").write_text(
        "from tests.capture.replaying.archives import Net, load\nfrom sweep_widths import width_of\n\n"
        "def build(folder):\n    return Net(width_of(folder))\n"
    )
    for width in (4, 8):
        (folder := tmp_path / f"width_{width}").mkdir()
        torch.save(state(1, width=width), folder / "epoch_1.pt")
        code = tmp_path / "model.py"
        assert not penult(
            "replay", folder, "--model", f"{code}:build", "--data", f"{code}:load", "-o", folder / "r.h5"
        ).code
        assert open_run(folder / "r.h5").activations(1).shape == (40, width)


def test_options_reach_the_run_and_no_path_does(penult, folder, out, tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    data = ["--data", f"train={tmp_path / 'a.npz'}", "--data", f"val={tmp_path / 'a.npz'}"]
    options = ["--layer", "body.0", "--every", 2, "--max-samples", 10, "--batch-size", 3, "--device", "cpu"]
    assert penult("replay", save_epochs(folder), "--model", MODEL, *data, *options, "-o", out).code == 0
    run = open_run(out)
    assert (run.steps, list(run.probes), run.probes["val"].rows) == ([1, 3], ["train", "val"], 10)
    expected = X[run.sample_ids()] @ state(3)["body.0.weight"].T + state(3)["body.0.bias"]
    np.testing.assert_allclose(run.activations(3, layer="body.0")[:], expected, atol=1e-6)
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "does not say what model it is for"),
        (["--model", "model.py"], "takes file.py:name or module:name"),
        (["--model", "absent.py:build"], "absent.py, which --model names, does not exist"),
        (["--model", "absent:build"], "No module named 'absent'"),
        (["--model", "mine.py:built"], "has no 'built': it defines fails, number"),
        (["--model", "mine.py:fails"], "mine.py:2 with ZeroDivisionError"),
        (["--model", "mine.py:number"], "must give a torch.nn.Module, not int"),
        (["--model", "script.py:build"], "if __name__ == '__main__'"),
        (["--model", MODEL, "--device", "abacus"], "The device abacus cannot be used"),
        (["--model", MODEL, "--data", "absent.npz"], "absent.npz does not exist"),
        (["--model", MODEL, "--data", DATA], "needs a name of its own"),
        (["--model", MODEL, "--mean", "0.5"], "this data is neither"),
    ],
)
def test_a_mistake_gets_one_sentence(penult, folder, out, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def fails():\n    1 / 0\n\ndef number():\n    return 3\n")
    (tmp_path / "script.py").write_text("raise SystemExit(2)\n")
    done = penult("replay", save_epochs(folder, (1,)), "--data", DATA, *arguments, "-o", out)
    assert done.code == 1
    assert message in done.err
    assert done.err.count("\n") == 1
    assert not out.exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_run_begun_on_the_cpu_goes_on_with_cuda(penult, folder, out):
    for epochs, device in (((1, 2), "cpu"), ((3,), "cuda")):
        arguments = ["--model", MODEL, "--data", DATA, "--device", device, "-o", out]
        assert penult("replay", save_epochs(folder, epochs), *arguments).code == 0
    assert_holds(open_run(out), [1, 2, 3])
