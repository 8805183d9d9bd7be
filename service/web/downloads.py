"""The views that only a server answers, each with a file."""

import uuid
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta

from ... import analyze
from ...store import Run, convert
from ..figures.files import encode_embedding
from ..viewer.report import report_html
from ..views.parameters import Layer, MaxRows, Method, Probe, Step
from ..views.plain import Data, Progress
from ..views.registry import view
from .messages import Answer

KeepIds = Annotated[bool, Meta(description="Keep the real sample ids.")]
KeepPreviews = Annotated[bool, Meta(description="Keep the samples' texts and thumbnails.")]
KeepMetadata = Annotated[bool, Meta(description="Keep the samples' metadata.")]


def file_name(runs: Sequence[Run], *parts: object) -> str:
    """What a download shows, in its name."""
    stem = PurePosixPath(runs[0].name).stem if len(runs) == 1 else "runs"
    return "-".join([stem, *(str(part) for part in parts if part is not None)])


@view()
def embedding(
    run: Run,
    progress: Progress,
    method: Method = "pca",
    step: Step = None,
    probe: Probe = None,
    layer: Layer = None,
    dims: Annotated[int, Meta(description="2 or 3.", ge=2, le=3)] = 2,
    seed: Annotated[int, Meta(description="The random seed.", ge=0, le=2**63 - 1)] = 0,
    max_rows: MaxRows = 50_000,
    format: Annotated[
        Literal["json", "csv", "npz", "png", "svg", "pdf"], Meta(description="The answer's form.")
    ] = "json",
) -> Data | Answer:
    """One step's embedding at full precision, or a picture of it."""
    found = analyze.embed(
        run, method, step, probe=probe, layer=layer, dims=dims, seed=seed, max_rows=max_rows, progress=progress
    )
    if format != "json":
        name = file_name([run], found.probe, found.layer, method, f"step-{found.step}")
        return Answer(encode_embedding(found, format), filename=f"{name}.{format}")
    names = ("method", "probe", "layer", "coords", "sample_ids", "positions", "labels", "class_names")
    return {name: getattr(found, name) for name in names} | found.description()


@view(lane="slow")
def report(
    runs: Sequence[Run],
    progress: Progress,
    keep_ids: KeepIds = False,
    keep_previews: KeepPreviews = False,
    keep_metadata: KeepMetadata = False,
) -> Answer:
    """The viewer for these runs as one HTML file."""
    html = report_html(
        {run.name: run for run in runs},
        keep_ids=keep_ids,
        keep_previews=keep_previews,
        keep_metadata=keep_metadata,
        progress=progress,
    )
    return Answer(html.encode(), filename=f"{file_name(runs)}.html")


@view(lane="slow")
def download(
    run: Run,
    progress: Progress,
    scratch: str,
    keep_ids: KeepIds = False,
    keep_previews: KeepPreviews = False,
    keep_metadata: KeepMetadata = False,
    heads: Annotated[bool, Meta(description="Include the heads, which are weights, unless rows are tokens.")] = True,
) -> Answer:
    """The run as one compressed HDF5 file."""
    path = Path(scratch, f"{uuid.uuid4().hex}.h5")
    convert(
        run,
        path,
        share=True,
        keep_ids=keep_ids,
        keep_previews=keep_previews,
        keep_metadata=keep_metadata,
        heads=None if heads else False,
        progress=progress,
    )
    return Answer(filename=f"{file_name([run])}.h5", path=str(path), size=path.stat().st_size)
