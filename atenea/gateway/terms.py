"""What a chat may do: its grant and its profile, and what a raw tool's call would cause."""

from __future__ import annotations

from msgspec import Raw, Struct, structs

from atenea.gateway import aliases
from atenea.gateway.grants import how_to_grant
from atenea.permissions import Effect, parse_effects
from atenea.settings import profiles
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer, ToolBlock
from atenea.settings.profiles import DesktopProfile
from atenea_wire.failure import invalid
from atenea_wire.mcp import rpc
from atenea_wire.mcp.serving import Peer


class Door(Struct, frozen=True):
    """What a chat was opened with. Its client can narrow this, and never widen it."""

    cwd: str | None = None
    project: str | None = None
    profile: str | None = None
    grant: tuple[str, ...] | None = None
    plain_names: bool = False
    stateless: bool = False  # It stands for every modern client over HTTP, and is no one chat.


class Terms(Struct, frozen=True):
    """For one peer, on one reading of the settings."""

    settings: Settings
    peer: Peer
    grant: frozenset[str]
    profile: DesktopProfile | None
    plain_names: bool

    @property
    def effects(self) -> list[str]:
        return [effect.value for effect in Effect if effect in self.grant]


def terms_for(settings: Settings, door: Door, peer: Peer) -> Terms:
    """A grant that was asked for shrinks with the settings. Raises `Failure`."""
    name = door.profile or peer.profile
    return Terms(
        settings,
        peer,
        _narrowed(_narrowed(settings.file.orchestrator.client_grant, door.grant), peer.grant),
        profiles.choose(settings.profiles, name) if name else None,
        door.plain_names or peer.name in aliases.REFUSE_DOTS,
    )


def check_asked(
    settings: Settings, asked: tuple[str, ...] | None, door: Door | None = None
) -> None:
    """Refuse a wish for an effect that is unknown, or that the chat could not be given."""
    ceiling = settings.file.orchestrator.client_grant
    try:
        wanted = parse_effects(asked or ())
    except ValueError as error:
        raise invalid(str(error).replace("effects:", "grant:", 1)) from None
    if beyond := [effect for effect in wanted if effect not in ceiling]:
        raise invalid(f"grant: clients do not hold all of that; {how_to_grant(beyond)}")
    if door and not _narrowed(ceiling, door.grant).issuperset(wanted):
        raise invalid("grant: that is more than the --grant of this chat's bridge")


def held_to(greeter: Peer | None, peer: Peer, settings: Settings) -> Peer:
    """`peer`, within the grant that `initialize` asked for. Raises `Failure` if it wants more."""
    if greeter is None or greeter.grant is None or peer is greeter:
        return peer
    if peer.grant is None:
        return structs.replace(peer, grant=greeter.grant)
    check_asked(settings, peer.grant)
    if not {Effect.READ.value, *greeter.grant}.issuperset(peer.grant):
        raise invalid("grant: that is more than this chat asked for in `initialize`")
    return peer


def block_of(server: McpServer, tool: str) -> ToolBlock | None:
    for block in server.tool:
        if block.name == tool:
            return block
    return None


def ruled(block: ToolBlock, arguments: Raw) -> tuple[tuple[str, ...], Raw]:
    """The effects of this call, and its arguments as they were judged: with no key repeated."""
    if not block.rule:
        return block.effects, arguments
    fields = rpc.decode_fields(arguments)
    effects: tuple[str, ...] = ()
    for rule in block.rule:
        readings = [_readings(fields, key, wanted) for key, wanted in rule.when.items()]
        if all(map(any, readings)):
            effects += rule.effects
            if all(map(all, readings)):
                break
    else:
        effects += block.effects
    return tuple(dict.fromkeys(effects)), Raw(rpc.encode(fields))


def _narrowed(grant: frozenset[str], asked: tuple[str, ...] | None) -> frozenset[str]:
    return grant if asked is None else grant & {Effect.READ.value, *asked}


def _readings(fields: rpc.Fields, key: str, wanted: str) -> list[bool]:
    """Whether the argument matches, for each way in which a server might read it.

    Some read keys without regard to case, so a call is held to every rule that could apply.
    """
    values = (value for name, value in fields.items() if name.casefold() == key.casefold())
    return [_text(value) == wanted for value in values] + ([] if key in fields else [False])


def _text(value: Raw) -> str:
    text: str | None = rpc.peek(value, str)
    return bytes(value).decode() if text is None else text
