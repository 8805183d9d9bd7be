"""The report and the service: sizes, times to the screen, and answers through HTTP.

    python -m benchmarks.service WORK [report] [http] [many] [points] [growth] [screenshot] [prepare]

The run is the VOVU paper's setting on Fashion-MNIST, which is trained into WORK if it is not there.
"""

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
from typing import Any

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.tables import show
from benchmarks.timing import run_penult
from penult.store import RunWriter, create_run

RUN = "fashion-mnist.zarr"
MANY_RUNS, CLIENTS, LOAD_SECONDS = 1_000, 20, 8
SIZES = (20, 2_000), (200, 2_000), (20, 20_000)  # steps and rows
ALL_DRAWN = "#cka .main-svg, #pairs[data-step], #embedding[data-step], #loss .main-svg, #sample .main-svg"
MANY_POINTS, THEIR_STEPS = 200_000, 10
KEPT = "--keep-ids", "--keep-previews"


def prepare(work: Path) -> Path:
    """The served folder: the real run, and small ones up to a thousand."""
    root = work / "served"
    if not (root / RUN).exists():
        from penult.studies.demo import record_demo

        record_demo(root / RUN, "fashion-mnist")
    for number in range(MANY_RUNS - 1):
        if not (path := root / "sweep" / f"{number:03}.zarr").exists():
            if number:
                shutil.copytree(path.with_stem("000"), path, copy_function=os.link)
            else:
                blobs(path, 10, 100)
    for steps, rows in SIZES:
        if not (path := work / f"blobs-{steps}-{rows}.zarr").exists():
            blobs(path, steps, rows)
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


def report(work: Path) -> None:
    path, rows = work / "report.html", []

    def write(case: str) -> None:
        done = run_penult("report", work / "served" / RUN, *KEPT, "-o", path)
        rows.append({"case": case, "seconds": done.seconds, "peak MB": done.peak_megabytes})
        rows[-1]["file MB"] = path.stat().st_size / 1e6

    with empty("NUMBA_CACHE_DIR"):
        with empty("PENULT_CACHE_DIR"):
            write("first use: no results, and kernels to compile")
        with empty("PENULT_CACHE_DIR"):
            write("cold cache")
            write("cached")
    show(
        rows,
        "`penult report` on 100 steps of two probes of 5,000 rows with thumbnails, start-up included. "
        "Targets: 60 s, 15 MB.",
    )
    with chromium() as browser:
        times = []
        for _ in range(5):
            page, taken, requests = open_page(browser, path.as_uri(), ALL_DRAWN)
            times.append(taken)
            page.close()
        verdict = open_page(browser, path.as_uri(), "#verdict h1", settled=False)[1]
    row = {"first, s": times[0], "median, s": float(np.median(times)), "slowest, s": max(times)}
    show(
        [row | {"the verdict alone, s": verdict, "requests": len(requests)}],
        "Opening it five times in headless Chromium, until every panel is drawn. Target: 2 s.",
    )


def screenshot(work: Path) -> None:
    """WORK/viewer.png, a picture of the top of the page."""
    run_penult("report", work / "served" / RUN, *KEPT, "-o", path := work / "picture.html")
    with chromium() as browser:
        page = open_page(browser, path.as_uri(), ALL_DRAWN)[0]
        page.emulate_media(reduced_motion="reduce")
        page.get_by_label("Method").select_option("tsne")
        page.locator("#embedding .caption", has_text="t-SNE").wait_for()
        page.get_by_label("Method").blur()
        page.mouse.move(0, 0)
        table = page.locator("#samples").bounding_box()
        assert table
        clip: Any = {"x": 0, "y": 0, "width": 1440, "height": table["y"] + table["height"] + 12}
        page.screenshot(path=work / "viewer.png", full_page=True, clip=clip)
    Image.open(work / "viewer.png").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(work / "viewer.png")


def growth(work: Path) -> None:
    table = []
    for steps, rows in SIZES:
        with empty("PENULT_CACHE_DIR"):
            done = run_penult(
                "report", work / f"blobs-{steps}-{rows}.zarr", "-m", "pca", "-o", path := work / "size.html"
            )
        table.append({"steps": steps, "rows": rows, "seconds": done.seconds, "peak MB": done.peak_megabytes})
        table[-1]["file MB"] = path.stat().st_size / 1e6
    show(table, "`penult report -m pca` from a cold cache at ten times the steps or rows (synthetic, 64 units).")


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
def served(root: Path) -> Iterator[tuple[int, float]]:
    """The port, and the time from launch to the first answer."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "penult.cli", "serve", str(root), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            port = int(process.stdout.readline().strip(" /\n").rpartition(":")[2])
            Client(port).get("/healthz")
            yield port, time.perf_counter() - start
        finally:
            process.send_signal(signal.SIGINT)


def of_run(question: str, wait: int = 600) -> str:
    return f"/api/runs/{RUN}/{question}{'&' if '?' in question else '?'}wait={wait}"


def answers(work: Path) -> None:
    questions = {
        "info (waits for the workers to start)": "info",
        "metrics: vovu and diversity": "metrics?metric=vovu&metric=diversity",
        "verdict": "verdict",
        "metrics: all": "metrics",
        "correlations, after those": "correlations",
        "embedding: PCA": "embedding?method=pca",
        "embedding: t-SNE (starts a worker)": "embedding?method=tsne",
    }
    rows: dict[str, dict[str, Any]] = {name: {"answer": name} for name in questions}
    with empty("PENULT_CACHE_DIR"):
        for column in ("cold, ms", "after a restart, ms"):
            with served(work / "served") as (port, start_up):
                client = Client(port)
                for name, question in questions.items():
                    times = [seconds(partial(client.get, of_run(question))) for _ in range(21)]
                    rows[name] |= {column: 1000 * times[0], "cached, ms": 1000 * float(np.median(times[1:]))}
                if column.startswith("after"):
                    load = under_load(port, [of_run(question) for question in questions.values()])
    show(rows.values(), f"Answers through HTTP on that run. The server itself started in {start_up:.1f} s.")
    title = f"{CLIENTS} clients asking without pause for those cached answers, for {LOAD_SECONDS} s, while a t-SNE "
    show([load], title + "trajectory computes. The clients share the machine. Target: p95 under 100 ms, no errors.")


def under_load(port: int, paths: list[str]) -> dict[str, Any]:
    watcher = Client(port)
    job = json.loads(watcher.get(of_run("trajectory?method=tsne&frames=100", wait=0), 202))

    def progress() -> float:
        return json.loads(watcher.get(f"/api/jobs/{job['id']}"))["progress"]

    while (before := progress()) <= 0.1:  # until the solver itself is at work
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
        times = 1000 * np.concatenate(list(pool.map(ask, range(CLIENTS))))
    watcher = Client(port)  # the server has closed the idle connection
    return {
        "answers": len(times),
        "errors": int(np.isnan(times).sum()),
        **{f"p{share}, ms": float(np.nanpercentile(times, share)) for share in (50, 95, 99)},
        "the job's progress": f"{before:.0%} to {progress():.0%}",
    }


def many(work: Path) -> None:
    root, rows = work / "served", []
    with empty("PENULT_CACHE_DIR"), chromium() as browser, served(root) as (port, start_up):
        rows.append({"what": "the server starts", "seconds": start_up})
        page, taken, _ = open_page(browser, f"http://localhost:{port}/", "#runs tbody a")
        assert f"{MANY_RUNS:,} runs" in page.inner_text("#runs .foot")
        rows.append({"what": "the list is on screen, at once after that", "seconds": taken})
        page.close()
        everything = seconds(lambda: Client(port).get(f"/api/runs?limit={MANY_RUNS}"))
        rows.append({"what": "the API lists all of them in one answer", "seconds": everything})
        delays = growing(browser, root / "growing.zarr", port)
        rows.append({"what": "a recorded step is on screen, slowest of 4", "seconds": max(delays)})
    show(rows, f"A folder of {MANY_RUNS:,} runs. Target: the list in a second.")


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


def many_points(work: Path) -> None:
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

    with empty("PENULT_CACHE_DIR"), chromium() as browser, served(path.parent) as (port, _):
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
    row = {"drawn, s": drawn, "a step, ms": float(np.median(steps)), "a lasso, ms": float(np.median(lassos))}
    show(
        [row | {"slowest, ms": max(*steps, *lassos)}],
        f"{MANY_POINTS:,} points (synthetic, 64 units, {THEIR_STEPS} steps), served from a cold cache. "
        "Medians of five. Targets: 3 s and 200 ms.",
    )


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


if __name__ == "__main__":
    parts = {"report": report, "http": answers, "many": many, "points": many_points, "growth": growth}
    extras = {"screenshot": screenshot, "prepare": prepare}
    prepare(folder := Path(sys.argv[1]).resolve())
    for part in sys.argv[2:] or parts:
        print(f"Measuring {part}", file=sys.stderr)
        (parts | extras)[part](folder)
