"""How much the viewer shows. The server imports this, so it imports nothing itself."""

from collections.abc import Sequence

MAX_RUNS = 100  # in one report or comparison
MAX_FRAMES = 200
SLOW_FRAMES = 6  # by default, for a method that is not quick
SHOWN_ROWS = 5_000
QUICK_METHODS = ("pca", "svd", "random-projection")  # these take milliseconds a frame, and the others about a second


def spaced(steps: Sequence[int], count: int, also: int | None = None) -> list[int]:
    """At most `count` of `steps` at a fixed stride, with the first and the last, and besides them `also`.

    With a fixed stride a growing run keeps most of its choice, and so most of its cached results.
    """
    stride = 1 if len(steps) <= count else -(-len(steps) // (count - 1))
    return sorted({*steps[:1], *steps[stride - 1 :: stride], *steps[-1:], *(step for step in steps if step == also)})
