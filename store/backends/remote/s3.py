"""Connects to an S3 bucket with the credentials, region and endpoint that the AWS command line would use."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from obstore.store import S3Store

from ...errors import StorageError
from .requests import CLIENT_OPTIONS, RETRY_CONFIG

if TYPE_CHECKING:
    from obstore.store import S3Credential

# obstore asks again when under five minutes are left, and botocore renews what has under ten left.
_CREDENTIALS_KEPT = timedelta(minutes=6)


def bucket_named(name: str) -> Bucket:
    """Finding credentials and opening connections is slow, so it is done once for each process and set of settings."""
    settings = frozenset((key, os.environ[key]) for key in os.environ if key.startswith("AWS_"))
    return _cached_bucket(name, settings, os.getpid())


@lru_cache(maxsize=64)
def _cached_bucket(name: str, settings: frozenset[tuple[str, str]], process: int) -> Bucket:
    return Bucket(name)


class Bucket:
    def __init__(self, name: str) -> None:
        self._name = name
        self._client: Any = None
        self._creating_client = threading.Lock()
        with self._naming_settings():
            self._session = botocore.session.Session()
            self._endpoint = _endpoint(self._session)
            region = os.environ.get("AWS_REGION") or self._session.get_config_variable("region") or "us-east-1"
            unsigned = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true")
            self._credentials = None if unsigned else self._session.get_credentials()
            if self._credentials:
                self._current_credentials()  # an expired sign-in gets its own message here
            self._connect(region)
        self.remedy = (
            "check your AWS credentials and the bucket's policy"
            if self._credentials
            else "no AWS credentials were found, so set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )

    @contextmanager
    def _naming_settings(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, OSError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise StorageError(f"Cannot use your AWS settings for s3://{self._name}: {cause}.") from None

    def _current_credentials(self) -> S3Credential:
        assert self._credentials
        key, secret, token = self._credentials.get_frozen_credentials()[:3]
        expiry = datetime.now(UTC) + _CREDENTIALS_KEPT
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": expiry}

    def _connect(self, region: str) -> None:
        # Given one of these two, obstore never looks for credentials itself, and so never asks instance metadata.
        signing: dict[str, Any] = (
            {"credential_provider": self._current_credentials} if self._credentials else {"skip_signature": True}
        )
        options = CLIENT_OPTIONS.copy()
        if authorities := self._session.get_config_variable("ca_bundle"):
            options["root_certificate"] = Path(os.path.expanduser(authorities)).read_bytes()
        where: dict[str, Any] = {"endpoint": self._endpoint} if self._endpoint else {}
        self._region, self._client = region, None
        if (self._session.get_config_variable("s3") or {}).get("addressing_style") == "virtual":
            # botocore knows which hosts and bucket names allow it. obstore wants the address with the bucket in it.
            link = self.client().generate_presigned_url("get_object", {"Bucket": self._name, "Key": "key"})
            where = {"endpoint": link.partition("?")[0].removesuffix("/key"), "virtual_hosted_style_request": True}
        self.store = S3Store(
            self._name, region=region, client_options=options, retry_config=RETRY_CONFIG, **where, **signing
        )

    def client(self) -> Any:
        """botocore's, which is slower than obstore, for what obstore cannot do."""
        with self._creating_client, self._naming_settings():
            if self._client is None:
                config = Config(
                    signature_version="s3v4" if self._credentials else botocore.UNSIGNED,
                    connect_timeout=5,
                    retries={"max_attempts": 0},
                    max_pool_connections=32,
                    request_checksum_calculation="when_required",  # many other servers refuse the newer checksums
                )
                self._client = self._session.create_client(
                    "s3", self._region, endpoint_url=self._endpoint, config=config
                )
            return self._client

    def headers(self, key: str = "") -> Mapping[str, str]:
        """Of the answer about the bucket or an object, even if that is a refusal. obstore does not show headers."""
        client = self.client()
        try:
            answer = client.head_object(Bucket=self._name, Key=key) if key else client.head_bucket(Bucket=self._name)
        except ClientError as refusal:
            answer = refusal.response
        return answer["ResponseMetadata"]["HTTPHeaders"]

    def find_region(self) -> None:
        with self._naming_settings():
            if region := self.headers().get("x-amz-bucket-region"):
                self._connect(region)


def _endpoint(session: botocore.session.Session) -> str | None:
    """The server that stands in for AWS, from the places that AWS documents, in their order."""
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    return (
        os.environ.get("AWS_ENDPOINT_URL_S3")
        or os.environ.get("AWS_ENDPOINT_URL")
        or services.get("s3", {}).get("endpoint_url")
        or profile.get("endpoint_url")
    )
