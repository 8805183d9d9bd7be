"""Parameters that several views take. Only one with a `Meta` can be given over HTTP."""

from typing import Annotated, Literal

from msgspec import Meta

from ...store import MAX_NAME_LENGTH, MAX_STEP

MAX_RUNS = 100  # in one report or comparison
QUICK_METHODS = ("pca", "svd", "random-projection")  # these take milliseconds a frame, and the others about a second


def text(description: str) -> Meta:
    return Meta(description=description, max_length=MAX_NAME_LENGTH)


Probe = Annotated[str | None, text("By default the training probe.")]
Layer = Annotated[str | None, text("By default the last hidden layer.")]
Method = Annotated[str, text("An embedding method, such as pca, tsne or umap.")]
Step = Annotated[int | None, Meta(description="By default the last.", ge=-MAX_STEP, le=MAX_STEP)]
Using = Annotated[
    Literal["auto", "validation", "train", "activations", "test"], Meta(description="The data that chooses.")
]
Objective = Annotated[Literal["loss", "accuracy"], Meta(description="What the checkpoint should be best at.")]
