"""Worker processes, for the server and for batch jobs. A call in one can neither hold up nor bring down its caller."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import cloudpickle

Result = TypeVar("Result")


class WorkerDiedError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"ended by signal {-status}" if status < 0 else f"ended with status {status}")


class WorkerProcess:
    """One process, started when it is first needed and again after it has died. It ends when its parent does."""

    def __init__(self, environment: Mapping[str, str] | None = None, directory: str | None = None) -> None:
        self._environment, self._directory = {**os.environ, **(environment or {})}, directory
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise WorkerDiedError(0)
            if self._process and self._process.poll() is not None:
                _end(self._process)
                self._process = None
            self._process = self._process or subprocess.Popen(
                # -P keeps the working directory, which may hold another team's files, off the import path.
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                cwd=self._directory,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
            return self._process

    def call(
        self, function: Callable[..., Result], *arguments: Any, progress: Callable[..., None] | None = None
    ) -> Result:
        """`function(*arguments)`, with `progress=` if that is given. One call at a time.

        The function must return its errors: one that it raises is printed, and ends the process.
        """
        request = pickle.dumps(cloudpickle.dumps((function, arguments, bool(progress))))
        process = self.start()
        assert process.stdin and process.stdout
        while True:
            try:
                process.stdin.write(request)
                process.stdin.flush()
                is_result, content = pickle.load(process.stdout)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)  # for its own exit status
                raise WorkerDiedError(_end(process)) from None
            if is_result:
                return content
            assert progress
            progress(*content)
            request = b""

    def close(self) -> None:
        """End the process at once. A call that is under way on another thread raises WorkerDiedError."""
        with self._lock:
            self._closed = True
        if self._process:
            _end(self._process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _end(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    with suppress(OSError), process:  # closes the pipes
        pass
    return process.wait()


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever a library reads or prints must not touch the messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: SimpleQueue[bytes] = SimpleQueue()
    sending = threading.Lock()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                calls.put(pickle.load(requests))
        os._exit(0)  # the parent is gone

    def send(is_result: bool, content: Any) -> None:
        with sending, suppress(BrokenPipeError):
            pickle.dump((is_result, content), replies)
            replies.flush()

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments, reports = pickle.loads(calls.get())
        send(True, function(*arguments, **({"progress": lambda *state: send(False, state)} if reports else {})))


if __name__ == "__main__":
    _serve()
