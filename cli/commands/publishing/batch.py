"""penult batch"""

from typing import Annotated, Any

import typer

from ....common.errors import InputError
from ...options import LayerOption, OverwriteOption, ProbeOption, split_names
from ...output import note, progress, say
from ..checkpoints.best import MaximizeOption, MinimizeOption, Objective, ObjectiveOption, Using, UsingOption
from ..checkpoints.compare import RankingSignalOption
from ..runs.convert import KeepIdsOption, KeepMetadataOption, KeepPreviewsOption, KeepSettingsOption


def command(
    root: Annotated[str, typer.Argument(metavar="ROOT", help="A folder or an s3:// prefix with runs below it.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder for the results.")],
    replay_options: Annotated[
        list[str] | None, typer.Argument(metavar="[-- REPLAY OPTIONS]", help="Further options for `penult replay`.")
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option("--metric", "-m", help="Which metrics, such as vovu,diversity. Default: all.")
    ] = None,
    probe: ProbeOption = None,
    layer: LayerOption = None,
    max_rows: Annotated[int | None, typer.Option(min=2, help="Measure a seeded sample of so many rows.")] = None,
    against: Annotated[
        str | None, typer.Option(help="The series to correlate with. Default: the test, else the validation loss.")
    ] = None,
    using: UsingOption = Using.auto,
    objective: ObjectiveOption = Objective.loss,
    signal: RankingSignalOption = None,
    maximize: MaximizeOption = None,
    minimize: MinimizeOption = None,
    embed: Annotated[
        list[str] | None, typer.Option(metavar="METHOD", help="Also embed each run's best step, as with pca,tsne.")
    ] = None,
    audit: Annotated[
        list[str] | None, typer.Option(metavar="TABLE", help="Also write each run's samples,duplicates,classes,slices.")
    ] = None,
    reports: Annotated[bool, typer.Option("--reports", help="Also write each run's report.")] = False,
    keep_ids: KeepIdsOption = False,
    keep_settings: KeepSettingsOption = False,
    keep_previews: KeepPreviewsOption = False,
    keep_metadata: KeepMetadataOption = False,
    overwrite: OverwriteOption = False,
    workers: Annotated[
        int | None, typer.Option(min=0, help="Processes on this machine. Default: one for each core, up to 16.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Work on a Dask cluster: tcp://HOST:8786, or its .json file.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="FILE.py:BUILD", help="The model to replay with.")] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="First replay every checkpoint folder on this data.")
    ] = None,
    replay_to: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Where replayed runs go, or an s3:// prefix. Default: DIR/runs."),
    ] = None,
) -> None:
    """Analyse every run of an archive, and rank them. A rerun does only what is missing."""
    if not data and (model or replay_to or replay_options):
        extra = f"{replay_options[0]!r} is one argument too many, unless it is for replay. " if replay_options else ""
        raise InputError(f"{extra}Replaying checkpoints needs --data.")
    try:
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
                metrics=split_names(metric),
                probe=probe,
                layer=layer,
                max_rows=max_rows,
                against=against,
                using=using.value,
                objective=objective.value,
                signal=signal,
                maximize=maximize,
                minimize=minimize,
                embeddings=split_names(embed) or (),
                audits=split_names(audit) or (),
                reports=reports,
                keep_ids=keep_ids,
                keep_settings=keep_settings,
                keep_previews=keep_previews,
                keep_metadata=keep_metadata,
                overwrite=overwrite,
                scheduler=scheduler,
                workers=workers,
                replay_to=replay_to,
                progress=advance,
                **replaying,
            )
    except KeyboardInterrupt:
        note("Stopped. What is done is kept: repeat the command to go on.")
        raise typer.Exit(130) from None
    for name, problems in done.problems.items():
        note(f"{name}: {problems[0]}")
    say(done.summary)
    if done.problems:
        raise typer.Exit(1)
