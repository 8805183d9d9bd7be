"""Steps, heads and labels to which only some signals apply: those are right, and the rest are absent with a reason."""

import tracemalloc

import numpy as np
import pytest

from penult.analyze import known_metrics, metrics
from penult.analyze.measure import probe_layer
from penult.store import DamagedRunError, InputError, create_run
from tests.analyze.measure import definitions

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DEFAULT = {name for name, metric in known_metrics().items() if "reference" not in metric.needs}
OF_LABELS = {"selectivity", "sdr", "nc1", "nc2", "nc3", "nc4", "cdnv", "margin"}
OF_CLASSIFIER = {"sdr", "nc3", "nc4", "margin", "prediction_changes"}
OF_HEAD = OF_CLASSIFIER | {"diversity", "diversity_signed", "diversity_normalized", "diversity_ratio"}
ONE_OUTPUT = {"weight": lambda weight: weight[:1], "bias": lambda bias: bias[:1]}


@pytest.mark.parametrize(
    ("changes", "absent", "reason"),
    [
        ({"labels": None}, OF_LABELS, "has no labels"),
        ({"labels": np.full(450, -100)}, OF_LABELS, "no row has a label"),
        ({"labels": lambda y: np.eye(10)[y] * 0.9 + 0.01}, OF_LABELS, "the labels are soft"),
        ({"labels": lambda y: np.eye(10)[y]}, set(), ""),
        ({"labels": np.zeros(450, int)}, OF_LABELS - {"sdr", "margin"}, "only one class"),
        ({"labels": lambda y: np.tri(10)[y]}, OF_LABELS | OF_CLASSIFIER, "the task is multi-label"),
        ({"labels": lambda y: y / 7, **ONE_OUTPUT}, OF_LABELS | OF_CLASSIFIER, "the task is regression"),
        ({"labels": None, **ONE_OUTPUT}, OF_LABELS | OF_CLASSIFIER, "the head has one output"),
        ({"weight": None, "bias": None}, OF_HEAD, "no head was stored"),
        ({"weight": lambda weight: weight * np.nan}, OF_HEAD, "the head holds NaN"),
        ({"activations": lambda values: values.astype(np.float16)}, set(), ""),
    ],
)
def test_what_applies_is_computed(record, changes, absent, reason):
    table = metrics(record(**changes), steps=[2])
    assert DEFAULT - set(table.columns) == absent and table.notna().all(axis=None)
    notes = " ".join(table.attrs["notes"])
    assert reason in notes and all(name in notes for name in absent)


def test_one_logit_decides_between_two_classes(record, training):
    _, values, labels, weight, bias = training[3]
    path = record(steps=[3], labels=(labels == 0).astype(int), **ONE_OUTPUT)
    both = np.array([-weight[0], weight[0]]), np.array([-bias[0], bias[0]])
    wanted = definitions.supervised(values, (labels == 0).astype(int), *both) | definitions.diversities(
        values, weight[:1]
    )
    assert metrics(path, wanted).loc[3].to_dict() == pytest.approx(wanted, rel=1e-7)


def test_a_diverged_step_leaves_the_others_as_they_were(record):
    whole = metrics(record("whole.zarr"))
    record(steps=[1, 3])
    path = record(steps=[2], activations=lambda values: np.where(values > 1, np.nan, values))
    table, unchanged = metrics(path), whole.columns[:-2]
    assert table.loc[2].isna().all() and table.loc[[1, 3], unchanged].equals(whole.loc[[1, 3], unchanged])
    notes = "\n".join(table.attrs["notes"])
    assert "No metrics at step 2: the activations hold NaN" in notes
    assert "No cka, prediction_changes at step 3: at the previous step, the activations hold NaN" in notes
    with pytest.raises(InputError, match="Step 2 cannot be the reference"):
        metrics(path, reference=2)


def test_a_dead_layer(record):
    table = metrics(record(activations=np.zeros((450, 32))), steps=[2])
    assert table.loc[2, ["vovu", "dead_units", "sparsity", "diversity", "selectivity"]].tolist() == [0, 1, 1, 0, 0]
    assert "nc1" not in table and "every unit is constant" in " ".join(table.attrs["notes"])


def test_damage_is_named_and_never_cached(record, damage, penult):
    path = record()
    whole = metrics(path, ["vovu", "cka"], cache=False)
    damage(path, 2)
    with pytest.raises(DamagedRunError, match="step 2"):
        metrics(path, "vovu")
    with pytest.raises(DamagedRunError, match="step 2"):
        metrics(path, "layer_error", reference=2, skip_damaged=True)
    code, out, err = penult("metrics", path, "-m", "vovu,cka", "--format", "csv")
    assert code == 1 and [line[0] for line in out.split()] == ["s", "1", "3"]
    assert "damaged at step 2" in err and "the previous step, 2, is damaged" in err
    damage(path, 2)
    assert metrics(path, ["vovu", "cka"]).equals(whole)


def test_past_a_limit_only_the_signals_that_need_it_are_absent(record, monkeypatch):
    monkeypatch.setattr(probe_layer, "MOST_COVARIANCE_UNITS", 31)
    table = metrics(record(), ["vovu", "rankme", "diversity", "nc2"], steps=[1])
    assert table.loc[1].notna().tolist() == [True, False, True, True] and "limit" in table.attrs["notes"][0]


def test_a_language_models_head_never_forms_all_outputs(tmp_path):
    random = np.random.default_rng(0)
    weight, labels = (
        random.standard_normal((50_000, 3), np.float32),
        random.integers(50_000, size=20)[[*range(20)] * 150],
    )
    values = weight[labels] + random.standard_normal((3000, 3), np.float32)
    with create_run(tmp_path / "run.zarr") as writer:
        for step in 1, 2:
            writer.add(step, values * step, labels=labels, weight=weight, task="next-token")
    tracemalloc.start()
    table = metrics(tmp_path / "run.zarr", known_metrics().keys() - {"sdr", "margin", "alpha"}, steps=[2], reference=1)
    few = metrics(tmp_path / "run.zarr", ["sdr", "margin"], steps=[1], max_rows=12)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 50_000 * 4 / 6 and table.notna().all(axis=None) and few.notna().all(axis=None)
    squares = np.einsum("oi,ij,oj->o", weight, values.T.astype(float) @ values / 3000, weight)
    members = np.abs(weight).sum(axis=1) * (np.abs(weight) @ (values.astype(float) ** 2).mean(axis=0))
    found = table.loc[2, ["estimation_error", "diversity", "prediction_changes"]].tolist()
    assert found == pytest.approx([squares.mean(), 4 * (members - squares).mean(), 0])


@pytest.mark.parametrize("seed", range(12))
def test_any_tiny_step_gives_a_number_in_range_or_a_reason(tmp_path, seed):
    random, rows, units, scale = np.random.default_rng(seed), 1 + seed, 1 + seed % 4, [1e-30, 1, 1e30][seed % 3]

    def draw(*shape):
        return random.integers(3, size=shape)

    labels = draw(rows)
    with create_run(tmp_path / "run.zarr") as writer:
        for step in 1, 2:
            writer.add(step, draw(rows, units).astype(np.float32) * scale, labels=labels, weight=draw(3, units) - 1)
    table = metrics(tmp_path / "run.zarr", known_metrics(), steps=[2], reference=1, cache=False)
    found, notes = table.loc[2].dropna(), " ".join(table.attrs["notes"])
    assert np.isfinite(found).all() and all(name in notes for name in table if name not in found)
    assert "not a finite number" not in notes
    shares = ["dead_units", "sparsity", "unit_correlation", "selectivity", "diversity_ratio", "saturation", "nc4"]
    assert found.filter(shares).between(0, 1).all()


def test_stored_totals_stand_in_for_a_head_that_was_not_kept(training, run_path):
    _, values, labels, weight, _ = training[3]
    wanted = definitions.diversities(values, weight)
    members = [w.sum(axis=1) * (w @ (values**2).mean(axis=0)) for w in (np.abs(weight), weight)]
    totals = np.column_stack([*members, ((values @ weight.T) ** 2).mean(axis=0)])
    with create_run(run_path) as writer:
        for number in 1, 2:
            with writer.step(number) as step:
                step.add(values, labels=labels)
                step.no_head("penultimate", "the head is too large", outputs=10)
                step.output_totals("train", "penultimate", number * totals)
    metrics(run_path, steps=[1])
    table = metrics(run_path)
    assert table.loc[1, list(wanted)].to_dict() == pytest.approx(wanted, rel=1e-10)
    assert table.diversity[2] == pytest.approx(2 * wanted["diversity"]) and DEFAULT - set(table) == OF_CLASSIFIER
    assert "too large" in metrics(run_path, "diversity", max_rows=100).attrs["notes"][0]


def test_with_very_many_classes_their_metrics_take_fewer_rows(record):
    table = metrics(record(steps=[1], weight=lambda weight: np.tile(weight, (2_000, 1)), bias=None))
    assert DEFAULT - set(table) == {"prediction_changes", "cka"}
    assert "For sdr, a seeded sample of at most 250 of the 450 rows is used." in table.attrs["notes"]


def test_an_encoders_output_is_not_read_as_classes(record):
    table = metrics(record(task="none"), steps=[2])
    assert DEFAULT - set(table) == OF_CLASSIFIER and "the task is none" in " ".join(table.attrs["notes"])
