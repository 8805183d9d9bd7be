"""Keeps a rerun of replay from mixing anything else into a run: other settings, weights, code or trainings."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ...store import ConflictError, LazyArray, Provenance, RunWriter, checksum
from ..engine import Engine
from ..model.weights import weights_fingerprint
from .lineage import resembles_run

# The settings that shape every step. The probes' own are covered by their fingerprints.
_FIXED_SETTINGS = ("layers", "pooling", "perturb")
_COMPARED_ROWS = 64
# Relative to the norm of the rows: above what another device or batch size changes, at each precision.
_TOLERANCE, _HALF_TOLERANCE = 3e-3, 5e-2


def file_stamp(path: Path) -> str:
    """Changes whenever a checkpoint is written or moved. While it does not, a rerun need not read the weights."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    states = [file.stat() for file in files if file.is_file()]
    return checksum(
        repr([(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in states]).encode()
    )


def structure_of(model: nn.Module) -> str:
    """Names the modules and their settings, though not the code that joins them."""
    return checksum(re.sub(r"0x[0-9a-f]+|penult_user_\w+", "", repr(model)).encode(errors="replace"))


def _conflict(writer: RunWriter, problem: str) -> ConflictError:
    return ConflictError(f"{writer.address} {problem}: replay to a new run, or start it afresh with --overwrite.")


def require_same_recipe(writer: RunWriter, asked: Provenance, probes: list[str]) -> None:
    stored = writer.contents.header.provenance
    if stored.source != asked.source:
        raise _conflict(writer, "was not made by replay")
    if stored.weights != asked.weights:
        raise _conflict(writer, f"holds the {stored.weights} weights, not the {asked.weights} ones")
    for name in _FIXED_SETTINGS:
        if stored.settings.get(name) != asked.settings.get(name):
            raise _conflict(writer, f"was made with {name} {stored.settings.get(name)}, not {asked.settings.get(name)}")
    if left_out := writer.contents.probes.keys() - probes:
        raise _conflict(writer, f"has a probe {min(left_out)!r}, which this data lacks")


def require_same_weights(writer: RunWriter, step: int, model: nn.Module, path: Path) -> None:
    if writer.contents.steps[step].info.fingerprint != weights_fingerprint(model):
        raise _conflict(writer, f"holds step {step} from other weights than {path} now gives")


def require_same_activations(writer: RunWriter, step: int, model: nn.Module, engine: Engine) -> None:
    """With a recorded step's weights in the model, any difference is one of the model's code."""
    halved = any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in model.parameters())
    for key, new in engine.preview(model, _COMPARED_ROWS)[0].items():
        if entry := writer.contents.steps[step].activations.get(key):
            old = LazyArray(writer.container, entry.array, f"step {step}")[: len(new)].astype(np.float64)
            allowed = (_HALF_TOLERANCE if halved else _TOLERANCE) * np.linalg.norm(old)
            if old.shape != new.shape or (entry.finite and not np.linalg.norm(new - old) <= allowed):
                raise _conflict(writer, f"was made with another model: this one gives other activations at step {step}")


def require_same_training(writer: RunWriter, step: int, model: nn.Module, engine: Engine, path: Path) -> None:
    """For when none of the recorded checkpoints is left to compare with, as after `save_total_limit`."""
    if writer.contents.header.provenance.settings.get("structure") != structure_of(model):
        raise _conflict(writer, "was made with another model, whose modules differ from this one's")
    if not resembles_run(engine, model, writer, step):
        raise ConflictError(
            f"{writer.address} seems to hold another training, since {path} does not resemble its steps: replay to "
            "a new run or, if it is the same training, also give one of the checkpoints that it holds."
        )
