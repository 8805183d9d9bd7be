"""The thread helpers that every analysis shares."""

import threading

import pytest

from penult.common.threads import kept_threads, limited_threads, map_in_order, on_threads, thread_count


@pytest.mark.parametrize("count", [1, 2, 7])
def test_results_keep_their_order(count):
    reported = []
    with limited_threads(3), kept_threads() as spread:
        found = on_threads(str, range(count), progress=lambda *state: reported.append(state))
        assert (
            found == spread(str, range(count)) == [*map_in_order(str, iter(range(count)))] == [*map(str, range(count))]
        )
    assert reported == [(done, count) for done in range(1, count + 1)]


def test_nested_maps_share_the_cores_and_one_item_needs_no_thread():
    with limited_threads(6):
        assert on_threads(lambda _: thread_count(), range(2)) == [3, 3]
        assert on_threads(lambda _: thread_count(), range(9)) == [1] * 9
        assert on_threads(lambda _: threading.current_thread(), [0]) == [threading.current_thread()]
