"""Find the settings file, check its contract, apply `extends`, and type the result."""

from __future__ import annotations

import os
import re

from msgspec import Struct

from atenea import paths
from atenea.catalog import model as catalogs
from atenea.settings import agents, mcp, orchestrator, processes, profiles, repositories, workflow
from atenea.settings.agents import AgentType
from atenea.settings.copies import Families, expand_each
from atenea.settings.decode import FILE_MAX_BYTES, Document, convert, located, parse_toml, read_text
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea.settings.profiles import DesktopProfile
from atenea.settings.repositories import Repository
from atenea.settings.schema import SettingsFile
from atenea_wire.failure import invalid
from atenea_wire.version import CONTRACT

BUILTIN = "built-in"
BUILTIN_PATH = os.path.join(os.path.dirname(__file__), "builtin.toml")
CATALOG_PATH = os.path.join(os.path.dirname(__file__), "catalog.toml")


class Overlay(Struct, frozen=True):
    """What a repository's own settings file contributed."""

    path: str
    keys: tuple[str, ...]
    repository: Repository
    rules: tuple[catalogs.Rule, ...]
    sensitive: tuple[str, ...]
    agents: tuple[str, ...]


class Settings(Struct, frozen=True):
    """One reading of the settings, checked whole."""

    path: str | None  # None for the built-in settings.
    text: str
    file: SettingsFile
    processes: dict[str, Process]
    families: Families
    agents: dict[str, AgentType]
    repositories: dict[str, Repository]
    lanes: dict[str, int]  # How many steps each runs at once; 0 is no ceiling.
    servers: dict[str, McpServer]
    profiles: dict[str, DesktopProfile]
    catalog: catalogs.Catalog
    served_by: dict[str, str]  # The runner of each implementation that has one
    overlay: Overlay | None = None

    @property
    def runners(self) -> list[str]:
        return list(dict.fromkeys((*self.file.orchestrator.runners, *self.served_by.values())))

    @property
    def sensitive(self) -> tuple[str, ...]:
        return self.file.security.sensitive

    @property
    def source(self) -> str:
        return self.path or BUILTIN

    @property
    def directory(self) -> str:
        """What relative paths in the file are relative to."""
        return _directory(self.path)


def locate(flag: str | None) -> str | None:
    """The file in force: `--config`, ATENEA_CONFIG, the default file, or None for built-in."""
    default = paths.default_settings()
    return paths.named_settings(flag) or (default if os.path.lexists(default) else None)


def load(path: str | None) -> Settings:
    return parse(read(path), path)


def read(path: str | None) -> str:
    with located(f"settings {path or BUILTIN}"):
        return read_text(path) if path else read_text(BUILTIN_PATH) + read_text(CATALOG_PATH)


def parse(text: str, path: str | None) -> Settings:
    with located(f"settings {path or BUILTIN}"):
        document = parse_toml(text)
        _check_contract(document.get("contract"))
        if document.get("extends") == "builtin":
            document = _extend(parse_toml(read(None)), document)
        families = expand_each(document, "process", processes.PROCESSES_MAX, FILE_MAX_BYTES)
        workflow.drop_unsupported(document)
        file = convert(document, SettingsFile)
        servers = mcp.link(file.mcp_server)
        catalog = catalogs.link(file.capability, file.implementation)
        catalogs.check_rules(file.selector.rule, catalog, [each.id for each in file.repository])
        return Settings(
            path,
            text,
            file,
            processes.link((*file.process, *file.orchestrator.processes().values()), families),
            families,
            agents.link(file.agent),
            repositories.link(file.repository, _directory(path)),
            file.workflow.ceilings(),
            servers,
            profiles.link(file.desktop_profile, servers),
            catalog,
            orchestrator.link(file.orchestrator, catalog, servers),
        )


def _directory(path: str | None) -> str:
    return os.path.dirname(path or paths.default_settings())


def _check_contract(written: object) -> None:
    line = f'contract = "{CONTRACT}"'
    if written is None:
        raise invalid(f"the contract line is missing; begin the file with {line}")
    if not isinstance(written, str) or not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}){2}", written):
        raise invalid(f"contract: {written!r} is not a version; write {line}")
    theirs, ours = ([int(part) for part in v.split(".")[:2]] for v in (written, CONTRACT))
    unsupported = f"contract {written} is not supported by this core ({CONTRACT})"
    if theirs > ours:
        raise invalid(
            f"{unsupported}: the file is for a newer Atenea; upgrade Atenea, "
            f"or review the file and write {line}"
        )
    if theirs[0] < ours[0]:
        raise invalid(f"{unsupported}: review the file and write {line}")


def _extend(base: Document, over: Document) -> Document:
    """Tables merge key by key, and a block replaces the one with its id."""
    merged = base | over
    for key in base.keys() & over.keys():
        old, new = base[key], over[key]
        if isinstance(old, dict) and isinstance(new, dict):
            merged[key] = _extend(old, new)
        elif _are_blocks(old) and _are_blocks(new):
            replaced = [_identity(block) for block in new]
            merged[key] = [block for block in old if _identity(block) not in replaced] + new
    return merged


def _are_blocks(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _identity(block: Document) -> object:
    return block.get("id", block.get("name"))
