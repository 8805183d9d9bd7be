import pytest
import torch
from torch import nn
from torch.nn import functional as F

from penult.capture.probes import perturbed
from penult.store import InputError


@pytest.fixture
def images():
    model = nn.Sequential(nn.Flatten(), nn.Linear(256, 8), nn.ReLU(), nn.Linear(8, 3))
    return model, (torch.randn(600, 1, 16, 16), torch.randint(3, (600,)))


def perturbed_scores(run):
    return {name: run.series(name)[1] for name, info in run.series_info.items() if info.role == "perturbed"}


def test_images_get_a_ladder_of_scores_and_no_more_activations(record, images):
    model, data = images
    run = record(model, {"test": data, "train": data})
    assert len(set(perturbed_scores(run).values())) > 2
    assert list(run.probes) == ["test", "train"]


def test_neither_batch_size_nor_memory_changes_the_scores(record, images, monkeypatch):
    kept = perturbed_scores(record(*images))
    monkeypatch.setattr(perturbed, "_KEPT_BYTES", 0)
    assert perturbed_scores(record(*images, batch_size=37)) == pytest.approx(kept)


def test_where_there_is_no_ladder(record, images, mlp, data):
    model, (x, y) = images
    assert not perturbed_scores(record(model, (x, y), perturb=False))
    assert not perturbed_scores(record(model, {"test": (x, y)}))
    assert not perturbed_scores(record(model, (x, torch.randn(600, 3))))
    assert not perturbed_scores(record(mlp(), data))


def test_a_function_of_ones_own_is_scored_with_the_training_loss_and_spares_the_probe(record, mlp, data):
    model, (x, y) = mlp(), data
    loss = nn.CrossEntropyLoss(label_smoothing=0.2)
    run = record(model, data, perturb={"negated": lambda batch: batch.neg_()}, loss_fn=loss)
    assert perturbed_scores(run) == pytest.approx(
        {
            "perturbed_negated_loss": loss(model(-x), y).item(),
            "perturbed_negated_accuracy": (model(-x).argmax(1) == y).double().mean().item(),
        }
    )
    assert run.series("train_loss")[1] == pytest.approx(F.cross_entropy(model(x), y, label_smoothing=0.2).item())


def test_a_function_that_cannot_be_used_is_refused(record, mlp, data):
    with pytest.raises(InputError, match="a row for each input"):
        record(mlp(), data, perturb=lambda batch: batch[:1])
    with pytest.raises(InputError, match="training probe with labels"):
        record(mlp(), data[0], perturb=torch.neg)
