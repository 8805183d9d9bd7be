"""The report and the service: sizes, times to the screen, and answers through HTTP.

    python -m benchmarks.service WORK

The run is the VOVU paper's setting on Fashion-MNIST, which is trained into WORK if it is not there.
"""

import argparse
import http.client
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.tables import show
from benchmarks.timing import run_penult
from penult.store import RunWriter, create_run

RUN = "fashion-mnist.zarr"
MANY_RUNS, CLIENTS, LOAD_SECONDS = 1_000, 20, 8
ALL_DRAWN = "#cka .main-svg, #pairs[data-step], #embedding[data-step], #loss .main-svg, #sample .main-svg"
MANY_POINTS, THEIR_STEPS = 200_000, 10
KEPT = "--keep-ids", "--keep-previews"

Results = dict[str, str]  # by what was measured


def prepare(work: Path) -> Path:
    """The served folder: the real run, and small ones up to a thousand."""
    root = work / "served"
    if not (root / RUN).exists():
        from penult.capture import Recorder
        from penult.studies.data.datasets import fashion_mnist
        from penult.studies.settings import VOVU_PAPER
        from penult.studies.training import Training

        training = Training(VOVU_PAPER, images := fashion_mnist())
        probes = {"train": training.train_set, "test": training.test_set}
        with Recorder(training.model, root / RUN, probes, class_names=images.class_names, previews=True) as recorder:
            for epoch in training.epochs():
                recorder.capture(epoch)
    for number in range(MANY_RUNS - 1):
        if not (path := root / "sweep" / f"{number:03}.zarr").exists():
            if number:
                shutil.copytree(path.with_stem("000"), path, copy_function=os.link)
            else:
                blobs(path, 10, 100)
    return root


def add_blobs(writer: RunWriter, step: int, rows: int) -> None:
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(10, 64)), np.arange(rows) % 10
    values = centres[labels] * np.log1p(step) + np.random.default_rng(step).normal(size=(rows, 64))
    writer.add(step, values.clip(min=0).astype(np.float32), labels=labels, weight=centres / 10)


def blobs(path: Path, steps: int, rows: int) -> None:
    with create_run(path) as writer:
        for step in range(1, steps + 1):
            add_blobs(writer, step, rows)


@contextmanager
def empty(variable: str) -> Iterator[None]:
    """Processes that start inside this find the cache that `variable` names empty."""
    before = os.environ.copy()
    with tempfile.TemporaryDirectory() as os.environ[variable]:
        yield
    os.environ.clear()
    os.environ.update(before)


@contextmanager
def chromium() -> Iterator[Browser]:
    flags = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP *.* ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def open_page(browser: Browser, address: str, ready: str, settled: bool = True) -> tuple[Page, float, list[str]]:
    """The page, the time from navigation to the first frame in which it is `ready`, and what it asked for."""
    page, requests = browser.new_page(viewport={"width": 1440, "height": 900}), []
    page.on("request", lambda request: requests.append(request.url))
    page.add_init_script(
        f"""window.drawn = new Promise((done, fail) => {{
          setTimeout(() => fail(new Error("The page was not drawn in 30 s.")), 30_000);
          const isDrawn = () => {json.dumps(ready.split(", "))}.every((each) => document.querySelector(each));
          const isBusy = () => {json.dumps(settled)} && document.querySelector("[aria-busy], [data-waiting]");
          const look = () => requestAnimationFrame(() => isDrawn() && !isBusy()
            ? setTimeout(() => done(performance.now())) : look());
          look();
        }})"""
    )
    page.goto(address)
    return page, page.evaluate("window.drawn") / 1000, [url for url in requests[1:] if not url.startswith("data:")]


def report(work: Path) -> Results:
    path = work / "report.html"
    with empty("PENULT_CACHE_DIR"):
        cold, cached = (run_penult("report", work / "served" / RUN, *KEPT, "-o", path) for _ in range(2))
    with chromium() as browser:
        times = []
        for _ in range(5):
            page, taken, requests = open_page(browser, path.as_uri(), ALL_DRAWN)
            assert not requests, requests
            times.append(taken)
            page.close()
    return {
        "Write a report": f"{cold.seconds:.3g} s in {cold.peak_megabytes:.0f} MB; cached, {cached.seconds:.2g} s",
        "Its size": f"{path.stat().st_size / 1e6:.3g} MB",
        "Open it, until every panel is drawn": f"{np.median(times):.2g} s; slowest of five, {max(times):.2g} s",
    }


class Client:
    def __init__(self, port: int) -> None:
        self.port, self._connection = port, http.client.HTTPConnection("127.0.0.1", port)

    def get(self, path: str, status: int = 200) -> bytes:
        self._connection.request("GET", path)
        reply = self._connection.getresponse()
        body = reply.read()
        if reply.status != status:
            raise RuntimeError(f"{path} gave {reply.status}: {body[:200]!r}")
        return body


@contextmanager
def served(root: Path) -> Iterator[int]:
    """The port, once the server answers."""
    command = [sys.executable, "-m", "penult.cli", "serve", str(root), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            port = int(process.stdout.readline().strip(" /\n").rpartition(":")[2])
            Client(port).get("/healthz")
            yield port
        finally:
            process.send_signal(signal.SIGINT)


def of_run(question: str, wait: int = 600) -> str:
    return f"/api/runs/{RUN}/{question}{'&' if '?' in question else '?'}wait={wait}"


def answers(work: Path) -> Results:
    questions = "info", "metrics?metric=vovu&metric=diversity", "verdict", "metrics", "correlations", "embedding"
    paths = [*map(of_run, questions)]
    with empty("PENULT_CACHE_DIR"), served(work / "served") as port:
        client = Client(port)
        for path in paths:
            client.get(path)
        alone = [1000 * seconds(partial(client.get, path)) for path in paths * 20]
        loaded = under_load(port, paths)
    return {
        "A cached answer over HTTP": f"{np.median(alone):.2g} ms",
        f"The same for {CLIENTS} clients, while t-SNE computes": f"{np.nanpercentile(loaded, 95):.0f} ms at the 95th "
        f"percentile; {np.isnan(loaded).sum()} errors in {len(loaded):,}",
    }


def under_load(port: int, paths: list[str]) -> np.ndarray:
    """The milliseconds of each answer, or NaN for an error."""
    watcher = Client(port)
    job = json.loads(watcher.get(of_run("trajectory?method=tsne&frames=100", wait=0), 202))

    def progress() -> float:
        return json.loads(watcher.get(f"/api/jobs/{job['id']}"))["progress"]

    while progress() <= 0.1:  # until the solver itself is at work
        time.sleep(0.1)
    end = time.perf_counter() + LOAD_SECONDS

    def ask(number: int) -> list[float]:
        client, times, turns = Client(port), [], cycle(np.roll(paths, number).tolist())
        while time.perf_counter() < end:
            try:
                times.append(seconds(lambda: client.get(next(turns))))
            except (RuntimeError, OSError, http.client.HTTPException):
                times.append(np.nan)
        return times

    with ThreadPoolExecutor(CLIENTS) as pool:
        return 1000 * np.concatenate(list(pool.map(ask, range(CLIENTS))))


def many(work: Path) -> Results:
    root = work / "served"
    with empty("PENULT_CACHE_DIR"), chromium() as browser, served(root) as port:
        page, taken, _ = open_page(browser, f"http://localhost:{port}/", "#runs tbody a")
        assert f"{MANY_RUNS:,} runs" in page.inner_text("#runs .foot")
        page.close()
        delays = growing(browser, root / "growing.zarr", port)
    return {
        f"List {MANY_RUNS:,} runs on screen": f"{taken:.2g} s",
        "Show a newly recorded step": f"{max(delays):.2g} s, slowest of four",
    }


def answer_time(page: Page, action: Callable[[], object]) -> float:
    """Milliseconds from the last key press or button release of `action` to the end of the next frame."""
    page.evaluate(
        """() => { window.answered = new Promise((done) => {
          const since = (start) => () => setTimeout(() => done(performance.now() - start));
          const timed = (event) => requestAnimationFrame(since(event.timeStamp));
          for (const name of ["keydown", "pointerup"]) addEventListener(name, timed, { once: true });
        }) }"""
    )
    action()
    return page.evaluate("window.answered")


def many_points(work: Path) -> Results:
    if not (path := work / "points" / "run.zarr").exists():
        blobs(path, THEIR_STEPS, MANY_POINTS)

    def lasso(reach: float) -> None:
        box = page.locator("#embedding canvas").bounding_box()
        assert box
        for number, angle in enumerate(np.linspace(0, 2 * np.pi, 12)):
            x, y = 0.5 + reach * np.cos(angle), 0.5 + reach * np.sin(angle)
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if not number:
                page.mouse.down()
        page.mouse.up()

    with empty("PENULT_CACHE_DIR"), chromium() as browser, served(path.parent) as port:
        Client(port).get("/api/runs/run.zarr/info?wait=600")
        page, drawn, _ = open_page(browser, f"http://localhost:{port}/#run=run.zarr", "#embedding[data-step]", False)
        page.wait_for_function(
            "() => !document.querySelector('[aria-busy], [data-waiting]')", timeout=600_000, polling=500
        )
        assert f"{MANY_POINTS:,} rows" in page.inner_text("#embedding .remark")
        page.locator("#embedding canvas").evaluate("canvas => canvas.scrollIntoView({block: 'center'})")
        page.get_by_role("slider").press("Home")

        def timed(action: Callable[[], object]) -> float:
            page.wait_for_timeout(1_000)
            return answer_time(page, action)

        steps = [timed(partial(page.keyboard.press, "ArrowRight")) for _ in range(5)]
        lassos = [timed(partial(lasso, reach)) for reach in (0.15, 0.2, 0.25, 0.3, 0.35)]
        assert "selected" in page.inner_text("#selection")
    return {
        f"Draw {MANY_POINTS:,} points": f"{drawn:.2g} s",
        "Change their step; lasso some": f"{np.median(steps):.0f} ms; {np.median(lassos):.0f} ms",
    }


def growing(browser: Browser, path: Path, port: int) -> list[float]:
    delays = []
    try:
        with create_run(path) as writer:
            add_blobs(writer, 1, 5_000)
            time.sleep(1)  # the list is a second old at most
            page = open_page(browser, f"http://localhost:{port}/#run={path.name}", "#embedding[data-step]")[0]
            page.keyboard.press("ArrowRight")
            for step in range(2, 6):
                add_blobs(writer, step, 5_000)
                delays.append(seconds(page.locator(f"#embedding[data-step='{step}']").wait_for))
            page.close()
    finally:
        shutil.rmtree(path)
    return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    prepare(work := parser.parse_args().work.resolve())
    results = report(work) | answers(work) | many(work) | many_points(work)
    show({"Work": name, "Result": result} for name, result in results.items())


if __name__ == "__main__":
    main()
