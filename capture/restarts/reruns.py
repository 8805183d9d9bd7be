"""Keeps a rerun of replay from mixing anything else into a run: other settings, weights, code or trainings."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...common.errors import InputError
from ...store import ConflictError, Provenance, Run, checksum, clean_provenance
from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.remote.mirror import MirroredPath
from ..engine import Engine
from ..model.weights import weights_fingerprint
from .lineage import resembles_run
from .settings import changed_settings, structure_of

# The options that shape every step. The probes' own are covered by their fingerprints.
_FIXED_OPTIONS = ("layers", "pooling", "perturb")
_COMPARED_ROWS = 64
# Relative to the norm of the rows: above what another device or batch size changes, at each precision.
_TOLERANCE, _HALF_TOLERANCE = 3e-3, 5e-2
_VOUCH = "or, if it is one training, give --same-training."


def file_stamp(path: Path) -> str:
    """Changes whenever a checkpoint is written or moved. While it does not, a rerun need not read the weights."""
    if isinstance(path, MirroredPath):
        return path.stamp()
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    states = [file.stat() for file in files if file.is_file()]
    return checksum(
        repr([(state.st_size, state.st_mtime_ns, state.st_ctime_ns, state.st_ino) for state in states]).encode()
    )


def _conflict(run: Run, problem: str) -> ConflictError:
    return ConflictError(f"{run.address} {problem}: replay to a new run, or start it afresh with --overwrite.")


def _options_of(run: Run) -> Mapping[str, Any]:
    return run.provenance.capture or run.provenance.settings  # where format 1 keeps them


def require_same_recipe(run: Run, asked: Provenance, probes: list[str]) -> None:
    stored = run.provenance
    if stored.source != asked.source:
        raise _conflict(run, "was not made by replay")
    if stored.weights != asked.weights:
        raise _conflict(run, f"holds the {stored.weights} weights, not the {asked.weights} ones")
    for name in _FIXED_OPTIONS:
        if _options_of(run).get(name) != asked.capture.get(name):
            raise _conflict(run, f"was made with {name} {_options_of(run).get(name)}, not {asked.capture.get(name)}")
    if left_out := run.probes.keys() - probes:
        raise _conflict(run, f"has a probe {min(left_out)!r}, which this data lacks")


def require_same_weights(run: Run, step: int, model: nn.Module, path: Path) -> None:
    if run.step_info(step).fingerprint != weights_fingerprint(model):
        raise _conflict(run, f"holds step {step} from other weights than {path} now gives")


def require_same_activations(run: Run, step: int, model: nn.Module, engine: Engine) -> None:
    """With a recorded step's weights in the model, any difference is one of the model's code."""
    halved = any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in model.parameters())
    for (probe, layer), new in engine.preview(model, _COMPARED_ROWS)[0].items():
        if probe in run.probes and layer in run.layers and step in run.steps_with(probe, layer):
            old = run.activations(step, probe, layer)[: len(new)]
            allowed = (_HALF_TOLERANCE if halved else _TOLERANCE) * np.linalg.norm(old.astype(np.float64))
            is_near = old.shape == new.shape and np.linalg.norm(new - old) <= allowed
            if not is_near and (old.shape != new.shape or run.is_finite(step, probe, layer)):
                raise _conflict(run, f"was made with another model: this one gives other activations at step {step}")


def require_one_experiment(checkpoints: Iterable[Checkpoint]) -> None:
    """A folder that was used twice may hold the start of one training and the end of another."""
    # A script of one's own may change the settings that it saves as it goes, so only a framework's are compared.
    declared = [each for each in checkpoints if each.settings and each.framework != "pytorch"]
    for before, after in pairwise(declared):
        if before.settings != after.settings and (changed := changed_settings(_flat(before), _flat(after))):
            raise InputError(
                f"{before.path} and {after.path} were trained with another {', '.join(changed):.200}: leave one "
                f"training out with --exclude {_VOUCH}"
            )


def _flat(checkpoint: Checkpoint) -> Mapping[str, Any]:
    return clean_provenance({"settings": checkpoint.settings}).settings


def require_same_training(run: Run, step: int, model: nn.Module, engine: Engine, checkpoint: Checkpoint) -> None:
    """For when none of the recorded checkpoints is left to compare with, as after `save_total_limit`."""
    if _options_of(run).get("structure") != structure_of(model):
        raise _conflict(run, "was made with another model, whose modules differ from this one's")
    stored = {name: value for name, value in run.provenance.settings.items() if name != "framework"}
    if run.provenance.capture and (changed := changed_settings(stored, _flat(checkpoint))):
        problem = f"holds a training with another {', '.join(changed):.200} than {checkpoint.path}"
    elif not resembles_run(engine, model, run, step):
        problem = f"seems to hold another training, since {checkpoint.path} does not resemble its steps"
    else:
        return
    raise ConflictError(f"{run.address} {problem}: replay to a new run {_VOUCH}")
