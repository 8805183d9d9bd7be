"""Sends a request again after a dropped connection, and turns the libraries' errors into one sentence.

Those errors quote the whole address, with any signature in it, so their text is never passed on or chained.
"""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import TYPE_CHECKING, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from obstore import exceptions

from ...errors import RunNotFoundError, StorageError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

Result = TypeVar("Result")

# A slow transfer may take long, and a silent one may not.
CLIENT_OPTIONS: ClientConfig = {"allow_http": True, "timeout": "30m", "read_timeout": "60s", "connect_timeout": "5s"}
# `send` repeats requests, in more cases than obstore would.
RETRY_CONFIG: RetryConfig = {"max_retries": 0}

# A mistyped address should fail soon, while a training that is being recorded should outlast a brief outage.
PATIENCE_SECONDS = 4.0
WRITER_PATIENCE_SECONDS = 60.0
# What a busy server asks for is waited on top of that, up to this.
MOST_ASKED_SECONDS = 300.0
_THROTTLED_SECONDS = 1.0

_TRANSIENT_STATUSES = (408, 500, 502, 504)
_STALE_CREDENTIALS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
# By a pattern in the library's error: what it means, and whether another attempt may succeed.
_CAUSES = {
    "InvalidCertificate|CERTIFICATE_VERIFY": (
        "the server's certificate is not trusted; name its authority's file in SSL_CERT_FILE, or AWS_CA_BUNDLE for S3",
        False,
    ),
    "Range request not supported": (
        "the server shows a page in place of the file, or ignores Range requests; download the file first",
        False,
    ),
    "Content-Length Header missing": ("the server does not state the sizes of files; download the run first", False),
    "dns error": ("the server's name is unknown; check the address and the network", True),
    "ConnectionRefused": ("the server refuses connections; check the address", True),
    "kind: Timeout|TimeoutError": ("the server does not answer; check the address and the network", True),
    "HttpError|Connection|HTTPClientError|SSLError|ResponseStreaming": (
        "the connection keeps failing; check the address and the network",
        True,
    ),
}


class DeniedError(StorageError, PermissionError):
    """The server does not allow this to these credentials."""


class ChangedError(StorageError):
    """A conditional write found the object in another state than the expected one."""


class WrongRegionError(StorageError):
    """The bucket lives in another region than the one that was asked."""


class PastTheEndError(StorageError):
    """A range starts after the end of its file."""


class ThrottledError(StorageError):
    """The server is busy, and may say when to come back."""


def send(
    request: Callable[[], Result],
    action: str,
    remedy: str,
    headers: Callable[[], Mapping[str, str]],
    patience: float | None = None,
) -> Result:
    """The result of `request`. `action` reads like "read s3://bucket/key"; `remedy` is for denied access.

    `headers` asks a busy server again, in a way that shows its Retry-After.
    """
    patience = PATIENCE_SECONDS if patience is None else patience
    first_failure, attempts, asked = None, 0, 0.0
    while True:
        try:
            return request()
        except (exceptions.BaseError, FileNotFoundError, BotoCoreError, ClientError) as error:
            failure, transient = _explain(error, action, remedy)
        first_failure, attempts = first_failure or time.monotonic(), attempts + 1
        if not transient or time.monotonic() - first_failure >= patience + asked:
            raise failure
        if not isinstance(failure, ThrottledError):
            time.sleep(random.uniform(0.5, 1) * min(0.01 * 2**attempts, patience / 8))
            continue
        time.sleep(min(_THROTTLED_SECONDS, patience / 4))
        asked += (seconds := _retry_after(headers))
        if asked > MOST_ASKED_SECONDS:
            raise ThrottledError(f"Cannot {action}: the server is busy, and asks to try again in {seconds:,.0f} s.")
        time.sleep(seconds)


def _retry_after(headers: Callable[[], Mapping[str, str]]) -> float:
    """In seconds from now. The header gives those, or a date."""
    with suppress(KeyError, ValueError, OSError, HTTPException, BotoCoreError):
        value = headers()["retry-after"].strip()
        return float(value) if value.isdecimal() else max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0


def _explain(error: Exception, action: str, remedy: str) -> tuple[Exception, bool]:
    text = re.sub(r"https?://\S+", "", f"{type(error).__name__} {error}")
    if isinstance(error, ClientError):
        status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code", "")
        code = code if re.fullmatch(r"[A-Za-z]\w{0,63}", code) else None
    else:
        # Listings and deletions report every status as a GenericError.
        status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else None
        code = found[1] if (found := re.search(r"<Code>(\w{1,64})</Code>", text)) else None
    answer = " ".join(str(part) for part in (status, code) if part)
    if code == "NoSuchBucket":
        return StorageError(f"Cannot {action}: there is no such bucket; check its name, or create it."), False
    if isinstance(error, exceptions.AlreadyExistsError | exceptions.PreconditionError):
        return ChangedError(f"Cannot {action}: something else keeps changing it."), False
    if isinstance(error, FileNotFoundError) or status in (404, 410):
        return RunNotFoundError(f"Cannot {action}: it does not exist."), False
    if isinstance(error, exceptions.UnauthenticatedError) or status in (401, 403) or code in _STALE_CREDENTIALS:
        return DeniedError(f"Cannot {action}: access is denied ({answer or 'no credentials'}); {remedy}."), False
    if status == 416:
        return PastTheEndError(f"Cannot {action}: it is shorter than expected."), False
    if "incorrectly configured region" in text or code in ("PermanentRedirect", "AuthorizationHeaderMalformed"):
        return WrongRegionError(f"Cannot {action}: the bucket is in another region; name it in AWS_REGION."), False
    if status in (429, 503):
        return ThrottledError(f"Cannot {action}: the server answered {answer}."), True
    if status:
        transient = status in _TRANSIENT_STATUSES or code in ("RequestTimeout", "InternalError")
        return StorageError(f"Cannot {action}: the server answered {answer}."), transient
    unknown = "the server's answer is not one that its protocol allows; check the address", False
    cause, transient = next((meaning for pattern, meaning in _CAUSES.items() if re.search(pattern, text)), unknown)
    return StorageError(f"Cannot {action}: {cause}."), transient
