"""Times replay beside the fastest other way to the same activations. Start-up is left out.

    python -m benchmarks.capture.replay WORK --cifar DIR --texts FILE.csv

`--cifar` holds test/<class>/, and the CSV file has the columns `text` and `label`. The fine-tune is kept in WORK.
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.capture import images, texts
from benchmarks.capture.comparison import Comparison
from benchmarks.tables import show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--cifar", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1, help="a share of the checkpoints and samples, for a trial")
    options = parser.parse_args()
    with redirect_stdout(sys.stderr):  # the frameworks print their progress
        found: list[Comparison] = [
            images.from_files(options.cifar, options.work, options.scale),
            texts.fine_tune(options.texts, options.work, options.scale),
            *images.in_memory(options.cifar, options.work, options.scale),
        ]
    show(each.row() for each in found)


if __name__ == "__main__":
    main()
