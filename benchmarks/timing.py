"""Clocks and memory gauges that the benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

Name = TypeVar("Name")

# A child's ru_maxrss starts from its parent's, so the child reads its own high-water mark. Linux only.
_REPORT_PEAK = """
import atexit
atexit.register(lambda: print("\\n", open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
"""


def best_times(contenders: Mapping[Name, Callable[[], object]], repeats: int) -> dict[Name, float]:
    """Each contender's shortest time. They take turns, so that a slow spell of the machine hits them alike."""
    times = dict.fromkeys(contenders, float("inf"))
    for _ in range(repeats):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            times[name] = min(times[name], time.perf_counter() - start)
    return times


class Process(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def run_python(code: str, *arguments: object) -> Process:
    """Run code in a new interpreter, start-up included."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _REPORT_PEAK + code, *map(str, arguments)], capture_output=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    output, _, kilobytes = done.stdout.decode().rstrip().rpartition("\n")
    return Process(seconds, int(kilobytes) * 1024 / 1e6, output)


def run_penult(*arguments: object) -> Process:
    return run_python("from penult.cli.main import main; main()", *arguments)
