"""A repository's own `.atenea/config.toml`.

The file arrives with a clone, so it may describe its repository and narrow what runs there,
and may never name something to launch or loosen a guard.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from msgspec import Meta, structs

from atenea import paths
from atenea.catalog.fields import Field
from atenea.catalog.model import Rule, check_rules
from atenea.confinement import Confinement, inside
from atenea.settings.agents import AgentBlock, AgentType
from atenea.settings.decode import (
    Document,
    Table,
    as_text,
    convert,
    located,
    parse_toml,
    refuse_repeats,
    suggestion,
)
from atenea.settings.load import Overlay, Settings
from atenea.settings.repositories import Repository, Scale, Security, Vcs
from atenea.settings.schema import LocalAgents, SettingsFile
from atenea.settings.values import Duration
from atenea_wire.failure import invalid

DIRECTORY = ".atenea"
FILE = f"{DIRECTORY}/config.toml"
_MAX_BYTES = 256 << 10
_PATTERNS_MAX, _PATTERNS_MAX_CHARACTERS = 500, 10_000
_LAUNCHES = "it carries a command to launch, which a cloned repository must not choose"
_OWNERS = "it applies to the whole machine, so only the global settings may say it"
_REFUSED = {
    "process": _LAUNCHES,
    "mcp_server": _LAUNCHES,
    "orchestrator": "it grants effects and names programs to launch",
    "implementation": "it decides what runs behind a capability",
    "capability": "it declares the effects that permissions are checked against",
    "local_agents": "it is the ceiling that a repository's own agent types are held to",
    "repository.id": "the id comes from the global settings, or from the directory's name",
    "repository.path": "the path is the directory that holds this file",
    "agent.command": "it is the program that this machine launches; name a type in `runs`",
    "agent.args": "they are the other half of the command; name a type in `runs`",
    "agent.env": "a variable such as PATH can redirect the command",
    "selector.health_stale_after": _OWNERS,
    "selector.quality_minimum_samples": _OWNERS,
}


class _Facts(Table, frozen=True):
    languages: tuple[str, ...] | None = None
    scale: Scale | None = None
    vcs: Vcs | None = None
    indexed_by: tuple[str, ...] | None = None


class _Agent(Table, frozen=True):
    name: str
    runs: str
    summary: str | None = None
    kind: str | None = None
    pool: str | None = None
    reads_subject: bool | None = None
    context: tuple[str, ...] | None = None
    effects: tuple[str, ...] | None = None
    max_duration: Duration | None = None
    max_tokens: int | None = None
    result: tuple[Field, ...] | None = None


class _Selector(Table, frozen=True):
    rule: tuple[Rule, ...] = ()


class _File(Table, frozen=True):
    repository: Annotated[tuple[_Facts, ...], Meta(max_length=1)] = ()
    selector: _Selector = _Selector()
    security: Security = Security(())
    agent: tuple[_Agent, ...] = ()


def applied(settings: Settings, repository: Repository, environment: Mapping[str, str]) -> Settings:
    """`settings` as they stand in `repository`. Its amended facts are in `.overlay`."""
    root = repository.root
    settings = _guarding_own_files(settings, root)
    if environment.get("ATENEA_LOCAL_CONFIG") == "0" or not os.path.isdir(f"{root}/{DIRECTORY}"):
        return settings
    if not repository.declared and not os.path.lexists(f"{root}/.git"):
        return settings  # A plain directory, perhaps the home, is no repository.
    path = os.path.join(root, FILE)
    with located(f"local settings {path}"):
        if not os.path.lexists(path):
            raise invalid(f"{DIRECTORY}/ holds no config.toml; write it, or remove the directory")
        document = parse_toml(as_text(Confinement(root, ()).read(FILE, _MAX_BYTES)))
        keys = sorted(set(_keys(document)))
        if refusals := [f"{key}: {why}" for key in keys if (why := _refusal(key))]:
            raise invalid("; ".join(refusals))
        return _merge(settings, repository, convert(document, _File), path, tuple(keys))


def _guarding_own_files(settings: Settings, root: str) -> Settings:
    """A repository of dotfiles may hold Atenea's settings, tokens and backups."""
    file = settings.file
    own = (os.path.dirname(paths.default_settings()), paths.state(), file.backup.directory)
    held = [found for path in own if (found := inside(root, os.path.realpath(path)))]
    if not held:
        return settings
    patterns = [f"/{glob.escape(path)}/" for path in held]
    patterns += [f"/{glob.escape(path)}.atenea-*/" for path in held]  # What a restore keeps
    security = Security(tuple(dict.fromkeys((*settings.sensitive, *patterns))))
    return structs.replace(settings, file=structs.replace(file, security=security))


def _keys(document: Document) -> Iterator[str]:
    for table, value in document.items():
        yield table
        for block in value if isinstance(value, list) else [value]:
            if table in _File.__struct_fields__ and isinstance(block, dict):
                yield from (f"{table}.{key}" for key in block)


def _refusal(key: str) -> str | None:
    is_global = key in SettingsFile.__struct_fields__ and key not in _File.__struct_fields__
    return _REFUSED.get(key, _OWNERS if is_global else None)


def _merge(
    settings: Settings, repository: Repository, local: _File, path: str, keys: tuple[str, ...]
) -> Settings:
    patterns = local.security.sensitive  # Compiling them holds up the service.
    if len(patterns) > _PATTERNS_MAX or sum(map(len, patterns)) > _PATTERNS_MAX_CHARACTERS:
        raise invalid(
            f"security.sensitive: the limit is {_PATTERNS_MAX} patterns, "
            f"of {_PATTERNS_MAX_CHARACTERS:,} characters in all"
        )
    for facts in local.repository:
        if repository.id == repository.root:
            raise invalid(
                "repository: the global settings give this directory's name to another path; "
                "declare this one there, under an id of its own"
            )
        repository = structs.replace(repository, **_written(facts))
    for rule in local.selector.rule:
        if rule.repository not in ("", repository.id):
            raise invalid(f'selector.rule: repository: it may name only "{repository.id}"')
    rules = [structs.replace(rule, repository=repository.id) for rule in local.selector.rule]
    check_rules(rules, settings.catalog, [repository.id])
    refuse_repeats("agent", (block.name for block in local.agent))
    agents = {block.name: _borrow(block, settings) for block in local.agent}
    file = settings.file
    file = structs.replace(
        file,
        security=Security(tuple(dict.fromkeys(settings.sensitive + local.security.sensitive))),
        # Of two equally specific rules, the funnel takes the first.
        selector=structs.replace(file.selector, rule=(*rules, *file.selector.rule)),
    )
    overlay = Overlay(path, keys, repository, tuple(rules), local.security.sensitive, tuple(agents))
    return structs.replace(settings, file=file, agents=settings.agents | agents, overlay=overlay)


def _written(table: Table) -> dict[str, Any]:
    return {key: value for key, value in structs.asdict(table).items() if value is not None}


def _borrow(block: _Agent, settings: Settings) -> AgentType:
    """A narrower use of a type that this machine already has."""
    with located(f'agent "{block.name}"'):
        if block.name in settings.agents:
            raise invalid("this machine already has a type of that name; choose another")
        if not (base := settings.agents.get(block.runs)):
            hint = suggestion(block.runs, settings.agents)
            raise invalid(f'runs: "{block.runs}" is not an agent type on this machine{hint}')
        ceiling = _ceiling(base, settings.file.local_agents)
        written = _written(block)
        for key, most in ceiling.items():
            listed = isinstance(most, tuple)
            if listed and not most:
                raise invalid(f'{key}: "{base.name}" and [local_agents] together allow none')
            wanted = written.get(key, most)
            if not set(wanted) <= set(most) if listed else wanted > most:
                allowed = ", ".join(most) if listed else most
                raise invalid(f'{key}: "{base.name}" and [local_agents] allow at most {allowed}')
        del written["runs"]
        borrowed = ("kind", "summary", "command", "args", "env", "pool", "reads_subject", "result")
        try:
            inherited = {key: getattr(base, key) for key in borrowed}
            return AgentBlock(**inherited | ceiling | written).resolve()
        except ValueError as error:
            raise invalid(str(error)) from None


def _ceiling(base: AgentType, local: LocalAgents) -> dict[str, Any]:
    seconds, tokens = base.limits.max_seconds, base.limits.max_tokens
    return {
        "effects": tuple(effect.value for effect in base.effects if effect in local.effects),
        "context": tuple(level.value for level in base.context if level in local.context),
        "max_duration": Duration(min(seconds, local.max_duration or seconds)),
        "max_tokens": min(tokens, local.max_tokens or tokens),
    }
