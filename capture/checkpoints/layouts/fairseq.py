"""fairseq's checkpoints, whose names count epochs (`checkpoint6.pt`) or updates (`checkpoint_6_180.pt`)."""

from dataclasses import replace

from ..checkpoint import Checkpoint
from ..pickles import fields, hyperparameters
from .base import TORCH_FILES, CheckpointFiles, CheckpointLayout
from .plain import unwrapped


def _read(files: CheckpointFiles) -> Checkpoint | None:
    contents = fields(files.contents)
    if not contents.get("optimizer_history") or "model" not in contents:
        return None
    updates = int(contents["optimizer_history"][-1]["num_updates"])
    config = hyperparameters(contents.get("cfg"))
    settings = {part: values for part, values in config.items() if part in ("model", "optimization", "optimizer")}
    checkpoint = unwrapped(files.path, contents)
    return replace(checkpoint, framework="fairseq", unit="update", step=updates, updates=updates, settings=settings)


LAYOUT = CheckpointLayout(_read, TORCH_FILES)
