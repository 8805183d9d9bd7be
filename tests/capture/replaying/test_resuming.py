"""Reruns: what they add, what they retry and what they refuse."""

import gc
import os
import shutil
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from penult.capture import replay
from penult.capture.checkpoints.torch_files import FileTensor
from penult.capture.replaying import forecast
from penult.store import ConflictError, InputError, StorageError, create_run, open_run
from tests.capture.replaying.archives import Net, X, Y, assert_holds, load, replayed, save_epochs, state


class Shortcut(Net):
    """Has the same modules and weights, and computes something else."""

    def forward(self, x):
        return self.head(self.body(x) + x[:, :1])


def with_tanh():
    model = Net()
    model.body[2] = nn.Tanh()
    return model


def test_a_rerun_records_only_what_is_new(folder, run_path, monkeypatch):
    assert replay(save_epochs(folder, (1, 2, 4)), run_path, model=Net, data=load).recorded == [1, 2, 4]
    digest = open_run(run_path).digest
    assert replay(folder, run_path, model=Net, data=load).recorded == []
    assert open_run(run_path).digest == digest

    files, read = set(), FileTensor.read
    monkeypatch.setattr(FileTensor, "read", lambda tensor: files.add(tensor.archive.path.name) or read(tensor))
    done = replay(save_epochs(folder, (3, 5)), run_path, model=Net, data=load, batch_size=7)
    assert (done.recorded, done.kept) == ([3, 5], [1, 2, 4])
    assert files == {"epoch_3.pt", "epoch_4.pt", "epoch_5.pt"}
    assert_holds(open_run(run_path), [1, 2, 3, 4, 5])


def test_an_archive_may_move(folder, out, tmp_path):
    replayed(save_epochs(folder), out)
    assert_holds(replayed(save_epochs(shutil.copytree(folder, tmp_path / "moved"), (4,)), out), [1, 2, 3, 4])


def test_a_new_probe_is_added_to_the_steps(folder, out):
    replayed(save_epochs(folder), out)
    assert replayed(folder, out, data=load() | {"val": (X[:9], Y[:9])}).steps_with("val") == [1, 2, 3]
    with pytest.raises(ConflictError, match="probe 'val', which this data lacks"):
        replayed(folder, out)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"model": Shortcut}, "another model"),
        ({"model": with_tanh}, "another model"),
        ({"data": {"train": (X + 1e-3, Y)}}, "different inputs"),
        ({"data": {"train": (X, Y.roll(1))}}, "different inputs or labels"),
        ({"max_samples": 20}, "different inputs"),
        ({"layers": "body.0"}, "made with layers"),
    ],
)
def test_a_changed_model_or_probe_is_refused(folder, out, changed, message):
    digest = replayed(save_epochs(folder), out).digest
    with pytest.raises(ConflictError, match=message):
        replayed(save_epochs(folder, (4,)), out, **changed)
    assert open_run(out).digest == digest


@pytest.mark.parametrize("epoch", [1, 3])
def test_a_changed_checkpoint_is_refused(folder, out, epoch):
    digest = replayed(save_epochs(folder), out).digest
    path = folder / f"epoch_{epoch}.pt"
    before = path.stat()
    torch.save(state(epoch, seed=1), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ConflictError, match=rf"step {epoch} from other weights than \S+epoch_{epoch}.pt"):
        replayed(save_epochs(folder, (4,)), out)
    assert open_run(out).digest == digest
    assert replayed(folder, out, overwrite=True).steps == [1, 2, 3, 4]


def test_checkpoints_that_were_rotated_away_stay_in_the_run(folder, out, tmp_path):
    replayed(save_epochs(tmp_path / "gone"), out)
    with pytest.raises(ConflictError, match="another training"):
        replayed(save_epochs(tmp_path / "other", (4, 5), seed=1), out)
    with pytest.raises(ConflictError, match="another model"):
        replayed(save_epochs(folder, (4, 5)), out, model=with_tanh)
    assert_holds(replayed(folder, out), [1, 2, 3, 4, 5])


def test_a_run_from_elsewhere_is_left_alone(folder, out):
    with create_run(out) as writer:
        writer.add(1, X)
    with pytest.raises(ConflictError, match="not made by replay"):
        replayed(save_epochs(folder), out)


def test_a_mistake_does_not_cost_the_run_that_was_to_be_overwritten(folder, out):
    replayed(save_epochs(folder), out)
    for mistake in ({"data": (X[:, :2], Y)}, {"layers": "nowhere"}):
        with pytest.raises(InputError):
            replayed(folder, out, overwrite=True, **mistake)
    assert_holds(open_run(out), [1, 2, 3])


def test_a_run_is_overwritten_only_by_a_whole_one(folder, run_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    digest = replayed(save_epochs(folder), run_path).digest
    with pytest.raises(KeyboardInterrupt):
        replayed(folder, run_path, overwrite=True, progress=interrupt)
    torch.save(state(3, width=8), folder / "epoch_3.pt")
    with pytest.raises(InputError, match=r"epoch_3\.pt.*is left as it was"):
        replayed(folder, run_path, overwrite=True, skip_failed=True)
    assert open_run(run_path).digest == digest
    assert_holds(replayed(folder, run_path, overwrite=True, exclude="epoch_3*"), [1, 2])


def test_the_size_is_known_at_the_start(folder, out, monkeypatch, notes):
    monkeypatch.setattr(forecast, "_LARGE_BYTES", 0)
    monkeypatch.setattr(forecast, "_LONG_SECONDS", 0)
    replayed(save_epochs(folder), out)
    assert "Recording 3 checkpoints will take about 8.3 kB" in notes.text  # 40 x 16 activations and 3 x 16 weights each
    assert "2 more checkpoints will take about 0 min" in notes.text
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=9000))
    with pytest.raises(StorageError, match=r"needs about 16\.5 kB, and its disk has 9\.0 kB free"):
        replayed(folder, out.with_suffix(".h5"))
    assert not list(out.parent.glob("run.h5*"))


def test_damaged_checkpoints_do_not_stop_the_rest(folder, out):
    save_epochs(folder, (1, 2, 4))
    os.truncate(folder / "epoch_1.pt", 900)
    torch.save(state(3, width=8), folder / "epoch_3.pt")
    with pytest.raises(InputError, match=r"epoch_1.pt is damaged.*epoch_3.pt.*Recorded 2 checkpoints"):
        replayed(folder, out)
    assert_holds(open_run(out), [2, 4])
    assert_holds(replayed(save_epochs(folder, (1, 3)), out), [1, 2, 3, 4])


def test_an_interrupted_replay_goes_on_where_it_stopped(folder, run_path):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        replayed(save_epochs(folder), run_path, progress=interrupt)
    calls = []
    assert_holds(replayed(folder, run_path, progress=lambda *call: calls.append(call)), [1, 2, 3])
    assert calls == [(0, 1), (1, 1)]


@pytest.mark.filterwarnings("ignore")
def test_nothing_of_a_checkpoint_outlives_its_turn(folder, out):
    alive = []

    def count(done, total):
        if done in (2, 11):
            gc.collect()
            alive.append(sum(type(item) in (torch.Tensor, FileTensor) for item in gc.get_objects()))

    replayed(save_epochs(folder, range(12)), out, progress=count)
    assert alive[1] <= alive[0]
