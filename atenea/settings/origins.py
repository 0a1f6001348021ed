"""Which file each value in force comes from. Only these few can come from a repository's own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from atenea import repositories
from atenea.render.text import columns, harmless
from atenea.settings.load import Settings
from atenea.settings.repositories import FACTS, Repository

Origin = Literal["global", "local", "detected"]


class Value(Struct, frozen=True):
    key: str
    value: str | tuple[str, ...]
    origin: Origin


class Origins(Struct, frozen=True):
    source: str
    overlay: str | None
    declares: tuple[str, ...]
    repository: str
    root: str
    values: list[Value]


def trace(settings: Settings, repository: Repository) -> Origins:
    """`settings` hold the repository's overlay, if it has one."""
    local = settings.overlay
    values = list(_values(settings, local.repository if local else repository))
    path, keys = (local.path, local.keys) if local else (None, ())
    return Origins(settings.source, path, keys, repository.id, repository.root, values)


def _values(settings: Settings, repository: Repository) -> Iterator[Value]:
    local = settings.overlay
    for key in FACTS:
        value = getattr(repository, key)
        if local and f"repository.{key}" in local.keys:
            yield Value(key, value, "local")
        elif value is None:
            yield Value(key, repositories.languages(repository), "detected")
        else:
            yield Value(key, value, "detected" if value and not repository.declared else "global")
    added = local.sensitive if local else ()
    yield Value("sensitive", tuple(p for p in settings.sensitive if p not in added), "global")
    if added:
        yield Value("sensitive", added, "local")
    for position, rule in enumerate(settings.file.selector.rule):
        if rule.repository in ("", repository.id):
            origin: Origin = "local" if local and position < len(local.rules) else "global"
            yield Value("rule", f"{rule.capability} prefers {rule.prefer}", origin)
    own = local.agents if local else ()
    yield Value("agents", tuple(name for name in settings.agents if name not in own), "global")
    if own:
        yield Value("agents", own, "local")


def draw(found: Origins) -> str:
    lines = [f"global   {found.source}"]
    if found.overlay:
        lines.append(f"overlay  {found.overlay}")
        lines.append(f"         declares {', '.join(found.declares) or 'nothing'}")
    rows = [
        (
            each.origin,
            each.key,
            (each.value if isinstance(each.value, str) else ", ".join(each.value)) or "-",
        )
        for each in found.values
    ]
    lines.append(f"repository {found.repository}  {found.root}")
    return harmless("\n  ".join(["\n".join(lines), *columns(rows).splitlines()])) + "\n"
