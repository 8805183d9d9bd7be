from typing import Annotated, Any

import typer

from ....common.errors import InputError
from ...option_groups import Disclosures, StepChoice, with_groups
from ...options import (
    AgainstOption,
    LayerOption,
    MaxRowsOption,
    ModelOption,
    OverwriteOption,
    ProbeOption,
    list_option,
    metrics_option,
    output_option,
)
from ...output import note, progress, say


@with_groups
def command(
    root: Annotated[str, typer.Argument(metavar="ROOT", help="A folder or an s3:// prefix with runs below it.")],
    replay_options: Annotated[
        list[str] | None, typer.Argument(metavar="-- OPTION", help="With --data: options for `penult replay`.")
    ] = None,
    *,
    output: Annotated[str, output_option("DIR", "The folder for the results.")],
    metrics: Annotated[
        list[str] | None, metrics_option("The metrics to compute, such as vovu,diversity. Default: all.")
    ] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    max_rows: MaxRowsOption = None,
    against: AgainstOption = None,
    choice: StepChoice,
    embed: Annotated[
        list[str] | None, list_option("METHOD", "Also embed each run's best step, as with pca,tsne.")
    ] = None,
    audit: Annotated[
        list[str] | None, list_option("TABLE", "Also write these for each run: samples,duplicates,classes,slices.")
    ] = None,
    reports: Annotated[bool, typer.Option("--reports", help="Also write each run's report.")] = False,
    disclosures: Disclosures,
    overwrite: OverwriteOption = False,
    workers: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Processes on this machine. Default: one for each core, up to 16."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on a Dask cluster: tcp://HOST:8786, or its .json file.")
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="[PROBE=]SOURCE", help="First replay every folder of checkpoints on this data."),
    ] = None,
    model: ModelOption = None,
    replay_to: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Where replayed runs go, or an s3:// prefix. Default: DIR/runs."),
    ] = None,
) -> None:
    """Analyse every run of an archive, and rank them. A rerun does only what is missing."""
    if not data and (model or replay_to or replay_options):
        extra = f"{replay_options[0]!r} is one argument too many, unless it is for replay. " if replay_options else ""
        raise InputError(f"{extra}Replaying checkpoints needs --data.")
    from ....service.batch.api import run_batch

    replaying: dict[str, Any] = {}
    if data:
        from ...replay_task import replay_task

        sources = [f"--data={source}" for source in data] + [f"--model={model}"] * bool(model)
        replaying["checkpoints"], replaying["replay"] = replay_task(root, [*sources, *(replay_options or ())])
    with progress("Analysing") as advance:
        done = run_batch(
            root,
            output,
            metrics=metrics,
            probe=probe,
            layer=layer,
            max_rows=max_rows,
            against=against,
            embeddings=embed or (),
            audits=audit or (),
            reports=reports,
            overwrite=overwrite,
            scheduler=scheduler,
            workers=workers,
            replay_to=replay_to,
            progress=advance,
            **vars(choice),
            **vars(disclosures),
            **replaying,
        )
    for name, problems in done.problems.items():
        note(f"{name}: {problems[0]}")
    say(done.summary)
    if done.problems:
        raise typer.Exit(1)
