"""A worker process: reads queries from standard input, and writes back progress and then each answer."""

import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress

from ...common.errors import PenultError
from ...store import RunNotFoundError
from ..viewer.naming import explain
from .answers import compute
from .messages import Answer

_NICENESS = 5  # the server's own answers come first


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    replies, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints must not land among the replies

    def send(message: Answer | float) -> None:
        with lock:
            try:
                pickle.dump(message, replies)
                replies.flush()
            except BrokenPipeError:  # the server is gone
                os._exit(0)

    with suppress(EOFError):
        while query := pickle.load(sys.stdin.buffer):
            try:
                send(compute(query, lambda done, total: send(done / max(total, 1))))
            except (PenultError, OSError) as error:
                send(Answer.failure(404 if isinstance(error, RunNotFoundError) else 422, explain(error, query.runs)))
            except Exception as error:
                traceback.print_exc()
                send(Answer.failure(500, f"The job failed with {type(error).__name__}: see the server's log."))


if __name__ == "__main__":
    main()
