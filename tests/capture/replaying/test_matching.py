"""Wrapper dictionaries, key prefixes, averaged weights and strictness."""

import json

import accelerate
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file, save_model
from torch import nn
from torch.nn.utils import parametrizations

from penult.capture import replay
from penult.capture.checkpoints.layouts import read_checkpoint
from penult.capture.checkpoints.matching import Mismatch, load_strictly
from penult.store import ConflictError, InputError, open_run
from tests.capture.replaying.archives import Net, assert_holds, load, replayed, save_epochs, state, trained


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights, n: {"state_dict": weights, "best_acc1": torch.tensor(0.5), "arch": "net", "epoch": n},
        lambda weights, n: {"model_state_dict": weights, "loss": torch.ones(3), "rng_state": torch.get_rng_state()},
        lambda weights, n: {"state": {"network": weights}, "criterion": {}, "meta": {"epoch": n}},
        lambda weights, n: {"model": weights, "criterion": {"weight": torch.ones(3)}},
        lambda weights, n: {"whatever": weights},
        lambda weights, n: (weights, n),
        lambda weights, n: weights | {"epoch": torch.tensor(n)},
        lambda weights, n: {"body": trained(n).body.state_dict(), "head": trained(n).head.state_dict()},
        lambda weights, n: prefixed("net.", weights) | {"criterion.weight": torch.ones(3)},
    ],
)
def test_the_usual_wrappers(folder, out, wrap):
    assert_holds(replayed(save_epochs(folder, (1, 2), wrap=wrap), out), [1, 2])


WRAPPERS = st.lists(st.sampled_from(["module.", "model.", "_orig_mod."]), max_size=3).map("".join)


@given(WRAPPERS, WRAPPERS)
def test_wrapper_names_stacked_or_in_mid_key(start, middle):
    model = Net()
    load_strictly(model, {start + key.replace("body.", f"body.{middle}"): value for key, value in state(2).items()})
    torch.testing.assert_close(model.state_dict(), state(2))


def test_the_model_may_be_the_wrapped_one():
    model = nn.ModuleDict({"model": nn.DataParallel(Net())})
    load_strictly(model, state(2))
    torch.testing.assert_close(model["model"].module.state_dict(), state(2))


def test_a_module_that_is_really_called_model_keeps_its_place():
    model = nn.ModuleDict({"model": nn.ModuleDict({"fc": nn.Linear(2, 2)}), "fc": nn.Linear(2, 2)})
    weights = {key: torch.randn_like(value) for key, value in model.state_dict().items()}
    load_strictly(model, prefixed("module.", weights))
    torch.testing.assert_close(dict(model.state_dict()), weights)


@given(st.data())
def test_a_missing_extra_or_misshapen_tensor_changes_nothing(data):
    weights = prefixed("module.", state(2))
    key = data.draw(st.sampled_from([key for key in weights if "num_batches" not in key]))
    fault = data.draw(st.sampled_from(["missing", "extra", "misshapen"]))
    if fault == "missing":
        del weights[key]
    else:
        weights[key + "_more" * (fault == "extra")] = torch.ones(7)
    model = trained(1)
    with pytest.raises(Mismatch, match=key.removeprefix("module.")):
        load_strictly(model, weights)
    torch.testing.assert_close(model.state_dict(), state(1))


def test_a_wrong_model_gives_one_error_and_no_run(folder, out):
    with pytest.raises(InputError, match=r"^Cannot use \S+epoch_1.pt, as its body.0.weight has shape \(16, 6\)[^/]+$"):
        replayed(save_epochs(folder), out, model=lambda: Net(8))
    assert not out.exists()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("order", [1, -1])
def test_either_spelling_of_weight_norm(order):
    saved, model = [norm(nn.Linear(3, 3)) for norm in (nn.utils.weight_norm, parametrizations.weight_norm)][::order]
    load_strictly(model, saved.state_dict())
    torch.testing.assert_close(model(torch.eye(3)), saved(torch.eye(3)))


def test_tied_weights(tmp_path):
    def tied():
        model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5))
        model[1].weight = model[0].weight
        return model

    saved, model = tied(), tied()
    save_model(saved, tmp_path / "tied.safetensors")
    load_strictly(model, read_checkpoint(tmp_path / "tied.safetensors").weights["raw"])
    torch.testing.assert_close(model.state_dict(), saved.state_dict())
    with pytest.raises(Mismatch, match="ties"):
        load_strictly(model, saved.state_dict() | {"1.weight": torch.zeros(5, 4)})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights, n: {"model": weights, "model_ema": prefixed("module.", state(n + 5))},
        lambda weights, n: {"ema": {"decay": 0.9, "shadow": state(n + 5)}, "state_dict": weights},
        lambda weights, n: {"model": weights, "swa_model": {"n_averaged": torch.tensor(2), **state(n + 5)}},
        lambda weights, n: prefixed("net.", weights) | prefixed("ema.module.", state(n + 5)),
    ],
)
def test_raw_or_averaged_weights_are_a_stated_choice(folder, out, tmp_path, notes, wrap):
    save_epochs(folder, (1, 2), wrap=wrap)
    raw, averaged = replayed(folder, out), replayed(folder, tmp_path / "ema.zarr", weights="ema")
    assert "Using the raw weights" in notes.text
    assert (raw.provenance.weights, averaged.provenance.weights) == ("raw", "ema")
    assert_holds(raw, [1, 2])
    save_epochs(folder, (3,), wrap=wrap)
    assert_holds(replayed(folder, tmp_path / "ema.zarr"), {1: 6, 2: 7, 3: 8})
    with pytest.raises(ConflictError, match="holds the raw weights, not the ema"):
        replayed(folder, out, weights="ema")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights, n: {"teacher": state(12), "student": weights},
        lambda weights, n: prefixed("teacher.", state(12)) | prefixed("student.", weights),
    ],
)
def test_two_networks_in_one_checkpoint_need_a_choice(folder, out, wrap):
    save_epochs(folder, (1, 2), wrap=wrap)
    with pytest.raises(InputError, match=r"--weights \(teacher, student\)"):
        replayed(folder, out)
    with pytest.raises(InputError, match="no 'ema' weights"):
        replayed(folder, out, weights="ema")
    assert_holds(replayed(folder, out, weights="student"), [1, 2])


def test_keys_are_renamed_by_the_users_function(folder, out):
    def renamed(weights, old="fc.", new="head."):
        return {key.replace(old, new): value for key, value in weights.items()}

    save_epochs(folder, wrap=lambda weights, n: renamed(weights, "head.", "fc."))
    with pytest.raises(InputError, match=r"lacks the model's 'head\.weight.*--convert"):
        replayed(folder, out)
    assert_holds(replayed(folder, out, convert=renamed), [1, 2, 3])


def test_safetensors_files_and_shards(folder, out, tmp_path):
    save_file(state(1), folder / "a.safetensors", {"step": "100"})
    save_file(state(2), folder / "step-200.safetensors")
    (sharded := folder / "step-300").mkdir()
    places = {key: f"model-0000{1 + ('head' in key)}-of-00002.safetensors" for key in state(3)}
    for name in set(places.values()):
        save_file({key: value for key, value in state(3).items() if places[key] == name}, sharded / name)
    (sharded / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    run = replayed(folder, out)
    assert run.step_unit == "update"
    assert_holds(run, {100: 1, 200: 2, 300: 3})
    (sharded / name).unlink()
    with pytest.raises(InputError, match=f"shard {name} is missing"):
        replayed(folder, tmp_path / "again.zarr")


def test_files_that_name_the_same_weights_differently(folder, out):
    save_epochs(folder, (1, 2), wrap=lambda weights, n: {"ema": weights, "epoch": n})
    torch.save({"model": state(1)}, folder / "best.pt")
    torch.save({"model": state(3), "epoch": 3}, folder / "last.pt")
    with pytest.raises(InputError, match="--weights ema,model"):
        replayed(folder, out)
    done = replay(folder, out, model=Net, data=load, weights="ema,model", overwrite=True)
    assert not done.unplaced
    assert_holds(open_run(out), [1, 2, 3])


def test_a_model_with_offloaded_layers_is_refused(folder, out):
    def offloaded():
        model = Net()
        accelerate.cpu_offload(model.body, "cpu")
        return model

    with pytest.raises(InputError, match=r"body\.0\.weight is offloaded"):
        replayed(save_epochs(folder), out, model=offloaded)


def test_the_callers_own_model_keeps_its_weights(folder, out):
    model = trained(12)
    assert_holds(replayed(save_epochs(folder), out, model=model), [1, 2, 3])
    torch.testing.assert_close(model.state_dict(), state(12))
