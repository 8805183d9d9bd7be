import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ...options import OverwriteOption
from ...output import note, progress, say


class Dataset(StrEnum):
    digits = "digits"
    fashion_mnist = "fashion-mnist"


class Store(StrEnum):
    zarr = "zarr"
    h5 = "h5"


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the results go.")] = Path("penult-demo"),
    dataset: Annotated[
        Dataset, typer.Option(help="fashion-mnist runs the VOVU paper's setting, which takes a few minutes.")
    ] = Dataset.digits,
    data: Annotated[
        Path | None, typer.Option(help="Fashion-MNIST's folder. Default: Debian's package, or else a download.")
    ] = None,
    store: Annotated[Store, typer.Option(help="The run's format.")] = Store.zarr,
    overwrite: OverwriteOption = False,
) -> None:
    """Train a small network until it overfits, record it, and show what Penult finds."""
    from ....common.outputs import check_output
    from ....service import write_report
    from ....studies.demo import findings, record_demo

    address, picture = folder / f"{dataset}.{store}", folder / f"{dataset}-curves.png"
    check_output(picture, overwrite)
    note(f"Training on {dataset}, and recording every epoch to {address}.")
    with progress("Training") as report:
        run = record_demo(address, dataset.value, data, report)
    for finding in findings(run, picture, overwrite):
        say(f"{finding}\n")
    with progress("Writing the report") as report:
        shown = {"keep_ids": True, "keep_previews": True}  # the data is public
        page = write_report(run, folder / f"{dataset}-report.html", progress=report, overwrite=overwrite, **shown)
    say(f"The curves are in {picture}. For more, try: penult correlate {shlex.quote(str(address))}")
    say(f"Open {page} in a browser to explore the run.")
