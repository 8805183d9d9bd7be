"""Parameters that several views take. Only one with a `Meta` can be given over HTTP."""

from typing import Annotated

from msgspec import Meta

from ...analyze.embedding import METHODS
from ...store import MAX_NAME_LENGTH, MAX_STEP

MAX_RUNS = 100  # in one report or comparison
SHOWN_ROWS, MAX_ROWS = 5_000, 200_000


def is_quick(method: str) -> bool:
    """A method that streams its rows takes milliseconds a frame, and the others about a second."""
    return method in METHODS and METHODS[method].streams


def text(description: str) -> Meta:
    return Meta(description=description, max_length=MAX_NAME_LENGTH)


Probe = Annotated[str | None, text("By default the training probe.")]
Layer = Annotated[str | None, text("By default the last hidden layer.")]
Method = Annotated[str, text(f"One of {', '.join(f'`{name}`' for name in METHODS)}.")]
Step = Annotated[int | None, Meta(description="By default the last.", ge=-MAX_STEP, le=MAX_STEP)]
MaxRows = Annotated[int, Meta(description="Beyond this, a sample.", ge=2, le=MAX_ROWS)]
