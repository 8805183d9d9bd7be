"""Reads an s3://, https:// or http:// address, and sends requests to the place that it names."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from obstore.store import HTTPStore, S3Store

from ....common.errors import InputError
from .requests import CLIENT_OPTIONS, RETRY_CONFIG, WrongRegionError, send

Result = TypeVar("Result")
# Takes a store and an object's path in it.
Request = Callable[[HTTPStore | S3Store, str], Result]


class Place:
    address: str  # without credentials or a query
    run_address: str  # the one that the user gave, which messages name
    patience: float | None = None

    def send(self, verb: str, key: str, request: Request[Result]) -> Result:
        raise NotImplementedError


def place_at(address: str, suffix: str) -> Place:
    scheme, _, rest = address.partition("://")
    if scheme.lower() == "s3":
        return S3Place(rest, suffix)
    if scheme.lower() in ("http", "https"):
        return WebPlace(address, suffix)
    raise InputError(
        f"Penult reads paths, s3:// and https://, not {scheme[-12:]}://. "
        "For another object store that speaks the S3 protocol, use s3:// and set AWS_ENDPOINT_URL."
    )


def is_addressable(name: str) -> bool:
    """Whether obstore takes this as one part of a key."""
    return name not in (".", "..") and not re.search(r"[\x00-\x1f\x7f]", name)


class S3Place(Place):
    def __init__(self, bucket_and_key: str, suffix: str) -> None:
        from .s3 import bucket_named

        name, _, prefix = bucket_and_key.partition("/")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", name) or re.search(r"\?[\w.-]+=", prefix):
            raise InputError(
                "An S3 address is s3://BUCKET/PATH, with no credentials or query in it: "
                "give those through AWS_PROFILE or the other AWS variables."
            )
        self.prefix = "/".join(filter(None, prefix.split("/"))) + suffix
        self.address = f"s3://{name}/{self.prefix}".rstrip("/")
        self.run_address = self.address.removesuffix(suffix)
        self.object = {"Bucket": name, "Key": self.prefix}
        if not all(map(is_addressable, self.prefix.split("/"))):
            raise InputError(f"An S3 path cannot hold '.', '..' or control characters, as {self.address!r} does.")
        self._bucket = bucket_named(name)

    def path(self, key: str) -> str:
        return "/".join(filter(None, (self.prefix, key)))

    def send(self, verb: str, key: str, request: Request[Result]) -> Result:
        return self._in_its_region(verb, self.path(key), lambda: request(self._bucket.store, self.path(key)))

    def call(self, verb: str, request: Callable[[Any], Result]) -> Result:
        """Like `send`, for a request that takes botocore's client."""
        return self._in_its_region(verb, self.prefix, lambda: request(self._bucket.client()))

    def pages(self, listing: str, **arguments: str) -> list[dict[str, Any]]:
        arguments["Bucket"] = self.object["Bucket"]
        return self.call("list", lambda s3: list(s3.get_paginator(listing).paginate(**arguments)))

    def _in_its_region(self, verb: str, path: str, request: Callable[[], Result]) -> Result:
        headers = partial(self._bucket.headers, path)
        attempt = partial(send, request, f"{verb} {self.run_address}", self._bucket.remedy, headers, self.patience)
        try:
            return attempt()
        except WrongRegionError:
            self._bucket.find_region()
        return attempt()


class WebPlace(Place):
    def __init__(self, address: str, suffix: str) -> None:
        try:
            url = urlsplit(address)
            host = url.netloc.rpartition("@")[2] if url.hostname and url.port != 0 else None
            self.address = f"{url.scheme}://{host}{url.path.rstrip('/')}{suffix}"
            login = f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else None
            if not host:
                raise ValueError
            self._query = f"?{url.query}" if url.query else ""
            self._login = login and f"Basic {base64.b64encode(login.encode()).decode()}"
            self._store = _web_store(
                self.address + self._query, self._login, os.environ.get("SSL_CERT_FILE"), os.getpid()
            )
        except ValueError:
            raise InputError("A web address is https://HOST/PATH, with special characters percent-encoded.") from None
        self.run_address = self.address.removesuffix(suffix)
        self._remedy = "the link may have expired, so ask for a new one" if url.query else "check the address"
        if url.query and url.path.rstrip("/").lower().endswith(".zarr"):
            self._remedy = "a signed link usually opens one file, so share the run as a .h5 file"

    def send(self, verb: str, key: str, request: Request[Result]) -> Result:
        action = f"{verb} {self.run_address}"
        return send(lambda: request(self._store, key), action, self._remedy, partial(self._headers, key))

    def _headers(self, key: str) -> Mapping[str, str]:
        """Of the answer to a request for one byte, if that is a refusal. obstore does not show headers."""
        import urllib.error
        import urllib.request

        url = f"{self.address}/{key}".rstrip("/") + self._query
        request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        try:
            urllib.request.urlopen(request, timeout=5).close()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return {name.lower(): value for name, value in refusal.headers.items()}
        return {}


@lru_cache(maxsize=256)
def _web_store(url: str, login: str | None, authorities: str | None, process: int) -> HTTPStore:
    """A new store loads the trusted certificates, which takes longer than a request."""
    options = CLIENT_OPTIONS.copy()
    options["allow_http"] = url.startswith("http:")  # so that no redirect can drop the encryption
    if login:
        options["default_headers"] = {"Authorization": login}
    return HTTPStore(url, client_options=options, retry_config=RETRY_CONFIG)
