"""One command line: the same option has the same grammar in every command."""

import inspect
import json
from collections import defaultdict
from dataclasses import asdict

import numpy as np
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from penult import analyze, service, store
from penult.cli.main import build_app
from penult.cli.option_groups import Disclosures, StepChoice
from penult.cli.options import parse_pairs, split_list
from penult.cli.steps import choose_steps, number_steps
from penult.common.errors import InputError

COMMANDS = typer.main.get_command(build_app()).commands
USES = defaultdict(dict)
for name, command in COMMANDS.items():
    for each in command.params:
        if each.opts[0].startswith("-"):
            USES[each.opts[0]][name] = each

# In one command each, these words have another natural meaning.
OTHER_MEANINGS = {("--labels", "convert"), ("--classes", "replay")}
# These take a path, or a pair with one, and a path may hold a comma.
PATHS = {"--output", "--data", "--labels"}


def grammar(option):
    takes_list = option.multiple and option.callback is not None
    item = "path" if option.opts[0] in PATHS else (option.metavar or "").removesuffix(",...")
    splits_commas = takes_list or not option.multiple or option.opts[0] in PATHS
    return tuple(option.opts), tuple(option.secondary_opts), option.is_flag, item, splits_commas


@pytest.mark.parametrize("flag", [flag for flag, uses in USES.items() if len(uses) > 1])
def test_an_option_has_one_grammar(flag):
    grammars = {name: grammar(option) for name, option in USES[flag].items() if (flag, name) not in OTHER_MEANINGS}
    assert len(set(grammars.values())) == 1, grammars


@pytest.mark.parametrize("flag", ["--step", "--every", "--max-rows", "--top", "--format", "--seed", "--using"])
def test_an_option_has_one_meaning(flag):
    assert len({option.help.partition("Default:")[0] for option in USES[flag].values()}) == 1


def test_every_option_is_explained_and_a_list_says_that_it_is_one():
    for option in (option for uses in USES.values() for option in uses.values()):
        assert option.help.endswith(".") and not option.help.startswith("Default"), option.opts
        assert (option.metavar or "").endswith(",...") == bool(option.multiple and option.callback), option.opts


def test_options_that_go_together_are_in_the_same_commands():
    assert set(USES["--steps"]) - {"import"} == set(USES["--every"]) - {"replay"}
    assert not set(USES["--metric"]) & set(USES["--method"])  # -m is short for whichever a command has


@pytest.mark.parametrize(
    ("group", "functions"),
    [
        (StepChoice, [analyze.best_step, analyze.compare, service.run_batch, service.report_html]),
        (Disclosures, [store.convert, service.run_batch, service.report_html]),
    ],
)
def test_a_group_has_the_keywords_and_defaults_of_python(group, functions):
    for parameters in (inspect.signature(function).parameters for function in functions):
        assert {name: parameters[name].default for name in vars(group())} == asdict(group())


@pytest.mark.parametrize(
    ("asked", "every", "steps"),
    [
        (None, 1, [0, 10, 20, 30, 40, 45]),
        (None, 2, [0, 20, 40, 45]),
        (None, 99, [0, 45]),
        (["40", "..10"], 1, [0, 10, 40]),
        (["5..35"], 1, [10, 20, 30]),
        (["0..40:20"], 1, [0, 20, 40]),
        (["10..:20"], 1, [10, 30]),
    ],
)
def test_choosing_steps(asked, every, steps):
    assert choose_steps([0, 10, 20, 30, 40, 45], asked, every) == steps


@given(st.integers(-50, 50), st.integers(0, 50), st.integers(1, 9))
def test_the_same_text_names_the_same_steps_in_a_new_run_and_a_stored_one(first, length, stride):
    text = [f"{first}..{first + length}:{stride}"]
    expected = [step for step in range(first, first + length + 1) if (step - first) % stride == 0]
    assert number_steps(text) == choose_steps(range(-100, 101), text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [("3..", "both its ends"), ("5..1", "upward"), ("1..9:0", "not a step"), (f"0..{10**17}", "at most 1,000,000")],
)
def test_steps_that_cannot_be_numbered(text, message):
    with pytest.raises(InputError, match=message):
        number_steps([text])


def test_lists_and_pairs():
    assert split_list(["a, b", r"c\,d,", "e"]) == ["a", "b", "c,d", "e"]
    assert parse_pairs("--role", "a=b", ["x=y=test"]) == {"x=y": "test"}
    for texts, message in (["test"], "takes NAME=ROLE"), (["a=test", "a=train"], "two values"):
        with pytest.raises(InputError, match=message):
            parse_pairs("--role", "a=b", texts)


def test_max_rows_takes_a_number_or_all(penult, tmp_path):
    first, noise = np.random.default_rng(0).normal(size=(2, 5_200, 3))
    with store.create_run(path := tmp_path / "run.zarr") as writer:
        writer.add(1, first)
        writer.add(2, first + noise)

    def similarity(*options):
        return json.loads(penult("cka", path, *options, "--format", "json").out)[0]["2"]

    for options, rows in ((), 5_000), (("--max-rows", 50), 50), (("--max-rows", "all"), None):
        assert similarity(*options) == analyze.cka_matrix(path, max_rows=rows).loc[1, 2]
    assert similarity() != similarity("--max-rows", "all")
    refused = penult("cka", path, "--max-rows", 0)
    assert refused.code == 2 and "positive whole number or all" in refused.err


def test_a_study_takes_one_folder_for_each_data_set(penult):
    assert "twice" in penult("study", "vovu", "--data", "mnist=a", "--data", "mnist=b").err
