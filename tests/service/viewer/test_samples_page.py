"""From the verdict to the samples behind it, in a real browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.special import log_softmax
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import NearestNeighbors

from penult.analyze import samples
from penult.service import write_report
from penult.store import create_run, open_run
from tests.service.viewer.browsing import browser, saved_table, settled, visit  # noqa: F401
from tests.service.viewer.made_runs import AWKWARD, damage, faulty_run

# ruff: noqa: F811


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PENULT_CACHE_DIR", str(folder / "cache"))
        run = open_run(faulty_run(folder / "run.zarr"))
        kept = {"keep_ids": True, "keep_previews": True, "keep_metadata": True}
        return run, write_report(run, folder / "report.html", methods=["pca", "svd"], **kept)


def logits(run, step, probe="train"):
    return run.activations(step, probe)[:] @ run.head(step).weight.T


def selected(page):
    return sorted(int(row["sample_id"].rpartition("-")[2]) for row in saved_table(settled(page), "samples"))


def test_a_finding_leads_to_its_samples_and_the_address_holds_the_view(reported, visit):
    run, report = reported
    page = visit(report)
    page.get_by_role("button", name="suspect labels in train").click()
    assert selected(page) == np.flatnonzero(samples(run)["suspect"]).tolist()
    page.get_by_role("button", name="=train-3", exact=True).click()
    page.get_by_role("slider").press("Home")
    page.get_by_label("Method").select_option("svd")
    page.get_by_label("Colour").select_option("suspicion")
    expect(page.locator("#sample .sample-facts")).to_contain_text(f"=sentence 3 of train\t{AWKWARD[3]}")
    history = [float(row["loss"]) for row in saved_table(settled(page), "sample")]
    assert history == pytest.approx([-log_softmax(logits(run, step)[3])[0] for step in run.steps], rel=6e-3)
    near = NearestNeighbors(n_neighbors=6).fit(run.activations(1)[:]).kneighbors()[1][3]
    expect(page.locator(".neighbours .preview")).to_contain_text([f"=sentence {row} of" for row in near])

    def view():
        parts = ("#selection", ".readout", "#sample h2", "#embedding .caption", "#embedding .key", "#samples tbody")
        return [settled(page).inner_text(part) for part in parts]

    sent = view()
    page.reload()
    assert view() == sent
    page.get_by_role("button", name="of validation also in the training data").click()
    assert selected(page) == [0, 1, 2, 3, 4]
    page.get_by_role("button", name="=validation-2", exact=True).click()
    expect(page.locator("#sample .copies")).to_contain_text("=train-12 of train")
    page.evaluate("history.go(-2)")
    expect(page.locator("#sample h2")).to_have_text("Sample =train-3")
    assert view() == sent
    expect(page.locator("#injected")).to_have_count(0)


def test_one_selection_drives_the_list_the_curve_and_the_download(reported, visit):
    run, report = reported
    page = visit(f"{report.as_uri()}#step=1")
    labels, predicted = run.labels(), logits(run, 1).argmax(axis=1)
    matrix = confusion_matrix(labels, predicted)
    expect(page.locator(".matrix button")).to_have_text([str(count) for count in matrix.ravel() if count])
    label, guess = np.unravel_index((matrix * (1 - np.eye(5))).argmax(), matrix.shape)
    page.locator(f".matrix [data-key='{label} {guess}']").click()
    rows = np.flatnonzero((labels == label) & (predicted == guess))
    assert selected(page) == rows.tolist()
    curve = [float(row["value"]) for row in saved_table(page, "loss") if "selected" in row["series"]]
    losses = [-log_softmax(logits(run, step), axis=1)[rows, label].mean() for step in run.steps]
    assert curve == pytest.approx(losses, rel=6e-3)

    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Search the samples").fill("SENTENCE 11 ")
    assert selected(page) == [11, *range(110, 120)]
    page.get_by_label("Colour").select_option("metadata.<i id=injected>")
    page.locator("#embedding .key").get_by_text("=1+1").click()
    page.locator("#samples").get_by_role("button", name="size").click()
    saved = saved_table(page, "samples")
    assert [row["metadata.size"] for row in saved] == ["119", "117", "115", "113", "111", "11"]
    assert [saved[0][name][:3] for name in ("sample_id", "text", "metadata.<i id=injected>")] == ["'=t", "'=s", "'=1"]

    page.get_by_role("button", name="Clear").click()
    points = saved_table(page, "embedding")
    page.locator("#embedding canvas").evaluate("canvas => canvas.scrollIntoView({block: 'center'})")
    box = page.locator("#embedding canvas").bounding_box()
    xs = np.array([float(row["x"]) for row in points])
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    for across, down in ((0.5, 0), (0.5, 1), (0, 1)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + 1 + down * (box["height"] - 2))
    page.mouse.up()
    left, middle, pixel = selected(page), (xs.min() + xs.max()) / 2, np.ptp(xs) / 200
    assert {*np.flatnonzero(xs < middle - pixel)} <= {*left} <= {*np.flatnonzero(xs < middle + pixel)}
    assert selected(visit(page.url)) == left

    page.get_by_role("button", name="Drop Lasso").click()
    page.get_by_label("Compare with").select_option("step:6")
    page.locator("#changes .key").get_by_text("mended").click()
    assert selected(page) == np.flatnonzero((predicted != labels) & (logits(run, 6).argmax(axis=1) == labels)).tolist()


def test_keys_markers_and_controls_agree_with_the_picture(reported, visit):
    run, report = reported
    page = visit(f"{report.as_uri()}#step=1&colour=error")
    canvas, tooltip = page.locator("#embedding canvas"), page.locator("#embedding .tooltip")
    wrong = np.flatnonzero(logits(run, 1).argmax(axis=1) != run.labels())
    for _ in wrong[:8]:
        canvas.press("ArrowDown")
        ring = page.locator("#embedding .ring:visible").bounding_box()
        page.mouse.move(ring["x"] + 9, ring["y"] + 7)
        expect(tooltip.locator("dd").last).to_have_text("wrong")
    canvas.press("Enter")
    expect(page.locator("#sample h2")).to_have_text(f"Sample {tooltip.locator('dd').first.inner_text()}")
    for key in ("+", "+", "s"):
        canvas.press(key)
    assert 0 < len(selected(page)) < 60

    page.get_by_label("Method").focus()
    for key in ("ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_have_text("Epoch 3")
    expect(page.get_by_label("Method")).to_have_value("pca")
    page.get_by_label("Colour").select_option("label")
    page.locator("#embedding .key button").first.press("Enter")
    page.get_by_role("button", name="Dark").click()
    expect(page.locator("#embedding .key [aria-pressed=true]")).to_have_text(re.compile("bold</b>"))
    expect(page.locator("#embedding").get_by_text("Zoom out")).to_be_visible()
    page.get_by_label("Method").select_option("svd")
    expect(page.locator("#embedding").get_by_text("Zoom out")).to_be_hidden()
    page.get_by_label("Colour").select_option("probe")
    expect(page.locator("#embedding .key")).to_have_text("trainvalidation")


def test_on_a_phone_a_swipe_scrolls_and_a_tap_selects(reported, visit):
    page = visit(
        f"{reported[1].as_uri()}#step=3", viewport={"width": 360, "height": 700}, has_touch=True, is_mobile=True
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    session = page.context.new_cdp_session(page)

    def drag(element, *shares):
        element.evaluate("element => element.scrollIntoView({block: 'center'})")
        box, before = element.bounding_box(), page.evaluate("scrollY")
        for number, (across, down) in enumerate(shares):
            point = {"x": box["x"] + across * box["width"], "y": box["y"] + down * box["height"]}
            session.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if number else "touchStart", "touchPoints": [point]}
            )
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return before

    page.locator("#embedding").get_by_text("Lasso").tap()
    drag(page.locator("#embedding canvas"), (0.02, 0.02), (0.5, 0.02), (0.5, 0.98), (0.02, 0.98))
    expect(page.locator("#selection")).to_contain_text("Lasso")
    page.locator("#loss .chart").tap(position={"x": 62, "y": 80})
    expect(page.locator(".readout")).to_have_text("Epoch 1")
    before = drag(page.locator("#loss .chart"), (0.9, 0.7), (0.9, 0.5), (0.9, 0.3), (0.9, 0.1))
    page.wait_for_function("before => scrollY > before", arg=before)
    expect(page.locator(".readout")).to_have_text("Epoch 1")


def test_a_default_report_is_frank_about_ids_damage_and_long_logs(tmp_path, visit):
    values = np.linspace(2, 1, 10_000)
    values[4_321] = 9
    with create_run(faulty_run(tmp_path / "run.zarr", 4)) as writer:
        writer.log_series({"train_mse": dict(enumerate(values.tolist()))})
    for step in (1, 2):
        damage(tmp_path / "run.zarr", step)
    page = visit(f"{write_report(tmp_path / 'run.zarr', tmp_path / 'r.html', methods='pca').as_uri()}#score=mse")
    expect(page.locator("#findings")).to_contain_text("2 of 4 steps cannot be read")
    expect(page.locator("#sample h2")).to_contain_text("Sample anonymous")
    assert [name for name in saved_table(page, "samples")[0] if "id" in name.split("_")] == ["anonymous_id"]
    assert "sentence" not in page.inner_text("main")
    drawn = page.evaluate("document.querySelector('#loss .plot').data[0].y")
    assert (max(drawn), len(drawn) < 3_000) == (9, True)
    assert [float(row["value"]) for row in saved_table(page, "loss")] == values.tolist()


def test_private_tokens_are_not_listed_and_the_page_says_how_to_list_them(tmp_path, visit):
    with create_run(tmp_path / "run.zarr") as writer:
        for step in (1, 2):
            values = np.random.default_rng(step).normal(size=(20, 3))
            writer.add(step, values, weight=np.eye(3), labels=np.arange(20) % 3, task="next-token")
    page = visit(write_report(tmp_path / "run.zarr", tmp_path / "a.html", methods="pca"))
    expect(page.locator("#samples .message")).to_contain_text("--keep-ids")
    expect(page.locator("#samples tbody tr:visible, #samples input:visible, #sample:visible")).to_have_count(0)
    page = visit(write_report(tmp_path / "run.zarr", tmp_path / "b.html", methods="pca", keep_ids=True))
    expect(page.locator("#samples tbody tr:visible")).to_have_count(10)
