"""The `[[repository]]` block and the `[security]` table."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from atenea import paths
from atenea.confinement import SENSITIVE
from atenea.settings.decode import Table, refuse_repeats
from atenea_wire.failure import invalid

Scale = Literal["", "small", "medium", "large"]
Vcs = Literal["", "present", "absent"]
SCALES = ("small", "medium", "large")
FACTS = ("languages", "scale", "vcs", "indexed_by")
_SLUG = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*")


def check_slug(key: str, name: str) -> None:
    """The rule for the name of a repository, an agent type or a lane. Raises ValueError."""
    if len(name) > 128 or not _SLUG.fullmatch(name):
        raise ValueError(
            f"{key}: use lowercase letters and digits, joined by . _ or -, up to 128 characters"
        )


def check_scale_range(least: Scale, most: Scale) -> None:
    if least and most and SCALES.index(least) > SCALES.index(most):
        raise ValueError("min_scale is above max_scale, so no repository could fit")


class Repository(Struct, frozen=True):
    id: str
    root: str  # Absolute, with symbolic links resolved.
    declared: bool = True
    languages: tuple[str, ...] | None = None  # None: nobody has said, so they are detected.
    scale: Scale = ""
    vcs: Vcs = ""
    indexed_by: tuple[str, ...] = ()


class RepositoryBlock(Table, frozen=True):
    id: str
    path: str
    languages: tuple[str, ...] | None = None
    scale: Scale = ""
    vcs: Vcs = ""
    indexed_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_slug("id", self.id)
        if not self.path.strip() or "\0" in self.path:
            raise ValueError("path: write the repository's directory")


class Security(Table, frozen=True):
    sensitive: tuple[str, ...] = SENSITIVE

    def __post_init__(self) -> None:
        for pattern in self.sensitive:
            if not pattern.strip("./ \t") or pattern != pattern.strip():
                raise ValueError(f"sensitive: {pattern!r} is blank, or has space around it")


def link(blocks: Sequence[RepositoryBlock], directory: str) -> dict[str, Repository]:
    """Resolve each path against the settings file's directory. It need not exist until used."""
    refuse_repeats("repository", (block.id for block in blocks))
    linked = {}
    for block in blocks:
        root = os.path.realpath(os.path.join(directory, os.path.expanduser(block.path)))
        if root == os.path.realpath(os.path.dirname(paths.default_settings())):
            raise invalid(
                f'repository "{block.id}": path: "{block.path}" is Atenea\'s own settings '
                "directory; write the repository's absolute path"
            )
        linked[block.id] = Repository(block.id, root, **{key: getattr(block, key) for key in FACTS})
    return linked
