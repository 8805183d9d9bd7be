"""The checkpoints of one replay: finds them, numbers them, and loads each in its turn."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from pathlib import Path

from torch import nn

from ...common.errors import InputError
from ...common.text import printable
from ...common.wording import listed
from ...store import RunWriter, is_remote
from ...store.logs import attach_log, declare_series, find_log
from ..checkpoints.discovery import checkpoints_in
from ..checkpoints.errors import CheckpointError
from ..checkpoints.layouts.plain import counts_named
from ..checkpoints.numbering import NumberedCheckpoints, number_checkpoints
from ..checkpoints.remote.mirror import Mirror
from ..restarts.reruns import file_stamp
from .downloads import ReadAhead, copy_logs
from .models import CheckpointModel

_notes = logging.getLogger("penult")

Location = str | os.PathLike[str]


def find_checkpoints(
    given: Sequence[Location], exclude: Sequence[str], unit: str | None, cleanup: ExitStack
) -> NumberedCheckpoints:
    mirror = cleanup.enter_context(closing(Mirror())) if any(map(is_remote, given)) else None
    places = [mirror.add(str(each)) if mirror and is_remote(each) else Path(os.path.expanduser(each)) for each in given]
    found = dict.fromkeys(path for place in places for path in checkpoints_in(place))
    paths = [path for path in found if not any(fnmatch(path.name, pattern) for pattern in exclude)]
    if not paths:
        raise InputError("No checkpoint is left to replay: name some, or exclude fewer.")
    numbered = number_checkpoints(paths, unit)
    _require_steps(numbered)
    return numbered


class Archive:
    """`expected` are the steps in the order in which they will probably be loaded, which says what to fetch ahead."""

    def __init__(self, numbered: NumberedCheckpoints, models: CheckpointModel, expected: list[int]) -> None:
        self.unit, self.steps, self.failed = numbered.unit, numbered.steps, numbered.failed
        self._models, self._expected, self._ahead = models, dict.fromkeys(expected), ReadAhead(models.wanted)
        self._loaded: dict[int, nn.Module] = {}  # the one step whose weights the model has
        self._folders = list(dict.fromkeys(each.training_folder for each in self.steps.values()))
        # Taken before any weights are read, so that a checkpoint that changes later cannot pass for the same.
        self.stamps = {step: file_stamp(checkpoint.path) for step, checkpoint in self.steps.items()}

    def load(self, step: int) -> nn.Module | None:
        """The model with this step's weights, or None for a checkpoint that cannot be used."""
        path = self.steps[step].path
        if path not in self.failed and step not in self._loaded:
            self._loaded.clear()
            self._expected.pop(step, None)
            following = next((self.steps[number].path for number in self._expected), None)
            try:
                with self._ahead.opened(path, following) as checkpoint:
                    self._loaded[step] = self._models.load(checkpoint)
            except CheckpointError as error:
                self.failed[path] = str(error)
        return self._loaded.get(step)

    def load_first(self, candidates: list[int]) -> tuple[int, nn.Module]:
        for step in candidates:
            if (network := self.load(step)) is not None:
                return step, network
        raise CheckpointError(self.failed[self.steps[candidates[0]].path])

    def name_of(self, step: int) -> str:
        """The checkpoint's path from the training's folder, or from the folder that holds all of them."""
        root = os.path.commonpath([os.path.abspath(folder) for folder in self._folders])
        return Path(os.path.relpath(self.steps[step].path, root)).as_posix()

    def attach_logs(self, writer: RunWriter) -> None:
        """In the order of training, since a resumed one may have gone on in another folder."""
        copy_logs(self._folders)
        first = next(iter(self.steps.values()))
        if logs := [found for found in dict.fromkeys(map(find_log, self._folders)) if found]:
            try:
                attach_log(writer, logs, framework="lightning" if first.framework == "lightning" else None)
            except InputError as error:
                _notes.warning(printable(f"The log was not attached; `penult log` can do that. {error}"))
        unmarked = {name for name, series in writer.run.series_info.items() if not series.monitored}
        if declared := {name: facts for name, facts in first.declared.items() if name in unmarked}:
            declare_series(writer, declared)

    def close(self) -> None:
        self._ahead.close()


def _require_steps(numbered: NumberedCheckpoints) -> None:
    names = listed((path.name for path in numbered.unplaced), 5)
    remedy = "put it in the name, as in epoch_3.pt or step_500.pt, or save it under the key 'epoch' or 'step'"
    if not numbered.steps:
        if numbered.failed:
            raise CheckpointError(next(iter(numbered.failed.values())))
        if numbered.unplaced:
            raise InputError(f"Nothing says which step each checkpoint is ({names}): {remedy}.")
        raise InputError("None of these files holds a model's weights: save model.state_dict(), alone or in a dict.")
    for step, checkpoint in numbered.steps.items():
        if counts_named(checkpoint.path.name)[numbered.unit != "epoch"] not in (None, step):
            said = f"{checkpoint.path.name} is {numbered.unit} {step}"
            _notes.info(printable(f"Steps are those that the checkpoints hold, not those in their names: {said}."))
            break
    if numbered.unplaced:
        _notes.warning(printable(f"Left out {names}, with no step to be placed at: {remedy}."))
