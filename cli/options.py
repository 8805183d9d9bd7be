"""Arguments and options that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

from ..common.errors import InputError


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A .zarr or .h5 run: a path, s3:// or https://.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
ProbeOption = Annotated[str | None, typer.Option(help="The probe to read. Default: the training probe.")]
LayerOption = Annotated[str | None, typer.Option(help="The layer to read. Default: the last hidden layer.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace a file that Penult did not write.")]


def split_names(values: list[str] | None) -> list[str] | None:
    """The items of an option that may be repeated, comma-separated, or both."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()] if values else None


def parse_roles(texts: list[str] | None) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts or ()]
    if not all(name for name, _, _ in pairs):
        raise InputError("--role takes NAME=ROLE, such as --role holdout=validation.")
    roles = {name: role for name, _, role in pairs}
    if twice := [name for name, _, role in pairs if roles[name] != role]:
        raise InputError(f"--role gives {twice[0]!r} two roles: keep one.")
    return roles
