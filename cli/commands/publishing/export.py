from typing import Annotated, Literal

import typer

from ...options import (
    LayerOption,
    MaxRowsOption,
    MethodOption,
    OverwriteOption,
    RunArgument,
    StepOption,
    output_option,
    probes_option,
)
from ...output import progress, say


def command(
    run: RunArgument,
    output: Annotated[
        str | None, output_option("PLACE", "A .parquet file, a folder for TensorBoard, or an MLflow run's id.")
    ] = None,
    to: Annotated[
        Literal["parquet", "tensorboard", "mlflow"],
        typer.Option(metavar="TOOL", help="parquet takes the samples, mlflow the curves, and tensorboard both."),
    ] = "parquet",
    probes: Annotated[list[str] | None, probes_option("all")] = None,
    layer: LayerOption = None,
    step: StepOption = None,
    method: MethodOption = "pca",
    max_rows: MaxRowsOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write samples and curves for Embedding Atlas, TensorBoard or MLflow.

    The samples keep their real ids, previews and metadata. To leave those out, export a copy that
    `penult convert --share` made.
    """
    from ....service.exporting.api import export

    with progress("Exporting") as advance:
        place = export(
            run,
            output,
            to=to,
            probes=probes,
            layer=layer,
            step=step,
            method=method,
            max_rows=max_rows,
            overwrite=overwrite,
            progress=advance,
        )
    say(f"Wrote {place}.")
