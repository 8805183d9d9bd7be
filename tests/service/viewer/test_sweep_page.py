"""The ranking of several runs in a real browser: in a report, and as a batch's index."""

import numpy as np
from playwright.sync_api import expect

from penult.analyze import compare
from penult.service import write_report
from penult.service.viewer.index import index_html
from penult.store import create_run, open_run
from tests.service.viewer.browsing import browser, saved_table, settled, visit  # noqa: F401
from tests.service.viewer.made_runs import make_run

# ruff: noqa: F811


def logged_run(path, losses, steps=None, **settings):
    steps = steps or range(1, len(losses) + 1)
    with create_run(path, provenance={"settings": settings}) as writer:
        for step, loss in zip(steps, losses, strict=True):
            writer.add(step, np.eye(3))
            writer.log(step, val_loss=loss, test_loss=loss * 1e6 ** (step == steps[1]))
    return path


def test_runs_are_ranked_overlaid_and_set_side_by_side(tmp_path, visit):
    probes = ["train", "val"]
    runs = [
        make_run(tmp_path / name, 5, probes=probes, seed=seed) for seed, name in enumerate(["a/run.zarr", "run.zarr"])
    ]
    named = dict(zip(["a/run.zarr", "run.zarr"], map(open_run, runs), strict=True))
    page, ranked = visit(write_report(named, tmp_path / "runs.html", methods="pca", probes="train")), compare(named)
    expect(page.locator("#ranking a")).to_have_text(ranked.ranking.index.tolist())
    expect(page.locator(".summary")).to_have_text(ranked.summary)
    expect(page.locator("h1")).to_have_text("2 runs tie for first" if ranked.tied else f"{ranked.best} ranks first")
    drawn = [float(row["value"]) for row in saved_table(page, "scores") if row["series"] == "run.zarr"]
    assert drawn == named["run.zarr"].series("val_loss").tolist()

    page.get_by_role("link", name="a/run.zarr").click()
    page.get_by_role("slider", name="Epoch").press("Home")
    page.get_by_label("Compare with").select_option("run:run.zarr")
    expect(page.locator("#changes h3").first).to_contain_text("run.zarr, epoch")

    def is_right(run, step):
        return (run.activations(step)[:] @ run.head(step).weight.T + run.head(step).bias).argmax(axis=1) == run.labels()

    other_step = ranked.ranking["step"]["run.zarr"]
    changed = np.flatnonzero(is_right(named["a/run.zarr"], 1) != is_right(named["run.zarr"], other_step))
    assert [int(row["sample_id"]) for row in saved_table(settled(page), "changes")] == changed.tolist() != []


def test_many_runs_with_like_names_are_told_apart_sorted_and_filtered(tmp_path, visit):
    steps = [0, 1, 2, 4, 8, 512, 143_000]
    runs = {
        f"a-long-name-that-all-of-them-share-seed{seed}-and-a-long-ending-as-well": logged_run(
            tmp_path / f"{seed}.zarr",
            [3, 1 + seed, *[20 + seed] * 5] if seed > 1 else [3, 1, 2, 3, 4, 5, 6],
            steps,
            lr=seed / 10,
        )
        for seed in range(15)
    }
    page = visit(write_report(runs, tmp_path / "runs.html", methods=[]))
    assert len({*page.locator("#scores .key span").all_inner_texts()}) == 15
    expect(page.locator("#scores .xtick").first).to_have_text("0")
    assert page.evaluate("document.querySelector('#scores .plot').layout.xaxis.type") == "log"
    expect(page.locator("#ranking tbody tr").first).to_contain_text("tie")
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#ranking a")).to_have_text(list(runs))
    page.get_by_role("button", name="lr").click()
    page.get_by_label("Filter").fill("lr=1.")
    page.wait_for_url("**q=lr*")
    page.reload()
    expect(page.locator("#ranking a")).to_have_text(list(runs)[:10:-1])
    page.locator("#ranking a").first.click()
    page.go_back()
    expect(page.locator("#ranking a")).to_have_text(list(runs)[:10:-1])
    page.get_by_label("Filter").fill("seed0")
    page.get_by_role("link", name="seed0").click()
    expect(page.locator(".figures")).to_contain_text("500,000 times")


def test_an_index_sorts_and_leads_to_each_run(tmp_path, visit):
    runs = {
        name: logged_run(tmp_path / f"{rate}.zarr", [2, rate, 3], lr=rate) for name, rate in (("<b>", 1), ("a #1", 0.5))
    }
    details = {name: {"summary": f"About {name}.", "curve": [(1, 2), (2, 1)]} for name in runs}
    details["lost.h5"] = {"problems": ["It is <i>empty</i>."]}
    (tmp_path / "index.html").write_text(index_html("Sweep", compare(runs), details, ["runs.csv"]), encoding="utf-8")
    page = visit(tmp_path / "index.html")
    expect(page.locator("#ranking .caption")).to_contain_text("--reports")
    expect(page.locator("#ranking .problem")).to_have_text("It is <i>empty</i>.")
    page.get_by_role("button", name="lr").click()
    expect(page.locator("#ranking td > b")).to_have_text(["<b>", "a #1", "lost.h5"])

    details["a #1"]["links"] = {"report": "reports/a #1.html"}
    (tmp_path / "index.html").write_text(index_html("Sweep", None, details), encoding="utf-8")
    page.reload()
    expect(page.get_by_role("link", name="a #1")).to_have_attribute("href", "reports/a%20%231.html")
