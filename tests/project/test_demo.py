import json

import numpy as np
from PIL import Image

from penult.store import create_run, open_run


def test_the_demo_overfits_and_reports_what_the_run_holds(tmp_path, penult):
    code, out, _ = penult("demo", tmp_path)
    run = open_run(tmp_path / "digits.zarr")
    loss = run.series("test_loss")
    assert code == 0 and loss.iloc[-1] > 1.3 * loss.min()
    assert f"lowest at epoch {loss.idxmin()} " in out and "From training data alone: Keep epoch" in out

    vovu = [run.activations(step)[:].astype(np.float64).var(axis=0).var() for step in run.steps]
    expected = np.corrcoef(vovu, loss)[0, 1]
    rows = json.loads(penult("correlate", run.address, "--against", "test_loss", "--format", "json").out)
    np.testing.assert_allclose(next(row["pearson"] for row in rows if row["signal"] == "vovu"), expected, rtol=1e-9)
    assert f"r = {expected:.2f} over" in out

    assert np.asarray(Image.open(tmp_path / "digits-curves.png")).std() > 0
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
