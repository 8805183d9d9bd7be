"""Reads an s3://, https:// or http:// address, and sends requests to the place that it names."""

import base64
import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from obstore.store import HTTPStore, S3Store

from ..errors import InputError
from .requests import CLIENT_OPTIONS, RETRY_CONFIG, WrongRegionError, send

Result = TypeVar("Result")
# Takes a store and an object's path in it.
Request = Callable[[HTTPStore | S3Store, str], Result]


class Place:
    address: str  # without credentials or a query
    patience: float | None = None

    def send(self, verb: str, key: str, request: Request[Result]) -> Result:
        raise NotImplementedError

    def _action(self, verb: str, key: str) -> str:
        return f"{verb} {self.address}/{key}" if key else f"{verb} {self.address}"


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
        if {".", ".."} & {*self.prefix.split("/")} or re.search(r"[\x00-\x1f\x7f]", self.prefix):
            raise InputError(f"An S3 path cannot hold '.', '..' or control characters, as {self.address!r} does.")
        self._bucket = bucket_named(name)

    def path(self, key: str) -> str:
        return "/".join(filter(None, (self.prefix, key)))

    def send(self, verb: str, key: str, request: Request[Result]) -> Result:
        bucket, action = self._bucket, self._action(verb, key)

        def attempt() -> Result:
            return send(lambda: request(bucket.store, self.path(key)), action, bucket.remedy, self.patience)

        try:
            return attempt()
        except WrongRegionError:
            bucket.find_region()
        return attempt()


class WebPlace(Place):
    def __init__(self, address: str, suffix: str) -> None:
        try:
            url = urlsplit(address)
            host = url.netloc.rpartition("@")[2] if url.hostname and url.port != 0 else None
            self.address = f"{url.scheme}://{host}{url.path.rstrip('/')}{suffix}"
            login = f"{unquote(url.username)}:{unquote(url.password or '')}" if url.username else None
            whole = f"{self.address}?{url.query}" if url.query else self.address
            if not host:
                raise ValueError
            self._store = _web_store(whole, login, os.environ.get("SSL_CERT_FILE"), os.getpid())
        except ValueError:
            raise InputError("A web address is https://HOST/PATH, with special characters percent-encoded.") from None
        self._remedy = "the link may have expired, so ask for a new one" if url.query else "check the address"
        if url.query and not re.search(r"\.h(df)?5?$", url.path, re.IGNORECASE):
            self._remedy = "a signed link usually opens one file, so share the run as a .h5 file"

    def send(self, verb: str, key: str, request: Request[Result]) -> Result:
        return send(lambda: request(self._store, key), self._action(verb, key), self._remedy)


@lru_cache(maxsize=256)
def _web_store(url: str, login: str | None, authorities: str | None, process: int) -> HTTPStore:
    """A new store loads the trusted certificates, which takes longer than a request."""
    options = CLIENT_OPTIONS.copy()
    if login:
        options["default_headers"] = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
    return HTTPStore(url, client_options=options, retry_config=RETRY_CONFIG)
