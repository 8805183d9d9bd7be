import numpy as np
import pytest

from penult.store import create_run


@pytest.fixture
def logged(tmp_path):
    """Write a run of random activations with these logged series, one value a step."""

    def write(name="run", steps=None, units=4, scale=1.0, nan_at=(), **series):
        steps = steps or range(1, len(next(iter(series.values()))) + 1)
        random = np.random.default_rng(0)
        with create_run(tmp_path / f"{name}.zarr") as writer:
            for place, step in enumerate(steps):
                values = random.normal(size=(20, units)) * np.arange(1, units + 1) * scale
                with writer.step(step, checkpoint=f"epoch_{step}.pt") as record:
                    record.add(values * (np.nan if step in nan_at else 1))
                    record.log({key: curve[place] for key, curve in series.items()})
        return tmp_path / f"{name}.zarr"

    return write


@pytest.fixture
def damage():
    """Flip a byte of one step's training activations."""

    def flip(path, step):
        chunk = max(
            (path / "activations/train").glob(f"*/{step}/**/*"),
            key=lambda file: file.is_file() and file.name != "zarr.json",
        )
        content = bytearray(chunk.read_bytes())
        content[5] ^= 0xFF
        chunk.write_bytes(content)

    return flip


@pytest.fixture(scope="session")
def overfitted(tmp_path_factory):
    """A real training on digits with noisy labels, with what `should_stop` said after each epoch."""
    import torch
    from sklearn.datasets import load_digits

    from penult.analyze.verdict.stopping import should_stop
    from penult.capture import Recorder

    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    inputs, labels = torch.tensor(digits.data / 16).float()[order], torch.tensor(digits.target)[order]
    noisy = torch.where(torch.rand(500) < 0.25, torch.randint(10, (500,)), labels[:500])
    probes = {"train": (inputs[:500], noisy), "val": (inputs[500:900], labels[500:900])}
    probes["test"] = (inputs[900:], labels[900:])
    model = torch.nn.Sequential(
        torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10)
    )
    optimizer = torch.optim.Adam(model.parameters(), 4e-3)
    folder, stops = tmp_path_factory.mktemp("overfitted"), {}
    with pytest.MonkeyPatch.context() as patch, Recorder(model, folder / "run.zarr", probes) as recorder:
        patch.setenv("PENULT_CACHE_DIR", str(folder / "cache"))
        for epoch in range(121):
            if epoch % 5 == 0:
                recorder.capture(epoch)
                stops[epoch] = should_stop(recorder.address, patience=5, using="train")
            for rows in torch.randperm(500).split(100):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs[rows]), noisy[rows]).backward()
                optimizer.step()
    return folder / "run.zarr", stops
