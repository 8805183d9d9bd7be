"""What a worker process does with a query."""

import uuid
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from ...analyze import embed
from ...common.text import to_csv, to_json
from ...store import Run, convert
from ..figures.files import encode_embedding
from ..viewer.naming import open_as
from ..viewer.plain import Progress
from ..viewer.report import report_html
from ..viewer.views import answer
from .catalogue import require_inside
from .messages import Answer, Query

_MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "html": "text/html; charset=utf-8",
    "png": "image/png",
    "svg": "image/svg+xml",
    "pdf": "application/pdf",
}


def compute(query: Query, progress: Progress) -> Answer:
    for name, address in query.runs.items():
        require_inside(name, address)  # again, since the job may have waited
    runs = [open_as(address, name) for name, address in query.runs.items()]
    view, options = query.view, dict(query.options)
    format = options.pop("format", "json")
    stem = PurePosixPath(runs[0].name).stem if len(runs) == 1 else "runs"
    if view == "download":
        path = Path(query.scratch, f"{uuid.uuid4().hex}.h5")
        convert(runs[0], path, share=True, progress=progress, **options)
        return replace(_file(b"", stem, "h5"), path=str(path), size=path.stat().st_size)
    if view == "report":
        return _file(report_html({run.name: run for run in runs}, progress=progress, **options).encode(), stem, "html")
    if view == "embedding":
        return _embedding(runs[0], format, f"{stem}-{options['method']}", progress, options)
    with runs[0].container.keeping_chunks():
        found = answer(view, runs, progress, **options)
    if format == "csv":
        return _file(to_csv(pd.DataFrame(found["rows"], dtype=object)).encode(), f"{stem}-{view}", "csv")
    return Answer(to_json(found))


def _file(body: bytes, stem: str, format: str) -> Answer:
    return Answer(body, _MEDIA_TYPES.get(format, "application/octet-stream"), filename=f"{stem}.{format}")


def _embedding(run: Run, format: str, stem: str, progress: Progress, options: dict[str, Any]) -> Answer:
    found = embed(run, progress=progress, **options)
    if format != "json":
        return _file(encode_embedding(found, format), stem, format)
    names = ("method", "probe", "layer", "coords", "sample_ids", "positions", "labels", "class_names")
    return Answer(to_json({name: getattr(found, name) for name in names} | found.description()))
