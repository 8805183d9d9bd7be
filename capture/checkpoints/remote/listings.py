"""Lists the files at an address, each with a way to read a part of it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from ....common.errors import InputError
from ....common.threads import map_in_order
from ....store import StorageError, files_at
from ..errors import require
from ..folder_names import STEP_FOLDER

REQUESTS_AT_ONCE = 16

_HUB_ADDRESS = re.compile(r"(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<folder>.+))?")


class RemoteFile(NamedTuple):
    size: int
    version: str  # equal only for equal content
    read: Callable[[int, int], Any]  # from a start, so many bytes


def files_under(address: str) -> dict[str, RemoteFile]:
    """By their paths below `address`. The empty path is the address itself, where that is a file."""
    scheme, _, place = address.partition("://")
    if scheme == "hf":
        return _on_the_hub(place)
    if scheme != "s3":
        raise InputError(f"Checkpoints are read from a path, s3:// or hf://, not {scheme[-12:]}://: download them.")
    parent, _, name = address.rpartition("/")
    return _on_s3(address) or ({"": file} if "/" in place and (file := _on_s3(parent).get(name)) else {})


def _on_s3(address: str) -> dict[str, RemoteFile]:
    files = files_at(address)
    return {key: RemoteFile(size, tag, partial(files.read_range, key)) for key, size, tag in files.listing()}


def _on_the_hub(place: str) -> dict[str, RemoteFile]:
    """Each branch or tag that names a step is a folder. Without any, the default branch holds the checkpoints."""
    if not (parts := _HUB_ADDRESS.fullmatch(place)):
        raise InputError(f"An address on the Hub is hf://OWNER/NAME, with @REVISION or /FOLDER, not hf://{place}.")
    repository, revision, folder = parts.group("repository", "revision", "folder")
    with _hub(repository) as hub:
        commits = {}
        if not revision and not folder:
            refs = hub.HfApi().list_repo_refs(repository)
            named = (ref for ref in (*refs.tags, *refs.branches) if STEP_FOLDER.fullmatch(ref.name))
            commits = {f"{ref.name.replace('/', '-')}/": ref.target_commit for ref in named}
    commits = commits or {"": revision}
    trees = map_in_order(partial(_tree, repository, folder), commits.values(), REQUESTS_AT_ONCE)
    return {start + key: file for start, tree in zip(commits, trees, strict=True) for key, file in tree.items()}


def _tree(repository: str, folder: str | None, revision: str | None) -> dict[str, RemoteFile]:
    with _hub(repository) as hub:
        entries = hub.HfApi().list_repo_tree(repository, folder, recursive=True, revision=revision)
        return {
            entry.path.removeprefix(f"{folder}/" if folder else ""): RemoteFile(
                entry.size, entry.blob_id, partial(_read_from_hub, repository, revision, entry.path)
            )
            for entry in entries
            if hasattr(entry, "blob_id")
        }


def _read_from_hub(repository: str, revision: str | None, path: str, start: int, length: int) -> bytes:
    """The Hub's client downloads only whole files, into a cache that would come to hold every checkpoint."""
    with _hub(repository) as hub:
        answer = hub.utils.http_backoff(
            "GET",
            hub.hf_hub_url(repository, path, revision=revision),
            headers=hub.utils.build_hf_headers() | {"range": f"bytes={start}-{start + length - 1}"},
            timeout=hub.constants.HF_HUB_DOWNLOAD_TIMEOUT,
        )
        hub.utils.hf_raise_for_status(answer)
        return answer.content


@contextmanager
def _hub(repository: str) -> Iterator[Any]:
    hub = require("huggingface_hub", "The checkpoints are on the Hub")
    try:
        yield hub
    except Exception as error:  # its errors, and those of its HTTP client, differ from version to version
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise StorageError(f"Cannot read hf://{repository} ({cause}).") from error
