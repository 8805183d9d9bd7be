"""`penult serve` as a user starts it, on a free loopback port."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx


def be_patient(request):
    if "wait" not in request.url.params:
        request.url = request.url.copy_add_param("wait", 300)


@contextmanager
def serving(root, cache, *options, **environment):
    """Yields a client, whose `process` is the server."""
    command = [sys.executable, "-m", "penult.cli", "serve", str(root), "--port", "0", "--workers", "1", *options]
    environment = os.environ | {"PENULT_CACHE_DIR": str(cache), "PENULT_TOKEN": ""} | environment
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = process.stdout.readline().strip()
            with httpx.Client(base_url=address, event_hooks={"request": [be_patient]}, timeout=300) as client:
                client.process = process
                yield client
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode in (0, 130)  # the second if a busy machine gave it no time to tidy up
