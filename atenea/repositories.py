"""Which repository a command works on."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections import deque

from atenea.confinement import inside
from atenea.settings.decode import suggestion
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository, Vcs
from atenea_wire.failure import invalid, not_found

_NAMES_SAMPLED = 2000
_NOT_SOURCE = ("node_modules", "vendor", "target", "dist", "build", "venv", "__pycache__")
_LANGUAGES = {
    "go": "go",
    "py": "python",
    "rs": "rust",
    "java": "java",
    "php": "php",
    "cs": "csharp",
    "ts": "typescript",
    "tsx": "typescript",
    "js": "javascript",
    "jsx": "javascript",
    "c": "c",
    "cc": "cpp",
    "cpp": "cpp",
    "rb": "ruby",
    "kt": "kotlin",
    "swift": "swift",
}


def choose(settings: Settings, repo_id: str | None, cwd: str) -> Repository:
    """The repository named, or else the first of these that there is.

    The deepest declared one or git root that holds `cwd`, the only declared one, and `cwd`
    itself.
    """
    repository = find(settings, repo_id, cwd)
    if not os.path.isdir(repository.root):
        raise invalid(f'repository "{repository.id}": {repository.root} is not a directory')
    return repository


def run_directory(repository: Repository, repo_id: str | None, cwd: str) -> str:
    """Where `run` steps start, given the arguments and the answer of `choose`.

    The root, unless the caller named no repository and stands outside this one.
    """
    here = os.path.realpath(cwd)
    return repository.root if repo_id or inside(repository.root, here) is not None else here


def git_root(directory: str) -> str | None:
    """Found without running git, which would obey the repository's own configuration."""
    while not os.path.lexists(os.path.join(directory, ".git")):
        directory, name = os.path.split(directory)
        if not name:
            return None
    return directory


def find(settings: Settings, repo_id: str | None, cwd: str) -> Repository:
    """As `choose`, whether or not its directory is there."""
    declared, here = settings.repositories, os.path.realpath(cwd)
    if repo_id:
        if repo_id not in declared:
            known = ", ".join(declared) or "none"
            hint = suggestion(repo_id, declared) or f" (declared: {known})"
            raise not_found(f'repository "{repo_id}" is not declared{hint}')
        return declared[repo_id]
    root = git_root(here)
    if holding := [r for r in declared.values() if inside(r.root, here) is not None]:
        deepest = max(holding, key=lambda repository: len(repository.root))
        if root is None or len(root) <= len(deepest.root):
            return deepest
    elif root is None and len(declared) == 1:
        return next(iter(declared.values()))
    return undeclared(declared, root or here)


def undeclared(declared: dict[str, Repository], root: str) -> Repository:
    name = "-".join(re.findall(r"[a-z0-9]+(?:[._][a-z0-9]+)*", os.path.basename(root).lower()))
    # An undeclared directory must not pass for the declared repository that shares its name.
    name = name if name and name not in declared else root
    vcs: Vcs = "present" if os.path.lexists(os.path.join(root, ".git")) else "absent"
    return Repository(name, root, declared=False, vcs=vcs)


def languages(repository: Repository) -> tuple[str, ...]:
    """As declared, or else as the names of the files nearest its root suggest."""
    if repository.languages is not None:
        return repository.languages
    found = set()
    directories, left = deque([repository.root]), _NAMES_SAMPLED
    while directories and left > 0:
        with contextlib.suppress(OSError), os.scandir(directories.popleft()) as entries:
            for entry in itertools.islice(entries, _NAMES_SAMPLED // 4):
                left -= 1
                if not entry.is_dir(follow_symlinks=False):
                    found.add(_LANGUAGES.get(os.path.splitext(entry.name)[1][1:]))
                elif not entry.name.startswith(".") and entry.name not in _NOT_SOURCE:
                    directories.append(entry.path)
    return tuple(sorted(filter(None, found)))
