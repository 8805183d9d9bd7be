"""Runs the application on a port."""

import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

import uvicorn
from fastapi import FastAPI

from ...common.errors import InputError
from ...store import Address
from .app import create_app
from .guards import Access


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Ends the jobs first, or else it would wait for the requests that wait for them."""
        cast(FastAPI, self.config.app).state.dispatcher.jobs.close()
        await super().shutdown(sockets)


def serve(
    root: Address,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    no_token: bool = False,
    allowed_hosts: Iterable[str] = (),
    workers: int = 2,
    queue_size: int = 64,
    announce: Callable[[str], None] = print,
) -> None:
    """Serve the viewer and the JSON API for the runs under `root`, until interrupted.

    Args:
        root: A folder or bucket prefix that holds runs, or one run.
        host: The address to listen on. If other machines can reach it, clients need a token.
        port: 0 takes a free one.
        token: The secret that clients must send. By default one is made where it is needed, and announced.
        no_token: Let anyone who can connect read every run.
        allowed_hosts: Further names to answer to, as behind a proxy.
        workers: Processes for quick jobs, such as metrics, and as many for slow ones, such as t-SNE.
        queue_size: How many jobs of each kind may wait. Further requests get status 429.
        announce: Gets the address to open.

    Example:
        >>> serve("sweep", port=0)
        http://127.0.0.1:.../
    """
    access = Access.for_host(host, token, no_token, allowed_hosts)
    app = create_app(root, access, workers=workers, queue_size=queue_size, warm=True)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        app.state.dispatcher.close()
        raise InputError(f"Cannot listen on {host} port {port} ({error.strerror}): choose another.") from None
    with listener, suppress(KeyboardInterrupt):
        # Accepted connections inherit this. Without it each small answer waits 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = "localhost" if host in ("0.0.0.0", "::", "") else f"[{host}]" if ":" in host else host
        # A token that the user chose stays out of the log.
        secret = f"?token={access.token}" if access.token and not token else ""
        announce(f"http://{shown}:{listener.getsockname()[1]}/{secret}")
        config = uvicorn.Config(app, log_level="warning", ws="none", server_header=False, timeout_graceful_shutdown=2)
        _Server(config).run([listener])
