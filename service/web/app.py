"""The application: the viewer's page, the API, and the guard in front of both."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.responses import FileResponse, HTMLResponse, Response

from ...common.errors import PenultError
from ...store import Address
from ..viewer.page import plotly_path, served_page
from ..viewer.script import STATIC, viewer_script
from .api import api_router
from .api_docs import docs_page
from .catalogue import ServedFolderError, UnknownRunError
from .dispatch import Dispatcher, json_response
from .guards import HEALTH_PATH, Access, Guard
from .jobs import QueueFullError

_DESCRIPTION = (
    "Read-only analysis of a folder of runs. An answer that takes longer than `wait` seconds is a 202 that describes "
    "its job: ask the job's `result` address until it gives the answer. An error is an object with a `detail`."
)


def create_app(
    root: Address, access: Access | None = None, *, workers: int = 2, queue_size: int = 64, warm: bool = False
) -> FastAPI:
    """An ASGI application for the runs under `root`.

    Args:
        root: A folder or bucket prefix that holds runs, or one run.
        access: Who may ask. By default it answers to loopback names only.
        workers: Processes for quick jobs, such as metrics, and as many for slow ones, such as t-SNE.
        queue_size: How many jobs of each kind may wait. Further requests get status 429.
        warm: Start the processes for quick jobs now, and not with the first request.

    Example:
        >>> from fastapi import FastAPI
        >>> site = FastAPI()
        >>> site.mount("/penult", create_app("sweep"))
    """
    dispatcher = Dispatcher(root, workers, queue_size, warm)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            dispatcher.close()

    app = FastAPI(
        title="Penult",
        version=version("penult"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.dispatcher = dispatcher
    app.add_middleware(Guard, access=access or Access())
    app.include_router(api_router(dispatcher))
    for kind in (PenultError, OSError, QueueFullError, ServedFolderError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)

    @app.get(HEALTH_PATH)
    async def health() -> Response:
        """Whether the service is up. It needs no token."""
        return json_response({"status": "ok"})

    @app.get("/", include_in_schema=False)
    def viewer() -> Response:
        return HTMLResponse(served_page())

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(docs_page(app.openapi()))

    @app.get("/static/plotly.js", include_in_schema=False)
    def plotly() -> Response:
        return FileResponse(plotly_path(), headers={"Cache-Control": "private, max-age=86400"})

    @app.get("/static/viewer.js", include_in_schema=False)
    def script() -> Response:
        return Response(viewer_script(), media_type="text/javascript")

    @app.get("/static/viewer.css", include_in_schema=False)
    def styles() -> Response:
        return FileResponse(STATIC / "viewer.css")

    return app


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, QueueFullError):
        return json_response({"detail": str(error)}, 429, {"Retry-After": "2"})
    if isinstance(error, RequestValidationError):
        return json_response({"detail": " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())}, 422)
    if isinstance(error, UnknownRunError):
        return json_response({"detail": str(error)}, 404)
    if isinstance(error, ServedFolderError):
        return json_response({"detail": str(error)}, 503)
    # The message of any other error may name a path on this machine.
    return json_response({"detail": f"The served folder cannot be read ({type(error).__name__})."}, 503)
