import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy import special, stats

from penult.analyze import best_step, compare
from penult.analyze.ranking.comparison import rank
from penult.analyze.ranking.standing import Standing, standing
from penult.analyze.verdict.question import Question
from penult.store import Declaration, InputError, create_run, open_run

VALLEY = np.array([3, 2, 1, 1.5, 2.5])
LABELS = np.random.default_rng(0).integers(0, 3, 300)


@pytest.fixture
def probed(tmp_path):
    """Write a run whose logits on these validation rows are its own noise, plus more and more `skill` at the label."""

    def write(name, skill, rows=range(88), ids=None, seed=None, sharpness=1, settings=None):
        noise = np.random.default_rng(list(name.encode()) if seed is None else seed).normal(size=(len(rows), 3))
        labels = LABELS[rows]
        with create_run(tmp_path / f"{name}.zarr", provenance={"settings": settings or {}}) as writer:
            for step in (1, 2, 3):
                logits = noise + np.eye(3)[labels] * skill * step / 2
                samples = {"labels": labels, "sample_ids": np.array(ids or rows)}
                writer.add(step, logits, probe="val", weight=np.eye(3) * sharpness, **samples)
        return tmp_path / f"{name}.zarr"

    return write


def row_losses(path, step):
    return -special.log_softmax(open_run(path).activations(step)[:], axis=1)[np.arange(88), LABELS[:88]]


def test_runs_are_ranked_at_their_best_steps_and_signals_checked(logged, penult):
    validation, test, scales = [3, 1, 2, 4], [3, 2, 1, 4], [4, 1, 2, 3]
    paths = [
        logged(name, scale=scale, test_loss=VALLEY * true, **{series: VALLEY * seen})
        for name, seen, true, scale, series in zip(
            "abcd", validation, test, scales, ["val_loss", "eval/loss"] * 2, strict=True
        )
    ]
    found = compare(paths)
    assert list(found.ranking.index) == ["b.zarr", "c.zarr", "a.zarr", "d.zarr"] and found.best == "b.zarr"
    assert list(found.ranking.step) == [3] * 4 and list(found.ranking.test_loss) == [2, 1, 3, 4]
    assert found.agreement.tau["validation_loss"] == pytest.approx(stats.kendalltau(validation, test)[0])
    assert found.agreement.tau["vovu"] == pytest.approx(stats.kendalltau(scales, test)[0])
    assert json.loads(penult("compare", *paths, "--format", "json").out)["ranking"][0]["rank"] == 1
    shown = penult("compare", *paths).out
    assert "b.zarr ranks first" in shown and "vovu" not in shown
    assert penult("compare", Path(paths[0]).parent).out == shown
    assert all("vovu" in penult("compare", *paths, *asked).out for asked in (["--agreement"], ["-m", "vovu"]))
    assert "three or more runs" in penult("compare", *paths[:2], "--agreement").err


def test_higher_accuracy_ranks_first(logged):
    paths = [logged(f"{top}", val_acc=top - VALLEY / 10, test_acc=top - VALLEY / 9) for top in (0.7, 0.9, 0.8)]
    found = compare(paths, objective="accuracy")
    assert found.best == "0.9.zarr" and found.agreement.tau["validation_accuracy"] == 1


def test_vovu_ranks_only_when_asked_and_only_like_networks(logged, penult):
    paths = [logged(f"scale-{scale}", scale=scale, test_loss=VALLEY * scale) for scale in (2, 1, 3)]
    found = compare(paths)
    assert "vovu" not in found.ranking and "test" not in str(found.ranked_by)
    assert "scale-1.zarr ranks first" in penult("compare", *paths, "--signal", "vovu").out

    paths = [logged(f"{units}", units=units, test_loss=VALLEY * units) for units in (4, 5, 6)]
    found = compare(paths, signal="vovu")
    assert found.best is None and "vovu" not in found.agreement.index and "scale or width" in found.notes[0]
    assert found.ranking["rank"].isna().all() and "cannot be ranked" in penult("compare", *paths).out


def test_without_validation_in_every_run_one_perturbation_ranks_them_all(logged):
    paths = [
        logged("a", train_loss=-np.arange(5) + 9, perturbed_loss=VALLEY * 2, val_loss=VALLEY / 9),
        logged("b", train_loss=-np.arange(5) + 9, perturbed_loss=VALLEY),
    ]
    found = compare(paths)
    assert (found.best, found.ranked_by) == ("b.zarr", "perturbed_loss") and not len(found.agreement)
    assert "only 'a.zarr' has a validation score" in found.notes[0]


def test_one_run_is_refused(logged):
    with pytest.raises(InputError, match="two or more"):
        compare([logged(val_loss=VALLEY)] * 2)


def test_a_run_that_diverged_at_once_does_not_stop_the_comparison(logged):
    paths = [logged("a", val_loss=VALLEY), logged("b", val_loss=VALLEY, nan_at=range(9)), logged("c", val_loss=-VALLEY)]
    found = compare(paths)
    assert list(found.ranking.index) == ["c.zarr", "a.zarr"] and "'b.zarr'" in found.notes[0]


def test_runs_are_named_by_what_tells_them_apart_or_as_given(logged, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    paths = [logged("a/run", val_loss=VALLEY * 2), logged("b/run", val_loss=VALLEY)]
    assert compare(paths).best == "b/run.zarr" and compare(dict(zip("xy", paths, strict=True))).best == "y"


def test_standings_survive_a_round_trip(probed):
    paths = {name: probed(name, skill) for name, skill in (("a", 1), ("b", 1.1))}
    sent = msgspec.msgpack.encode({name: standing(open_run(path), Question(), ()) for name, path in paths.items()})
    assert rank(msgspec.msgpack.decode(sent, type=dict[str, Standing])).ranking.equals(compare(paths).ranking)


def test_a_loss_that_is_logged_only_at_the_end_ranks_all(logged):
    paths = [logged(f"{last}", train_loss=VALLEY, val_loss=[None] * 4 + [last]) for last in (0.9, 0.3, 0.5)]
    found = compare(paths)
    assert found.ranking["validation_loss"].tolist() == [0.3, 0.5, 0.9] and found.ranking["rank"].tolist() == [1, 2, 3]
    assert found.ranking["p_best"].isna().all() and "may be chance" in found.summary


def test_runs_with_only_an_accuracy_are_ranked_by_it_at_the_step_to_keep(logged):
    paths = [logged(f"{top}", scale=top, valid_acc=top + 0.1 - VALLEY / 10) for top in (0.6, 0.9)]
    found = compare([*paths, logged("both", val_loss=VALLEY, valid_acc=[0.1, 0.2, 0.7, 0.95, 0.3])])
    assert found.ranked_by == "validation_accuracy"
    assert found.ranking["validation_accuracy"].tolist() == pytest.approx([0.9, 0.7, 0.6])
    assert found.ranking["step"]["0.9.zarr"] == best_step(paths[1]).step


def test_a_named_series_ranks_in_its_direction(logged, penult):
    paths = [logged(f"{size}", val_loss=VALLEY * size, reward=VALLEY * size, rank=VALLEY / size) for size in (1, 2)]
    assert (compare(paths, maximize="reward").best, compare(paths, minimize="reward").best) == ("2.zarr", "1.zarr")
    assert "2.zarr ranks first, at epoch 1, by reward" in penult("compare", *paths, "--maximize", "reward").out
    assert compare(paths, maximize="rank").ranking[["rank", "series:rank"]].values.tolist() == [[1, 3], [2, 1.5]]
    with pytest.raises(InputError, match="no series 'rewards'"):
        compare(paths, maximize="rewards")


def test_percent_is_not_compared_with_a_share(logged):
    paths = [logged("percent", eval_top1=61 - VALLEY), logged("share", valid_acc=1 - VALLEY / 10)]
    found = compare(paths)
    assert found.best is None and "percent against a share" in found.notes[0]
    found = compare([*paths, logged("lower share", valid_acc=0.8 - VALLEY / 10)])
    assert found.ranking["rank"].dropna().to_dict() == {"share.zarr": 1, "lower share.zarr": 2}


def test_runs_on_other_samples_are_ranked_apart(probed):
    folds = {"a": range(88), "b": range(88), "some of a": range(30, 88), "c": range(100, 188), "d": range(100, 188)}
    paths = {name: probed(name, 1, rows) for name, rows in folds.items()}
    paths["counted"] = probed("counted", 1, range(200, 288), ids=range(88))
    found = compare(paths)
    assert found.ranking["group"].dropna().to_dict() == {"a": 1, "b": 1, "some of a": 1, "c": 2, "d": 2}
    assert "'c', 'd', 'counted', where validation_loss is measured on other samples" in found.notes[0]
    for name in ("a", "c"):
        with create_run(paths[name]) as writer:
            writer.log_series({"perturbed_loss": {1: 3, 2: 2, 3: 1}})
    assert compare([paths["a"], paths["c"]]).best is None
    named = compare(paths, minimize="val_loss")
    assert named.ranking["group"].tolist() == [1] * 6 and "may mean little" in named.notes[0]


def test_a_lead_that_the_rows_do_not_support_is_a_tie(probed, penult):
    paths = [probed(name, skill) for name, skill in zip("abcde", (1, 1, 1, 1, 0.2), strict=True)]
    found = compare(paths)
    assert found.ranking["rank"].tolist() == [1, 1, 1, 1, 5] and sorted(found.tied) == [path.name for path in paths[:4]]
    assert "A tie" in penult("compare", *paths).out

    losses = np.array([row_losses(paths[0].with_name(name), step) for name, step in found.ranking["step"].items()])
    resamples = np.random.default_rng(0).integers(0, 88, (5000, 88))
    expected = np.bincount(losses[:, resamples].mean(axis=2).argmin(axis=0), minlength=5) / 5000
    np.testing.assert_allclose(found.ranking["validation_loss"], losses.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(found.ranking["p_best"], expected, atol=0.05)


def test_a_small_lead_on_every_row_is_no_tie(probed):
    found = compare([probed(name, skill, seed=0) for name, skill in (("a", 1), ("b", 1.01))])
    assert (found.best, found.tied, found.ranking["p_best"].tolist()) == ("b.zarr", (), [1, 0])


def test_the_calibrated_loss_forgives_overconfidence(probed):
    paths = [probed("sharp", 1.6, sharpness=60), probed("modest", 1)]
    assert compare(paths).best == "modest.zarr"
    found = compare(paths, objective="calibrated")
    assert (found.best, found.ranked_by) == ("sharp.zarr", "calibrated_loss") and found.ranking["p_best"].iloc[0] > 0.9


def test_a_logged_accuracy_is_as_sure_as_its_rows_allow(logged):
    def ranks(rows):
        paths = [logged(f"{rows}-{top}", val_acc=top - VALLEY / 10) for top in (0.9, 0.92)]
        for path in paths:
            with create_run(path) as writer:
                writer.log_series({}, declared={"val_acc": Declaration(rows=rows)})
        return compare(paths).ranking["rank"].tolist()

    assert (ranks(100), ranks(100_000)) == ([1, 1], [1, 2])


def test_one_bad_run_costs_the_others_nothing(logged, damage, penult):
    falling = 9 - np.arange(5)
    paths = [logged(f"{size}", train_loss=falling, perturbed_loss=VALLEY * size) for size in (2, 1)]
    paths += [
        logged("bare", train_loss=falling),
        logged("flipped", scale=2, train_loss=falling),
        logged("torn", a=VALLEY),
    ]
    damage(paths[3], 2)
    (paths[4] / "manifest/head.jsonl").write_text("{")
    found = compare(paths)
    assert found.ranking.query("group == 1")["rank"].to_dict() == {"1.zarr": 1, "2.zarr": 2}
    assert found.damaged == ("torn.zarr", "flipped.zarr") and "'torn.zarr' is left out" in found.notes[0]
    assert "'bare.zarr', 'flipped.zarr', where perturbed_loss is missing" in found.notes[1]
    assert penult("compare", *paths).code == 1


def test_a_collapsed_encoder_ranks_last(tmp_path):
    random = np.random.default_rng(0)
    for name, spread in (("collapsed", 1e-6), ("sound", 1)):
        with create_run(tmp_path / f"{name}.zarr") as writer:
            for step in range(1, 6):
                writer.add(step, 1 + spread * random.normal(size=(60, 8)) * np.arange(1, 9) ** (-1 / step))
    for choice in ({}, {"signal": "vovu"}):
        ranking = compare(sorted(tmp_path.glob("*.zarr")), **choice).ranking
        assert ranking["rank"].to_dict() == {"sound.zarr": 1, "collapsed.zarr": 2}
        assert ranking["state"]["collapsed.zarr"] == "collapsed"


def test_the_settings_in_which_runs_differ_are_shown(probed, penult):
    settings = [{"lr": 0.1, "rank": 8, "seed": 1, "betas": [1, 2]}, {"lr": 0.3, "rank": 4, "seed": 1, "norm": "layer"}]
    paths = [probed(name, skill, settings=each) for name, skill, each in zip("ab", (2, 0.5), settings, strict=True)]
    found = compare(paths)
    assert found.settings == ("lr", "settings.rank", "betas", "norm")
    assert found.ranking[list(found.settings)].values.tolist() == [[0.1, 8, "[1, 2]", None], [0.3, 4, None, "layer"]]
    assert penult("compare", *paths).out.splitlines()[1].split()[-5:] == ["0.1", "8", "[1,", "2]", "-"]
