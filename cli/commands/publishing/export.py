"""penult export"""

from enum import StrEnum
from typing import Annotated

import typer

from ...options import LayerOption, OverwriteOption, RunArgument
from ...output import progress, say


class Tool(StrEnum):
    parquet = "parquet"
    tensorboard = "tensorboard"
    mlflow = "mlflow"


def command(
    run: RunArgument,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A .parquet file, a folder for TensorBoard, or an MLflow run's id."),
    ] = None,
    to: Annotated[
        Tool, typer.Option(help="parquet: the samples. mlflow: the curves. tensorboard: both.")
    ] = Tool.parquet,
    probe: Annotated[list[str] | None, typer.Option(help="A probe to include. Default: all.")] = None,
    layer: LayerOption = None,
    step: Annotated[int | None, typer.Option(help="The samples' step. Default: the step to keep.")] = None,
    method: Annotated[str, typer.Option("--method", "-m", help="The embedding that gives x and y.")] = "pca",
    max_rows: Annotated[int | None, typer.Option(min=2, help="A seeded sample of each probe's rows.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write samples and curves for Embedding Atlas, TensorBoard or MLflow.

    They keep real ids, previews and metadata. To hand them on without, export a shared copy.
    """
    from ....service.exporting.api import export

    with progress("Exporting") as advance:
        place = export(
            run,
            output,
            to=to.value,
            probes=probe,
            layer=layer,
            step=step,
            method=method,
            max_rows=max_rows,
            overwrite=overwrite,
            progress=advance,
        )
    say(f"Wrote {place}.")
