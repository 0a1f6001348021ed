"""Which program the settings choose, and what it is told."""

import pytest

from atenea.models import roles
from atenea.settings.model import Model
from stand_in import FOUND, finish, result, text

ASK = ("ask", "code.search", "--prefer", "claude.search", "--set", "query=tea")


@pytest.mark.parametrize(
    ("key", "role"), [("research", "explore"), ("implement", "implement"), ("review", "review")]
)
def test_each_role_has_its_own_effort(key, role):
    table = Model(backend="codex", explore="auto", **{f"{key}_reasoning_effort": "low"})
    efforts = {r: roles.route(table, r, {}).effort for r in ("explore", "implement", "review")}
    assert efforts == {"explore": "medium", "implement": "xhigh", "review": "medium", role: "low"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "terminal", "app", "code"),
    [
        ("auto", "{}", "/bin/false", 0),
        ("auto", "absent", "{}", 0),
        ("terminal", "{}", "", 0),
        ("terminal", "absent", "{}", 6),
    ],
)
def test_auto_takes_the_terminals_program_and_else_the_apps(desk, source, terminal, app, code):
    keys = f'source = "{source}"\nterminal_binary = "{terminal}"\napp_binary = "{app}"'
    attach = '[orchestrator]\nrunners = ["claudecode"]\n[orchestrator.claudecode]'
    desk.models(attach, keys.format(desk.program))
    desk.script(result({"matches": []}))
    desk(*ASK, cwd=desk.root, code=code)
    assert len(desk.logged("pid")) == (code == 0)


@pytest.mark.slow
def test_opencode_is_asked_for_json_and_approves_nothing_by_itself(desk):
    desk.models(backend="opencode")
    desk.script(text(FOUND), finish())
    assert desk.one()["verdict"] == "ok"
    (words,) = desk.logged("words")
    assert words[words.index("--format") + 1] == "json" and "--auto" not in words
