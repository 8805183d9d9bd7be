"""Each format of dumps, written by its own library."""

import json
import os
import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

from penult.store import InputError, import_arrays, open_run
from penult.store.importing import dumped

STACK = np.random.default_rng(0).normal(size=(3, 10, 4)).astype(np.float32)
LABELS = np.arange(10) % 3


def save_hdf5(path, named, **options):
    with h5py.File(path, "w") as file:
        for key, values in named.items():
            file.create_dataset(key, data=values, **options)


def save_zarr(path, named, zarr_format=3, sharded=False):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for key, values in named.items():
        chunks = tuple(-(-size // 3) for size in values.shape)
        shards = tuple(2 * size for size in chunks) if sharded else None
        group.create_array(key, data=values, chunks=chunks, shards=shards)


def save_torch(path, named):
    import torch

    torch.save({key: torch.from_numpy(values) for key, values in named.items()}, path)


SAVERS = {
    "plain.npz": lambda path, named: np.savez(path, **named),
    "compressed.npz": lambda path, named: np.savez_compressed(path, **named),
    "fortran.npz": lambda path, named: np.savez(path, **{key: np.asfortranarray(v) for key, v in named.items()}),
    "plain.safetensors": lambda path, named: save_file(named, path),
    "plain.pt": save_torch,
    "plain.h5": save_hdf5,
    "compressed.hdf5": lambda path, named: save_hdf5(path, named, compression="gzip", shuffle=True, fletcher32=True),
    "new.zarr": save_zarr,
    "old.zarr": lambda path, named: save_zarr(path, named, zarr_format=2),
    "sharded.zarr": lambda path, named: save_zarr(path, named, sharded=True),
}


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stacked(run):
    return np.stack([run.activations(step)[:] for step in run.steps])


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("layout", ["one array", "an array a step", "a file a step"])
def test_every_format_and_layout(penult, monkeypatch, name, layout):
    monkeypatch.setattr(dumped, "CHUNK_BYTES", 50)  # several blocks a step
    os.mkdir("dumps")
    steps = [1, 2, 10]
    if layout == "one array":
        SAVERS[name](f"dumps/{name}", {"features": STACK, "labels": LABELS, "epochs": np.array(steps)})
    elif layout == "an array a step":
        SAVERS[name](f"dumps/{name}", {f"epoch_{n}": STACK[i] for i, n in enumerate(steps)} | {"y": LABELS})
    else:
        for step, values in zip(steps, STACK, strict=True):
            SAVERS[name](f"dumps/{step}_{name}", {"pooled": values, "logits": values[:, :3].copy(), "targets": LABELS})
    done = penult("import", "dumps", "-o", "run.zarr")
    assert done.code == 0, done.err
    run = open_run("run.zarr")
    assert run.steps == steps
    assert np.array_equal(stacked(run), STACK)
    assert np.array_equal(run.labels(), LABELS)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    arrays.arrays(
        arrays.floating_dtypes(sizes=(16, 32, 64)) | arrays.integer_dtypes(sizes=(8, 16, 32)),
        arrays.array_shapes(min_dims=3, max_dims=3),
    ),
    st.sampled_from("CF"),
)
def test_any_npy_comes_back_exactly(values, order):
    np.save("all.npy", np.asarray(values, order=order))
    assert np.array_equal(stacked(import_arrays("all.npy", "run.zarr", overwrite=True)), values, equal_nan=True)


@pytest.mark.parametrize("name", ["all.safetensors", "all.pt", "all.npy"])
def test_bfloat16_is_widened(penult, name):
    import torch
    from safetensors.torch import save_file

    values = (torch.from_numpy(STACK) * 1e30).bfloat16()
    save_file({"x": values}, "all.safetensors")
    torch.save(values, "all.pt")
    np.save("all.npy", values.view(torch.int16).numpy().view("V2"))  # as NumPy writes a JAX array
    assert penult("import", name, "-o", "run.zarr").code == 0
    assert np.array_equal(stacked(open_run("run.zarr")), values.float().numpy())


@pytest.mark.parametrize("name", ["plain.npz", "plain.safetensors", "plain.h5", "plain.npy"])
def test_a_step_is_never_held_whole(name):
    values = np.ones((1, 2**14, 2**10), np.float32)
    np.save(name, values) if name.endswith(".npy") else SAVERS[name](name, {"x": values})
    tracemalloc.start()
    try:
        import_arrays(name, "run.zarr")
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 2
    finally:
        tracemalloc.stop()


def refused(name, message, **options):
    with pytest.raises(InputError, match=message) as caught:
        import_arrays(name, "run.zarr", **options)
    assert name in str(caught.value)
    assert not os.path.exists("run.zarr")


@pytest.mark.parametrize("name", ["plain.npz", "plain.safetensors", "plain.h5", "plain.npy"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.95])
def test_a_truncated_file(name, kept):
    np.save(name, STACK) if name.endswith(".npy") else SAVERS[name](name, {"x": STACK})
    os.truncate(name, int(kept * os.path.getsize(name)))
    refused(name, "copy it again")


def test_a_changed_byte_in_an_archive(tmp_path):
    np.savez("all.npz", x=np.ones((3, 1000, 4)))
    data = bytearray((tmp_path / "all.npz").read_bytes())
    data[50_000] ^= 1
    (tmp_path / "all.npz").write_bytes(data)
    refused("all.npz", "CRC")


def test_arrays_saved_one_after_another_are_not_cut_to_the_first():
    with open("all.npy", "wb") as file:
        for values in STACK:
            np.save(file, values)
    refused("all.npy", "several arrays")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_nothing_is_unpickled(tmp_path):
    np.save("objects.npy", np.array([MakesAFolder()]))
    refused("objects.npy", "pickled Python objects")
    (tmp_path / "all.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    refused("all.pkl", "is a pickle")
    zarr.create_array("all.zarr", data=STACK, zarr_format=2, compressors=None)
    metadata = json.loads((tmp_path / "all.zarr/.zarray").read_text())
    (tmp_path / "all.zarr/.zarray").write_text(json.dumps(metadata | {"filters": [{"id": "pickle"}]}))
    (tmp_path / "all.zarr/0.0.0").write_bytes(pickle.dumps(MakesAFolder()))
    refused("all.zarr", "needs the codec 'pickle'")
    assert not os.path.exists("ran")


@pytest.mark.parametrize("way", ["link", "virtual", "external"])
def test_no_other_file_is_read_through_hdf5(way):
    save_hdf5("other.h5", {"x": STACK})
    STACK.tofile("other.bin")
    with h5py.File("all.h5", "w") as file:
        if way == "link":
            file["x"] = h5py.ExternalLink("other.h5", "x")
        elif way == "virtual":
            layout = h5py.VirtualLayout(STACK.shape, STACK.dtype)
            layout[:] = h5py.VirtualSource("other.h5", "x", STACK.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file.create_dataset("x", STACK.shape, STACK.dtype, external=[("other.bin", 0, STACK.nbytes)])
    refused("all.h5", "never followed")


def test_no_hdf5_plug_in_is_loaded():
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("x", STACK.shape, "f4", compression=32001, allow_unknown_filter=True)
    refused("all.h5", "plug-in")


@pytest.mark.parametrize("kind", ["hdf5", "zarr 2", "zarr 3", "shards"])
def test_a_missing_chunk_is_not_zeros_unless_asked(kind):
    name, layout = "all.h5" if kind == "hdf5" else "all.zarr", {"shape": STACK.shape, "chunks": (1, 10, 4)}
    if kind == "hdf5":
        with h5py.File(name, "w") as file:
            file.create_dataset("x", dtype="f4", **layout)[:2] = STACK[:2]
    else:
        layout |= {"shards": (4, 10, 4)} if kind == "shards" else {"zarr_format": int(kind[-1])}
        zarr.create_array(name, dtype="f4", **layout)[:2] = STACK[:2]
    refused(name, "--fill-missing")
    assert np.array_equal(stacked(import_arrays(name, "run.zarr", fill_missing=True)), STACK * [[[1]], [[1]], [[0]]])


def test_unwritten_or_packed_hdf5():
    with h5py.File("all.h5", "w") as file:
        file.create_dataset("unwritten", STACK.shape, "f4")
        file.create_dataset("packed", data=STACK.astype("i2")).attrs["scale_factor"] = 0.01
    refused("all.h5", "never written", key="unwritten")
    refused("all.h5", "scale factor", key="packed")


def test_a_step_of_zeros_is_pointed_out(penult):
    np.save("all.npy", STACK * [[[1]], [[1]], [[0]]])
    assert "Nothing but zeros in 'step 3 of all.npy'" in penult("import", "all.npy", "-o", "run.zarr").err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "0\n1\n2\n"),
        ("labels.txt", "0.000e+00\n1.000e+00\n2.000e+00\n"),
        ("labels.csv", "\ufeffLabel\r\n0\r\n1\r\n2\r\n\r\n"),
        ("labels.csv", "digit\n0\n1\n2"),
        ("labels.csv", ",0\n0,0\n1,1\n2,2\n"),
        ("labels.csv", "file;label\na.png;0\nb.png;1\nc.png;2\n"),
        ("labels.tsv", "id\tclass\n7\t0\n8\t1\n9\t2\n"),
        ("labels.csv", "Test set, second try\n\nid,label\n7,0\n\n8,1\n,\n9,2\n"),
        ("labels.json", "[0, 1, 2]"),
    ],
)
def test_labels_as_text(tmp_path, name, text):
    np.save("all.npy", STACK[:, :3, :])
    (tmp_path / name).write_bytes(text.encode())
    assert import_arrays("all.npy", "run.zarr", labels=name).labels().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label\n0\n\n2\n", "Line 3 of"),
        ("id,label\n1,0\n2,?\n3,2\n", "Line 3 of .* holds '\\?'"),
        ("id;label\n1;1,500\n2;3\n3;2\n", "Line 2 of .* may hold a decimal mark or a thousands separator"),
        ('id,label\n1,"a\n2,b\n3,c\n', "Cannot read"),
        ("a,b\n0,1\n1,1\n2,1\n", "say which is the labels"),
        ("0,5\n1,25\n2,0\n", "two columns, or one with decimal commas"),
        ("id\n7\n8\n9\n", "holds 'id': say which is the labels"),
        ("cat\ndog\ncat\ndog\n", "holds 4 labels"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, text, message):
    np.save("all.npy", STACK[:, :3, :])
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        import_arrays("all.npy", "run.zarr", labels="labels.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("y.csv", "id,target\n1,0.5\n2,\n3,-1.5\n"),
        ("y.csv", "id,target\n1,0.5\n2,-100\n3,-1.5\n"),
        ("y.csv", "id;TARGET\n1;0,5\n2;NA\n3;\u22121,5\n"),
        ("y.csv", 'price\n0,5\n""\n-1,5\n'),
        ("y.tsv", "id\ttarget\n1\t0.5\n2\t\n3\t-1.5\n"),
        ("y.txt", "0.5\nnan\n-1.5\n"),
        ("y.json", "[0.5, null, -1.5]"),
    ],
)
def test_an_unknown_target_is_no_target(tmp_path, name, text):
    np.save("epoch_1.npy", [[1.0, 0], [7, 0], [0, 0]])
    (tmp_path / name).write_bytes(text.encode())
    run = import_arrays("epoch_1.npy", "run.zarr", labels=name, weight=np.array([[1.0, 0]]))
    assert run.series("train_loss")[1] == pytest.approx((0.5**2 + 1.5**2) / 2)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("000123 000124 7", None),
        ("12e3 5 6", None),
        ("1 2 3b", None),
        ("9007199254740993 1 2", [9007199254740993, 1, 2]),
        ("1.000e+00 2.000e+00 1.230e+02", [1, 2, 123]),
    ],
)
def test_ids_stay_as_they_are_written(tmp_path, ids, expected):
    np.save("all.npy", STACK[:, :3, :])
    (tmp_path / "rows.csv").write_text("ID,LABEL\n" + "".join(f"{one},1\n" for one in ids.split()))
    run = import_arrays("all.npy", "run.zarr", sample_ids="rows.csv:id", labels="rows.csv:label")
    assert (run.sample_ids().tolist(), run.labels().tolist()) == (expected or ids.split(), [1, 1, 1])


@pytest.mark.parametrize(
    ("labels", "names"),
    [("sea\xa0lion\ncafe\u0301\u200b\nsea lion\xa0", ["café", "sea lion"]), ("02\n01\n02", ["01", "02"])],
)
def test_labels_that_look_like_a_class_name_are_that_class(tmp_path, labels, names):
    np.save("all.npy", STACK[:, :3, :])
    (tmp_path / "labels.txt").write_bytes(labels.encode())
    (tmp_path / "names.txt").write_bytes("\n".join(names).encode())
    run = import_arrays("all.npy", "run.zarr", labels="labels.txt", class_names="names.txt")
    assert (run.labels().tolist(), run.class_names()) == ([1, 0, 1], names)


def test_text_labels_in_any_script_are_kept(tmp_path):
    names = ["猫", "tench, Tinca tinca", "собака"]
    np.save("all.npy", STACK[:, :3, :])
    (tmp_path / "labels.txt").write_text("\n".join(names), "utf-8")
    with h5py.File("labels.h5", "w") as file:
        file["labels"] = names
    for labels in ("labels.txt", "labels.h5", names):
        run = import_arrays("all.npy", "run.zarr", labels=labels, overwrite=True)
        assert [run.class_names()[label] for label in run.labels()] == names


def test_labels_that_are_spelled_alike_are_pointed_out(penult):
    np.save("all.npy", STACK[:, :3, :])
    np.save("labels.npy", ["cat", "Cat.", "dog"])
    assert "The labels 'cat', 'Cat.' are spelled alike" in penult("import", ".", "-o", "run.zarr").err
