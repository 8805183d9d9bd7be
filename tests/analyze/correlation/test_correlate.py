import json

import numpy as np
import pytest
from scipy import special, stats

from penult.analyze import correlate
from penult.analyze.correlation.sample_sizes import sample_size_table
from penult.store import InputError, create_run, open_run
from penult.store.arrays import sample_rows

LOSS = [9, 7, 5, 4, 3, 3.5, 4.2, 4.4, 5.5, 6, 7.5, 8]


def vovu(run, rows=slice(None)):
    return np.array([run.activations(step)[rows].astype(float).var(axis=0).var() for step in run.steps])


def test_matches_a_direct_computation(overfitted):
    run = open_run(overfitted[0])
    table, loss = correlate(run, "test_loss"), run.series("test_loss")
    for name, values in {"vovu": vovu(run), "step": run.steps, "val_loss": run.series("val_loss")}.items():
        assert tuple(table.loc[name, ["pearson", "p_naive"]]) == pytest.approx(tuple(stats.pearsonr(values, loss)))
    chosen = run.series("val_loss").idxmin()
    assert list(table.loc["val_loss", ["chosen", "d"]]) == [chosen, abs(chosen - loss.idxmin())]
    assert table.regret["step"] == pytest.approx(loss.iloc[-1] / loss.min() - 1)
    assert table.p_adjusted["val_loss"] > table.p_value["val_loss"] and table.p_value["val_loss"] < 0.05
    assert np.isnan(table.p_value["step"])
    assert not {"test_loss", "test_accuracy"} & set(table.index)


def test_a_constant_series_or_three_steps_claims_nothing(logged):
    for path, reason in ((logged("a", test_loss=[1] * 12), "constant"), (logged("b", test_loss=[3, 1, 2]), "3 steps")):
        table = correlate(path, signals="vovu")
        assert table[["pearson", "spearman", "p_value", "p_naive", "d"]].isna().all(axis=None)
        assert reason in table.note["vovu"]


def test_nan_and_damage_cost_only_their_steps(logged, damage, penult):
    path = logged(test_loss=LOSS, nan_at=[3])
    damage(path, 7)
    table = correlate(path, signals="vovu")
    assert table.steps["vovu"] == 10 and table.attrs["damaged"] == [7] and np.isfinite(table.p_value["vovu"])
    done = penult("correlate", path, "-m", "vovu")
    assert done.code == 1 and "vovu" in done.out and "step 7" in done.err and "step 3" in done.err


def test_logged_steps_without_a_checkpoint_are_ignored(logged):
    path = logged(steps=range(2, 26, 2), **{"val/loss": LOSS})
    with create_run(path) as writer:
        writer.log(5, **{"val/loss": 0.1})
    table = correlate(path, signals=["val/loss"])
    assert table.attrs["against"] == "val/loss"
    assert list(table.loc["val/loss", ["chosen", "d", "regret", "steps"]]) == [10, 0, 0, 12]


def test_mistakes_name_the_remedy(logged, penult):
    path = logged(lr=LOSS)
    with pytest.raises(InputError, match="no test or validation loss: name one of 'lr'"):
        correlate(path)
    assert "series are 'lr'" in penult("correlate", path, "--against", "tset_loss").err
    assert "whole numbers" in penult("correlate", path, "--sample-sizes", "1k").err


def test_a_series_and_a_metric_of_one_name_are_told_apart(logged, penult):
    path = logged(test_loss=LOSS, vovu=LOSS[::-1])
    table, wanted = correlate(path), [stats.pearsonr(each, LOSS)[0] for each in (vovu(open_run(path)), LOSS[::-1])]
    assert table.pearson[["vovu", "series:vovu"]].tolist() == pytest.approx(wanted)
    assert correlate(path, signals=["metric:vovu", "series:vovu"]).pearson.iloc[:2].tolist() == pytest.approx(wanted)
    assert correlate(path, "series:vovu", "test_loss").pearson["test_loss"] == pytest.approx(wanted[1])
    assert sample_size_table(path, [20]).pearson[20, "vovu"] == pytest.approx(wanted[0])
    for option in "--against", "-m":
        assert "write metric:vovu or series:vovu" in penult("correlate", path, option, "vovu").err


def test_the_target_is_the_main_score_or_a_question(logged):
    assert (
        correlate(logged("a", **{"val/kl_loss": LOSS[::-1], "val/total_loss": LOSS})).attrs["against"]
        == "val/total_loss"
    )
    assert correlate(logged("b", val_f1=np.divide(LOSS, 10)), signals="vovu").attrs["against"] == "val_f1"
    with pytest.raises(InputError, match="name one with --against"):
        correlate(logged("c", val_box_loss=LOSS, val_mask_loss=LOSS[::-1]))


def test_formats(logged, penult):
    path = logged(test_loss=LOSS)
    rows = json.loads(penult("correlate", path, "-m", "vovu", "--format", "json").out)
    assert [row["signal"] for row in rows] == ["vovu", "step"] and rows[1]["p_value"] is None and rows[1]["d"] == 7
    assert penult("correlate", path, "--format", "csv").out.startswith("signal,pearson,")


def test_sample_sizes_match_a_direct_computation(overfitted, penult):
    run = open_run(overfitted[0])
    table, loss = sample_size_table(run, [100, 250, 450]), run.series("test_loss")
    assert table.pearson[100, "vovu"] == pytest.approx(stats.pearsonr(vovu(run, sample_rows(500, 100)), loss)[0])
    rows, sampled = sample_rows(400, 250), []
    for step in run.steps:
        weight, bias = run.head(step)
        outputs = special.log_softmax(run.activations(step, "val")[rows] @ weight.T + bias, axis=1)
        sampled.append(-outputs[np.arange(250), run.labels("val")[rows]].mean())
    assert table.pearson[250, "validation_loss"] == pytest.approx(stats.pearsonr(sampled, loss)[0], abs=1e-5)
    assert list(table.loc[450].index) == ["vovu", "sdr"] and "400 rows" in table.attrs["notes"][0]
    assert penult("correlate", overfitted[0], "--sample-sizes", "100,250").out.count("sdr") == 2
