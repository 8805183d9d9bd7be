from types import SimpleNamespace

import numpy as np
import pytest

from penult.store import create_run
from tests.analyze.audit.trainings import blobs, train


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A tenth of the training labels are wrong. Validation rows 0 to 9 copy training rows 100 to 109, half of them
    slightly changed, and training row 399 copies row 398 under another label."""
    data, validation = blobs(400, 1), blobs(300, 2)
    true, generator = data.labels.copy(), np.random.default_rng(3)
    data.labels[:40] = (true[:40] + generator.integers(1, 4, 40)) % 4
    data.inputs[399], true[399], data.labels[399] = data.inputs[398], true[398], (true[398] + 1) % 4
    validation.inputs[:10], validation.labels[:10] = data.inputs[100:110], data.labels[100:110]
    validation.inputs[5:10] += 0.05 * generator.normal(size=(5, 20))
    path = tmp_path_factory.mktemp("planted") / "run.zarr"
    logits = train(path, {"train": data, "validation": validation})
    with create_run(path) as writer:
        texts = [f"=sample {row}" for row in range(400)]
        writer.annotate("train", range(400), previews=texts, metadata={"site": ["north", "south"] * 200})
    labels = {"train": data.labels, "validation": validation.labels}
    return SimpleNamespace(path=path, logits=logits, labels=labels, true=true, wrong=true != data.labels)
