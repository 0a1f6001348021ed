"""What `detect`, `mcp --check` and `receipts` print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from atenea.render.text import brief, columns, count, harmless, labelled
from atenea.store.receipts import Receipt
from atenea_wire.mcp.messages import Detected, Offered, Probed


def offer(offered: Offered) -> str:
    owners = Counter(offered.owners)
    shares = ", ".join(f"{number:,} from {owner}" for owner, number in owners.items())
    pairs = [
        ("service", f"running, pid {offered.pid}"),
        ("settings", offered.settings),
        ("grant", ", ".join(offered.grant)),
        ("tools", f"{len(offered.tools):,}: {shares}" if shares else "none"),
        *(("missing", line) for line in offered.unanswered),
        *(("warning", line) for line in offered.warnings),
    ]
    return harmless(labelled(pairs))


def detection(found: Detected) -> str:
    reachable = sum(probed.reachable for probed in found.servers)
    text = "no [[mcp_server]] is declared\n"
    if found.servers:
        by = found.answered_by["by"]
        text = f"{reachable:,} of {count(len(found.servers), 'server')} answered the {by}\n"
        rows = [_cells(probed) for probed in found.servers]
        for line, probed in zip(columns(rows).splitlines(), found.servers, strict=True):
            text += f"  {line}\n" + "".join(f"      {remark}\n" for remark in _remarks(probed))
        text += "An answer to a handshake does not show that a server's tools work.\n"
    if found.indexes:
        states = [
            ("  ready" if one.ready else "  not ready", one.repository, one.provider, remark)
            for one in found.indexes
            for remark in [one.error or one.hint or ""]
        ]
        text += "\nindexes\n" + columns(states)
    return harmless(text)


def receipts(found: Sequence[Receipt]) -> str:
    if not found:
        return "no receipts\n"
    rows = [("AT", "VERDICT", "TOOL", "EFFECTS", "TOOK", "CHAT", "CLIENT", "")]
    for one in found:
        took = "" if one.duration_ms is None else brief(one.duration_ms / 1000)
        effects, why = "+".join(one.effects), one.failure or one.error_code or ""
        tool, client = _cell(one.tool[:60]), _cell(one.client or "")
        rows.append((one.at, one.verdict, tool, effects, took, one.chat, client, _cell(why)))
    return columns(rows)


def _cell(text: str) -> str:
    return " ".join(harmless(text).split())


def _cells(probed: Probed) -> tuple[str, ...]:
    who = " ".join(filter(None, (probed.name, probed.version, probed.protocol)))
    took = f"({brief(probed.took_ms / 1000)})"
    state = "ok" if probed.reachable else "failed"
    return (state, probed.id, probed.transport, probed.expose, _cell(f"{who} {took}"))


def _remarks(probed: Probed) -> list[str]:
    remarks = [f"dashboard {probed.dashboard}"] if probed.dashboard else []
    if probed.reason:
        cause, *output = probed.reason.split("\n")
        remarks += [f"{_cell(probed.where)}: {cause}", *(f"> {line}" for line in output)]
    return remarks
