"""The examples of docs/embeddings.md run as they are written."""

import numpy as np

from penult.analyze.embedding import METHODS
from tests.docs_examples import commands, examples

PAGE = "docs/embeddings.md"


def test_examples(penult, write_run, drifting, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS, "busiest-units", None)  # removed again afterwards
    for probe, rows in ("train", slice(100)), ("test", slice(100, 130)):
        write_run(drifting[:2, rows], labels=np.array([3, 5, 8])[digits[1][rows] % 3], probe=probe)
    np.save("images.npy", digits[0].reshape(-1, 8, 8))
    np.savetxt("labels.txt", digits[1], fmt="%d")
    for arguments in commands("\n".join(examples(PAGE, "sh"))):
        assert penult(*arguments).code == 0
        assert (tmp_path / arguments[-1]).stat().st_size > 1_000
    names = {}
    for block in examples(PAGE):
        exec(block, names)
    assert names["film"].coords.shape == (2, 100, 2)
    assert METHODS["busiest-units"].defaults == {"skip": 0}
