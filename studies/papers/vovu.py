"""The trainings of the VOVU paper (Wang, Ge, Liu and Li, 2021)."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ...store import Run
from ..data.image_data import ImageData
from ..settings import VOVU_PAPER, Setting
from ..trials import Recording, Trial, TrialRunner
from ..write_up import WriteUp
from . import vovu_findings

TITLE = "VOVU (Wang, Ge, Liu and Li, 2021)"
DATASETS = ("fashion-mnist", "cifar10")

_MLP_RATES = (0.008, 0.01, 0.012)
_INITIAL_STDS = (0.05, 0.1, 0.15)
# The paper varies the widths, but names only those of its Table 1.
_WIDTHS = ((100, 50, 25), (200, 100, 50), (400, 200, 100), (600, 300, 150), (800, 400, 200))
# The rates of its Figure 4. Its text says 0.01.
_CNN_RATES = (0.0008, 0.001, 0.0012)
_DROPOUT = 0.5  # a guess
# It splits CIFAR-10's 50,000 training images into 55,000 and 5,000, so 45,000 must be meant. The widths, the centred
# inputs and He's initial weights are guesses.
_CNN = Setting(
    network="quick-cifar",
    widths=(384, 192),
    centre_inputs=True,
    epochs=160,
    learning_rate=0.001,
    batch_size=128,
    train_samples=45_000,
)


@dataclass(frozen=True)
class VovuProtocol:
    table_one: Setting
    sample_sizes: tuple[int, ...]
    mlp: Setting  # the centre of the sweep
    mlp_changes: tuple[dict[str, Any], ...]
    cnn: Setting
    cnn_seeds: int
    probe_rows: int
    mlp_test_per_class: int | None = None
    cnn_test_per_class: int | None = None


_SAMPLE_SIZES = (5000, 3000, 2500, 2000, 1000, 500, 250)
_ONE_AT_A_TIME: tuple[dict[str, Any], ...] = (
    *({"learning_rate": rate} for rate in _MLP_RATES),
    *({"initial_std": std} for std in _INITIAL_STDS),
    *({"widths": widths} for widths in _WIDTHS[1:4]),
    *({"seed": seed} for seed in (1, 2)),
)
# The paper's 50 networks: 45 in a grid, and five more seeds of its centre.
_GRID: tuple[dict[str, Any], ...] = (
    *(
        {"learning_rate": rate, "initial_std": std, "widths": widths}
        for widths, rate, std in product(_WIDTHS, _MLP_RATES, _INITIAL_STDS)
    ),
    *({"seed": seed} for seed in range(1, 6)),
)
_SMOKE_MLP = replace(VOVU_PAPER, widths=(32, 24, 16), epochs=10, train_samples=200, batch_size=16)

SCALES = {
    "smoke": VovuProtocol(
        _SMOKE_MLP,
        (50, 20),
        _SMOKE_MLP,
        ({"learning_rate": 0.012}, {"initial_std": 0.15}),
        replace(_CNN, epochs=10, train_samples=32, narrowing=4, batch_size=16),
        1,
        50,
        5,
        5,
    ),
    "quick": VovuProtocol(
        VOVU_PAPER,
        _SAMPLE_SIZES,
        replace(VOVU_PAPER, train_samples=6000, epochs=60),
        _ONE_AT_A_TIME,
        replace(_CNN, train_samples=2000, epochs=80, narrowing=2),
        cnn_seeds=1,
        probe_rows=1000,
        mlp_test_per_class=500,
        cnn_test_per_class=150,
    ),
    "paper": VovuProtocol(VOVU_PAPER, _SAMPLE_SIZES, VOVU_PAPER, _GRID, _CNN, cnn_seeds=5, probe_rows=5000),
}


def run(protocol: VovuProtocol, data: dict[str, ImageData], runner: TrialRunner, page: WriteUp) -> None:
    centres: dict[str, tuple[Run, Run]] = {}
    if fashion := data.get("fashion-mnist"):
        last, hidden = runner.run(_table_one(protocol, fashion), fashion)
        fashion = fashion.subset(test_per_class=protocol.mlp_test_per_class)
        mlps, centres["MLP"] = _sweep(protocol.mlp, protocol.mlp_changes, protocol, fashion, runner)
        vovu_findings.table_one(page, last, protocol.sample_sizes)
        vovu_findings.layers(page, hidden)
        vovu_findings.sweep(page, "mlp", "MLPs on Fashion-MNIST (Figures 2 and 3)", mlps)
        vovu_findings.pairs(page, mlps)
    if cifar := data.get("cifar10"):
        cifar = cifar.subset(test_per_class=protocol.cnn_test_per_class)
        changes = tuple(
            {"learning_rate": rate, "seed": seed} for seed in range(protocol.cnn_seeds) for rate in _CNN_RATES
        )
        cnns, centres["CNN"] = _sweep(protocol.cnn, changes, protocol, cifar, runner)
        vovu_findings.sweep(page, "cnn", "The CNN on CIFAR-10 (Figure 4)", cnns)
    vovu_findings.dropout(page, centres)


def _fitted(setting: Setting, data: ImageData) -> Setting:
    """On a smaller data set than the paper's, a twelfth is still held out, as 5,000 of 60,000 are."""
    return replace(setting, train_samples=min(setting.train_samples or 0, len(data.train_labels) * 11 // 12))


def _table_one(protocol: VovuProtocol, data: ImageData) -> Trial:
    # Every epoch: the paper says every second one, but the p-values of its Table 1 are those of 100 points.
    rows = max(protocol.sample_sizes)
    last = Recording("table-1", {"train": rows, "validation": rows})
    hidden = Recording("table-1-hidden", {"train": protocol.probe_rows}, layers="hidden")
    return Trial(_fitted(protocol.table_one, data), (last, hidden))


def _sweep(
    centre: Setting, changes: tuple[dict[str, Any], ...], protocol: VovuProtocol, data: ImageData, runner: TrialRunner
) -> tuple[list[Run], tuple[Run, Run]]:
    """The runs of the centre and of each change to it; and the centre without and with dropout."""

    def record(setting: Setting) -> Run:
        parts = [setting.network, "x".join(map(str, setting.widths)), f"rate{setting.learning_rate:g}"]
        parts += [f"std{setting.initial_std}"] * bool(setting.initial_std) + ["dropout"] * bool(setting.dropout)
        recording = Recording("-".join([*parts, f"seed{setting.seed}"]), {"train": protocol.probe_rows})
        return runner.run(Trial(_fitted(setting, data), (recording,), capture_every=2), data)[0]

    settings = dict.fromkeys([centre, *(replace(centre, **change) for change in changes)])
    runs = [record(setting) for setting in settings]
    return runs, (runs[0], record(replace(centre, dropout=_DROPOUT)))
