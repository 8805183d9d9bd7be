from collections.abc import Mapping
from typing import Annotated, Any

import typer

from ....common.errors import InputError
from ...options import (
    DtypeOption,
    EveryOption,
    ModelOption,
    ReplaceRunOption,
    SeedOption,
    StepUnitOption,
    TaskOption,
    TextColumnOption,
    limit_option,
    list_option,
    output_option,
)
from ...output import note, progress, say


def _option(help: str, metavar: str | None = None, *flags: str, **details: Any) -> Any:
    return typer.Option(*flags, help=help, metavar=metavar, **details)


def command(
    context: typer.Context,
    checkpoints: Annotated[
        list[str],
        typer.Argument(
            metavar="CHECKPOINTS", help="A training's folder, s3://BUCKET/PATH, hf://OWNER/NAME, or the checkpoints."
        ),
    ],
    output: Annotated[str, output_option("RUN", "The run to make or continue: a .zarr or .h5 path.")],
    data: Annotated[
        list[str],
        _option(
            "A table of texts, a folder of images, an .npz file, or a function or Lightning data module as "
            "file.py:name. Repeat it for several probes, as in --data train=a.csv --data val=b.csv.",
            "[PROBE=]SOURCE",
        ),
    ],
    model: ModelOption = None,
    layers: Annotated[
        list[str] | None, list_option("NAME", "The modules to record. Default: the last hidden layer.", "--layer")
    ] = None,
    every: EveryOption = 1,
    exclude: Annotated[
        list[str] | None, _option("Leave out checkpoints named like this, as with 'last*'. Repeatable.", "PATTERN")
    ] = None,
    weights: Annotated[
        str | None, _option("Which weights, if a checkpoint has several: raw, ema, or an entry's name.", "NAME")
    ] = None,
    step_unit: StepUnitOption = None,
    max_samples: Annotated[
        int | None,
        limit_option("Run at most so many samples of each probe, chosen at random. A text may give many rows.", "5000"),
    ] = 5_000,
    seed: SeedOption = 0,
    batch_size: Annotated[
        int | None, _option("Samples in a forward pass. Default: by the size of the inputs.", "N", min=1)
    ] = None,
    device: Annotated[
        str | None, _option("Where the model runs: cpu, cuda:1, mps, and so on. Default: CUDA if there is one.", "NAME")
    ] = None,
    resize: Annotated[
        str | None, _option("Images: resize to this shorter side, to HEIGHTxWIDTH, or none.", "SIZE")
    ] = None,
    crop: Annotated[str | None, _option("Images: then crop the centre to this size.", "SIZE")] = None,
    interpolation: Annotated[str | None, _option("Images: how --resize samples. Default: bilinear.", "NAME")] = None,
    mean: Annotated[str | None, _option("Images: subtracted from pixels scaled from 0 to 1.", "R,G,B")] = None,
    std: Annotated[str | None, _option("Images: what they are then divided by.", "R,G,B")] = None,
    classes: Annotated[
        str | None,
        _option("The model's classes in order: their names with commas, a file of them, or sorted.", "ORDER"),
    ] = None,
    tokenizer: Annotated[
        str | None, _option("Texts: a tokenizer's name or folder. Default: the checkpoint's own.", "NAME")
    ] = None,
    text_column: TextColumnOption = None,
    pair_column: Annotated[str | None, _option("Texts: the column of the second text of a pair.", "NAME")] = None,
    label_column: Annotated[
        list[str] | None, list_option("NAME", "Texts: the label's column, several, or none.")
    ] = None,
    max_length: Annotated[int | None, _option("Texts: cut each to so many tokens.", "N", min=1)] = None,
    block_size: Annotated[
        int | None, _option("Texts: join them, and cut blocks of so many tokens.", "N", min=2)
    ] = None,
    task: TaskOption = None,
    loss: Annotated[
        str | None, _option("A loss(outputs, labels) of your own, or model for the model's own.", "FILE.py:LOSS")
    ] = None,
    forward: Annotated[str | None, _option("A forward(model, batch) of your own.", "FILE.py:NAME")] = None,
    pooling: Annotated[
        str | None, _option("How a feature map or a sequence becomes rows: mean, last, first, max or flatten.", "RULE")
    ] = None,
    convert: Annotated[
        str | None, _option("A function that rewrites each state dict before it is loaded.", "FILE.py:NAME")
    ] = None,
    dtype: DtypeOption = None,
    heads: Annotated[
        bool | None, _option("Store the output layer's weights. Default: yes, unless they are large and change.")
    ] = None,
    previews: Annotated[bool, _option("Store each sample's text or thumbnail.", None, "--previews")] = False,
    metadata: Annotated[list[str] | None, list_option("COLUMN", "The columns to store as metadata, or all.")] = None,
    score_all: Annotated[
        bool, _option("Also score the samples beyond --max-samples, for `penult samples`.", None, "--score-all")
    ] = False,
    perturb: Annotated[
        bool,
        typer.Option(
            help="Also score perturbed copies of training images, which help `penult best` without validation data."
        ),
    ] = True,
    log: Annotated[bool, typer.Option(help="Attach the framework's log, if it is in its usual place.")] = True,
    allow_pickle: Annotated[
        bool, _option("Load whole pickled models, which can run any code.", None, "--allow-pickle")
    ] = False,
    same_training: Annotated[
        bool, _option("The checkpoints are of one training, though its settings changed.", None, "--same-training")
    ] = False,
    overwrite: ReplaceRunOption = False,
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
    options["loss_fn"] = options.pop("loss")
    options["layers"] = "hidden" if options["layers"] == ["hidden"] else options["layers"]
    options["metadata"] = options["metadata"] == ["all"] or options["metadata"]
    options["heads"] = {True: "all", False: "none", None: None}[options["heads"]]
    options |= {name: _numbers(options[name], f"--{name}") for name in ("mean", "std")}
    # Only for max_samples does None differ from the default: it means all.
    return {name: value for name, value in options.items() if value not in (None, (), []) or name == "max_samples"}


def _numbers(text: str | None, option: str) -> Any:
    try:
        return None if text is None else [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} takes numbers such as 0.485,0.456,0.406, not {text!r}.") from None
