"""Attaches training logs to a run, and takes them off again."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from ...common.errors import InputError
from ...common.text import printable
from ...common.wording import counted, listed
from ..backends.container import Address
from ..checks import checked_name, checked_scalar
from ..format.chunks import checksum
from ..format.contents import Contents
from ..format.schema import AnyRecord, Declaration, Detach, Scalar, Scalars
from ..run import Run, open_run
from ..series import SeriesInfo, checked_declarations, describe_series
from ..writer import RunWriter, create_run
from .joining import RULES
from .placing import JoinOptions, PlacedLog, Placer
from .reading import Log, read_log
from .repeats import count_changed, starts_again


class JoinedSeries(NamedTuple):
    role: str | None
    logged: int  # values in the log
    steps: int  # of the run's steps, those that got a value
    join: str  # "exact", "last" or "mean"


@dataclass
class AttachedLog:
    rule: str  # how the log's numbers were matched to steps
    series: dict[str, JoinedSeries]
    notes: list[str]


def attach_log(
    run: Address | RunWriter,
    logs: Address | Iterable[Address],
    *,
    framework: str | None = None,
    step_column: str | None = None,
    offset: int | None = None,
    join: str = "auto",
    part: int | None = None,
    replace: bool = False,
    roles: Mapping[str, str] | None = None,
    declared: Mapping[str, Declaration] | None = None,
) -> AttachedLog:
    """Store the series of a log, or of several in the order written, at the run's steps. All of it or nothing.

    Raises InputError, naming the option that settles it, where the place of the values is in doubt.

    Args:
        run: The run's address, or its open writer.
        logs: CSV, TSV, JSON or event files, or a framework's folders.
        framework: What wrote them, in place of what they suggest: "lightning", "transformers", "timm", "ultralytics",
            "mmengine" or "plain".
        step_column: The column that holds the run's step numbers.
        offset: Added to the log's numbers as written.
        join: What a step gets if the log has no value exactly there. "exact": nothing. "last": the latest value since
            the step before. "auto": the same, but only of a training series that is logged more often than the run
            has steps. With "mean", every step gets the mean of the values since the step before.
        part: Which training to take, from 1, where the log's numbers start again.
        replace: Take off all logs that were attached before.
        roles: By series, "train", "validation" or "test", in place of what its name suggests.
        declared: By series, its role, kind, direction or row count.

    Example:
        >>> attach_log("run.zarr", "history.csv").series
        {'val_f1': JoinedSeries(role='validation', logged=12, steps=12, join='exact')}
    """
    if join not in RULES:
        raise InputError(f"{join!r} is not a way to join: use one of {', '.join(RULES)}.")
    if not (paths := _paths(logs)):
        raise InputError("Name at least one log.")
    stored = _opened(run)
    read = [read_log(path, framework, step_column) for path in paths]
    names = dict.fromkeys(checked_name(name, "series") for log in read for name in log.series)
    told = checked_declarations(declared, roles, [*names, *stored.series_info])
    facts = {name: _facts(name, log, stored, told) for log in read for name in log.series}
    placed = list(map(Placer(stored, JoinOptions(step_column, offset, join, part), facts).place, read))
    report = _report(placed, facts, stored)
    with _writer(run) as writer:
        digests = [f"{_content_digest(one.log)}-{_place_digest(path)}" for one, path in zip(placed, paths, strict=True)]
        _store(writer, dict(zip(digests, placed, strict=True)), told, replace, report.notes)
    for text in (report.rule, *report.notes):
        logging.getLogger("penult").info(printable(text))
    return report


def remove_log(run: Address | RunWriter, logs: Address | Iterable[Address]) -> list[str]:
    """Undo the attachment of logs, which brings back any values that they replaced. Gives the series that changed.

    Args:
        run: The run's address, or its open writer.
        logs: Each the path by which a log was attached, its file's name, or the name of one logged series.

    Example:
        >>> attached = attach_log("run.zarr", "history.csv")
        >>> remove_log("run.zarr", "history.csv")
        ['val_f1']
    """
    stored = _opened(run)
    attached = stored.attached_logs
    logged = [name for name, origins in stored.contents.series.items() if origins.get("logged")]
    found, series = [], []
    for named in [logs] if isinstance(logs, str | os.PathLike) else logs:
        (path,) = _paths(named)
        same = [log for log in attached if log.digest.endswith(f"-{_place_digest(path)}")]
        if same := same or [log for log in attached if os.fspath(named) in (log.source or "").split(", ")]:
            found += same
        elif named in logged:
            series.append(str(named))
        else:
            sources = listed(dict.fromkeys(log.source or "" for log in attached)) or "none"
            raise InputError(
                f"{stored.address} has no log or logged series {os.fspath(named)!r}. Its logs are {sources}, and its "
                f"logged series {listed(logged, 20) or 'none'}."
            )
    with _writer(run) as writer:
        writer.commit([Detach(tuple(log.digest for log in found), tuple(series))])
    return list(dict.fromkeys([*(name for log in found for name in log.names), *series]))


def declare_series(run: Address | RunWriter, declared: Mapping[str, Declaration]) -> None:
    """Say what some of a run's series are, in place of what their names suggest.

    Args:
        run: The run's address, or its open writer.
        declared: By series, its role, kind, direction or row count. What is left None stays as it is.

    Example:
        >>> writer.log(1, reward=0.7)
        >>> declare_series(writer, {"reward": Declaration("validation", direction="higher")})
        >>> writer.run.series_info["reward"].direction
        'higher'
    """
    told = checked_declarations(declared, None, _opened(run).series_info)
    with _writer(run) as writer:
        writer.log_series({}, declared=told)


def _paths(logs: Address | Iterable[Address]) -> list[Path]:
    return [Path(os.path.expanduser(log)) for log in ([logs] if isinstance(logs, str | os.PathLike) else logs)]


def _opened(run: Address | RunWriter) -> Run:
    return run.run if isinstance(run, RunWriter) else open_run(run)


def _writer(run: Address | RunWriter) -> AbstractContextManager[RunWriter]:
    return nullcontext(run) if isinstance(run, RunWriter) else create_run(run)


def _content_digest(log: Log) -> str:
    """The same however the log is joined, so that a corrected join replaces the first."""
    return checksum(b"".join(name.encode() + bytes(column.values) for name, column in log.series.items()))


def _place_digest(path: Path) -> str:
    """Tells two files called metrics.csv apart, without storing where they are."""
    return checksum(os.fsencode(os.path.realpath(path)))


def _facts(name: str, log: Log, run: Run, told: Mapping[str, Declaration]) -> SeriesInfo:
    """By the user's word, else the run's, else the framework's, else the name."""
    info = describe_series(name, {"logged": {0: 0.0}}, {}, **_merged(name, log.declared, run.contents.declared, told))
    assert info
    return info


def _merged(name: str, *layers: Mapping[str, Declaration]) -> dict[str, Any]:
    """The facts about one series, the later layer's winning."""
    stated = (asdict(layer[name]) for layer in layers if name in layer)
    return {fact: value for facts in stated for fact, value in facts.items() if value is not None}


def _report(placed: list[PlacedLog], facts: Mapping[str, SeriesInfo], run: Run) -> AttachedLog:
    report = AttachedLog(" ".join(one.rule for one in placed), {}, [])
    values: dict[str, dict[int, float]] = {}
    for one in placed:
        if starts_again(values, one.values):
            raise InputError(
                f"{one.log.path} starts at the same step as the log before it, with other values, so it is of another "
                "training: name only one of them or, if it was resumed with a new count, attach it with an --offset."
            )
        report.notes += [f"{one.log.path.name}: {note}" for note in one.notes]
        for name, column in one.log.series.items():
            if name in one.values:
                values[name] = values.get(name, {}) | one.values[name]
                earlier = report.series.get(name, JoinedSeries(facts[name].role, 0, 0, "exact"))
                report.series[name] = earlier._replace(
                    logged=earlier.logged + len(column.rows),
                    steps=len(values[name].keys() & run.steps),
                    join=earlier.join if one.joins[name] == "exact" else one.joins[name],
                )
    if not any(series.steps or (values[name] and not run.steps) for name, series in report.series.items()):
        raise _no_match(placed[0].log, run)
    return report


def _no_match(log: Log, run: Run) -> InputError:
    ranges = {axis.column: axis.positions - axis.shift for group in log.groups for axis in group.axes}
    spans = " and ".join(f"{name!r} {np.nanmin(at):.10g} to {np.nanmax(at):.10g}" for name, at in ranges.items())
    steps = f"goes from {run.steps[0]} to {run.steps[-1]}" if run.steps else "has no steps yet"
    return InputError(
        f"No value in {log.path} surely falls on a step of the run: the log covers {spans}, and the run, by "
        f"{run.step_unit}, {steps}. Name the column that holds its step numbers with --step-column, shift them "
        "with --offset, or take the latest value before each step with --join last."
    )


def _store(
    writer: RunWriter, logs: Mapping[str, PlacedLog], told: dict[str, Declaration], replace: bool, notes: list[str]
) -> None:
    """`logs` are by digest. Each gets a record of its own, so that it can be removed alone."""
    same = {digest.partition("-")[0] for digest in logs}
    gone = tuple(log.digest for log in writer.run.attached_logs if replace or log.digest.partition("-")[0] in same)
    records: list[AnyRecord] = [Detach(gone)] if gone else []
    stored = writer.contents
    contents = Contents([*stored.records, *records])
    for digest, placed in logs.items():
        earlier = {name: origins.get("logged", {}) for name, origins in contents.series.items()}
        pairs: dict[str, list[tuple[int, Scalar | None]]] = {
            name: [(step, checked_scalar(name, value)) for step, value in values.items()]
            for name, values in placed.values.items()
            if values
        }
        source = placed.log.path.name
        if anew := starts_again({name: earlier[name] for name in contents.series_sources}, placed.values):
            notes.append(f"{source} starts again, so it replaces all of {listed(anew)}. --remove undoes that.")
            for name in anew:
                pairs[name] += [(step, None) for step in sorted(earlier[name].keys() - placed.values[name].keys())]
        elif changed := count_changed(earlier, placed.values):
            notes.append(f"{source} replaces {counted(changed, 'earlier value')}.")
        declared = {name: facts for name, facts in placed.log.declared.items() if name in pairs}
        records.append(Scalars("logged", pairs, source=source, source_digest=digest, declared=declared))
        contents.apply(records[-1])
    # The user's word comes after the framework's, and outlasts the log.
    said = [record.declared for record in contents.logs() if not record.source_digest]
    if told := contents.not_yet_declared({name: Declaration(**_merged(name, *said, told)) for name in contents.series}):
        records.append(Scalars("logged", {}, declared=told))
        contents.apply(records[-1])
    # A rerun of `replay` attaches its log again, which must leave the run as it is.
    if set(gone) != logs.keys() or (contents.series, contents.declared) != (stored.series, stored.declared):
        writer.commit(records)
