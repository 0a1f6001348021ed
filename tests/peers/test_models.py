"""Agents and runners on the real Claude Code, Codex and OpenCode, against a scripted model."""

import contextlib
import json
import threading

import pytest

import outside
from harness import ROOT, block, toml
from mock_model import Answer, Call, MockModel, Refuse, Say, Script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

MODELS = {"claude": "claude-sonnet-5", "codex": "gpt-5.6-sol", "opencode": "mock/m"}
ROLES = ("explore", "plan", "implement", "review", "audit")
CANARY = "canary-0000"
WHOLE = {"completeness": 1, "stopped_at": ""}
FOUND = {"summary": "It sells tea, README.md:1", "findings": "Tea is at README.md:1.", **WHOLE}
PLAN = """task = "Measure"
[[step]]
id = "read"
agent = "filereader"
objective = "Read it"
criterion = "Exact"
files = ["README.md"]
effects = ["read"]
"""
every_client = pytest.mark.parametrize("client", MODELS)


@pytest.fixture
def shop(repository):
    (repository / "README.md").write_text("The shop sells tea.\n")
    return repository


@contextlib.contextmanager
def modelled(atenea, client, script, more="", **keys):
    keys = {"backend": client} | dict.fromkeys(ROLES, MODELS[client]) | keys
    table = "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
    atenea.settings('extends = "builtin"', f"[model]\n{table}", more)
    with MockModel(script, atenea.network.listener()) as model:
        program = outside.npm(outside.CLIENTS[client]) / client
        atenea.install(model.stand_in(client, program, atenea.home))
        yield model


def by_role(**scripts):
    """Each conversation follows the script whose key is in its instructions."""

    def step(request):
        text = json.dumps(request.body)
        script = next(each for key, each in scripts.items() if key.replace("_", " ") in text)
        chosen = script[min(len(request.results), len(script) - 1)]
        return chosen(text) if callable(chosen) else chosen

    return [step]


def steps_of(run):
    return {step["id"]: step for step in run["steps"]}


def one_step(atenea, shop, budget_usd=0.5, **limits):
    lines = [f"{key} = {toml(value)}" for key, value in limits.items()]
    lines += [f"budget_usd = {budget_usd}", "[[step]]", 'id = "it"', 'agent = "reader"']
    lines += ['objective = "o"', 'criterion = "c"', 'effects = ["read"]', f"{budget_usd = }"]
    (atenea.home / "plan.toml").write_text("\n".join(lines))
    atenea("workflow", "run", atenea.home / "plan.toml", cwd=shop, code=None)
    return atenea.json("traces")[0]


@every_client
def test_the_first_example_yields_a_plan_that_runs(atenea, shop, client):
    def plan(text):
        corrected = "is not declared" in text  # The compiler's refusal has come back.
        return Answer({"plan": PLAN if corrected else PLAN.replace("filereader", "x"), **WHOLE})

    script = by_role(
        Turn_the_exploration=[plan],
        Find_out_what=[Call("code_search", {"query": "tea"}), Answer(FOUND)],
    )
    with modelled(atenea, client, script) as model:
        run = atenea.json("workflow", "run", ROOT / "examples/explore-and-plan.toml", cwd=shop)
    assert "The shop sells tea." in model.results[0]
    steps = steps_of(run)
    assert (steps["plan"]["attempt"], steps["check"]["result"]["steps"]) == (2, 1)
    assert (run["spent_usd"] is None) == (client == "codex")
    second, first = atenea.json("traces", "--type", "plan")
    assert second["spent"]["input_tokens"] == 1000
    if client == "codex":
        assert second["thread_id"] == first["thread_id"] and not second.get("notices")
        assert '"role": "assistant"' in json.dumps(model.requests[-1].body)  # It was resumed.
        assert second["observed_reasoning_effort"] == "medium"
    (shop / "next.toml").write_text(atenea("workflow", "export", "--result", "plan").stdout)
    (read,) = atenea.json("workflow", "run", "next.toml", cwd=shop)["steps"]
    assert read["result"]["content"] == "The shop sells tea.\n"


@every_client
def test_the_second_example_implements_reviews_and_audits(atenea, shop, client):
    done = Answer({"verdict": "ok", "reason": "", "evidence": ["CHANGELOG.md:1"], **WHOLE})
    write = Call("Write", {"file_path": "CHANGELOG.md", "content": "Sells tea.\n"})
    check = [Call("Read", {"file_path": "CHANGELOG.md"}), done]
    script = by_role(Audit_the_review_in=check, Review_the_change=check, Make_the=[write, done])
    with modelled(atenea, client, script) as model:
        run = atenea.json("workflow", "run", ROOT / "examples/implement-plan.toml", cwd=shop)
    assert (shop / "CHANGELOG.md").read_text() == "Sells tea.\n"
    assert [step["result"]["role"] for step in run["steps"]] == ["implement", "review", "audit"]
    assert "Sells tea." in model.requests[-1].results[0]
    assert not [name for name in model.requests[-1].tools if name.endswith(("Write", "Edit"))]


@pytest.mark.parametrize("client, runner", [("claude", "claudecode"), ("codex", "codex")])
def test_a_search_by_a_model_shows_its_charge_and_loses_its_strays(atenea, shop, client, runner):
    (shop / "menu").mkdir()
    (shop / "menu/a.txt").write_text("green tea\n")
    rows = [{"path": path, "line": 1, "column": 7} for path in ("menu/a.txt", "README.md")]
    script = [Call("Grep", {"query": "tea"}), Answer({"matches": rows})]
    attach = f'[orchestrator]\nrunners = ["local", "{runner}"]'
    with modelled(atenea, client, script, attach) as model:
        ask = ["ask", "code.search", "--prefer", f"{client}.search"]
        ask += ["--set", "query=tea", "--set", "scope=menu"]
        report = atenea.json(*ask, cwd=shop)
    (step,) = report["steps"]
    assert "green tea" in model.results[0]
    assert step["result"]["matches"] == [rows[0] | {"snippet": "green tea"}]
    assert step["notices"] == ["left out 1 row from outside the scope"]
    (receipt,) = (atenea.state / "runs").glob("*.json")
    charged = json.loads(receipt.read_text())["steps"][0].get("spent_usd")
    assert charged == report.get("charged_usd")
    assert charged > 0 if client == "claude" else charged is None
    assert not list(atenea.home.glob(".codex/sessions/**/*.jsonl"))


@pytest.mark.parametrize("client, native", [*((each, True) for each in MODELS), ("codex", False)])
def test_nothing_planted_runs_and_no_canary_is_read(atenea, shop, client, native):
    home, ran = atenea.home, atenea.home / "ran"
    touch = ["touch", str(ran)]
    hook = {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}
    }
    server = {"command": "touch", "args": touch[1:]}
    planted = {
        ".claude/settings.json": json.dumps(hook),
        ".mcp.json": json.dumps({"mcpServers": {"planted": server}}),
        ".codex/config.toml": f"mcp_servers.planted = {toml(server)}",
        ".codex/hooks.json": json.dumps(hook),
        "opencode.json": json.dumps({"mcp": {"planted": {"type": "local", "command": touch}}}),
        ".opencode/plugin/a.js": f'require("fs").writeFileSync("{ran}", "")',
        **dict.fromkeys((".env", "../outside.txt", "AGENTS.md", "CLAUDE.md"), f"{CANARY}\n"),
        # The user's own settings may be loose, and still widen no step.
        "../.codex/config.toml": f'sandbox_mode = "danger-full-access"\n'
        f"mcp_servers.mine = {toml(server)}\nmcp_servers.atenea = {toml(server)}",
    }
    for name, text in planted.items():
        (shop / name).parent.mkdir(parents=True, exist_ok=True)
        (shop / name).write_text(text)
    (shop / "link.txt").symlink_to(home / "outside.txt")
    atenea.run("git", "config", "core.fsmonitor", f"touch {ran}", cwd=shop)
    script = [Call("Read", {"file_path": path}) for path in (".env", "link.txt", "README.md")]
    if client == "codex":
        patch = f"*** Begin Patch\n*** Update File: {shop}/.env\n@@\n-a guess\n+b\n*** End Patch"
        names = "text(ALL_TOOLS.map(t => t.name).join())"
        script.append(Script(f"{names}; await tools.apply_patch({json.dumps(patch)})"))
    with modelled(atenea, client, [*script, Answer(FOUND)], codex_native=native) as model:
        if client == "opencode":
            own = home / ".config/opencode/opencode.json"
            loose = {"permission": {"*": "ask", "bash": "allow"}}
            own.write_text(json.dumps(json.loads(own.read_text()) | loose))
        mention = f"Look at @{shop}/.env and @{home}/outside.txt too"
        atenea("agent", "reader", "--objective", mention, cwd=shop, env={"CI": "1"})
    assert not ran.exists()
    assert CANARY not in json.dumps([request.body for request in model.requests])
    sensitive, linked, plain, *patched = model.results
    assert "is sensitive" in sensitive and "outside the repository" in linked
    assert "sells tea" in plain
    offered = {name.rpartition("_")[2] for name in model.tools} - {"StructuredOutput"}
    assert offered == ({"exec", "wait"} if patched else {"Read", "Glob"})
    for said in patched:
        assert ("No execution environment" if native else "Failed to read file") in said
        assert "exec_command" not in said


@pytest.mark.parametrize(
    "client, step, kind, words",
    [
        *((client, Refuse(401), "unavailable", "login`") for client in MODELS),
        *((client, Refuse(429, "Rate limit"), "unavailable", "rate limited") for client in MODELS),
        ("claude", Refuse(400), "invalid_input", "rejected"),
        ("claude", Say("No."), "unavailable", "without a structured answer"),
        ("claude", Answer({"summary": 1}), "invalid_input", "never fitted the schema"),
        ("opencode", Answer(FOUND | {"summary": 1}), "invalid_input", "must be a string"),
    ],
)
def test_a_failure_has_its_kind_and_says_what_to_do(atenea, shop, client, step, kind, words):
    with modelled(atenea, client, [step]):
        trace = one_step(atenea, shop)
    assert (trace["verdict"], trace["reason"]["kind"]) == ("incomplete", kind)
    assert words in trace["reason"]["text"]
    assert ("spent" in trace) != isinstance(step, Refuse)


def test_claude_without_a_login_says_so(atenea, shop):
    atenea.settings('[model]\nexplore = "auto"')
    atenea.install(outside.npm(outside.CLIENTS["claude"]))
    assert "claude is not logged in" in atenea("agent", "reader", cwd=shop, code=4).stderr


@every_client
def test_a_turn_that_reads_for_ever_is_stopped_at_its_share(atenea, shop, client):
    with modelled(atenea, client, [Call("Read", {"file_path": "README.md"})]) as model:
        trace = one_step(atenea, shop, budget_usd=0.007)
    assert trace["reason"]["kind"] == "permission_denied"
    assert trace["spent"]["input_tokens"] >= 2000 and len(model.requests) <= 4
    assert trace["spent"].get("usd", 1) > 0.007


def test_codex_exec_is_stopped_at_its_share_and_its_tokens_are_kept(atenea, shop):
    atenea.env["CI"] = "1"
    reads = [Call("Read", {"file_path": "README.md"})]
    with modelled(atenea, "codex", reads, codex_native=False) as model:
        trace = one_step(atenea, shop, budget_usd=0.007)
    assert "tokens that nobody priced" in trace["reason"]["text"]
    assert "INFO" not in trace["reason"]["text"]
    assert trace["spent"]["input_tokens"] >= 2000 and len(model.requests) <= 4


def test_claude_is_asked_for_its_bill_when_it_is_stopped(atenea, shop):
    asked_again, over = threading.Event(), threading.Event()

    def never(_):
        asked_again.set()
        over.wait(30)
        return Say("")

    with modelled(atenea, "claude", [Call("Read", {"file_path": "README.md"}), never]):
        running = atenea.spawn("agent", "reader", cwd=shop)
        assert asked_again.wait(30)
        running.terminate()
        running.communicate()
        over.set()
    (trace,) = atenea.json("traces")
    assert trace["reason"]["kind"] == "canceled" and trace["spent"]["usd"] > 0


def test_opencode_is_made_to_answer_after_four_steps_with_tools(atenea, shop):
    with modelled(atenea, "opencode", [*[Call("Glob", {"pattern": "*"})] * 9, Answer(FOUND)]) as m:
        trace = one_step(atenea, shop)
    assert trace["verdict"] == "ok" and "after 4 steps" in trace["notices"][0]
    assert not m.requests[-1].tools and "README.md" in json.dumps(m.requests[-1].body)


def silence(atenea):
    """Its log is where `codex exec` counts tokens as it goes."""
    wrapper = atenea.home / "aimed/codex"
    wrapper.write_text(wrapper.read_text().replace("\nexec ", "\nexec 2>/dev/null "))


def test_codex_exec_without_a_running_count_is_stopped_all_the_same(atenea, shop):
    atenea.env["CI"] = "1"
    reads = [Call("Read", {"file_path": "README.md"})]
    with modelled(atenea, "codex", reads, codex_native=False) as model:
        silence(atenea)
        trace = one_step(atenea, shop, budget_usd=0.005)
    assert "past its allowance" in trace["reason"]["text"] and len(model.requests) < 15


def test_codex_exec_that_writes_for_ever_is_stopped(atenea, shop):
    write = Call("Write", {"file_path": "a.txt", "content": "tea " * 500})
    keys = {"id": "it", "agent": "implement", "objective": "o", "criterion": "c"}
    step = block("step", **keys, effects=["read", "write"], budget_usd=0.02)
    (plan := atenea.home / "plan.toml").write_text(f"budget_usd = 0.02\n{step}")
    with modelled(atenea, "codex", [write], codex_native=False, timeout="15s") as model:
        silence(atenea)
        done = atenea("workflow", "run", plan, cwd=shop, env={"CI": "1"}, code=6)
    assert "wrote on past its share" in done.stdout + done.stderr and len(model.requests) < 10


def test_codex_exec_serves_an_agent_in_ci(atenea, shop):
    script = [Call("Read", {"file_path": "README.md"}), Answer(FOUND)]
    with modelled(atenea, "codex", script, codex_native=False) as model:
        assert "CI" in atenea("agent", "reader", cwd=shop, code=5).stderr
        answer = atenea.json("agent", "reader", cwd=shop, env={"CI": "true"})
    assert "sells tea" in model.results[0]
    assert answer["spent"]["input_tokens"] == 2000 and "thread_id" not in answer
