from pathlib import Path
from typing import Annotated, Literal

import typer

from ....common.errors import InputError
from ...options import list_option, output_option
from ...output import note, progress, say


def command(
    study: Annotated[
        Literal["vovu", "diversity", "memorization"],
        typer.Argument(metavar="STUDY", help="Which paper's experiments to run."),
    ],
    scale: Annotated[
        Literal["smoke", "quick", "paper"],
        typer.Option(help="smoke checks data and device; quick takes up to 15 minutes; paper is the full protocol."),
    ] = "quick",
    output: Annotated[
        Path | None, output_option("DIR", "Where the results go. Default: penult-studies/STUDY-SCALE.")
    ] = None,
    data: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=DIR",
            help="The official files or an image folder of fashion-mnist, mnist, cifar10 or cifar100. "
            "Repeat it for each. Default: a download.",
        ),
    ] = None,
    skip: Annotated[list[str] | None, list_option("NAME", "Leave out the experiments on these data sets.")] = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. auto takes CUDA if there is one.")
    ] = "auto",
) -> None:
    """Run a paper's experiments, and set the results beside the paper's. Run it again to continue after a stop."""
    folders = dict(map(_named_folder, data or ()))
    if len(folders) < len(data or ()):
        raise InputError("--data names one data set twice: keep one folder for each.")
    from ....studies import run_study

    output = output or Path("penult-studies", f"{study}-{scale}")
    with progress("Epochs") as report:
        page = run_study(study, output, scale, data=folders, skip=skip or (), device=device, progress=report)
    say(page.markdown.rstrip())
    note(f"This page, its tables and figures, and the runs are in {output}.")


def _named_folder(text: str) -> tuple[str, str]:
    name, _, folder = text.partition("=")
    if not folder:
        raise InputError(f"--data needs a data set's name and its folder, such as --data cifar10=DIR, not {text!r}.")
    return name, folder
