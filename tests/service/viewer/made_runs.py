"""Small runs for the viewer's and the service's tests."""

import numpy as np
from PIL import Image

from penult.common.thumbnails import thumbnail
from penult.store import create_run, open_run

AWKWARD = ['<b id="injected">bold</b>', "=1+1", '猫, "quoted"', "</script><i id='injected'>", "$x^{2} %{y}"]


def add_step(writer, step, *, rows=120, units=12, classes=5, probes=("train", "validation", "test"), seed=0, **details):
    """Classes draw apart and outputs grow, so the loss on the noisier held-out rows falls and then rises."""
    centres = np.random.default_rng(seed).normal(size=(classes, units))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    with writer.step(step) as at:
        for number, probe in enumerate(probes):
            labels = np.arange(rows) % classes
            noise = np.random.default_rng([seed, number + 1]).normal(size=(rows, units)) * (0.35 if number else 0.15)
            values = np.maximum(1 + step * (centres[labels] * (1 - 0.7**step) + noise), 0).astype(np.float32)
            given = {"labels": labels, "weight": 2 * centres, "bias": -2 * centres.sum(axis=1)} | details
            at.add(values, probe=probe, **given)


def make_run(path, steps=10, *, provenance=None, **options):
    with create_run(path, provenance=provenance) as writer:
        for step in range(1, steps + 1):
            add_step(writer, step, **options)
    return path


def faulty_run(path, steps=6, previews="text"):
    """Training rows 3, 4 and some past 50 have wrong labels, and validation rows 0 to 4 copy training rows 10 to 14."""
    random, classes, rows = np.random.default_rng(0), 5, 120
    centres, truth = np.eye(classes, 12), np.arange(rows) % classes
    noise = {probe: random.normal(size=(rows, 12)) * 0.3 for probe in ("train", "validation")}
    noise["validation"][:5] = noise["train"][10:15]
    labels = {"train": np.where(np.isin(np.arange(rows), [3, 4, *range(51, 120, 6)]), 0, truth), "validation": truth}
    ids = {probe: [f"={probe}-{row}" for row in range(rows)] for probe in noise}
    with create_run(path) as writer:
        for step in range(1, steps + 1):
            with writer.step(step) as at:
                for probe in noise:
                    values = (centres[truth] * (1 - 0.6**step) + noise[probe]).astype(np.float32)
                    given = {"labels": labels[probe], "sample_ids": ids[probe], "class_names": AWKWARD}
                    at.add(values, probe=probe, weight=centres * (3 + step), **given)
        for probe in noise:
            texts = [f"=sentence {row} of {probe}\t{AWKWARD[row % 5]}" for row in range(rows)]
            images = [thumbnail(Image.new("L", (8 + row % 9, 16), 2 * row)) for row in range(rows)]
            metadata = {"<i id=injected>": [AWKWARD[row % 2] for row in range(rows)], "size": np.arange(rows)}
            writer.annotate(probe, ids[probe], previews=texts if previews == "text" else images, metadata=metadata)
    return path


def bare_run(path, steps=6, **options):
    """No labels, no head and no loss."""
    return make_run(path, steps, probes=["train"], labels=None, weight=None, bias=None, **options)


def regression_run(path, steps=4, rows=80):
    random = np.random.default_rng(0)
    values, weight = random.normal(size=(rows, 6)), random.normal(size=(1, 6))
    with create_run(path) as writer:
        for step in range(1, steps + 1):
            writer.add(step, values * step / steps, labels=values @ weight[0], weight=weight, task="regression")
    return path


def damage(run_path, step):
    """Spoil one chunk of a Zarr run's default activations."""
    path = open_run(run_path).contents.steps[step].activations["train", "penultimate"].array.path
    chunk = next(file for file in (run_path / path).rglob("*") if file.is_file() and file.name != "zarr.json")
    chunk.write_bytes(bytes(chunk.stat().st_size))
