"""Every checkpoint layout, a module each. To add one, write its module and list it in `LAYOUTS`."""

import re
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from ....common.errors import InputError
from ..checkpoint import Checkpoint
from ..errors import reading
from ..torch_files import is_torch_file
from . import (
    adapter,
    distributed,
    fairseq,
    hugging_face,
    lightning,
    mmengine,
    plain,
    sentence_transformers,
    timm,
    ultralytics,
)
from .base import TORCH_FILES, CheckpointFiles
from .refused import refusal

# The first that claims a path reads it.
LAYOUTS = (
    sentence_transformers.LAYOUT,
    adapter.LAYOUT,
    hugging_face.LAYOUT,
    distributed.LAYOUT,
    plain.SAFETENSORS,
    lightning.LAYOUT,
    timm.LAYOUT,
    fairseq.LAYOUT,
    mmengine.LAYOUT,
    ultralytics.LAYOUT,
    plain.LAYOUT,
)

# What frameworks keep beside checkpoints. Any other file without weights is told by its contents.
_SIDE_FILES = re.compile(
    r"^(optimizer|scheduler|scaler|rng_state|random_states|training_args|sampler|custom_checkpoint|meta)(_\d+)?\.\w+$"
    r"|^\.|^(tmp|recovery_tmp|recovery-\d+-\d+)\.pth\.tar$|\.(tmp|part|partial|lock|bak)$"
    r"|\.(json|ya?ml|txt|csv|log|md|py|npy|arrow|parquet|jpe?g|png)$|tfevents|(piece|tokenizer)\S*\.model$"
)


def is_checkpoint_file(path: Path) -> bool:
    """Whether a file of a folder is meant as a checkpoint, sound or not."""
    name = path.name
    if _SIDE_FILES.search(name) or not (path.is_file() or (path.is_symlink() and not path.exists())):
        return False
    if any(fnmatch(name, pattern) for layout in LAYOUTS for pattern in layout.files):
        return True
    return bool(re.search(r"\d|model|weights|checkpoint|ckpt", name, re.I)) and path.exists() and is_torch_file(path)


def own_files(files: CheckpointFiles) -> list[str]:
    """The entries that make a folder one checkpoint."""
    return files.matching(*(pattern for layout in LAYOUTS for pattern in layout.folders_with))


def read_checkpoint(path: Path) -> Checkpoint:
    """Read everything but the tensors. Raises CheckpointError."""
    with reading(path):
        files = CheckpointFiles(path)
        claiming = [each for each in LAYOUTS if files.matching(*each.folders_with if files.is_folder else each.files)]
        if not claiming:
            if refused := refusal(files):
                raise InputError(f"it is {refused}")
            if files.is_folder:
                return _one_file_in(files)
            claiming = [layout for layout in LAYOUTS if layout.files == TORCH_FILES]
        for layout in claiming:
            if checkpoint := layout.read(files):
                return checkpoint
        raise ValueError("it holds no weights")


def _one_file_in(files: CheckpointFiles) -> Checkpoint:
    """A folder for each step, such as `epoch_3/model.pt`."""
    found = [read_checkpoint(files.path / name) for name in files.names if is_checkpoint_file(files.path / name)]
    found = [checkpoint for checkpoint in found if checkpoint.weights]
    if not found:
        raise ValueError("it holds no weights")
    if len(found) > 1:
        raise InputError(
            f"it holds several files of weights ({', '.join(each.path.name for each in found[:4])}): name those "
            f"of one model, as in {files.path.parent / '*' / found[0].path.name}"
        )
    return plain.counted(replace(found[0], path=files.path), {"epoch": found[0].epoch, "step": found[0].updates})
