"""What a route of the API is asked, how lists are paged, and how answers are made fit to serve."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Struct

from atenea.dashboard.secrets import mask
from atenea.render.text import harmless
from atenea.store import receipts
from atenea_supervision.logs import timestamp
from atenea_wire import agent
from atenea_wire.failure import invalid

T = TypeVar("T")

_SOUGHT_SINGLY_MAX = 300
_OF_CALLS = ("tool", "server", "chat", "verdict")
_FILTERS = {
    **dict.fromkeys(("calls", "tools", "sessions"), _OF_CALLS),
    **dict.fromkeys(("tree", "changes", "catalog"), ("q",)),
    "traces": ("verdict",),
    "providers": ("repository",),
}
# Names are what links are made of, and one may well be the value of some variable too.
_NAMES = frozenset(
    (
        *("id", "path", "kind", "state", "status", "lane", "step", "tool", "chat", "name", "hint"),
        *("next", "needs", "after", "waits", "critical_path", "capability", "implementation"),
        *("chosen", "repository", "repositories", "run", "next_cursor", "verdict", "light"),
        *("at", "day", "started", "started_at", "ended_at", "created_at", "last_at"),
    )
)


class Query(Struct, frozen=True):
    route: str
    name: str  # What follows the route in the path
    limit: int
    cursor: str = ""
    since: str = ""  # As the stores write times
    q: str = ""
    tool: str = ""
    server: str = ""
    chat: str = ""
    verdict: str = ""
    repository: str = ""


class Answer(Struct, omit_defaults=True):
    data: Any
    next_cursor: str | None = None


def parse(path: str, asked: Mapping[str, str], page_limit: int) -> Query:
    if not all(text.isprintable() for text in (path, *asked.values())):
        raise invalid("the address holds a control character, or is not UTF-8")
    route, _, name = path.strip("/").partition("/")
    limit = asked.get("limit", str(page_limit))
    if not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= page_limit):
        raise invalid(f"limit: write a number from 1 to {page_limit}")
    filters = {key: asked.get(key, "") for key in _FILTERS.get(route, ())}
    known = ["limit", "cursor", "since", *filters]
    if unknown := [key for key in asked if key not in known]:
        raise invalid(f"{unknown[0][:80]!r} is not taken here; choose from {', '.join(known)}")
    verdicts = list(agent.Verdict) if route == "traces" else get_args(receipts.Verdict)
    if filters.get("verdict", "") not in ("", *verdicts):
        raise invalid(f"verdict: choose from {', '.join(verdicts)}")
    since = _moment(asked["since"]) if "since" in asked else ""
    return Query(route, name, int(limit), asked.get("cursor", ""), since, **filters)


def _moment(written: str) -> str:
    try:
        # An unescaped "+" in a query arrives as a space.
        moment = datetime.fromisoformat(written.upper().replace(" ", "+"))
        if moment.tzinfo:
            return timestamp(max(0.0, moment.timestamp()))
    except (ValueError, OverflowError):
        pass
    raise invalid("since: write a time in RFC 3339, like 2027-01-31T09:00:00Z")


def page(rows: Iterable[Mapping[str, Any]], query: Query, time_key: str) -> Answer:
    """Of a record, newest first. The cursor is a row's id, so new rows shift no page."""
    rest = iter(rows)
    if query.cursor and not any(row["id"] == query.cursor for row in rest):
        raise invalid("cursor: it is not of this list, or has expired; start again without it")
    if query.since:
        rest = (row for row in rest if row[time_key] >= query.since)
    found = list(itertools.islice(rest, query.limit + 1))
    return Answer(found[: query.limit], found[-2]["id"] if len(found) > query.limit else None)


def window(rows: Sequence[T], query: Query) -> tuple[Sequence[T], str | None]:
    """Of a list whose rows come and go. The cursor is a position."""
    if query.cursor and not (query.cursor.isdecimal() and len(query.cursor) < 12):
        raise invalid("cursor: it is not of this list; start again without it")
    end = int(query.cursor or 0) + query.limit
    return rows[end - query.limit : end], str(end) if end < len(rows) else None


def as_needed(newest: Callable[[int], Sequence[T]], first: int) -> Iterator[T]:
    """All of a store that is read by "the newest N", without reading far past the last taken."""
    seen, wanted = 0, first + 1
    while True:
        found = newest(wanted)
        yield from found[seen:]
        if len(found) < wanted:
            return
        seen, wanted = wanted, wanted * 8


def encode(answer: object, secrets: Collection[str]) -> bytes:
    """Its texts lose their escape codes, and any of `secrets`."""
    whole = msgspec.json.encode(answer)
    cleaned = _cleaned(whole, secrets)
    # A secret that was partly in colour is whole only now.
    return _cleaned(cleaned, secrets) if b"\\u001b" in whole else cleaned


def _among(texts: bytes, secrets: Collection[str]) -> list[str]:
    """Each is sought by its longest stretch that has no quotation mark."""
    sought = [(max(msgspec.json.encode(one).split(b'"'), key=len), one) for one in secrets]
    if len(sought) > _SOUGHT_SINGLY_MAX:  # One pass then costs less than a search for each.
        starts = {texts[at : at + 6] for at in range(len(texts))}
        sought = [(part, one) for part, one in sought if len(part) < 6 or part[:6] in starts]
    return [one for part, one in sought if part in texts]


def _cleaned(whole: bytes, secrets: Collection[str]) -> bytes:
    # Most answers hold neither, which a search of the bytes settles at once.
    texts = b'"'.join(set(whole.split(b'"')))  # Without the repeats, there is far less to search.
    present = _among(texts, secrets)
    controls = (b"\\u", b"\\r", b"\\b", b"\\f", b"\x7f")
    if not present and whole.isascii() and not any(each in texts for each in controls):
        return whole

    def clean(value: Any, key: str) -> Any:
        if isinstance(value, str):
            value = mask(value, present) if present and key not in _NAMES else value
            return value if value.isprintable() else harmless(value)
        if isinstance(value, dict):
            return {name: clean(item, name) for name, item in value.items()}
        return [clean(item, key) for item in value] if isinstance(value, list) else value

    return msgspec.json.encode(clean(msgspec.json.decode(whole), ""))
