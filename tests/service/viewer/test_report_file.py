"""What a report holds, what it must not, and what the command does with mistakes."""

import base64
import getpass
import gzip
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from penult import analyze
from penult.analyze import best_step, class_pairs, compare, embed, trajectory
from penult.common.thumbnails import thumbnail
from penult.service import report_html, write_report
from penult.service.viewer.naming import short_names
from penult.service.views.plain import rounded
from penult.service.views.registry import all_views
from penult.service.views.report_scope import ReportScope, shown_layers
from penult.service.views.samples.table import previews, samples
from penult.service.views.steps import spaced
from penult.store import convert, create_run, open_run, shared_view
from tests.service.viewer.made_runs import add_step, bare_run, damage, faulty_run, make_run, regression_run


def no_progress(done, total):
    pass


class Contents:
    def __init__(self, html):
        blocks = re.findall(r'<script id="([\w-]+)" type="application/(json|gzip)">(.*?)</script>', html)
        self.texts = {
            id: text if kind == "json" else gzip.decompress(base64.b64decode(text)).decode()
            for id, kind, text in blocks
            if id != "plotly"
        }
        self.index = json.loads(self.texts["report-index"])

    def __call__(self, view, **parameters):
        entries = (each for each in self.index["entries"] if parameters.items() <= each["parameters"].items())
        return json.loads(self.texts[next(entry for entry in entries if entry["view"] == view)["id"]])


def test_a_report_holds_no_path_user_name_secret_or_real_id(tmp_path, penult):
    ids = [f"patient-{row // 2}.png" for row in range(120)]
    settings = {"data": tmp_path / "images", "api_key": "hunter2", "note": "for carol"}
    paths = [tmp_path / "home" / user / "run.zarr" for user in ("alice", "bob")]
    for path in paths:
        make_run(path, 3, probes=["train"], sample_ids=ids, provenance={"settings": settings})
    damage(paths[0], 2)
    finished = penult("report", *paths, "-m", "pca", "-o", tmp_path / "out" / "report.html")
    assert finished.code == 0
    assert finished.err == "run.zarr (1) is damaged at step 2, which the report leaves out.\n"
    html = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    contents = Contents(html)
    readable = re.sub(r'type="application/gzip">[^<]*', "", html) + "".join(contents.texts.values())
    for private in (tmp_path.name, "alice", "bob", "carol", "patient", "hunter2"):
        assert private not in readable
    shared = convert(paths[1], tmp_path / "shared.h5", share=True)
    assert contents("samples")["ids"] == shared.sample_ids().tolist() == [row // 2 for row in range(120)]
    assert [frame["step"] for frame in contents("trajectory")["frames"]] == [1, 3]
    assert "run.zarr (1) is damaged at step 2" in contents("trajectory")["notes"][0]
    assert Contents(report_html(paths[1], methods=[], keep_ids=True))("samples")["ids"] == ids


def test_a_report_does_not_spell_a_language_models_text(tmp_path):
    tokens = {"labels": np.arange(20) % 3, "task": "next-token", "class_names": ["my", "secret", "diary"]}
    with create_run(tmp_path / "run.zarr") as writer:
        for step in (1, 2, 3):
            values = np.random.default_rng(step).normal(size=(20, 3))
            writer.add(step, values, weight=np.eye(3), checkpoint=f"dave/epoch{step}.pt", **tokens)
    contents = Contents(report_html(tmp_path / "run.zarr", methods="pca"))
    assert not re.search('secret|dave|"(predictions|losses|labels)":\\[', "".join(contents.texts.values()))
    assert contents("info")["step_info"][0]["checkpoint"] == "epoch1.pt"
    kept = Contents(report_html(tmp_path / "run.zarr", methods="pca", keep_ids=True))
    assert kept("samples")["labels"] == tokens["labels"].tolist()


def test_runs_go_by_the_shortest_names_that_show_no_user(tmp_path):
    def names(*paths):
        return short_names([open_run(make_run(tmp_path / path, 0)) for path in paths])

    assert names("a/x.zarr", "b/y.zarr") == ["x.zarr", "y.zarr"]
    assert names("lr1/out/r.zarr", "lr2/out/r.zarr", "z.zarr") == ["lr1/out/r.zarr", "lr2/out/r.zarr", "z.zarr"]
    assert names(f"{getpass.getuser()}/r.zarr", "other/r.zarr") == ["r.zarr (1)", "other/r.zarr"]


def test_mistakes_get_one_sentence_and_destroy_nothing(tmp_path, penult):
    run = bare_run(tmp_path / "run.h5", 2)
    page, report = tmp_path / "index.html", write_report(run, tmp_path / "report.html", methods=[])
    page.write_text("<p>my own page")
    before = [path.read_bytes() for path in (run, page, report)]
    for arguments, words in [
        ([run, "-o", run], "ends in .html"),
        ([run, "-o", "s3://bucket/report.html"], "A report"),
        ([run, "-o", page], "Penult did not write it"),
        ([run, "-o", report, "-m", "tnse"], "no embedding method 'tnse'"),
        ([run, "-o", report, "--probe", "test"], "no probe 'test'"),
        ([run, "-o", report, "--maximize", "f1"], "'f1'"),
        ([run, "-o", report, "--frames", "1"], "from 2 to 200"),
        ([tmp_path / "none.zarr", "-o", report], "no run at"),
        ([make_run(tmp_path / "empty.zarr", 0), "-o", report], "no steps yet"),
        ([*[run] * 101, "-o", report], "1 to 100 runs"),
    ]:
        finished = penult("report", *arguments)
        assert (finished.code, finished.err.count("\n")) == (1, 1)
        assert words in finished.err
    assert [path.read_bytes() for path in (run, page, report)] == before
    assert penult("report", run, run, "-o", report, "-m", "svd", "--title", "Again").code == 0
    assert Contents(report.read_text(encoding="utf-8")).index["runs"] == ["run.h5"]
    page.chmod(0o600)
    assert penult("report", run, "-o", page, "-m", "svd", "--overwrite").code == 0
    assert (page.stat().st_mode & 0o777, "my own page" in page.read_text(encoding="utf-8")) == (0o600, False)


def test_the_history_holds_the_heads_predictions_and_losses_for_every_task(tmp_path):
    run = open_run(regression_run(tmp_path / "values.zarr"))
    history = Contents(report_html(run, methods=[]))("history")
    outputs = run.activations(2)[:] @ run.head(2).weight[0]
    np.testing.assert_allclose(history["predictions"][1], outputs, rtol=1e-3)
    np.testing.assert_allclose(history["losses"][1], (outputs - run.labels()[:, 0]) ** 2, rtol=6e-3)

    random = np.random.default_rng(0)
    values, weight, tags = random.normal(size=(50, 4)), random.normal(size=(3, 4)), random.random((50, 3)) > 0.5
    with create_run(tmp_path / "tags.zarr") as writer, writer.step(1) as step:
        step.add(values, labels=tags, weight=weight, task="multi-label", sample_ids=2**60 + np.arange(50))
    contents = Contents(report_html(tmp_path / "tags.zarr", methods=[], keep_ids=True))
    losses = np.logaddexp(0, np.where(tags, -1, 1) * (values @ weight.T)).mean(axis=1)
    np.testing.assert_allclose(contents("history")["losses"], [losses], rtol=6e-3)
    assert contents("samples")["ids"][1] == str(2**60 + 1)  # as a number, JavaScript would round it


def test_a_report_of_many_rows_keeps_the_most_suspect_and_shrinks_its_thumbnails(tmp_path):
    run = open_run(faulty_run(tmp_path / "run.zarr", 3, "image"))
    table = samples(run, no_progress, max_rows=10, others=2)
    assert table["ids"][:10].tolist() == run.sample_ids()[table["rows"]].tolist()
    rest = analyze.samples(run).drop(index=table["rows"])
    assert {*table["ids"][10:]} == {*rest.nlargest(2, "suspicion")["sample_id"]} > {"=train-3"}
    leaks = samples(run, no_progress, "validation", max_rows=10, others=5)["ids"].tolist()
    assert {f"=validation-{row}" for row in range(5)} <= {*leaks}

    photograph = thumbnail(Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)))
    with create_run(tmp_path / "run.zarr") as writer:
        writer.annotate("train", run.sample_ids(), previews=[photograph] * 120)
    images = [*map(base64.b64decode, previews(run.refresh(), no_progress, most_bytes=600)["values"])]
    assert max(map(len, images)) <= 600 < len(photograph)
    assert Image.open(io.BytesIO(images[0])).width >= 24


def test_the_step_to_keep_is_chosen_as_asked(tmp_path, penult):
    with create_run(make_run(tmp_path / "run.zarr", 4, rows=30, probes=["train", "val"])) as writer:
        writer.log_series({"reward": {1: 0.1, 2: 0.2, 3: 0.9, 4: 0.3}})
    for option, step in (("--maximize", 3), ("--minimize", 1)):
        assert (
            penult("report", tmp_path / "run.zarr", "-o", tmp_path / "r.html", "-m", "pca", option, "reward").code == 0
        )
        assert Contents((tmp_path / "r.html").read_text(encoding="utf-8"))("verdict")["step"] == step


@given(st.lists(st.floats(-1e30, 1e30).filter(lambda value: abs(value) > 1e-30)), st.integers(1, 5))
def test_values_are_rounded_to_significant_digits(values, digits):
    assert rounded(values, digits) == pytest.approx(values, rel=5.01 * 10**-digits)
    assert rounded([0, 0.012345, 98765], 3) == [0, 0.0123, 98800]


def test_a_long_run_with_many_layers_stays_within_the_budget(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        for step in range(60):
            with writer.step(step) as at:
                for layer in range(8):
                    at.add(np.zeros((5000, 1), np.float16), layer=f"layer {layer}")
    run = open_run(tmp_path / "run.zarr")
    (layers,) = shown_layers([run], None, None)
    questions = list(
        all_views()["trajectory"].in_report(ReportScope(shared_view(run), layers, len(layers), 1, kept_step=7))
    )
    assert [question["method"] for question in questions] == ["pca", "tsne", *["pca"] * 5]
    assert sum(5000 * question["frames"] for question in questions) < 1_100_000
    assert {question["step"] for question in questions} == {7}


@given(st.lists(st.integers(), unique=True, min_size=1, max_size=300).map(sorted), st.integers(2, 40), st.data())
def test_thinned_steps_keep_both_ends_and_the_one_that_matters(steps, count, data):
    also = data.draw(st.sampled_from(steps))
    assert min(len(steps), count // 2) <= len(spaced(steps, count)) <= count
    assert {steps[0], steps[-1], also} <= {*spaced(steps, count, also)} <= {*steps}


def test_runs_and_results_display_themselves(tmp_path):
    paths = [tmp_path / "<i>one.zarr", tmp_path / "two.zarr"]
    for seed, path in enumerate(paths):
        with create_run(path, step_unit="$\\nonsense<i>$") as writer:
            for step in range(1, 4):
                add_step(writer, step, probes=["train", "val"], classes=2, seed=seed, class_names=["<i>", "b"])
    run = open_run(paths[0])
    for shown in (best_step(run), embed(run), trajectory(run), class_pairs(run)):
        html = shown._repr_html_()
        assert base64.b64decode(re.search(r'base64,([^"]+)', html)[1]).startswith(b"\x89PNG")
        assert "<i>" not in html
    assert "120 rows" in run._repr_html_()
    assert "Keep" in best_step(run)._repr_html_()
    assert "<th>&lt;i&gt;one.zarr</th>" in compare(paths)._repr_html_()
    assert "Steps" in open_run(make_run(tmp_path / "empty.zarr", 0))._repr_html_()
