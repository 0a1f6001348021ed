import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from atenea.agents import assignment, filereader, plan_check, shipped
from atenea.agents.report import judge
from atenea.settings import load
from atenea.settings.agents import SHIPPED
from atenea.settings.repositories import Repository
from atenea_wire.agent import Report, Task, Verdict

MANUAL = Path(__file__).parents[2] / "docs" / "agents.md"
PLAN = '[[step]]\nid="a"\nagent="%s"\nobjective="o"\ncriterion="c"\neffects=["read"]\n'
MAIN = """
import sys
from atenea.agents import shipped
shipped.preload()
before = set(sys.modules)
status = shipped.main(sys.argv[1])
assert set(sys.modules) == before, set(sys.modules) - before
sys.exit(status)
"""


@pytest.fixture(autouse=True)
def scratch_settings(tmp_path, monkeypatch):
    for name in ("ATENEA_CONFIG", "XDG_CONFIG_HOME", "ATENEA_AGENT_TYPES", "ATENEA_SENSITIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


def work(agent, repo, files=(), result=None):
    task = Task("look", "exact", tuple(files))
    subject = result and assignment.subject_card("r0", "x", 1, task, Report(Verdict.OK, result))
    context = assignment.context_for(agent, Repository("repo", str(repo)))
    return assignment.encode(assignment.assignment("r1", agent, task, context, subject=subject))


def spawn(name, stdin):
    return subprocess.run(
        [sys.executable, "-I", "-c", MAIN, name], input=stdin, capture_output=True
    )


def report_of(name, *args, **more):
    done = spawn(name, work(SHIPPED[name], *args, **more))
    assert (done.returncode, done.stderr) == (0, b"")
    return judge(done.stdout, SHIPPED[name], 0).report


@pytest.mark.parametrize(
    ("data", "lines"),
    [(b"", 0), (b"a", 1), (b"a\r\n\n", 2), pytest.param(bytes(256 << 10), 1, id="full")],
)
def test_filereader_counts_an_unterminated_last_line(ask, repo, data, lines):
    (repo / "f").write_bytes(data)
    report = ask(filereader, ["./f"])
    assert report.verdict == "ok"
    assert report.result == {
        "path": "./f",
        "content": data.decode(),
        "lines": lines,
        "bytes": len(data),
    }


@pytest.mark.parametrize(("line", "count"), [(b"\xff\n", 2), (b"abc\n", 200_000)])
def test_filereader_only_counts_a_large_or_binary_file(ask, repo, line, count):
    (repo / "f").write_bytes(line * count)
    report = ask(filereader, ["f"])
    assert (report.verdict, report.reason.kind) == ("incomplete", "invalid_input")
    assert report.result == {"path": "f", "content": "", "lines": count, "bytes": len(line) * count}


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ([], "invalid_input"),
        (["bin"], "invalid_input"),
        (["gone", "app.py"], "not_found"),
        ([".env"], "permission_denied"),
        (["innocent.txt"], "permission_denied"),
        (["escape.txt"], "permission_denied"),
    ],
)
def test_filereader_fails_with_the_kind_of_the_cause(ask, files, kind):
    report = ask(filereader, files)
    assert (report.verdict, report.reason.kind, report.result) == ("failed", kind, {})


def test_filereader_says_that_it_left_files_unread(ask):
    assert "only app.py was read" in ask(filereader, ["app.py", "Makefile"]).notices[0]


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (None, "holds no plan"),
        (" ", "holds no plan"),
        ("```toml", "not valid TOML"),
        (PLAN % "reviewer", 'step "a": agent "reviewer" reviews'),
        ('[[step]]\nid="a"\nrun="true"', "cannot hold `run`"),
        ("budget_usd = 1000\n" + PLAN % "filereader", "granted at most"),
        (PLAN % "filereader" + 'uses=["db"]', "cannot hold `uses`"),
    ],
)
def test_plan_check_fails_with_the_compilers_sentence(ask, plan, expected):
    report = ask(plan_check, [], {"plan": plan})
    assert (report.verdict, report.reason.kind) == ("failed", "invalid_input")
    assert expected in report.reason.text


def test_plan_check_knows_the_types_that_it_is_given(ask, tmp_path, monkeypatch):
    block = re.search(r"```toml\n(\[\[agent.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    block = block.replace("[[agent]]", '[[agent]]\nenv = ["KEY=hunter2"]')
    text = f'contract = "3.6.0"\n[workflow.lanes]\nslow = 1\n{block}'
    result = {"plan": PLAN % "words" + 'lane = "slow"'}
    assert ask(plan_check, [], result).verdict == "failed"
    types = tmp_path / "types.json"
    monkeypatch.setenv("ATENEA_AGENT_TYPES", str(types))
    assert ask(plan_check, [], result).verdict == "incomplete"
    types.write_bytes(plan_check.encode_types(load.parse(text, None)))
    assert ask(plan_check, [], result).result == {"steps": 1, "subject": "run-1"}
    assert b"hunter2" not in types.read_bytes()


def test_each_agent_speaks_the_wire_and_imports_nothing_after_preload(repo):
    assert report_of("filereader", repo, ["app.py"]).result["lines"] == 4
    assert report_of("reviewer", repo, result={"a": "x/app.py:1 `import os`"}).verdict == "ok"
    assert report_of("plan-check", repo, result={"plan": PLAN % "filereader"}).verdict == "ok"
    typo = report_of("plan-check", repo, result={"plan": PLAN % "filereader" + "nedds = []"})
    assert 'did you mean "needs"' in typo.reason.text


def test_the_sensitive_list_comes_from_the_environment(repo, monkeypatch):
    assert report_of("filereader", repo, [".env"]).verdict == "failed"
    monkeypatch.setenv("ATENEA_SENSITIVE", shipped.encode_sensitive(["*.py"]))
    assert report_of("filereader", repo, ["app.py"]).verdict == "failed"
    assert report_of("filereader", repo, [".env"]).verdict == "ok"


@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [("filereader", 2, b"does not hold an assignment"), ("os", 3, b"not a shipped agent")],
)
def test_a_bad_call_is_explained_and_gets_no_report(name, status, expected):
    done = spawn(name, b"hello")
    assert (done.returncode, done.stdout) == (status, b"")
    assert expected in done.stderr


def test_the_manuals_ten_line_agent_works(repo, tmp_path):
    manual = MANUAL.read_text()
    script = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    block = re.search(r"```toml\n(\[\[agent.*?)```", manual, re.DOTALL)[1]
    assert len(script.splitlines()) <= 10
    (tmp_path / "words.py").write_text(script)
    agent = load.parse(f'contract = "3.6.0"\n{block}', None).agents["words"]

    def run(*files):
        argv = [sys.executable, str(tmp_path / "words.py")]
        done = subprocess.run(argv, input=work(agent, repo, files), capture_output=True, cwd=repo)
        return judge(done.stdout, agent, done.returncode).report

    assert run("app.py", "Makefile") == Report(Verdict.OK, {"words": 9})
    assert (run("gone").verdict, run("gone").reason.kind) == ("failed", "not_found")
    assignment_shown = json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1])
    sent = json.loads(work(agent, repo, ["a.txt"]))
    assert assignment_shown.keys() == sent.keys()
    assert assignment_shown["result_schema"] == sent["result_schema"]
