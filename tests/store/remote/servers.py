"""Servers on loopback: moto's S3 behind a proxy that can drop connections, and a plain web server."""

import http.client
import logging
import os
import re
import socket
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest

from penult.store.backends.local import LocalFiles


class Request(NamedTuple):
    method: str
    path: str
    headers: dict


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *details):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def serve(self):
        server = self.server
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()})
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(request)
        fault = server.fault(request)
        if fault == "request":
            return self.hang_up()
        status, headers, content = fault if isinstance(fault, tuple) else server.answer(request, body)
        if fault == "reply":
            return self.hang_up()
        self.send_response_only(status)
        for name, value in ({"content-length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            server.bytes_sent += len(content)
            self.wfile.write(content[: len(content) // 2] if fault == "body" else content)
        return self.hang_up() if fault == "body" else None

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = serve


class Server(ThreadingHTTPServer):
    """`fault(request)` gives None, an answer of its own, or where to hang up: "request", "reply" or "body"."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.fault, self.requests, self.bytes_sent = lambda request: None, [], 0

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()


class Proxy(Server):
    def __init__(self, port):
        super().__init__()
        self.port, self.dropped_headers = port, ()
        # moto tests a put's condition and stores the object in two moves, where S3 does both in one.
        self.one_at_a_time = threading.Lock()

    def answer(self, request, body):
        headers = {name: value for name, value in request.headers.items() if name not in self.dropped_headers}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            with self.one_at_a_time:
                connection.request(request.method, request.path, body, headers)
                reply = connection.getresponse()
                content = reply.read()
        finally:
            connection.close()
        kept = {name.lower(): value for name, value in reply.getheaders()}
        return reply.status, {k: v for k, v in kept.items() if k not in ("connection", "transfer-encoding")}, content


class WebServer(Server):
    def __init__(self, folder, tls=None):
        super().__init__(tls)
        self.folder, self.ranges = folder, True

    def answer(self, request, body):
        path = self.folder / unquote(urlsplit(request.path).path).lstrip("/")
        if not path.is_file():
            return 404, {}, b""
        if not (self.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")))):
            return 200, {}, path.read_bytes()
        size = path.stat().st_size
        start, last = int(asked[1]), min(int(asked[2]), size - 1)
        if start > last:
            return 416, {}, b""
        return (
            206,
            {"content-range": f"bytes {start}-{last}/{size}"},
            LocalFiles(path).read_range("", start, last + 1 - start),
        )


def aws_environment(endpoint, folder):
    """Dummy credentials, and nothing of the developer's own."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials"),
        "BOTO_CONFIG": str(folder / "boto"),
        "NO_PROXY": "127.0.0.1",
    }


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    """The proxy before moto's server. Until the module ends, this process and its children are pointed at it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        moto.start()
        try:
            with Proxy(moto.get_host_and_port()[1]).running() as proxy:
                for name, value in aws_environment(proxy.url, tmp_path_factory.mktemp("aws")).items():
                    patch.setenv(name, value)
                yield proxy
        finally:
            moto.stop()


@pytest.fixture
def bucket(s3_server):
    """The address of a new, empty bucket."""
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    assert s3_server.answer(Request("PUT", f"/{name}", {"host": s3_server.url[7:]}), b"")[0] == 200
    s3_server.reset()
    yield f"s3://{name}"
    s3_server.reset()
