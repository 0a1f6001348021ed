"""Which repository a command works on."""

from __future__ import annotations

import os
import re

from atenea.confinement import inside
from atenea.settings.decode import suggestion
from atenea.settings.load import Settings
from atenea.settings.repositories import Repository
from atenea_wire.failure import invalid, not_found


def choose(settings: Settings, repo_id: str | None, cwd: str) -> Repository:
    """The repository named, or else the first of these that there is.

    The deepest declared one that holds `cwd`, the git root that holds it, the only declared
    one, and `cwd` itself.
    """
    repository = _find(settings.repositories, repo_id, os.path.realpath(cwd))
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


def _find(declared: dict[str, Repository], repo_id: str | None, here: str) -> Repository:
    if repo_id:
        if repo_id not in declared:
            known = ", ".join(declared) or "none"
            hint = suggestion(repo_id, declared) or f" (declared: {known})"
            raise not_found(f'repository "{repo_id}" is not declared{hint}')
        return declared[repo_id]
    if holding := [r for r in declared.values() if inside(r.root, here) is not None]:
        return max(holding, key=lambda repository: len(repository.root))
    root = git_root(here)
    if root is None and len(declared) == 1:
        return next(iter(declared.values()))
    root = root or here
    name = "-".join(re.findall(r"[a-z0-9]+(?:[._][a-z0-9]+)*", os.path.basename(root).lower()))
    # An undeclared directory must not pass for the declared repository that shares its name.
    return Repository(name if name and name not in declared else root, root, declared=False)
