"""The trainings of Pandey and Kumar (2023), "Exploring the Generalization Capacity of Over-Parameterized Networks"."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...analyze import METHODS
from ...store import Run
from ..data.image_data import ImageData
from ..settings import Setting
from ..trials import Recording, Trial, TrialRunner
from ..variants import Noise, PermuteBytes, ShuffleBytes
from ..write_up import WriteUp
from . import memorization_findings, memorization_pictures

TITLE = "Memorisation (Pandey and Kumar, 2023)"
DATASETS = ("cifar10",)

VARIANTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "true": np.asarray,
    "shuffled": ShuffleBytes(),
    "permuted": PermuteBytes(),
    "noise": Noise(),
}

# Section 5. It names no momentum, so there is none, as in Keras. The centred inputs and He's rule are guesses.
_SGD = Setting(epochs=250, learning_rate=0.01, momentum=0, batch_size=512, centre_inputs=True)
_VGG, _TNET, _CONVNET = (replace(_SGD, network=name) for name in ("vgg", "tnet", "convnet"))
_SMALL_NET = replace(_SGD, network="small-net", optimiser="rmsprop", learning_rate=1e-4, decay=1e-6)


@dataclass(frozen=True)
class MemorizationProtocol:
    networks: dict[int, tuple[Setting, ...]]  # by number of classes
    train_images: int | None  # in all, shared equally among the classes; None takes every image
    test_per_class: int | None
    probe_rows: dict[str, int]
    captures: int  # about so many in a training
    pictured_per_class: int
    methods: tuple[str, ...] | None = None  # of embedding; None is all


def _shortened(setting: Setting, epochs: int, narrowing: int) -> Setting:
    """With far fewer updates than the paper's, each goes about ten times as far: by momentum, or by its rate."""
    rate = setting.learning_rate * (10 if setting.optimiser == "rmsprop" else 1)
    return replace(setting, epochs=epochs, narrowing=narrowing, batch_size=32, momentum=0.9, learning_rate=rate)


_QUICK_TNET = _shortened(_TNET, 12, 8)
_QUICK = (_shortened(_VGG, 80, 8), _shortened(_SMALL_NET, 64, 4), _QUICK_TNET, _shortened(_CONVNET, 64, 4))

SCALES = {
    "smoke": MemorizationProtocol(
        {2: (_shortened(_SMALL_NET, 2, 8),), 3: (_shortened(_TNET, 3, 8),)},
        24,
        4,
        {"train": 24, "test": 12},
        3,
        12,
        ("pca", "svd"),
    ),
    "quick": MemorizationProtocol(
        dict.fromkeys(range(2, 11), (_QUICK_TNET,)) | {2: _QUICK, 10: _QUICK},
        train_images=600,
        test_per_class=60,
        probe_rows={"train": 300, "test": 600},
        captures=16,
        pictured_per_class=200,
    ),
    "paper": MemorizationProtocol(
        dict.fromkeys(range(2, 11), (_VGG, _SMALL_NET, _TNET, _CONVNET)),
        train_images=None,
        test_per_class=None,
        probe_rows={"train": 2000, "test": 1000},
        captures=50,
        pictured_per_class=1000,
    ),
}


def run(protocol: MemorizationProtocol, data: dict[str, ImageData], runner: TrialRunner, page: WriteUp) -> None:
    cifar = data["cifar10"]
    counts = [classes for classes in protocol.networks if classes <= len(cifar.class_names)]
    runs: dict[tuple[int, str, str], Run] = {}
    for classes in counts:
        per_class = protocol.train_images and protocol.train_images // classes
        subset = cifar.subset(classes, per_class, protocol.test_per_class)
        for variant, transform in VARIANTS.items():
            images = subset.transformed(transform)
            for setting in protocol.networks[classes]:
                recording = Recording(f"cifar{classes}-{variant}-{setting.network}", protocol.probe_rows)
                trial = Trial(
                    setting,
                    (recording,),
                    capture_every=max(1, setting.epochs // protocol.captures),
                    score_every_epoch=protocol.test_per_class is None,
                    capture_untrained=True,
                )
                (runs[classes, variant, setting.network],) = runner.run(trial, images)
    memorization_findings.best_accuracy(page, runs)
    memorization_findings.curves(page, runs)

    pictured = cifar.subset(counts[-1], protocol.pictured_per_class, 1)
    variants = {variant: pictured.transformed(transform) for variant, transform in VARIANTS.items()}
    memorization_pictures.samples(page, variants)
    memorization_pictures.pair_grids(page, variants)
    memorization_pictures.embeddings(page, variants, protocol.methods or tuple(METHODS))

    largest = {key[1:]: run for key, run in runs.items() if key[0] == counts[-1]}
    memorization_findings.last_layer(page, largest)
    memorization_pictures.last_layer(page, {variant: largest[variant, "tnet"] for variant in VARIANTS})
    memorization_findings.verdicts(page, largest)
