"""Users' own metrics, and the metrics command."""

import json
import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from penult.analyze import Absent, known_metrics, metrics, register_metric, unregister_metric
from penult.analyze.measure import registry
from penult.store import InputError

PLUGIN = """
from penult.analyze import register_metric

@register_metric(better="higher")
def top_mean(step):
    '''The largest mean of a unit.'''
    return step.moments.mean.max()
"""


@pytest.fixture(autouse=True)
def no_metrics_left_behind(monkeypatch):
    monkeypatch.setattr(registry, "_USERS", {})
    monkeypatch.setattr(registry, "_loaded_plugins", set())


def test_a_users_metric_shares_the_pass(record, training, reads):
    @register_metric(needs=["rows", "classes"])
    def threes(step):
        if step.step == 1:
            raise Absent("it is too early")
        return step.rows[step.labels == 3].max()

    table = metrics(record(), ["vovu", "threes"])
    assert table.loc[3, "threes"] == training[3].values[training[3].labels == 3].max() and reads.count((450, 32)) == 3
    assert table.attrs["notes"] == ["No threes at step 1: it is too early."]
    with registry.own_metrics([]):
        assert "threes" not in known_metrics()
    unregister_metric("threes")
    assert "threes" not in known_metrics()


def test_it_is_cached_only_under_a_version(record):
    path, found = record(), []
    for value, version in (1, None), (2, None), (3, "a"), (4, "a"), (5, "b"):
        register_metric(lambda step, value=value: value, name="mine", version=version)
        found.append(metrics(path, "mine").loc[1, "mine"])
    assert found == [1, 2, 3, 3, 5]


def test_a_versioned_metric_may_depend_on_the_step_number(record, training):
    register_metric(lambda step: step.step, name="mine", version="1")
    path = record(activations=training[1].values, weight=None, bias=None)
    assert [metrics(path, "mine")["mine"].tolist() for _ in range(2)] == [[1, 2, 3]] * 2


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda step: step.rows.max(), "add 'rows' to its needs"),
        (lambda step: step.zeros.max(), "add 'zeros' to its needs"),
        (lambda step: step.moments.mean.fill(0), "read-only"),
        (lambda step: step.moments.mean, "Your metric 'mine' failed at step 1"),
    ],
)
def test_a_faulty_metric_gets_a_sentence_and_harms_no_other(record, function, problem):
    register_metric(function, name="mine")
    with pytest.raises(InputError, match=problem):
        metrics(record(), ["sparsity", "mine"])


@pytest.mark.parametrize("fails", ["metric", "progress"])
def test_a_kept_exception_does_not_keep_blas_at_one_thread(record, fails):
    register_metric(lambda step: 1 / (fails != "metric"), name="mine")
    with threadpool_limits(2, user_api="blas"):
        with pytest.raises((InputError, ZeroDivisionError)) as kept:
            metrics(record(), "mine", progress=lambda done, total: 1 / 0)
        assert kept.value and {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"} == {2}


@pytest.mark.parametrize("options", [{"name": "vovu"}, {"name": "a,b"}, {"needs": "luck"}, {"better": "up"}])
def test_a_bad_registration_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options.values()))):
        register_metric(lambda step: 0, **{"name": "mine"} | options)


def test_plugins_reach_the_command_line(record, training, penult, tmp_path, monkeypatch):
    path, plugin = record(), tmp_path / "mine.py"
    plugin.write_text(PLUGIN)
    lines = penult("metrics", "--list", "--plugin", plugin).out.splitlines()
    assert [line.split()[0] for line in lines[1:]] == list(known_metrics()) and all(
        line.endswith(".") for line in lines[1:]
    )
    assert lines[-1].split(None, 2) == ["top_mean", "higher", "The largest mean of a unit."]
    unregister_metric("top_mean")
    monkeypatch.setenv("PENULT_PLUGINS", str(plugin))
    rows = json.loads(penult("metrics", path, "--format", "json").out)
    assert rows[0]["top_mean"] == pytest.approx(training[1].values.mean(axis=0).max())
    plugin.write_text("1 / 0")
    assert "failed with ZeroDivisionError" in penult("metrics", path, "--plugin", plugin).err


@pytest.mark.parametrize(
    ("options", "steps"), [("--steps 3,1", [1, 3]), ("--steps 2..", [2, 3]), ("--steps ..9 --every 5", [1, 3])]
)
def test_steps_are_chosen(record, penult, options, steps):
    rows = json.loads(penult("metrics", record(), "-m", "vovu", *options.split(), "--format", "json").out)
    assert [row["step"] for row in rows] == steps


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--steps 7", "has no step 7"),
        ("--steps 7..9", "No step lies in 7..9"),
        ("--steps 1-2", "a range as 10..20"),
        ("--reference 7", "has no step 7"),
        ("--layer third", "has no layer 'third'"),
        ("--layer first --layer second", "--layer takes one value"),
        ("--plugin none.py", "does not exist"),
    ],
)
def test_a_mistake_gets_one_sentence(record, penult, options, problem):
    code, out, err = penult("metrics", record(), *options.split())
    assert (code, out, err.count("\n")) == (1, "", 1) and problem in err


def test_the_command_prints_what_pandas_would_without_importing_it(record):
    path, names = record(), ["vovu", "cka"]
    arguments = ["metrics", path, "-m", ",".join(names), "--format", "csv", "--no-cache"]
    command = [sys.executable, "-X", "importtime", "-m", "penult.cli", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == metrics(path, names).to_csv(lineterminator="\n") and "pandas" not in done.stderr


def test_a_wide_table_is_folded_to_the_terminal(record, penult, monkeypatch):
    path = record()
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    _, out, err = penult("metrics", path, "-m", ",".join(metrics(path)))
    headers = [line.split() for line in out.splitlines() if "step" in line]
    assert max(map(len, out.splitlines())) <= 60 and len(err.splitlines()) == 1
    assert [name for header in headers for name in header[1:]] == list(metrics(path))


def test_a_terminal_shows_the_scores_and_the_metrics_that_fit(logged, penult, monkeypatch):
    path = logged(train_loss=[3, 2, 1, 1, 1], val_loss=[3, 2, 3, 4, 5], val_accuracy=[0.1, 0.3, 0.2, 0.2, 0.1])
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown, correlations = penult("metrics", path), penult("correlate", path)
    assert shown.out.split()[:5] == ["step", "train_loss", "val_loss", "val_accuracy", "vovu"]
    assert len(shown.out.splitlines()) == 6 and "more metrics do not fit" in shown.err
    assert max(map(len, (shown.out + correlations.out).splitlines())) <= 80 and "val_accuracy" in correlations.out
    assert penult("metrics", path, "--format", "csv").out.splitlines()[0].split(",")[1:] == list(metrics(path))
