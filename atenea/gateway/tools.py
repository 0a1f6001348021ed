"""Atenea's own MCP tools: how one is declared, and what it is told of the chat that calls it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from atenea import paths, permissions, repositories
from atenea.confinement import inside
from atenea.gateway.grants import how_to_grant
from atenea.settings.decode import suggestion
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea_wire.failure import Failure, denied, invalid, not_found

T = TypeVar("T")


class Chat(Struct, frozen=True):
    """The chat behind one call."""

    id: str  # Its name in the tree
    client: str | None  # What it calls itself, which proves nothing.
    grant: frozenset[str]  # Always holds `read`.
    ceiling: frozenset[str]  # What the settings would grant it
    cwd: str | None = None  # Where its bridge started; None over HTTP.
    project: str | None = None  # The git root of `cwd`, if a chat may reach it

    def require(self, what: str, effects: Iterable[str]) -> None:
        """Refuse `what` unless the grant covers it, and say what would."""
        effects = tuple(effects)
        try:
            permissions.require(what, effects, self.grant, "this chat's grant")
        except Failure as refusal:
            beyond = [effect for effect in effects if effect not in self.ceiling]
            remedy = how_to_grant(beyond) if beyond else "its client asked for a narrower grant"
            raise denied(f"{refusal.message}; {remedy}") from None


class ToolCall(Struct, frozen=True):
    chat: Chat
    arguments: dict[str, Any]
    progress: Callable[[float, float | None, str | None], None]  # Done, total, and a message

    def parse(self, into: type[T]) -> T:
        """The arguments as a struct. A null one counts as absent."""
        given = {name: value for name, value in self.arguments.items() if value is not None}
        try:
            return msgspec.convert(given, into)
        except msgspec.ValidationError as error:
            raise invalid(f"arguments: {error}") from None


class Answer(Struct, frozen=True):
    """For a handler that has more to say than its value."""

    value: object
    is_error: bool = False
    texts: Sequence[str] = ()  # More text blocks, after the one that holds the value
    images: Sequence[str] = ()  # PNGs, in Base64


class Tool(Struct, frozen=True, kw_only=True):
    """The handler returns what msgspec encodes as an object, or an `Answer`; or raises `Failure`.

    It runs as a task, which is cancelled if the chat cancels, leaves or runs out of time.
    """

    name: str
    description: str
    input_schema: dict[str, Any]
    handler: Callable[[ToolCall], Awaitable[object]]
    output_schema: dict[str, Any] | None = None
    effects: tuple[str, ...] = ()  # Checked before the handler runs.
    read_only: bool = False  # Lets a client call it without asking its user.
    withheld: Failure | None = None  # It is not listed, and a call gets this.


def schema_of(struct: type) -> dict[str, Any]:
    """The JSON schema of a struct, with the struct itself at the top, as clients want it."""
    (top,), named = msgspec.json.schema_components([struct])
    schema: dict[str, Any] = named.pop(top["$ref"].rpartition("/")[2])
    schema.pop("title", None)
    return schema | ({"$defs": named} if named else {})


def project_of(cwd: str) -> str | None:
    """The git root of `cwd`, unless it would open up the home directory or Atenea's own."""
    root = repositories.git_root(os.path.realpath(cwd))
    if root is None or inside(root, os.path.realpath(os.path.expanduser("~"))) is not None:
        return None
    for own in map(os.path.realpath, (paths.state(), os.path.dirname(paths.default_settings()))):
        if inside(root, own) is not None or inside(own, root) is not None:
            return None
    return root


def reachable(settings: Settings, chat: Chat) -> dict[str, Repository]:
    """By id: the declared repositories, and the chat's own."""
    own = _own(settings, chat)
    return settings.repositories | ({own.id: own} if own else {})


def reach(settings: Settings, chat: Chat, repo_id: str | None) -> Repository:
    """The repository that a chat names; or else its own; or else the only declared one."""
    known = reachable(settings, chat)
    choices = ", ".join(known) or "none; declare a [[repository]], or start the client inside one"
    if repo_id and repo_id not in known:
        hint = suggestion(repo_id, known) or f" (it reaches: {choices})"
        raise not_found(f'this chat reaches no repository "{repo_id}"{hint}')
    found = known[repo_id] if repo_id else _own(settings, chat)
    if found is None and len(known) == 1:
        (found,) = known.values()
    if found is None:
        raise invalid(f"name a `repository` (this chat reaches: {choices})")
    return repositories.choose(settings, found.id, "/") if found.declared else found


def _own(settings: Settings, chat: Chat) -> Repository | None:
    if chat.cwd is None:
        return None
    try:
        found = repositories.choose(settings, None, chat.cwd)
    except Failure:
        return None
    return found if found.declared or found.root == chat.project else None
