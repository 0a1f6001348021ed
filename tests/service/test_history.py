import pytest

from atenea_actors.history import KEPT_MAX, History


@pytest.mark.parametrize("added", [0, 1, 100, 250, KEPT_MAX, KEPT_MAX + 150])
def test_the_latest_events_come_back_whole_and_in_order(added):
    history = History()
    for n in range(1, added + 1):
        history.add(f"processes/{n % 2}", "ready", n, f"not UTF-8: \udcff {n}")
    kept = list(range(max(0, added - KEPT_MAX) + 1, added + 1))
    events = history.after(added - len(history))
    assert [(e.seq, e.pid, e.reason) for e in events] == [
        (n, n, f"not UTF-8: \udcff {n}") for n in kept
    ]
    odd = history.newest_first(lambda path: path.endswith("1"))
    assert [event.seq for event in odd] == [n for n in reversed(kept) if n % 2]
    assert history.after(added) == []
