"""What a run holds, as plain values, from its manifest alone."""

from typing import Any

import msgspec

from ..common.wording import counted
from .backends.container import DRAFTS, PARTS_SUFFIX
from .backends.files import is_remote
from .run import Run


def storage_notes(run: Run) -> list[str]:
    """What someone must know who copies the run's files, or reads them with other tools."""
    container, parts = run.container, run.name + PARTS_SUFFIX
    if container.is_moving_in() and run.format == "zarr":
        return [
            "This run replaced another, and not all of its files are in place yet. Penult reads it whole, but plain "
            "Zarr readers need a copy made by `penult convert`."
        ]
    is_folder = run.format == "zarr" and not is_remote(container.location)
    if is_folder and any(key.startswith(DRAFTS) for key in container.root.walk("manifest")):
        return [
            f"An unfinished replacement of this run lies in its {DRAFTS}* folder, and would go with a copy of it: "
            "repeat the command that began it, or use `penult convert`."
        ]
    if run.format == "zarr" or not container.has_newer_parts:
        return []
    remedy = "`penult convert` makes one whole file"
    if not container.sealed:
        return [f"The run is not sealed into {run.name} yet: copy the folder {parts}, or {remedy}."]
    sealed = container.sealed.contents
    held = "an older run" if sealed.header.id in run.contents.header.replaces else counted(len(sealed.steps), "step")
    return [f"The file {run.name} holds {held}, and what came later is in {parts}: copy both, or {remedy}."]


def overview(run: Run) -> dict[str, Any]:
    """What `penult info` shows, as values that JSON can hold.

    Args:
        run: An open run.

    Example:
        >>> overview(open_run("run.zarr"))["steps"][-3:]
        [10, 11, 12]
    """
    contents = run.contents

    def fields(entry: msgspec.Struct, *names: str) -> dict[str, Any]:
        return {name: getattr(entry, name) for name in names}

    return {
        "name": run.name,
        "format": run.format,
        "compressed": contents.header.compressed,
        "closed": run.closed,
        "bytes": run.nbytes,
        "notes": storage_notes(run),
        "step_unit": run.step_unit,
        "steps": run.steps,
        "diverged_steps": run.diverged_steps,
        "superseded_steps": run.superseded,
        "probes": [
            fields(probe, "name", "role", "role_assumed", "rows", "task", "loss", "drawn_from")
            | {"classes": len(probe.class_names) if probe.class_names else None}
            | {"scored_rows": probe.scored.rows if contents.has_scores(probe.name) else None}
            | {"previews": run.has_previews(probe.name), "metadata": run.metadata_columns(probe.name)}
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
