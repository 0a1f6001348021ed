"""What imported servers offer, and what the user has to decide before chats can call them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from atenea.gateway.grants import how_to_grant
from atenea.imports.draft import Draft
from atenea.imports.mcp_entry import ServerBlock
from atenea.permissions import Effect
from atenea.settings.mcp import EVERY_TOOL
from atenea_wire.mcp.messages import Probed

# Starts each of these `[[mcp_server]]` blocks once. The answers are in the same order.
Prober = Callable[[list[dict[str, Any]]], Sequence[Probed]]


def review(draft: Draft, ids: Sequence[str], probe: Prober | None, grant: Collection[str]) -> None:
    blocks = [block for block in draft.blocks if isinstance(block, ServerBlock)]
    answers: Sequence[Probed | None] = [None] * len(blocks)
    if probe:
        answers = probe([{"id": id_} | block.keys for id_, block in zip(ids, blocks, strict=True)])
    for block, answer in zip(blocks, answers, strict=True):
        if answer:
            _apply(block, answer)
        _note_doubts(block)
    live = [block for block in blocks if not block.commented_out]
    if not probe and any(map(_allows_all, live)):
        draft.notes.append(
            'tools = ["*"] offers every tool, future ones too; --probe starts each server once '
            "and lists what it has"
        )
    draft.notes.append(
        "review each `effects`: nothing says what a tool may cause, so it is a cautious guess. "
        'Write ["read"] for a server that only reads'
    )
    caused = {effect for block in live for effect in block.keys["effects"]}
    if missing := [e for e in Effect if e in caused and e not in (Effect.READ, *grant)]:
        draft.notes.append(
            "as they stand, these tools are listed but every call is refused: "
            f"narrow `effects`, or {how_to_grant(missing)}"
        )


def _apply(block: ServerBlock, answer: Probed) -> None:
    if not answer.reachable:
        reason = "; ".join((answer.reason or "").splitlines())
        block.notes.append(f"the probe failed, so `tools` is unchecked: {reason}")
        block.commented_out |= block.may_use_oauth and "status 401" in reason
        return
    block.may_use_oauth = block.commented_out = False
    # In `tools`, a star would be taken for a pattern.
    found = [tool for tool in answer.tools or () if "*" not in tool]
    if not _allows_all(block):
        if absent := ", ".join(tool for tool in block.keys["tools"] if tool not in found):
            block.notes.append(f"the probe did not find {absent}")
    elif wanted := [tool for tool in found if tool not in block.disabled_tools]:
        block.keys["tools"] = wanted
    else:
        block.notes.append("the probe found no tool to offer")


def _note_doubts(block: ServerBlock) -> None:
    if block.may_use_oauth:
        advice = "it has no credentials: if it logs in by OAuth, leave it with the client"
        if block.commented_out:
            advice = f"not carried: {advice}; if it needs no login, uncomment its block"
        block.notes.append(advice)
    if block.disabled_tools and _allows_all(block):
        block.commented_out = True
        block.notes.append(
            f'not carried: tools = ["*"] would switch {", ".join(block.disabled_tools)} back on; '
            "use --probe, or list the other tools and uncomment its block"
        )


def _allows_all(block: ServerBlock) -> bool:
    return tuple(block.keys["tools"]) == EVERY_TOOL
