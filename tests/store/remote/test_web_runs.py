import base64
import datetime
import ipaddress
import random
import socket
import ssl
import traceback

import boto3
import numpy as np
import pytest
from botocore.config import Config
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from penult.store import (
    DamagedRunError,
    InputError,
    RunNotFoundError,
    StorageError,
    convert,
    find_runs,
    open_run,
    verify,
)
from tests.store.remote.servers import WebServer


def test_a_run_is_read_through_dropped_connections(web, record, suffix, tmp_path):
    values = record(tmp_path / f"my run.{suffix}")
    chance = random.Random(0)
    web.fault = lambda request: chance.choice(["request", "body", None, None])
    copy = convert(f"{web.url}/my%20run.{suffix}", tmp_path / "copy.zarr")
    assert np.array_equal(copy.activations(1)[:], values[1])
    assert verify(f"{web.url}/my run.{suffix}").whole


def test_a_link_s_secrets_are_sent_but_never_shown(web, record, suffix, tmp_path, penult, impatient):
    record(tmp_path / f"run.{suffix}")
    link = f"{web.url.replace('//', '//me:hunter%402@')}/run.{suffix}?sig=hunter%2F3"
    result = penult("info", link)
    assert result.code == 0
    assert "hunter" not in result.out + result.err + repr(open_run(link))
    assert all(request.path.endswith("?sig=hunter%2F3") for request in web.requests)
    assert web.requests[0].headers["authorization"] == "Basic " + base64.b64encode(b"me:hunter@2").decode()
    for fault in ("request", (403, {}, b"hunter"), (500, {}, b"hunter"), (404, {}, b"hunter")):
        web.fault = lambda request, fault=fault: fault
        with pytest.raises((StorageError, OSError)) as raised:
            open_run(link)
        assert "hunter" not in "".join(traceback.format_exception(raised.value))


def test_a_signed_s3_link_opens_its_one_file(bucket, s3_server, record):
    record(f"{bucket}/a+b c.h5")
    client = boto3.client("s3", config=Config(signature_version="s3v4"))
    link = client.generate_presigned_url("get_object", {"Bucket": bucket[5:], "Key": "a+b c.h5"})
    signed = link.removeprefix(s3_server.url)
    # moto checks no signature. S3 allows exactly the request that was signed.
    s3_server.fault = lambda request: None if request[:2] == ("GET", signed) else (403, {}, b"")
    assert verify(link).whole


def test_a_download_link_needs_no_suffix(web, record, tmp_path):
    record(tmp_path / "run.h5")
    (tmp_path / "run.h5").rename(tmp_path / "content")
    run = open_run(f"{web.url}/content?download=1")
    assert (run.format, run.refresh().steps) == ("hdf5", [0, 1])
    assert find_runs(f"{web.url}/content?sig=x") == {"content": f"{web.url}/content?sig=x"}


def test_a_page_for_unknown_addresses_is_no_damage(web, record, tmp_path):
    record(tmp_path / "run.h5")
    web.fault = lambda request: None if request.path == "/run.h5" else (200, {}, b"\n<!doctype html>")
    assert open_run(f"{web.url}/run.h5").steps == [0, 1]
    with pytest.raises(RunNotFoundError, match="direct address"):
        open_run(f"{web.url}/run.zarr")


def test_verify_downloads_a_file_once_and_finds_any_flipped_bit(web, record, tmp_path, monkeypatch):
    path = tmp_path / "run.h5"
    record(path, steps=3, rows=500, units=64)
    monkeypatch.setattr("penult.store.format.chunks.CHUNK_BYTES", 50_000)  # so that chunks straddle the pieces
    whole = path.read_bytes()
    assert verify(f"{web.url}/run.h5") == verify(path)
    assert len(whole) < web.bytes_sent < 1.05 * len(whole)
    for position in (530, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        problems = verify(f"{web.url}/run.h5").problems
        assert problems
        assert [text.replace(web.url, str(tmp_path)) for text in problems] == verify(path).problems


def test_kept_chunks_are_fetched_once_as_far_as_there_is_room(web, record, suffix, tmp_path, monkeypatch):
    values = record(tmp_path / f"run.{suffix}", steps=3)
    monkeypatch.setattr("penult.store.backends.remote.kept_chunks.MOST_BYTES", values[:2].nbytes)
    run = open_run(f"{web.url}/run.{suffix}")
    web.reset()
    with run.container.keeping_chunks():
        for _ in range(3):
            assert np.array_equal([run.activations(step)[:] for step in run.steps], values)
    assert len(web.requests) == 2 + 3


def test_a_server_without_ranges_serves_zarr_alone(web, record, tmp_path):
    web.ranges = False
    record(tmp_path / "run.zarr")
    record(tmp_path / "run.h5")
    assert verify(f"{web.url}/run.zarr").whole
    with pytest.raises(StorageError, match="Range requests; download the file first"):
        open_run(f"{web.url}/run.h5")


def test_a_link_to_what_must_be_local_is_refused_unquoted(web, record, tmp_path, penult):
    record(run := tmp_path / "run.zarr")
    link = f"{web.url}/file.csv?sig=hunter2"
    for arguments in (["log", run, link], ["import", f"test={link}", "-o", tmp_path / "new.zarr"]):
        message = penult(*arguments).err
        assert "must be on a local disk" in message
        assert "hunter2" not in message


def test_mistakes_get_one_sentence(web, record, tmp_path, impatient):
    with pytest.raises(RunNotFoundError):
        open_run(f"{web.url}/absent.h5")
    with pytest.raises(InputError, match="can be read, but not written"):
        record(f"{web.url}/run.zarr")
    for address in ("https://", "http://127.0.0.1:port/run.h5"):
        with pytest.raises(InputError, match="https://HOST/PATH"):
            open_run(address)
    record(tmp_path / "cut.h5")
    (tmp_path / "cut.h5").write_bytes((tmp_path / "cut.h5").read_bytes()[:600])
    with pytest.raises(DamagedRunError):
        open_run(f"{web.url}/cut.h5")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(StorageError, match="refuses connections"):
            open_run(f"http://127.0.0.1:{deaf.getsockname()[1]}/run.zarr")


def test_https_needs_a_trusted_certificate(record, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "public.pem").write_bytes(certificate.public_bytes(pem))
    (tmp_path / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "public.pem", tmp_path / "key.pem")
    values = record(tmp_path / "run.h5")
    with WebServer(tmp_path, tls).running() as server:
        with pytest.raises(StorageError, match="certificate is not trusted"):
            open_run(f"{server.url}/run.h5")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "public.pem"))
        assert np.array_equal(open_run(f"{server.url}/run.h5").activations(0)[:], values[0])
