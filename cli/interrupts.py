"""Ctrl-C ends any command within two seconds.

KeyboardInterrupt alone cannot promise that. It waits for a call into BLAS, a compiled loop or a request to return,
and the program's exit then waits for every thread. So a command gets a second to tidy up, and is then ended where it
stands. That loses nothing: runs, results and output files are all written so that they outlast a kill.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..common.files import delete_temporary_files

_STOPPED = "Stopped. What is stored is kept: repeat the command to go on.\n"
_STATUS = 128 + signal.SIGINT
_SHOW_CURSOR = "\x1b[?25h\n"  # which a progress bar hides

_interrupted, _said_stopped = threading.Event(), threading.Event()


def watch_for_interrupts() -> None:
    """For the rest of the process's life, so only for a process that is the command."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return  # a shell's background job ignores Ctrl-C
    show_cursor = _SHOW_CURSOR * os.isatty(2)
    script = os.path.join(os.path.dirname(__file__), "watchdog.py")
    received, signals = os.pipe()  # both ends stay open here, so that no signal is written to a closed pipe
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", script, str(os.getpid()), show_cursor + _STOPPED],
        stdin=received,
        stdout=subprocess.PIPE,
        # Out of the reach of the terminal's Ctrl-C, on POSIX and on Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    assert watchdog.stdout
    orders = watchdog.stdout.fileno()

    def exit_when_told() -> None:
        if os.read(orders, 1):
            os.write(2, (show_cursor + _STOPPED * (not _said_stopped.is_set())).encode())
            # No other exit handler may run: one could close a run that the command is still writing.
            delete_temporary_files()
            dismiss()
            os._exit(_STATUS)

    @atexit.register
    def dismiss() -> None:
        watchdog.kill()
        watchdog.wait()

    if os.name == "posix":
        os.set_blocking(signals, False)
    # Python writes to this the moment that a signal arrives, whatever the program is busy with.
    signal.set_wakeup_fd(signals)
    signal.signal(signal.SIGINT, _interrupt)
    threading.Thread(target=exit_when_told, daemon=True).start()


def _interrupt(*details: object) -> None:
    if not _interrupted.is_set():  # a second one would only break off the tidying up
        _interrupted.set()
        raise KeyboardInterrupt


@contextmanager
def stopping_quietly() -> Iterator[None]:
    """Turns Ctrl-C into one line and the usual exit status, also where a library has made another error of it."""
    try:
        yield
    except (KeyboardInterrupt, Exception) as error:
        if not isinstance(error, KeyboardInterrupt) and not _interrupted.is_set():
            raise
        _said_stopped.set()
        sys.stderr.write(_STOPPED)
        raise SystemExit(_STATUS) from None
