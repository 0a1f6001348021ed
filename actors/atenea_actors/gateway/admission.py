"""Whether a call may go ahead, on the terms that it holds now."""

from __future__ import annotations

from atenea.gateway.terms import block_of, ruled
from atenea.settings.mcp import McpServer
from atenea_actors.gateway.call import Call
from atenea_wire.failure import denied


def admits_raw(call: Call, server: McpServer, tool: str) -> bool:
    """Sets the call's effects. Raises `Failure` as `admits` does, and for the allow list."""
    call.effects = server.effects or ()
    if block := block_of(server, tool):
        call.effects, call.params.arguments = ruled(block, call.params.arguments)
    if not server.allows(tool):
        raise denied(f'tool "{tool[:100]}" is not in the `tools` of mcp_server "{server.id}"')
    return admits(call)


def admits(call: Call) -> bool:
    """By the chat's profile. Raises `Failure` if its grant falls short."""
    terms = call.terms
    if terms.profile and (key := terms.profile.hides(call.name)):
        refusal = f'{call.name} is kept out by `{key}` of desktop_profile "{terms.profile.name}"'
        call.fail(denied(refusal), "profile_denied")
        return False
    if not terms.grant.issuperset(call.effects):
        call.chat.as_seen_by_tools(terms).require(call.name, call.effects)
    if profile := terms.profile:
        call.limit(profile.tool_timeout, f'the tool_timeout of profile "{profile.name}"')
    return True
