from types import SimpleNamespace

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
