"""Archives and logs that timm's own saver wrote."""

import argparse

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import create_dataset, create_loader, resolve_data_config
from timm.utils import CheckpointSaver, ModelEmaV3, update_summary
from torch.nn.functional import cross_entropy

from penult.capture import replay
from penult.store import InputError, open_run

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("images") / "val"
    for number, name in enumerate(["n2", "n10", "N3"]):  # sorted otherwise by torchvision
        (root / name).mkdir(parents=True)
        for index in range(2):
            pixels = np.random.default_rng([number, index]).integers(0, 80 * number + 80, (40, 50, 3), np.uint8)
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def train(folder, images, averaged):
    """The steps of timm's training script, which is not part of the package. Returns the losses that it logs."""
    torch.manual_seed(0)
    options = {"num_classes": 3, "img_size": 32, "mean": [0.3], "std": [0.4], "crop_pct": 0.8, "dataset": ""}
    args = argparse.Namespace(model="test_resnet", model_kwargs={"act_layer": "gelu"}, gp="max", **options)
    model = timm.create_model(args.model, num_classes=3, global_pool="max", **args.model_kwargs)
    config = resolve_data_config(vars(args), model=model)
    inputs, labels = next(
        iter(
            create_loader(
                create_dataset("", str(images)),
                batch_size=6,
                use_prefetcher=False,
                num_workers=0,
                persistent_workers=False,
                **config,
            )
        )
    )
    optimizer, ema = torch.optim.SGD(model.parameters(), 0.1), ModelEmaV3(model, 0.5) if averaged else None
    saver = CheckpointSaver(model, optimizer, args, ema, checkpoint_dir=folder, recovery_dir=folder, decreasing=True)
    losses = {}
    for epoch in range(3):
        saver.save_recovery(epoch, 0)
        optimizer.zero_grad()
        (loss := cross_entropy(model.train()(inputs), labels)).backward()
        optimizer.step()
        if ema:
            ema.update(model)
        losses[epoch] = cross_entropy((ema.module if ema else model).eval()(inputs), labels).item()
        update_summary(epoch, {"loss": loss.item()}, {"loss": losses[epoch], "top1": 50.0}, folder / "summary.csv")
        saver.save_checkpoint(epoch, losses[epoch])
    return losses


@pytest.mark.parametrize("averaged", [False, True])
def test_an_archive_needs_only_its_images(penult, folder, out, images, averaged):
    losses = train(folder, images, averaged)
    assert np.abs(np.diff(list(losses.values()))).min() > 1e-4
    done = penult("replay", folder, "--data", images, "-o", out)
    assert (done.code, done.out) == (0, f"Recorded 3 checkpoints (epochs 0 to 2) to {out}.\n")
    run = open_run(out)
    assert run.series("val_loss", "computed").to_dict() == pytest.approx(losses, abs=1e-5)
    assert run.series("eval_loss", "logged").to_dict() == pytest.approx(losses, abs=1e-12)
    assert (run.step_info(0).checkpoint, run.step_info(0).epoch) == ("checkpoint-0.pth.tar", 1)
    assert run.provenance.weights == ("ema" if averaged else "raw")
    assert run.provenance.preprocessing["crop_pct"] == 0.8
    assert {"model": "test_resnet", "model_kwargs.act_layer": "gelu"}.items() <= run.provenance.settings.items()
    assert run.class_names() == ["n2", "N3", "n10"]


def test_an_archive_that_names_no_architecture_needs_a_model(folder, out, images):
    model = timm.create_model("test_resnet", num_classes=3)
    CheckpointSaver(model, torch.optim.SGD(model.parameters()), checkpoint_dir=folder).save_checkpoint(0)
    with pytest.raises(InputError, match="'resnet' is not one of timm's: give --model"):
        replay(folder, out, data=images)
    with pytest.raises(InputError, match="does not guess"):
        replay(folder, out, data=images, model=model)
