"""A page as either kind of far side reads it, and how a challenge is told from one."""

from __future__ import annotations

import html
import re

from msgspec import Struct

from atenea.providers.web import bodies
from atenea_wire.failure import Failure, Kind, unavailable

CONTENT_MAX_CHARS = 1_000_000
MATCHES_MAX = 100_000
_TITLE_MAX_CHARS = 1000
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


class Reading(Struct):
    """What is wanted of one address."""

    url: str
    level: str  # request, fetch or stealth
    selectors: list[str]  # With none, the whole page is the one match.
    format: str
    timeout_s: float
    proxy: str
    browser: str


class Page(Struct):
    url: str  # Where it was found
    status: int
    title: str
    matches: list[list[str]]  # For each selector
    challenge: bool = False


def is_challenge(whole: str, *, markup: bool) -> bool:
    if markup and len(whole) <= _MARKUP_MAX_CHARS:
        whole = html.unescape(_UNSEEN.sub("\n", whole))
    if len(whole) > _CHALLENGE_MAX_CHARS * 8:
        return False
    return len("".join(whole.split())) <= _CHALLENGE_MAX_CHARS and bool(_CHALLENGE.search(whole))


def weight(match: str) -> int:
    """What it takes of `CONTENT_MAX_CHARS`."""
    return max(len(match), CONTENT_MAX_CHARS // MATCHES_MAX)


def as_title(text: str) -> str:
    return " ".join(text[:_TITLE_MAX_CHARS].split())


def failure_in(said: str) -> Failure:
    """Of the text of an error that Scrapling, curl or the browser raised."""
    if "Download is starting" in said:
        return bodies.not_text()
    if re.search(r"executable (doesn't exist|path)", said, re.IGNORECASE):
        remedy = "install Chromium, or run `scrapling install`"
        return unavailable(f"scrapling has no browser; {remedy}\n{said}")
    said = re.sub(
        r"Failed to perform, | See https://curl\.se/\S+ first for more details\.", "", said
    )
    late = re.search(r"curl: \(28\)|Timeout \d+ms exceeded", said)
    return Failure(Kind.TIMEOUT if late else Kind.UNAVAILABLE, f"scrapling failed: {said.strip()}")
