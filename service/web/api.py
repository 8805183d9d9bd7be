"""The JSON API: a route for each view, and those of the list and the jobs. Docstrings go into the OpenAPI document."""

import inspect
from typing import Annotated, Any, Literal, get_args, get_origin

from fastapi import APIRouter, Path, Query
from starlette.responses import Response

from ...store import MAX_NAME_LENGTH
from ..views.parameters import MAX_RUNS, is_quick
from ..views.registry import View, all_views
from . import downloads  # noqa: F401, for its views
from .dispatch import Dispatcher, json_response

_WAIT_SECONDS = 10

RunName = Annotated[str, Path(description="A run's name: its path below the served folder.")]
RunNames = Annotated[list[str], Query(description="A run's name. Repeat it for each run.", max_length=MAX_RUNS)]
Wait = Annotated[float, Query(description="Seconds to wait before answering 202 with the job.", ge=0, le=600)]
Format = Annotated[Literal["json", "csv"], Query(description="The answer's form.")]

_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {"description": "The job is under way. Its `result` address gives the answer."},
    404: {"description": "There is no such run or job."},
    429: {"description": "The queue is full."},
}


def api_router(dispatcher: Dispatcher) -> APIRouter:
    router = APIRouter(prefix="/api", responses=_RESPONSES)
    _add_runs(router, dispatcher)
    for name, view in all_views().items():
        _add_view(router, dispatcher, name, view)
    _add_jobs(router, dispatcher)
    return router


def _add_runs(router: APIRouter, dispatcher: Dispatcher) -> None:
    @router.get("/runs")
    def runs(
        search: Annotated[str, Query(description="Only names that hold this text.", max_length=MAX_NAME_LENGTH)] = "",
        offset: Annotated[int, Query(description="How many runs to skip.", ge=0)] = 0,
        limit: Annotated[int, Query(description="The most runs to list.", ge=1, le=10_000)] = 100,
    ) -> Response:
        """The runs by name, a page at a time, and their `total`. One that cannot be read has an `error`."""
        names = [name for name in dispatcher.catalogue.names() if search.strip().casefold() in name.casefold()]
        page = dispatcher.catalogue.summaries(names[offset : offset + limit])
        return json_response({"total": len(names), "runs": page})

    @router.get("/runs/{run:path}/status")
    def status(run: RunName) -> Response:
        """The run's line of the list. Its `version` changes whenever the run does."""
        return json_response(dispatcher.catalogue.entry(run).summary)


def _add_view(router: APIRouter, dispatcher: Dispatcher, name: str, view: View) -> None:
    own = inspect.signature(view.compute).parameters

    async def route(run: str | list[str], wait: float, **options: Any) -> Response:
        lane = "slow" if "method" in options and not is_quick(options["method"]) else view.lane
        options |= {"scratch": dispatcher.scratch.name} if "scratch" in own else {}
        return await dispatcher.ask(name, [run] if isinstance(run, str) else run, wait, lane, options)

    def parameter(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    parameters = [parameter("run", RunNames if view.takes_several_runs else RunName)]
    for each in own.values():
        if get_origin(each.annotation) is Annotated:
            kind, meta = get_args(each.annotation)
            query = Query(description=meta.description, ge=meta.ge, le=meta.le, max_length=meta.max_length)
            parameters.append(parameter(each.name, Annotated[kind, query], each.default))
    parameters += [parameter("format", Format, "json")] * view.is_table + [parameter("wait", Wait, _WAIT_SECONDS)]
    route.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    path = f"/{name}" if view.takes_several_runs else f"/runs/{{run:path}}/{name}"
    router.add_api_route(path, route, name=name, description=inspect.getdoc(view.compute))


def _add_jobs(router: APIRouter, dispatcher: Dispatcher) -> None:
    Id = Annotated[str, Path(description="The job's id.")]

    @router.get("/jobs")
    async def jobs() -> Response:
        """The jobs that are queued or running."""
        return json_response({"jobs": [job.description() for job in dispatcher.jobs.unfinished()]})

    @router.get("/jobs/{id}")
    async def job(id: Id) -> Response:
        """A job's state (queued, running, done or failed) and its progress from 0 to 1."""
        return json_response(dispatcher.job(id).description())

    @router.get("/jobs/{id}/result")
    async def result(id: Id, wait: Wait = _WAIT_SECONDS) -> Response:
        """A job's answer, as the request that began it would have given it."""
        return await dispatcher.respond(dispatcher.job(id), wait)
