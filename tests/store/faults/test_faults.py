import errno
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest

from penult.analyze import metrics
from penult.store import DamagedRunError, InputError, RunBusyError, StorageError, create_run, open_run, verify
from penult.store.format import chunks, manifest
from tests.store.faults import trials


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(manifest, "_SEGMENT_BYTES", 3000)


@pytest.mark.parametrize("work", trials.WORK)
def test_kills_lose_nothing(work, run_path, small_pieces):
    chance = random.Random(work)
    landed = (trials.kill_trial(work, run_path.suffix, run_path.parent, chance) for _ in range(30))
    assert any(landed)  # stops at the first kill that comes before the work's end


@pytest.mark.parametrize("work", ["converting", "importing"])
def test_kills_while_overwriting_leave_a_whole_run(work, run_path, small_pieces):
    chance = random.Random(work)
    assert any(trials.overwrite_trial(work, run_path.suffix, run_path.parent, chance) for _ in range(30))


def test_damage_never_gives_wrong_numbers(run_path, small_pieces):
    trials.record(run_path)
    chance = random.Random(0)
    assert {"named", "refused"} <= {trials.damage_trial(run_path, run_path.parent, chance) for _ in range(20)}


def test_a_full_disk_loses_nothing(run_path, monkeypatch):
    synced, sync = iter(range(40)), os.fsync

    def sync_until_full(file):
        if next(synced, None) is None and not os.path.isdir(file):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", sync_until_full)
    trials.full_disk_trial(run_path, lambda: monkeypatch.setattr(os, "fsync", sync))


def python(code, *arguments):
    finished = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_failed_sealing_keeps_the_sealed_file_and_the_parts(tmp_path):
    path = tmp_path / "run.h5"
    trials.record(path)
    before = path.read_bytes()
    code = f"""
import resource, sys
from penult.store import StorageError, create_run
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) // 2},) * 2)
try:
    with create_run(sys.argv[1]) as writer:
        writer.log(1, late=5)
except StorageError as error:
    print(error)
"""
    assert "Cannot write to" in python(code, path)
    assert path.read_bytes() == before and open_run(path).series("late")[1] == 5
    create_run(path).close()
    assert os.listdir(tmp_path) == ["run.h5"] and verify(path).whole


@pytest.mark.parametrize("suffix", trials.SUFFIXES)
def test_a_read_only_archive_is_analysed_and_not_written(suffix, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        trials.record(path := Path(folder, f"run{suffix}"))
        expected = metrics(path, "vovu")
        create_run(path).close()
        monkeypatch.setenv("PENULT_CACHE_DIR", f"{folder}/cache")
        for entry in [Path(folder), *Path(folder).rglob("*")]:
            entry.chmod(0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # permissions do not bind root
        try:
            assert metrics(path, "vovu").equals(expected)
            with pytest.raises(StorageError, match="Permission denied"):
                create_run(path)
        finally:
            os.seteuid(user)
        assert os.listdir(folder) == [path.name]


def test_a_batch_names_a_folder_that_it_may_not_read(tmp_path, monkeypatch, penult):
    trials.record(tmp_path / "archive/open.zarr")
    trials.record(tmp_path / "archive/private/run.zarr")

    def denied_inside(function):
        def guarded(path, *arguments, **options):
            if "archive/private" in str(path):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
            return function(path, *arguments, **options)

        return guarded

    monkeypatch.setattr(os, "scandir", denied_inside(os.scandir))  # permissions do not bind root
    monkeypatch.setattr(os, "stat", denied_inside(os.stat))
    code, _, err = penult("batch", tmp_path / "archive", "-o", tmp_path / "out", "-m", "vovu", "--workers", "0")
    assert code == 1 and "private" in err and "Permission denied" in err
    assert "open.zarr,metric,vovu" in (tmp_path / "out/results.csv").read_text()


def test_readers_see_whole_steps_while_a_writer_records_and_seals(run_path, small_pieces):
    trials.record(run_path, [1])
    writer = threading.Thread(target=lambda: [trials.record(run_path, [n, n + 1]) for n in range(2, 14, 2)])
    writer.start()
    counts = [1]
    while writer.is_alive():
        run = open_run(run_path)
        assert run.steps == run.steps_with("test") == list(range(1, len(run.steps) + 1))
        np.testing.assert_array_equal(run.activations(run.steps[-1]), trials.activations(run.steps[-1]))
        counts.append(len(run.steps))
    assert counts == sorted(counts) and len(open_run(run_path).steps) == 13


def test_a_writer_in_another_process_is_refused(run_path):
    code = "import sys, penult.store as s\ntry: s.create_run(sys.argv[1])\nexcept s.RunBusyError as e: print(e)"
    with create_run(run_path):
        assert "Another writer" in python(code, run_path)
        with pytest.raises(RunBusyError):
            create_run(run_path)


def forge(path, pattern, replacement):
    """Edit a manifest and mend its checksum, as a run made by another program could."""
    head = path / manifest.HEAD_KEY
    lines, count = re.subn(pattern, replacement, head.read_bytes().split(b"\n", 2)[2])
    assert count
    head.write_bytes(manifest.Manifest(tail=lines).whole())


FORGERIES = {
    "rows": (rb'"shape":\[60,8\]', b'"shape":[2000000000,8]'),
    "chunk": (rb'\[60,8\](.*?)"chunk_rows":60', rb'[2000000000,8]\1"chunk_rows":2000000000'),
    "units": (rb'"shape":\[60,8\]', b'"shape":[60,1000000000000]'),
    "path": (rb'"path":"activations/train', b'"path":"activations/../..'),
    "objects": (rb'"float32"', b'"object"'),
    "nesting": (rb'"record":"closed"', b'"record":"closed","x":' + b"[" * 100_000 + b"]" * 100_000),
}


def test_forged_runs_are_refused_within_a_gigabyte(tmp_path):
    trials.record(tmp_path / "whole.zarr", [1])
    for name, edit in FORGERIES.items():
        forge(shutil.copytree(tmp_path / "whole.zarr", tmp_path / f"{name}.zarr"), *edit)
    code = """
import resource, sys
from penult.store import DamagedRunError, open_run
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        open_run(path).activations(1)[:]
    except DamagedRunError as error:
        print(error)
"""
    paths = [tmp_path / f"{name}.zarr" for name in FORGERIES]
    assert python(code, *paths).count("is damaged or invalid") == len(FORGERIES)


def test_a_newer_format_is_refused(run_path):
    trials.record(run_path, [1])
    file = run_path if run_path.is_file() else run_path / manifest.HEAD_KEY
    file.write_bytes(file.read_bytes().replace(b'"penult_format":2', b'"penult_format":9', 1))
    with pytest.raises(InputError, match=r"format version 9.*upgrade Penult"):
        open_run(run_path)


@pytest.mark.parametrize("part", ["activations/train/penultimate/1/c.0.0", "activations/train"])
def test_links_are_not_followed(tmp_path, part):
    trials.record(path := tmp_path / "run.zarr", [1])
    (path / part).rename(tmp_path / "outside")
    (path / part).symlink_to(tmp_path / "outside")
    with pytest.raises(DamagedRunError, match=r"step 1.*is a link"):
        open_run(path).activations(1)[:]


def test_a_pickle_codec_is_never_looked_at(tmp_path):
    trials.record(path := tmp_path / "run.zarr", [1])
    metadata = path / "activations/train/penultimate/1/zarr.json"
    metadata.write_text(metadata.read_text().replace('"bytes"', '"numcodecs.pickle"'))
    np.testing.assert_array_equal(open_run(path).activations(1), trials.activations(1))
    assert "step 1" in verify(path).problems[0]


def test_an_hdf5_external_link_is_never_followed(tmp_path):
    trials.record(path := tmp_path / "run.h5", [1])
    with h5py.File(tmp_path / "other.h5", "w") as other, h5py.File(path, "r+") as file:
        other["secret"] = np.full((60, 8), 7, np.float32)
        file.move("activations/train/penultimate/1", "aside")
        file["activations/train/penultimate/1"] = h5py.ExternalLink("other.h5", "secret")
    np.testing.assert_array_equal(open_run(path).activations(1), trials.activations(1))
    assert not verify(path).whole


def test_the_command_line_names_a_damaged_step_and_prints_the_rest(tmp_path, penult):
    trials.record(path := tmp_path / "run.zarr", [1, 2, 3])
    (path / "activations/train/penultimate/2/c.0.0").unlink()
    code, out, err = penult("metrics", path, "-m", "vovu", "--format", "csv")
    assert code == 1 and [line.split(",")[0] for line in out.split()] == ["step", "1", "3"] and "step 2" in err
    with pytest.raises(DamagedRunError, match="step 2"):
        metrics(path, "vovu")
    assert penult("verify", path).code == 1


@pytest.mark.parametrize("codec", ["zstd", "deflate"])
def test_a_compressed_chunk_that_others_cannot_read_is_damaged(codec):
    values = trials.activations(1)[:4]
    array, stored = chunks.describe("series/x", values, ("row", "unit")), chunks.encode(values, 4, codec)
    reference = numcodecs.Zstd() if codec == "zstd" else numcodecs.Zlib()
    for bit in range(8 * len(stored)):
        flipped = (int.from_bytes(stored) ^ 1 << bit).to_bytes(len(stored))
        try:
            chunks.decode(flipped, array, 0, codec)
        except ValueError:
            continue
        assert reference.decode(flipped) == values.tobytes()
