import itertools
import pickle
import random
import re
from pathlib import Path

import boto3
import h5py
import numpy as np
import pytest

from penult.store import (
    ConflictError,
    DamagedRunError,
    InputError,
    PenultError,
    RunNotFoundError,
    StorageError,
    convert,
    create_run,
    find_runs,
    import_arrays,
    open_run,
    verify,
)
from penult.store.backends.remote import requests, upload
from penult.store.format import chunks
from penult.store.sharing import conversion


def stored(address):
    run = open_run(address)
    return np.array([run.activations(step)[:] for step in run.steps])


def keys_in(bucket):
    return [found["Key"] for found in boto3.client("s3").list_objects_v2(Bucket=bucket[5:]).get("Contents", [])]


def test_a_run_recorded_to_s3_gives_the_results_of_a_local_one(bucket, suffix, record, tmp_path, penult):
    address, local = f"{bucket}/team a/é #1+.{suffix}", tmp_path / f"run.{suffix}"
    values = record(address)
    record(local)
    assert np.array_equal(stored(address), values)
    assert pickle.loads(pickle.dumps(open_run(address))).steps == [0, 1]
    assert penult("verify", address).code == 0
    tables = [penult("metrics", run, "-m", "vovu", "--no-cache", "--format", "csv") for run in (address, local)]
    assert tables[0].code == 0
    assert tables[0].out == tables[1].out
    assert not [key for key in keys_in(bucket) if key.endswith(".lock") or ".parts" in key]


def test_other_tools_read_a_file_uploaded_in_parts(bucket, s3_server, record, tmp_path, monkeypatch):
    monkeypatch.setattr("penult.store.backends.remote.upload.PART_BYTES", 5 * 2**20)
    values = record(f"{bucket}/run.h5", steps=1, rows=3000, units=512)
    assert sum("partNumber" in request.path for request in s3_server.requests) == 2
    boto3.client("s3").download_file(bucket[5:], "run.h5", str(tmp_path / "run.h5"))
    with h5py.File(tmp_path / "run.h5") as file:
        path = open_run(tmp_path / "run.h5").contents.steps[0].activations.popitem()[1].array.path
        assert np.array_equal(file[path][:], values[0])


def test_a_slice_fetches_its_own_chunk_alone(bucket, s3_server, suffix, record, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2**16)
    values = record(f"{bucket}/run.{suffix}", steps=2, rows=1024, units=64)
    s3_server.reset()
    run = open_run(f"{bucket}/run.{suffix}")
    assert s3_server.bytes_sent < 2**13
    s3_server.reset()
    assert np.array_equal(run.activations(1)[300:310], values[1, 300:310])
    assert (len(s3_server.requests), s3_server.bytes_sent) == (1, 2**16)


def test_dropped_connections_change_nothing(bucket, s3_server, suffix, record):
    chance = random.Random(1)
    s3_server.fault = lambda request: chance.choice(["request", "reply", "body", (503, {}, b""), *[None] * 8])
    values = record(f"{bucket}/run.{suffix}")
    assert np.array_equal(stored(f"{bucket}/run.{suffix}"), values)
    assert verify(f"{bucket}/run.{suffix}").whole


def cut_off(server, *signs):
    """An outage that starts at the first write whose address matches one of `signs`."""
    cut = []

    def outage(request):
        if request.method in ("PUT", "POST") and any(re.search(sign, request.path) for sign in signs):
            cut.append(request)
        return "request" if cut else None

    server.fault = outage


@pytest.mark.parametrize("cut_at", ["/2/c.0.0", "series/"])
def test_an_interrupted_upload_of_a_folder_resumes(bucket, s3_server, record, tmp_path, impatient, monkeypatch, cut_at):
    monkeypatch.setattr(conversion, "_BYTES_A_COMMIT", 1)
    monkeypatch.setattr(conversion, "_MOST_STEPS_AT_ONCE", 1)
    source, copy = tmp_path / "run.zarr", f"{bucket}/copy.zarr"
    values = record(source, steps=3)
    cut_off(s3_server, cut_at)
    with pytest.raises(StorageError, match="connection"):
        convert(source, copy)
    s3_server.reset()
    with pytest.raises(InputError, match="unfinished"):
        open_run(copy)
    convert(source, copy, overwrite=True)
    assert not [request for request in s3_server.requests if request.method == "PUT" and "/0/c." in request.path]
    assert np.array_equal(stored(copy), values)
    assert verify(copy).whole


def test_chunks_that_arrived_before_a_commit_are_not_sent_again(bucket, s3_server, record, tmp_path, impatient):
    source, copy = tmp_path / "run.zarr", f"{bucket}/copy.zarr"
    values = record(source, steps=3, rows=300, units=64)
    cut_off(s3_server, "activations/zarr.json")
    with pytest.raises(StorageError, match="connection"):
        convert(source, copy)
    s3_server.reset()
    stale = next(key for key in keys_in(bucket) if "/1/c." in key)
    boto3.client("s3").put_object(Bucket=bucket[5:], Key=stale, Body=b"other values")
    s3_server.reset()
    convert(source, copy)
    sent = [request.path for request in s3_server.requests if int(request.headers.get("content-length", 0)) > 2**16]
    assert sent == [f"{bucket[4:]}/{stale}"]
    assert np.array_equal(stored(copy), values)


def test_an_interrupted_upload_of_a_file_resumes(bucket, s3_server, record, tmp_path, impatient, monkeypatch):
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    monkeypatch.setattr(upload, "PART_BYTES", 2**17)
    monkeypatch.setattr(upload, "_PARTS_AT_ONCE", 1)
    source, copy = tmp_path / "run.zarr", f"{bucket}/copy.h5"
    record(copy, steps=1)
    values = record(source, steps=3, rows=900, units=64)
    cut_off(s3_server, "partNumber=5")
    with pytest.raises(StorageError, match="connection"):
        convert(source, copy, overwrite=True)
    s3_server.reset()
    assert open_run(copy).steps == [0]

    def lose_the_last_reply(request):
        return "reply" if [r for r in s3_server.requests if r.method == "POST"] == [request] else None

    monkeypatch.setattr(requests, "WRITER_PATIENCE_SECONDS", 5)
    s3_server.fault = lose_the_last_reply
    convert(source, copy, overwrite=True)
    # The first part holds the copy's id, which is new.
    assert re.findall(r"partNumber=(\d+)", str(s3_server.requests)) == ["1", "5", "6"]
    assert np.array_equal(stored(copy), values)
    assert verify(copy).whole
    assert keys_in(bucket) == ["copy.h5"]
    assert not boto3.client("s3").list_multipart_uploads(Bucket=bucket[5:]).get("Uploads")
    with pytest.raises(ConflictError, match="already exists"):
        convert(source, copy)


def test_an_import_is_no_run_until_its_file_is_there(bucket, s3_server, tmp_path, impatient):
    np.save(tmp_path / "epoch_1.npy", values := np.eye(5, dtype="f4"))
    cut_off(s3_server, "run.h5$")
    with pytest.raises(StorageError, match="connection"):
        import_arrays([tmp_path / "epoch_1.npy"], f"{bucket}/run.h5")
    s3_server.reset()
    with pytest.raises(RunNotFoundError):
        open_run(f"{bucket}/run.h5")
    import_arrays([tmp_path / "epoch_1.npy"], f"{bucket}/run.h5")
    assert np.array_equal(stored(f"{bucket}/run.h5"), [values])
    assert keys_in(bucket) == ["run.h5"]


def test_a_run_is_not_overwritten_through_its_own_link(bucket, s3_server, record):
    values = record(f"{bucket}/run.h5", steps=1)
    link = boto3.client("s3").generate_presigned_url("get_object", {"Bucket": bucket[5:], "Key": "run.h5"})
    with pytest.raises(InputError, match="onto itself"):
        convert(link, f"{bucket}/run.h5", overwrite=True, max_rows=1)
    assert np.array_equal(stored(f"{bucket}/run.h5"), values)


def test_a_missing_chunk_is_damage_but_an_outage_is_not(bucket, s3_server, record, impatient):
    record(f"{bucket}/run.zarr")
    run = open_run(f"{bucket}/run.zarr")
    boto3.client("s3").delete_object(Bucket=bucket[5:], Key=next(key for key in keys_in(bucket) if "/1/c." in key))
    with pytest.raises(DamagedRunError, match="step 1"):
        run.activations(1)[:]
    s3_server.fault = lambda request: (503, {}, b"")
    with pytest.raises(StorageError, match="answered 503"):
        run.activations(0)[:]


def test_runs_are_found_under_a_prefix(bucket, record):
    names = ["a/one.zarr", "a/two.h5", "ab/three.h5"]
    client = boto3.client("s3")
    # What a console leaves when somebody creates a folder.
    for folder, name in itertools.zip_longest(["a/", "a/one.zarr/"], names):
        if folder:
            client.put_object(Bucket=bucket[5:], Key=folder, Body=b"")
        record(f"{bucket}/{name}", steps=1)
    for key in ("a/weights.h5", "a//odd", "ab/odd\tname/x"):
        client.put_object(Bucket=bucket[5:], Key=key, Body=b"")
    assert find_runs(bucket) == {name: f"{bucket}/{name}" for name in names}
    assert list(find_runs(f"{bucket}/a/")) == ["one.zarr", "two.h5"]


def test_mistakes_get_one_sentence(bucket, s3_server, record, penult):
    with pytest.raises(RunNotFoundError):
        open_run(f"{bucket}/absent.zarr")
    with pytest.raises(PenultError, match="no such bucket"):
        record("s3://absent-bucket/run.zarr")
    with pytest.raises(InputError, match="whole bucket"):
        record(bucket)
    with pytest.raises(InputError, match="not as a Path"):
        record(Path(f"{bucket}/run.zarr"))
    with pytest.raises(InputError, match="not gs://"):
        open_run("gs://bucket/run.zarr")
    for address in ("s3://key:hunter2/x@bucket/run.zarr", f"{bucket}/run.h5?X-Amz-Signature=hunter2"):
        result = penult("info", address)
        assert result.code == 1
        assert "s3://BUCKET/PATH" in result.err
        assert "hunter2" not in result.err

    s3_server.fault = lambda request: (403, {}, b"<Error><Code>InvalidAccessKeyId</Code></Error>")
    for attempt in (
        lambda: open_run(f"{bucket}/run.zarr"),
        lambda: open_run(f"{bucket}/r.h5"),
        lambda: find_runs(bucket),
    ):
        with pytest.raises(PermissionError, match=r"denied \(403 InvalidAccessKeyId\); check your AWS credentials"):
            attempt()


@pytest.mark.parametrize(
    ("name", "cut_at", "is_replaced"),
    [
        ("copy.zarr", "draft-.*/1/c.0.0", False),
        ("copy.zarr", "copy.zarr/manifest/head", False),
        ("copy.zarr", "copy.zarr/activations/.*/1/c.0.0", True),
        ("copy.h5", "copy.h5$", False),
        ("copy.h5", "copy.h5.parts/manifest/head", True),
    ],
)
def test_an_outage_while_overwriting_leaves_one_run_whole(
    bucket, s3_server, record, tmp_path, impatient, name, cut_at, is_replaced
):
    source, copy = tmp_path / "run.zarr", f"{bucket}/{name}"
    old, new = record(copy, steps=1, units=2), record(source)
    writer = create_run(copy)
    writer.log(0, late=1)
    writer._journal.release()  # which leaves parts beside an HDF5 run's file
    cut_off(s3_server, cut_at)
    with pytest.raises(StorageError, match="connection"):
        convert(source, copy, overwrite=True)
    s3_server.reset()
    assert np.array_equal(stored(copy), new if is_replaced else old) and verify(copy).whole
    assert ("late" in open_run(copy).series_info) != is_replaced
    convert(source, copy, overwrite=True)
    assert np.array_equal(stored(copy), new) and not [key for key in keys_in(bucket) if re.search("draft|parts", key)]


@pytest.mark.parametrize("how", [{}, {"job": "copy"}], ids=str)
def test_a_damaged_run_in_a_bucket_is_replaced(bucket, suffix, record, how):
    record(address := f"{bucket}/run.{suffix}")
    key = "run.h5" if suffix == "h5" else "run.zarr/manifest/head.jsonl"
    boto3.client("s3").put_object(Bucket=bucket[5:], Key=key, Body=b'{"penult_format":2,')
    with create_run(address, overwrite=True, **how) as writer:
        writer.add(7, np.ones((2, 2)))
    assert open_run(address).steps == [7] and verify(address).whole
