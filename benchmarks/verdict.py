"""How much test loss each way of choosing a checkpoint gives away, on small real trainings.

    python benchmarks/verdict.py WORK design final sweep --fashion FOLDER --cifar FOLDER

Each training is trained, replayed into a run and judged. WORK keeps all of it, so a second call resumes.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
from tables import show
from verdict_runs import FINAL_CHECK, SWEEP, TRAININGS, Training, build, load, train

from penult.analyze import best_step, compare, metrics, should_stop
from penult.analyze.curves.turning import regret, smooth
from penult.capture import replay
from penult.store import Run, open_run


def recorded(training: Training, folders: dict[str, Path], work: Path) -> Run:
    print(training.name, file=sys.stderr)
    folder = work / training.name
    address = folder / "run.zarr"
    if not (address.exists() and open_run(address).steps == list(training.steps)):
        train(training, folders, folder / "checkpoints")
        replay(folder / "checkpoints", address, model=lambda: build(training), data=lambda: load(training, folders))
    return open_run(address)


def judged(run: Run) -> dict[str, float | str]:
    """Each rule's regret in percent, and what else the default said."""
    default = best_step(run, using="train")
    stop = next((step for step in run.steps if should_stop(run, using="train", until=step)), run.steps[-1])
    loss, accuracy = run.series("test_loss"), run.series("test_accuracy")
    steps = {
        "default": default.step,
        "stopped live": best_step(run, using="train", until=stop).step,
        "no perturbed probe": best_step(run, using="activations").step,
        "VOVU's rise": best_step(run, signal="vovu").step,
        "lowest VOVU": int(metrics(run, "vovu")["vovu"].idxmin()),
        "last step": run.steps[-1],
        "250 validation": best_step(run, using="validation").step,
        # What a rule would give that knew the test loss's course, but not its jumps from step to step.
        "smoothed test loss": int(loss.index[smooth(loss.to_numpy(), 1.5).argmin()]),
    }
    return {name: 100 * regret(loss, step) for name, step in steps.items()} | {
        "trained when stopped": 100 * stop / run.steps[-1],
        "worst end of good range": 100 * max(regret(loss, step) for step in default.good_steps),
        "accuracy lost": 100 * (accuracy.max() - accuracy[best_step(run, using="train", objective="accuracy").step]),
        "accuracy lost at last step": 100 * (accuracy.max() - accuracy.iloc[-1]),
        "confidence": default.confidence,
        "state": default.state,
    }


def show_rounded(table: pd.DataFrame, index: str, title: str, digits: int = 1) -> None:
    show(table.round(digits).rename_axis(index).reset_index().to_dict("records"), title)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=["design", "final", "sweep"])
    parser.add_argument("--fashion", type=Path, required=True, help="Fashion-MNIST's four IDX files")
    parser.add_argument("--cifar", type=Path, required=True, help="CIFAR-10 as {train,test}/CLASS/*.jpg")
    parser.add_argument("--again", metavar="WORD", default="fresh", help="draws the final check's seeds")
    arguments = parser.parse_args()
    folders = {"fashion": arguments.fashion, "cifar": arguments.cifar}
    trainings = {
        "design": [each for each in TRAININGS if each.name not in FINAL_CHECK],
        "final": [
            replace(each, name=f"{each.name}-{arguments.again}") for each in TRAININGS if each.name in FINAL_CHECK
        ],
        "sweep": SWEEP,
    }
    for part in arguments.parts:
        runs = {each.name: recorded(each, folders, arguments.work) for each in trainings[part]}
        if part == "sweep":
            # VOVU ranks only networks with the same modules.
            alike = {each.name: runs[each.name] for each in SWEEP if not each.dropout}
            for using, compared in (("validation", runs), ("train", runs), ("activations", alike)):
                found = compare(compared, using=using)
                shortfall = regret(found.ranking["test_loss"].reset_index(drop=True), 0)
                title = f"Sweep, using {using}. {found.summary} Its test loss is {shortfall:.1%} above the best run's."
                show_rounded(found.agreement, "signal", title, 3)
            continue
        table = pd.DataFrame.from_dict({name: judged(run) for name, run in runs.items()}, orient="index")
        show_rounded(table, "run", f"Regret in percent, {part} runs")
        show_rounded(table.select_dtypes("number").agg(["median", "max"]).T, "rule", f"Summary, {part} runs")
        by_confidence = table.groupby("confidence")["default"].agg(["count", "median", "max"])
        show_rounded(by_confidence, "confidence", f"The default's regret by its confidence, {part} runs")


if __name__ == "__main__":
    main()
