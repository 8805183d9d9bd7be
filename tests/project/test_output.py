from types import SimpleNamespace

import pandas as pd

from penult.cli import output


def test_a_long_job_without_a_terminal_prints_a_line_now_and_then(monkeypatch, capsys):
    times = iter([0, 50, 100, 150, 200, 260])
    monkeypatch.setattr(output, "time", SimpleNamespace(monotonic=lambda: next(times)))
    with output.progress("Replaying") as report:
        for done in (1, 2, 3, 4, 1):
            report(done, 20)
    assert capsys.readouterr().err.splitlines() == [
        "Replaying: 10% done, about 15 min left.",
        "Replaying: 20% done, about 13 min left.",
        "Replaying: 5% done, about 19 min left.",
    ]


def test_a_table_has_numbers_to_the_right_text_to_the_left_and_a_dash_for_a_gap():
    columns = {
        "name": ["a\nb", None],
        "count": pd.array([None, 12], "Int64"),
        "loss": [1 / 3, 1234.5],
        "dead": [True, False],
    }
    assert output.aligned(pd.DataFrame(columns), digits=3).splitlines() == [
        "name  count   loss  dead",
        "a b       -  0.333  yes",
        "-        12   1234  no",
    ]
