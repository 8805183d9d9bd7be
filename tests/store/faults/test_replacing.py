"""Overwriting leaves the old run or the new one whole, and writing keeps a run's permissions, on awkward disks too."""

import errno
import fcntl
import os
import shutil
import stat
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

from penult.store import (
    ConflictError,
    DamagedRunError,
    Layer,
    PenultError,
    RunBusyError,
    StorageError,
    convert,
    create_run,
    open_run,
    overview,
    survey_runs,
    verify,
)
from penult.store.backends.local import LocalFiles

OLD, NEW = {1: 1.0, 9: 9.0}, {1: -1.0, 2: -2.0}


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)


def write(path, values, close=True, **options):
    writer = create_run(path, **options)
    for step, value in values.items():
        if step not in writer.steps:
            writer.add(step, np.full((2, 2), value))
    writer.close() if close else writer._journal.release()


def held(path):
    run = open_run(path)
    assert verify(run).whole
    return {step: run.activations(step)[0, 0] for step in run.steps}


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("how", [{}, {"keep_old": "until closed"}, {"job": "copy", "resume": True}], ids=str)
@pytest.mark.parametrize("is_kill", [True, False], ids=["kill", "interrupt"])
def test_stopping_after_any_change_to_the_disk_leaves_one_run_whole(run_path, tmp_path_factory, how, is_kill):
    """After a kill nothing more reaches the disk, while after an interrupt the writer still cleans up."""
    write(run_path, {1: 1})
    write(run_path, {9: 9}, close=False)  # in HDF5, a sealed file and parts
    write(clean := tmp_path_factory.mktemp("clean") / run_path.name, NEW)
    seen = []
    for last in count():
        path = shutil.copytree(run_path.parent, tmp_path_factory.mktemp("trial"), dirs_exist_ok=True) / run_path.name
        changes = count()

        def stopping(change, changes=changes, last=last):
            def changed(*arguments, **options):
                if (number := next(changes)) > last and is_kill:
                    raise KeyboardInterrupt
                change(*arguments, **options)
                if number == last:
                    raise KeyboardInterrupt

            return changed

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(os, "replace", stopping(os.replace))
            patch.setattr(LocalFiles, "delete", stopping(LocalFiles.delete))
            with create_run(path, overwrite=True, **how) as writer:
                for step, value in NEW.items():
                    writer.add(step, np.full((2, 2), value))
        seen.append(held(path))
        assert seen[-1] in ([OLD, NEW] if how else [OLD, {1: -1}, NEW])
        if next(changes) <= last:
            break
        if seen[-1] == OLD:
            write(path, NEW, overwrite=True, **how)
        else:
            write(path, NEW)
        assert held(path) == NEW and files_in(path.parent) == files_in(clean.parent)
    assert seen[0] == OLD and seen[-1] == NEW and OLD not in seen[seen.index(NEW) :]


def test_a_failed_conversion_keeps_the_backup(run_path, tmp_path_factory, penult):
    write(run_path, OLD)
    write(source := tmp_path_factory.mktemp("source") / "run.zarr", NEW)
    (source / "activations/train/penultimate/2/c.0.0").unlink()
    before = files_in(run_path.parent)
    with pytest.raises(DamagedRunError):
        convert(source, run_path, overwrite=True)
    assert held(run_path) == OLD and files_in(run_path.parent) == before


def test_an_interrupted_job_resumes_beside_the_old_run(run_path):
    write(run_path, OLD)
    write(run_path, {1: -1}, close=False, overwrite=True, job="copy", resume=True)
    with create_run(run_path, overwrite=True, job="copy", resume=True) as writer:
        assert writer.steps == [1] and writer.is_replacing and held(run_path) == OLD
    write(run_path, {5: 5}, close=False, overwrite=True, job="copy", resume=True)
    with create_run(run_path, overwrite=True, job="another", resume=True) as writer:
        assert writer.steps == []


def test_a_reader_of_the_old_run_is_told_that_it_was_overwritten(run_path):
    write(run_path, OLD)
    reader = open_run(run_path)
    write(run_path, NEW, overwrite=True)
    with pytest.raises(ConflictError, match="overwritten while it was read"):
        reader.activations(1)[:]
    assert reader.refresh().activations(1)[0, 0] == NEW[1] and not reader.met_damage


def test_the_users_own_files_in_a_run_stay(tmp_path):
    write(path := tmp_path / "run.zarr", OLD)
    (path / "annotations").mkdir()
    for name in ("notes.tmp", "annotations/mine.csv"):
        (path / name).write_text("mine")
    write(path, NEW, overwrite=True)
    assert {"notes.tmp", "annotations/mine.csv"} <= {*files_in(path)}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_mode_and_group_are_kept(run_path, mode, overwrite):
    write(run_path, OLD)
    group = next(
        (group for group in os.getgroups() if group != os.getgid()), 4321 if os.geteuid() == 0 else os.getgid()
    )
    folder_mode = mode | (mode & 0o444) >> 2
    for path in run_path.parent.rglob("*"):
        os.chown(path, -1, group)
        path.chmod(folder_mode if path.is_dir() else mode)

    def permissions():
        found = map(os.stat, run_path.parent.rglob("*"))
        return {(stat.S_IMODE(status.st_mode), status.st_gid) for status in found}

    with create_run(run_path, overwrite=overwrite) as writer:
        writer.add(2, np.ones((2, 2)), probe="test")
        assert permissions() == {(mode, group), (folder_mode, group)}
    assert permissions() <= {(mode, group), (folder_mode, group)}


def test_what_a_file_browser_leaves_is_no_obstacle(run_path):
    folder = run_path if run_path.suffix == ".zarr" else run_path.with_name("run.h5.parts")
    for step in (1, 2):
        folder.mkdir(exist_ok=True)
        (folder / ".DS_Store").touch()
        write(run_path, {step: step})
    assert held(run_path) == {1: 1, 2: 2} and os.listdir(run_path.parent) == [run_path.name]


def test_a_checkout_with_crlf_line_ends_opens_and_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("penult.store.format.manifest._SEGMENT_BYTES", 500)
    like_text = np.frombuffer(b"ab\n?cd\n?", np.float32).reshape(1, 2)
    with create_run(path := tmp_path / "run.zarr") as writer:
        for step in range(4):
            writer.add(step, like_text)
    changed = [file for file in path.rglob("*") if file.is_file() and b"\0" not in file.read_bytes()]
    for file in changed:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert sum(file.suffix == ".jsonl" for file in changed) > 1
    with create_run(path) as writer:
        writer.add(4, like_text)
    assert held(path) == dict.fromkeys(range(5), like_text[0, 0])


def test_info_names_the_parts_that_a_copy_needs(tmp_path, penult):
    write(path := tmp_path / "run.h5", {1: 1}, close=False)
    assert "copy the folder run.h5.parts" in penult("info", path).out
    write(path, {2: 2})
    assert overview(open_run(path))["notes"] == []
    write(path, {3: 3}, close=False)
    assert "holds 2 steps, and what came later is in run.h5.parts: copy both" in penult("info", path).out
    assert "run.h5.parts" in penult("verify", path).err
    write(path, {4: 4}, close=False, overwrite=True)
    assert "holds an older run" in penult("info", path).out and held(path) == {4: 4}


def test_an_unknown_home_folder_gets_a_sentence(penult):
    code, _, err = penult("info", "~runs/a.zarr")
    assert code == 1 and "There is no run at ~runs/a.zarr" in err


def test_a_disk_without_locks_or_folder_syncs_takes_one_writer(run_path, monkeypatch):
    def sync(file):
        if os.path.isdir(file):
            raise OSError(errno.EINVAL, "Invalid argument")

    def lock(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(fcntl, "flock", lock)
    write(run_path, {1: 1})
    with create_run(run_path) as writer:
        writer.add(2, np.full((2, 2), 2.0))
        with pytest.raises(RunBusyError, match=r"no locks.*writer\.lock\.held"):
            create_run(run_path)
    assert held(run_path) == {1: 1, 2: 2} and os.listdir(run_path.parent) == [run_path.name]


def test_a_file_that_stays_open_on_windows_does_not_end_a_recording(tmp_path, monkeypatch, caplog):
    write(path := tmp_path / "run.h5", {1: 1})
    move, brief = os.replace, iter(range(1))

    def as_on_windows(old, new):
        if new == str(path) or next(brief, None) is not None:
            error = PermissionError(errno.EACCES, "Access is denied")
            error.winerror = 5
            raise error
        move(old, new)

    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr("penult.common.files._IN_USE_SECONDS", 0.1)
    write(path, {2: 2})
    assert held(path) == {1: 1, 2: 2} and "Another program" in caplog.text
    with pytest.raises(StorageError, match="Access is denied"):
        write(path, NEW, overwrite=True, job="copy")
    assert held(path) == {1: 1, 2: 2}


def test_broken_and_linked_runs_are_listed_with_their_reasons(tmp_path):
    for name in ("all/good.zarr", "all/lost.zarr", "all/bare.zarr", "elsewhere/far.zarr", "elsewhere/far.h5"):
        write(tmp_path / name, {1: 1})
    root = tmp_path / "all"
    for name in ("lost.zarr", "bare.zarr"):
        shutil.rmtree(root / name / "manifest")
    (root / "bare.zarr/zarr.json").unlink()
    others = {"empty.h5": b"", "pointer.h5": b"version https", "keras.h5": b"\x89HDF\r\n", "._good.h5": b"\0\5"}
    for name, content in others.items():
        (root / name).write_bytes(content)
    links = {"latest": "elsewhere/far.zarr", "far.h5": "elsewhere/far.h5", "more": "elsewhere", "gone.zarr": "gone"}
    for name, target in (links | {"model.h5": "all/keras.h5", "arrays": "all/good.zarr/activations"}).items():
        (root / name).symlink_to(tmp_path / target)
    runs, unusable = survey_runs(root)
    expected = {"lost.zarr": "lost its", "bare.zarr": "lost its", "empty.h5": "is empty", "pointer.h5": "no HDF5"}
    expected |= dict.fromkeys(links, "is a link")
    assert list(runs) == ["good.zarr"] and unusable.keys() == expected.keys()
    assert all(words in unusable[name] and str(tmp_path) not in unusable[name] for name, words in expected.items())


def test_annotating_a_partial_copy_keeps_what_it_holds(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        for probe in ("test", "train"):
            writer.add(1, np.ones((2, 2)), probe=probe)
            writer.annotate(probe, [0, 1], previews=["a", "b"])
    convert(tmp_path / "run.zarr", path := tmp_path / "part.zarr", probes=["train"])
    with create_run(path) as writer:
        writer.annotate("train", [1], previews=["new"])
    assert open_run(path).previews("train", [0, 1]) == ["a", "new"] and verify(path).whole


def test_a_record_that_contradicts_the_run_is_never_stored(run_path):
    write(run_path, OLD)
    with create_run(run_path) as writer:
        with pytest.raises(ValueError, match="contradicts"):
            writer.commit([Layer("penultimate", units=3)])
        writer.add(10, np.full((2, 2), 10.0))
    assert held(run_path) == OLD | {10: 10}


DAMAGES = {
    "altered head": ("run.zarr", "run.zarr/manifest/head.jsonl", lambda data: data[:-5]),
    "empty head": ("run.zarr", "run.zarr/manifest/head.jsonl", lambda data: b""),
    "lost head": ("run.zarr", "run.zarr/manifest/head.jsonl", None),
    "cut-off file": ("run.h5", "run.h5", lambda data: data[:600]),
    "empty file": ("run.h5", "run.h5", lambda data: b""),
    "altered parts": ("run.h5", "run.h5.parts/manifest/head.jsonl", lambda data: data[:-5]),
}


@pytest.mark.parametrize("how", [{}, {"job": "copy", "resume": True}], ids=str)
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_run_that_does_not_open_is_replaced_if_asked_and_once_the_new_one_is_whole(tmp_path_factory, damage, how):
    name, file, change = DAMAGES[damage]
    folder, clean = tmp_path_factory.mktemp("damaged"), tmp_path_factory.mktemp("clean")
    write(clean / name, NEW)
    write(path := folder / name, {1: 1})
    write(path, {9: 9}, close=False)
    (folder / file).write_bytes(change((folder / file).read_bytes())) if change else (folder / file).unlink()
    for each in files_in(folder):
        (folder / each).chmod(0o600)
    before = {each: (folder / each).read_bytes() for each in files_in(folder)}

    with pytest.raises(DamagedRunError, match="ask to overwrite it"):
        write(path, NEW, **how)
    with pytest.raises(KeyboardInterrupt), create_run(path, overwrite=True, keep_old="until closed") as writer:
        writer.add(1, np.ones((2, 2)))
        raise KeyboardInterrupt
    assert {each: (folder / each).read_bytes() for each in files_in(folder)} == before

    with create_run(path, overwrite=True, **how) as writer:
        for step, value in NEW.items():
            writer.add(step, np.full((2, 2), value))
            assert how or held(path)[step] == value
    assert held(path) == NEW and files_in(folder) == files_in(clean)
    assert {stat.S_IMODE((folder / each).stat().st_mode) for each in files_in(folder)} == {0o600}


@pytest.mark.parametrize("file", ["run.h5", "run.zarr/manifest/head.jsonl", "run.zarr/zarr.json", "run.zarr"])
def test_what_another_tool_wrote_is_never_replaced(tmp_path, file):
    content = b"" if file == "run.zarr" else b"MATLAB 7.3".ljust(512) + b"\x89HDF"
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(PenultError):
        write(tmp_path / file.partition("/")[0], NEW, overwrite=True)
    assert files_in(tmp_path) == [file] and (tmp_path / file).read_bytes() == content


def test_info_names_an_unfinished_replacement_inside_a_folder(tmp_path):
    write(path := tmp_path / "run.zarr", OLD)
    write(path, {1: -1}, close=False, overwrite=True, job="copy", resume=True)
    assert "unfinished replacement" in overview(open_run(path))["notes"][0] and held(path) == OLD
    (path / "activations/zarr.json").unlink()
    assert not verify(path).whole
    create_run(path).close()
    assert overview(open_run(path))["notes"] == []
