"""Made-up runs whose classes draw apart, and whose held-out losses fall and then rise."""

import numpy as np

from penult.store import create_run


def activations(seed, step, rows=60, units=6):
    noise = np.random.default_rng([seed, step]).standard_normal((rows, units), np.float32)
    noise[np.arange(rows), np.arange(rows) % 3] += np.float32(np.log1p(step))
    return np.maximum(noise, 0)


def record(address, seed=0, steps=range(1, 7), held_out=("val", "test"), **shape):
    """A higher seed gives higher losses."""
    with create_run(address) as writer:
        for step in steps:
            values = activations(seed, step, **shape)
            head = (np.eye(3, values.shape[1], dtype=np.float32) - 0.1) * (1 + step % 50 / 4)
            writer.add(step, values, labels=np.arange(len(values)) % 3, weight=head, bias=np.zeros(3, np.float32))
        losses = {step: 1 + seed / 10 + (step - 4) ** 2 / 20 for step in steps}
        if held_out:
            writer.log_series({f"{name}_loss": losses for name in held_out})
    return address


def damage(run, step):
    """Flip a bit in the last chunk of a step of a Zarr run."""
    chunk = max(path for path in (run / "activations/train").glob(f"*/{step}/c*") if path.is_file())
    content = bytearray(chunk.read_bytes())
    content[0] ^= 1
    chunk.write_bytes(content)


def wide(table, run, kind="metric", index="step", columns="name"):
    return table[(table.run == run) & (table.kind == kind)].pivot(index=index, columns=columns, values="value")
