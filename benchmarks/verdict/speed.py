"""What the verdict from training data costs, on one thread: after a training, and while it runs.

    python -m benchmarks.verdict.speed WORK --data FOLDER --fashion FOLDER

The training is the VOVU paper's, with 5,000 rows recorded after each of its 100 epochs.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy

from penult.analyze import should_stop
from penult.capture import Recorder

from ..tables import show
from .networks import build
from .rows import Folders, load
from .train import add_folders
from .trainings import FIRST_IMAGES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    add_folders(parser)
    arguments = parser.parse_args()
    paper, address = FIRST_IMAGES[0], arguments.work / "speed.zarr"
    images, labels = load(paper, Folders(arguments.data, arguments.fashion))[0]["train"]
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    model = build(paper, images.shape[1:], 10)
    optimizer = torch.optim.SGD(model.parameters(), paper.rate, momentum=0.9, fused=True)
    training = stopping = 0.0
    with tempfile.TemporaryDirectory() as caches:
        os.environ |= {"PENULT_CACHE_DIR": f"{caches}/live", "PENULT_THREADS": "1"}
        with Recorder(model, address, (images, labels), perturb=False, overwrite=True) as recorder:
            for epoch in range(1, paper.epochs + 1):
                start = time.process_time()
                for rows in torch.randperm(len(labels)).split(paper.batch):
                    optimizer.zero_grad()
                    cross_entropy(model(images[rows]), labels[rows]).backward()
                    optimizer.step()
                training += time.process_time() - start
                recorder.capture(epoch)
                start = time.process_time()
                should_stop(recorder.address)
                stopping += time.process_time() - start
        os.environ["PENULT_CACHE_DIR"] = f"{caches}/empty"
        # A child of this process would count its memory too, so the command reads its own.
        command = (
            "import sys; from penult.analyze import best_step; best_step(sys.argv[1]); print(open(sys.argv[2]).read())"
        )
        status = subprocess.check_output([sys.executable, "-c", command, address, "/proc/self/status"], text=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    show(
        [
            {"work": "best_step, uncached, with Python's start", "CPU s": used.ru_utime + used.ru_stime, "MB": peak},
            {"work": "the training", "CPU s": training},
            {"work": "should_stop after every epoch", "CPU s": stopping, "% of training": 100 * stopping / training},
        ]
    )


if __name__ == "__main__":
    main()
