"""Choosing among the receipts of MCP calls."""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
import time
from datetime import datetime
from fnmatch import fnmatchcase
from typing import get_args

from atenea.settings.values import Delay
from atenea.store.receipts import Receipt, Verdict, newest_first
from atenea_supervision.logs import timestamp
from atenea_wire.failure import invalid

_VERBATIM = re.compile(r"[\w. -]+", re.ASCII)  # Written in JSON as it is, and no pattern


def select(
    *,
    tool: str | None,
    server: str | None,
    chat: str | None,
    verdict: str | None,
    since: str | None,
    limit: int,
) -> list[Receipt]:
    """Newest first. A `limit` of 0 is none."""
    if verdict not in (None, *get_args(Verdict)):
        raise invalid(f'--verdict: "{verdict}" is not one of {", ".join(get_args(Verdict))}')
    after_s = 0.0 if since is None else _moment(since)
    after, prefix = timestamp(after_s), f"raw.{server}." if server else ""
    chat = chat and chat.removeprefix("chats/")
    # A call's two lines share all but the verdict, so that of "open" cannot be used to skip lines.
    final = f'"{verdict}"' if verdict and verdict != "open" else None
    literal = [] if tool is None or "[" in tool else re.split("[*?]", tool)
    verbatim = [text for text in (*literal, chat, prefix) if text and _VERBATIM.fullmatch(text)]
    holding = [text.encode() for text in (*verbatim, final) if text]
    found = (
        receipt
        for receipt in newest_first(holding, after_s, with_reads=verdict != "open")
        if receipt.at >= after
        and receipt.tool.startswith(prefix)
        and (tool is None or receipt.tool == tool or fnmatchcase(receipt.tool, tool))
        and chat in (None, receipt.chat, receipt.client)
        and verdict in (None, receipt.verdict)
    )
    return list(itertools.islice(found, min(limit, sys.maxsize) or None))


def _moment(written: str) -> float:
    if days := re.fullmatch(r"([0-9]{1,5})d", written):
        return max(0.0, time.time() - int(days[1]) * 86400)
    with contextlib.suppress(ValueError):
        return max(0.0, time.time() - Delay.parse(written))
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, datetime.fromisoformat(written).timestamp())
    raise invalid(
        f'--since: "{written}" is neither a duration like 2h or 7d nor a time like 2027-01-31'
    )
