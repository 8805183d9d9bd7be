"""Every public function, class and method names its parameters, and has an example that runs.

An example may use every public name, and what ready.py offers.
"""

import doctest
import inspect
import re
from functools import cache

import pytest
import uvicorn

from docs.site.public import EXPORTS, docstring, is_public, methods
from penult.capture import Recorder
from penult.store import RunWriter
from tests.project import ready

pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def documented():
    """By dotted name, each public thing and the class that it is a method of."""
    found = {}
    for name, (package, thing) in EXPORTS.items():
        if is_public(thing):
            path = f"{package.__name__.removeprefix('penult.')}.{name}"
            found[path] = thing, None
            if inspect.isclass(thing):
                found |= {f"{path}.{key}": (each, thing) for key, each in methods(thing).items()}
    return found


def parameters(thing):
    """Of a record, these are its fields. Users never call a class that is "Made by" something else."""
    is_record = hasattr(thing, "__match_args__")
    if inspect.isclass(thing) and not is_record and (issubclass(thing, Exception) or "Made by" in docstring(thing)):
        return []
    return [name for name in inspect.signature(thing).parameters if name[0] != "_" and name != "self"]


def named(text):
    """The names in backticks, and those that begin a line such as "    mean, std: How images were prepared"."""
    prose = text.partition(">>>")[0]
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?m)`[^`]+`|^ +\**\w+(?:, \**\w+)*:", prose))))


def code(thing):
    examples = doctest.DocTestParser().get_examples(docstring(thing))
    return "".join(example.source for example in examples if not example.options.get(doctest.SKIP))


@pytest.mark.parametrize("path", documented())
def test_it_names_its_parameters_and_has_an_example(path):
    thing, owner = documented()[path]
    assert docstring(thing), "It has no docstring."
    assert [name for name in parameters(thing) if name not in named(docstring(thing))] == []
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        assert code(thing) or (owner and f".{thing.__name__}(" in code(owner)), "It has no example."


class ShownOutput(doctest.OutputChecker):
    """An example need not show what it prints, since tables are long. What it does show has to be true."""

    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


@pytest.mark.parametrize("path", [path for path, (thing, _) in documented().items() if code(thing)])
def test_its_example_runs(path, originals, tmp_path, monkeypatch):
    async def stop_once_started(server):
        pass

    thing, _ = documented()[path]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uvicorn.Server, "main_loop", stop_once_started)
    names = {name: each for name, (_, each) in EXPORTS.items()} | ready.prepare(code(thing), originals)
    test = doctest.DocTestParser().get_doctest(docstring(thing), names, path, None, 0)
    runner = doctest.DocTestRunner(ShownOutput(), False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    metrics_before, report = set(names["known_metrics"]()), []
    failed = runner.run(test, out=report.append, clear_globs=False).failed
    for each in test.globs.values():
        if isinstance(each, Recorder | RunWriter):
            each.close()
    for metric in names["known_metrics"]().keys() - metrics_before:
        names["unregister_metric"](metric)
    if failed:
        pytest.fail("".join(report), pytrace=False)
