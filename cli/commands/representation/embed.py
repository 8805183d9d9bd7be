import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....common.errors import InputError
from ...options import (
    EveryOption,
    Format,
    FormatOption,
    LayerOption,
    MaxRowsOption,
    MethodOption,
    OverwriteOption,
    SeedOption,
    list_option,
    output_option,
    probes_option,
    step_option,
    steps_option,
)
from ...output import note, print_table, progress, say
from ...steps import choose_steps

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
    method: MethodOption = "pca",
    output: Annotated[
        list[Path] | None,
        output_option(
            "FILE", ".npz, .csv, .png, .svg, .pdf or, for several steps, .gif. Repeatable. Default: print coordinates."
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    step: Annotated[int | None, step_option("the last")] = None,
    all_steps: Annotated[
        bool, typer.Option("--all-steps", help="Embed every step, each aligned with the one before.")
    ] = False,
    steps: Annotated[list[str] | None, steps_option("As --all-steps, but only these, such as 1,5,10..20.")] = None,
    every: EveryOption = 1,
    pairs: Annotated[
        bool, typer.Option("--class-pairs", help="Draw a grid of PCA plots, one for each pair of classes.")
    ] = False,
    classes: Annotated[
        list[str] | None, list_option("NAME", "The classes of that grid. Default: the ten largest.")
    ] = None,
    probe: Annotated[list[str] | None, probes_option("the training probe")] = None,
    place: Annotated[
        list[str] | None, list_option("PROBE", "Add these probes' rows to the finished picture, without changing it.")
    ] = None,
    layer: LayerOption = None,
    labels: Annotated[
        str | None,
        typer.Option(metavar="FILE[:KEY]", help="One label for each row: an array, or a .txt, .csv or .json file."),
    ] = None,
    dims: Annotated[int | None, typer.Option(metavar="N", help="Dimensions: 2 or 3. Default: 2.")] = None,
    distance: Annotated[str, typer.Option(metavar="NAME", help="euclidean or cosine.")] = "euclidean",
    seed: SeedOption = 0,
    max_rows: MaxRowsOption = None,
    settings: Annotated[
        list[str] | None, list_option("NAME=VALUE", "The method's parameters, as in perplexity=50.", "--set")
    ] = None,
    quality: Annotated[bool, typer.Option(help="Score how well the picture keeps each row's neighbours.")] = True,
    format: FormatOption = Format.csv,
    _list: Annotated[
        bool, typer.Option("--list", callback=_list_methods, is_eager=True, help="List the methods and exit.")
    ] = False,
) -> None:
    """Picture the activations in two or three dimensions, at one step or across training.

    --method also takes any estimator in scikit-learn's style, as module:Class.
    """
    from ....analyze.embedding import Result, class_pairs, embed, trajectory
    from ....analyze.embedding.registry import find_method
    from ....analyze.embedding.source import StepMatrices
    from ....service.figures.files import output_format, save_embedding
    from ...embed_input import read_input

    if all_steps and steps:
        raise InputError("--all-steps and --steps cannot be combined: keep one.")
    if (all_steps := all_steps or bool(steps) or every > 1) and (step is not None or pairs):
        raise InputError("--step and --class-pairs show one step, and cannot be combined with an option for several.")
    if pairs and (method != "pca" or dims not in (2, None) or settings or place or distance != "euclidean"):
        raise InputError(
            "--class-pairs always draws PCA in two dimensions: leave out --method, --dims, --distance, --place and "
            "--set."
        )
    if classes and not pairs:
        raise InputError("--classes chooses the classes of --class-pairs: add that option.")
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
        result = class_pairs(data, step, classes=classes, **options)
    else:
        options |= {"place": place, "dims": dims, "distance": distance, "seed": seed, "quality": quality, **parameters}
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
    for text in texts or []:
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


def _summary(frame: "Embedding") -> str:
    text = f"{frame.method} of {len(frame.coords):,} rows" + ("" if frame.step is None else f" at step {frame.step}")
    if frame.quality:
        text += f": recall {frame.quality.recall:.3f}, trustworthiness {frame.quality.trustworthiness:.3f}"
    return text
