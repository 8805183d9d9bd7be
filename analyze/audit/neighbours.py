"""The samples that a network places nearest to one of them."""

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...store import Address, Run, open_run
from ..cache import cached
from ..verdict.api import best_step
from .columns import class_columns, described, with_annotations
from .scores import nearest_step
from .vectors import SampleVectors, real_probes


def neighbours(
    run: Run | Address,
    sample_id: int | str,
    step: int | None = None,
    *,
    probe: str | None = None,
    layer: str | None = None,
    count: int = 10,
) -> pd.DataFrame:
    """The nearest samples of every probe, by Euclidean distance. The sample itself comes first.

    Args:
        run: A run, or its address.
        sample_id: As `samples` gives it.
        step: By default the step to keep.
        probe: The probe that holds the sample. By default the first that has this id, training data first.
        layer: By default the last hidden layer.
        count: How many neighbours.

    Returns:
        A table of `probe`, `row`, `sample_id`, `label` and `distance`, with the run's previews and metadata.

    Example:
        >>> neighbours("run.zarr", 1, count=1)[["probe", "sample_id"]]  # its copy has leaked into the test data
           probe  sample_id
        0  train          1
        1   test          0
    """
    if count < 1:
        raise InputError(f"Ask for at least one neighbour, not {count}.")
    run = open_run(run)
    probes = real_probes(run, layer)
    own, place = _find(probes if probe is None else [SampleVectors(run, run.probe_name(probe), layer)], sample_id)
    step = nearest_step(own.steps, best_step(run).step) if step is None and own.steps else step
    if step is None or not run.is_finite(step, own.probe, layer):
        raise InputError(f"Probe {own.probe!r} has no finite activations at step {step}: choose another step.")
    centre = own.vector(step, place)
    parts = []
    for each in [own, *(each for each in probes if each.probe != own.probe and step in each.steps)]:
        key = "distances", run.activations(step, each.probe, layer).digest, each.rows, centre, count

        def nearest(each: SampleVectors = each) -> tuple[np.ndarray, np.ndarray]:
            distances = each.distances(step, centre)
            chosen = np.argsort(distances, kind="stable")[: count + 1]
            return chosen, distances[chosen]

        chosen, distances = cached(key, nearest)
        if each is own:  # it goes before its exact copies
            chosen, distances = np.append(place, chosen[chosen != place]), np.append(0, distances[chosen != place])
        columns = {"probe": each.probe, "row": each.rows[chosen], "sample_id": each.sample_ids[chosen]}
        if (classes := each.classes) is not None:
            columns |= class_columns(run, each.probe, "label", classes[chosen])
        parts.append(with_annotations(pd.DataFrame(columns | {"distance": distances}), run, each.probe))
    table = pd.concat(parts).sort_values("distance", kind="stable", ignore_index=True)[: count + 1]
    return described(table, own.probe, step, [note for each in probes for note in each.notes])


def _find(probes: list[SampleVectors], sample_id: int | str) -> tuple[SampleVectors, int]:
    for each in probes:
        # As text, since a command line or an address cannot say whether 17 is a number.
        if len(places := np.flatnonzero(each.sample_ids.astype(str) == str(sample_id))):
            return each, int(places[0])
        # Another probe may well have a different sample under the same id.
        if str(sample_id) in each.run.scored_rows(each.probe).sample_ids.astype(str):
            raise InputError(
                f"Probe {each.probe!r} keeps only the scores of sample {sample_id}, and not its activations: "
                "record with a larger max_samples, or name another probe with --probe."
            )
    examples = ", ".join(map(str, probes[0].sample_ids[:3]))
    raise InputError(f"No sample has the id {sample_id!r}: probe {probes[0].probe!r} has {examples}, ...")
