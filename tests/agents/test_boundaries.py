"""Permissions, the choice of repository, and the confined read."""

import os

import pytest

from atenea import permissions, repositories
from atenea.confinement import SENSITIVE, Confinement, is_sensitive
from atenea.settings import load
from atenea_wire.failure import Failure


def test_an_effect_that_was_not_granted_is_refused_and_reading_is_free():
    permissions.require("code.search", ["read", "process"], ["process"])
    with pytest.raises(Failure) as refused:
        permissions.require("code.search", ["read", "process"], ["write"])
    expected = "permission_denied: code.search causes process, which the commission does not cover"
    assert str(refused.value) == expected


def test_only_work_that_leaves_nothing_behind_is_repeatable():
    assert [e for e in permissions.Effect if permissions.repeatable([e])] == ["read", "process"]


@pytest.mark.parametrize(
    ("pattern", "hidden", "shown"),
    [
        ("*.pem", ["a.pem", "x/.b.PEM"], ["a.pem.md", "pem"]),
        ("secrets/", ["secrets/a", "x/secrets/y/z"], ["secrets.py"]),
        ("conf/*.ini", ["conf/a.ini"], ["x/conf/a.ini", "a.ini"]),
        ("/token", ["token", "token/a"], ["x/token"]),
        ("./a/b", ["a/b", "a/b/c"], ["a/bc"]),
        ("**/keys/**/*.txt", ["keys/a.txt", "x/keys/y/a.txt", "keys/y/a.txt"], ["monkeys/a.txt"]),
        ("*credentials*.json", ["x/my-credentials.json"], ["credentials/schema.json"]),
    ],
)
def test_a_pattern_covers_names_paths_and_what_lies_beneath(pattern, hidden, shown):
    assert [path for path in hidden + shown if is_sensitive(path, (pattern,))] == hidden
    assert not any(is_sensitive(path, ()) for path in hidden)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".env", "permission_denied: .* sensitive"),
        ("bin/../.env", "permission_denied: .* sensitive"),
        ("innocent.txt", "permission_denied: .* sensitive"),
        ("alias.pem", "permission_denied: .* sensitive"),
        ("missing.key", "permission_denied: .* sensitive"),
        ("escape.txt", "permission_denied: .* outside"),
        ("../outside.txt", "permission_denied: .* outside"),
        ("../repo-2/missing", "permission_denied: .* outside"),
        ("up/outside.txt", "permission_denied: .* outside"),
        ("loop/../escape.txt", "permission_denied|unavailable"),
        ("loop", "unavailable: .* cannot be read"),
        ("missing", "not_found"),
        ("app.py/x", "not_found"),
        ("bin", "invalid_input: bin is a directory"),
        (".", "invalid_input: . is a directory"),
        ("fifo", "invalid_input: fifo is not a regular file"),
        ("a\0", "invalid_input"),
        ("app.py", "invalid_input: .* larger than the limit of 10 bytes"),
    ],
)
def test_a_confined_read_refuses_without_blocking_or_leaking(repo, path, expected):
    os.mkfifo(repo / "fifo")
    for name, target in (("up", ".."), ("loop", "loop"), ("alias.pem", "app.py")):
        (repo / name).symlink_to(target)
    descriptors = len(os.listdir("/proc/self/fd"))
    with pytest.raises(Failure, match=expected):
        Confinement(str(repo), SENSITIVE).read(path, 10)
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_links_and_absolute_paths_that_stay_inside_are_read(repo):
    (repo / "alias").symlink_to("bin/test")
    (repo.parent / "door").symlink_to(repo)
    files = Confinement(str(repo.parent / "door"))
    for path in ("alias", str(repo / "bin/test"), str(repo.parent / "door/bin/test")):
        assert (files.resolve(path), files.read(path, 10)) == ("bin/test", b"#!/bin/sh\n")


@pytest.fixture
def choose(tmp_path):
    for name in ("api/lib/deep", "api-2", "My Clone/src", "elsewhere/api"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "My Clone/.git").write_text("gitdir: a worktree keeps a file here")

    def choose(cwd, repo_id=None, **declared):
        blocks = "".join(f'[[repository]]\nid="{k}"\npath="{v}"\n' for k, v in declared.items())
        settings = load.parse(f'contract = "3.6.0"\n{blocks}', str(tmp_path / "atenea.toml"))
        chosen = repositories.choose(settings, repo_id, str(tmp_path / cwd))
        workdir = repositories.run_directory(chosen, repo_id, str(tmp_path / cwd))
        return chosen.id, os.path.relpath(chosen.root, tmp_path), os.path.relpath(workdir, tmp_path)

    return choose


def test_the_repository_is_the_one_that_holds_the_caller(choose):
    assert choose("api/lib/deep", api="api", lib="api/lib") == ("lib", "api/lib", "api/lib")
    assert choose("My Clone/src", api="api") == ("my-clone", "My Clone", "My Clone")
    assert choose("api-2", api="api", lib="api/lib") == ("api-2", "api-2", "api-2")
    assert choose("elsewhere/api", api="api", lib="api/lib")[0] != "api"


def test_outside_any_repository_run_steps_stay_where_the_caller_is(choose):
    assert choose("elsewhere", api="api") == ("api", "api", "elsewhere")
    assert choose("elsewhere", "api", api="api") == ("api", "api", "api")


def test_a_repository_that_is_not_there_is_named(choose):
    with pytest.raises(Failure, match=r'not_found: repository "apy" .* did you mean "api"'):
        choose("api", "apy", api="api")
    with pytest.raises(Failure, match=r"invalid_input: .*/gone is not a directory"):
        choose("api", "old", old="gone")
