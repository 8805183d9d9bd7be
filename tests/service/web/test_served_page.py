"""The served viewer in a real browser, from a bucket and through a proxy with a path prefix, while things go wrong."""

import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from playwright.sync_api import expect

from penult.store import create_run
from tests.service.viewer.browsing import browser, settled, visit  # noqa: F401
from tests.service.viewer.made_runs import add_step, faulty_run, make_run
from tests.service.web.serving import serving
from tests.store.remote.servers import bucket, s3_server  # noqa: F401

# ruff: noqa: F811
PREFIX, TOKEN = "/tools/penult", "a-token-for-tests"


@contextmanager
def proxying(client):
    """A proxy on loopback. Set `is_down` to lose the service, or `forgets` to drop the browser's cookie."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if proxy.is_down or not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(502)
            headers = {name: value for name, value in self.headers.items() if not (proxy.forgets and name == "Cookie")}
            request = httpx.Request("GET", client.base_url.join(self.path.removeprefix(PREFIX)), headers=headers)
            reply = client.send(request)
            self.send_response(reply.status_code)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(reply.content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.is_down = proxy.forgets = False
        proxy.handle_error = lambda *arguments: None  # a page that closes leaves its requests unread
        proxy.address = f"http://127.0.0.1:{proxy.server_port}{PREFIX}/"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def test_a_link_to_a_run_in_a_bucket_asks_for_the_token_and_outlasts_the_service(bucket, tmp_path, visit):
    faulty_run(f"{bucket}/team/run.h5", 3, "image")
    with serving(f"{bucket}/team", tmp_path, PENULT_TOKEN=TOKEN) as client, proxying(client) as proxy:
        page = visit(f"{proxy.address}#run=run.h5&step=2&sample=3", ready="#banner form", refusals=True)
        for token in ("not-the-token", TOKEN):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("#banner" if token != TOKEN else "#sample h2")).to_contain_text(
                "not the token" if token != TOKEN else "=train-3"
            )
        expect(page.locator(".neighbours img")).to_have_count(6)
        expect(settled(page).locator(".readout")).to_have_text("Epoch 2")

        with page.expect_request("**/status?*"):
            pass
        asked = []
        page.on("request", lambda request: asked.append(request.url.partition("?")[0].rpartition("/")[2]))
        with page.expect_request("**/status?*"):
            pass
        assert "info" not in asked  # a run that has not changed is not loaded again

        proxy.is_down = True
        page.get_by_label("Method").select_option("svd")
        expect(page.locator("#banner")).to_contain_text("cannot be reached")
        expect(page.locator("#embedding .message")).to_be_visible()
        proxy.is_down = False
        expect(page.locator("#embedding .caption")).to_contain_text("SVD")
        expect(page.locator("#banner")).to_be_hidden()
        proxy.forgets = True
        expect(page.get_by_label("Token")).to_be_visible()
        page.close()


def test_the_list_keeps_its_search_ticks_and_focus_as_runs_come_and_go(tmp_path, visit):
    root = tmp_path / "runs"
    for name in ("seed1", "seed2", "seed10", "other"):
        make_run(root / f"{name}.zarr", 0)
    with serving(root, tmp_path / "cache") as client:
        page = visit(str(client.base_url), refusals=True)
        page.get_by_label("Find a run").fill("seed ")
        expect(page.locator("#runs a")).to_have_text(["seed1.zarr", "seed2.zarr", "seed10.zarr"])
        for box in page.get_by_role("checkbox").all():
            box.check()
        shutil.rmtree(root / "seed2.zarr")
        with create_run(root / "seed10.zarr") as writer:
            add_step(writer, 1, probes=["train"])
        expect(page.locator("#runs tbody")).to_contain_text("epoch 1")
        expect(page.get_by_role("button", name="Compare 2")).to_be_enabled()
        expect(page.get_by_label("Compare seed10.zarr")).to_be_focused()

        page.get_by_role("link", name="seed1.zarr").click()
        expect(page.locator("main")).to_contain_text("no steps yet")
        (root / "seed1.zarr").rename(tmp_path / "away.zarr")
        expect(page.locator("#banner")).to_contain_text("seed1.zarr")
        (tmp_path / "away.zarr").rename(root / "seed1.zarr")
        expect(page.locator("#banner")).to_be_hidden()
        page.go_back()
        expect(page.get_by_label("Find a run")).to_have_value("seed ")
        expect(page.get_by_label("Compare seed10.zarr")).to_be_checked()
        page.close()
