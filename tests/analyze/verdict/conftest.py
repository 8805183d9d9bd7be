import numpy as np
import pytest

from penult.store import create_run


@pytest.fixture
def with_logits(tmp_path):
    """Write a run whose head passes its activations on as logits. A probe is its labels and each step's logits."""

    def write(name="run", first_step=1, epochs=None, details=None, **probes):
        with create_run(tmp_path / f"{name}.zarr") as writer:
            for place in range(len(next(iter(probes.values()))[1])):
                with writer.step(first_step + place, epoch=epochs and epochs[place]) as step:
                    for probe, (labels, logits) in probes.items():
                        weight = np.eye(logits[place].shape[1])
                        step.add(logits[place], labels=labels, weight=weight, probe=probe, **(details or {}))
        return tmp_path / f"{name}.zarr"

    return write
