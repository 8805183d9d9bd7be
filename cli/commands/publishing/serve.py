import os
from typing import Annotated

import typer

from ...options import list_option
from ...output import note


def command(
    root: Annotated[str, typer.Argument(metavar="ROOT", help="A folder of runs, or one run.")],
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="The address to listen on. If other machines can reach it, clients need a token."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 takes a free one.")
    ] = 8000,
    allow_host: Annotated[
        list[str] | None, list_option("NAME", "Further host names to answer to, as behind a proxy.")
    ] = None,
    no_token: Annotated[bool, typer.Option("--no-token", help="Let anyone who can connect read every run.")] = False,
    workers: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Processes for quick jobs, and as many for slow.")
    ] = 2,
    queue_size: Annotated[int, typer.Option(min=1, metavar="N", help="The most unfinished jobs of each kind.")] = 64,
) -> None:
    """Serve a folder of runs: the viewer and a JSON API.

    PENULT_TOKEN sets the token. Without it, one is made where it is needed.
    """
    from ....service.web.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        note("Open that address; the API is described at /docs. Ctrl-C stops the service.")

    serve(
        root,
        host=host,
        port=port,
        token=os.environ.get("PENULT_TOKEN"),
        no_token=no_token,
        allowed_hosts=allow_host or (),
        workers=workers,
        queue_size=queue_size,
        announce=announce,
    )
