"""The trainings of the hidden-unit diversity paper."""

from dataclasses import dataclass, replace

from ..data.datasets import DATASETS as KNOWN
from ..data.image_data import ImageData
from ..settings import Setting
from ..trials import Recording, Trial, TrialRunner
from ..write_up import WriteUp
from . import diversity_findings

TITLE = "Hidden-unit diversity"
# Fashion-MNIST is not in the paper. It has MNIST's size and form, and is harder.
DATASETS = ("cifar10", "cifar100", "mnist", "fashion-mnist")

# The paper gives the widths for CIFAR, two hidden layers for MNIST, and ReLU. All else is a guess.
_MLP = Setting(widths=(256, 128), epochs=100, learning_rate=0.01, batch_size=128)


@dataclass(frozen=True)
class DiversityProtocol:
    mlp: Setting
    seeds: int
    probe_rows: int


SCALES = {
    "smoke": DiversityProtocol(
        replace(_MLP, widths=(24, 16), epochs=10, train_samples=200, batch_size=16), 1, probe_rows=100
    ),
    "quick": DiversityProtocol(replace(_MLP, epochs=40), seeds=2, probe_rows=2000),
    "paper": DiversityProtocol(_MLP, seeds=5, probe_rows=5000),
}


def run(protocol: DiversityProtocol, data: dict[str, ImageData], runner: TrialRunner, page: WriteUp) -> None:
    def trial(name: str, seed: int) -> Trial:
        recording = Recording(f"{name}-seed{seed}", {"train": protocol.probe_rows}, layers="hidden")
        setting = replace(protocol.mlp, seed=seed, centre_inputs=name.startswith("cifar"))
        return Trial(setting, (recording,), capture_untrained=True)

    runs = {
        KNOWN[name].title: [runner.run(trial(name, seed), images)[0] for seed in range(protocol.seeds)]
        for name, images in data.items()
    }
    diversity_findings.against_accuracy(page, runs)
    diversity_findings.definitions(page, runs)
    diversity_findings.decomposition(page, {title: seeds[0] for title, seeds in runs.items()})
