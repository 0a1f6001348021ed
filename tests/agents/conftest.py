import msgspec
import pytest

from atenea.agents.report import judge
from atenea.confinement import Confinement
from atenea.settings.agents import SHIPPED
from atenea_wire.agent import Subject, Task, Verdict


@pytest.fixture
def repo(tmp_path):
    """A repository with secrets inside it and beside it. Each secret holds the word CANARY."""
    files = {
        "repo/app.py": "import os\n\ndef  main():\n    return 1\n",
        "repo/Makefile": "all:\n\tcc main.c\n",
        "repo/bin/test": "#!/bin/sh\n",
        "repo/deploy/Dockerfile": "FROM scratch\n",
        "repo/docs/note": "1\n2\n3\n",
        "repo/docs/año.md": "\ufeffuno\r\ndos\r\n",
        "repo/app.properties": "a=1",
        "repo/one/util.py": "one\n",
        "repo/two/util.py": "two\n",
        "repo/node_modules/dep/only.js": "x\n",
        "repo/.env": "CANARY\n",
        "outside.txt": "CANARY\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    root = tmp_path / "repo"
    (root / "escape.txt").symlink_to("../outside.txt")
    (root / "innocent.txt").symlink_to(".env")
    return root


@pytest.fixture
def ask(repo):
    """Run a shipped agent's logic, and hold its report to the rules of the wire."""

    def ask(module, files=(), result=None, verdict=Verdict.OK):
        task = Task("look", "exact", tuple(files))
        subject = None if result is None else Subject("run-1", "writer", 1, task, verdict, result)
        printed = msgspec.json.encode(module.run(task, subject, Confinement(str(repo))))
        assert b"CANARY" not in printed
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        answer = judge(printed, SHIPPED[name], 0)
        assert not answer.died, answer
        return answer.report

    return ask
