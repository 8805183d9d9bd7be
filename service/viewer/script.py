"""Joins the viewer's modules into one script, since a report is one file and its users have no build step.

The modules keep to two forms, `import { a, b } from "./x.js";` and `export` before a declaration.
"""

import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

STATIC = Path(__file__).resolve().with_name("static")

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)


@cache
def viewer_script() -> str:
    """Each module runs in a scope of its own, after those that it imports."""
    scopes, needs = {}, {}
    for path in sorted(STATIC.rglob("*.js")):
        scopes[_name(path)], needs[_name(path)] = _scope(path)
    ordered = [scopes[name] for name in TopologicalSorter(needs).static_order()]
    return "\n".join(['"use strict";', "const modules = {};", *ordered])


def _name(path: Path) -> str:
    return path.resolve().relative_to(STATIC).as_posix()


def _scope(path: Path) -> tuple[str, list[str]]:
    """The module as a statement that stores its exports, and the modules that it needs."""
    text = path.read_text(encoding="utf-8")
    needs = {relative: _name(path.parent / relative) for _, relative in _IMPORT.findall(text)}
    body = _IMPORT.sub(lambda line: f'const {line[1]} = modules["{needs[line[2]]}"];', _EXPORT.sub(r"\1", text))
    exports = ", ".join(name for _, name in _EXPORT.findall(text))
    return f'modules["{_name(path)}"] = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();', list(needs.values())
