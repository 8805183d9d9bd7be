from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ...options import (
    DtypeOption,
    NewRunOption,
    ReplaceRunOption,
    StepUnitOption,
    TaskOption,
    parse_pairs,
    steps_option,
)
from ...output import progress, say
from ...steps import number_steps


def _source(help: str) -> Any:
    return typer.Option(metavar="[PROBE=]FILE[:KEY]", help=help)


def command(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="[PROBE=]FILE[:KEY]",
            help=".npy, .npz, .safetensors, .pt, HDF5 or Zarr, or a folder of them: one array of rows by units for "
            "each step, or one of steps by rows by units. Names give the steps, probes, labels and heads.",
        ),
    ],
    output: NewRunOption,
    labels: Annotated[list[str] | None, _source("One label for each row. Also .txt, .csv or .json.")] = None,
    class_names: Annotated[list[str] | None, _source("The name of each class, in order.")] = None,
    ids: Annotated[list[str] | None, _source("A number or a name for each row.")] = None,
    weight: Annotated[
        list[str] | None, _source("The weight of the head (the output layer) at each step. Quote any wildcards.")
    ] = None,
    bias: Annotated[list[str] | None, _source("The head's bias. Default: the one beside the weight.")] = None,
    fixed_head: Annotated[bool, typer.Option("--fixed-head", help="One head serves every step.")] = False,
    key: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of a file's arrays are the activations.")
    ] = None,
    probe: Annotated[
        str | None, typer.Option(metavar="NAME", help="The probe's name. Default: from the files, else train.")
    ] = None,
    layer: Annotated[str, typer.Option(metavar="NAME", help="The layer's name.")] = "penultimate",
    task: TaskOption = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=ROLE", help="Say that a probe is train, validation or test. Repeatable."),
    ] = None,
    steps: Annotated[
        list[str] | None,
        steps_option("The arrays' steps, in order, as in 1,2,5 or 0..9 or 100..900:100. Default: from the names."),
    ] = None,
    step_unit: StepUnitOption = None,
    dtype: DtypeOption = None,
    compress: Annotated[bool, typer.Option(help="Make the run smaller, and slower to read.")] = False,
    fill_missing: Annotated[
        bool, typer.Option("--fill-missing", help="Read chunks that an HDF5 or Zarr array lacks as its fill value.")
    ] = False,
    append: Annotated[bool, typer.Option("--append", help="Add these steps to an existing run.")] = False,
    overwrite: ReplaceRunOption = False,
) -> None:
    """Turn existing activation dumps into a run."""
    from ....store.importing import import_arrays

    with progress("Importing") as report:
        run = import_arrays(
            files,
            output,
            labels=_paths(labels),
            class_names=_paths(class_names),
            sample_ids=_paths(ids),
            weight=_paths(weight),
            bias=_paths(bias),
            fixed_head=fixed_head,
            key=key,
            probe=probe,
            layer=layer,
            task=task,
            roles=parse_pairs("--role", "holdout=validation", role),
            steps=None if steps is None else number_steps(steps),
            step_unit=step_unit,
            dtype=dtype,
            compress=compress,
            fill_missing=fill_missing,
            append=append,
            overwrite=overwrite,
            loaders=dict.fromkeys((".pt", ".pth"), _load_tensors),
            progress=report,
        )
    say(f"{run.address}: {len(run.steps):,} steps, by {run.step_unit}, from {run.steps[0]} to {run.steps[-1]}")
    for name, record in run.probes.items():
        if held := run.steps_with(name, layer):
            parts = [
                f"{record.rows:,} rows of {run.layers[layer].units:,} units",
                f"{record.task} labels" if record.labels else "no labels",
                "a head" if run.head_arrays(held[-1], layer) else "no head",
            ]
            say(f"  {name} ({record.role}{', assumed' * record.role_assumed}): {', '.join(parts)}")


def _paths(specs: list[str] | None) -> list[Path] | None:
    """A list of strings would be taken for the labels themselves."""
    return [Path(spec) for spec in specs] if specs else None


def _load_tensors(path: Path) -> Mapping[str, Any]:
    from ....capture.checkpoints import load_tensors

    return load_tensors(path)
