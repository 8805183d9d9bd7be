"""`penult replay`: archived checkpoints to a run."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from ....common.errors import InputError
from ...options import split_names
from ...output import note, progress, say


def _option(help: str, metavar: str | None = None, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **details)


def command(
    context: typer.Context,
    checkpoints: Annotated[
        list[str],
        typer.Argument(
            metavar="CHECKPOINTS...", help="A training's folder, s3://BUCKET/PATH, hf://OWNER/NAME, or the checkpoints."
        ),
    ],
    output: Annotated[str, _option("The run to make or continue: .zarr or .h5.", "RUN", "--output", "-o")],
    data: Annotated[
        list[str],
        _option("A table of texts, a folder of images, an .npz or file.py:load. Repeat as NAME=SOURCE.", "SOURCE"),
    ],
    model: Annotated[
        str | None, _option("What makes the model. Transformers, PEFT and timm need none.", "FILE.py:BUILD")
    ] = None,
    layer: Annotated[list[str] | None, _option("Modules to record. Default: the last hidden layer.", "NAME")] = None,
    every: Annotated[int, _option("Record only the first checkpoint and each Nth after it.", "N", min=1)] = 1,
    exclude: Annotated[list[str] | None, _option("Leave out checkpoints named like this.", "PATTERN")] = None,
    weights: Annotated[str | None, _option("raw, ema, or the name of an entry or a part.", "NAME")] = None,
    step_unit: Annotated[str | None, _option("Number the steps by epoch or by update.", "UNIT")] = None,
    max_samples: Annotated[str, _option("Samples in each probe, or all. Default: 5000.", "N")] = "5000",
    seed: Annotated[int, _option("Chooses those samples. Default: 0.", "N", min=0)] = 0,
    batch_size: Annotated[int | None, _option("Default: by the size of the inputs.", "N", min=1)] = None,
    device: Annotated[str | None, _option("cpu, cuda:1, mps, ... Default: CUDA if there is one.", "NAME")] = None,
    resize: Annotated[str | None, _option("Images: the shorter side, HEIGHTxWIDTH, or none.", "SIZE")] = None,
    crop: Annotated[str | None, _option("Images: then the centre crop.", "SIZE")] = None,
    interpolation: Annotated[str | None, _option("Images: for --resize. Default: bilinear.", "NAME")] = None,
    mean: Annotated[str | None, _option("Images: subtracted from pixels scaled from 0 to 1.", "R,G,B")] = None,
    std: Annotated[str | None, _option("Images: what they are then divided by.", "R,G,B")] = None,
    classes: Annotated[str | None, _option("Class order: sorted, names with commas, or a file.", "ORDER")] = None,
    tokenizer: Annotated[str | None, _option("Texts: a name or folder. Default: the checkpoint's own.", "NAME")] = None,
    text_column: Annotated[str | None, _option("Texts: the column that holds them.", "NAME")] = None,
    pair_column: Annotated[str | None, _option("Texts: the column of the second text of a pair.", "NAME")] = None,
    label_column: Annotated[list[str] | None, _option("Texts: the label's column, several, or none.", "NAME")] = None,
    max_length: Annotated[int | None, _option("Texts: cut each to so many tokens.", "N", min=1)] = None,
    block_size: Annotated[
        int | None, _option("Texts: join them, and cut blocks of so many tokens.", "N", min=2)
    ] = None,
    task: Annotated[str | None, _option("single-label, multi-label, regression, next-token or none.", "NAME")] = None,
    loss: Annotated[
        str | None, _option("A loss(outputs, labels) of your own, or model for the model's own.", "FILE.py:LOSS")
    ] = None,
    forward: Annotated[str | None, _option("A forward(model, batch) of your own.", "FILE.py:NAME")] = None,
    pooling: Annotated[str | None, _option("How maps and sequences become rows.", "RULE")] = None,
    convert: Annotated[str | None, _option("Rewrites each state dict before it is loaded.", "FILE.py:NAME")] = None,
    dtype: Annotated[str | None, _option("float16 halves the run.", "TYPE")] = None,
    heads: Annotated[
        str | None, _option("auto leaves out a large head that changes; or all, or none.", "WHICH")
    ] = None,
    previews: Annotated[bool, _option("Store each sample's text or thumbnail.", None, "--previews")] = False,
    metadata: Annotated[list[str] | None, _option("Store these columns of the data, or all.", "COLUMN")] = None,
    score_all: Annotated[
        bool, _option("Also score the samples beyond --max-samples, for `penult samples`.", None, "--score-all")
    ] = False,
    perturb: Annotated[bool, typer.Option(help="Also score perturbed copies of training images.")] = True,
    log: Annotated[bool, typer.Option(help="Attach the framework's log, if it is in its usual place.")] = True,
    allow_pickle: Annotated[
        bool, _option("Load whole pickled models, which can run any code.", None, "--allow-pickle")
    ] = False,
    same_training: Annotated[
        bool, _option("The checkpoints are of one training, though its settings changed.", None, "--same-training")
    ] = False,
    overwrite: Annotated[bool, _option("Replace the run, once the new one is whole.", None, "--overwrite")] = False,
) -> None:
    """Run each archived checkpoint over the data, and record it. A rerun records only what is new."""
    options = replay_options(context.params)

    from ....capture import replay

    with progress("Replaying") as advance:
        done = replay(checkpoints, output, skip_failed=True, progress=advance, **options)
    say(done.summary)
    for message in done.failed.values():
        note(message)
    if done.failed:
        raise InputError(f"{len(done.failed)} of the checkpoints could not be recorded. A rerun tries them again.")


def replay_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `replay` for the command's options, as they were parsed."""
    options = {name: value for name, value in given.items() if name not in ("checkpoints", "output")}
    samples, layers = options.pop("max_samples"), split_names(options.pop("layer"))
    if samples != "all" and not (samples.isdecimal() and int(samples)):
        raise InputError(f"--max-samples takes a positive whole number or all, not {samples!r}.")
    options["layers"], options["loss_fn"] = "hidden" if layers == ["hidden"] else layers, options.pop("loss")
    columns = split_names(options["metadata"])
    options["metadata"] = columns == ["all"] or columns
    options |= {name: _numbers(options[name], f"--{name}") for name in ("mean", "std")}
    options = {name: value for name, value in options.items() if value not in (None, (), [])}
    return options | {"max_samples": None if samples == "all" else int(samples)}


def _numbers(text: str | None, option: str) -> Any:
    try:
        return None if text is None else [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes numbers such as 0.485,0.456,0.406, not {text!r}.") from None
