"""Replays image classifiers, from files and from memory, with no perturbed probes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, models, transforms

from benchmarks.capture.comparison import Comparison, fastest
from benchmarks.timing import best_times
from penult.capture import replay
from penult.capture.model.onednn import use_onednn
from penult.store import open_run, sample_rows

MEAN, STD = (0.491, 0.482, 0.447), (0.247, 0.243, 0.262)

Build = Callable[[], nn.Module]


def small_cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 8 * 8, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)]
    return nn.Sequential(*block(3, 16), *block(16, 32), *head)


def mlp() -> nn.Module:
    widths = itertools.pairwise([3 * 32 * 32, 400, 200, 100])
    hidden = [part for inputs, outputs in widths for part in (nn.Linear(inputs, outputs), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


@contextmanager
def archive(build: Build, cifar: Path, work: Path, count: int, rows: int) -> Iterator[tuple[list[Path], Subset, Path]]:
    """Checkpoints an update apart, each with its Adam state; the images to replay them on; and a folder to write to."""
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    images = datasets.ImageFolder(cifar / "test", prepare)
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.Adam(model.parameters())
    with TemporaryDirectory(dir=work) as folder:
        paths = [Path(folder, f"epoch_{epoch}.pt") for epoch in range(max(2, count))]
        for epoch, (inputs, labels) in zip(range(len(paths)), DataLoader(images, 16, shuffle=True), strict=False):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
            torch.save({"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, paths[epoch])
        yield paths, Subset(images, sample_rows(len(images), rows, 0).tolist()), Path(mkdtemp(dir=folder))


def each_checkpoint(model: nn.Module, paths: list[Path]) -> Iterable[Path]:
    for path in paths:
        model.load_state_dict(torch.load(path, mmap=True)["model"])
        yield path


@torch.inference_mode()
def bare_loop(model: nn.Module, paths: list[Path], inputs: torch.Tensor, batch_size: int) -> None:
    for _ in each_checkpoint(model, paths):
        for batch in inputs.split(batch_size):
            model(batch)


@torch.inference_mode()
def usual_script(model: nn.Module, paths: list[Path], loader: DataLoader, output: Path) -> None:
    rows: list[torch.Tensor] = []
    list(model.children())[-1].register_forward_pre_hook(lambda module, inputs: rows.append(inputs[0]))
    for path in each_checkpoint(model, paths):
        rows.clear()
        for inputs, _ in loader:
            model(inputs)
        np.save(output / path.stem, torch.cat(rows).numpy())


def from_files(cifar: Path, work: Path, scale: float) -> Comparison:
    """The peer's activations are compared with Penult's."""
    with archive(small_cnn, cifar, work, int(30 * scale), int(5000 * scale)) as (paths, probe, output):

        def peer(paths: list[Path], setting: tuple[int, int]) -> None:
            loader = DataLoader(probe, setting[0], num_workers=setting[1], persistent_workers=setting[1] > 0)
            usual_script(small_cnn().eval(), paths, loader, output)

        best = fastest([(128, 0), (512, 0), (128, 1), (128, 2)], partial(peer, paths[:1]))
        images: dict[str, Any] = {"resize": "none", "mean": MEAN, "std": STD, "classes": "sorted", "perturb": False}
        ours = partial(replay, paths, output / "run.zarr", model=small_cnn, data=cifar / "test", **images)
        contenders: dict[str, Callable[[], object]] = {
            "Penult": partial(ours, max_samples=len(probe)),
            "A DataLoader and a hook": partial(peer, paths, best),
        }
        seconds, run = best_times(contenders, 1), open_run(output / "run.zarr")
        for step, path in enumerate(paths):
            np.testing.assert_allclose(run.activations(step)[:], np.load(output / f"{path.stem}.npy"), atol=1e-4)
    return Comparison(f"Small CNN, {len(paths)} checkpoints, {len(probe):,} image files", seconds)


def in_memory(cifar: Path, work: Path, scale: float) -> Iterator[Comparison]:
    resnet = partial(models.resnet18, num_classes=10)
    for name, build, count, rows in (("MLP", mlp, 30, 5000), ("ResNet-18", resnet, 10, 2000)):
        with archive(build, cifar, work, int(count * scale), int(rows * scale)) as (paths, probe, output):
            seconds = _beside_forward_passes(build, paths, probe, output)
        yield Comparison(f"{name}, {len(paths)} checkpoints, {len(probe):,} images in memory", seconds)


def _beside_forward_passes(build: Build, paths: list[Path], probe: Subset, output: Path) -> dict[str, float]:
    """The peer stores nothing, and has Penult's own shortcuts for the CPU, so it is the limit for a replay."""
    inputs, labels = next(iter(DataLoader(probe, len(probe))))

    def forward_passes(paths: list[Path], batch_size: int) -> None:
        use_onednn(model := build().eval())
        bare_loop(model.to(memory_format=torch.channels_last), paths, inputs, batch_size)  # type: ignore[call-overload]

    size = fastest((64, 128, 256, 512), partial(forward_passes, paths[:1]))
    contenders: dict[str, Callable[[], object]] = {
        "Penult": lambda: replay(paths, mkdtemp(dir=output), model=build, data=(inputs, labels), perturb=False),
        "Forward passes alone": partial(forward_passes, paths, size),
    }
    return best_times(contenders, 2)
