"""Reading a page through Scrapling's own MCP server, in the tool set of 0.4.15 or of 0.5.

That server parses every body as HTML, whatever its type, encoding and size, and reports none of
them. So where its answer is doubtful or slow, the body is looked at with a request of our own.
"""

from __future__ import annotations

import asyncio
import html
import re
from functools import cached_property
from typing import Any

from msgspec import Struct

from atenea.providers import replies
from atenea.providers.contract import FarSide
from atenea.providers.web import bodies, pages
from atenea.providers.web.pages import Page, Reading
from atenea.providers.web.proxy import Proxy
from atenea_wire.failure import Failure, Kind, invalid, unavailable

_TOOLS = {
    "request": ("make_request",),
    "fetch": ("browser_fetch_once", "fetch", "stealthy_fetch"),
    "stealth": ("browser_fetch_once", "stealthy_fetch"),
}
_REQUESTS_AT_ONCE = 4
_SLOW_S = 1.0
_NO_REASON = re.compile(r"Error executing tool \w+:?\s*")
_TITLE = re.compile(r"<title\b[^<>]*>([^<]*)|<body\b", re.IGNORECASE)
_SIGNATURE = re.compile(
    r"%PDF-|\x7fELF|\ufffdPNG|\ufffd.{0,4}JFIF|^GIF8[79]a"
)  # As it garbles them


class _Reply(Struct):
    status: int
    content: list[str]  # One for each match, and then an empty one
    url: str

    @property
    def matches(self) -> list[str]:
        return [each.strip() for each in self.content[: -1 if self.content[-1:] == [""] else None]]


class _Look(Struct):
    status: int
    body: bodies.Body | None  # None if it is over the limit


class Visit:
    def __init__(self, far_side: FarSide, proxy: Proxy, reading: Reading) -> None:
        self._far_side, self._proxy, self._reading = far_side, proxy, reading

    async def read(self) -> Page:
        """The whole page comes first, since a challenge cannot be told from a few of its parts."""
        page, selectors = await self._whole(), self._reading.selectors
        if selectors and not (page.challenge and self._reading.level != "stealth"):
            page.matches, step = [], _REQUESTS_AT_ONCE if self._reading.level == "request" else 1
            for start in range(0, len(selectors), step):
                asked = (self._select(each, page) for each in selectors[start : start + step])
                for found in await asyncio.gather(*asked, return_exceptions=True):
                    if isinstance(found, BaseException):
                        raise found
                    page.matches.append(found)
        return page

    async def _select(self, selector: str, page: Page) -> list[str]:
        try:
            reply = await self._ask(selector)
        except _Mute:
            raise invalid(
                f"scrapling failed on the page; is {selector[:100]!r} valid CSS?"
            ) from None
        if reply.status != page.status:
            raise unavailable(f"the site answered a repeated request with status {reply.status}")
        return reply.matches

    async def _whole(self) -> Page:
        css = None if self._reading.format == "html" else "head > title, body"
        asking = asyncio.ensure_future(self._ask(css))
        try:
            if not (await asyncio.wait([asking], timeout=_SLOW_S))[0]:
                await asyncio.wait([asking, self._look], return_when=asyncio.FIRST_COMPLETED)
                if not asking.done() and (look := self._look.result()) and not look.body:
                    asking.cancel()
                    await self._far_side.replace("it was unpacking a page that is too large")
                    raise bodies.too_large()
            return await self._checked(await asking)
        finally:
            for task in filter(None, (asking, vars(self).get("_look"))):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # Taken, so that asyncio does not report it.

    async def _checked(self, reply: _Reply) -> Page:
        *head, whole = reply.matches or [""]
        title, markup = "".join(head[:1]), self._reading.format == "html"
        if markup:
            title = html.unescape(found[1] or "") if (found := _TITLE.search(whole)) else ""
        elif self._reading.format == "markdown":
            title = re.sub(r"\\([*_])", r"\1", title)
        challenge = pages.is_challenge(whole if markup else f"{title}\n{whole}", markup=markup)
        page = Page(reply.url, reply.status, pages.as_title(title), [[whole]], challenge)
        garbled = "\ufffd" in whole or "\ufffd" in title
        if (garbled or not title) and (look := await self._look) and look.status == reply.status:
            if not look.body:
                raise bodies.too_large()
            if look.body.form != "html" and not self._reading.selectors:
                return Page(reply.url, reply.status, "", [[look.body.text]])
            if look.body.form == "text":
                raise bodies.no_markup()
            if garbled and "\ufffd" not in look.body.text:  # A browser, the next level, can.
                raise unavailable(f"scrapling's server cannot read a page in {look.body.encoding}")
        elif _SIGNATURE.search(whole, 0, 30) or whole.count("\ufffd", 0, 1000) > 250:
            raise bodies.not_text()
        return page

    @cached_property
    def _look(self) -> asyncio.Task[_Look | None]:
        return asyncio.ensure_future(self._download())

    async def _download(self) -> _Look | None:
        import aiohttp

        data = bytearray()
        try:
            async with (
                Proxy.open(self._proxy.gate) as proxy,  # Its own, so as not to vouch for Scrapling
                aiohttp.ClientSession() as session,
                session.get(self._reading.url, proxy=proxy.url) as response,
            ):
                async for chunk in response.content.iter_any():
                    data += chunk
                    if len(data) > bodies.MAX_BYTES:
                        return _Look(response.status, None)
        except (aiohttp.ClientError, OSError):
            return None
        kind = response.headers.get("Content-Type", "")
        return _Look(response.status, await asyncio.to_thread(bodies.read, bytes(data), kind))

    async def _ask(self, css: str | None) -> _Reply:
        reading = self._reading
        tool, arguments = await self._tool()
        arguments |= {"url": reading.url, "extraction_type": reading.format, "css_selector": css}
        result = await self._far_side.call(tool, arguments | {"main_content_only": False})
        if result.get("isError"):
            said = replies.text_of(result)
            mute = bool(_NO_REASON.fullmatch(said))  # 0.4 always is, and 0.5 for a bad selector.
            if failure := self._proxy.cause(reading.url, None if mute else said):
                raise failure
            if mute:
                raise _Mute(Kind.UNAVAILABLE, "scrapling failed, and gave no reason")
            raise pages.failure_in(_NO_REASON.sub("", said, 1))
        reply = replies.shaped(result, _Reply, "scrapling")
        await self._proxy.vouch(reply.url, reply.status)
        return reply

    async def _tool(self) -> tuple[str, dict[str, Any]]:
        level, timeout_s = self._reading.level, self._reading.timeout_s
        names, offered = _TOOLS[level], await self._far_side.tools()
        inputs = {name: await self._far_side.inputs(name) for name in names if name in offered}
        if not inputs:
            raise unavailable(f"scrapling offers no {' or '.join(names)}; 0.4.15 and 0.5 do")
        # WebRTC would leave a browser by UDP, and so go around the proxy.
        tool = min(inputs, key=lambda name: "block_webrtc" not in inputs[name])
        if "proxy" not in inputs[tool] and self._proxy.gate.restricts:
            raise unavailable(f"scrapling's {tool} takes no proxy, so the gate cannot guard it")
        wanted = {
            "proxy": self._proxy.url,
            "timeout": timeout_s if level == "request" else round(timeout_s * 1000),
            "follow_redirects": True,
            "retries": 1,
            "block_webrtc": True,
            "solve_cloudflare": level == "stealth",
        }
        return tool, {name: value for name, value in wanted.items() if name in inputs[tool]}


class _Mute(Failure):
    pass
