from pathlib import Path
from typing import Annotated

import typer

from ...option_groups import Disclosures, StepChoice, with_groups
from ...options import OverwriteOption, layers_option, list_option, output_option, probes_option
from ...output import progress, say


@with_groups
def command(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="One run, or several to rank and overlay.")],
    *,
    output: Annotated[Path, output_option("FILE", "The HTML file to write.")] = Path("report.html"),
    methods: Annotated[
        list[str] | None, list_option("METHOD", "The embeddings to include. Default: pca,tsne.", "--method", "-m")
    ] = None,
    probes: Annotated[list[str] | None, probes_option("as many as fit")] = None,
    layers: Annotated[list[str] | None, layers_option("as many as fit")] = None,
    frames: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most steps to embed. Default: up to 200 for PCA, 6 for slow methods."),
    ] = None,
    disclosures: Disclosures,
    choice: StepChoice,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The heading. Default: the runs' names.")] = None,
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
            methods=methods,
            probes=probes,
            layers=layers,
            frames=frames,
            title=title,
            overwrite=overwrite,
            progress=advance,
            **vars(choice),
            **vars(disclosures),
        )
    say(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
