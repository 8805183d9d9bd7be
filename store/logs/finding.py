"""Finds the log that a framework leaves with its checkpoints."""

import os
import re
from pathlib import Path

from ...common.text_files import parse_json, read_text

_TRAINER_STATE = "trainer_state.json"


def find_log(checkpoints: str | os.PathLike[str]) -> Path | None:
    """The log that a framework wrote for a folder of checkpoints: a file, or a folder of events.

    Only places that surely belong to the same training are tried, so the result may be None.

    Args:
        checkpoints: The folder, or one checkpoint in it.

    Example:
        >>> pd.read_csv("history.csv").to_csv("checkpoints/metrics.csv", index=False)
        >>> find_log("checkpoints").name
        'metrics.csv'
    """
    folder = Path(os.path.abspath(checkpoints))
    folder = folder.parent if folder.is_file() else folder
    if state := _newest_trainer_state(folder):
        return state
    places = [folder, folder.parent] if folder.name in ("checkpoints", "weights") else [folder]
    if len(versions := [*folder.glob("version_*"), *folder.glob("lightning_logs/version_*")]) == 1:
        places += versions
    for place in places:
        for name in ("metrics.csv", "summary.csv"):
            if (place / name).is_file():
                return place / name
        # Ultralytics keeps its settings beside its results, and MMEngine begins a folder at each start.
        if (place / "results.csv").is_file() and (place / "args.yaml").is_file():
            return place / "results.csv"
        if len(scalars := [*place.glob("vis_data/scalars.json"), *place.glob("*/vis_data/scalars.json")]) == 1:
            return scalars[0]
        if any(place.glob("*tfevents*")):
            return place
    return None


def _newest_trainer_state(folder: Path) -> Path | None:
    """Each state holds the whole log up to its step."""
    saved = {
        int(found[1]): path
        for path in folder.glob(f"checkpoint-*/{_TRAINER_STATE}")
        if (found := re.fullmatch(r"checkpoint-(\d+)", path.parent.name))
    }
    # The folder's own state is written at the end, so it may be left over from before a resumed training.
    readable = ((step, path) for step, path in sorted(saved.items(), reverse=True) if _global_step(path) is not None)
    step, newest = next(readable, (-1, None))
    own_step = _global_step(folder / _TRAINER_STATE)
    return folder / _TRAINER_STATE if own_step is not None and own_step > step else newest


def _global_step(state: Path) -> int | None:
    try:
        return int(parse_json(read_text(state))["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        return None  # missing or half-written
