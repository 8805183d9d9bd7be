"""`penult plot`."""

import re

import numpy as np
import pytest
from PIL import Image

from penult.service import plot
from penult.service.figures.charts import encode_figure, new_axes
from penult.service.figures.panels import PANELS, PlotRequest, signals
from penult.store import create_run, open_run
from tests.service.viewer.made_runs import faulty_run, regression_run

pytestmark = pytest.mark.filterwarnings("error:Glyph")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return open_run(faulty_run(tmp_path_factory.mktemp("plot") / "run.zarr", 5))


def request(*runs):
    return PlotRequest(runs, None, None, None, "pca", lambda done, total: None)


@pytest.mark.parametrize("panel", PANELS)
def test_every_panel_is_written_at_its_size_and_named_in_the_help(run, tmp_path, penult, panel):
    assert penult("plot", run.address, "--panel", panel, "-o", tmp_path / "a.svg", "--size", "127x101.6mm").code == 0
    assert 'width="360pt" height="288pt"' in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert panel in penult("plot", "--help").out


def test_curves_hold_the_runs_values(run):
    lines = PANELS["loss"](request(run)).axes[0].lines
    assert [line.get_ydata().tolist() for line in lines[:2]] == [
        run.series(f"{role}_loss").tolist() for role in ("train", "validation")
    ]
    vovu = [run.activations(step)[:].astype(float).var(axis=0).var() for step in run.steps]
    np.testing.assert_allclose(signals(request(run), ["vovu"]).axes[0].lines[0].get_ydata(), vovu, rtol=1e-5)
    cells = PANELS["confusion"](request(run)).axes[0].texts
    assert sum(int(cell.get_text() or 0) for cell in cells) == 120


def test_a_pdf_embeds_real_fonts_and_no_name_is_a_formula(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        for step in (0, 1, 2, 4, 8, 143_000):
            writer.log(step, **{"$\\nonsense$": 1 / (1 + step)})
    asked = {"curves": "$\\nonsense$", "title": "$\\worse$"}
    pdf = plot(tmp_path / "run.zarr", tmp_path / "a.pdf", size=(3.5, 2), **asked).read_bytes()
    assert re.search(rb"MediaBox \[ 0 0 252 144 \]", pdf) and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert Image.open(plot(tmp_path / "run.zarr", tmp_path / "a.png", size=(3, 2), **asked)).size == (900, 600)
    encode_figure(figure := signals(request(open_run(tmp_path / "run.zarr")), ["$\\nonsense$"]), "svg")
    assert figure.axes[0].get_xscale() == "symlog"
    assert all(tick.get_parse_math() for tick in figure.axes[0].get_xticklabels())  # its powers of ten


def test_mistakes_get_one_sentence_and_destroy_nothing(run, tmp_path, penult):
    (mine := tmp_path / "mine.pdf").write_text("my own")
    other, new = regression_run(tmp_path / "other.zarr"), tmp_path / "new.pdf"
    for arguments, words in [
        ([run.address, "-o", mine], "did not write it"),
        ([run.address, "-o", tmp_path / "a.jpg"], ".pdf, .svg, .png"),
        ([run.address, "-o", new, "--panel", "vovu"], "name a --curve"),
        ([run.address, "-o", new, "--curve", "vouv"], "'vovu'"),
        ([run.address, "-o", new, "--size", "800x600"], "1 to 40 inches"),
        ([run.address, "-o", new, "--size", "wide"], "not a size"),
        ([run.address, other, "-o", new, "--panel", "cka"], "shows one run"),
        ([other, "-o", new, "--panel", "accuracy"], "has no accuracy"),
    ]:
        finished = penult("plot", *arguments)
        assert (finished.code, finished.err.count("\n")) == (1, 1)
        assert words in finished.err
    assert (mine.read_text(), new.exists()) == ("my own", False)


def test_names_get_a_font_that_has_their_script_or_else_their_codes(caplog):
    script_a, unassigned = "\U0001d49c", "\u0378"  # Matplotlib's STIX has the first, which its usual font lacks
    figure, axes = new_axes(f"$x$ {script_a}", f"a{unassigned}")
    axes.set_xticks([0, 1], ["plain", 9 * unassigned])
    encode_figure(figure, "pdf")
    assert (axes.get_xlabel(), axes.get_ylabel()) == (f"$x$ {script_a}", "a\\u0378")
    assert [label.get_text() for label in axes.get_xticklabels()] == ["plain", 4 * "\\u0378" + "…"]
    assert len(axes.xaxis.label.get_fontfamily()) == 2 and caplog.text.count("No installed font") == 1
