"""`penult embed`: a picture of the activations, or its coordinates."""

from __future__ import annotations

import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....common.errors import InputError
from ...measure_options import EveryOption, choose_steps
from ...options import Format, FormatOption, LayerOption, OverwriteOption, split_names
from ...output import note, print_table, progress, say

if TYPE_CHECKING:
    from ....analyze.embedding import Embedding


def _list_methods(asked: bool) -> None:
    if asked:
        from ....analyze.embedding import METHODS
        from ....analyze.embedding.estimators import UMAP_LEARN

        for name, method in (METHODS | UMAP_LEARN).items():
            say(f"{name:18} {method.summary}" + (f" [{', '.join(method.defaults)}]" if method.defaults else ""))
        raise typer.Exit


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A .zarr or .h5 run, or an array as FILE[:KEY]: .npy, .npz, .safetensors, HDF5 or Zarr."
        ),
    ],
    method: Annotated[
        str,
        typer.Option("--method", "-m", help="Such as pca, tsne or umap: see --list. Or an estimator, as module:Class."),
    ] = "pca",
    output: Annotated[
        list[Path] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".npz, .csv, .png, .svg, .pdf or, for a trajectory, .gif. Repeatable. Default: print coordinates.",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    step: Annotated[int | None, typer.Option(help="The step to embed. Default: the last.")] = None,
    all_steps: Annotated[bool, typer.Option("--all-steps", help="A trajectory: one aligned frame a step.")] = False,
    steps: Annotated[
        list[str] | None, typer.Option(metavar="N,A..B", help="A trajectory over these steps, or ranges of them.")
    ] = None,
    every: EveryOption = 1,
    pairs: Annotated[bool, typer.Option("--class-pairs", help="A grid of PCA plots, one a pair of classes.")] = False,
    classes: Annotated[list[str] | None, typer.Option(help="The grid's classes. Default: the ten largest.")] = None,
    probe: Annotated[
        list[str] | None, typer.Option(help="Repeat it to embed several together. Default: the training probe.")
    ] = None,
    place: Annotated[
        list[str] | None, typer.Option(metavar="PROBE", help="Put this probe's rows into the finished picture.")
    ] = None,
    layer: LayerOption = None,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE[:KEY]", help="One label for each row. Also .txt, .csv or .json.")
    ] = None,
    dims: Annotated[int | None, typer.Option(help="2 or 3. Default: 2.")] = None,
    metric: Annotated[str, typer.Option(help="The distance: euclidean or cosine.")] = "euclidean",
    seed: Annotated[int, typer.Option(help="The same seed gives the same picture.")] = 0,
    max_rows: Annotated[int | None, typer.Option(help="Embed a random sample of this many rows.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A method's parameter, as in perplexity=50.")
    ] = None,
    quality: Annotated[bool, typer.Option(help="Score the picture's recall and trustworthiness.")] = True,
    format: FormatOption = Format.csv,
    _list: Annotated[
        bool, typer.Option("--list", callback=_list_methods, is_eager=True, help="List the methods and exit.")
    ] = False,
) -> None:
    """Picture the activations in two or three dimensions, at one step or across training."""
    from ....analyze.embedding import Result, class_pairs, embed, trajectory
    from ....analyze.embedding.registry import find_method
    from ....analyze.embedding.source import StepMatrices
    from ....service.figures.files import output_format, save_embedding
    from ...embed_input import read_input

    if all_steps + bool(steps) + (step is not None or pairs) > 1:
        raise InputError("--all-steps and --steps cannot be combined with each other, --step or --class-pairs.")
    all_steps = all_steps or bool(steps)
    if pairs and (method != "pca" or dims not in (2, None) or settings or place or metric != "euclidean"):
        raise InputError(
            "--class-pairs always draws PCA in two dimensions: leave out --method, --dims, --metric, --place and --set."
        )
    if (every != 1 and not all_steps) or (classes and not pairs):
        raise InputError(
            "--every goes with --all-steps or --steps, and --classes with --class-pairs: add the missing option."
        )
    chosen, parameters = method, _parse_settings(settings)
    if ":" in method:
        chosen, parameters = _estimator(method, parameters), {}
    parameters = find_method(chosen).complete(parameters)
    for path in output or []:
        output_format(path, all_steps, overwrite)
    data, row_labels = read_input(source, labels, output or [])
    options: dict[str, Any] = {"probe": probe, "layer": layer, "max_rows": max_rows, "labels": row_labels}

    result: Result
    if pairs:
        result = class_pairs(data, step, classes=split_names(classes), **options)
    else:
        options |= {"place": place, "dims": dims, "metric": metric, "seed": seed, "quality": quality, **parameters}
        with progress(f"Embedding by {method}") as report:
            if all_steps:
                held = StepMatrices(data, probe, layer, None, None, is_sequence=True, placed=place).steps
                result = trajectory(data, chosen, choose_steps(held, steps, every), progress=report, **options)
                last = result.frames[-1]
            else:
                result = last = embed(data, chosen, step, progress=report, **options)
        note(_summary(last))
    for text in result.notes:
        note(text)
    if not output:
        print_table(result.table(), format)
    for path in output or []:
        with progress(f"Writing {path.name}") as report:
            save_embedding(result, path, report, overwrite=overwrite)
        note(f"Wrote {path}")


def _parse_settings(texts: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for text in split_names(texts) or []:
        name, _, given = (part.strip() for part in text.partition("="))
        if not given:
            raise InputError(f"--set takes a name and a number or word, as in perplexity=50, not {text!r}.")
        if (name := name.replace("-", "_")) in settings:
            raise InputError(f"--set gives {name} twice: give it once.")
        settings[name] = {"true": True, "false": False, "none": None}.get(given.lower(), given)
        with suppress(ValueError):
            number = float(given)
            settings[name] = int(number) if number.is_integer() else number
    return settings


def _estimator(name: str, settings: dict[str, Any]) -> Any:
    sys.path.append("")  # so that a file in the current folder is found
    try:
        return pkgutil.resolve_name(name)(**settings)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot make the estimator {name}: {error}") from error


def _summary(frame: Embedding) -> str:
    text = f"{frame.method} of {len(frame.coords):,} rows" + ("" if frame.step is None else f" at step {frame.step}")
    if frame.quality:
        text += f": recall {frame.quality.recall:.3f}, trustworthiness {frame.quality.trustworthiness:.3f}"
    return text
