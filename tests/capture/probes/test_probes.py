from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils import data as D

from penult.capture import Recorder
from penult.capture.probes import held as probes
from penult.store import ConflictError, InputError, StorageError, open_run


class Stream(D.IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


FORMS = {
    "arrays": lambda x, y: (x.double().numpy(), y.int().numpy()),
    "list of arrays": lambda x, y: [x, y],
    "pandas": lambda x, y: (pd.DataFrame(x.numpy()), pd.Series(y.numpy(), index=range(96, 0, -1))),
    "columns": lambda x, y: {"x": x, "y": y},
    "data set": D.TensorDataset,
    "samples": lambda x, y: list(zip(x.numpy(), y.tolist(), strict=True)),
    "with indices": lambda x, y: D.TensorDataset(x, y, torch.arange(96)),
    "dicts": lambda x, y: [{"image": a, "label": b, "idx": 7, "path": "a.png"} for a, b in zip(x, y, strict=True)],
    "dicts of lists": lambda x, y: [{"x": a, "y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)],
    "stream": Stream,
    "stream loader": lambda x, y: D.DataLoader(Stream(x, y), 10),
    "batches": lambda x, y: zip(x.split(40), y.split(40), strict=True),
    "list of batches": lambda x, y: list(D.DataLoader(D.TensorDataset(x, y), 32)),
    "loader of batches": lambda x, y: D.DataLoader(list(zip(x.split(40), y.split(40), strict=True)), None),
    "shuffled": lambda x, y: D.DataLoader(D.TensorDataset(x, y), 10, shuffle=True, drop_last=True),
    "weighted": lambda x, y: D.DataLoader(D.TensorDataset(x, y), sampler=D.WeightedRandomSampler(y + 1, 20)),
    "distributed": lambda x, y: D.DataLoader(s := D.TensorDataset(x, y), 8, sampler=D.DistributedSampler(s, 5, 3)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_each_row_once_and_in_order(record, mlp, data, form):
    model, (x, y) = mlp(), data
    run = record(model, FORMS[form](x, y))
    assert_allclose(run.activations(1)[:], model[:4](x).detach(), atol=1e-6)
    assert_array_equal(run.labels(), y)


def test_arrays_on_disk_are_read_by_row(tmp_path, record, mlp, data):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = data
        run = record(mlp(), (file["x"], file["y"]), max_samples=20)
    assert run.activations(1).digest == record(mlp(), data, max_samples=20).activations(1).digest


def test_a_probe_is_a_seeded_choice_with_its_sample_ids(record, mlp, data):
    model, (x, y) = mlp(), data
    runs = [
        record(model, D.Subset(D.TensorDataset(x, y), range(90, 10, -1)), max_samples=20, seed=s) for s in (0, 0, 1)
    ]
    ids = [run.sample_ids().tolist() for run in runs]
    assert ids[0] == ids[1] != ids[2]
    assert len(set(ids[2])) == 20
    assert_allclose(runs[2].activations(1)[:], model[:4](x[ids[2]]).detach(), atol=1e-6)
    many = torch.randn(5001, 12)
    assert [record(model, many, **o).probes["train"].rows for o in ({}, {"max_samples": None})] == [5000, 5001]


def test_loaders_that_split_one_data_set_by_their_samplers_stay_apart(record, mlp, data):
    dataset, generator = D.TensorDataset(*data), torch.Generator()
    state = generator.get_state()
    loaders = {
        "train": D.DataLoader(dataset, 8, sampler=D.SubsetRandomSampler(range(70), generator)),
        "val": D.DataLoader(dataset, batch_sampler=[[95, 80], [71]]),
    }
    run = record(mlp(), loaders)
    assert run.sample_ids("train").tolist() == list(range(70))
    assert run.sample_ids("val").tolist() == [71, 80, 95]
    assert torch.equal(generator.get_state(), state)


def test_an_augmenting_loader_gives_the_same_inputs_at_every_step_and_after_a_restart(run_path, mlp, data):
    class Jittered(D.TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + torch.randn(12) + np.random.rand() + self.own.random(), y

    model = mlp()
    for steps in ((1, 2), (3,)):
        dataset = Jittered(*data)
        dataset.own = np.random.default_rng()
        torch.manual_seed(steps[0])
        with Recorder(model, run_path, D.DataLoader(dataset, steps[0], shuffle=True), max_samples=50) as recorder:
            for step in steps:
                recorder.capture(step)
    run = open_run(run_path)
    assert len({run.activations(step).digest for step in (1, 2, 3)}) == 1
    with pytest.raises(ConflictError, match="different inputs"):
        Recorder(model, run_path, data, max_samples=50)
    assert open_run(run_path).digest == run.digest


def test_later_changes_to_the_data_do_not_reach_the_probe(run_path, mlp, data):
    with Recorder(mlp(), run_path, data) as recorder:
        first = recorder.capture(1)
        data[0].zero_()
        assert recorder.capture(2) == first


def test_a_probe_beyond_the_memory_limit_goes_to_disk(record, mlp, monkeypatch):
    dataset = list(zip(torch.randn(4000, 12), torch.randint(3, (4000,)), strict=True))
    in_memory = record(mlp(), dataset)
    monkeypatch.setattr(probes, "MEMORY_BYTES", 0)
    monkeypatch.setattr(probes, "_JOINED_BYTES", 2**17)
    held = probes.HeldProbe("train", dataset, None, 0)
    assert not any(chunk.batch[0].untyped_storage().resizable() for chunk in held.chunks())  # mapped from the file
    on_disk = record(mlp(), dataset)
    assert on_disk.probes["train"].fingerprint == in_memory.probes["train"].fingerprint
    assert_allclose(on_disk.activations(1)[:], in_memory.activations(1)[:], atol=1e-6)


def test_an_image_folder_gives_class_names_and_relative_ids(tmp_path, record):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    for name in ("cat/1.png", "cat/2.png", "dög/1.png"):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(tmp_path / "images" / name)
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 2))
    run = record(model, ImageFolder(tmp_path / "images", ToTensor()))
    assert run.class_names() == ["cat", "dög"]
    assert run.sample_ids().tolist() == ["cat/1.png", "cat/2.png", "dög/1.png"]
    with pytest.raises(InputError, match=r"Probe 'train' cannot be read.*ToTensor"):
        record(model, ImageFolder(tmp_path / "images"))


class TwoInputs(nn.Linear):
    def forward(self, left, right):
        return super().forward(left - 2 * right)


class WholeBatch(nn.Linear):
    def forward(self, batch):
        return super().forward(batch["left"] - 2 * batch["right"])


@pytest.mark.parametrize(
    ("kind", "form", "options"),
    [
        (TwoInputs, lambda a, b, y: (a, b, y), {}),
        (TwoInputs, lambda a, b, y: [((p, q), r) for p, q, r in zip(a, b, y, strict=True)], {}),
        (TwoInputs, lambda a, b, y: {"right": b, "left": a, "labels": y}, {}),
        (WholeBatch, lambda a, b, y: {"right": b, "left": a, "labels": y}, {}),
        (nn.Linear, lambda a, b, y: (a, b, y), {"forward": lambda model, batch: model(batch[0] - 2 * batch[1])}),
    ],
)
def test_models_with_several_inputs(record, data, kind, form, options):
    model, (x, y), other = kind(12, 3), data, torch.randn(96, 12)
    run = record(model, form(x, other, y), **options)
    expected = F.cross_entropy(F.linear(x - 2 * other, model.weight, model.bias), y).item()
    assert run.series("train_loss")[1] == pytest.approx(expected)


def test_batches_that_cannot_be_cut_by_row_go_in_as_collated(record):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.EmbeddingBag(9, 4), nn.Linear(4, 2)

        def forward(self, words, offsets):
            return self.head(self.embed(words, offsets))

    def collate(texts):
        return torch.cat(texts), torch.tensor([0, *map(len, texts[:-1])]).cumsum(0), torch.ones(len(texts)).long()

    model, texts = Bag(), [torch.randint(9, (2 + index % 3,)) for index in range(70)]
    run = record(model, D.DataLoader(texts, 16, collate_fn=collate))
    assert_allclose(run.activations(1)[:], model.embed(*collate(texts)[:2]).detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "no probe"),
        ([], "no samples"),
        ("data/train", "must be a Dataset"),
        (None, "must be a Dataset"),
        ((torch.zeros(4, 12), torch.zeros(3)), r"\[3, 4\] rows"),
        ([(torch.zeros(n), 0) for n in (11, 12, 13)], "differ in shape"),
        ((torch.zeros(4, 12), torch.tensor([1, 2, 3, 1])), "Probe 'train': The label 3 is not a class"),
        ((torch.zeros(4, 12), 3), "must be arrays"),
        ((D.TensorDataset(torch.zeros(4, 12)),) * 2, "need names"),
    ],
)
def test_unusable_data_is_explained(record, mlp, given, message):
    with pytest.raises(InputError, match=message):
        record(mlp(), given)


def test_score_all_refuses_at_once_data_that_the_disk_cannot_hold(record, mlp, data, monkeypatch):
    monkeypatch.setattr(probes, "MEMORY_BYTES", 0)
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=2000))
    with pytest.raises(StorageError, match=r"score_all holds all the data.*TMPDIR"):
        record(mlp(), data, max_samples=10, score_all=True)
