"""UIAutomator's hierarchy: reading it, filtering it, and finding one control in it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

from msgspec import Struct

from atenea.providers.android.programs import of_one_device
from atenea_wire.failure import denied, invalid, not_found

NODES_MAX = 2000
_DUMP_MAX_BYTES, _DUMP_MAX_TAGS = 8 << 20, 50_000
_TEXT_MAX_CHARS = 1000
_TEXTS = ("text", "resource-id", "class", "package", "content-desc", "bounds")
_FLAGS = (
    *("clickable", "enabled", "focusable", "focused", "scrollable", "password", "selected"),
    *("checked", "checkable"),
)
_BOX = re.compile(r"\[(-?\d{1,9}),(-?\d{1,9})\]\[(-?\d{1,9}),(-?\d{1,9})\]")


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def centre(self) -> tuple[int, int]:
        return (self.left + self.right) // 2, (self.top + self.bottom) // 2

    def within(self, other: Box) -> Box | None:
        """What they share, if anything."""
        box = Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
        return box if box.left < box.right and box.top < box.bottom else None


class View(Struct):
    depth: int
    attributes: dict[str, str]
    box: Box | None

    def has(self, flag: str) -> bool:
        return self.attributes.get(flag) == "true"

    def shown_in(self, area: Box) -> Box | None:
        hidden = self.attributes.get("visible-to-user") == "false"
        return self.box.within(area) if self.box and not hidden else None

    def row(self, serial: str) -> dict[str, Any]:
        row: dict[str, Any] = {"depth": self.depth, "serial": serial}
        for name in _TEXTS:
            if (text := self.attributes.get(name)) and not (
                name == "text" and self.has("password")
            ):
                row[name.replace("-", "_")] = text[:_TEXT_MAX_CHARS]
        if self.box:
            row["center_x"], row["center_y"] = self.box.centre
        return row | {flag: self.has(flag) for flag in _FLAGS if flag in self.attributes}


class Hierarchy(Struct):
    rotation: str
    views: list[View]

    def filtered(self, payload: Mapping[str, Any]) -> Iterator[View]:
        text, id = payload.get("text_contains", "").casefold(), payload.get("resource_id")
        area = region_of(payload)
        if not area and payload.get("visible_only"):
            tops = [view.box for view in self.views if view.box and not view.depth]
            area = Box(0, 0, *(max((box[side] for box in tops), default=0) for side in (2, 3)))
        for view in self.views:
            words = ("content-desc",) if view.has("password") else ("text", "content-desc")
            if (
                any(text in view.attributes.get(name, "").casefold() for name in words)
                and (not id or view.attributes.get("resource-id") == id)
                and (not area or view.shown_in(area))
            ):
                yield view

    def only(self, selector: Mapping[str, str], screen: Box) -> View:
        wanted = {name.replace("_", "-"): value for name, value in selector.items() if value}
        matches = [
            view
            for view in self.views
            if wanted.items() <= view.attributes.items()
            and view.has("enabled")
            and view.shown_in(screen)
        ]
        if not matches:
            raise not_found("selector: no visible, enabled control matches it")
        if len(matches) > 1:
            raise invalid(f"selector: {len(matches):,} controls match it; add a field")
        return matches[0]

    def check_typing(self, meant: View | None = None) -> None:
        """Text goes to what has the focus, whichever view is meant."""
        focused = [view for view in self.views if view.has("focused")]
        if any(view and view.has("password") for view in (meant, *focused)):
            raise denied("android.type does not type into a password field")
        if meant and not meant.has("focused"):
            raise invalid("selector: the control does not have the focus; tap it first")
        if not focused:
            raise denied("no field has the focus, so the text could go anywhere; tap one first")


def region_of(payload: Mapping[str, Any]) -> Box | None:
    if not (text := payload.get("region")):
        return None
    if not (box := _box(text.replace(" ", ""))) or not box.within(box):
        raise invalid("region: write [x1,y1][x2,y2], with x1 < x2 and y1 < y2")
    return box


def parse(dump: bytes) -> Hierarchy:
    start, end = dump.find(b"<hierarchy"), dump.rfind(b"</hierarchy>")
    if not 0 <= start < end:
        said = dump[:300].decode(errors="replace").strip()
        raise of_one_device(f"uiautomator gave no hierarchy: {said or 'it printed nothing'}")
    if end - start > _DUMP_MAX_BYTES or dump.count(b"<", start, end) > _DUMP_MAX_TAGS:
        limits = f"{_DUMP_MAX_BYTES >> 20} MiB or {_DUMP_MAX_TAGS:,} tags"
        raise invalid(f"the screen's hierarchy is larger than {limits}")
    try:  # From the root on, so that no entity can be declared.
        root = ElementTree.fromstring(dump[start:end].decode(errors="replace") + "</hierarchy>")
    except ElementTree.ParseError as error:
        raise of_one_device(f"uiautomator's XML is damaged: {error}") from None
    views, waiting = [], [(node, 0) for node in reversed(root)]
    while waiting:
        node, depth = waiting.pop()
        views.append(View(depth, node.attrib, _box(node.get("bounds", ""))))
        waiting += ((child, depth + 1) for child in reversed(node))
    return Hierarchy(root.get("rotation", ""), views)


def _box(text: str) -> Box | None:
    return Box(*map(int, found.groups())) if (found := _BOX.fullmatch(text)) else None
