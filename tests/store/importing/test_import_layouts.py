"""How dumps find their steps, probes, labels and heads, and what a mistake leaves behind."""

import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

from penult.store import ConflictError, InputError, create_run, import_arrays, open_run

RANDOM = np.random.default_rng(0)
STEPS = [1, 2, 10]
ROWS = {"train": RANDOM.normal(size=(3, 12, 4)), "test": RANDOM.normal(size=(3, 12, 4))}
LABELS = {"train": np.arange(12) % 3, "test": np.arange(12) // 4}
WEIGHTS, BIASES = RANDOM.normal(size=(3, 3, 4)), RANDOM.normal(size=(3, 3))


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.savez(name, **values) if isinstance(values, dict) else np.save(name, values)


def save_steps(pattern, values):
    for step, part in zip(STEPS, values, strict=True):
        save(pattern.format(step), part)


def assert_holds(run, probe, name=None):
    for index, step in enumerate(STEPS):
        assert np.array_equal(run.activations(step, name or probe)[:], ROWS[probe][index])
        odds = np.exp(ROWS[probe][index] @ WEIGHTS[index].T + BIASES[index])
        expected = log_loss(LABELS[probe], odds / odds.sum(axis=1, keepdims=True))
        assert run.series(f"{name or probe}_loss")[step] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("pattern", "unit"),
    [
        ("{}.npy", "epoch"),
        ("resnet18_fc7_epoch{:03}.npy", "epoch"),
        ("cifar10_{0}_acc0.{0}5.npy", "epoch"),
        ("epoch={0}-step={0}00-val_loss=0.{0}.npy", "epoch"),
        ("weight_decay_iter_{}.npy", "update"),
        ("checkpoint-{}/features.npy", "step"),
    ],
)
def test_steps_come_from_names_in_numeric_order(pattern, unit):
    save_steps(f"dumps/{pattern}", ROWS["train"])
    run = import_arrays("dumps", "run.zarr")
    assert (run.steps, run.step_unit, list(run.probes)) == (STEPS, unit, ["train"])
    assert np.array_equal(run.activations(10)[:], ROWS["train"][2])
    assert run.step_info(10).updates == (1000 if "step=" in pattern else None)


def test_steps_come_from_a_number_in_each_file():
    for name, step, rows in zip("cab", STEPS, ROWS["train"], strict=True):
        save(f"{name}.npz", {"x": rows, "epoch": step})
    assert np.array_equal(import_arrays("*.npz", "run.zarr").activations(10)[:], ROWS["train"][2])


@pytest.mark.parametrize(("text", "steps"), [("0..2", [0, 1, 2]), ("50..150:50", [50, 100, 150]), ("1,5,7", [1, 5, 7])])
def test_given_steps_follow_the_files_own_order(penult, text, steps):
    save_steps("{}.npy", ROWS["train"])
    assert penult("import", "1.npy", "10.npy", "2.npy", "-o", "run.zarr", "--steps", text).code == 0
    assert open_run("run.zarr").steps == steps
    assert np.array_equal(open_run("run.zarr").activations(steps[2])[:], ROWS["train"][2])


@pytest.mark.parametrize(
    ("rows", "labels"),
    [("{probe}_epoch{{}}", "{probe}_labels"), ("{probe}/{{}}", "{probe}/y"), ("e{{}}/X_{probe}", "y_{probe}")],
)
def test_a_folder_needs_no_options(penult, run_path, rows, labels):
    for probe in ROWS:
        save_steps(f"dumps/{rows.format(probe=probe)}.npy", ROWS[probe])
        save(f"dumps/{labels.format(probe=probe)}.npy", LABELS[probe])
    save_steps("dumps/head_{}.npz", [{"kernel": w.T, "bias": b} for w, b in zip(WEIGHTS, BIASES, strict=True)])
    save("dumps/class_names.npy", ["a", "b", "c"])
    done = penult("import", "dumps", "-o", run_path)
    assert "test (test): 12 rows of 4 units, single-label labels, a head" in done.out, done.err
    run = open_run(run_path)
    for probe in ROWS:
        assert_holds(run, probe)
        assert run.class_names(probe) == ["a", "b", "c"]


def test_everything_can_be_named(penult):
    save_steps("a{}.npz", [{"fc7": rows, "fc6": -rows, "gold": LABELS["train"]} for rows in ROWS["train"]])
    save_steps("b{}.npz", [{"fc7": rows} for rows in ROWS["test"]])
    states = [
        {"0.weight": w[:2], "0.bias": b[:2], "2.weight": w, "2.bias": b} for w, b in zip(WEIGHTS, BIASES, strict=True)
    ]
    save_steps("saved/model_{}.npz", states)
    Path("rows.csv").write_text("file,label\n" + "".join(f"{n}.png,{'cab'[y]}\n" for n, y in enumerate(LABELS["test"])))
    Path("names.txt").write_text("c\na\nb\n")
    done = penult(
        *("import", "fit=a*.npz", "other=b*.npz", "-o", "run.zarr", "--key", "fc7", "--layer", "fc7"),
        *("--labels", "fit=:gold", "--labels", "other=rows.csv", "--ids", "other=rows.csv"),
        *("--class-names", "names.txt", "--weight", "saved/*.npz:2.weight"),
        *("--role", "fit=train", "--role", "other=validation"),
    )
    assert done.code == 0, done.err
    run = open_run("run.zarr")
    assert_holds(run, "train", "fit")
    assert_holds(run, "test", "other")
    assert [probe.role for probe in run.probes.values()] == ["train", "validation"]
    assert run.sample_ids("other")[-1] == "11.png"


def test_values_in_memory_and_stacked_heads():
    for probe in ROWS:
        save(f"{probe[1]}.npy", ROWS[probe])
    run = import_arrays(
        {"train": "r.npy", "test": Path("e.npy")}, "run.zarr", labels=LABELS, weight=WEIGHTS, bias=BIASES, steps=STEPS
    )
    for probe in ROWS:
        assert_holds(run, probe)


def test_one_head_serves_all_steps_only_if_said_to_be_fixed():
    save("all.npy", ROWS["train"])
    with pytest.raises(InputError, match="--fixed-head"):
        import_arrays("all.npy", "run.zarr", weight=WEIGHTS[0])
    assert np.array_equal(
        import_arrays("all.npy", "run.zarr", weight=WEIGHTS[0], fixed_head=True).head(3)[0], WEIGHTS[0]
    )


def test_pooled_maps_lose_their_empty_axes():
    save_steps("{}.npy", ROWS["train"][..., None, None])
    assert np.array_equal(import_arrays(".", "run.zarr").activations(2)[:], ROWS["train"][1])


MISTAKES = {
    "epoch_20.npy has shape (11, 4), but": {"epoch_20.npy": np.ones((11, 4))},
    "epoch_20.npy has shape (12, 5), but": {"epoch_20.npy": np.ones((12, 5))},
    "epoch_20.npy has shape (12,)": {"epoch_20.npy": np.ones(12)},
    "epoch_20.npy has shape (12, 4, 2)": {"epoch_20.npy": np.ones((12, 4, 2))},
    "epoch_20.npy holds complex128": {"epoch_20.npy": np.ones((12, 4), complex)},
    "epoch_20.npy. The activations of step 20": {"epoch_20.npy": np.full((12, 4), 70_000.0)},
    "labels.npy holds 11 labels, but": {"labels.npy": np.zeros(11, int)},
    "labels.npy. The label -1 is not a class": {"labels.npy": np.full(12, -1)},
    "labels_2.npy differ from": {"labels_1.npy": LABELS["train"], "labels_2.npy": LABELS["test"]},
    "one step for each of 'dumps/best.npy'": {"best.npy": np.ones((12, 4))},
    "Step 10 has no head": {"weight_1.npy": WEIGHTS[0], "weight_2.npy": WEIGHTS[1]},
    "weights.npy has shape (3, 5), so it is not the head": {"weights.npy": np.ones((3, 3, 5))},
    "test_1.npy has shape (12, 5), but": {"test_1.npy": np.ones((12, 5))},
}


@pytest.mark.parametrize("message", MISTAKES)
@pytest.mark.parametrize("name", ["run.zarr", "run.h5"])
def test_a_mistake_names_the_file_and_leaves_no_run(penult, message, name):
    save_steps("dumps/epoch_{}.npy", ROWS["train"])
    for file, values in MISTAKES[message].items():
        save(f"dumps/{file}", values)
    done = penult("import", "dumps", "-o", name, "--dtype", "float16")
    assert done.code == 1
    assert message in done.err
    assert os.listdir() == ["dumps"]


@pytest.mark.parametrize("pattern", ["batch_{}.npy", "layer{}.npy", "a{0}_{0}0.npy", "epoch1_part{}.npy"])
def test_other_numbers_are_not_taken_for_steps(pattern):
    save_steps(pattern, ROWS["train"])
    with pytest.raises(InputError, match="Cannot tell one step"):
        import_arrays("*.npy", "run.zarr")


def test_tokens_are_not_taken_for_steps():
    save("epoch_3.npy", np.ones((12, 7, 4)))
    save("hidden.npy", np.ones((12, 7, 4)))
    with pytest.raises(InputError, match="named after one step"):
        import_arrays("epoch_3.npy", "run.zarr")
    with pytest.raises(InputError, match="read as steps by rows by units, has 7 rows"):
        import_arrays("hidden.npy", "run.zarr", labels=LABELS["train"])


def test_labels_are_not_shared_between_probes_unasked():
    for probe in ROWS:
        save(f"{probe}.npy", ROWS[probe])
    with pytest.raises(InputError, match="does not say which probe"):
        import_arrays("*.npy", "run.zarr", labels=LABELS["train"])


def test_a_second_import_adds_a_probe_or_nothing(run_path):
    for probe in ROWS:
        save_steps(f"{probe}_{{}}.npy", ROWS[probe])
    first = import_arrays("train_*.npy", run_path, labels=LABELS["train"], weight=WEIGHTS, bias=BIASES)
    save("test_10.npy", np.full((12, 4), 70_000.0))
    with pytest.raises(InputError, match=r"test_10\.npy"):
        import_arrays("test_*.npy", run_path, labels=LABELS["test"], dtype="float16")
    assert open_run(run_path).digest == first.digest
    save("test_10.npy", ROWS["test"][2])
    run = import_arrays("test_*.npy", run_path, labels=LABELS["test"])
    for probe in ROWS:
        assert_holds(run, probe)


def test_new_steps_join_only_their_own_run():
    save_steps("epoch_{}.npy", ROWS["train"])
    save("epoch_11.npy", ROWS["test"][0])
    save("other/epoch_1.npy", ROWS["test"][0])
    import_arrays("epoch_1.npy", "run.zarr", labels=LABELS["train"])
    with pytest.raises(ConflictError, match="--append"):
        import_arrays("epoch_2.npy", "run.zarr")
    with pytest.raises(ConflictError, match="with other activations"):
        import_arrays(["other/epoch_1.npy", "epoch_2.npy"], "run.zarr")
    with pytest.raises(ConflictError, match="with other labels"):
        import_arrays("epoch_1.npy", "run.zarr", labels=LABELS["test"])
    assert import_arrays("epoch_?.npy", "run.zarr", labels=LABELS["train"]).steps == [1, 2]
    assert import_arrays("epoch_11.npy", "run.zarr", append=True).steps == [1, 2, 11]
    assert import_arrays("epoch_10.npy", "run.zarr", overwrite=True).steps == [10]


def test_an_interrupted_import_leaves_nothing_and_a_killed_one_starts_again(run_path):
    save("all.npy", ROWS["train"])

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        import_arrays("all.npy", run_path, progress=interrupt)
    assert os.listdir() == ["all.npy"]
    with pytest.raises(KeyboardInterrupt), create_run(run_path, job="import") as writer:
        writer.add(7, np.ones((2, 2)))
        interrupt(1, 2)
    assert import_arrays(".", run_path).steps == [1, 2, 3]


def test_a_dump_is_never_overwritten_and_a_run_never_imported(penult):
    import h5py

    with h5py.File("all.h5", "w") as file:
        file["x"] = ROWS["train"]
    before = Path("all.h5").read_bytes()
    assert penult("import", "all.h5", "-o", "all.h5", "--overwrite").code == 1
    assert (Path("all.h5").read_bytes(), os.listdir()) == (before, ["all.h5"])
    assert penult("import", "all.h5", "-o", "run.h5").code == 0
    assert "is already a run" in penult("import", "run.h5", "-o", "copy.zarr").err
    assert "No file matches absent*.npy" in penult("import", "absent*.npy", "-o", "copy.zarr").err


def test_a_bad_file_does_not_cost_the_run_that_it_was_to_replace(run_path):
    save_steps("epoch_{}.npy", ROWS["train"])
    before = import_arrays("epoch_*.npy", run_path)
    save("epoch_11.npy", np.full((12, 4), 70_000.0))
    with pytest.raises(InputError, match="float16 cannot"):
        import_arrays("epoch_*.npy", run_path, dtype="float16", overwrite=True)
    assert open_run(run_path).digest == before.digest


def test_nothing_in_a_folder_is_left_out_silently(penult):
    save_steps("elsewhere/epoch_{}.npy", ROWS["test"])
    save_steps("dumps/train/epoch_{}.npy", ROWS["train"])
    os.symlink("../elsewhere", "dumps/test")
    os.symlink("..", "dumps/train/back")
    os.symlink("train", "dumps/latest")
    Path("dumps/train/epoch_20.pkl").touch()
    Path("dumps/y.txt").write_text("1\n" * 12)
    done = penult("import", "dumps", "-o", "run.zarr", "--labels", "train=dumps/y.txt")
    assert "Not imported: 'epoch_20.pkl'." in done.err
    assert [open_run("run.zarr").steps_with(probe) for probe in ROWS] == [STEPS, STEPS]


def test_step_numbers_that_do_not_fit_are_not_passed_over():
    save("all.npz", {"features": ROWS["train"], "epochs": [5, 10]})
    with pytest.raises(InputError, match=r"epochs has shape \(2,\), but .* 3 steps"):
        import_arrays("all.npz", "run.zarr")


@pytest.mark.parametrize(
    ("other", "what"), [({"bias": BIASES + 1}, "biases"), ({"sample_ids": range(12)}, "sample ids")]
)
def test_what_a_stored_step_cannot_take_is_refused(other, what):
    save("all.npy", ROWS["train"])
    import_arrays("all.npy", "run.zarr", weight=WEIGHTS, bias=BIASES)
    with pytest.raises(ConflictError, match=f"with other {what}"):
        import_arrays("all.npy", "run.zarr", **{"weight": WEIGHTS, "bias": BIASES} | other)


def test_an_unknown_role_leaves_no_run():
    save("all.npy", ROWS["train"])
    with pytest.raises(InputError, match="is not a role"):
        import_arrays("all.npy", "run.zarr", roles={"train": "fit"})
    assert os.listdir() == ["all.npy"]
