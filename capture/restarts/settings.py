"""Tells whether two sets of hyperparameters describe one experiment."""

import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from ...common.step_names import words_of
from ...store import checksum

# The last word of a setting that says where the files are. Its value is text, which that of `drop_path` is not.
_FILES = {"dir", "directory", "folder", "root", "path", "file", "filename", "logdir", "outdir", "savedir", "datadir"}
_FILES |= {"out", "output", "ckpt", "checkpoint", "url", "uri"}
# Whole names that say where the training runs, or picks up.
_PLACES = {"device", "gpu", "rank", "local rank", "workers", "num workers", "dataloader num workers", "port", "job id"}
_PLACES |= {"resume", "resume from", "auto resume", "resume from checkpoint", "resume epoch", "resume step"}
# Words that group settings, as in `trainer.max_epochs`. Any other word, as in `warmup.epochs`, changes the meaning.
_GROUPS = {"trainer", "train", "training", "fit", "run", "args", "config", "cfg", "hparams", "data"}
_EPOCHS = {"epoch", "epochs"}
_UPDATES = {"step", "steps", "iter", "iters", "iteration", "iterations", "update", "updates"}
_COUNT = {"n", "nb", "num", "number", "of"}
_LIMIT = {"max", "total", "start"}


def structure_of(model: nn.Module) -> str:
    """Names the modules and their settings, though not the code that joins them."""
    return checksum(re.sub(r"0x[0-9a-f]+|penult_user_\w+", "", repr(model)).encode(errors="replace"))


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The settings that make `now` another experiment. One that only one side has counts, unless the other has none."""
    if not before or not now:
        return []
    pairs = {name: (before.get(name), now.get(name)) for name in sorted({*before, *now})}
    return [
        name
        for name, (old, new) in pairs.items()
        if old != new and not _is_location(words_of(name), old, new) and not _is_length(set(words_of(name)))
    ]


def _is_location(words: list[str], *values: Any) -> bool:
    if " ".join(word for word in words if word not in _GROUPS) in _PLACES:
        return True
    return bool(_FILES.intersection(words[-1:])) and all(isinstance(value, str | None) for value in values)


def _is_length(words: set[str]) -> bool:
    """`num_steps` alone may as well be those of a diffusion or a recurrence."""
    counts_updates = words & _UPDATES and (words & (_LIMIT | _GROUPS) or not words & _COUNT)
    return bool(words & _EPOCHS or counts_updates) and len(words - _GROUPS - _COUNT - _LIMIT) == 1
