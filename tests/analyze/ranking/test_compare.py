import json

import msgspec
import numpy as np
import pytest
from scipy import stats

from penult.analyze.ranking.comparison import Standing, compare, rank, standing
from penult.store import InputError

VALLEY = np.array([3, 2, 1, 1.5, 2.5])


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
    assert "b.zarr ranks first" in penult("compare", *paths).out


def test_higher_accuracy_ranks_first(logged):
    paths = [logged(f"{top}", val_acc=top - VALLEY / 10, test_acc=top - VALLEY / 9) for top in (0.7, 0.9, 0.8)]
    found = compare(paths, objective="accuracy")
    assert found.best == "0.9.zarr" and found.agreement.tau["validation_accuracy"] == 1


def test_vovu_does_not_compare_unlike_networks_and_test_data_does_not_step_in(logged, penult):
    paths = [logged(f"{units}", units=units, test_loss=VALLEY * units) for units in (4, 5, 6)]
    found = compare(paths)
    assert found.best is None and found.ranking["rank"].isna().all() and "vovu" not in found.agreement.index
    assert "networks differ" in found.notes[0] and "cannot be ranked" in penult("compare", *paths).out


def test_without_validation_in_every_run_one_perturbation_ranks_them_all(logged):
    paths = [
        logged("a", train_loss=-np.arange(5) + 9, perturbed_loss=VALLEY * 2, val_loss=VALLEY / 9),
        logged("b", train_loss=-np.arange(5) + 9, perturbed_loss=VALLEY),
    ]
    found = compare(paths)
    assert (found.best, found.ranked_by) == ("b.zarr", "perturbed_loss") and not len(found.agreement)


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


def test_standings_survive_a_round_trip(logged):
    paths = {name: logged(name, val_loss=VALLEY * size) for name, size in (("a", 2), ("b", 1))}
    sent = msgspec.msgpack.encode({name: standing(path) for name, path in paths.items()})
    assert rank(msgspec.msgpack.decode(sent, type=dict[str, Standing])).ranking.equals(compare(paths).ranking)
