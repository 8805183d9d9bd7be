"""Runs of any shape, for sizes that no small network would give."""

from pathlib import Path

import numpy as np

from penult.store import create_run

_DIMENSIONS = 64


def generated_run(path: Path, steps: int, rows: int, units: int, classes: int) -> Path:
    """Classes that draw apart step by step in 64 directions, under noise in every unit and a ReLU."""
    random, labels = np.random.default_rng(0), np.arange(rows) % classes
    directions = random.standard_normal((_DIMENSIONS, units), np.float32) / _DIMENSIONS**0.5
    centres = random.standard_normal((classes, _DIMENSIONS), np.float32)
    with create_run(path, overwrite=True) as writer:
        for step in range(1, steps + 1):
            hidden = centres[labels] * step / 2 + random.standard_normal((rows, _DIMENSIONS), np.float32)
            values = hidden @ directions + random.standard_normal((rows, units), np.float32)
            writer.add(step, values.clip(min=0), labels=labels, weight=centres @ directions * 16 / units)
    return path
