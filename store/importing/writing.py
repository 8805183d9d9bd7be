"""Imports dumps into a run, all of them or none."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...common.errors import InputError
from ...common.text import printable
from ...common.wording import listed
from ..backends.container import Address
from ..format.schema import DEFAULT_LAYER
from ..run import Run, open_run
from ..writer import create_run
from .catalogue import catalogue
from .importer import Importer
from .planning import Planner
from .sources import ArrayFiles, Loader, stored_run

_JOB = "import"


def import_arrays(
    files: Any,
    run: Address,
    *,
    labels: Any = None,
    class_names: Any = None,
    sample_ids: Any = None,
    weight: Any = None,
    bias: Any = None,
    fixed_head: bool = False,
    key: str | None = None,
    probe: str | None = None,
    layer: str = DEFAULT_LAYER,
    task: str | None = None,
    roles: Mapping[str, str] | None = None,
    steps: Sequence[int] | None = None,
    step_unit: str | None = None,
    dtype: Any = None,
    compress: bool = False,
    fill_missing: bool = False,
    append: bool = False,
    overwrite: bool = False,
    loaders: Mapping[str, Loader] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Run:
    """Make a run from dumps: one array of rows by units for each step, or one of steps by rows by units.

    Steps, probes, labels and heads are found by their names. An option such as `labels` overrides that: it is a path,
    a list of `Path` objects, the values themselves, or a dict of these by probe.

    Args:
        files: A path, a list of them, or a dict of either by probe. A path is a file or a folder, may hold wildcards,
            and may end in `:KEY` to choose among a file's arrays.
        run: The run to write. An existing one takes new probes and layers.
        labels: One for each row.
        class_names: In the order of the head's outputs.
        sample_ids: A number or a name for each row. The command calls this `--ids`.
        weight: The head's weight at each step.
        bias: The head's bias. By default the one beside the weight.
        fixed_head: One head serves every step.
        key: Which of a file's arrays are the activations.
        probe: The probe's name. By default from the files' names, else "train".
        layer: The layer's name.
        task: Such as "single-label", "multi-label" or "regression". By default the one that the labels fit.
        roles: By probe, "train", "validation" or "test". By default its name tells.
        steps: The step numbers, in place of those that the files give.
        step_unit: "epoch" or "update". By default from the files' names, else "epoch".
        dtype: Store float16 or float32.
        compress: Compress the run.
        fill_missing: Read chunks that an HDF5 or Zarr array lacks as its fill value.
        append: Add steps to an existing run even if the files repeat none of its own.
        overwrite: Replace an existing run.
        loaders: Readers of further formats by suffix, as in `{".pt": penult.capture.checkpoints.load_tensors}`.
        progress: Called with the steps done and their total.

    Example:
        >>> import_arrays("dumps/epoch_*.npy", "new.zarr", labels="labels.npy").steps
        [1, 2, 3]
    """
    columns = {"labels": labels, "class_names": class_names, "sample_ids": sample_ids}
    companions: Any = columns | {"weight": weight, "bias": bias}
    with ArrayFiles(loaders or {}, fill_missing) as sources:
        entries = catalogue(sources, files, key, companions)
        planner = Planner(entries, probe, steps, step_unit, fixed_head)
        plans = planner.plan()
        if unknown := (roles or {}).keys() - {plan.name for plan in plans}:
            raise InputError(
                f"There is no probe {min(unknown)!r} to give a role, only {listed(p.name for p in plans)}."
            )
        work = [(plan, frame) for plan in plans for frame in plan.frames]
        if len(units := {plan.unit for plan in plans if plan.unit}) > 1 and not step_unit:
            raise InputError(f"The files count their steps in different units, {listed(units)}: give --step-unit.")
        stored = stored_run(run)
        # What a killed import left behind is no run, so nothing is lost by starting again.
        overwrite = overwrite or bool(stored and not stored.complete and stored.header.job == _JOB)
        extending = stored is not None and not overwrite
        writer = create_run(
            run,
            step_unit=step_unit or (None if extending else next(iter(units), None)),
            dtype=dtype,
            compress=compress,
            provenance={"source": "import"},
            overwrite=overwrite,
            job=None if extending else _JOB,
        )
        with Importer(writer, plans, layer, task, roles or {}, dtype) as importer:
            if not writer.is_new:
                work = importer.rehearse(work, append)
            for done, (plan, frame) in enumerate(work, 1):
                importer.write(plan, frame)
                if progress:
                    progress(done, len(work))

    if importer.all_zero:
        planner.notes.append(f"Nothing but zeros in {listed(importer.all_zero, 4)}: a dead layer, or never written.")
    unused = (entry.array for entry in entries if entry.array not in planner.used and entry.kind != "activations")
    left = [array.key.rpartition("/")[2] or array.path.name for array in unused]
    if ignored := dict.fromkeys(left + sorted(path.name for path in sources.passed_over)):
        planner.notes.append(f"Not imported: {listed(ignored, 6)}.")
    for note in dict.fromkeys(planner.notes):
        logging.getLogger("penult").info(printable(note))
    return open_run(run)
