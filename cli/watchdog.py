"""Ends a command that has not stopped soon after Ctrl-C. `interrupts.py` starts this script.

It is a process, since no thread can run while a library such as SciPy holds Python's lock. Its standard input gives
the number of each signal that the command receives, and ends when the command does.
"""

import os
import sys
import time

_SECONDS_TO_TIDY_UP = 1.1
_SECONDS_TO_EXIT = 0.4
_SIGINT, _SIGKILL = 2, 9  # importing `signal` would take as long as the rest of this script


def _watch(command: int, last_words: str) -> None:
    while (received := os.read(0, 1)) != bytes([_SIGINT]):
        if not received:
            return
    for seconds in (_SECONDS_TO_TIDY_UP, _SECONDS_TO_EXIT):
        time.sleep(seconds)
        try:
            os.write(1, b"!")  # asks the command to exit now
        except OSError:
            return  # it is gone
    os.write(2, last_words.encode())
    os.kill(command, _SIGKILL)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2])
