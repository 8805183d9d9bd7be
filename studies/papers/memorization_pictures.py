"""Pictures of the data variants, and of what a memorising network makes of them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ...analyze import METHODS, class_pairs, embed
from ...service import save_embedding
from ...store import Run
from ..data.image_data import ImageData
from ..plots import COLOURS, add_key, grid
from ..write_up import WriteUp

log = logging.getLogger("penult")

_SAMPLES = 8
_EMBEDDED_CLASSES = 3  # as in the paper
_NEIGHBOURS = 10


def samples(page: WriteUp, variants: dict[str, ImageData]) -> None:
    figure, panels = grid(len(variants), _SAMPLES, width=1, height=0.9, subplot_kw={"xticks": [], "yticks": []})
    for (variant, data), row in zip(variants.items(), panels, strict=True):
        for axes, image in zip(row, data.train_images, strict=False):
            axes.imshow(image.transpose(1, 2, 0))
        row[0].set_ylabel(variant)
    page.heading("The data variants (Figure 1)")
    page.figure("samples", figure)


def pair_grids(page: WriteUp, variants: dict[str, ImageData]) -> None:
    page.heading("Class-pair PCA (Figure 2)")
    for variant, data in variants.items():
        log.info("Drawing the class pairs of the %s images.", variant)
        pairs = class_pairs(data.train_images, labels=data.train_labels)
        page.text(f"The {variant} images:")
        save_embedding(replace(pairs, class_names=data.class_names), page.figure(f"pairs-{variant}"), overwrite=True)


def embeddings(page: WriteUp, variants: dict[str, ImageData], methods: Sequence[str]) -> None:
    shares: dict[str, dict[str, Any]] = {method: {"method": METHODS[method].title} for method in methods}
    figure, panels = grid(len(methods), len(variants), width=2.5, height=2.1)
    for (variant, data), column in zip(variants.items(), panels.T, strict=True):
        log.info("Embedding the %s images.", variant)
        data = data.subset(_EMBEDDED_CLASSES)
        for method, axes in zip(methods, column, strict=True):
            coords = embed(data.train_images, method, labels=data.train_labels, quality=False).coords
            shares[method][f"{variant} %"] = 100 * same_class_share(coords, data.train_labels)
            _scatter(axes, coords, data.train_labels, data.class_names)
        column[0].set_title(variant)
    for method, axes in zip(methods, panels[:, 0], strict=True):
        axes.set_ylabel(METHODS[method].title)
    add_key(figure)
    page.heading("Embeddings of the images (Figures 3 to 9)")
    page.text(
        f"{len(data.train_labels):,} images of {len(data.class_names)} classes. The table gives the share of a point's "
        f"{_NEIGHBOURS} nearest neighbours in the picture that are of its class; chance is "
        f"{1 / len(data.class_names):.0%}. NCA is given the labels."
    )
    page.table("embeddings", pd.DataFrame(list(shares.values())))
    page.figure("embeddings", figure)


def last_layer(page: WriteUp, runs: dict[str, Run]) -> None:
    """`runs` is by variant."""
    figure, panels = grid(2, len(runs), width=3, height=2.8)
    for (variant, run), column in zip(runs.items(), panels.T, strict=True):
        for probe, axes in zip(("train", "test"), column, strict=True):
            picture = embed(run, "tsne", probe=probe, quality=False)
            assert picture.labels is not None and picture.class_names
            _scatter(axes, picture.coords, picture.labels, picture.class_names)
            axes.set_title(
                f"{variant}, {probe}: {same_class_share(picture.coords, picture.labels):.0%} alike", fontsize="medium"
            )
    add_key(figure)
    page.text("t-SNE of tNet's last hidden layer at the last epoch, with the share of neighbours of the same class:")
    page.figure("last-layer-tsne", figure)


def same_class_share(coords: np.ndarray, labels: np.ndarray) -> float:
    count = min(_NEIGHBOURS, len(labels) - 1)
    if count < 1:
        return math.nan
    nearest = KDTree(coords).query(coords, count + 1)[1]
    # Among points in one place, a point need not come first in its own list.
    is_other = nearest != np.arange(len(labels))[:, None]
    return float((labels[nearest] == labels[:, None])[is_other].mean())


def _scatter(axes: Any, coords: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> None:
    colours = np.array(COLOURS if len(names) <= len(COLOURS) else [f"C{number}" for number in range(len(names))])
    # All classes in one call and in the data's mixed order, so that none is painted over the others.
    axes.scatter(*coords.T, c=colours[labels], s=min(12, 4000 / len(labels)), linewidths=0)
    for name, colour in zip(names, colours, strict=False):
        axes.plot([], [], "o", color=colour, label=" " + name.replace("$", r"\$"))  # a leading _ would hide it
    axes.set(xticks=[], yticks=[])
