"""The JSON API. Each docstring here is a description in the OpenAPI document."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query
from starlette.responses import Response

from ...store import MAX_NAME_LENGTH, MAX_STEP
from ..viewer.limits import MAX_FRAMES, MAX_RUNS, QUICK_METHODS
from .dispatch import Dispatcher, json_response
from .jobs import Lane

MAX_EMBEDDED_ROWS = 200_000
_WAIT_SECONDS = 10


def _text(description: str) -> Any:
    return Query(description=description, max_length=MAX_NAME_LENGTH)


RunName = Annotated[str, Path(description="A run's name: its path below the served folder.")]
RunNames = Annotated[list[str], Query(description="A run's name. Repeat it for each run.", max_length=MAX_RUNS)]
Wait = Annotated[float, Query(description="Seconds to wait before answering 202 with the job.", ge=0, le=600)]
Probe = Annotated[str | None, _text("By default the training probe.")]
Layer = Annotated[str | None, _text("By default the last hidden layer.")]
Method = Annotated[str, _text("An embedding method, such as pca, tsne or umap.")]
Step = Annotated[int | None, Query(description="By default the last.", ge=-MAX_STEP, le=MAX_STEP)]
Table = Annotated[Literal["json", "csv"], Query(description="json or csv.")]
KeepIds = Annotated[bool, Query(description="Keep the real sample ids.")]
Using = Annotated[
    Literal["auto", "validation", "train", "activations", "test"], Query(description="The data that chooses.")
]
Objective = Annotated[Literal["loss", "accuracy"], Query(description="What the checkpoint should be best at.")]

_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {"description": "The job is under way. Its `result` address gives the answer."},
    404: {"description": "There is no such run or job."},
    429: {"description": "The queue is full."},
}


def _lane_of(method: str) -> Lane:
    return "quick" if method in QUICK_METHODS else "slow"


def api_router(dispatcher: Dispatcher) -> APIRouter:
    router = APIRouter(prefix="/api", responses=_RESPONSES)
    _add_runs(router, dispatcher)
    _add_tables(router, dispatcher)
    _add_pictures(router, dispatcher)
    _add_downloads(router, dispatcher)
    _add_jobs(router, dispatcher)
    return router


def _add_runs(router: APIRouter, dispatcher: Dispatcher) -> None:
    @router.get("/runs")
    def runs(
        search: Annotated[str, _text("Only names that hold this text.")] = "",
        offset: Annotated[int, Query(description="How many runs to skip.", ge=0)] = 0,
        limit: Annotated[int, Query(description="The most runs to list.", ge=1, le=10_000)] = 100,
    ) -> Response:
        """The runs by name, a page at a time, and their `total`. One that cannot be read has an `error`."""
        names = [name for name in dispatcher.catalogue.names() if search.casefold() in name.casefold()]
        page = dispatcher.catalogue.summaries(names[offset : offset + limit])
        return json_response({"total": len(names), "runs": page})

    @router.get("/runs/{run:path}/status")
    def status(run: RunName) -> Response:
        """The run's line of the list. Its `version` changes whenever the run does."""
        return json_response(dispatcher.catalogue.entry(run).summary)

    @router.get("/runs/{run:path}/info")
    async def info(run: RunName, wait: Wait = _WAIT_SECONDS) -> Response:
        """Steps, probes, layers, series such as the losses, and provenance."""
        return await dispatcher.ask("info", [run], wait, "light")

    @router.get("/runs/{run:path}/verdict")
    async def verdict(
        run: RunName, using: Using = "auto", objective: Objective = "loss", wait: Wait = _WAIT_SECONDS
    ) -> Response:
        """Which checkpoint to keep, the state of the run, and how far to trust that."""
        return await dispatcher.ask("verdict", [run], wait, using=using, objective=objective)

    @router.get("/comparison")
    async def comparison(
        run: RunNames, using: Using = "auto", objective: Objective = "loss", wait: Wait = _WAIT_SECONDS
    ) -> Response:
        """Two or more runs ranked, each at its own best step."""
        return await dispatcher.ask("comparison", run, wait, using=using, objective=objective)


def _add_tables(router: APIRouter, dispatcher: Dispatcher) -> None:
    @router.get("/runs/{run:path}/metrics")
    async def metrics(
        run: RunName,
        metric: Annotated[list[str] | None, Query(description="Repeat it for each. By default all.")] = None,
        probe: Probe = None,
        layer: Layer = None,
        format: Table = "json",
        wait: Wait = _WAIT_SECONDS,
    ) -> Response:
        """A row for each step and a column for each metric."""
        return await dispatcher.ask("metrics", [run], wait, names=metric, probe=probe, layer=layer, format=format)

    @router.get("/runs/{run:path}/correlations")
    async def correlations(
        run: RunName,
        against: Annotated[str | None, _text("By default the test loss, else the validation loss.")] = None,
        probe: Probe = None,
        layer: Layer = None,
        format: Table = "json",
        wait: Wait = _WAIT_SECONDS,
    ) -> Response:
        """How well each signal tracks a series, with the bare step number as a baseline."""
        return await dispatcher.ask(
            "correlations", [run], wait, against=against, probe=probe, layer=layer, format=format
        )

    def add_matrix(view: str, description: str) -> None:
        @router.get(f"/runs/{{run:path}}/{view}", name=view, description=description)
        async def matrix(
            run: RunName, probe: Probe = None, layer: Layer = None, wait: Wait = _WAIT_SECONDS
        ) -> Response:
            return await dispatcher.ask(view, [run], wait, probe=probe, layer=layer)

    add_matrix("units", "The importance of the most important units at each step.")
    add_matrix("spectrum", "The largest eigenvalues of the activations' covariance at each step.")
    add_matrix("cka", "The similarity of the representation between steps.")
    add_matrix("samples", "The id and label of each row that `trajectory` places.")


def _add_pictures(router: APIRouter, dispatcher: Dispatcher) -> None:
    @router.get("/runs/{run:path}/embedding")
    async def embedding(
        run: RunName,
        method: Method = "pca",
        step: Step = None,
        probe: Probe = None,
        layer: Layer = None,
        dims: Annotated[int, Query(description="2 or 3.", ge=2, le=3)] = 2,
        seed: Annotated[int, Query(description="The random seed.", ge=0, lt=2**63)] = 0,
        max_rows: Annotated[int, Query(description="Beyond this, a sample.", ge=2, le=MAX_EMBEDDED_ROWS)] = 50_000,
        format: Annotated[
            Literal["json", "csv", "npz", "png", "svg", "pdf"], Query(description="json, csv, npz, png, svg or pdf.")
        ] = "json",
        wait: Wait = _WAIT_SECONDS,
    ) -> Response:
        """One step's embedding at full precision, or a picture of it."""
        choice: dict[str, Any] = {"method": method, "step": step, "probe": probe, "layer": layer, "max_rows": max_rows}
        return await dispatcher.ask(
            "embedding", [run], wait, _lane_of(method), dims=dims, seed=seed, format=format, **choice
        )

    @router.get("/runs/{run:path}/trajectory")
    async def trajectory(
        run: RunName,
        method: Method = "pca",
        probe: Probe = None,
        layer: Layer = None,
        frames: Annotated[int | None, Query(description="The most steps to embed.", ge=2, le=MAX_FRAMES)] = None,
        step: Annotated[int | None, Query(description="A further step to embed.", ge=-MAX_STEP, le=MAX_STEP)] = None,
        wait: Wait = _WAIT_SECONDS,
    ) -> Response:
        """Aligned frames with predictions, rounded for display: a coordinate is `centre + scale * x`."""
        choice: dict[str, Any] = {"method": method, "step": step, "probe": probe, "layer": layer, "frames": frames}
        return await dispatcher.ask("trajectory", [run], wait, _lane_of(method), **choice)

    @router.get("/runs/{run:path}/pairs")
    async def pairs(
        run: RunName,
        step: Step = None,
        probe: Probe = None,
        layer: Layer = None,
        label: Annotated[list[str] | None, Query(description="A class. Repeat it for each. By default ten.")] = None,
        wait: Wait = _WAIT_SECONDS,
    ) -> Response:
        """A PCA of each pair of classes, rounded for display."""
        return await dispatcher.ask("pairs", [run], wait, step=step, probe=probe, layer=layer, classes=label)


def _add_downloads(router: APIRouter, dispatcher: Dispatcher) -> None:
    @router.get("/report")
    async def report(run: RunNames, keep_ids: KeepIds = False, wait: Wait = _WAIT_SECONDS) -> Response:
        """The viewer for these runs as one HTML file."""
        return await dispatcher.ask("report", run, wait, "slow", keep_ids=keep_ids)

    @router.get("/runs/{run:path}/download")
    async def download(
        run: RunName,
        keep_ids: KeepIds = False,
        heads: Annotated[bool, Query(description="Include the heads, which are model weights.")] = True,
        wait: Wait = _WAIT_SECONDS,
    ) -> Response:
        """The run as one compressed HDF5 file."""
        return await dispatcher.ask("download", [run], wait, "slow", keep_ids=keep_ids, heads=heads)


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
