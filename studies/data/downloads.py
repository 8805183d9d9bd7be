"""Fetches a file, and keeps it only if it is the right one."""

import http.client
import logging
import urllib.request
from collections.abc import Callable
from pathlib import Path

from ...common.errors import InputError
from ...common.files import replacing

log = logging.getLogger("penult")

LARGEST_DOWNLOAD_BYTES = 2**28


def download(url: str, path: Path, is_right: Callable[[Path], bool]) -> None:
    """`path` appears whole and checked, or not at all."""
    log.info("Downloading %s", url)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                content = response.read(LARGEST_DOWNLOAD_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"Cannot download {url} ({error}): give a folder that holds the data with --data."
            ) from error
        draft.write_bytes(content)
        if not is_right(draft):
            raise InputError(
                f"{url} did not give the published file, by its checksum: try again, or give a folder with --data."
            )
