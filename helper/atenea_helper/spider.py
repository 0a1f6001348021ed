"""The far side of the `scrapling` runner: it reads a page or walks a site, many calls at once."""

from __future__ import annotations

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import msgspec

from atenea.providers import serving
from atenea.providers.web import pages
from atenea_helper.web import deadline
from atenea_helper.web.documents import Document, check_selector
from atenea_helper.web.fetching import Fetched, Fetcher
from atenea_helper.web.walk import Order, Walk
from atenea_wire.failure import Failure


async def read(arguments: dict[str, Any]) -> pages.Page:
    reading = msgspec.convert(arguments, pages.Reading)
    until_s = time.monotonic() + reading.timeout_s
    for each in reading.selectors:
        check_selector(each)
    async with Fetcher.open(
        reading.level, reading.proxy, reading.browser, reading.timeout_s
    ) as one:
        fetched = await one.get(reading.url, follow=True)
    return deadline.until(until_s, partial(_page, fetched, reading))


def _page(fetched: Fetched, reading: pages.Reading) -> pages.Page:
    document, room_chars = Document(fetched), pages.CONTENT_MAX_CHARS
    page = pages.Page(fetched.url, fetched.status, document.title, [], document.challenge)
    for selector in reading.selectors or [""]:
        page.matches.append(document.matches(selector, reading.format, room_chars))
        room_chars -= sum(map(pages.weight, page.matches[-1]))
    return page


async def crawl(arguments: dict[str, Any]) -> dict[str, Any]:
    order = msgspec.convert(arguments, Order)
    check_selector(order.selector or "p")
    async with Fetcher.open(order.level, order.proxy, order.browser, order.timeout_s) as fetcher:
        return await Walk(order, fetcher).run()


def _run(
    tool: Callable[[dict[str, Any]], Coroutine[Any, Any, object]], arguments: dict[str, Any]
) -> object:
    try:
        return asyncio.run(tool(arguments))
    except Failure:
        raise
    except Exception as error:  # Curl's and the browser's own, which have no common base
        raise pages.failure_in(str(error) or repr(error)) from None


def main() -> None:
    logging.getLogger("scrapling").setLevel(logging.WARNING)
    sys.setrecursionlimit(20_000)  # markdownify recurses, and unclosed tags nest 2,048 deep.
    tools = {"read": partial(_run, read), "crawl": partial(_run, crawl)}
    serving.serve("atenea-spider", tools, threaded=True)


if __name__ == "__main__":
    main()
