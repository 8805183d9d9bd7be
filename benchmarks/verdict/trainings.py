"""The list of trainings. Whole data sets are set aside for the final check."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

DESIGN = {
    "tables": ("letter", "spam", "vehicle", "sonar", "wine", "cells", "credit", "teacher"),
    "regression": ("diabetes", "diamonds", "wage"),
    "text": ("trec", "pros-cons", "alice", "persuasion"),
    "images": ("fashion", "digits"),
}
FINAL = {
    "tables": ("satellite", "vowel", "ionosphere", "shuttle", "cancer", "churn"),
    "regression": ("concrete", "boston"),
    "text": ("polarity", "thursday"),
    "images": ("cifar",),
}
KINDS = {data: kind for part in (DESIGN, FINAL) for kind, names in part.items() for data in names}
BOOKS = {"alice": "carroll-alice", "persuasion": "austen-persuasion", "thursday": "chesterton-thursday"}
PRETRAINED = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet": "timm/resnet18.a1_in1k",
    "gpt2": "distilbert/distilgpt2",
}


@dataclass(frozen=True)
class Training:
    name: str
    data: str
    model: str  # mlp, cnn, bag, textcnn, transformer, gru, or a key of PRETRAINED
    rows: int  # passages, for a book
    optimizer: str
    rate: float
    epochs: int = 30
    every: int = 1  # epochs between checkpoints
    widths: tuple[int, ...] = (256, 128)
    batch: int = 64
    dropout: float = 0.0
    batch_norm: bool = False
    weight_decay: float = 0.0
    shift: int = 0  # augmentation: random shifts of up to so many pixels
    mirror: bool = False  # augmentation: random mirror images
    smoothing: float = 0.0
    mixup: float = 0.0  # the parameter of the beta distribution
    noise: float = 0.0  # the share of training labels drawn again
    similar: bool = False  # those labels move to the nearest class, not to a random one
    noise_in: tuple[str, ...] = ("train",)
    schedule: str = "constant"  # or cosine, linear, steps, cycle
    init: float | None = None  # the deviation of truncated normal weights
    validation_rows: int = 500
    test_rows: int = 3000
    step_zero: bool = False  # the untrained network is recorded too
    rows_of: str | None = None  # trainings that give the same word here draw the same rows

    @property
    def seed(self) -> int:
        return zlib.crc32(self.name.encode())

    @property
    def steps(self) -> list[int]:
        return list(range(0 if self.step_zero else self.every, self.epochs + 1, self.every))

    @property
    def final(self) -> bool:
        return self.data in FINAL[KINDS[self.data]]

    @property
    def kind(self) -> str:
        return "fine-tunes" if self.model in PRETRAINED else KINDS[self.data]


T = Training
PAPER: dict[str, Any] = {"widths": (400, 200, 100), "batch": 128, "init": 0.1}
SMALL: dict[str, Any] = {"widths": (12, 24, 96)}  # a CNN's two convolutions and its hidden layer
EVERYWHERE = ("train", "validation", "test")

# The 31 trainings on which the first rule was designed and checked.
FIRST_IMAGES = [
    replace(each, noise_in=("train", "validation"), validation_rows=250, test_rows=5000)
    for each in (
        T("fashion-mlp-paper", "fashion", "mlp", 55000, "sgd", 0.01, 100, 2, **PAPER),
        T("fashion-mlp-adam", "fashion", "mlp", 20000, "adam", 1e-3, 36, batch=128),
        T("fashion-mlp-little", "fashion", "mlp", 1000, "sgd", 0.01, 120, 3),
        T("fashion-mlp-dropout", "fashion", "mlp", 8000, "adam", 1e-3, 80, 2, batch=128, dropout=0.3),
        T("fashion-mlp-noisy-sgd", "fashion", "mlp", 8000, "sgd", 0.02, 60, 2, noise=0.1),
        T("fashion-mlp-noisy-adam", "fashion", "mlp", 6000, "adam", 1e-3, 60, 2, batch=128, noise=0.3),
        T("fashion-mlp-batchnorm", "fashion", "mlp", 10000, "sgd", 0.003, batch=128, batch_norm=True),
        T("fashion-mlp-decay", "fashion", "mlp", 10000, "sgd", 0.02, 60, 2, weight_decay=5e-4, schedule="cosine"),
        T("fashion-mlp-shifts", "fashion", "mlp", 3000, "adam", 1e-3, 150, 5, batch=128, shift=1),
        T("fashion-mlp-slow", "fashion", "mlp", 20000, "sgd", 0.002, widths=(64, 32), batch=128),
        T("fashion-cnn-sgd", "fashion", "cnn", 4000, "sgd", 0.02, **SMALL),
        T("fashion-cnn-adam", "fashion", "cnn", 5000, "adam", 2e-3, **SMALL),
        T("fashion-cnn-batchnorm", "fashion", "cnn", 3000, "sgd", 0.005, batch_norm=True, **SMALL),
        T("fashion-cnn-shifts", "fashion", "cnn", 4000, "adam", 1e-3, shift=2, mirror=True, **SMALL),
        T("fashion-cnn-noisy", "fashion", "cnn", 4000, "adam", 2e-3, noise=0.2, **SMALL),
        T("cifar-mlp-sgd", "cifar", "mlp", 8000, "sgd", 0.005, widths=(128, 128), batch=128),
        T("cifar-mlp-adam", "cifar", "mlp", 6000, "adam", 3e-4, widths=(128, 64), batch=128, dropout=0.2),
        T("cifar-cnn-sgd", "cifar", "cnn", 8000, "sgd", 0.01, **SMALL),
        T("cifar-cnn-adam-dropout", "cifar", "cnn", 6000, "adam", 2e-3, 36, dropout=0.3, **SMALL),
        T("cifar-cnn-batchnorm", "cifar", "cnn", 5000, "adam", 3e-4, batch_norm=True, **SMALL),
        T("cifar-cnn-shifts", "cifar", "cnn", 2000, "adam", 2e-3, 120, 4, shift=4, mirror=True, **SMALL),
        T("cifar-cnn-decay", "cifar", "cnn", 5000, "sgd", 0.02, weight_decay=2e-3, schedule="cosine", **SMALL),
        T("cifar-cnn-little", "cifar", "cnn", 1500, "adam", 1e-3, 60, 2, **SMALL),
        T("cifar-cnn-short", "cifar", "cnn", 8000, "sgd", 0.004, 20, shift=2, mirror=True, **SMALL),
        T("digits-mlp-adam", "digits", "mlp", 300, "adam", 2e-3, 200, 5, batch=32),
        T("digits-mlp-sgd", "digits", "mlp", 150, "sgd", 0.05, 200, 5, batch=32),
        T("digits-mlp-noisy", "digits", "mlp", 800, "adam", 1e-3, 80, 2, batch=32, noise=0.2),
        T("digits-mlp-decay", "digits", "mlp", 800, "sgd", 0.01, 80, 2, batch=32, weight_decay=3e-3),
        T("digits-cnn-noisy", "digits", "cnn", 600, "sgd", 0.03, 120, 3, batch=32, noise=0.15, **SMALL),
        T("digits-cnn-adam", "digits", "cnn", 250, "adam", 3e-3, 160, 4, batch=32, **SMALL),
        T("digits-mlp-few-wrong", "digits", "mlp", 900, "sgd", 0.02, 80, 2, batch=32, noise=0.1),
    )
]

# Recipes for tables. `updates` is about how many updates the training makes, and `kept` how many steps it records.
TABLE_RECIPES: dict[str, dict[str, Any]] = {
    "adam": {"updates": 2000, "kept": 40},
    "noisy": {"updates": 2500, "kept": 30, "noise": 0.2},
    "sgd": {"updates": 2500, "kept": 30, "optimizer": "sgd", "rate": 0.02, "step_zero": True},
    "slow": {"updates": 600, "kept": 20, "rate": 2e-4, "widths": (64, 32)},
    "similar": {"updates": 2500, "kept": 25, "noise": 0.15, "similar": True, "widths": (128, 128, 64)},
    "dropout": {"updates": 2500, "kept": 30, "dropout": 0.3, "rate": 2e-3},
    "short": {"updates": 900, "kept": 6},
    "all-noisy": {"updates": 2000, "kept": 30, "noise": 0.3, "noise_in": EVERYWHERE, "step_zero": True},
    "batchnorm": {"updates": 1500, "kept": 25, "batch_norm": True, "widths": (128, 128, 64), "rate": 5e-4},
    "decay": {
        "updates": 2000,
        "kept": 20,
        "optimizer": "sgd",
        "rate": 0.03,
        "weight_decay": 2e-3,
        "schedule": "cosine",
    },
    "few-wrong": {"updates": 2000, "kept": 10, "noise": 0.05, "optimizer": "adamw", "weight_decay": 0.05},
    "smoothing": {"updates": 1500, "kept": 20, "smoothing": 0.1, "schedule": "linear"},
}
REGRESSION_RECIPES = ("adam", "sgd", "slow", "dropout", "short", "batchnorm", "decay")
TABLE_ROWS = {
    "letter": 3000, "spam": 1500, "vehicle": 400, "sonar": 100, "wine": 70, "cells": 800, "credit": 1500,
    "teacher": 2000, "satellite": 2000, "vowel": 400, "ionosphere": 150, "shuttle": 3000, "cancer": 200, "churn": 1500,
    "diabetes": 200, "diamonds": 1000, "wage": 800, "concrete": 400, "boston": 220,
}  # fmt: skip


def _on_table(data: str, recipe: str) -> Training:
    options = {"optimizer": "adam", "rate": 1e-3} | TABLE_RECIPES[recipe]
    rows, kept = TABLE_ROWS[data], options.pop("kept")
    batch = 64 if rows > 500 else 32
    # A small table is memorised in fewer updates.
    updates = options.pop("updates") * min(1.0, (rows / 1000) ** 0.7)
    every = max(1, round(updates / -(-rows // batch) / kept))
    if KINDS[data] == "regression" and options["optimizer"] == "sgd":
        options["rate"] /= 3
    return T(f"{data}-{recipe}", data, "mlp", rows, epochs=every * kept, every=every, batch=batch, **options)


def _dealt(names: tuple[str, ...], recipes: tuple[str, ...], each: int) -> list[Training]:
    """So many recipes for each data set, dealt in turn."""
    return [
        _on_table(data, recipes[(number * each + turn) % len(recipes)])
        for number, data in enumerate(names)
        for turn in range(each)
    ]


TABLES = [
    *_dealt(DESIGN["tables"], tuple(TABLE_RECIPES), 7),
    *_dealt(DESIGN["regression"], REGRESSION_RECIPES, 4),
    *_dealt(FINAL["tables"], tuple(TABLE_RECIPES), 4),
    *_dealt(FINAL["regression"], REGRESSION_RECIPES, 3),
]


def _on_text(data: str) -> list[Training]:
    text: dict[str, Any] = {"widths": (64, 64), "test_rows": 2000}
    return [
        T(f"{data}-bag", data, "bag", 3000, "adam", 2e-3, 25, **text),
        T(f"{data}-bag-noisy", data, "bag", 3000, "adam", 1e-3, 30, noise=0.2, step_zero=True, **text),
        T(f"{data}-bag-slow", data, "bag", 3000, "adam", 3e-4, 10, **text),
        T(f"{data}-cnn", data, "textcnn", 3000, "adam", 1e-3, 20, dropout=0.3, **text),
        T(f"{data}-cnn-similar", data, "textcnn", 2500, "adam", 5e-4, 20, noise=0.1, similar=True, **text),
        T(f"{data}-gru", data, "gru", 2500, "adam", 2e-3, 8, batch=32, **text),
        T(f"{data}-transformer", data, "transformer", 2500, "adamw", 1e-3, 15, noise=0.1, noise_in=EVERYWHERE, **text),
    ]


def _on_book(data: str) -> list[Training]:
    book: dict[str, Any] = {"widths": (96, 96), "batch": 16, "validation_rows": 60, "test_rows": 200}
    return [
        T(f"{data}-gru", data, "gru", 400, "adam", 3e-3, 16, **book),
        T(f"{data}-transformer", data, "transformer", 600, "adamw", 2e-3, 10, schedule="cosine", **book),
        T(f"{data}-gru-dropout", data, "gru", 700, "adam", 4e-3, 24, 2, dropout=0.3, step_zero=True, **book),
        # Enough text that the network does not overfit it, or only late.
        *[T(f"{data}-long", data, "transformer", 2000, "adamw", 1e-3, 6, **book)] * (data != "alice"),
    ]


TEXT = [
    *(each for data in ("trec", "pros-cons", "polarity") for each in _on_text(data)),
    *(each for data in BOOKS for each in _on_book(data)),
]


def _on_images(data: str, rows: int) -> list[Training]:
    cnn: dict[str, Any] = {"test_rows": 2000, **SMALL}
    moved: dict[str, Any] = {"shift": 1, "mirror": data != "digits"}
    every = 3 if data == "digits" else 1
    return [
        replace(each, epochs=each.epochs * every, every=each.every * every)
        for each in (
            T(f"{data}-smoothing", data, "cnn", rows, "adam", 2e-3, 30, 2, smoothing=0.1, schedule="cosine", **cnn),
            T(f"{data}-mixup", data, "cnn", rows, "adam", 2e-3, 40, 4, mixup=0.4, schedule="cosine", **cnn),
            T(
                f"{data}-cycle",
                data,
                "cnn",
                rows,
                "sgd",
                0.05,
                24,
                3,
                batch_norm=True,
                schedule="cycle",
                **moved,
                **cnn,
            ),
            T(f"{data}-steps", data, "cnn", rows, "sgd", 0.03, 36, 2, noise=0.2, similar=True, schedule="steps", **cnn),
            T(f"{data}-mixup-noisy", data, "mlp", rows, "adam", 1e-3, 60, 3, mixup=0.2, noise=0.2, step_zero=True),
        )
    ]


IMAGES = [*_on_images("digits", 600), *_on_images("fashion", 2500), *_on_images("cifar", 2500)]

TUNE: dict[str, Any] = {"batch": 32, "validation_rows": 150, "test_rows": 600}
GPT: dict[str, Any] = {"batch": 12, "validation_rows": 20, "test_rows": 100}
FINE_TUNES = [
    T("trec-minilm", "trec", "minilm", 600, "adamw", 2e-4, 8, schedule="linear", **TUNE),
    T("fashion-resnet", "fashion", "resnet", 600, "adamw", 1e-3, 8, schedule="cosine", mirror=True, **TUNE),
    T("pros-cons-minilm-noisy", "pros-cons", "minilm", 500, "adamw", 1e-4, 8, noise=0.2, **TUNE),
    T("alice-gpt2", "alice", "gpt2", 120, "adamw", 1e-4, 6, schedule="linear", **GPT),
    T("trec-minilm-similar", "trec", "minilm", 600, "adamw", 1e-4, 10, noise=0.15, similar=True, **TUNE),
    T("fashion-resnet-noisy", "fashion", "resnet", 600, "adamw", 5e-4, 10, noise=0.2, step_zero=True, **TUNE),
    T("pros-cons-minilm", "pros-cons", "minilm", 500, "adamw", 5e-5, 5, schedule="linear", step_zero=True, **TUNE),
    T("persuasion-gpt2", "persuasion", "gpt2", 72, "adamw", 2e-4, 6, **GPT),
    T("polarity-minilm", "polarity", "minilm", 600, "adamw", 5e-5, 8, schedule="linear", **TUNE),
    T("cifar-resnet", "cifar", "resnet", 700, "adamw", 1e-3, 8, schedule="cosine", mirror=True, **TUNE),
    T("thursday-gpt2", "thursday", "gpt2", 120, "adamw", 1e-4, 6, schedule="linear", **GPT),
    T("polarity-minilm-noisy", "polarity", "minilm", 500, "adamw", 5e-5, 6, noise=0.15, step_zero=True, **TUNE),
    T("cifar-resnet-noisy", "cifar", "resnet", 700, "adamw", 5e-4, 10, noise=0.2, **TUNE),
]

TRAININGS = [*TABLES, *TEXT, *IMAGES, *FINE_TUNES, *FIRST_IMAGES]

# One network on one set of rows, as in a search for hyperparameters.
SWEEP = [
    T(f"sweep-{rate}-{decay}-{dropout}", "fashion", "mlp", 3000, "adam", rate, 45, 3, (128, 64), 128, dropout,
      weight_decay=decay, validation_rows=250, rows_of="sweep")
    for rate in (1e-4, 1e-3, 1e-2)
    for decay in (0.0, 3e-3)
    for dropout in (0.0, 0.4)
]  # fmt: skip
