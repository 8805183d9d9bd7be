"""penult report"""

from pathlib import Path
from typing import Annotated

import typer

from ...options import OverwriteOption, split_names
from ...output import progress, say
from ..checkpoints.best import MaximizeOption, MinimizeOption, Objective, ObjectiveOption, Using, UsingOption
from ..runs.convert import KeepIdsOption, KeepMetadataOption, KeepPreviewsOption, KeepSettingsOption


def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="One run, or several to rank and overlay.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")] = Path("report.html"),
    method: Annotated[
        list[str] | None, typer.Option("--method", "-m", help="Which embeddings to include. Default: pca,tsne.")
    ] = None,
    probe: Annotated[list[str] | None, typer.Option(help="A probe to include. Default: as many as fit.")] = None,
    layer: Annotated[list[str] | None, typer.Option(help="A layer to include. Default: as many as fit.")] = None,
    frames: Annotated[
        int | None, typer.Option(help="The most steps to embed. Default: up to 200 for PCA, 6 for slow methods.")
    ] = None,
    keep_ids: KeepIdsOption = False,
    keep_previews: KeepPreviewsOption = False,
    keep_metadata: KeepMetadataOption = False,
    keep_settings: KeepSettingsOption = False,
    using: UsingOption = Using.auto,
    objective: ObjectiveOption = Objective.loss,
    signal: Annotated[str | None, typer.Option(help="Let one metric or series choose, such as vovu.")] = None,
    maximize: MaximizeOption = None,
    minimize: MinimizeOption = None,
    title: Annotated[str | None, typer.Option(help="Default: the runs' names.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the viewer as one HTML file that needs no network.

    It is made to be handed on, so it holds no ids, previews, metadata or free text unless asked. Where rows are tokens,
    --keep-ids also keeps their labels, which spell the text.
    """
    from ....service.viewer.report import write_report

    with progress("Writing the report") as advance:
        path = write_report(
            runs,
            output,
            methods=split_names(method),
            probes=probe,
            layers=layer,
            frames=frames,
            keep_ids=keep_ids,
            keep_previews=keep_previews,
            keep_metadata=keep_metadata,
            keep_settings=keep_settings,
            using=using.value,
            objective=objective.value,
            signal=signal,
            maximize=maximize,
            minimize=minimize,
            title=title,
            overwrite=overwrite,
            progress=advance,
        )
    say(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
