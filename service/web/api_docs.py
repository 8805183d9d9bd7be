"""The OpenAPI document as a page. FastAPI's own pages load their scripts from other sites."""

import json
from html import escape
from typing import Any

from ..viewer.page import fill


def docs_page(schema: dict[str, Any]) -> str:
    sections = [_operation(path, item["get"]) for path, item in schema["paths"].items()]
    return fill("docs.html", description=_prose(schema["info"]["description"]), operations="\n".join(sections))


def _prose(text: str) -> str:
    return "".join(f"<code>{part}</code>" if odd % 2 else part for odd, part in enumerate(escape(text).split("`")))


def _operation(path: str, operation: dict[str, Any]) -> str:
    rows = "".join(_parameter(parameter) for parameter in operation.get("parameters", ()))
    return (
        f'<section class="card"><h2><code>GET {escape(path)}</code></h2>'
        f'<p>{_prose(operation.get("description", ""))}</p><table class="facts">{rows}</table></section>'
    )


def _parameter(parameter: dict[str, Any]) -> str:
    default, text = parameter["schema"].get("default"), parameter.get("description", "")
    if allowed := parameter["schema"].get("enum"):
        text += f" One of {', '.join(f'`{value}`' for value in allowed)}."
    text += "" if default in (None, "") else f" Default: `{json.dumps(default)}`."
    return f"<tr><th><code>{escape(parameter['name'])}</code></th><td>{_prose(text)}</td></tr>"
