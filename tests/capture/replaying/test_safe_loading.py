"""Reading checkpoints as data: against torch.load, and with files that would run code or are damaged."""

import argparse
import collections
import dataclasses
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st

from penult.capture.checkpoints import load_tensors
from penult.capture.checkpoints.errors import CheckpointError
from penult.capture.checkpoints.layouts import read_checkpoint
from penult.capture.checkpoints.tensors import read_values
from penult.capture.checkpoints.torch_files import FileTensor, read_torch_file
from penult.store import InputError
from tests.capture.replaying.archives import Net, assert_holds, replayed, save_epochs, state, trained


class Trap:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@dataclasses.dataclass
class Config:
    rate: float
    output: Path


class Settings(dict):
    pass


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (True, 5), (False, 2), (False, 4)])
def test_tensors_load_from_among_foreign_objects_and_none_runs(folder, out, tmp_path, zipped, protocol):
    for epoch in (1, 2):
        contents = {
            "args": argparse.Namespace(rate=0.1, data=Path("/data")),
            "epoch": np.int64(epoch),
            "best": np.float32(0.5),
            "curve": np.arange(4.0),
            "config": Config(0.1, Path("out")),
            "more": [Settings(a=1), collections.defaultdict(list, a=[1]), collections.deque([1]), {1}, range(3)],
            "trap": Trap(tmp_path / "sprung"),
            "model": state(epoch),
        }
        path = folder / f"{'ab'[epoch - 1]}.pt"
        torch.save(contents, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_holds(replayed(folder, out), [1, 2])
    assert not (tmp_path / "sprung").exists()
    torch.load(path, weights_only=False)
    assert (tmp_path / "sprung").exists()


def test_the_index_of_a_distributed_checkpoint_does_not_run(folder, tmp_path):
    with pytest.warns(UserWarning, match="single process"):
        dcp.save({"model": state(1), "note": Trap(tmp_path / "sprung")}, checkpoint_id=folder)
    index = pickle.loads((folder / ".metadata").read_bytes())
    index.version = Trap(tmp_path / "sprung")
    (folder / ".metadata").write_bytes(pickle.dumps(index))
    torch.testing.assert_close(read_values(read_checkpoint(folder).weights["raw"]), dict(state(1)))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_whole_pickled_model_needs_an_explicit_option(folder, out, tmp_path, wrapped):
    save_epochs(folder, (1, 2), wrap=lambda _, n: {"model": trained(n), "epoch": n} if wrapped else trained(n))
    with pytest.raises(InputError, match=r"whole pickled model.*state_dict\(\).*--allow-pickle"):
        replayed(folder, out)
    assert not out.exists()
    assert_holds(replayed(folder, out, model=None, allow_pickle=True), [1, 2])
    assert_holds(replayed(folder, tmp_path / "built.zarr", allow_pickle=True), [1, 2])


def test_optimiser_state_is_never_read(folder, out, monkeypatch):
    model = Net()
    optimizer = torch.optim.Adam([moments := torch.zeros(1234, requires_grad=True), *model.parameters()])
    moments.sum().backward()
    optimizer.step()
    save_epochs(folder, wrap=lambda weights, n: {"net": weights, "opt": optimizer.state_dict(), "epoch": n})
    torch.save(optimizer.state_dict(), folder / "adam_2.pt")
    shapes, read = [], FileTensor.read
    monkeypatch.setattr(FileTensor, "read", lambda tensor: shapes.append(tensor.shape) or read(tensor))
    assert_holds(replayed(folder, out, task="single-label"), [1, 2, 3])  # or the last would also be read to settle that
    assert (1234,) not in shapes
    assert len(shapes) == 3 * len(model.state_dict())


DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn]
DTYPES += [torch.int64, torch.uint16, torch.uint8, torch.bool]


@given(st.sampled_from(DTYPES), st.lists(st.integers(0, 5), max_size=3), st.booleans(), st.data())
def test_views_of_any_type_read_as_torch_loads_them(tmp_path_factory, dtype, shape, zipped, data):
    tensor = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 9).to(dtype)
    tensor = tensor.permute(data.draw(st.permutations(range(len(shape)))))
    tensor = tensor[tuple(slice(data.draw(st.integers(0, 1)), None, data.draw(st.integers(1, 2))) for _ in shape)]
    path = tmp_path_factory.mktemp("views") / "dump.pt"
    torch.save({"first": torch.ones(3), "view": tensor}, path, _use_new_zipfile_serialization=zipped)
    ours = read_torch_file(path)["view"].read()
    assert ours.dtype == dtype
    assert torch.equal(ours.double(), tensor.double())
    array, key = load_tensors(path)["view"], slice(1, 3) if shape else ...
    np.testing.assert_array_equal(array[key], tensor.double().numpy()[key])
    assert np.asarray(array).dtype == array.dtype


def test_dumps_are_named_by_their_keys(tmp_path):
    rows = torch.arange(12.0).reshape(4, 3)
    contents = {"train": {"acts": rows, "labels": ["a", "b", "é", "a"]}, 3: [rows.bfloat16(), np.asfortranarray(rows)]}
    torch.save(contents | {"trap": Trap(tmp_path / "sprung")}, tmp_path / "dump.pt")
    arrays = load_tensors(tmp_path / "dump.pt")
    assert list(arrays) == ["train/acts", "train/labels", "3/0", "3/1"]
    assert arrays["train/labels"].tolist() == ["a", "b", "é", "a"]
    for name in ("train/acts", "3/0", "3/1"):
        np.testing.assert_array_equal(arrays[name][[3, 0]], rows[[3, 0]])
    with pytest.raises(IndexError):
        arrays["3/0"][4]
    assert not (tmp_path / "sprung").exists()
    torch.save(rows, tmp_path / "bare.pt")
    assert load_tensors(tmp_path / "bare.pt")[""].shape == (4, 3)


def test_endless_nesting_is_refused(tmp_path):
    loop = [torch.ones(1)]
    loop.append(loop)
    torch.save(loop, tmp_path / "loop.pt")
    with pytest.raises(InputError, match="nests over"):
        load_tensors(tmp_path / "loop.pt")


@given(st.booleans(), st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_damaged(tmp_path_factory, zipped, fraction):
    path = tmp_path_factory.mktemp("cut") / "epoch_1.pt"
    torch.save(state(1), path, _use_new_zipfile_serialization=zipped)
    os.truncate(path, int(path.stat().st_size * fraction))
    with pytest.raises(CheckpointError, match=r"epoch_1\.pt"):
        read_checkpoint(path)


def test_a_flipped_bit_in_the_weights_is_damage(folder, out):
    path = save_epochs(folder, (1,)) / "epoch_1.pt"
    content = bytearray(path.read_bytes())
    content[content.index(state(1)["head.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="does not match its checksum"):
        replayed(folder, out)


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("global_step5/zero_pp_rank_0_mp_rank_00_optim_states.pt", "DeepSpeed ZeRO.*zero_to_fp32"),
        ("iter_0000100/mp_rank_00/model_optim_rng.pt", "Megatron"),
        ("step_5/__0_0.distcp", "without its .metadata"),
        ("ckpt-3.data-00000-of-00001", "TensorFlow.*penult import"),
        ("epoch_1.keras", "Keras.*penult import"),
        ("100/_CHECKPOINT_METADATA", "Orbax"),
        ("epoch_1.onnx", "ONNX"),
    ],
)
def test_other_layouts_are_refused_by_name(folder, out, name, named):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(b"content")
    with pytest.raises(InputError, match=named):
        replayed(folder, out)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_files_that_only_look_like_checkpoints_are_refused_by_name(folder):
    torch.jit.script(torch.nn.Linear(2, 2)).save(folder / "script.pt")
    (folder / "pickle.pt").write_bytes(pickle.dumps(state(1)))
    (folder / "pointer.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    with zipfile.ZipFile(folder / "other.pt", "w") as archive:
        archive.writestr("a/b", "c")
    for name, named in {"script": "TorchScript", "pickle": "plain pickle", "pointer": "LFS", "other": "zip"}.items():
        with pytest.raises(CheckpointError, match=named):
            read_checkpoint(folder / f"{name}.pt")


def test_another_default_device_does_not_make_a_checkpoint_look_damaged(folder, out):
    """The meta device stands in for a GPU."""
    model, saved = Net(), save_epochs(folder)
    with torch.device("meta"):
        run = replayed(saved, out, model=model)
        bias = load_tensors(saved / "epoch_1.pt")["head.bias"][:]
    assert_holds(run, (1, 2, 3))
    assert bias.tolist() == state(1)["head.bias"].tolist()
