"""Trains with Lightning and with the Hugging Face Trainer, replays each in one command, and compares the losses.

    python -m benchmarks.capture.replay_frameworks WORK --cifar DIR

`--cifar` holds train/<class>/ and test/<class>/. Neither training uses Penult, and a finished one is reused.
"""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

from benchmarks.tables import show

MEAN, STD = (0.491, 0.482, 0.447), (0.247, 0.243, 0.262)
DISTILBERT = "distilbert/distilbert-base-uncased"
TOLERANCE = 1e-5


def small_cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 8 * 8, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)]
    return nn.Sequential(*block(3, 16), *block(16, 32), *head)


def train_lightning(cifar: Path, folder: Path) -> None:
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger
    from torchvision import datasets, transforms

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = small_cnn()

        def training_step(self, batch: Any) -> torch.Tensor:
            loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            self.log("train_loss", loss)
            return loss

        def validation_step(self, batch: Any) -> None:
            self.log("val_loss", nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters(), 1e-3)

    lightning.seed_everything(0)
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    train, held_out = (datasets.ImageFolder(cifar / split, prepare) for split in ("train", "test"))
    trainer = lightning.Trainer(
        max_epochs=6,
        logger=CSVLogger(folder),
        callbacks=[ModelCheckpoint(save_top_k=-1, save_last=True)],
        enable_progress_bar=False,
    )
    fifth = Subset(train, range(0, len(train), 5))
    trainer.fit(Classifier(), DataLoader(fifth, 64, shuffle=True), DataLoader(held_out, 256))


def reviews() -> dict[str, list[dict[str, Any]]]:
    """Generated one-line reviews, labelled by their sentiment. A tenth of the labels are wrong, to leave a loss."""
    from transformers import AutoTokenizer

    subjects = ["the film", "this novel", "our dinner", "the hotel room", "her second album", "the final act"]
    hedges = ["", "rather", "on the whole", "from start to finish", "to my surprise"]
    words = [["dull", "clumsy", "dreadful", "tiresome", "bland"], ["superb", "moving", "delightful", "witty", "fresh"]]
    tokenizer, generator = AutoTokenizer.from_pretrained(DISTILBERT), random.Random(0)
    samples = [
        {
            **tokenizer(f"{probe_layer} was {'not ' * negated}{hedge} {word}."),
            "labels": label ^ negated ^ (generator.random() < 0.1),
        }
        for probe_layer, hedge, negated, label in itertools.product(subjects, hedges, (0, 1), (0, 1))
        for word in words[label]
    ]
    generator.shuffle(samples)
    return {"train": samples[:320], "eval": samples[320:]}


def review_loaders() -> dict[str, DataLoader]:
    from transformers import AutoTokenizer, DataCollatorWithPadding

    pad = DataCollatorWithPadding(AutoTokenizer.from_pretrained(DISTILBERT))
    return {name: DataLoader(samples, 32, collate_fn=pad) for name, samples in reviews().items()}  # type: ignore[arg-type]


def train_distilbert(folder: Path) -> None:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

    set_seed(0)
    arguments = TrainingArguments(
        str(folder),
        num_train_epochs=2,
        per_device_train_batch_size=16,
        per_device_eval_batch_size=40,  # divides the evaluation set
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        logging_steps=5,
        report_to="none",
        disable_tqdm=True,
    )
    model, data = AutoModelForSequenceClassification.from_pretrained(DISTILBERT), reviews()
    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    Trainer(
        model, arguments, train_dataset=data["train"], eval_dataset=data["eval"], processing_class=tokenizer
    ).train()


def compare(
    title: str, logged: dict[int, float], series: str, run_path: Path, arguments: list[Any]
) -> dict[str, object]:
    """`logged` comes straight from the framework's file, by completed updates."""
    from penult.store import open_run

    shutil.rmtree(run_path, ignore_errors=True)
    command = ["replay", *map(str, arguments), "--max-samples", "all", "-o", str(run_path)]
    subprocess.run([sys.executable, "-m", "penult.cli", *command], check=True, stdout=sys.stderr)
    run = open_run(run_path)
    table = pd.DataFrame(
        {"framework": logged, "attached": run.series(series, "logged"), "replayed": run.series(series, "computed")}
    )
    difference = (table.replayed - table.framework).abs()
    assert (difference < TOLERANCE).all() and ((table.attached - table.framework).abs() < 1e-12).all(), table
    rows = run.probes[series.removesuffix("_loss")].rows
    return {
        "Training": title,
        "Checkpoints": len(table),
        "Evaluated": f"{rows:,}",
        "Largest difference": difference.max(),
    }


def check_lightning(cifar: Path, work: Path) -> dict[str, object]:
    log = work / "lightning" / "lightning_logs" / "version_0" / "metrics.csv"
    if not log.exists():
        train_lightning(cifar, work / "lightning")
    rows = pd.read_csv(log).dropna(subset="val_loss")
    arguments = [work / "lightning", "--model", f"{__file__}:small_cnn", "--data", f"val={cifar / 'test'}"]
    arguments += ["--resize", "none", "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]
    logged = dict(zip(rows.step + 1, rows.val_loss, strict=True))
    title = "A Lightning CNN on CIFAR-10"
    return compare(title, logged, "val_loss", work / "cnn.zarr", [*arguments, "--classes", "sorted"])


def check_trainer(work: Path) -> dict[str, object]:
    state = work / "trainer" / "checkpoint-40" / "trainer_state.json"
    if not state.exists():
        train_distilbert(work / "trainer")
    history = json.loads(state.read_text())["log_history"]
    logged = {row["step"]: row["eval_loss"] for row in history if "eval_loss" in row}
    arguments = [work / "trainer", "--data", f"{__file__}:review_loaders"]
    return compare("A Trainer fine-tune of DistilBERT", logged, "eval_loss", work / "bert.zarr", arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cifar", type=Path, required=True)
    options = parser.parse_args()
    with redirect_stdout(sys.stderr):  # the frameworks print their progress
        rows = [check_lightning(options.cifar, options.work), check_trainer(options.work)]
    show(rows)


if __name__ == "__main__":
    main()
