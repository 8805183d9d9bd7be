"""What a run holds, as plain values, from its manifest alone."""

from typing import Any

import msgspec

from .run import Run


def overview(run: Run) -> dict[str, Any]:
    contents = run.contents

    def fields(entry: msgspec.Struct, *names: str) -> dict[str, Any]:
        return {name: getattr(entry, name) for name in names}

    return {
        "name": run.name,
        "format": run.format,
        "compressed": contents.header.compressed,
        "closed": contents.closed,
        "bytes": sum(array.shape[0] * array.row_bytes for array in contents.arrays.values()),
        "step_unit": run.step_unit,
        "steps": run.steps,
        "diverged_steps": [
            step for step in run.steps if not all(entry.finite for entry in contents.steps[step].activations.values())
        ],
        "superseded_steps": run.superseded,
        "probes": [
            fields(probe, "name", "role", "role_assumed", "rows", "task", "loss")
            | {"classes": len(probe.class_names) if probe.class_names else None}
            for probe in run.probes.values()
        ],
        "layers": [
            fields(layer, "name", "units", "last", "module", "side", "reader", "pooling")
            | {"steps_with_head": sum(run.why_no_head(step, layer.name) is None for step in run.steps)}
            for layer in run.layers.values()
        ],
        "series": [
            {"name": name, **series._asdict(), "values": len(contents.series[name][series.origin])}
            for name, series in run.series_info.items()
        ],
        "provenance": msgspec.to_builtins(run.provenance),
    }
