"""What a fetched address holds: its title, its links, and the parts that a selector matches."""

from __future__ import annotations

import contextlib
import html
import re
from typing import Any

from lxml import etree
from scrapling import Selector
from scrapling.core.shell import Convertor

from atenea.providers.web import bodies, pages
from atenea_helper.web.fetching import Fetched
from atenea_wire.failure import invalid

_MARKDOWN_MAX_ELEMENTS = 100_000  # It takes seconds for so many.
_TAGS_MAX = 1_000_000  # A page of 32 MiB could hold eight times as many, and take gigabytes.
_EARLY_END = re.compile(  # A browser reads on after these, and lxml does not.
    r"(<(script|textarea)\b.*?(?:</\2>|\Z))|</(?:body|html)\s*>", re.IGNORECASE | re.DOTALL
)
_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z)|&#\w+;)|&(?:\w+;)?", re.DOTALL)
_UNSEEN = ("script", "style", "noscript", "svg", "iframe")  # Scrapling gives no text of these.
_HALVES = re.compile(r"(?:&#(?:x0*d[89a-f][0-9a-f]{2}|0*5[5-7][0-9]{3});)+", re.IGNORECASE)


class Document:
    def __init__(self, fetched: Fetched) -> None:
        self._body = body = fetched.body()
        self._failed = fetched.status >= 400
        self._html = _parsed(body.text) if body.form == "html" else None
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
            if self._failed:  # Its status says more than a refusal would.
                return []
            raise bodies.no_markup()
        root = self._html or self._xml()
        if selector:
            elements = root.css(selector)
        else:
            elements = [root if format == "html" else root.css("body").first or root]
        found, elements_left = [], _MARKDOWN_MAX_ELEMENTS
        for element in elements:
            if room_chars < 0:
                break
            if format == "markdown" and not isinstance(element._root, str):
                elements_left -= int(element._root.xpath("count(.//*)"))
                if elements_left < 0:
                    raise invalid(
                        f"markdown is made of at most {_MARKDOWN_MAX_ELEMENTS:,} elements; select "
                        "less, or ask for text"
                    )
            if format == "text" and (not self._html or element.tag in _UNSEEN):
                text = element.get_all_text(strip=True, ignore_tags=())
            else:
                text = next(Convertor._extract_content(element, format)).strip()
            found.append(str(text[: room_chars + 1]))
            room_chars -= pages.weight(text)
        return found

    def _xml(self) -> Any:
        """Named as HTML's elements are, for which selectors are made. HTML's parser would lose
        CDATA, and the text of a feed's `link`."""
        _check_tags(self._body.text)
        parser = etree.XMLParser(encoding="utf-8", recover=True, resolve_entities=False)
        # After one stray ampersand, or an entity of HTML's, lxml would drop every later one.
        text = _AMPERSAND.sub(lambda m: m[1] or html.escape(html.unescape(m[0])), self._body.text)
        root = None
        with contextlib.suppress(etree.XMLSyntaxError):
            root = etree.fromstring(_HALVES.sub(_joined, text).strip().encode(), parser)
        if root is None:
            raise bodies.no_markup()
        for element in root.iter(etree.Element):
            element.tag = _bare(element.tag)
            for name, value in element.items():
                with contextlib.suppress(ValueError):  # A name that only recovery let through
                    element.set(_bare(name), element.get(_bare(name), value))
        return Selector(root=root)


def _check_tags(text: str) -> None:
    if len(text) > _TAGS_MAX and text.count("<") > _TAGS_MAX:
        raise invalid(f"the page has more than {_TAGS_MAX:,} tags")


def _parsed(text: str) -> Any:
    _check_tags(text)
    page = Selector(_EARLY_END.sub(r"\1", text).encode())
    return Selector("<html/>") if page._root is None else page  # It was blank, or a comment.


def _bare(name: str) -> str:
    return name.rpartition("}")[2].rpartition(":")[2].lower()


def _joined(halves: re.Match[str]) -> str:
    """Feeds write an emoji as its two UTF-16 halves, which lxml takes in and cannot give back."""
    codes = (int(code, 16 if x else 10) for x, code in re.findall(r"(?i)#(x?)0*(\w+)", halves[0]))
    return "".join(map(chr, codes)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def check_selector(selector: str) -> None:
    try:
        Selector("<p></p>").css(selector)
    except Exception:
        raise invalid(f"{selector[:100]!r} is not a CSS selector") from None
