"""The files that hold receipts."""

import itertools
import os
import random
import time
from fnmatch import fnmatchcase

import pytest

from atenea.store import receipts
from atenea.store.receipts_query import select
from atenea_supervision.logs import timestamp
from atenea_wire.failure import Failure


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "atenea/receipts"


def add(book, tool):
    book.add(receipts.Receipt(1, book.next_id(), "", "raw", "c", tool, ("read",), "ok"))


def tools():
    return [receipt.tool for receipt in receipts.newest_first()]


def test_files_turn_over_and_the_oldest_go_at_the_cap(directory, monkeypatch):
    monkeypatch.setattr(receipts, "_FILE_MAX_BYTES", 1000)
    monkeypatch.setattr(receipts, "_TOTAL_MAX_BYTES", 3000)
    book = receipts.Book()
    for number in range(200):
        add(book, str(number))

    assert tools() == [str(number) for number in range(199, 199 - len(tools()), -1)]
    assert 2 < len(os.listdir(directory)) < 5
    receipts.expire(time.time() + 1)
    assert len(os.listdir(directory)) == 1 and tools()[0] == "199"


def test_a_torn_line_is_skipped_and_a_newer_format_is_refused(directory):
    add(receipts.Book(), "first")
    with (directory / "00000001.jsonl").open("a") as file:
        file.write('{"format":1,"id":')
    add(receipts.Book(), "second")
    assert tools() == ["second", "first"]

    (directory / "00000009.jsonl").write_text('{"format":2}\n')
    with pytest.raises(Failure, match="format 2"):
        tools()


def test_what_cannot_be_written_is_counted(directory):
    directory.parent.mkdir()
    directory.touch()
    book = receipts.Book()
    add(book, "lost")
    assert (book.lost, book.problem) == (1, "File exists")

    directory.unlink()
    add(book, "kept")
    assert (book.problem, tools()) == (None, ["kept"])


def test_the_sieves_of_a_filter_change_no_result(directory):
    chance, book, every = random.Random(1), receipts.Book(), []
    for _ in range(300):
        tool = "raw." + "".join(chance.choices(["a", "b.", "é", '"', "ok"], k=3))
        chat, verdict = chance.choice(["a", "ab"]), chance.choice(["ok", "failed", "open"])
        head = (1, book.next_id(), timestamp(time.time()), "raw", chat, tool, ("write",))
        book.add(receipts.Receipt(*head, "open"))
        every.insert(0, receipts.Receipt(*head, verdict))
        if verdict != "open":
            book.add(every[0])

    assert (
        select(tool=None, server=None, chat=None, verdict=None, since=None, limit=10**20) == every
    )
    tools = (None, "*b.*", "raw.?[ab]*", '*é"*', "raw.aaa")
    for tool, chat, verdict in itertools.product(tools, (None, "a"), (None, "ok", "open")):
        found = select(tool=tool, server=None, chat=chat, verdict=verdict, since="7d", limit=0)
        assert found == [
            one
            for one in every
            if fnmatchcase(one.tool, tool or "*")
            and chat in (None, one.chat)
            and verdict in (None, one.verdict)
        ]
