import subprocess

import pytest

from atenea.settings.shell import with_exec


@pytest.mark.parametrize(
    "marked",
    [
        "^python3 s.py {{port}}",
        "cd web && A='x; y' B=${C:-d} ^node \"app.js\" >log 2>&1\n",
        "export A=1\n^serve --flag \\\n  value",
        "exec sleep 1",
        "sleep 1; exit 3",
        "server | tee log",
        "server & wait",
        "trap 'bye' TERM; sleep 1",
        "while :; do work; done",
        "f() { work; }; f",
        ". ./functions; serve",
        "cat <<END\ntext\nEND",
        "A=1",
        "server # a note",
    ],
)
def test_only_a_last_plain_command_replaces_its_shell(marked):
    assert with_exec(marked.replace("^", "")) == marked.replace("^", "exec ")


def test_an_assignment_still_reaches_the_program():
    assert subprocess.check_output(["sh", "-c", with_exec("A=1 printenv A")]) == b"1\n"
