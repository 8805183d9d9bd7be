"""The viewer's one page: with links to its scripts when it is served, and with them inside it as a report."""

import base64
import gzip
import hashlib
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from .script import STATIC, viewer_script

GENERATOR = '<meta name="generator" content="Penult">'


def plotly_path() -> Path:
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def fill(template: str, **markup: str) -> str:
    return Template(_read(STATIC / template)).substitute(markup)


def served_page() -> str:
    head, scripts = '<link rel="stylesheet" href="static/viewer.css">', '<script src="static/viewer.js"></script>'
    return fill("page.html", title="Penult", head=head, scripts=scripts)


def json_block(id: str, body: bytes) -> str:
    """Data for the page to read. In JSON, `<` occurs only in strings, where an escape can stand for it."""
    inert = body.decode().replace("<", "\\u003c")
    return f'<script id="{id}" type="application/json">{inert}</script>'


def packed_block(id: str, body: bytes) -> str:
    packed = base64.b64encode(gzip.compress(body, compresslevel=5, mtime=0)).decode()
    return f'<script id="{id}" type="application/gzip">{packed}</script>'


def report_page(title: str, blocks: Iterable[str], has_charts: bool = True) -> str:
    plotly, viewer = _read(plotly_path()) if has_charts else "", viewer_script()
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in (plotly, viewer))
    # The browser itself then refuses every request, and every script but these.
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; script-src " + " ".join(
        f"'sha256-{digest}'" for digest in digests
    )
    head = [GENERATOR, f'<meta http-equiv="Content-Security-Policy" content="{policy}">']
    return fill(
        "page.html",
        title=escape(f"{title} · Penult"),
        head="\n".join([*head, f"<style>{_read(STATIC / 'viewer.css')}</style>"]),
        scripts="\n".join([*blocks, packed_block("plotly", plotly.encode()), f"<script>{viewer}</script>"]),
    )
