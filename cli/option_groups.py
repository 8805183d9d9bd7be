"""Options that always come together. A command takes a group as one parameter, and passes it on with `vars`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

import typer

from ..analyze.verdict.question import Objective, Using


def _choosing(help: str, metavar: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@dataclass
class StepChoice:
    """What chooses the step to keep: the keywords of `best_step`."""

    using: Annotated[
        Using,
        _choosing(
            "The data that chooses the step: validation, train, test, or activations (train, without its perturbed "
            "copies). Default: auto, which is validation if the run has it, else train.",
            "DATA",
        ),
    ] = "auto"
    objective: Annotated[
        Objective,
        _choosing(
            "What the step should be best at: loss, accuracy, or calibrated (the loss after temperature scaling). "
            "Default: loss.",
            "GOAL",
        ),
    ] = "loss"
    signal: Annotated[str | None, _choosing("Let one metric or series choose, such as vovu.", "NAME")] = None
    maximize: Annotated[str | None, _choosing("Choose by this series' highest value, as of eval_f1.", "SERIES")] = None
    minimize: Annotated[str | None, _choosing("Choose by this series' lowest value.", "SERIES")] = None


@dataclass
class Disclosures:
    """What is private, and so left out of anything that is handed on unless the user keeps it."""

    keep_ids: Annotated[bool, typer.Option("--keep-ids", help="Include the real sample ids.")] = False
    keep_previews: Annotated[
        bool, typer.Option("--keep-previews", help="Include the samples' texts and thumbnails.")
    ] = False
    keep_metadata: Annotated[bool, typer.Option("--keep-metadata", help="Include the samples' metadata columns.")] = (
        False
    )
    keep_settings: Annotated[
        bool, typer.Option("--keep-settings", help="Include free text in settings and file names.")
    ] = False


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each field of a dataclass parameter as an option, and gives the command the dataclass."""
    own = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def call(**given: Any) -> None:
        made = {name: group(**{field: given.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**given, **made)

    shown = [each for name in own for each in fields.get(name, {name: own[name]}).values()]
    vars(call)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in shown])
    call.__annotations__ = {each.name: each.annotation for each in shown}
    return call
