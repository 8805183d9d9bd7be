import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from ...options import OverwriteOption
from ...output import note, progress, say


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the results go.")] = Path("penult-demo"),
    dataset: Annotated[
        Literal["digits", "fashion-mnist"],
        typer.Option(metavar="NAME", help="digits, or fashion-mnist: the VOVU paper's setting, which takes minutes."),
    ] = "digits",
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Fashion-MNIST's folder. Default: Debian's package, or else a download."),
    ] = None,
    store: Annotated[Literal["zarr", "h5"], typer.Option(help="The run's format.")] = "zarr",
    overwrite: OverwriteOption = False,
) -> None:
    """Train a small network, and show the checkpoint to keep, the wrong labels and the report."""
    from ....common.outputs import check_output
    from ....service import plot, write_report
    from ....studies.demo import label_finding, record_demo, verdict_finding

    address = folder / f"{dataset}.{store}"
    curves, suspects, page = (folder / f"{dataset}-{name}" for name in ("curves.png", "suspects.png", "report.html"))
    for path in curves, suspects, page:
        check_output(path, overwrite)
    note(f"Training on {dataset}, and recording every epoch to {address}.")
    with progress("Training") as advance:
        run = record_demo(address, dataset, data, advance)
    quoted = shlex.quote(str(address))

    say(f"\nWhich checkpoint should I keep? (penult best {quoted})\n{verdict_finding(run)}")
    say(f"See the curves in {plot(run, curves, overwrite=overwrite)}.")

    finding, has_suspects = label_finding(run)
    say(f"\nWhich labels are wrong? (penult samples {quoted})\n{finding}")
    if has_suspects:
        say(f"See them in {plot(run, suspects, panel='suspects', overwrite=overwrite)}.")

    say(f"\nWhat else happened? (penult report {quoted})")
    with progress("Writing the report") as advance:
        # The data is public, so the report may show it.
        write_report(run, page, keep_ids=True, keep_previews=True, overwrite=overwrite, progress=advance)
    say(f"Open {page} in a browser to explore the run.")
