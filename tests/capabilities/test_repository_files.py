"""What arrives with a clone: its overlay, and its clients' settings."""

import json
import os

import msgspec
import pytest

from atenea import intent, repositories
from atenea.settings import origins, overlay
from atenea_wire.failure import Failure
from capability_harness import EXTENDS, repository, settings
from harness import block

FILE = ".atenea/config.toml"
GENEROUS = block(
    "agent",
    name="big",
    kind="specialized",
    summary="s",
    command="big",
    max_tokens=900,
    context=["repository", "workspace"],
    effects=["read", "write"],
    max_duration="1h",
    result=[{"name": "a", "type": "string"}],
)


def applied(cwd, *blocks, environment=()):
    outer = settings(EXTENDS, *blocks)
    place = repositories.choose(outer, None, str(cwd))
    return overlay.applied(outer, place, dict(environment)), place


def test_an_overlay_patches_field_by_field_and_only_tightens_the_guard(tmp_path):
    rule = block("selector.rule", capability="code.search", prefer="codex.search")
    text = '[[repository]]\nscale = "medium"\n[security]\nsensitive = ["*.sql"]\n' + rule
    root = repository(tmp_path / "api", {FILE: text.replace("\n", "\r\n").encode("utf-8-sig")})
    declared = block("repository", id="main", path=root, languages=["go"], scale="small")
    local, place = applied(root, declared, '[security]\nsensitive = [".env"]')
    assert local.sensitive == (".env", "*.sql")
    shown = [line.split() for line in origins.draw(origins.trace(local, place)).splitlines()]
    for line in ("global languages go", "local scale medium", "local sensitive *.sql"):
        assert line.split() in shown
    assert ["local", "rule", "code.search", "prefers", "codex.search"] in shown
    assert applied(root, environment={"ATENEA_LOCAL_CONFIG": "0"})[0].overlay is None


def test_an_overlay_describes_an_undeclared_repository_and_its_rule_holds_there_alone(tmp_path):
    rule = block("selector.rule", capability="code.search", prefer="codex.search")
    text = '[[repository]]\nscale = "large"\n[security]\nsensitive = []\n' + rule
    local, _ = applied(repository(tmp_path / "api", {FILE: text}))
    assert (local.overlay.repository.id, local.overlay.repository.scale) == ("api", "large")
    assert [rule.repository for rule in local.file.selector.rule] == ["api"]
    assert local.sensitive == settings(EXTENDS).sensitive


def test_a_nested_repository_has_only_its_own_overlay_and_detected_languages(tmp_path):
    outer = repository(tmp_path / "work", {FILE: "", "docs/a.md": ""})
    inner = repository(outer / "lib", {"src/a.rs": "", "node_modules/b/c.js": ""})
    declared = block("repository", id="work", path=outer)
    assert applied(outer / "docs", declared)[0].overlay.path == str(outer / FILE)
    local, place = applied(inner / "src", declared)
    assert (local.overlay, place.id, repositories.languages(place)) == (None, "lib", ("rust",))


def test_a_local_agent_borrows_a_spawn_under_the_tighter_ceiling(tmp_path):
    root = repository(tmp_path, {FILE: block("agent", name="mine", runs="big", max_duration="1m")})
    mine = applied(root, GENEROUS, "[local_agents]\nmax_tokens = 50")[0].agents["mine"]
    assert (mine.command, mine.effects, mine.context) == ("big", ("read",), ("repository",))
    assert (mine.limits.max_seconds, mine.limits.max_tokens) == (60, 50)
    with pytest.raises(Failure, match=r"max_duration: .* allow at most"):
        applied(root, GENEROUS, '[local_agents]\nmax_duration = "30s"')
    with pytest.raises(Failure, match="together allow none"):
        applied(root, GENEROUS, "[local_agents]\neffects = []")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[[mcp_server]]\n[[repository]]\npath = "/"',
            "must not choose; repository.path: the path",
        ),
        ("[[process]]", "process: it carries a command"),
        *((f"[{name}]", f"{name}: it applies") for name in ("core", "metrics", "backup")),
        ("[orchestrator]", "orchestrator: it grants effects"),
        ("[[capability]]", "capability: it declares"),
        ("[[implementation]]", "implementation: it decides"),
        ('[[repository]]\nid = "a"', "repository.id: the id comes"),
        (block("agent", name="a", runs="big", command="x"), "agent.command: it is the program"),
        (block("agent", name="a", runs="big", args=["x"]), "agent.args: they are"),
        (block("agent", name="a"), "missing key `runs`"),
        (block("agent", name="a", runs="big", context=["workspace"]), "allow at most repository"),
        ("[local_agents]", "local_agents: it is the ceiling"),
        ('contract = "3.6.0"', "contract: it applies to the whole machine"),
        ('[selector]\nhealth_stale_after = "1s"', "selector.health_stale_after: it applies"),
        ('[[repository]]\nscal = "small"', 'did you mean "scale"'),
        ('[[repository]]\nscale = "small"', "to another path"),
        (block("agent", name="a", runs="big", env=["PATH=."]), "agent.env: a variable"),
        (block("agent", name="a", runs="bog"), 'did you mean "big"'),
        (block("agent", name="reviewer", runs="big"), "already has a type of that name"),
        (block("agent", name="a", runs="big", effects=["write"]), "allow at most read"),
        (block("agent", name="a", runs="big", max_tokens=901), "allow at most 900"),
        (block("agent", name="a", runs="big", pool="own"), "pool: write"),
        (block("selector.rule", capability="code.search", prefer="x"), "does not implement"),
        (block("selector.rule", capability="a.b", prefer="x", repository="api"), "may name only"),
        ("#" * 300_000, "larger than the limit"),
        (f"[security]\nsensitive = {[f'a{n}' for n in range(501)]}", "limit is 500 patterns"),
    ],
    ids=lambda value: value[-30:],
)
def test_anything_else_is_refused_by_name(tmp_path, text, message):
    root = repository(tmp_path / "api", {FILE: text})
    with pytest.raises(Failure) as refused:
        applied(root, GENEROUS, block("repository", id="api", path="/elsewhere"))
    assert refused.value.message.startswith(f"local settings {root / FILE}: ")
    assert message in refused.value.message


def test_an_overlay_that_is_misnamed_a_pipe_or_a_link_out_is_refused(tmp_path):
    root = repository(tmp_path / "api", {".atenea/atenea.toml": ""})
    for plant, message in [
        (lambda: None, "holds no config.toml"),
        (lambda: os.mkfifo(root / FILE), "not a regular file"),
        (lambda: (root / FILE).symlink_to(tmp_path / "other"), "outside the repository"),
    ]:
        plant()
        with pytest.raises(Failure, match=message):
            applied(root)
        (root / FILE).unlink(missing_ok=True)


def test_intent_collapses_clients_counts_the_unmatched_and_keeps_no_command(tmp_path):
    local = {"command": "canary", "args": ["canary"], "env": {"KEY": "canary"}}
    files = {
        ".mcp.json": json.dumps({"mcpServers": dict.fromkeys(("kivgraph", "docs", "dart"), local)}),
        ".claude/settings.json": '{"disabledMcpjsonServers": ["dart", "docs"]}',
        "opencode.json": '{"mcp": {"docs": {"type": "remote", "url": "http://canary"},} /**/}',
        ".opencode/opencode.json": '{"mcp": "canary',
    }
    root = repository(tmp_path, files)
    found = intent.read(settings(EXTENDS, block("mcp_server", id="docs", command=["x"])), str(root))
    assert [(w.name, w.outcome, w.enabled, w.inconsistent) for w in found.asked_for] == [
        ("kivgraph", "funnel", True, False),
        ("docs", "vouched", True, True),
        ("dart", "unmatched", False, False),
    ]
    assert found.asked_for[1].files == [".mcp.json", "opencode.json"]
    assert (len(found.unreadable), b"canary" in msgspec.json.encode(found)) == (1, False)
    assert intent.draw(found).endswith("provided by nothing here\n  dart (.mcp.json)\n")
