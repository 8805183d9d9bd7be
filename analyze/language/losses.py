"""A language model's loss at each step: over all tokens, and by their position or their frequency."""

from typing import Literal

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import Address, Run, open_run
from ...store.tasks import LOSS, MARGIN
from ..audit.columns import described
from ..audit.scores import Progress, held_out_probe, why_unscored
from .tokens import TokenProbe


def perplexity(run: Run | Address, probe: str | None = None, *, progress: Progress = None) -> pd.DataFrame:
    """A row for each probe and step: `loss`, `perplexity`, `accuracy`, and the tokens `learned` and `forgotten`.

    A token is learned at a step that predicts it after one that did not, and forgotten the other way round.

    Args:
        run: A run, or its address.
        probe: By default every probe with labels.
        progress: Called with the number of steps done, and their total.

    Example:
        >>> perplexity("lm.zarr").pivot(index="step", columns="probe", values="perplexity").round(1)
        probe  train   val
        step
        100     11.4  11.6
        200      7.0   7.4
        300      5.1   5.6
        400      4.2   4.7
    """
    run = open_run(run)
    names = [probe] if probe else [name for name in run.probes if not why_unscored(run, name)]
    rows: list[tuple[object, ...]] = []
    notes = []
    for tokens in (TokenProbe(run, name) for name in names or [run.probe_name()]):
        was_right = None
        for step, scores in tokens.by_step(progress):
            loss, right = scores[:, LOSS].mean(dtype=np.float64), scores[:, MARGIN] > 0
            moved = (None, None) if was_right is None else ((right & ~was_right).sum(), (was_right & ~right).sum())
            rows.append((tokens.probe, step, len(scores), loss, _exp(loss), right.mean(), *moved))
            was_right = right
        notes += tokens.notes
    columns = ["probe", "step", "tokens", "loss", "perplexity", "accuracy", "learned", "forgotten"]
    table = pd.DataFrame(rows, columns=columns).astype({"learned": "Int64", "forgotten": "Int64"})
    return described(table, probe, None, notes)


def token_loss(
    run: Run | Address,
    by: Literal["position", "frequency"] = "position",
    probe: str | None = None,
    *,
    progress: Progress = None,
) -> pd.DataFrame:
    """A row for each step and group of tokens, with its `tokens`, `loss` and `perplexity`.

    A group runs from `least` to `most`, and each is twice as wide as the one before.

    Args:
        run: A run, or its address.
        by: "position" in the sequence, from 0, or "frequency": how often the token occurs in the training probe.
        probe: By default a validation probe, else a test one, else the training probe.
        progress: Called with the number of steps done, and their total.

    Example:
        >>> token_loss("lm.zarr", "position").query("step == 400")[["least", "most", "tokens"]].to_numpy().tolist()
        [[0, 0, 20], [1, 1, 20], [2, 3, 40], [4, 7, 80], [8, 15, 160]]
    """
    if by not in ("position", "frequency"):
        raise InputError(f"by is 'position' or 'frequency', not {by!r}.")
    run = open_run(run)
    tokens = TokenProbe(run, probe or held_out_probe(run))
    values, notes = tokens.places, []
    if by == "frequency":
        counted = TokenProbe(run, None)
        values = np.bincount(counted.labels, minlength=tokens.labels.max() + 1)[tokens.labels]
        notes.append(f"Frequencies are counts among the {len(counted.labels):,} tokens of probe {counted.probe!r}.")
    bits, group, sizes = np.unique(np.frexp(values)[1], return_inverse=True, return_counts=True)
    least = 2 ** bits.astype(np.int64) // 2
    groups = {"least": least, "most": np.minimum(np.maximum(2 * least - 1, 0), values.max()), "tokens": sizes}
    table = pd.concat(
        pd.DataFrame({"step": step, **groups, "loss": np.bincount(group, scores[:, LOSS]) / sizes})
        for step, scores in tokens.by_step(progress)
    ).reset_index(drop=True)
    table["perplexity"] = _exp(table["loss"].to_numpy())
    return described(table, tokens.probe, None, [*notes, *tokens.notes])


@np.errstate(over="ignore")
def _exp(loss: np.ndarray) -> np.ndarray:
    return np.exp(loss)
