"""Turns a request into a job, and a job into a response."""

import asyncio
import mimetypes
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import msgspec
import xxhash
from fastapi import HTTPException
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse, Response

from ...common.files import ScratchFolder
from ...store import Address
from ..views.registry import Lane
from .catalogue import Catalogue
from .jobs import Jobs, QueuedQuery
from .messages import Query


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


class Dispatcher:
    def __init__(self, root: Address, workers: int, queue_size: int, warm: bool) -> None:
        self.catalogue = Catalogue(root)
        self.jobs = Jobs(workers, queue_size, warm)
        # For answers that are too large to hold in memory.
        self.scratch = ScratchFolder()

    def close(self) -> None:
        self.jobs.close()
        self.scratch.cleanup()

    async def ask(self, view: str, names: Sequence[str], wait: float, lane: Lane, options: dict[str, Any]) -> Response:
        """A job is named by the request and by its runs' contents, so a run that has grown gets a new one."""
        entries = await run_in_threadpool(lambda: {name: self.catalogue.entry(name) for name in names})
        summaries = [entry.summary for entry in entries.values()]
        for summary in summaries:
            if "error" in summary:
                raise HTTPException(422, summary["error"])
        id = xxhash.xxh3_128_hexdigest(msgspec.json.encode([view, summaries, options]))
        query = Query(view, {name: entry.address for name, entry in entries.items()}, options)
        return await self.respond(self.jobs.submit(id, query, lane), wait)

    def job(self, id: str) -> QueuedQuery:
        if not (job := self.jobs.find(id)):
            raise HTTPException(404, "There is no such job, or its answer is no longer kept: repeat the request.")
        return job

    async def respond(self, job: QueuedQuery, wait: float) -> Response:
        if wait and not job.answer.done():
            await asyncio.wait([asyncio.wrap_future(job.answer)], timeout=wait)
        if not job.answer.done():
            description = job.description()
            return json_response(description, 202, {"Location": description["result"], "Retry-After": "1"})
        answer, headers = job.answer.result(), {"Cache-Control": "no-store"}
        headers |= {"Penult-Partial": "true"} if answer.is_partial else {}
        media_type = "application/json"
        if answer.filename:
            media_type = mimetypes.guess_type(answer.filename)[0] or "application/octet-stream"
            headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(answer.filename, safe='')}"
        if answer.path:
            return FileResponse(answer.path, answer.status, headers, media_type)
        return Response(answer.body, answer.status, headers, media_type)
