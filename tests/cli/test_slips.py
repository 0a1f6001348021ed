"""Small mistakes and mishaps at the command line."""

import os
import re
import subprocess

import pytest

from harness import COMMAND, block, process
from in_process import here


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"args": ["{{ port }}"], "port": 0}, "{{ port }} is not {{port}}, so the program gets it"),
        ({"env": {"A": "{{Each}}"}}, "{{Each}} is not {{each}}"),
        ({"max_memory": 512}, 'max_memory is 512 bytes; a size takes a unit, as in "512MiB"'),
    ],
)
def test_a_check_warns_of_what_is_valid_but_surely_not_meant(atenea, keys, warning):
    template = process("b", command="echo", args=["{{.Name}}", "{{port}}"], port=0)
    atenea.settings(process("a", command="echo", **keys), template)
    (line,) = here(atenea, "config", "check").stderr.splitlines()
    assert warning in line


def test_run_with_a_plan_names_the_command_that_runs_one(atenea):
    assert "`atenea workflow run FILE`" in here(atenea, "run", "plan.toml", code=2).stderr


def test_a_file_named_as_an_extension_is_of_no_language(atenea):
    subprocess.run(["git", "init", "-q", root := atenea.home / "shop"], check=True)
    for name in ("go", "main.py"):
        (root / name).touch()
    assert re.search("languages +python\n", atenea("config", "show", cwd=root).stdout)


def test_a_reader_that_leaves_is_no_fault(atenea):
    atenea.settings('extends = "builtin"', process("a", each=[str(n) for n in range(100)]))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        words = [*COMMAND, "config", "show"]
        done = subprocess.run(words, env=atenea.env, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_the_largest_plan_and_settings_fit_in_a_gibibyte(atenea):
    def capped(*words):
        words = ["prlimit", f"--data={1 << 30}", *COMMAND, *words]
        return subprocess.check_output(words, env=atenea.env, cwd=atenea.home, text=True)

    atenea.settings(process("p", each=[str(n) for n in range(10_000)]))
    assert "10,000 processes" in capped("config", "check")
    atenea.settings()
    steps = (block("step", id=f"s{n}", run="true") for n in range(100_000))
    (atenea.home / "plan.toml").write_text("".join(steps))
    capped("workflow", "create", "plan.toml")
    assert len(atenea.json("workflow", "show", "last")["steps"]) == 100_000
