import json

import numpy as np

from penult.analyze import slices
from penult.analyze.audit.group_scan import unusual_groups
from penult.store import create_run
from tests.analyze.audit.trainings import blobs, train


def test_a_planted_slice_is_found_in_the_activations_and_by_metadata(tmp_path, penult):
    shifted, plain = blobs(1000, 7, spread=1.6), blobs(1000, 8, spread=1.6)
    shifted.inputs[:30] = 0.5 * shifted.inputs[:30] + 2 * np.random.default_rng(9).normal(size=20)
    train(path := tmp_path / "run.zarr", {"train": blobs(600, 6, spread=1.6), "val": shifted, "test": plain}, 4, 4)
    generator = np.random.default_rng(0)
    harmless = {"age": generator.normal(size=1000), "shop": generator.integers(8, size=1000)}
    with create_run(path) as writer:
        writer.annotate("val", range(1000), metadata=harmless | {"camera": ["old"] * 30 + ["new"] * 970})
        writer.annotate("test", range(1000), metadata=harmless)
    table = slices(path)
    assert table["source"].tolist() == ["metadata", "activations"] and table["name"][0] == "camera = old"
    assert table["sample_ids"][0] == list(range(30)) and np.mean(np.array(table["sample_ids"][1]) < 30) > 0.7
    assert json.loads(penult("slices", path, "--format", "json").out)[0]["sample_ids"] == list(range(30))
    assert "has no group" in penult("slices", path, "--probe", "test").out


def test_chance_gives_a_finding_no_more_often_than_the_level():
    generator = np.random.default_rng(0)
    groups = [generator.choice(200, 15, replace=False) for _ in range(50)]
    strata = np.arange(200) % 2
    trials = (generator.exponential(1 + 4 * strata) for _ in range(100))
    assert 2 <= sum(any(True for _ in unusual_groups(groups, values, strata, 0.1)) for values in trials) <= 18
