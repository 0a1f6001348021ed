"""What a response's body is, and the text that it holds."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from atenea_wire.failure import Failure, invalid

MAX_BYTES = 32 << 20
_HEAD_BYTES = 4096
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MEANT = {  # On the web these names mean a superset, or are unknown to Python.
    **dict.fromkeys(("iso8859-1", "ascii"), "cp1252"),
    **dict.fromkeys(("gb2312", "gbk"), "gb18030"),
    **dict.fromkeys(("shift_jis", "x-sjis", "windows-31j"), "cp932"),
    **dict.fromkeys(("tis-620", "windows-874"), "cp874"),
    "euc_kr": "cp949",
    "utf-16": "utf-16-le",
}
_NO_CHARSETS = re.compile("escape|idna|punycode|utf-7|undefined")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w:.-]{1,40})""", re.IGNORECASE | re.ASCII)
_DECLARED = re.compile(
    rb"""(?:<meta\b[^<>]*?charset|^<\?xml\b[^<>]*?encoding)\s*=\s*["']?([\w:.-]{1,40})""",
    re.IGNORECASE,
)
_QUOTED = re.compile(rb"<!--.*?(?:-->|\Z)|<script\b.*?(?:</script>|\Z)", re.DOTALL | re.IGNORECASE)
_SIGNATURE = re.compile(rb"%PDF-|\x7fELF|\x89PNG|GIF8[79]a|\xff\xd8\xff|PK\x03\x04|\x1f\x8b")
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_HTML = re.compile(rb"\W*<(!doctype html|html|head|body|title)\b", re.IGNORECASE)


class Body(NamedTuple):
    form: Literal["html", "xml", "text"]
    text: str
    encoding: str


def too_large() -> Failure:
    return invalid(f"a download is over {MAX_BYTES >> 20} MiB")


def not_text() -> Failure:
    return invalid("the address holds a file that is not text")


def no_markup() -> Failure:
    return invalid("the address holds plain text, not HTML or XML; fetch it without a selector")


def read(data: bytes, content_type: str) -> Body:
    """Raises `Failure` for a binary file, which is told by its bytes: servers mislabel source."""
    head, media = data[:_HEAD_BYTES], content_type.partition(";")[0].strip().lower()
    if _SIGNATURE.match(head):
        raise not_text()
    form: Literal["html", "xml", "text"] = "text"
    if media in ("text/html", "application/xhtml+xml") or (not media and _HTML.match(head)):
        form = "text" if _is_json(data) else "html"
    elif media.endswith(("/xml", "+xml")):
        form = "xml"
    names = list(_known(_CHARSET.findall(content_type)[:1]))
    if form != "text" and not names:
        markup = _QUOTED.sub(b"", data if form == "html" else head)
        declared = (name.decode() for name in _DECLARED.findall(markup)[:9])
        # A declaration that could be read as ASCII is wrong to say UTF-16.
        names += [name for name in declared if not name.lower().startswith(("utf-16", "utf-32"))]
    marked = (encoding for mark, encoding in _MARKS.items() if head.startswith(mark))
    encoding = next(marked, None) or next(_known(names), None) or _guessed(data)
    text = data.decode(encoding, errors="replace")
    if len(_CONTROL.findall(text, 0, _HEAD_BYTES)) > 1 + len(head) // 50:
        raise not_text()
    return Body(form, text, encoding)


def _is_json(data: bytes) -> bool:
    """Many a script sends its JSON with the server's default type."""
    if data[:_HEAD_BYTES].lstrip().startswith((b"{", b"[")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return bool(msgspec.json.decode(data, type=msgspec.Raw))
    return False


def _known(names: list[str]) -> Iterator[str]:
    for name in names:
        with contextlib.suppress(LookupError):
            encoding = codecs.lookup(_MEANT.get(name.lower(), name)).name
            if not _NO_CHARSETS.search(encoding):
                b"a".decode(encoding, errors="replace")  # Refuses a codec that is not for text
                yield _MEANT.get(encoding, encoding)


def _guessed(data: bytes) -> str:
    """UTF-8, unless more is broken than right."""
    text = data.decode(errors="replace")
    broken = text.count("\ufffd")
    right = len(text) - len(text.encode("ascii", errors="ignore")) - broken
    return "cp1252" if broken > right else "utf-8"
