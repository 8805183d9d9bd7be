"""The two threads that answer a report's questions."""

import threading

import pytest

from penult.service import report_html
from penult.service.viewer.side_by_side import side_by_side
from tests.service.viewer.made_runs import faulty_run


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("PENULT_THREADS", "2")


def test_both_lists_run_at_once_and_only_the_caller_reports():
    meeting, reports = threading.Barrier(2, timeout=60), []

    def report(done, total):
        reports.append((threading.get_ident(), done / total))

    side_by_side(lambda task, advance: meeting.wait(), [0, 1], [2, 3], report)
    threads, shares = zip(*reports, strict=True)
    assert set(threads) == {threading.get_ident()} and list(shares) == sorted(shares) and shares[-1] == 1


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failure_on_either_side_is_raised_and_leaves_nothing_running(failing):
    def work(task, advance):
        if task == failing:
            raise KeyError(task)
        while task == 1:  # until it is stopped
            advance(0, 1)

    with pytest.raises(KeyError):
        side_by_side(work, [0], [1], lambda done, total: None)


def test_a_report_is_the_same_on_one_thread(tmp_path, monkeypatch):
    path, pages = faulty_run(tmp_path / "run.zarr", 3), []
    for threads in "21":
        monkeypatch.setenv("PENULT_THREADS", threads)
        monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / threads))
        pages.append(report_html(path, methods="pca", keep_ids=True))
    assert pages[0] == pages[1]
