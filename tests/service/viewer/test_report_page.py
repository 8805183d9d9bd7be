"""Reports in a real browser."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageCms
from playwright.sync_api import expect
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from penult.analyze import best_step, correlate, metrics
from penult.service import show, write_report
from penult.service.viewer.script import STATIC
from penult.store import create_run, open_run
from tests.service.viewer.browsing import browser, download, saved_table, settled, visit  # noqa: F401
from tests.service.viewer.made_runs import AWKWARD, add_step, bare_run, make_run, regression_run

# ruff: noqa: F811
IDS = [f"=patient-{row}" for row in range(120)]


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PENULT_CACHE_DIR", str(folder / "cache"))
        path = make_run(folder / "<u id=injected>.zarr", 12, class_names=AWKWARD, sample_ids=IDS)
        with create_run(path) as writer:
            writer.log_series({"<a href='x' id='injected'>train_loss</a>": dict.fromkeys(range(1, 13), 0.5)})
        options = {"methods": ["pca", "spectral"], "probes": ["train", "test"], "title": "</title><p id=injected>"}
        return open_run(path), write_report(path, folder / "report.html", keep_ids=True, **options)


def test_it_opens_on_the_verdict_and_one_step_drives_every_panel(reported, visit):
    run, report = reported
    page, verdict = visit(report), best_step(run)
    expect(page.locator("h1")).to_have_text(f"Keep epoch {verdict.step}")
    expect(page.locator(".summary")).to_have_text(verdict.summary.partition("\n")[2])
    expect(page.locator("#loss .annotation")).to_have_text(f"keep {verdict.step}")
    expect(page.locator("#correlations .baseline")).to_contain_text("Baseline")
    expect(page.locator(".card.empty")).to_have_count(0)
    cursors = page.locator(".cursor:visible")
    before = [cursor.bounding_box()["x"] for cursor in cursors.all()]

    page.get_by_role("slider").press("End")
    expect(page.locator(".readout")).to_have_text("Epoch 12")
    for panel in ("embedding", "pairs"):
        expect(page.locator(f"#{panel}")).to_have_attribute("data-step", "12")
    expect(page.locator("#provenance")).to_contain_text("epoch 12")
    expect(page.locator("#spectrum .legendtext")).to_have_text(["epoch 1", "epoch 12"])
    expect(page.locator("#loss .reading", has_text="test_loss")).to_contain_text(f"{run.series('test_loss')[12]:.4g}")
    vovu = page.locator("#correlations tr", has=page.get_by_role("button", name="vovu"))
    expect(vovu.locator("td").nth(2)).to_have_text(f"{metrics(run, 'vovu')['vovu'][12]:.4g}")
    assert len(before) == 5
    assert all(cursor.bounding_box()["x"] > x for cursor, x in zip(cursors.all(), before, strict=True))

    for key, step in (("ArrowLeft", 11), ("b", verdict.step), ("p", 12)):
        page.keyboard.press(key)
        expect(page.locator(".readout")).to_have_text(f"Epoch {step}")
    expect(page.get_by_role("button", name="Play")).to_be_visible()
    page.locator("#loss .chart").click(position={"x": 61, "y": 80})
    expect(page.locator(".readout")).to_have_text("Epoch 1")

    page.get_by_role("button", name="Show all").click()
    assert all(len(text) > 10 for text in page.locator("#correlations td small:first-of-type").all_inner_texts())
    page.get_by_role("button", name="rankme").click()
    expect(page.locator("#signal .caption")).to_contain_text("effective rank")


def test_the_embedding_and_every_download_hold_the_runs_values_and_text_stays_text(
    reported, visit, penult, monkeypatch
):
    run, report = reported
    page = visit(report)
    page.get_by_label("Probe").select_option("test")
    page.get_by_role("slider").press("Home")
    page.get_by_label("Colour").select_option("error")
    values, head, labels = run.activations(1, "test")[:], run.head(1), run.labels("test")
    predicted = (values @ head.weight.T + head.bias).argmax(axis=1)
    expect(page.locator("#embedding .key")).to_contain_text(f"wrong {(predicted != labels).sum()} (")
    page.get_by_label("Colour").select_option("label")
    page.locator("#embedding canvas").press("ArrowDown")
    expect(page.locator(".tooltip dd")).to_contain_text([IDS[0], AWKWARD[0], AWKWARD[predicted[0]]])
    ring = page.locator("#embedding .ring:visible").bounding_box()
    page.locator("#embedding canvas").press("ArrowDown")
    expect(page.locator(".tooltip dd").first).to_have_text(IDS[1])
    page.mouse.move(ring["x"] + 7, ring["y"] + 7)
    expect(page.locator(".tooltip dd").first).to_have_text(IDS[0])

    rows = saved_table(settled(page), "embedding")
    assert page.saved_name == "u-id-injected-embedding-test-penultimate-pca-epoch-1-label.csv"
    coords, expected = np.array([[row["x"], row["y"]] for row in rows], float), PCA(2).fit_transform(values)
    np.testing.assert_allclose(np.abs(coords), np.abs(expected), atol=np.ptp(expected) / 1000)
    assert [row["label"] for row in rows[:5]] == [AWKWARD[0], "'=1+1", *AWKWARD[2:]]
    assert rows[0]["sample_id"] == f"'{IDS[0]}"
    table = {row["signal"]: row for row in saved_table(page, "correlations")}
    assert float(table["vovu"]["pearson"]) == pytest.approx(correlate(run, probe="test")["pearson"]["vovu"])
    spectrum = [float(row["eigenvalue"]) for row in saved_table(page, "spectrum") if row["step"] == "1"]
    np.testing.assert_allclose(spectrum, np.linalg.eigvalsh(np.cov(values.T, bias=True))[::-1], rtol=1e-3)
    for panel in ("loss", "signal", "units", "cka", "pairs", "provenance", "confusion", "classes", "sample"):
        assert len(saved_table(page, panel)) > 3
    figures = page.locator(".downloads:visible").get_by_text("PNG").all()
    assert len(figures) == 9
    for control in figures:
        assert len(Image.open(download(page, control)).getcolors(2**24)) > 20

    page.get_by_label("Method").select_option("spectral")
    expect(page.locator("#embedding .remark")).to_contain_text("nearest neighbours")
    page.locator("#embedding").get_by_text("As a command").click()
    shown, command = saved_table(page, "embedding"), shlex.split(page.inner_text("#embedding code"))
    monkeypatch.chdir(Path(run.location).parent)
    assert penult(*command[1:]).code == 0
    again = pd.read_csv("spectral.csv").query("step == 1")[["x", "y"]].to_numpy()
    np.testing.assert_allclose([[float(row[axis]) for axis in "xy"] for row in shown], again, atol=np.ptp(again) / 1000)
    page.get_by_label("Colour").select_option("error")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#embedding .remark")).to_contain_text("at epoch 1, the nearest")
    wrong = ((run.activations(2, "test")[:] @ run.head(2).weight.T + run.head(2).bias).argmax(axis=1) != labels).sum()
    expect(page.locator("#embedding .key")).to_contain_text(f"wrong {wrong} (")
    expect(page.locator("#signal option", has_text="<a href='x' id='injected'>")).to_have_count(1)
    expect(page.locator("#injected")).to_have_count(0)
    assert page.title() == "</title><p id=injected> · Penult"


def test_it_follows_the_colour_scheme_and_fits_a_phone(reported, visit):
    page = visit(reported[1], color_scheme="dark", viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("#loss .main-svg").first).to_have_css("background-color", "rgb(23, 27, 36)")
    page.get_by_role("button", name="Light").click()
    expect(page.locator("#loss .main-svg").first).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_colours_stay_apart_under_chromiums_colour_blindness(browser, theme):
    page = browser.new_page(viewport={"width": 130, "height": 10})
    page.set_content(f'<html data-theme="{theme}"><body style="display:flex">')
    page.add_style_tag(path=STATIC / "viewer.css")
    palette = page.evaluate("getComputedStyle(document.body).getPropertyValue('--palette')").split()
    colours = [*palette, "var(--train)", "var(--validation)", "var(--test)"]
    squares = "".join(f'<div style="width:10px;height:10px;background:{colour}"></div>' for colour in colours)
    page.evaluate("squares => document.body.innerHTML = squares", squares)
    to_lab = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB")
    session, closest = page.context.new_cdp_session(page), {}
    for vision in ("none", "protanopia", "deuteranopia", "tritanopia"):
        session.send("Emulation.setEmulatedVisionDeficiency", {"type": vision})
        picture = ImageCms.applyTransform(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), to_lab)
        lab = np.array([picture.getpixel((x, 5)) for x in range(5, 130, 10)]) * [100 / 255, 1, 1]
        closest[vision] = pdist(lab[:10]).min(), pdist(lab[10:]).min()
    page.close()
    assert len(set(closest.values())) == 4
    # CIE76 distances, of which about 2 can just be seen.
    assert all(classes > 10 and curves > 30 for classes, curves in closest.values()), closest


def test_unusual_runs_look_right(tmp_path, visit):
    names = [f"class {number}" for number in range(1000)]
    runs = {
        "bare": bare_run(tmp_path / "bare.zarr"),
        "wide": make_run(tmp_path / "wide.zarr", 1, rows=1000, classes=1000, probes=["train"], class_names=names),
        "values": regression_run(tmp_path / "values.h5"),
        "diverged": make_run(tmp_path / "diverged.zarr", 3, probes=["train"]),
        "empty": make_run(tmp_path / "empty.zarr", 0),
    }
    with create_run(runs["diverged"]) as writer:
        writer.add(4, np.full((120, 12), np.nan, np.float32))
    page = visit(write_report(runs, tmp_path / "runs.html"))
    expect(page.locator("#ranking a")).to_have_count(5)

    def go_to(name):
        page.evaluate("name => location.hash = 'run=' + name", name)
        expect(page.locator(".about b")).to_have_text(name)
        settled(page)

    go_to("bare")
    expect(page.locator("#loss")).to_be_hidden()
    expect(page.locator("#pairs")).to_be_hidden()
    expect(page.locator("#embedding .remark")).to_contain_text("120 rows")
    expect(page.locator(".card.empty")).to_have_count(0)
    go_to("wide")
    expect(page.locator("#embedding .key")).to_contain_text("1,000 classes")
    page.get_by_label("Find a class").select_option(label="class 999")
    expect(page.locator("#selection")).to_contain_text("1 of 1,000 selected")
    expect(page.locator("#pairs .caption")).to_contain_text("Of 1,000 classes, these are the most confused")
    go_to("values")
    page.get_by_label("Colour").select_option("loss")
    expect(page.locator("#embedding .ramp")).to_be_visible()
    go_to("diverged")
    expect(page.locator(".title .badge")).to_have_text("Diverged")
    page.get_by_role("slider").press("End")
    expect(page.locator("#embedding .remark")).to_contain_text("epoch 3, the nearest")
    expect(page.locator("#findings")).to_contain_text("1 of 4 steps hold NaN")
    assert {row["importance"] for row in saved_table(settled(page), "units") if row["step"] == "4"} == {""}
    page.evaluate("location.hash = 'run=empty'")
    expect(page.locator("main")).to_contain_text("no steps yet")


def test_the_viewer_runs_inside_a_notebooks_frame(tmp_path, visit):
    with create_run(tmp_path / "b.zarr") as writer:
        add_step(writer, 1, probes=["train"])
    viewer = show([bare_run(tmp_path / "a.zarr", 3), tmp_path / "b.zarr"], methods="pca")
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{viewer._repr_html_()}', encoding="utf-8")
    frame = visit(tmp_path / "cell.html", ready="iframe").frame_locator("iframe")
    frame.get_by_role("link", name="a.zarr").click()
    expect(frame.locator("#signal .scatterlayer .trace")).to_have_count(1)
