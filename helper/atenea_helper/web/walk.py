"""A breadth-first walk of one site.

It follows redirects itself where it can, so that robots.txt is asked about each step.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections import Counter, deque
from functools import partial
from typing import Any
from urllib.parse import urldefrag, urljoin, urlsplit

import msgspec
from protego import Protego
from w3lib.url import canonicalize_url

from atenea.providers.web import pages
from atenea_helper.web import deadline
from atenea_helper.web.documents import Document
from atenea_helper.web.fetching import PAGES_AT_ONCE, Fetched, Fetcher
from atenea_wire.failure import Failure, Kind, denied, unavailable

_REDIRECTS_MAX = 10
_QUEUED_MAX = 50_000
_ROBOTS_MAX_BYTES = 1 << 20  # RFC 9309 asks for at least 500 KiB.
_TOTAL_MAX_CHARS = 8_000_000
_NOT_PAGES = re.compile(
    r"\.(7z|avi|bmp|bz2|css|deb|dmg|docx?|exe|gif|gz|ico|iso|jar|jpe?g|js|mov|mp[34]|pdf|png|pptx?"
    r"|rpm|svg|tar|tgz|ttf|wasm|wav|web[mp]|whl|woff2?|xlsx?|xz|zip)$",
    re.IGNORECASE,
)


class Order(msgspec.Struct):
    start_url: str
    proxy: str
    level: str
    timeout_s: float  # Of one request
    until_s: float  # On the monotonic clock, which all processes share
    browser: str = ""
    max_pages: int = 25
    max_depth: int = 2
    selector: str = ""
    format: str = "text"


def _site(url: str) -> tuple[str, int | None] | None:
    """The usual ports count as one, since a site moves its readers from http to https."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            port = None if parts.port in (80, 443) else parts.port
            return parts.hostname.encode("idna").decode(), port
    return None


class Walk:
    def __init__(self, order: Order, fetcher: Fetcher) -> None:
        self._order, self._fetcher = order, fetcher
        self._site = _site(order.start_url)
        self._queue = deque([(urldefrag(order.start_url).url, 0)])
        self._seen = {canonicalize_url(order.start_url)}
        self._robots: dict[str, asyncio.Task[Any]] = {}
        self._next_at_s = 0.0
        self._too_deep: set[str] = set()
        self._left_chars = _TOTAL_MAX_CHARS
        self._lost = False  # Whether something that was wanted is missing
        self._skipped: Counter[str] = Counter()
        self._pages: list[dict[str, Any]] = []

    async def run(self) -> dict[str, Any]:
        order, asked, stop = self._order, 0, ""
        try:
            async with asyncio.timeout(order.until_s - time.monotonic()):
                while self._queue and asked < order.max_pages and self._left_chars > 0:
                    room = min(PAGES_AT_ONCE, order.max_pages - asked, len(self._queue))
                    batch = [self._queue.popleft() for _ in range(room)]
                    visits = {asyncio.ensure_future(self._get(url)): depth for url, depth in batch}
                    try:
                        await asyncio.wait(visits)
                    finally:  # When the time is up, what has come is kept.
                        asked += sum(self._take(v, visits[v]) for v in visits if not v.cancel())
        except TimeoutError:
            if not self._pages:
                raise Failure(Kind.TIMEOUT, "the first page did not come in time") from None
            stop = "the crawl ran out of time; raise `timeout` under [orchestrator.scrapling]"
        if self._queue and not stop:
            limit = f"max_pages, {order.max_pages}"
            limit = limit if self._left_chars > 0 else f"{_TOTAL_MAX_CHARS:,} characters"
            stop = f"the crawl stopped at {limit}, with links left to follow"
        ended = "the crawl ran out of links"
        if self._too_deep - self._seen:
            ended = f"the crawl stopped at max_depth, {order.max_depth}, with links left to follow"
        return {
            "pages": self._pages,
            "ended": stop or ended,
            "whole": not (stop or self._lost),
            "notices": [f"{why} ({n:,})" for why, n in self._skipped.most_common(5)],
        }

    def _take(self, visit: asyncio.Task[Any], depth: int) -> bool:
        """Whether it counts against max_pages."""
        try:
            if (response := visit.result()) is not None:
                deadline.until(self._order.until_s, partial(self._keep, response, depth))
            return response is not None
        except Exception as error:
            failure = error if isinstance(error, Failure) else pages.failure_in(str(error))
            if not self._pages:
                raise failure from None
            refused = failure.kind is Kind.PERMISSION_DENIED
            self._skipped["left out: " + failure.message.partition("\n")[0][:200]] += 1
            self._lost |= failure.kind in (Kind.UNAVAILABLE, Kind.TIMEOUT)
            return not refused

    def _keep(self, fetched: Fetched, depth: int) -> None:
        order, document = self._order, Document(fetched)
        if document.challenge and not self._fetcher.renders:
            raise unavailable("the site answered with an anti-bot challenge")
        if document.challenge:
            self._skipped["an anti-bot challenge stands in for the page"] += 1
        matches = document.matches(order.selector, order.format, pages.CONTENT_MAX_CHARS)
        whole = "\n\n".join(matches)
        content = whole[: max(0, min(pages.CONTENT_MAX_CHARS, self._left_chars))]
        if len(content) < len(whole) or sum(map(pages.weight, matches)) > pages.CONTENT_MAX_CHARS:
            self._skipped["a page was cut short"] += 1
            self._lost = True
        self._left_chars -= len(content)
        row, title = {"url": fetched.url, "depth": depth, "status": fetched.status}, document.title
        self._pages.append(row | ({"title": title} if title else {}) | {"content": content})
        base = _joined(fetched.url, document.base)
        for href in dict.fromkeys(document.links):
            if len(self._queue) + len(self._too_deep) >= _QUEUED_MAX:
                break
            url = _joined(base, href)
            if _site(url) == self._site and (key := canonicalize_url(url)) not in self._seen:
                if _NOT_PAGES.search(urlsplit(url).path):
                    continue
                if depth >= order.max_depth:
                    self._too_deep.add(key)
                else:
                    self._seen.add(key)
                    self._queue.append((url, depth + 1))

    async def _get(self, url: str) -> Fetched | None:
        """None if it leads to a page that the walk has already."""
        own = {canonicalize_url(url)}
        for _ in range(_REDIRECTS_MAX):
            await self._wait_turn(await self._permit(url))
            response = await self._fetcher.get(url, follow=False)
            if self._fetcher.renders:
                await self._permit(url := urldefrag(response.url).url)
            if moved := response.moved_to:
                url = _joined(url, moved)
            if (key := canonicalize_url(url)) not in own:
                if key in self._seen:
                    return None
                own.add(key)
                self._seen.add(key)
            if not moved:
                return response
        raise unavailable("too many redirects")

    async def _permit(self, url: str) -> Any:
        """The rules that allow it."""
        if _site(url) != self._site:
            raise denied(f"a redirect leads off the site, to {urlsplit(url).netloc[:100]}")
        address = urljoin(url, "/robots.txt")
        if address not in self._robots:
            self._robots[address] = asyncio.ensure_future(self._read_robots(address))
        if not (rules := await self._robots[address]).can_fetch(url, "*"):
            raise denied("robots.txt disallows the page")
        return rules

    async def _read_robots(self, address: str) -> Any:
        """As RFC 9309: no file allows everything, and a failure to read it allows nothing."""
        for _ in range(_REDIRECTS_MAX):
            response = await self._fetcher.request(address, follow=False)
            if not (moved := response.moved_to):
                break
            if _site(address := _joined(address, moved)) != self._site:
                where = urlsplit(address).netloc[:100]
                raise denied(
                    f"robots.txt redirects off the site, to {where}; start the crawl there"
                )
        else:
            raise unavailable("robots.txt could not be read: too many redirects")
        text = response.data[:_ROBOTS_MAX_BYTES].decode("utf-8-sig", errors="replace")
        if self._fetcher.renders and response.status in (401, 403, 429, 503):
            response = await self._fetcher.render(address)
            text = "".join(Document(response).matches(None, "text", _ROBOTS_MAX_BYTES))
        if response.status >= 500 or _site(response.url) != self._site:
            raise unavailable(f"robots.txt could not be read: status {response.status}")
        return Protego.parse(text if response.status < 300 else "")

    async def _wait_turn(self, rules: Any) -> None:
        now_s = time.monotonic()
        at_s = max(now_s, self._next_at_s)
        self._next_at_s = at_s + (rules.crawl_delay("*") or 0)
        await asyncio.sleep(at_s - now_s)


def _joined(base: str, href: str) -> str:
    try:
        return urldefrag(urljoin(base, href.strip())).url
    except ValueError:
        return ""
