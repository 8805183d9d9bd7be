"""How well each measure ranks a sweep, and whether ties keep their promise on real rows.

    python -m benchmarks.ranking RUN...

The runs share their validation and test rows, as the sweep of benchmarks/verdict does.
"""

import argparse
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.tables import show
from penult.analyze import compare
from penult.analyze.ranking.buckets import deviations
from penult.analyze.ranking.standing import RunScore
from penult.analyze.ranking.ties import places
from penult.analyze.verdict.row_values import row_values
from penult.store import open_run

TRIALS = 200
CHOICES: list[dict[str, Any]] = [{}, {"using": "train"}, {"using": "activations"}, {"signal": "vovu"}]


def measures(runs: dict[str, Any]) -> None:
    rows = []
    for choice in CHOICES:
        found = compare(runs, signals=[], **choice)
        test = found.ranking["test_loss"]
        tau, above = found.agreement["tau"][found.ranked_by], test[found.best] / test.min() - 1
        rows.append({"Ranked by": found.ranked_by, "Kendall's tau": f"{tau:.2f}", "The first's regret": f"{above:.1%}"})
    show(rows, f"{len(runs)} runs, against their test loss")


def ties(runs: dict[str, Any]) -> None:
    """All test rows stand for the truth, and a random few of them for a validation probe."""
    steps = compare(runs, signals=[]).ranking["step"]
    losses = np.array([np.divide(*row_values(run, steps[name], "test", "loss")) for name, run in runs.items()])
    best, random, table = losses.mean(axis=1).argmin(), np.random.default_rng(0), []
    for count in (88, 250, 1000):
        probe: Any = SimpleNamespace(sample_ids=lambda _, count=count: np.arange(count))
        outcomes = []
        for _ in range(TRIALS):
            drawn = losses[:, random.integers(losses.shape[1], size=count)]
            moved = [deviations(probe, "", each, np.ones(count)) for each in drawn]
            scores = [RunScore("", each.mean(), 0, True, deviations=x) for each, x in zip(drawn, moved, strict=True)]
            ranks, chances = places(scores)
            weights = random.multinomial(count, np.full(count, 1 / count), 2000)
            plain = np.bincount((weights @ drawn.T).argmin(axis=1), minlength=len(runs)) / len(weights)
            leads = drawn.mean(axis=1).argmin() == best
            outcomes.append([leads, ranks[best] == 1, np.sum(ranks == 1), np.abs(chances - plain).max()])
        leads, kept, tied, gap = np.mean(outcomes, axis=0)
        table.append(
            {"Rows": count, "The best run leads": f"{leads:.0%}", "It has rank 1": f"{kept:.1%}"}
            | {"Runs with rank 1": tied, "Largest gap to a plain bootstrap's p_best": f"{gap:.3f}"}
        )
    show(table, f"Means of {TRIALS} draws from {losses.shape[1]:,} test rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    runs = {address: open_run(address) for address in parser.parse_args().runs}
    measures(runs)
    ties(runs)


if __name__ == "__main__":
    main()
