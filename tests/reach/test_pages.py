"""Telling what a body is, and a challenge from a page."""

import random
import time

import pytest

from atenea.providers.web import bodies
from atenea.providers.web.pages import is_challenge
from atenea_helper.web import deadline
from atenea_wire.failure import Failure


@pytest.mark.parametrize(
    ("text", "encoding", "content_type", "form"),
    [
        ("<meta charset='Shift_JIS'>日本語①", "cp932", "text/html", "html"),
        ('<meta content="text/html; charset=koi8-r">да', "koi8-r", "text/html", "html"),
        (f"<script>{' ' * 9000}</script><meta charset=cp1251>да", "cp1251", "text/html", "html"),
        ("<!-- <meta charset=koi8-r> -->é", "utf-8", "text/html", "html"),
        ("<meta charset=koi8-r>é", "utf-8", "TEXT/HTML; Charset=UTF-8", "html"),
        ("<meta charset=utf-16>é", "utf-8", "text/html; charset=rot13", "html"),
        ("<!DOCTYPE html>é", "utf-8-sig", "", "html"),
        ("<?xml version='1.0' encoding='koi8-r'?><a>да</a>", "koi8-r", "image/svg+xml", "xml"),
        ("<meta charset=koi8-r>é", "utf-8", "text/plain", "text"),
        ("[1] is a note", "utf-8", "text/html", "html"),
        (' [{"a": "<b>"}]', "utf-8", "text/html", "text"),
        ("5 € crème\r\n", "cp1252", "video/mp2t", "text"),
        ("wide", "utf-16", "text/plain; charset=utf-8", "text"),
        ("\x1b[1ma log\x1b[0m\x08", "utf-8", "", "text"),
        ("", "utf-8", "", "text"),
    ],
    ids=lambda value: value[:20],
)
def test_a_body_is_read_in_its_own_encoding(text, encoding, content_type, form):
    assert bodies.read(text.encode(encoding), content_type)[:2] == (form, text)


def test_any_bytes_are_text_or_are_refused():
    dice = random.Random(7)
    for data in (b"%PDF-1.7", dice.randbytes(500), b"a" * 99 + bytes(400)):
        with pytest.raises(Failure, match="not text"):
            bodies.read(data, "text/html")
    words = b"<meta |charset=|utf-16|idna|hex|utf-7|+2AA-|\xff\xfe|\x00|<!--|[|{|\xed\xa0\x80|'"
    for _ in range(1000):
        data, name = (b"".join(dice.choices(words.split(b"|"), k=k)) for k in (6, 1))
        try:
            bodies.read(data, f"text/html; charset={name.decode('latin1')}").text.encode()
        except Failure as failure:
            assert "not text" in failure.message


@pytest.mark.slow
def test_work_is_cut_at_its_deadline_and_not_once_it_has_ended():
    def forever():
        while True:
            time.sleep(0.01)

    assert deadline.until(0, lambda: "done") == "done"
    with pytest.raises(Failure, match="too long"):
        deadline.until(until_s := time.monotonic() + 0.8, forever)
    assert time.monotonic() >= until_s


def test_a_challenge_is_told_from_a_page_that_speaks_of_one():
    assert is_challenge("Just a moment...\nshop.test", markup=False)
    assert is_challenge(f"<script>{'x' * 50_000}</script><p>Checking your browser", markup=True)
    assert not is_challenge("Checking your browser, explained " + "words " * 1000, markup=False)
    assert not is_challenge("Just a moment ago it rained", markup=False)
    assert not is_challenge("<" * 200_000, markup=True)
    assert not is_challenge("", markup=False)
