import re

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from penult.analyze import samples
from penult.store import create_run, open_run


def test_the_demo_overfits_finds_its_wrong_labels_and_writes_the_report(tmp_path, penult):
    code, out, _ = penult("demo", tmp_path)
    run = open_run(tmp_path / "digits.zarr")
    loss, kept = run.series("test_loss"), int(re.search(r"Keep epoch (\d+)", out)[1])
    assert code == 0 and loss.iloc[-1] > 1.3 * loss[kept]
    assert f"{loss[kept]:.3f} at epoch {kept}," in out and f"{loss[60]:.3f} at epoch 60." in out

    truth = load_digits().target[np.random.default_rng(0).permutation(1797)[:500]]
    wrong, suspect = run.labels("train") != truth, samples(run)["suspect"].to_numpy()
    assert f"had changed {wrong.sum()} in secret, and {(wrong & suspect).sum()} of those" in out
    assert (wrong & suspect).sum() > 0.7 * max(wrong.sum(), suspect.sum())
    worst, likely = map(int, re.search(r"image (\d+): .* is likely (\d)", out).groups())
    assert wrong[worst] and truth[worst] == likely

    for picture in "curves", "suspects":
        assert np.asarray(Image.open(tmp_path / f"digits-{picture}.png")).std() > 0
    assert "digits-report.html" in out.splitlines()[-1]
    assert "Keep epoch" in (tmp_path / "digits-report.html").read_text(encoding="utf-8")


def test_the_demo_replaces_no_run_of_yours(tmp_path, penult):
    with create_run(tmp_path / "digits.zarr") as writer:
        writer.add(7, np.ones((2, 2)))
    code, _, err = penult("demo", tmp_path)
    assert code == 1 and "did not make" in err and open_run(tmp_path / "digits.zarr").steps == [7]


def test_the_demo_replaces_no_picture_of_yours(tmp_path, penult):
    (tmp_path / "digits-curves.png").write_bytes(b"mine")
    code, _, err = penult("demo", tmp_path)
    assert code == 1 and "--overwrite" in err and (tmp_path / "digits-curves.png").read_bytes() == b"mine"
