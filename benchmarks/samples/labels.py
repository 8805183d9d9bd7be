"""How well wrong labels are ranked and flagged, beside cleanlab, on the runs of the regret benchmark.

python -m benchmarks.samples.labels RUNS [--part design|final]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.tables import show
from penult.analyze import samples
from penult.store import Run, open_run

FINAL = ("satellite", "vowel", "ionosphere", "shuttle", "cancer", "churn", "polarity", "cifar")
# Generated, or labelled by how each sample was made.
KNOWN_RIGHT = ("teacher", "letter", "vowel", "shuttle", "digits", "wine")


def cleanlab(run: Run, step: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.unique(run.labels("train"), return_inverse=True)[1]
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    chances = cross_val_predict(head, run.activations(step, "train")[:], labels, method="predict_proba")
    return -get_label_quality_scores(labels, chances), find_label_issues(labels, chances, n_jobs=1)


def judge(truth: Path) -> list[dict[str, object]]:
    name = truth.name.removesuffix(".truth.npz")
    run = open_run(truth.with_name(f"{name}.zarr"))
    if run.probes["train"].task != "single-label":
        return []
    wrong = run.labels("train") != np.load(truth)["label"]
    if not wrong.any() and not name.startswith(KNOWN_RIGHT):
        return []
    table = samples(run, "train")
    found = {
        "Penult": (table["suspicion"], table["suspect"]),
        "cleanlab, best step": cleanlab(run, table.attrs["step"]),
        "cleanlab, last step": cleanlab(run, run.steps[-1]),
    }
    return [
        {"run": name, "method": method}
        | (
            {"precision": average_precision_score(wrong, scores), "f1": f1_score(wrong, flags)}
            if wrong.any()
            else {"flagged": np.mean(flags)}
        )
        for method, (scores, flags) in found.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--part", choices=["design", "final"], nargs="+", default=["design", "final"])
    parser.add_argument("--each", action="store_true", help="also list every run")
    options = parser.parse_args()
    threadpool_limits(1, "blas")  # scikit-learn's small products are far slower on several threads
    warnings.simplefilter("ignore")  # of the peer's heads that stop at their limit of iterations
    for part in options.part:
        paths = [p for p in sorted(options.runs.glob("*.truth.npz")) if p.name.startswith(FINAL) == (part == "final")]
        table = pd.DataFrame([row for path in paths for row in judge(path)])
        noisy, clean = table.dropna(subset="f1"), table.dropna(subset="flagged")
        precision = noisy.pivot(index="run", columns="method", values="precision")
        rows = [
            {
                "": method,
                "Mean average precision": precision[method].mean(),
                "Penult ahead or level": "" if method == "Penult" else (precision["Penult"] >= precision[method]).sum(),
                "F1 of the flags": noisy["f1"][noisy["method"] == method].mean(),
                "Right labels flagged: median": f"{clean['flagged'][clean['method'] == method].median():.1%}",
                "Mean": f"{clean['flagged'][clean['method'] == method].mean():.1%}",
            }
            for method in precision
        ]
        show(rows, f"{part.title()}: {len(precision)} runs with wrong labels, and {clean['run'].nunique()} with none")
        if options.each:
            print(table.pivot(index="run", columns="method").round(3).to_string())


if __name__ == "__main__":
    main()
