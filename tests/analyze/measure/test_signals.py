"""Every signal against its definition, on a trained network and on shapes whose answer is known."""

import tracemalloc
from itertools import permutations

import numpy as np
import pytest

from penult.analyze import known_metrics, metrics
from penult.analyze.measure import probe_layer, scan
from penult.analyze.measure.signals import collapse
from penult.store import create_run
from penult.store.arrays import sample_rows
from penult.store.format import chunks
from tests.analyze.measure import definitions


def expected(now, before, reference, rows=slice(None)):
    values, weight = now.values[rows], now.weight
    outputs, ideal = values @ weight.T, reference.values[rows] @ reference.weight.T
    predicted = [(side.values[rows] @ side.weight.T + side.bias).argmax(axis=1) for side in (now, before)]
    return {
        **definitions.diversities(values, weight),
        **definitions.unsupervised(values),
        **definitions.supervised(values, now.labels[rows], weight, now.bias),
        "cka": definitions.cka(values, before.values[rows]),
        "prediction_changes": np.mean(predicted[0] != predicted[1]),
        "estimation_error": np.mean((outputs - ideal) ** 2),
        "layer_error": definitions.spread(values, weight, ideal, signed=False).mean(),
        "layer_error_signed": definitions.spread(values, weight, ideal, signed=True).mean(),
    }


@pytest.fixture
def measure(tmp_path):
    """The metrics of one step with these contents."""

    def of(values, names=None, **contents):
        with create_run(tmp_path / "one.zarr", overwrite=True) as writer:
            writer.add(1, values, **contents)
        return metrics(tmp_path / "one.zarr", names).loc[1].to_dict()

    return of


@pytest.mark.parametrize(("name", "chunk_bytes"), [("run.zarr", 2**22), ("run.h5", 1500)])
def test_every_signal_equals_its_definition(record, training, monkeypatch, name, chunk_bytes):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    found = metrics(record(name), steps=[2], reference=3).loc[2].to_dict()
    assert list(found) == list(known_metrics())
    assert found == pytest.approx(expected(training[2], training[1], training[3]), rel=1e-7)


def test_a_sample_of_rows_is_the_same_for_every_signal(record, training, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    found = metrics(record(), steps=[2], reference=3, max_rows=200).loc[2].to_dict()
    assert found == pytest.approx(expected(training[2], training[1], training[3], sample_rows(450, 200)), rel=1e-7)


def test_a_signal_alone_has_the_value_that_it_has_among_the_rest(record):
    path = record()
    together = metrics(path, steps=[2], reference=3, cache=False).loc[2].to_dict()
    alone = {name: metrics(path, name, steps=[2], reference=3, cache=False).loc[2, name] for name in together}
    assert alone == pytest.approx(together, rel=1e-10)


def test_rows_without_a_label_and_classes_without_a_row(record, training, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    _, values, labels, weight, bias = training[3]
    labels = np.where((labels == 4) | (np.arange(450) < 120), -100, labels)
    wanted = definitions.supervised(values, labels, weight, bias)
    assert metrics(record(steps=[3], labels=labels), wanted).loc[3].to_dict() == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize(("classes", "units"), [(2, 8), (12, 5), (300, 6)])
def test_few_or_many_classes_and_negative_activations(measure, classes, units):
    random = np.random.default_rng(classes)
    labels, weight = np.arange(600) % classes, random.normal(size=(classes, units))
    values, bias = weight[labels] + 0.3 * random.normal(size=(600, units)), -(weight**2).sum(axis=1) / 2
    wanted = definitions.supervised(values, labels, weight, bias)
    assert measure(values, wanted, labels=labels, weight=weight, bias=bias) == pytest.approx(wanted, rel=1e-7)


def test_more_units_than_rows(measure):
    values = np.random.default_rng(0).gamma(0.5, size=(40, 90))
    wanted = definitions.unsupervised(values)
    assert measure(values, wanted) == pytest.approx(wanted, rel=1e-7)


@pytest.mark.parametrize("outlier", [1, 1e6])
def test_few_rows_of_very_many_units(tmp_path, outlier):
    random = np.random.default_rng(0)
    first = random.gamma(0.5, size=(40, 6)) @ random.gamma(0.5, size=(6, 2_500)) + random.normal(size=(40, 2_500))
    second = np.maximum(first - 2, 0)
    second[7] = second[3]
    second[0] *= outlier
    with create_run(tmp_path / "run.zarr") as writer:
        writer.add(1, first)
        writer.add(2, second)
    singular = np.linalg.svd(second, compute_uv=False)[:-1]
    shares = singular / singular.sum()
    wanted = {"intrinsic_dimension": definitions.two_nn(second), "cka": definitions.cka(second, first)}
    wanted["rankme"] = np.exp(-shares @ np.log(shares))
    assert metrics(tmp_path / "run.zarr", wanted).loc[2].to_dict() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("nearest", [1, 1e-4])
def test_cdnv_over_many_classes_of_unequal_sizes(measure, monkeypatch, nearest):
    monkeypatch.setattr(collapse, "_CLASSES_AT_A_TIME", 16)
    random = np.random.default_rng(0)
    labels = random.permutation(np.repeat(np.arange(70), random.integers(1, 6, 70)))
    values, centres = random.normal(size=(len(labels), 12)), random.normal(size=(70, 12))
    centres[60] = centres[2] + nearest * random.normal(size=12)
    for label in range(70):
        values[labels == label] += centres[label] - values[labels == label].mean(axis=0)
    spread = [values[labels == label].var(axis=0).sum() for label in range(70)]
    pairs = [(spread[i] + spread[j]) / 2 / np.sum((centres[i] - centres[j]) ** 2) for i in range(70) for j in range(i)]
    assert measure(values, "cdnv", labels=labels)["cdnv"] == pytest.approx(np.mean(pairs), rel=1e-6)


def test_few_rows_give_nc1_and_unit_correlation_without_a_covariance(measure):
    random = np.random.default_rng(0)
    labels, weight = np.where(np.arange(30) % 7, np.arange(30) % 3, -100), random.normal(size=(3, 1_000))
    values = np.maximum(weight[labels % 3] + random.normal(size=(30, 1_000)), 0)
    values[:, 5] = 2
    correlations = np.corrcoef(values[:, np.ptp(values, axis=0) > 0].T)
    wanted = {"unit_correlation": np.abs(correlations[np.triu_indices(len(correlations), 1)]).mean()}
    wanted["nc1"] = definitions.supervised(values, labels, weight, np.zeros(3))["nc1"]
    measure(values[:, :50], wanted, labels=labels)  # so that no import is counted
    tracemalloc.start()
    found = measure(values, wanted, labels=labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == pytest.approx(wanted, rel=1e-7) and peak < 8 * 1_000**2


def test_few_rows_give_a_spectrum_without_a_covariance(measure, monkeypatch):
    monkeypatch.setattr(probe_layer, "MOST_COVARIANCE_UNITS", 50)
    values = np.random.default_rng(0).gamma(0.5, size=(40, 90))
    names, wanted = ["rankme", "participation_ratio", "saturation", "alpha"], definitions.unsupervised(values)
    assert measure(values, names) == pytest.approx({name: wanted[name] for name in names}, rel=1e-7)


def test_a_large_mean_does_not_cancel_the_spread(measure, training):
    values = (training[3].values + 10_000).astype(np.float32)
    wanted = definitions.unsupervised(values.astype(np.float64))
    found = measure(values, wanted)
    assert found.pop("rankme") == pytest.approx(wanted.pop("rankme"), rel=1e-5)
    assert found == pytest.approx(wanted, rel=1e-7)


def test_the_layer_error_of_the_worked_example(run_path):
    values = np.array([[0, 1, 2], [2, 1, 0], [4, 1, 6], [2, 1, 0]])
    with create_run(run_path) as writer:
        writer.add(1, values, weight=[[1, 2, 1], [1, -2, 0.5]])
        writer.add(2, values, weight=[[1, 0, 1], [1, 2, 0.5]])  # moves the outputs by 2 and by 4
    table = metrics(run_path, ["layer_error", "layer_error_signed", "estimation_error", "diversity"], reference=2)
    assert table.loc[1].tolist() == pytest.approx([41.5, 16.5, 10, 31.5])
    assert table.loc[2, "estimation_error"] == 0


def test_a_collapsed_layer_scores_zero(measure):
    simplex, labels = np.eye(4) - 1 / 4, np.arange(40) % 4
    names = ["nc1", "nc2", "nc3", "nc4", "cdnv", "selectivity", "participation_ratio", "rankme", "margin"]
    found = measure(3 * np.eye(4)[labels], names, labels=labels, weight=simplex)
    assert list(found.values()) == pytest.approx([0, 0, 0, 0, 0, 1, 3, 4, (2 / 3) ** 0.5], abs=1e-12)


def test_a_known_power_law_and_a_known_dimension(measure):
    random = np.random.default_rng(0)
    noise = random.normal(size=(300, 120))
    values = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.arange(1, 121) ** (-1.3 / 2)
    assert measure(values, "alpha")["alpha"] == pytest.approx(1.3)
    angles = random.uniform(0, 2 * np.pi, (3000, 3))
    torus = np.hstack([np.sin(angles), np.cos(angles)]) @ np.linalg.qr(noise[:20, :6])[0].T
    assert measure(torus, "intrinsic_dimension")["intrinsic_dimension"] == pytest.approx(3, rel=0.07)


def test_sdr_is_near_the_mean_over_all_orders_and_lower_for_a_redundant_code(measure):
    labels = np.arange(40) % 4
    local, redundant = np.eye(4), np.tile(np.eye(4), 5)
    found = [measure(code[labels], "sdr", labels=labels, weight=code)["sdr"] for code in (local, redundant)]
    assert found[0] == pytest.approx(definitions.sdr(local[labels], labels, local, 0))  # with many exact ties
    exact = definitions.sdr(local[labels], labels, local, 0, list(permutations(range(4))))
    assert found[0] == pytest.approx(exact, abs=0.05) and found[1] < exact / 2


@pytest.mark.parametrize("tightness", [1, 1e-3, 1e-5])
def test_the_dimension_is_exact_even_in_tight_clusters(measure, tightness):
    random = np.random.default_rng(0)
    values = random.normal(size=(3, 5))[np.arange(60) % 3] + tightness * random.normal(size=(60, 5))
    assert measure(values, "intrinsic_dimension")["intrinsic_dimension"] == pytest.approx(definitions.two_nn(values))


def test_repeated_rows_count_once_in_the_dimension(measure, training):
    values = np.concatenate([training[3].values[:200], np.tile(training[3].values[0], (100, 1))])
    assert measure(values, "intrinsic_dimension")["intrinsic_dimension"] == pytest.approx(definitions.two_nn(values))


def test_a_probe_too_large_to_hold_is_sampled_and_says_so(record, training, monkeypatch):
    monkeypatch.setattr(probe_layer, "MOST_HELD_VALUES", 32 * 150)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 3000)
    table = metrics(record(), ["vovu", "cka", "sdr"], steps=[2])
    whole, sampled = (expected(training[2], training[1], training[3], sample_rows(450, count)) for count in (450, 150))
    assert table.loc[2].tolist() == pytest.approx([whole["vovu"], sampled["cka"], sampled["sdr"]])
    assert table.attrs["notes"] == ["For cka, sdr, a seeded sample of at most 150 of the 450 rows is used."]


def test_threads_within_a_step_change_no_signal(record, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1500)
    monkeypatch.setattr(scan, "_THREADS_FROM_BYTES", 0)
    path, tables = record(), []
    for threads in "1", "3":
        monkeypatch.setenv("PENULT_THREADS", threads)
        tables.append(metrics(path, steps=[2], reference=3, cache=False))
    assert tables[0].equals(tables[1])


def test_results_follow_the_labels_the_previous_step_and_the_reference(record):
    names = ["nc1", "cka", "prediction_changes", "estimation_error"]
    first = metrics(record("a.zarr", steps=[1, 3]), names, reference=1)
    for path, reference in (record("a.zarr", steps=[2]), 2), (record("b.zarr", labels=lambda y: y[::-1]), 1):
        table = metrics(path, names, reference=reference)
        assert table.equals(metrics(path, names, reference=reference, cache=False))
        assert not table.loc[3].equals(first.loc[3])
