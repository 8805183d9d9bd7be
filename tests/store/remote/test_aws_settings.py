import json
import sys
from types import SimpleNamespace

import pytest

from penult.store import RunNotFoundError, StorageError, open_run
from penult.store.backends.remote import requests


@pytest.fixture
def settings(bucket, record, s3_server, tmp_path, monkeypatch):
    """A run in the bucket, and a user with no credentials whose AWS files lie in the folder returned."""
    record(f"{bucket}/run.h5", steps=1)
    s3_server.reset()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    return tmp_path


def test_a_profile_gives_keys_and_region(bucket, s3_server, settings, monkeypatch):
    (settings / "credentials").write_text(
        "[default]\naws_access_key_id = wrong\naws_secret_access_key = x\n"
        "[lab]\naws_access_key_id = lab-key\naws_secret_access_key = x\naws_session_token = lab-token\n"
    )
    (settings / "config").write_text("[profile lab]\nregion = eu-west-2\n")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert open_run(f"{bucket}/run.h5").steps == [0]
    headers = s3_server.requests[-1].headers
    assert "Credential=lab-key/" in headers["authorization"]
    assert "/eu-west-2/s3/" in headers["authorization"]
    assert headers["x-amz-security-token"] == "lab-token"


def test_a_profile_gives_the_endpoint(s3_server, settings, monkeypatch):
    from penult.store.backends.remote.s3 import Bucket

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for text in ("endpoint_url = {}", "services = lab\n[services lab]\ns3 =\n  endpoint_url = {}"):
        (settings / "config").write_text("[default]\n" + text.format(s3_server.url))
        assert Bucket("any").store.config["endpoint"] == s3_server.url


def test_a_program_can_supply_credentials(bucket, s3_server, settings):
    keys = json.dumps({"Version": 1, "AccessKeyId": "made-key", "SecretAccessKey": "x"})
    (settings / "keys.py").write_text(f"print({keys!r})")
    (settings / "config").write_text(f"[default]\ncredential_process = {sys.executable} {settings / 'keys.py'}\n")
    open_run(f"{bucket}/run.h5")
    assert "Credential=made-key/" in s3_server.requests[-1].headers["authorization"]


def test_without_credentials_requests_are_unsigned(bucket, s3_server, settings):
    s3_server.fault = lambda request: (403, {}, b"")
    with pytest.raises(PermissionError, match="no AWS credentials were found"):
        open_run(f"{bucket}/run.h5")
    assert s3_server.requests
    assert not any("authorization" in request.headers for request in s3_server.requests)


def test_an_unknown_profile_is_named(bucket, settings, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(StorageError, match="typo"):
        open_run(f"{bucket}/run.h5")


def test_a_bucket_in_another_region_is_followed(bucket, s3_server, record):
    def elsewhere(request):
        if "/eu-north-1/" in request.headers.get("authorization", ""):
            return None
        return 403 if request.method == "HEAD" else 301, {"x-amz-bucket-region": "eu-north-1"}, b""

    s3_server.fault = elsewhere
    record(f"{bucket}/run.h5", steps=1)
    assert open_run(f"{bucket}/run.h5").steps == [0]


def test_a_profile_can_put_the_bucket_in_the_host_name(bucket, s3_server, settings, monkeypatch):
    (settings / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{s3_server.server_port}")
    monkeypatch.setenv("http_proxy", s3_server.url)  # so that no name is looked up
    monkeypatch.setenv("HTTP_PROXY", s3_server.url)
    monkeypatch.delenv("no_proxy", raising=False)
    s3_server.fault = lambda request: (404, {}, b"")
    with pytest.raises(RunNotFoundError):
        open_run(f"{bucket}/run.h5")
    assert s3_server.requests[-1].path == f"http://{bucket[5:]}.localhost:{s3_server.server_port}/run.h5"


@pytest.mark.parametrize("on_s3", [True, False])
def test_a_busy_server_gets_the_time_that_it_asks_for(bucket, s3_server, web, record, tmp_path, monkeypatch, on_s3):
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 2)
    record(f"{bucket}/run.zarr" if on_s3 else tmp_path / "run.zarr", steps=1)
    server, address = (s3_server, f"{bucket}/run.zarr") if on_s3 else (web, f"{web.url}/run.zarr")
    waits = []
    monkeypatch.setattr(
        requests, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: 1 + sum(waits), time=int)
    )
    for header in ("30", "Thu, 01 Jan 1970 00:00:30 GMT"):
        server.reset(), waits.clear()
        server.fault = lambda request, header=header: (429, {"Retry-After": header}, b"") if sum(waits) < 30 else None
        assert open_run(address).steps == [0] and waits == [0.5, 30] and len(server.requests) == 3
    server.fault = lambda request: (503, {"Retry-After": "3600"}, b"")
    with pytest.raises(StorageError, match="try again in 3,600 s"):
        open_run(address)
