import json
import sys

import pytest

from penult.store import StorageError, open_run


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
