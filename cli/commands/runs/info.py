from typing import Any

from ....common.wording import counted, listed
from ...options import Format, FormatOption, RunArgument
from ...output import print_json, print_table, say


def command(run: RunArgument, format: FormatOption = Format.table) -> None:
    """Show what a run holds."""
    from ....store import open_run, overview

    facts = overview(open_run(run))
    if format is Format.json:
        print_json(facts)
    elif format is Format.csv:
        import pandas as pd

        print_table(pd.DataFrame(_lines(facts), columns=["item", "description"]), format)
    else:
        lines = _lines(facts)
        width = min(max(len(item) for item, _ in lines), 40)
        for item, description in lines:
            say(f"{item:<{width}}  {description}")


def _lines(facts: dict[str, Any]) -> list[tuple[str, str]]:
    state = ["compressed"] * facts["compressed"] + ["still recording, or interrupted"] * (not facts["closed"])
    lines = [
        ("run", ", ".join([facts["name"], facts["format"], f"{facts['bytes'] / 1e6:,.1f} MB of values", *state])),
        ("steps", f"{_span(facts['steps'])}, counted by {facts['step_unit']}"),
    ]
    lines += [("note", note) for note in facts["notes"]]
    if facts["diverged_steps"]:
        lines.append(("diverged", _span(facts["diverged_steps"])))
    lines += [(f"superseded in history {n}", _span(steps)) for n, steps in enumerate(facts["superseded_steps"])]
    for probe in facts["probes"]:
        role = probe["role"] + " (assumed)" * probe["role_assumed"]
        sample = (probe["drawn_from"] or 0) > probe["rows"] and f"drawn from {probe['drawn_from']:,} samples"
        scores = probe["scored_rows"] and f"scores for {probe['scored_rows']:,} rows"
        task = "no task" if probe["task"] == "none" else probe["task"] or "no labels"
        extras = probe["previews"] and "previews", probe["metadata"] and f"metadata ({listed(probe['metadata'])})"
        details = [role, counted(probe["rows"], "row"), sample, task, probe["loss"], scores, *extras]
        lines.append((f"probe {probe['name']}", _joined(*details)))
    for layer in facts["layers"]:
        place = layer["module"] is not None and f"{layer['side']} of {layer['module']!r}"
        pooling = layer["pooling"] and f"pooled: {layer['pooling']}"
        head = f"head at {layer['steps_with_head']:,} steps" if layer["steps_with_head"] else "no head"
        lines.append((f"layer {layer['name']}", _joined(f"{layer['units']:,} units", place, pooling, head)))
    for series in facts["series"]:
        better = series["direction"] and f"{series['direction']} is better"
        other = "computed" if series["origin"] == "logged" else "logged"
        origin = series["origin"] + f" (used in place of the {other} one)" * series["has_both_origins"]
        details = [series["role"], series["kind"], better, series["monitored"] and "monitored by the framework", origin]
        details += [series["source"] and f"from {series['source']}", counted(series["values"], "value")]
        rows = f" on {counted(series['rows'], 'row')}" if series["rows"] else ""
        lines.append((f"series {series['name']}", _joined(*details) + rows))
    for name, value in facts["provenance"].items():
        lines.append(
            (name, _joined(*(f"{k}={v}" for k, v in value.items())) if isinstance(value, dict) else str(value))
        )
    return lines


def _span(steps: list[int]) -> str:
    return (
        f"{len(steps):,}, from {steps[0]} to {steps[-1]}" if len(steps) > 1 else f"only {steps[0]}" if steps else "none"
    )


def _joined(*parts: Any) -> str:
    return ", ".join(filter(None, parts))
