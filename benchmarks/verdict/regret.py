"""Judge the runs that `train` made.

    python -m benchmarks.verdict.regret WORK design final [--every-run] [--live]

Regret is the test loss at the chosen step over the lowest test loss, minus one, in percent.
"""

import argparse
from pathlib import Path

import pandas as pd

from penult.analyze import best_step, should_stop
from penult.analyze.curves.turning import regret
from penult.store import Run, open_run

from ..tables import show
from .trainings import BOOKS, FIRST_IMAGES, TRAININGS, Training

RULES = ["train", "stopped live", "vovu", "last step", "validation", "calibrated", "calibrated on the test rows"]
LEVELS = ["high", "medium", "low", "none"]
STATISTICS = {
    "runs": "count",
    "median": "median",
    "mean": "mean",
    "90th percentile": lambda values: values.quantile(0.9),
    "worst": "max",
}


def judged(training: Training, run: Run, live: bool) -> dict[str, object]:
    loss = run.series("test_loss")
    trained, validated = best_step(run, using="train"), best_step(run, using="validation")
    row: dict[str, object] = {
        "run": training.name,
        "kind": training.kind,
        "last step": 100 * regret(loss, run.steps[-1]),
        "vovu": 100 * regret(loss, best_step(run, signal="vovu").step),
        "state": trained.state,
    }
    for name, verdict in (("train", trained), ("validation", validated)):
        first, last = verdict.good_steps
        row |= {
            name: 100 * regret(loss, verdict.step),
            f"{name} confidence": verdict.confidence,
            f"{name} covered": loss.loc[first:last].min() <= 1.01 * loss.min(),
            f"{name} width": (last - first) / run.steps[-1],
        }
    if trained.measure == "estimated_loss":
        row["level"] = 100 * abs(trained.curve[trained.step] / loss[trained.step] - 1)
    if live:
        stop = next((step for step in run.steps if should_stop(run, using="train", until=step)), run.steps[-1])
        row["stopped live"] = 100 * regret(loss, best_step(run, using="train", until=stop).step)
    if "test_accuracy" in run.series_info:
        lost = 100 * (run.series("test_accuracy").max() - run.series("test_accuracy"))
        row["accuracy: last step"] = lost.iloc[-1]
        row["accuracy: training data alone"] = lost[best_step(run, using="train", objective="accuracy").step]
        if training.data not in BOOKS:
            calibrated = best_step(run, objective="calibrated")
            row["calibrated"] = None if calibrated.regret is None else 100 * calibrated.regret
            bound = best_step(run, using="test", objective="calibrated").regret
            row["calibrated on the test rows"] = None if bound is None else 100 * bound
            row["accuracy: validation loss"] = lost[validated.step]
            row["accuracy: calibrated"] = lost[calibrated.step]
    return row


def summarise(values: dict[str, pd.Series], index: str, title: str) -> None:
    rows = [
        {index: name, **{label: round(each.astype(float).agg([how]).iloc[0], 1) for label, how in STATISTICS.items()}}
        for name, each in values.items()
        if each.notna().any()
    ]
    show(rows, title)


def report(table: pd.DataFrame, part: str) -> None:
    summarise({name: table[name] for name in RULES if name in table}, "chosen by", f"Regret, {part} runs")
    summarise(dict(list(table.groupby("kind")["train"])), "kind", f"Regret from training data alone, {part} runs")
    accuracies = {name.removeprefix("accuracy: "): table[name] for name in table if name.startswith("accuracy: ")}
    summarise(accuracies, "chosen by", f"Points of test accuracy lost, {part} runs")
    for name in ("train", "validation"):
        levels = {level: table[name][table[f"{name} confidence"] == level] for level in LEVELS}
        summarise(levels, "confidence", f"Regret by confidence, using {name}, {part} runs")
        print(
            f"Using {name}, good_steps holds a step within 1% of the best in {table[f'{name} covered'].mean():.0%} of "
            f"runs. Its median width is {table[f'{name} width'].median():.0%} of the run.\n"
        )
    wrongly = (table["state"] == "still improving") & (table["last step"] > 10)
    print(f"Still improving, though test loss had risen by over 10%: {wrongly.sum()} of {len(table)} runs.")
    print(f"The estimate misses the test loss at its step by a median of {table['level'].median():.0f}%.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=["design", "final"])
    parser.add_argument("--every-run", action="store_true", help="also print a row for each run")
    parser.add_argument("--live", action="store_true", help="also stop each run as should_stop would")
    arguments = parser.parse_args()
    tables = []
    for part in arguments.parts:
        trainings = [each for each in TRAININGS if each.final == (part == "final")]
        rows = [judged(each, open_run(arguments.work / f"{each.name}.zarr"), arguments.live) for each in trainings]
        tables.append(table := pd.DataFrame(rows))
        report(table, part)
        if arguments.every_run:
            show(table.round(2).to_dict("records"), f"Every run, {part}")
    everything = pd.concat(tables).set_index("run")["train"]
    first = everything[everything.index.isin([each.name for each in FIRST_IMAGES])]
    summarise({"train": first}, "chosen by", "Regret on the image runs of FIRST_IMAGES")


if __name__ == "__main__":
    main()
