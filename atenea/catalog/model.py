"""The catalog: what can be asked, who can answer, and whom the user prefers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct, field

from atenea.catalog.fields import Field, refuse_repeated_fields
from atenea.permissions import parse_effects
from atenea.settings.decode import Table, refuse_repeats, suggestion
from atenea.settings.repositories import Scale, check_scale_range
from atenea.settings.values import Delay, Duration
from atenea_wire.failure import invalid, not_found

State = Literal["unknown", "alive", "degraded", "down"]
_CAPABILITY = re.compile(r"[a-z][a-z0-9_]*(\.[a-z][a-z0-9_]*)+")
_SLUG = re.compile(r"[a-z][a-z0-9]*([._-][a-z0-9]+)*")
_TOOL = re.compile(r"raw\.([^.]+)\.(.+)")
# An MCP client would not tell a capability in one of these from the gateway's own tools.
_RESERVED = ("raw.", "atenea.")


class Capability(Table, frozen=True):
    id: str
    version: str
    summary: str
    semantics: str = ""
    effects: tuple[str, ...] = ()
    subject_from: str = ""
    subject_kind: Literal["", "url_host"] = ""
    input: tuple[Field, ...] = ()
    output: tuple[Field, ...] = ()

    def __post_init__(self) -> None:
        parse_effects(self.effects)
        refuse_repeated_fields(self.input)
        refuse_repeated_fields(self.output)
        if problem := next(self._problems(), None):
            raise ValueError(problem)

    def _problems(self) -> Iterator[str]:
        if not _CAPABILITY.fullmatch(self.id):
            yield 'id: write two or more lowercase words joined by dots, like "code.search"'
        if self.id.startswith(_RESERVED):
            yield f"id: {' and '.join(_RESERVED)} are reserved beginnings"
        if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", self.version):
            yield 'version: write three numbers, like "1.0.0"'
        if not self.summary.strip():
            yield "summary: must not be blank"
        if bool(self.subject_from) != bool(self.subject_kind):
            yield "write both subject_from and subject_kind, or neither"
        if self.subject_from and self.input_type(self.subject_from) != "string":
            yield f'subject_from: "{self.subject_from}" is not a declared string input'

    def input_type(self, name: str) -> str | None:
        return next((each.type for each in self.input if each.name == name), None)

    def subject(self, payload: Mapping[str, Any]) -> str:
        """What the call is about beyond its repository, or "" for nothing in particular."""
        url = payload.get(self.subject_from)
        try:
            return (urlsplit(url).hostname or "").rstrip(".") if isinstance(url, str) else ""
        except ValueError:
            return ""


class Constraints(Table, frozen=True):
    languages: tuple[str, ...] = ()
    requires_index: bool = False
    requires_vcs: bool = False
    min_scale: Scale = ""
    max_scale: Scale = ""
    max_input: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_scale_range(self.min_scale, self.max_scale)


class Cost(Table, frozen=True):
    estimated_duration: Delay = Delay(0)
    estimated_tokens: Annotated[int, Meta(ge=0)] = 0
    tool_version: str = ""


class DeclaredHealth(Table, frozen=True):
    state: State | Literal[""] = "unknown"
    score: Annotated[float, Meta(ge=0, le=1)] = 0.0
    reason: str = ""


class Implementation(Table, frozen=True):
    id: str
    provider: str
    capability: str
    tool: str | None = None
    scope_guarantee: Literal["", "filtered", "confined"] = ""
    constraints: Constraints = Constraints()
    cost: Cost = Cost()
    health: DeclaredHealth = DeclaredHealth()

    def __post_init__(self) -> None:
        for key in ("id", "provider"):
            if not _SLUG.fullmatch(getattr(self, key)):
                raise ValueError(
                    f"{key}: use lowercase letters and digits, joined by . _ or -, "
                    "and begin with a letter"
                )
        if self.id.startswith("raw."):
            raise ValueError("id: raw. is a reserved beginning")
        if self.tool is not None and not _TOOL.fullmatch(self.tool):
            raise ValueError('tool: write "raw.<server>.<tool>"')

    @property
    def server_and_tool(self) -> tuple[str, str]:
        match = _TOOL.fullmatch(self.tool or "")
        assert match, f"{self.id} names no tool"
        return match[1], match[2]


class Rule(Table, frozen=True):
    capability: str
    prefer: str
    repository: str = ""


class Selector(Table, frozen=True):
    health_stale_after: Duration = Duration(24 * 3600)
    quality_minimum_samples: Annotated[int, Meta(ge=1)] = 2
    rule: tuple[Rule, ...] = ()


class Catalog(Struct, frozen=True):
    capabilities: dict[str, Capability]
    implementations: dict[str, Implementation]

    def capability(self, name: str) -> Capability:
        if name in self.capabilities:
            return self.capabilities[name]
        if not self.capabilities:
            raise not_found(
                f'unknown capability "{name}": the settings file declares none; add the line '
                'extends = "builtin" under its contract line to have the shipped catalog'
            )
        hint = suggestion(name, self.capabilities) or "; `atenea catalog` lists them"
        raise not_found(f'unknown capability "{name[:200]}"{hint}')

    def implementing(self, capability: str) -> list[Implementation]:
        return [each for each in self.implementations.values() if each.capability == capability]


def link(capabilities: Sequence[Capability], implementations: Sequence[Implementation]) -> Catalog:
    refuse_repeats("capability", (each.id for each in capabilities))
    refuse_repeats("implementation", (each.id for each in implementations))
    catalog = Catalog({c.id: c for c in capabilities}, {i.id: i for i in implementations})
    for each in implementations:
        where = f'implementation "{each.id}"'
        capability = _declared(catalog, each.capability, where)
        for name in each.constraints.max_input:
            if capability.input_type(name) != "int":
                raise invalid(
                    f'{where}: constraints.max_input: "{name}" is not an int input of '
                    f"{capability.id}"
                )
    return catalog


def check_rules(rules: Sequence[Rule], catalog: Catalog, repositories: Sequence[str]) -> None:
    seen = set()
    for rule in rules:
        _declared(catalog, rule.capability, "selector.rule")
        where = f"selector.rule for {rule.capability}"
        candidates = [each.id for each in catalog.implementing(rule.capability)]
        if rule.prefer not in candidates:
            raise invalid(
                f'{where}: prefer: "{rule.prefer}" does not implement it '
                f"(these do: {', '.join(candidates) or 'none'})"
            )
        if rule.repository and rule.repository not in repositories:
            hint = suggestion(rule.repository, repositories)
            raise invalid(f'{where}: repository "{rule.repository}" is not declared{hint}')
        if (rule.capability, rule.repository) in seen:
            raise invalid(f"{where} in {rule.repository or 'every repository'} is declared twice")
        seen.add((rule.capability, rule.repository))


def _declared(catalog: Catalog, name: str, where: str) -> Capability:
    if name not in catalog.capabilities:
        hint = suggestion(name, catalog.capabilities)
        if not hint and not catalog.capabilities:
            hint = '; extends = "builtin" brings in the shipped catalog'
        raise invalid(f'{where}: capability "{name}" is not declared{hint}')
    return catalog.capabilities[name]
