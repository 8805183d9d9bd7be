from typing import Annotated, Any

import typer

from ....common.errors import InputError
from ....common.wording import listed
from ...options import RunArgument, parse_pairs
from ...output import say

_EXAMPLES = {"role": "dev_loss=validation", "kind": "xent=loss", "direction": "wer=lower", "rows": "val_loss=1500"}


def _fact(value: str, help: str) -> Any:
    return typer.Option(metavar=f"NAME={value}", help=f"{help} Repeatable.")


def command(
    run: RunArgument,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, JSON Lines, trainer_state.json, TensorBoard events, or a framework's folder. "
            "Of several, the later wins.",
        ),
    ] = None,
    step_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that holds the run's step numbers.")
    ] = None,
    offset: Annotated[
        int | None, typer.Option(metavar="N", help="Add this to the log's numbers to get the run's steps.")
    ] = None,
    join: Annotated[
        str, typer.Option(metavar="RULE", help="For a step with no value of its own: auto, exact, last or mean.")
    ] = "auto",
    framework: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What wrote the log: lightning, transformers, timm, ultralytics, mmengine or plain. Default: detect.",
        ),
    ] = None,
    part: Annotated[
        int | None, typer.Option(metavar="N", help="Where the log's numbers start again, take its Nth training.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Take off all logs that were attached before.")] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take these logs, or these logged series, off the run.")
    ] = False,
    role: Annotated[list[str] | None, _fact("ROLE", "Say that a series is train, validation or test.")] = None,
    kind: Annotated[
        list[str] | None, _fact("KIND", "Say that a series is the loss, accuracy, f1, mse, and so on.")
    ] = None,
    direction: Annotated[list[str] | None, _fact("WAY", "Say whether lower or higher is better.")] = None,
    rows: Annotated[list[str] | None, _fact("N", "Say on how many rows a series was measured.")] = None,
) -> None:
    """Attach a training log to a run, take one off, or say what a series is."""
    from ....store import Declaration, open_run
    from ....store.logs import attach_log, declare_series, remove_log

    facts = _facts({"role": role, "kind": kind, "direction": direction, "rows": rows})
    declared = {name: Declaration(**said) for name, said in facts.items()}
    joining: dict[str, Any] = {"framework": framework, "step_column": step_column, "offset": offset, "part": part}
    joins = replace or join != "auto" or any(value is not None for value in joining.values())
    if not files and (remove or joins or not declared):
        attached = listed(dict.fromkeys(log.source or "" for log in open_run(run).attached_logs))
        raise InputError(f"Name a log's file. Attached so far: {attached or 'none'}.")
    if files and remove:
        if joins or declared:
            raise InputError("--remove takes no other option. To put one log in place of another, give --replace.")
        say(f"Removed what was logged of {listed(remove_log(run, files), 20)}.")
        return
    counts = dict.fromkeys(declared, "")
    if files:
        report = attach_log(run, files, join=join, replace=replace, declared=declared, **joining)
        counts = {
            name: f"{series.logged:>9,} logged  {series.steps:>5,} at the run's steps ({series.join})  "
            for name, series in report.series.items()
        }
    else:
        declare_series(run, declared)
    known, width = open_run(run).series_info, max(map(len, counts))
    for name in (name for name in counts if name in known):
        info = known[name]
        about: list[object] = [
            info.kind,
            info.direction and f"{info.direction} is better",
            info.rows and f"{info.rows:,} rows",
        ]
        about += [info.monitored and "monitored", files and info.origin == "computed" and "the computed one is used"]
        say(f"{name:<{width}}  {info.role or '-':<10}  {counts[name]}{', '.join(str(a) for a in about if a)}".rstrip())


def _facts(options: dict[str, list[str] | None]) -> dict[str, dict[str, Any]]:
    """What the options say, by series."""
    facts: dict[str, dict[str, Any]] = {}
    for option, texts in options.items():
        for name, value in parse_pairs(f"--{option}", _EXAMPLES[option], texts).items():
            facts.setdefault(name, {})[option] = int(value) if option == "rows" and value.isdecimal() else value
    return facts
