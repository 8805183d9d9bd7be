"""Plants duplicates and a bad slice in real data, trains a network on it, and counts what is found.

python -m benchmarks.samples.planted WORK --tables DIR --cifar DIR [--part design|final]
"""

import argparse
import contextlib
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from cleanlab import Datalab
from PIL import Image
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.tables import show
from penult.analyze import duplicates, samples, slices
from penult.store import Run, create_run, open_run
from penult.studies.data.datasets import fashion_mnist

TRAIN_ROWS, HELD_OUT_ROWS, COPIES, SLICE_SHARE, EPOCHS = 2_500, 1_500, 100, 0.03, 10
Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Data(NamedTuple):
    samples: np.ndarray
    labels: np.ndarray
    slightly: Change  # as in a careless copy
    badly: Change  # as from another source
    encode: Callable[[np.ndarray], np.ndarray] = lambda samples: samples.reshape(len(samples), -1)


def images(pixels: np.ndarray, labels: np.ndarray) -> Data:
    def recompressed(samples: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        def again(image: np.ndarray) -> np.ndarray:
            Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=int(generator.integers(60, 90)))
            return np.asarray(Image.open(file))

        return np.array([*map(again, samples)])

    def encode(samples: np.ndarray) -> np.ndarray:
        return (samples.reshape(len(samples), -1).astype(np.float32) - 128) / 128

    return Data(pixels, labels, recompressed, lambda samples, generator: samples // 3, encode)


def table(path: Path) -> Data:
    rows = pd.read_csv(path)
    return Data(
        scale(rows.drop(columns="label").to_numpy(np.float32)),
        pd.factorize(rows["label"])[0],
        lambda samples, generator: samples + 0.02 * generator.normal(size=samples.shape),
        lambda samples, generator: samples + 2 * generator.normal(size=samples.shape[1]),
    )


def text(path: Path) -> Data:
    rows, words = pd.read_csv(path), HashingVectorizer(n_features=1_024, lowercase=False, dtype=np.float32)

    def with_a_footer(samples: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        return samples + " " + " ".join(generator.choice(rows["text"], 3))

    return Data(
        rows["text"].to_numpy(object),
        pd.factorize(rows["label"])[0],
        lambda samples, generator: np.array([f"{sample} thanks" for sample in samples], object),
        with_a_footer,
        lambda samples: words.transform(samples).toarray(),
    )


def generated() -> Data:
    """Classes that overlap evenly, so that there is no bad slice."""
    generator = np.random.default_rng(0)
    labels = generator.integers(5, size=20_000)
    samples = generator.normal(size=(5, 30))[labels] + 2.2 * generator.normal(size=(20_000, 30))
    return Data(samples.astype(np.float32), labels, lambda samples, _: samples, lambda samples, _: samples)


def cifar(folder: Path) -> Data:
    classes = sorted((folder / "train").iterdir())
    paths = [path for each in classes for path in sorted(each.iterdir())[:500]]
    return images(np.array([np.asarray(Image.open(path)) for path in paths]), np.repeat(range(len(classes)), 500))


def trained(path: Path, data: Data, seed: int, probes: int) -> tuple[Run, set[tuple[int, int]]]:
    """A run with these held-out probes: `val` with copies, half of them changed, and `test0`... each with a slice."""
    generator = np.random.default_rng(seed)
    distinct = pd.DataFrame(data.encode(data.samples[:8_000]).round(5)).drop_duplicates().index.to_numpy()
    train, held = np.split(generator.permutation(distinct)[: TRAIN_ROWS + HELD_OUT_ROWS], [TRAIN_ROWS])
    rows = np.r_[train[:COPIES], held[COPIES:]]
    copied = data.samples[rows]
    copied[: COPIES // 2] = data.slightly(copied[: COPIES // 2], generator)
    parts = {"train": (data.samples[train], data.labels[train]), "val": (copied, data.labels[rows])}
    for number in range(probes):
        order = generator.choice(np.setdiff1d(distinct, train), HELD_OUT_ROWS, replace=False)
        changed, count = data.samples[order], round(SLICE_SHARE * HELD_OUT_ROWS)
        changed[:count] = data.badly(changed[:count], generator)
        parts[f"test{number}"] = changed, data.labels[order]
    inputs = {name: data.encode(samples).astype(np.float32) for name, (samples, _) in parts.items()}
    model = MLPClassifier((128,), batch_size=64, learning_rate_init=0.002, random_state=seed)
    with create_run(path, overwrite=True) as writer:
        for epoch in range(1, EPOCHS + 1):
            model.partial_fit(inputs["train"], parts["train"][1], classes=np.unique(data.labels))
            (first, last), (first_bias, last_bias) = model.coefs_, model.intercepts_
            with writer.step(epoch) as step:
                for name, values in inputs.items():
                    hidden, head = np.maximum(values @ first + first_bias, 0), {"weight": last.T, "bias": last_bias}
                    step.add(hidden, probe=name, labels=parts[name][1], task="single-label", **head)
    return open_run(path), {(row, TRAIN_ROWS + row) for row in range(COPIES)}


def cleanlab_pairs(run: Run, step: int) -> set[tuple[int, int]]:
    features = np.vstack([run.activations(step, probe)[:] for probe in ("train", "val")])
    with contextlib.redirect_stdout(io.StringIO()):
        lab = Datalab({"row": range(len(features))})
        lab.find_issues(features=features, issue_types={"near_duplicate": {}})
    sets = lab.get_issues("near_duplicate")["near_duplicate_sets"]
    return {(row, int(other)) for row, others in enumerate(sets) for other in others if row < other}


def judge(work: Path, name: str, data: Data) -> dict[str, object]:
    run, planted = trained(work / f"{name}.zarr", data, 0, probes=0)
    pairs = duplicates(run)
    numbers = (pairs[f"{side}row"] + TRAIN_ROWS * (pairs[f"{side}probe"] == "val") for side in ("other_", ""))
    found = {"Penult": set(zip(*numbers, strict=True)), "cleanlab": cleanlab_pairs(run, EPOCHS)}
    row: dict[str, object] = {"Data": name}
    for method, given in found.items():
        row[f"{method}: copies found"] = f"{len(given & planted) / COPIES:.0%}"
        row[f"{method}: precision"] = f"{len(given & planted) / max(len(given), 1):.0%}"
    run, count = trained(work / f"{name}.zarr", data, 1, probes=10)[0], round(SLICE_SHARE * HELD_OUT_ROWS)
    tables = [slices(run, f"test{number}") for number in range(10)]
    # Found: one slice holds half of the planted rows, and they are half of it.
    hits = [any(2 * sum(id_ < count for id_ in ids) >= max(count, len(ids)) for ids in t["sample_ids"]) for t in tables]
    losses = [samples(run, f"test{number}")["loss"] for number in range(10)]
    is_bad = np.array([loss[:count].mean() > 2 * loss[count:].mean() for loss in losses])
    row["Slices of 10 with twice the loss"], row["Of those, found"] = is_bad.sum(), (is_bad & hits).sum()
    return row | {"Any slice reported": sum(len(each) > 0 for each in tables)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tables", type=Path, required=True, help="holds tables/*.csv and text/*.csv")
    parser.add_argument("--cifar", type=Path, required=True)
    parser.add_argument("--part", choices=["design", "final"], nargs="+", default=["design", "final"])
    options = parser.parse_args()
    threadpool_limits(1, "blas")  # scikit-learn's small products are far slower on several threads
    warnings.simplefilter("ignore")

    def fashion() -> Data:
        loaded = fashion_mnist()
        return images((255 * loaded.train_images[:8_000, 0]).round().astype(np.uint8), loaded.train_labels[:8_000])

    sources: dict[str, dict[str, Callable[[], Data]]] = {
        "design": {
            "Fashion-MNIST": fashion,
            "letter": lambda: table(options.tables / "tables/letter.csv"),
            "TREC": lambda: text(options.tables / "text/trec.csv"),
            "generated": generated,
        },
        "final": {
            "CIFAR-10": lambda: cifar(options.cifar),
            "satellite": lambda: table(options.tables / "tables/satellite.csv"),
            "polarity": lambda: text(options.tables / "text/polarity.csv"),
        },
    }
    for part in options.part:
        show([judge(options.work, name, load()) for name, load in sources[part].items()], part.title())


if __name__ == "__main__":
    main()
