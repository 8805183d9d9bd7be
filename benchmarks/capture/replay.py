"""Times replay beside the bare loop, the usual script and TorchLens, with no perturbed probes.

    python -m benchmarks.capture.replay WORK memory|folder --cifar DIR

`--cifar` holds test/<class>/. Every contender's activations are compared with Penult's.
"""

import argparse
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, models, transforms

from benchmarks.capture.replay_frameworks import MEAN, STD, small_cnn
from benchmarks.tables import show
from benchmarks.timing import best_times, run_python
from penult.capture import replay
from penult.capture.model.onednn import use_onednn
from penult.store import open_run
from penult.store.arrays import sample_rows


def mlp() -> nn.Module:
    widths = itertools.pairwise([3 * 32 * 32, 400, 200, 100])
    hidden = [part for inputs, outputs in widths for part in (nn.Linear(inputs, outputs), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(100, 10))


# With the number of checkpoints and of images.
IN_MEMORY: dict[str, tuple[Callable[[], nn.Module], int, int]] = {
    "MLP": (mlp, 30, 5000),
    "Small CNN": (small_cnn, 10, 5000),
    "ResNet-18": (lambda: models.resnet18(num_classes=10), 10, 2000),
}


def write_checkpoints(build: Callable[[], nn.Module], loader: DataLoader, folder: Path, count: int) -> list[Path]:
    """A few updates apart, each with its Adam state, as training scripts save them."""
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    model = build()
    optimizer = torch.optim.Adam(model.parameters())
    for epoch, (inputs, labels) in zip(range(count), loader, strict=False):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
        contents = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(contents, folder / f"epoch_{epoch}.pt")
    return [folder / f"epoch_{epoch}.pt" for epoch in range(count)]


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


@torch.no_grad()
def torchlens_script(model: nn.Module, paths: list[Path], loader: DataLoader, output: Path) -> None:
    """`record` is its fastest way: `extract` and `extract_dataset` take about twice as long."""
    import torchlens

    last_hidden = torchlens.in_module("10")
    for path in each_checkpoint(model, paths):
        rows = [torchlens.record(model, inputs, save=last_hidden).records[-1].ram_payload for inputs, _ in loader]
        np.save(output / path.stem, torch.cat(rows).numpy())


def fastest(choices: Iterable[Any], trial: Callable[[Any], Any]) -> Any:
    """Peers run with whichever of their settings is fastest on this machine."""
    times = best_times({choice: lambda choice=choice: trial(choice) for choice in choices}, 2)  # type: ignore[misc]
    return min(times, key=times.__getitem__)


def with_shortcuts(model: nn.Module) -> nn.Module:
    use_onednn(model)
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def in_memory(
    build: Callable[[], nn.Module], paths: list[Path], probe: Subset, work: Path, repeats: int
) -> dict[str, object]:
    inputs, labels = next(iter(DataLoader(probe, len(probe))))
    size = fastest((64, 128, 256, 512), lambda size: bare_loop(build().eval(), paths[:1], inputs, size))
    times = best_times(
        {
            "bare": lambda: bare_loop(build().eval(), paths, inputs, size),
            "tuned": lambda: bare_loop(with_shortcuts(build().eval()), paths, inputs, size),
            "penult": lambda: replay(paths, mkdtemp(dir=work), model=build, data=(inputs, labels), perturb=False),
        },
        repeats,
    )
    return {
        "Bare loop, s": times["bare"],
        "Penult, s": times["penult"],
        "Penult's share of it": f"{times['penult'] / times['bare']:.2f}x",
        "And of a loop with its CPU shortcuts": f"{times['penult'] / times['tuned']:.2f}x",
    }


def from_folder(build: Callable[[], nn.Module], paths: list[Path], probe: Subset, work: Path, repeats: int) -> None:
    def loader(settings: tuple[int, int]) -> DataLoader:
        return DataLoader(probe, settings[0], num_workers=settings[1], persistent_workers=settings[1] > 0)

    peers = {"usual script": usual_script, "TorchLens": torchlens_script}
    root = probe.dataset.root  # type: ignore[attr-defined]
    options: dict[str, Any] = {
        "resize": "none",
        "mean": MEAN,
        "std": STD,
        "classes": "sorted",
        "max_samples": len(probe),
    }
    contenders: dict[str, Callable[[], Any]] = {
        "Penult": lambda: replay(
            paths, work / "run.zarr", model=build, data=root, perturb=False, overwrite=True, **options
        )
    }
    for name, peer in peers.items():
        (work / name).mkdir(exist_ok=True)

        def run(settings: tuple[int, int], paths: list[Path], peer: Any = peer, name: str = name) -> None:
            peer(build().eval(), paths, loader(settings), work / name)

        best = fastest([(128, 0), (512, 0), (128, 1), (128, 2)], lambda settings: run(settings, paths[:1]))
        contenders[name] = lambda run=run, best=best: run(best, paths)  # type: ignore[misc]
    times = best_times(contenders, repeats)
    recorded = open_run(work / "run.zarr")
    for name in peers:
        for step, path in enumerate(paths):
            np.testing.assert_allclose(
                recorded.activations(step)[:], np.load(work / name / f"{path.stem}.npy"), atol=1e-4
            )
    imports = {
        "Penult": "penult.capture.replaying.api",
        "usual script": "torchvision",
        "TorchLens": "torchvision, torchlens",
    }
    show(
        {
            f"{len(paths)} checkpoints, {len(probe):,} files": name,
            "Seconds": seconds,
            "Against Penult": f"{seconds / times['Penult']:.1f}x",
            "Start-up, apart, s": run_python(f"import {imports[name]}").seconds,
        }
        for name, seconds in times.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("case", choices=["memory", "folder"])
    parser.add_argument("--cifar", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(MEAN, STD)])
    images = datasets.ImageFolder(options.cifar / "test", prepare)

    def measured(case: Callable[..., Any], build: Callable[[], nn.Module], checkpoints: int, rows: int) -> Any:
        loader = DataLoader(images, 16, shuffle=True)
        probe = Subset(images, sample_rows(len(images), rows, 0).tolist())
        with TemporaryDirectory(dir=options.work) as work:
            paths = write_checkpoints(build, loader, Path(work, "checkpoints"), checkpoints)
            return case(build, paths, probe, Path(work), options.repeats)

    if options.case == "folder":
        measured(from_folder, small_cnn, 30, 5000)
    else:
        show(
            {"Model": f"{name}, {checkpoints} checkpoints, {rows:,} images"}
            | measured(in_memory, build, checkpoints, rows)
            for name, (build, checkpoints, rows) in IN_MEMORY.items()
        )


if __name__ == "__main__":
    main()
