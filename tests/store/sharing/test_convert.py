import h5py
import numpy as np
import pytest

from penult.store import ConflictError, DamagedRunError, InputError, StorageError, convert, create_run, open_run, verify
from penult.store.backends.local import LocalFiles
from penult.store.sharing import conversion


def activations(step):
    return np.maximum(np.random.default_rng(step).normal(size=(300, 50)), 0).astype(np.float32)


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "source.zarr"
    with create_run(path, step_unit="update") as writer:
        for step in range(1, 7):
            ids = [f"patient-{row // 2}" for row in range(300)]
            writer.add(step, activations(step), labels=np.arange(300) % 3, weight=activations(step)[:3], sample_ids=ids)
            writer.add(step, activations(step)[:10], probe="test")
        writer.rewind(5)
    return path


def test_a_round_trip_changes_nothing(source, run_path, tmp_path):
    first = open_run(source)
    back = convert(convert(source, run_path, compress=True), tmp_path / "back.zarr")
    assert back.contents.arrays == first.contents.arrays and back.provenance == first.provenance
    assert back.scalars().equals(first.scalars()) and back.superseded == [[6]] and back.step_unit == "update"
    assert verify(back).whole and verify(run_path).whole


def test_a_shared_copy_is_small_and_anonymous(source, run_path, penult):
    options = ["--steps", "1..4", "--every", 2, "--probe", "train", "--max-rows", 100, "--no-heads"]
    assert penult("convert", source, run_path, "--share", *options).code == 0
    copy = open_run(run_path)
    assert (copy.steps, list(copy.probes), copy.head(1)) == ([1, 3, 4], ["train"], None)
    rows = [np.flatnonzero((activations(3) == row).all(axis=1))[0] for row in copy.activations(3)]
    np.testing.assert_array_equal(copy.labels(), np.array(rows) % 3)
    np.testing.assert_array_equal(copy.sample_ids(), np.unique(np.array(rows) // 2, return_inverse=True)[1])
    assert copy.contents.header.compressed and verify(copy).whole
    kept = penult("convert", source, run_path, "--share", "--keep-ids", "--overwrite")
    assert "model weights" in kept.err and open_run(run_path).sample_ids()[0] == "patient-0"


def test_nothing_is_overwritten_unasked(source, run_path):
    convert(source, run_path)
    with pytest.raises(ConflictError, match="already exists"):
        convert(source, run_path)
    with pytest.raises(InputError, match="onto itself"):
        convert(source, f"{source}/../source.zarr", overwrite=True)


def test_a_backup_outlasts_a_copy_that_fails_over_it(source, run_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    backup = convert(source, run_path, steps=[1, 2]).id
    with pytest.raises(KeyboardInterrupt):
        convert(source, run_path, overwrite=True, progress=interrupt)
    assert open_run(run_path).id == backup
    (source / "activations/test/penultimate/3/c.0.0").unlink()
    with pytest.raises(DamagedRunError):
        convert(source, run_path, overwrite=True)
    assert (open_run(run_path).id, open_run(run_path).steps, verify(run_path).whole) == (backup, [1, 2], True)


def test_an_interrupted_copy_does_not_open_and_resumes(source, run_path, monkeypatch):
    monkeypatch.setattr(conversion, "_BYTES_A_COMMIT", 1)

    def interrupt(done, total):
        if done == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(source, run_path, progress=interrupt)
    with pytest.raises(InputError, match="unfinished"):
        open_run(run_path)
    for other in ({"max_rows": 5}, {"skip_damaged": True}):
        with pytest.raises(ConflictError, match="something else"):
            convert(source, run_path, **other)
    reported = []
    copy = convert(source, run_path, progress=lambda done, total: reported.append(done))
    assert reported[0] == 10 and copy.contents.arrays == open_run(source).contents.arrays and verify(copy).whole


def test_whole_steps_can_be_copied_out_of_a_damaged_run(source, run_path):
    (source / "activations/test/penultimate/3/c.0.0").unlink()
    with pytest.raises(DamagedRunError, match="step 3"):
        convert(source, run_path)
    assert not run_path.exists()
    copy = convert(source, run_path, skip_damaged=True)
    assert copy.steps_with("test") == [1, 2, 4, 5] and verify(copy).whole


@pytest.mark.parametrize("stopped_in", ["staged", "delete"])
def test_a_copy_that_was_stopped_while_sealing_is_finished_by_repeating_it(tmp_path, source, monkeypatch, stopped_in):
    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalFiles, stopped_in, stop)
        convert(source, tmp_path / "copy.h5")
    if stopped_in == "staged":
        with pytest.raises(InputError, match="unfinished"):
            verify(tmp_path / "copy.h5")
    assert verify(convert(source, tmp_path / "copy.h5")).whole
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.h5", "source.zarr"]


def test_a_local_run_goes_straight_into_its_hdf5_file(tmp_path, source):
    seen, parts = [], tmp_path / "copy.h5.parts"

    def look(done, total):
        seen.append((done, total, (parts / "activations").exists()))

    copy = convert(source, tmp_path / "copy.h5", share=True, progress=look)
    assert not any(went_through_parts for *_, went_through_parts in seen)
    chunks = sum(len(array.checksums) for array in copy.contents.arrays.values())
    assert seen[-1][:2] == (chunks, chunks) and verify(copy).whole
    with h5py.File(tmp_path / "copy.h5") as file:  # HDF5's own zlib
        np.testing.assert_array_equal(file["activations/train/penultimate/3"], activations(3))


def test_values_that_do_not_compress_are_copied_whole(tmp_path, run_path):
    values = np.random.default_rng(0).integers(2**32, size=(1024, 1024), dtype=np.uint32).view(np.float32)
    with create_run(tmp_path / "noise.zarr") as writer:
        writer.add(1, values)
    assert convert(tmp_path / "noise.zarr", run_path, compress=True).activations(1)[:].tobytes() == values.tobytes()


def test_a_source_that_cannot_be_read_is_not_blamed_on_the_destination(tmp_path, source, monkeypatch):
    def read(files, key, limit, real=LocalFiles.read):
        if key.startswith("activations"):
            raise PermissionError(13, "Permission denied")
        return real(files, key, limit)

    monkeypatch.setattr(LocalFiles, "read", read)
    with pytest.raises(StorageError, match=r"Cannot read .*source.zarr \(Permission denied"):
        convert(source, tmp_path / "copy.h5")


def test_a_folder_is_not_given_a_file_s_name(tmp_path, source):
    with pytest.raises(InputError, match="names neither"):
        convert(source, tmp_path / "run.zip")
