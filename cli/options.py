"""The arguments and options that several commands share, so that each has one name, grammar and meaning.

Where the default or the wording depends on the command, a function makes the option.
"""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any

import typer

from ..common.errors import InputError


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def split_list(values: Iterable[str] | None) -> list[str] | None:
    r"""The items of an option that may be repeated, comma-separated, or both. `\,` is a comma within an item."""
    items = (item.strip().replace(r"\,", ",") for value in values or () for item in re.split(r"(?<!\\),", value))
    return list(filter(None, items)) or None


def list_option(metavar: str, help: str, *flags: str, **details: Any) -> Any:
    return typer.Option(*flags, metavar=f"{metavar},...", help=help, callback=split_list, **details)


def limit_option(help: str, default: str, **details: Any) -> Any:
    """A number, or None for `all`."""
    help = f"{help} Default: {default}."
    return typer.Option(metavar="N|all", help=help, parser=_parse_limit, show_default=False, **details)


def _parse_limit(given: str | int) -> int | None:
    if given == "all":
        return None
    if not re.fullmatch("0*[1-9][0-9]{0,17}", str(given)):
        raise typer.BadParameter(f"give a positive whole number or all, not {given!r}.")
    return int(given)


def parse_pairs(option: str, example: str, texts: list[str] | None) -> dict[str, str]:
    """The values of an option such as `--role holdout=validation`, by name."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise InputError(f"{option} takes NAME={option[2:].upper()}, such as {example}, not {text!r}.")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name!r} two values: keep one.")
    return pairs


def probe_option(default: str = "the training probe") -> Any:
    return typer.Option(metavar="NAME", help=f"The probe (a recorded set of samples) to read. Default: {default}.")


def probes_option(default: str) -> Any:
    return list_option("NAME", f"The probes (recorded sets of samples) to read. Default: {default}.", "--probe")


def layers_option(default: str) -> Any:
    return list_option("NAME", f"The layers to read. Default: {default}.", "--layer")


def step_option(default: str = "the one that `penult best` keeps") -> Any:
    return typer.Option(metavar="STEP", help=f"The step to read. Default: {default}.")


def steps_option(help: str = "The steps to read, as in 1,5,10..20 or 100.. or 100..900:200. Default: all.") -> Any:
    return list_option("STEP|A..B", help)


def max_rows_option(default: str = "all") -> Any:
    return limit_option("Use at most so many rows of a probe: a random sample, the same at every step.", default)


def top_option(default: str = "20 in a table, all in CSV or JSON") -> Any:
    return typer.Option(min=1, metavar="N", show_default=False, help=f"Print only the first N. Default: {default}.")


def sort_option(example: str, default: str) -> Any:
    help = f"Put the largest first, by a column such as {example}. Default: {default}."
    return typer.Option(metavar="COLUMN", help=help, show_default=False)


def metrics_option(help: str) -> Any:
    return list_option("NAME", help, "--metric", "-m")


def output_option(metavar: str, help: str) -> Any:
    return typer.Option("--output", "-o", metavar=metavar, help=help)


def overwrite_option(what: str = "a file that Penult did not write") -> Any:
    return typer.Option("--overwrite", help=f"Replace {what}.")


def _named(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


RUN_HELP = "A .zarr or .h5 run: a path, s3:// or https://."

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
OverwriteOption = Annotated[bool, overwrite_option()]
CacheOption = Annotated[bool, typer.Option(help="Reuse earlier results, and keep these for next time.")]

ProbeOption = Annotated[str | None, probe_option()]
HeldOutProbeOption = Annotated[str | None, probe_option("a validation probe, else a test probe")]
OtherProbeOption = Annotated[str | None, _named("NAME", "The probe to compare with. Default: as --probe.")]
LayerOption = Annotated[str | None, _named("NAME", "The layer to read. Default: the last hidden layer.")]
StepOption = Annotated[int | None, step_option()]
StepsOption = Annotated[list[str] | None, steps_option()]
EveryOption = Annotated[
    int,
    typer.Option(min=1, metavar="N", show_default=False, help="Take the first step, each Nth after it, and the last."),
]
MaxRowsOption = Annotated[int | None, max_rows_option()]
TopOption = Annotated[int | None, top_option()]
AgainstOption = Annotated[
    str | None, _named("SERIES", "The curve to correlate with. Default: the test loss, else the validation loss.")
]
MethodOption = Annotated[
    str, _named("METHOD", "The embedding, such as pca, tsne or umap: see `penult embed --list`.", "--method", "-m")
]
SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="The same seed makes the same random choices.")]

# For making a run.
NewRunOption = Annotated[str, output_option("RUN", "The run to write: a .zarr or .h5 path.")]
ReplaceRunOption = Annotated[bool, overwrite_option("the run that is there, once the new one is whole")]
TaskOption = Annotated[
    str | None,
    _named("NAME", "single-label, multi-label, regression, next-token or none. Default: found from the data."),
]
StepUnitOption = Annotated[
    str | None, _named("UNIT", "What the step numbers count: epoch or update. Default: what the files say.")
]
DtypeOption = Annotated[str | None, _named("TYPE", "Store activations as float32, or as float16 at half the size.")]
ModelOption = Annotated[
    str | None,
    _named("FILE.py:BUILD", "A function or class that makes the model. Transformers, PEFT and timm need none."),
]
TextColumnOption = Annotated[str | None, _named("NAME", "The table's column of texts. Default: found by its name.")]
