"""Uploads a large file in parts, and continues where an earlier attempt stopped.

S3 keeps the parts of an unfinished upload out of sight, and shows the object only once it is completed.
"""

import base64
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ....common.threads import map_in_order
from ...errors import StorageError
from ..local import LocalFiles
from .lease import Lease
from .places import S3Place

PART_BYTES = 2**23
_MOST_PARTS = 10_000  # S3's limit for one object
_PARTS_AT_ONCE = 4


def upload_in_parts(place: S3Place, path: Path, lease: Lease, has_arrived: Callable[[], bool]) -> None:
    """`has_arrived` says whether the object is this file, for when the reply to the last request is lost."""
    local, size = LocalFiles(path), path.stat().st_size
    part_bytes = max(PART_BYTES, -(-size // _MOST_PARTS))

    def call(operation: str, **arguments: Any) -> Any:
        return place.call("write", lambda s3: getattr(s3, operation)(**place.object, **arguments))

    upload, stored = _unfinished_upload(place) or (call("create_multipart_upload")["UploadId"], {})

    def send_part(number: int) -> dict[str, Any]:
        data = local.read_range("", (number - 1) * part_bytes, part_bytes)
        digest = hashlib.md5(data, usedforsecurity=False)
        # A part's tag is its MD5 digest, except under some kinds of encryption, where the part is sent again.
        if (tag := stored.get(number, "")).strip('"') != digest.hexdigest():
            lease.check()
            checksum = base64.b64encode(digest.digest()).decode()
            tag = call("upload_part", UploadId=upload, PartNumber=number, Body=data, ContentMD5=checksum)["ETag"]
        return {"PartNumber": number, "ETag": tag}

    parts = list(map_in_order(send_part, range(1, -(-size // part_bytes) + 1), _PARTS_AT_ONCE))
    lease.renew()
    try:
        call("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts})
    except FileNotFoundError:
        if not has_arrived():
            raise StorageError(f"The server dropped the upload of {place.address}: repeat the command.") from None
    # A lost reply to the first request leaves an upload behind.
    with suppress(OSError, StorageError):
        for leftover in _uploads(place):
            call("abort_multipart_upload", UploadId=leftover)


def _uploads(place: S3Place) -> list[str]:
    found = place.pages("list_multipart_uploads", Prefix=place.prefix)
    return [upload["UploadId"] for page in found for upload in page.get("Uploads", ()) if upload["Key"] == place.prefix]


def _unfinished_upload(place: S3Place) -> tuple[str, dict[int, str]] | None:
    """The upload that got furthest, and the tags of its parts by number."""

    def tags(upload: str) -> dict[int, str]:
        found = place.pages("list_parts", Key=place.prefix, UploadId=upload)
        return {part["PartNumber"]: part["ETag"] for page in found for part in page.get("Parts", ())}

    try:
        return max(((upload, tags(upload)) for upload in _uploads(place)), key=lambda pair: len(pair[1]), default=None)
    except (PermissionError, FileNotFoundError):
        return None  # a policy may allow uploads and not their listing
