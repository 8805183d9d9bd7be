from typing import Any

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
    if facts["diverged_steps"]:
        lines.append(("diverged", _span(facts["diverged_steps"])))
    lines += [(f"superseded in history {n}", _span(steps)) for n, steps in enumerate(facts["superseded_steps"])]
    for probe in facts["probes"]:
        role = probe["role"] + " (assumed)" * probe["role_assumed"]
        details = role, f"{probe['rows']:,} rows", probe["task"] or "no labels", probe["loss"]
        lines.append((f"probe {probe['name']}", _joined(*details)))
    for layer in facts["layers"]:
        place = layer["module"] is not None and f"{layer['side']} of {layer['module']!r}"
        pooling = layer["pooling"] and f"pooled: {layer['pooling']}"
        head = f"head at {layer['steps_with_head']:,} steps" if layer["steps_with_head"] else "no head"
        lines.append((f"layer {layer['name']}", _joined(f"{layer['units']:,} units", place, pooling, head)))
    for series in facts["series"]:
        origin = series["origin"] + " (used in place of the computed one)" * series["has_both_origins"]
        source = series["source"] and f"from {series['source']}"
        lines.append(
            (f"series {series['name']}", _joined(series["role"], origin, source, f"{series['values']:,} values"))
        )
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
