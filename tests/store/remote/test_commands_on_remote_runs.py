import numpy as np
import pytest

from penult.store import convert, create_run, open_run, verify

STEP_BYTES = 300 * 32 * 4


@pytest.fixture
def local(tmp_path):
    """Eight steps of two probes."""
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    with create_run(tmp_path / "run.zarr") as writer:
        for step in range(8):
            weight = random.random((3, 32), np.float32)
            for probe in ("train", "test"):
                writer.add(step, random.random((300, 32), np.float32), labels=labels, weight=weight, probe=probe)
            writer.log(step, val_loss=(step - 4) ** 2)
    return tmp_path / "run.zarr"


@pytest.mark.parametrize("place", ["s3.zarr", "link.h5"])
def test_commands_fetch_what_they_need_and_repeat_no_secret(
    place, local, bucket, s3_server, web, penult, tmp_path, monkeypatch
):
    convert(local, tmp_path / "run.h5")
    if place == "s3.zarr":
        server, address = s3_server, convert(local, f"{bucket}/run.zarr").address
    else:
        server, address = web, f"{web.url.replace('//', '//me:dummy-secret@')}/run.h5?sig=dummy-secret"
    (made := tmp_path / "made").mkdir()
    monkeypatch.chdir(made)
    for number, (steps_needed, name, *options) in enumerate(
        [
            (0, "info"),
            (0, "best"),
            (8, "metrics", "-m", "vovu", "--format", "csv"),
            (8, "correlate", "-m", "vovu", "--against", "val_loss", "--format", "csv"),
            (2, "compare", local),
            (1, "embed", "--method", "pca", "--step", 3, "-o", "coordinates.npz"),
            (2, "convert", "part.h5", "--steps", 3, "--overwrite"),
            (16, "report", "-m", "pca"),
            (18, "verify"),  # HDF5's own structure too
        ]
    ):
        monkeypatch.setenv("PENULT_CACHE_DIR", str(made / f"cache-{number}"))
        server.reset()
        result = penult(name, address, *options)
        assert result.code == 0, result.err
        assert server.bytes_sent < (steps_needed * 1.1 + 1.5) * STEP_BYTES, name
        assert "dummy-" not in result.out + result.err
        if "csv" in options:
            monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / "cache"))
            assert result.out == penult(name, local, *options).out
    assert not [path for path in made.rglob("*") if path.is_file() and b"dummy-" in path.read_bytes()]


def test_recording_replay_and_logs_write_to_s3(bucket, suffix, tmp_path, penult):
    import torch

    from penult.capture import Recorder, replay

    def build():
        return torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.ReLU(), torch.nn.Linear(5, 2))

    torch.manual_seed(0)
    model, data = build(), {"train": (torch.randn(20, 4), torch.arange(20) % 2)}
    with Recorder(model, f"{bucket}/recorded.{suffix}", data, perturb=False) as recorder:
        recorder.capture(1)
    torch.save(model.state_dict(), tmp_path / "epoch_1.pt")
    replay(tmp_path, f"{bucket}/replayed.{suffix}", model=build, data=data, perturb=False)
    (tmp_path / "log.csv").write_text("epoch,val_loss\n1,0.25\n")
    assert penult("log", f"{bucket}/replayed.{suffix}", tmp_path / "log.csv").code == 0
    for name in ("recorded", "replayed"):
        run = open_run(f"{bucket}/{name}.{suffix}")
        np.testing.assert_allclose(run.activations(1)[:], model[:2](data["train"][0]).detach(), atol=1e-6)
        assert verify(run).whole
    assert run.series("val_loss").to_dict() == {1: 0.25}


def test_threads_that_ask_for_one_chunk_at_once_fetch_it_once():
    import time
    from concurrent.futures import ThreadPoolExecutor
    from types import SimpleNamespace

    from penult.store.backends.remote.kept_chunks import KeptChunks

    kept, fetches, rows = KeptChunks(), [], np.ones((2, 3), np.float32)
    array = SimpleNamespace(path="a", checksums=["0"], dtype="float32", shape=(2, 3))

    def fetch():
        fetches.append(time.sleep(0.05))
        return rows

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: kept.get(array, 0, fetch), range(4)))
    kept.close()
    assert len(fetches) == 1 and np.array_equal(found, [rows] * 4)
