"""What to ask Scrapling for, and how to read it, so that one request gives all that is needed."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from msgspec import Struct

CONTENT_MAX_CHARS = 1_000_000
_CHALLENGE_MAX_CHARS = 1500  # Of visible text. An article about challenges is longer.
_MARKUP_MAX_CHARS = 1 << 18
_CHALLENGE = re.compile(
    r"^\W*just a moment\W*(\.\.\.|…|\n|$)|checking (your browser|if the site connection is secure)"
    r"|verify(ing)? (that )?you are (a )?human|enable javascript and cookies to continue"
    r"|attention required! \| cloudflare|ddos protection by|ddos-guard"
    r"|review the security of your connection|performing security verification"
    r"|please enable js and disable any ad blocker|incapsula incident id"
    r"|press (&|and) hold to confirm",
    re.IGNORECASE,
)
_UNSEEN = re.compile(r"<(script|style|svg)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.IGNORECASE | re.DOTALL)
_SIGNATURE = re.compile(r"%PDF-|\x7fELF|\ufffdPNG|\ufffd.{0,4}JFIF|^GIF8[79]a")  # Of a binary file
_TITLE = re.compile(r"<title\b[^<>]*>([^<]*)", re.IGNORECASE)
_MAY_BE_ROOT = re.compile(r"(?:^|,)\s*(?:html|:root|\*)[^\s>+~,]*\s*(?:,|$)", re.IGNORECASE)


class Page(Struct):
    parts: list[str]  # One for each match
    title: str
    challenge: bool
    binary: bool

    def content(self) -> str:
        return "\n\n".join(self.parts)


def css_for(selector: str | None, format: str) -> str | None:
    """The whole page comes first, since a challenge cannot be told from a few of its parts."""
    if selector is None:
        return None if format == "html" else "head > title, body"
    return selector if _MAY_BE_ROOT.search(selector) else f":root, {selector}"


def read(entries: Sequence[str], selector: str | None, format: str) -> Page:
    """`entries` are those of `css_for`, and then Scrapling's closing empty one."""
    parts = [entry.strip() for entry in (entries[:-1] if entries[-1:] == [""] else entries)]
    whole, title = parts[0] if parts else "", ""
    if selector is not None:
        parts = parts if _MAY_BE_ROOT.search(selector) else parts[1:]
    elif len(parts) > 1:
        title, parts = parts[0], parts[-1:]
        title = re.sub(r"\\([*_])", r"\1", title) if format == "markdown" else title
        whole = f"{title}\n{parts[0][: _CHALLENGE_MAX_CHARS * 8]}"
    if format == "html":
        found = _TITLE.search(whole, 0, _MARKUP_MAX_CHARS)
        title = html.unescape(found[1]) if found else ""
    binary = bool(_SIGNATURE.search(whole, 0, 30)) or whole.count("\ufffd", 0, 1000) > 250
    return Page(parts, " ".join(title[:1000].split()), _is_challenge(whole, format), binary)


def _is_challenge(whole: str, format: str) -> bool:
    if format == "html" and len(whole) <= _MARKUP_MAX_CHARS:
        whole = html.unescape(_UNSEEN.sub("\n", whole))
    if len(whole) > _CHALLENGE_MAX_CHARS * 8:
        return False
    return len("".join(whole.split())) <= _CHALLENGE_MAX_CHARS and bool(_CHALLENGE.search(whole))
