"""One recorded training of a study: skipped if it is finished, and continued if it was stopped."""

import json
import logging
import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ..capture import Recorder
from ..common.files import replacing
from ..store import ConflictError, Run, RunNotFoundError, open_run
from .data.image_data import ImageData
from .settings import Setting
from .training import Training

log = logging.getLogger("penult")

# The most training that a stop can lose, beyond the epochs since the last capture.
SAVE_EVERY_SECONDS = 10


@dataclass(frozen=True)
class Recording:
    """One run. A training may have several, so that wide layers need not be stored for every probe."""

    name: str
    rows: Mapping[str, int]  # of the probes "train", "validation" and "test"
    layers: str = "penultimate"


@dataclass(frozen=True)
class Trial:
    setting: Setting
    recordings: tuple[Recording, ...]
    capture_every: int = 1
    score_every_epoch: bool = False  # log the test scores between captures too
    capture_untrained: bool = False

    def captures(self, epoch: int) -> bool:
        return epoch % self.capture_every == 0 or epoch == self.setting.epochs


@dataclass(frozen=True)
class TrialRunner:
    """Runs go to `folder`/runs, and the state of an unfinished training to `folder`/unfinished."""

    folder: Path
    device: torch.device
    progress: Callable[[int, int], None] | None = None

    def run(self, trial: Trial, data: ImageData) -> list[Run]:
        """A run for each of the trial's recordings."""
        addresses = [self.folder / "runs" / f"{recording.name}.zarr" for recording in trial.recordings]
        saved = self.folder / "unfinished" / f"{trial.recordings[0].name}.pt"
        # Through JSON, so that they compare equal to those that a run gives back.
        settings = json.loads(json.dumps({**asdict(trial.setting), "data": data.fingerprint}))
        steps = [_recorded_steps(address, settings) for address in addresses]
        if not all(trial.setting.epochs in each for each in steps):
            training = Training(trial.setting, data, self.device)
            _resume(training, saved, steps)
            log.info("Training %s%s.", trial.recordings[0].name, f" from epoch {training.epoch}" * bool(training.epoch))
            with ExitStack() as stack:
                recorders = [
                    stack.enter_context(_recorder(training, recording, address, settings, data))
                    for recording, address in zip(trial.recordings, addresses, strict=True)
                ]
                self._train(trial, training, recorders, saved)
        saved.unlink(missing_ok=True)
        return [open_run(address) for address in addresses]

    def _train(self, trial: Trial, training: Training, recorders: list[Recorder], saved: Path) -> None:
        # Where the probe is all of the test data, a capture computes its scores anyway.
        probes_test = all(each.rows.get("test", 0) >= len(training.test_set[1]) for each in trial.recordings)

        def capture(epoch: int) -> None:
            scores: dict[str, Any] = {} if probes_test and not trial.score_every_epoch else training.test_scores()
            for recorder in recorders:
                recorder.capture(epoch, **scores)

        if trial.capture_untrained and not training.epoch:
            capture(0)
        saved_at = time.monotonic()
        for epoch in training.epochs():
            if trial.captures(epoch):
                capture(epoch)
                # Only at a capture, where the run knows these weights and so can join the history to them.
                if time.monotonic() - saved_at >= SAVE_EVERY_SECONDS:
                    _save(training, saved)
                    saved_at = time.monotonic()
            elif trial.score_every_epoch:
                recorders[0].log(epoch, **training.test_scores())
            if self.progress:
                self.progress(epoch, trial.setting.epochs)


def _recorded_steps(address: Path, settings: dict[str, Any]) -> list[int]:
    try:
        run = open_run(address)
    except RunNotFoundError:
        return []
    if changed := [name for name, value in settings.items() if run.provenance.settings.get(name) != value]:
        raise ConflictError(
            f"{address} was recorded with other {'data' if changed == ['data'] else 'settings'}: "
            "give this study another folder with -o."
        )
    return run.steps


def _recorder(
    training: Training, recording: Recording, address: Path, settings: dict[str, Any], data: ImageData
) -> Recorder:
    splits = {"train": training.train_set, "validation": training.validation_set, "test": training.test_set}
    probes = {name: tuple(part[:rows] for part in splits[name]) for name, rows in recording.rows.items()}
    return Recorder(
        training.model,
        address,
        probes,
        max_samples=None,
        layers=recording.layers,
        perturb=False,
        class_names=data.class_names,
        settings=settings,
    )


def _save(training: Training, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(training.state_dict(), file)


def _resume(training: Training, path: Path, steps: list[list[int]]) -> None:
    """Without a saved state that every run leads up to, the training starts again, and supersedes its old steps."""
    if not path.exists():
        return
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        log.warning("%s is damaged, so this training starts again.", path)
        return
    if all(state["epoch"] in each for each in steps):
        training.load_state_dict(state)
