"""Getting one address with Scrapling's fetchers, bounded in what it unpacks to."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable
from typing import Any, NamedTuple

from curl_cffi.curl import CURL_WRITEFUNC_ERROR, CurlError
from scrapling.fetchers import FetcherSession

from atenea.providers.web import bodies

PAGES_AT_ONCE = 4
_STALLED_S = 2.0
_MAY_BE_JSON = re.compile(r"<html><head></head><body>\s*[{\[]")
_RENDERED = "text/html; charset=utf-8"
_UTF_8 = {"encoding": "utf-8"}  # Or Scrapling raises on a charset that lxml does not know


class Fetched(NamedTuple):
    url: str
    status: int
    headers: dict[str, str]  # By their names in lower case
    data: bytes
    doubtful: bool = False  # A browser may have mistaken its type or its encoding.

    @property
    def moved_to(self) -> str:
        return self.headers.get("location", "") if 300 <= self.status < 400 else ""

    def body(self) -> bodies.Body:
        return bodies.read(self.data, self.headers.get("content-type", ""))


class Fetcher:
    def __init__(self, plain: Any, browser: Any) -> None:
        self._plain, self._browser = plain, browser

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, level: str, proxy: str, browser: str, timeout_s: float
    ) -> AsyncIterator[Fetcher]:
        common = {"proxy": proxy or None, "retries": 1, "selector_config": _UTF_8}
        async with FetcherSession(timeout=timeout_s, **common) as plain:
            if level == "request":
                yield cls(plain, None)
                return
            from scrapling.fetchers import AsyncStealthySession

            async with AsyncStealthySession(
                executable_path=os.environ.get("SCRAPLING_EXECUTABLE_PATH") or browser or None,
                timeout=timeout_s * 1000,
                max_pages=PAGES_AT_ONCE,
                block_webrtc=True,  # It would leave by UDP, and so go around the proxy.
                solve_cloudflare=level == "stealth",
                **common,
            ) as session:
                yield cls(plain, session)

    @property
    def renders(self) -> bool:
        return self._browser is not None

    async def get(self, url: str, *, follow: bool) -> Fetched:
        """A browser follows redirects whatever `follow` says."""
        if not self.renders:
            return await self.request(url, follow=follow)
        try:
            rendered = await self.render(url)
        except Exception as error:
            if "Download is starting" not in str(error):
                raise
            return await self.request(url, follow=follow)
        if not rendered.doubtful:
            return rendered
        plain = await self.request(rendered.url, follow=False)
        if plain.status != rendered.status:
            return rendered
        if (body := plain.body()).form != "html" and plain.headers.get("content-type"):
            return plain
        if rendered.headers.get("content-type") != _RENDERED:
            return plain
        if body.encoding == "utf-8" and not plain.data.isascii():
            return await self.render(rendered.url, plain)
        return rendered

    async def request(self, url: str, *, follow: bool) -> Fetched:
        data = bytearray()

        def keep(chunk: bytes) -> int:
            data.extend(chunk)
            return len(chunk) if len(data) <= bodies.MAX_BYTES else int(CURL_WRITEFUNC_ERROR)

        try:
            response = await self._plain.get(url, follow_redirects=follow, content_callback=keep)
        except CurlError:
            if len(data) > bodies.MAX_BYTES:
                raise bodies.too_large() from None
            raise
        return _fetched(response, bytes(data))

    async def render(self, url: str, in_utf_8: Fetched | None = None) -> Fetched:
        """A browser unpacks only as fast as it lays out, so a page that stalls is weighed apart.

        `in_utf_8` is handed to the browser as the site's answer, with its encoding named.
        """
        shown: list[str] = []  # If it is HTML: the document, and the encoding that it was read in
        opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        weighing = asyncio.ensure_future(self._weigh(opened))

        async def watch(page: Any) -> None:
            opened.set_result(page)
            page.once("domcontentloaded", lambda _: weighing.cancel())
            if in_utf_8:
                answer = {
                    "status": in_utf_8.status,
                    "body": in_utf_8.data,
                    "content_type": _RENDERED,
                }
                await page.route(
                    lambda asked: asked == url, lambda route: route.fulfill(**answer), times=1
                )

        async def take(page: Any) -> None:
            kind, encoding = await page.evaluate("[document.contentType, document.characterSet]")
            if "html" in kind:
                shown.extend((await page.content(), encoding))

        loading = asyncio.ensure_future(
            self._browser.fetch(url, page_setup=watch, page_action=take)
        )
        try:
            await asyncio.wait([loading, weighing], return_when=asyncio.FIRST_COMPLETED)
            if weighing.done() and not weighing.cancelled():
                weighing.result()
            response = await loading
        finally:
            loading.cancel()
            weighing.cancel()
        fetched = _fetched(response, response.body)
        if not shown:
            return fetched._replace(doubtful=True)
        markup, encoding = shown
        named = "charset" in fetched.headers.get("content-type", "").lower()
        guessed = not (named or encoding == "UTF-8" or markup.isascii())
        fetched.headers["content-type"] = _RENDERED
        doubtful = guessed or bool(_MAY_BE_JSON.match(markup))
        return fetched._replace(data=markup.encode(errors="replace"), doubtful=doubtful)

    async def _weigh(self, opened: Awaitable[Any]) -> None:
        page = await opened
        while True:
            await asyncio.sleep(_STALLED_S)
            if page.url.startswith("http"):  # Otherwise the site has yet to answer.
                with contextlib.suppress(CurlError):
                    await self.request(page.url, follow=False)
                return


def _fetched(response: Any, data: bytes) -> Fetched:
    headers = {name.lower(): value or "" for name, value in response.headers.items()}
    return Fetched(response.url, response.status, headers, data)
