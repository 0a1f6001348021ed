"""The `scrapling` runner: `web.fetch`, `web.extract` and `web.crawl`, behind the gate."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import time
from functools import cached_property
from typing import Any

from msgspec import Struct

from atenea.providers import helpers, replies
from atenea.providers.contract import Answer, FarSide, Host, Provider, Question, find_program
from atenea.providers.web import pages
from atenea.providers.web.gate import endpoint_of, gate_for
from atenea.providers.web.proxy import Proxy
from atenea.settings.reach_runners import NO_PROXY_BYPASS
from atenea.settings.values import Duration
from atenea_wire.failure import Failure, Kind, invalid, unavailable

_TOOLS = {
    "request": ("make_request",),
    "fetch": ("browser_fetch_once", "fetch", "stealthy_fetch"),
    "stealth": ("browser_fetch_once", "stealthy_fetch"),
}
_SERVER = (sys.executable, "-I", "-c", "from scrapling.cli import main; main(['mcp'])")
_BROWSERS = ("chromium", "google-chrome", "google-chrome-stable")
_BROWSER_VARIABLE = "SCRAPLING_EXECUTABLE_PATH"
_CHALLENGE_HOST = "challenges.cloudflare.com"
_FIELDS_MAX, _FIELDS_AT_ONCE, _SELECTOR_MAX_CHARS, _PAGES_MAX = 32, 4, 1000, 500
_CRAWL_SHARE = 0.85  # Of the timeout. A crawl then stops, and hands over what it has.
_NO_TITLE = (  # Scrapling does not pass on the content type.
    "it has no title, and was read as HTML: plain text or JSON loses indentation, and whatever "
    "looks like a tag. web.crawl with max_pages = 1 gives such a file as it is"
)
_AT_THE_PROXY = re.compile("tunnel|proxy", re.IGNORECASE)
_NO_REASON = re.compile(r"Error executing tool \w+:?\s*")


class _Reply(Struct):
    status: int
    content: list[str]
    url: str


class _Crawled(Struct):
    pages: list[dict[str, Any]]
    ended: str
    whole: bool
    notices: list[str]


def create(host: Host) -> Provider:
    return _Scrapling(host)


class _Scrapling:
    def __init__(self, host: Host) -> None:
        self._host = host

    async def answer(self, question: Question) -> Answer:
        began_s, payload = time.monotonic(), question.payload
        capability, table = question.implementation.capability, question.settings.file.orchestrator
        url = payload["start_url" if capability == "web.crawl" else "url"].strip()
        host = endpoint_of(url).host
        _check(payload)
        gate = gate_for(question.settings.file.web)
        await gate.admit(host)  # So that a refusal starts no process
        if capability == "web.crawl":
            far_side = self._far_side(question, "spider", helpers.argv("spider"))
            stealth = question.implementation.id.endswith("stealth")
            async with Proxy.open(gate, (host, _CHALLENGE_HOST)[: 1 + stealth]) as proxy:
                until_s = began_s + table.scrapling.timeout * _CRAWL_SHARE
                terms = {"start_url": url, "stealth": stealth, "until_s": until_s}
                answer = await _crawl(far_side, proxy, payload | terms | {"browser": self._browser})
        else:
            far_side = self._far_side(question, "process", _SERVER)
            async with Proxy.open(gate) as proxy:
                visit = _Visit(far_side, proxy, question, url)
                answer = await (visit.extract() if capability == "web.extract" else visit.fetch())
        refusals = (f for f in proxy.turned_back.values() if f.kind is Kind.PERMISSION_DENIED)
        answer.notices += [f"not loaded: {refusal.message}" for refusal in refusals][:5]
        answer.tool_version, answer.confined = far_side.version, True
        return answer

    @cached_property
    def _browser(self) -> str:
        found = (find_program(name, os.environ) for name in _BROWSERS)
        return os.environ.get(_BROWSER_VARIABLE) or next(filter(None, found), "")

    def _far_side(self, question: Question, key: str, command: tuple[str, ...]) -> FarSide:
        if getattr(question.settings.file.orchestrator.scrapling, key):
            return self._host.far_side(key)
        helpers.require("web", "the scrapling runner", "scrapling", "curl_cffi", "mcp")
        return self._host.helper(
            "server" if key == "process" else key,
            command=command,
            env=NO_PROXY_BYPASS | {_BROWSER_VARIABLE: self._browser},
            idle_timeout=Duration(300),
        )


def _check(payload: dict[str, Any]) -> None:
    fields = payload.get("fields", [])
    if "fields" in payload and not 1 <= len(fields) <= _FIELDS_MAX:
        raise invalid(f"fields: give from 1 to {_FIELDS_MAX}")
    names = [field["name"] for field in fields]
    if len(set(filter(str.strip, names))) < len(names):
        raise invalid("fields: a name is blank or repeated")
    for selector in (payload.get("selector") or "*", *(field["selector"] for field in fields)):
        if not selector.strip() or len(selector) > _SELECTOR_MAX_CHARS:
            raise invalid(f"a selector is blank, or longer than {_SELECTOR_MAX_CHARS:,} characters")
    if not 1 <= payload.get("max_pages", 1) <= _PAGES_MAX:
        raise invalid(f"max_pages: give from 1 to {_PAGES_MAX}")
    if payload.get("max_depth", 0) < 0:
        raise invalid("max_depth: give 0 or more")


class _Visit:
    """One page, at one level."""

    def __init__(self, far_side: FarSide, proxy: Proxy, question: Question, url: str) -> None:
        self._far_side, self._proxy, self._question, self._url = far_side, proxy, question, url
        self._format = question.payload.get("format", "text")
        self._level = re.split("[._]", question.implementation.id)[-1]
        self._notices: dict[str, None] = {}

    async def fetch(self) -> Answer:
        selector = self._question.payload.get("selector") or None
        reply, page = await self._get(selector)
        content = page.content()
        if content and not (selector or page.title) and reply.status < 400:
            self._notices[_NO_TITLE] = None
        cut = len(content) > pages.CONTENT_MAX_CHARS
        row = {"url": self._url, "final_url": reply.url, "status": reply.status}
        row |= {"title": page.title} if page.title else {}
        row |= {"content": content[: pages.CONTENT_MAX_CHARS], "truncated": cut}
        return self._answer({"page": [row]}, cut)

    async def extract(self) -> Answer:
        fields = self._question.payload["fields"]
        found = [await self._get(fields[0]["selector"])]  # Alone, in case the site turns it away
        step = _FIELDS_AT_ONCE if self._level == "request" else 1
        for start in range(1, len(fields), step):
            asked = (self._get(field["selector"]) for field in fields[start : start + step])
            for each in await asyncio.gather(*asked, return_exceptions=True):
                if isinstance(each, BaseException):
                    raise each
                found.append(each)
        rows, left = [], pages.CONTENT_MAX_CHARS
        for field, (_, page) in zip(fields, found, strict=True):
            for index, value in enumerate(page.parts):
                if left >= 0:
                    rows.append({"field": field["name"], "index": index, "value": value[:left]})
                left -= len(value)
        return self._answer({"rows": rows}, left < 0)

    def _answer(self, result: dict[str, Any], cut: bool) -> Answer:
        why = f"it was cut at {pages.CONTENT_MAX_CHARS:,} characters; select a smaller part"
        overflow = self._proxy.overflow
        lost = f"a part is missing: {overflow.message}" if overflow else None
        return Answer(result=result, notices=list(self._notices), cut=why if cut else lost)

    async def _get(self, selector: str | None) -> tuple[_Reply, pages.Page]:
        tool, arguments = await self._tool()
        arguments |= {"url": self._url, "extraction_type": self._format, "main_content_only": False}
        arguments["css_selector"] = pages.css_for(selector, self._format)
        if self._level != "request":  # A browser takes seconds to learn that the site is down.
            await self._proxy.probe(endpoint_of(self._url))
        result = await self._far_side.call(tool, arguments)
        if result.get("isError"):
            raise self._proxy.overflow or self._explain(replies.text_of(result), selector)
        reply = replies.shaped(result, _Reply, "scrapling")
        try:
            landed = endpoint_of(reply.url)
        except Failure:
            raise unavailable(f"scrapling ended at {reply.url[:100]!r}, which is no page") from None
        if reply.status in (403, 502) and (failure := self._proxy.turned_back.get(landed)):
            raise failure
        gate = gate_for(self._question.settings.file.web)
        if gate.restricts and not self._proxy.reached:
            await gate.admit(landed.host)
            raise unavailable("scrapling did not use the gate's proxy, so its answer is withheld")
        page = pages.read(reply.content, selector, self._format)
        if page.binary:
            raise invalid("the address holds a file that is not text")
        if page.challenge:
            problem = f"{landed.host} answered with an anti-bot challenge"
            if self._level != "stealth":
                raise unavailable(problem)
            self._notices[f"{problem}, which even the stealth browser did not pass"] = None
        if any("\ufffd" in part for part in page.parts):
            self._notices["some characters are lost; the site may not name its encoding"] = None
        if reply.status >= 400:
            self._notices[f"the site answered with status {reply.status}"] = None
        if selector and not page.parts:
            self._notices[f"nothing matches {selector[:100]!r}"] = None
        return reply, page

    async def _tool(self) -> tuple[str, dict[str, Any]]:
        if not (names := _TOOLS.get(self._level)):
            raise invalid(f"{self._question.implementation.id} ends in none of {', '.join(_TOOLS)}")
        offered = await self._far_side.tools()
        inputs = {name: await self._far_side.inputs(name) for name in names if name in offered}
        if not inputs:
            raise unavailable(f"scrapling offers no {' or '.join(names)}; 0.4.15 and 0.5 do")
        # WebRTC would leave a browser by UDP, and so go around the proxy.
        tool = min(inputs, key=lambda name: "block_webrtc" not in inputs[name])
        if "proxy" not in inputs[tool] and gate_for(self._question.settings.file.web).restricts:
            raise unavailable(f"scrapling's {tool} takes no proxy, so the gate cannot guard it")
        timeout_s = float(self._question.settings.file.orchestrator.scrapling.timeout)
        wanted = {
            "proxy": self._proxy.url,
            "timeout": timeout_s if self._level == "request" else round(timeout_s * 1000),
            "follow_redirects": True,
            "retries": 1,
            "block_webrtc": True,
            "solve_cloudflare": self._level == "stealth",
        }
        return tool, {name: value for name, value in wanted.items() if name in inputs[tool]}

    def _explain(self, said: str, selector: str | None) -> Failure:
        """Scrapling 0.4 never gives a reason, and 0.5 gives none for a bad selector."""
        mute, failures = _NO_REASON.fullmatch(said), list(self._proxy.turned_back.values())
        if failures and (mute or _AT_THE_PROXY.search(said.replace(self._url, ""))):
            refusals = [each for each in failures if each.kind is Kind.PERMISSION_DENIED]
            return self._proxy.turned_back.get(endpoint_of(self._url)) or (refusals or failures)[-1]
        if selector and mute and self._proxy.reached:
            return invalid(f"scrapling failed on the page; is {selector[:100]!r} valid CSS?")
        return _far_failure(said)


def _far_failure(said: str) -> Failure:
    if "executable" in said.lower():
        remedy = "install Chromium, or run `scrapling install`"
        return unavailable(f"scrapling has no browser; {remedy}\n{said}")
    reason = _NO_REASON.sub("", said, 1).strip() or "it gave no reason"
    late = re.search(r"curl: \(28\)|Timeout \d+ms exceeded", reason)
    return Failure(Kind.TIMEOUT if late else Kind.UNAVAILABLE, f"scrapling failed: {reason}")


async def _crawl(far_side: FarSide, proxy: Proxy, arguments: dict[str, Any]) -> Answer:
    reply = await far_side.call("crawl", arguments | {"proxy": proxy.url})
    if reply.get("isError"):
        failure = proxy.overflow or proxy.turned_back.get(endpoint_of(arguments["start_url"]))
        raise failure or helpers.failure_of(reply, _far_failure)
    crawled = replies.shaped(reply, _Crawled, "the crawl helper")
    answer = Answer(result={"pages": crawled.pages}, notices=crawled.notices)
    if crawled.whole:
        answer.discoveries.append(crawled.ended)
    else:
        answer.cut = crawled.ended
    return answer
