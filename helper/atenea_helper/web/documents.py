"""What a fetched address holds: its title, its links, and the parts that a selector matches."""

from __future__ import annotations

import contextlib
from typing import Any

from lxml import etree
from scrapling import Selector
from scrapling.core.shell import Convertor

from atenea.providers.web import bodies, pages
from atenea_helper.web.fetching import Fetched
from atenea_wire.failure import invalid


class Document:
    def __init__(self, fetched: Fetched) -> None:
        self._body = body = fetched.body()
        self._html = Selector(body.text.encode()) if body.form == "html" else None
        self.challenge = body.form == "html" and pages.is_challenge(body.text, markup=True)

    @property
    def title(self) -> str:
        return pages.as_title("".join(self._strings("(//title[not(ancestor::svg)])[1]/text()")))

    @property
    def base(self) -> str:
        return "".join(self._strings("(//base/@href)[1]"))

    @property
    def links(self) -> list[str]:
        return self._strings("(//a | //area)/@href")

    def _strings(self, path: str) -> list[str]:
        return self._html._root.xpath(path, smart_strings=False) if self._html else []

    def matches(self, selector: str | None, format: str, room_chars: int) -> list[str]:
        """With no selector, the whole. It stops as soon as they are more than `room_chars`."""
        if not self._body.text or room_chars < 0:
            return []
        if not selector and not self._html:
            return [self._body.text[: room_chars + 1]]
        if self._body.form == "text":
            raise bodies.no_markup()
        root = self._html or self._xml()
        if selector:
            elements = root.css(selector)
        else:
            elements = [root if format == "html" else root.css("body").first or root]
        found = []
        for element in elements:
            if room_chars < 0:
                break
            text = next(Convertor._extract_content(element, format)).strip()
            found.append(str(text[: room_chars + 1]))
            room_chars -= len(text) or 1
        return found

    def _xml(self) -> Any:
        """Named as HTML's elements are, for which selectors are made. HTML's parser would lose
        CDATA, and the text of a feed's `link`."""
        parser = etree.XMLParser(encoding="utf-8", recover=True, resolve_entities=False)
        root = None
        with contextlib.suppress(etree.XMLSyntaxError):
            root = etree.fromstring(self._body.text.strip().encode(), parser)
        if root is None:
            raise bodies.no_markup()
        for element in root.iter(etree.Element):
            element.tag = element.tag.rpartition("}")[2].rpartition(":")[2].lower()
        return Selector(root=root)


def check_selector(selector: str) -> None:
    try:
        Selector("<p></p>").css(selector)
    except Exception:
        raise invalid(f"{selector[:100]!r} is not a CSS selector") from None
