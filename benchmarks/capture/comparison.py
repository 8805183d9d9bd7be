"""One row of the replay benchmark."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from benchmarks.timing import best_times

Setting = TypeVar("Setting")


class Comparison(NamedTuple):
    work: str
    seconds: Mapping[str, float]  # of "Penult" and of each peer

    def row(self) -> dict[str, object]:
        ours = self.seconds["Penult"]
        theirs, peer = min((seconds, name) for name, seconds in self.seconds.items() if name != "Penult")
        return {
            "Replay": self.work,
            "Penult, s": ours,
            "Fastest peer": peer,
            "Peer, s": theirs,
            "Speed-up": f"{theirs / ours:.1f}x",
        }


def fastest(settings: Iterable[Setting], trial: Callable[[Setting], object]) -> Setting:
    """Peers run with whichever of their settings is fastest on this machine."""
    times = best_times({setting: partial(trial, setting) for setting in settings}, 2)
    return min(times, key=times.__getitem__)
