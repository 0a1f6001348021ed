"""The `scrapling` runner: `web.fetch`, `web.extract` and `web.crawl`, behind the gate."""

from __future__ import annotations

import os
import re
import time
from typing import Any

from msgspec import Struct, convert, structs

from atenea.providers import helpers, replies
from atenea.providers.contract import Answer, FarSide, Host, Provider, Question, find_program
from atenea.providers.web import pages, server
from atenea.providers.web.gate import endpoint_of, gate_for
from atenea.providers.web.pages import Page, Reading
from atenea.providers.web.proxy import Proxy
from atenea.settings.reach_runners import NO_PROXY_BYPASS
from atenea.settings.values import Duration
from atenea_wire.failure import Kind, invalid, unavailable

_LEVELS = {"request": "request", "fetch": "fetch", "stealth": "stealth", "crawl": "request"}
_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_BROWSER_VARIABLE = "SCRAPLING_EXECUTABLE_PATH"
_CHALLENGE_HOST = "challenges.cloudflare.com"
_FIELDS_MAX, _SELECTOR_MAX_CHARS, _PAGES_MAX = 32, 1000, 500
_CRAWL_SHARE = 0.85  # Of the timeout. A crawl then stops, and hands over what it has.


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
        id, crawling = question.implementation.id, "start_url" in payload
        url = payload["start_url" if crawling else "url"].strip()
        host = endpoint_of(url).host
        _check(payload)
        if not (level := _LEVELS.get(re.split("[._]", id)[-1])):
            raise invalid(f"{id} ends in none of {', '.join(_LEVELS)}")
        gate = gate_for(question.settings.file.web)
        await gate.admit(host)  # So that a refusal starts no process
        far_side = self._far_side(question, "spider" if crawling else "process")
        timeout_s = float(question.settings.file.orchestrator.scrapling.timeout)
        only = (host, _CHALLENGE_HOST)[: 1 + (level == "stealth")] if crawling else None
        async with Proxy.open(gate, only) as proxy:
            if level != "request":  # A browser takes seconds to learn that the site is down.
                await proxy.probe(endpoint_of(url))
            terms = {"level": level, "timeout_s": timeout_s, "proxy": proxy.url}
            terms["browser"] = "" if level == "request" else _browser()
            if crawling:
                terms |= {"start_url": url, "until_s": began_s + timeout_s * _CRAWL_SHARE}
                answer = await _crawl(far_side, proxy, payload | terms)
            else:
                terms |= {"url": url, "format": payload.get("format", "text")}
                reading = convert(terms | {"selectors": _selectors(payload)}, Reading)
                answer = _answer(await _read(far_side, proxy, reading), reading, payload)
                if proxy.overflow and not answer.cut:
                    answer.cut = f"a part is missing: {proxy.overflow.message}"
        refusals = (f for f in proxy.turned_back.values() if f.kind is Kind.PERMISSION_DENIED)
        answer.notices += [f"not loaded: {refusal.message}" for refusal in refusals][:5]
        answer.tool_version, answer.confined = far_side.version, True
        return answer

    def _far_side(self, question: Question, key: str) -> FarSide:
        if getattr(question.settings.file.orchestrator.scrapling, key):
            return self._host.far_side(key)
        helpers.require("web", "the scrapling runner", "scrapling", "curl_cffi")
        return self._host.helper(
            "server" if key == "process" else key,  # Two, so that a crawl slows no fetch
            command=helpers.argv("spider"),
            env=NO_PROXY_BYPASS,
            idle_timeout=Duration(300),
        )


def _browser() -> str:
    """Sought each time, since a refusal may have just told someone to install it."""
    found = (find_program(name, os.environ) for name in _BROWSERS)
    return os.environ.get(_BROWSER_VARIABLE) or next(filter(None, found), "")


def _selectors(payload: dict[str, Any]) -> list[str]:
    if "fields" in payload:
        return [field["selector"] for field in payload["fields"]]
    return [payload["selector"]] if payload.get("selector") else []


def _check(payload: dict[str, Any]) -> None:
    fields = payload.get("fields", [])
    if "fields" in payload and not 1 <= len(fields) <= _FIELDS_MAX:
        raise invalid(f"fields: give from 1 to {_FIELDS_MAX}")
    names = [field["name"] for field in fields]
    if len(set(filter(str.strip, names))) < len(names):
        raise invalid("fields: a name is blank or repeated")
    for selector in _selectors(payload):
        if not selector.strip() or len(selector) > _SELECTOR_MAX_CHARS:
            raise invalid(f"a selector is blank, or longer than {_SELECTOR_MAX_CHARS:,} characters")
    if not 1 <= payload.get("max_pages", 1) <= _PAGES_MAX:
        raise invalid(f"max_pages: give from 1 to {_PAGES_MAX}")
    if payload.get("max_depth", 0) < 0:
        raise invalid("max_depth: give 0 or more")


async def _read(far_side: FarSide, proxy: Proxy, reading: Reading) -> Page:
    if "read" not in await far_side.tools():
        return await server.Visit(far_side, proxy, reading).read()
    reply = await far_side.call("read", structs.asdict(reading))
    if reply.get("isError"):
        failure = helpers.failure_of(reply, pages.failure_in)
        own = failure.kind is Kind.INVALID_INPUT
        raise (None if own else proxy.cause(reading.url, failure.message)) or failure
    page = replies.shaped(reply, Page, "the web helper")
    await proxy.vouch(page.url, page.status)
    return page


def _answer(page: Page, reading: Reading, payload: dict[str, Any]) -> Answer:
    notices = []
    if page.challenge:
        problem = f"{endpoint_of(page.url).host} answered with an anti-bot challenge"
        if reading.level != "stealth":
            raise unavailable(problem)
        notices.append(f"{problem}, which even the stealth browser did not pass")
    if any("\ufffd" in match for matches in page.matches for match in matches):
        notices.append("some characters are lost; the site may misname its encoding")
    if page.status >= 400:
        notices.append(f"the site answered with status {page.status}")
    result, cut = _rows(page, payload) if "fields" in payload else _page(page, reading.url)
    if cut:
        limits = f"{pages.CONTENT_MAX_CHARS:,} characters or {pages.MATCHES_MAX:,} matches"
        return Answer(result=result, notices=notices, cut=f"it was cut at {limits}; select less")
    unmatched = (
        each for each, got in zip(reading.selectors, page.matches, strict=False) if not got
    )
    notices += [f"nothing matches {selector[:100]!r}" for selector in dict.fromkeys(unmatched)]
    return Answer(result=result, notices=notices)


def _page(page: Page, url: str) -> tuple[dict[str, Any], bool]:
    """With whether it is cut."""
    found = [match for matches in page.matches for match in matches]
    content = "\n\n".join(found)
    cut = max(len(content), sum(map(pages.weight, found))) > pages.CONTENT_MAX_CHARS
    row = {"url": url, "final_url": page.url, "status": page.status}
    row |= {"title": page.title} if page.title else {}
    return {"page": [row | {"content": content[: pages.CONTENT_MAX_CHARS], "truncated": cut}]}, cut


def _rows(page: Page, payload: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    rows, left = [], pages.CONTENT_MAX_CHARS
    for field, matches in zip(payload["fields"], page.matches, strict=False):
        for index, value in enumerate(matches):
            if left >= 0:
                rows.append({"field": field["name"], "index": index, "value": value[:left]})
            left -= pages.weight(value)
    return {"rows": rows}, left < 0


async def _crawl(far_side: FarSide, proxy: Proxy, arguments: dict[str, Any]) -> Answer:
    reply = await far_side.call("crawl", arguments)
    if reply.get("isError"):
        failure = proxy.turned_back.get(endpoint_of(arguments["start_url"]))
        raise failure or helpers.failure_of(reply, pages.failure_in)
    crawled = replies.shaped(reply, _Crawled, "the crawl helper")
    answer = Answer(result={"pages": crawled.pages}, notices=crawled.notices)
    if crawled.whole:
        answer.discoveries.append(crawled.ended)
    else:
        answer.cut = crawled.ended
    return answer
