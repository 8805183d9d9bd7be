"""What a replay fetches of remote checkpoints, and when: weights one checkpoint ahead, and a few small files."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..checkpoints.checkpoint import Checkpoint
from ..checkpoints.errors import reading
from ..checkpoints.folder_names import STEP_FOLDER
from ..checkpoints.layouts import read_checkpoint
from ..checkpoints.remote.mirror import MirroredPath, fetched
from ..checkpoints.tensors import Weights, extents_of

# A tokenizer's files, and the configurations that a user's function may read.
_DESCRIPTIONS = re.compile(r"\.(json|ya?ml|toml|jinja|tiktoken|spm)$|^(vocab|merges|bpe)|(piece|tokenizer)\S*\.model$")
_LOGS = re.compile(r"^(metrics|summary|results)\.csv$|^(scalars|trainer_state)\.json$|tfevents")
_DEEPEST_LOG = 3


class ReadAhead:
    """`wanted` gives the weights that will be read of a checkpoint. At most two checkpoints are on disk at a time."""

    def __init__(self, wanted: Callable[[Checkpoint], Weights]) -> None:
        self._wanted, self._thread = wanted, ThreadPoolExecutor(1)
        self._ahead: dict[Path, Future[ExitStack]] = {}

    @contextmanager
    def opened(self, path: Path, following: Path | None) -> Iterator[Checkpoint]:
        """The checkpoint, while the one that follows it is downloaded."""
        if not isinstance(path, MirroredPath):
            yield read_checkpoint(path)
            return
        download = self._ahead.pop(path, None)
        if following not in self._ahead:
            self._drop_ahead()
        download = download or self._thread.submit(self._fetch, path)
        if isinstance(following, MirroredPath) and not self._ahead:
            self._ahead[following] = self._thread.submit(self._fetch, following)
        with download.result():
            yield read_checkpoint(path)

    def _fetch(self, path: Path) -> ExitStack:
        with reading(path), ExitStack() as held:
            held.enter_context(fetched(extents_of(self._wanted(read_checkpoint(path)).values())))
            return held.pop_all()

    def _drop_ahead(self) -> None:
        while self._ahead:
            self._ahead.popitem()[1].add_done_callback(lambda done: None if done.exception() else done.result().close())

    def close(self) -> None:
        """Waits for nothing: a download that is under way ends once its mirror is closed."""
        self._drop_ahead()
        self._thread.shutdown(wait=False)


def copy_descriptions(checkpoint: Checkpoint) -> None:
    if isinstance(checkpoint.path, MirroredPath):
        paths = (path for folder in (checkpoint.folder, checkpoint.training_folder) for path in folder.iterdir())
        checkpoint.path.mirror.copy_files(path for path in paths if _DESCRIPTIONS.search(path.name))


def copy_logs(folders: Iterable[Path]) -> None:
    """Those in a training's folder or beside it. A checkpoint's own came with its step."""
    for folder in folders:
        if isinstance(folder, MirroredPath):
            top = folder.parent
            below = (path.relative_to(top) for path in folder.mirror.files if path.is_relative_to(top))
            folder.mirror.copy_files(
                top / path
                for path in below
                if _LOGS.search(path.name)
                and len(path.parts) <= _DEEPEST_LOG + 1
                and not STEP_FOLDER.fullmatch(path.parent.name)
            )
