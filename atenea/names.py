"""What a NAME on the command line means: a path, its last segment if unique, or a glob."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from atenea.settings.decode import suggestion
from atenea_wire.failure import invalid, not_found
from atenea_wire.messages import Named

ROOT = "atenea"
# Atenea's own actors match a glob only when it has a slash, so that `stop '*'` spares them.
_OWN_GROUPS = ("upkeep/", "control/", "runners/", "chats/", "workflows/")


def resolve(names: Iterable[str], known: Sequence[Named]) -> list[str]:
    """The paths that these names select. Each name must select something."""
    index: dict[str, list[str]] = {}
    families: dict[str, list[str]] = {}
    for entry in known:
        parent, _, last = entry.path.rpartition("/")
        index.setdefault(last, []).append(entry.path)
        index.setdefault(f"{entry.path}/", []).append(entry.path)
        if parent:
            index.setdefault(entry.path, []).append(entry.path)
        if entry.family:
            families.setdefault(f"{parent}/{entry.family}", []).append(entry.path)
    for path in families:
        index.setdefault(path, []).append(path)
        index.setdefault(path.rpartition("/")[2], []).append(path)

    selected: list[str] = []
    for name in names:
        if any(sign in name for sign in "*?["):
            if not (matches := _glob(name, known)):
                raise not_found(f'nothing matches "{name}"')
            selected += matches
        elif len(found := index.get(name, [])) == 1:
            selected += families.get(found[0], found)
        elif f"runners/{name}" in found:  # A provider's bare name means its runner.
            selected.append(f"runners/{name}")
        elif found:
            spelled = ", ".join(path if "/" in path else f"{path}/" for path in found[:10])
            raise invalid(f'"{name}" could mean {spelled}; write the whole path')
        else:
            choices = (choice for choice in index if ("/" in choice) == ("/" in name))
            raise not_found(f'nothing is named "{name}"{suggestion(name, choices)}')
    return list(dict.fromkeys(selected))


def _glob(pattern: str, known: Sequence[Named]) -> list[str]:
    if "/" in pattern:
        depth = pattern.count("/")
        return [
            e.path for e in known if e.path.count("/") == depth and fnmatchcase(e.path, pattern)
        ]
    return [
        entry.path
        for entry in known
        if "/" in entry.path
        and not entry.path.startswith(_OWN_GROUPS)
        and fnmatchcase(entry.path.rpartition("/")[2], pattern)
    ]
