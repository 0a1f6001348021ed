"""Agents that call a model, on a worker whose checkout and program the service's machine lacks."""

import json
import os
import signal

import pytest

from capability_harness import provider, script
from harness import alive, block, eventually, gone
from mcp_harness import Client
from planning import agent_type, by_id
from stand_in import HANG, WHOLE, Desk, call, result, step, used, why

pytestmark = pytest.mark.slow

DONE = result({"verdict": "ok", "evidence": ["there.txt:1"], **WHOLE})
BILLED = (used(50), ["stray"], ["listen"], result(None, 0.03), HANG)


@pytest.fixture
def atenea(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("home"))
    yield desk
    desk.clean_up()


@pytest.fixture
def desk(atenea, cluster, tmp_path):
    cluster.scheduler()
    atenea.start("")
    atenea.begin(tmp_path)
    (cluster.root / "there.txt").write_text("black tea\n")
    own = {"SCRIPT": atenea.env.pop("SCRIPT"), "PATH": f"{tmp_path}:{os.defpath}"}
    own["XDG_STATE_HOME"] = str(cluster.root / "state")
    atenea.worker = lambda name: cluster.worker(name, env=own)
    atenea.far = lambda *more, **keys: atenea.models(
        cluster.settings(), *more, **{"binary": "model"} | keys
    )
    atenea.far()
    return atenea


def far(id, agent, budget_usd=0.5, effects=("read",), **keys):
    return step(id, agent, budget_usd, effects, lane="far", **keys)


def spent(desk, name):
    return (row := desk.node(name)) and row["details"].get("spent")


def detached(desk, *steps):
    return desk.json(*desk.plan(*steps), "--detach", cwd=desk.root)["id"]


def test_a_turn_has_its_workers_checkout_and_is_confined_to_it(desk, cluster):
    desk.worker("only")
    (cluster.root / ".git").mkdir()
    (cluster.root / "state/atenea").mkdir(parents=True, exist_ok=True)
    (cluster.root / "pot.py").write_text("def brew():\n    pass\n")
    hidden = (".env", ".git/config", "private.txt", "state/atenea/mcp.token", "../outside.txt")
    for name in hidden:
        (cluster.root / name).write_text("tea canary\n")
    (desk.root / ".atenea").mkdir()
    (desk.root / ".atenea/config.toml").write_text('[security]\nsensitive = ["private.*"]')
    reads = (call("Read", file_path=name) for name in ("there.txt", "a.txt", *hidden))
    searches = (call("code_search", query="tea"), call("symbol_search", query="brew"))
    desk.script(*reads, call("Glob", pattern="**/*.txt"), *searches, result())
    (trace,) = desk.flow(far("a", "explore", effects=["read", "process"]))
    there, here, *refused, listed, found, symbols = desk.logged("result")
    assert (trace["verdict"], trace["spent"]["usd"], there) == ("ok", 0.01, "1\tblack tea")
    assert here.startswith("not_found") and listed == "there.txt"
    assert [each.partition(":")[0] for each in refused] == ["permission_denied"] * len(hidden)
    assert "black tea" in found and "canary" not in found and "pot.py" in symbols
    receipts = [json.loads(path.read_text()) for path in desk.state.glob("runs/*.json")]
    assert [each["session"] for each in receipts] == [trace["id"]] * 2

    (read,) = desk.flow(far("a", "filereader", 0, files=["state/atenea/mcp.token"]))
    assert "is sensitive" in why(read)

    desk.far(implement="maker")
    desk.script(DONE, maker=[call("Write", file_path="new.txt", content="x"), DONE])
    made, review = desk.flow(
        far("a", "implement", effects=["read", "write"]), far("b", "review", subject="a")
    )
    assert (made["notices"], review["verdict"]) == (["it wrote new.txt"], "ok")
    assert (cluster.root / "new.txt").exists() and not (desk.root / "new.txt").exists()
    assert desk.logged("tools")[-1] == ["Read", "Glob"]


def test_a_capability_of_another_runner_is_answered_by_the_service(desk):
    desk.worker("only")
    desk.far(
        block(
            "capability",
            id="tea.count",
            version="1.0.0",
            summary="Cups",
            effects=["read"],
            output=[{"name": "cups", "type": "int"}],
        ),
        provider("urn", {"count": "tea.count"}),
    )
    desk.script(call("tea_count"), result())
    for answer in ({"result": {"cups": 2}}, {"error": "it is empty"}):
        script(desk, "urn", count=answer)
        desk.flow(far("a", "explore"))
    counted, refused = desk.logged("result")
    assert counted == '{"cups":2}' and "raw.urn.count reported an error" in refused


def test_the_root_on_the_workers_is_one_repositorys(desk, cluster):
    desk.worker("only")
    (clone := desk.root.with_name("clone")).mkdir()
    (clone / ".git").mkdir()
    read = far("a", "filereader", 0, files=["there.txt"])
    for root in (desk.root, clone):
        (root / "plan.toml").write_text(read)

    def from_a_chat(cwd):
        chat = Client(desk, cwd=cwd)
        said = chat.call("workflow.create", file="plan.toml")["result"]
        if not said.get("isError"):
            said = chat.call("workflow.launch", id=json.loads(said["content"][0]["text"])["id"])
        chat.process.stdin.close()
        return json.dumps(said)

    assert "says whose checkout its root is" in from_a_chat(clone)
    shop = block("repository", id="shop", path=desk.root)
    desk.models(cluster.settings(repository="shop"), shop)
    assert "the workers hold" in from_a_chat(clone)
    assert "the workers hold" in desk("workflow", "run", "plan.toml", cwd=clone, code=5).stderr
    assert "black tea" in from_a_chat(desk.root)


def test_limits_and_a_cancel_end_a_turn_and_keep_what_it_spent(desk):
    desk.worker("only")
    desk.script(*BILLED)
    run = detached(desk, far("it", "reader"))
    (stray,) = eventually(lambda: desk.logged("stray"))
    eventually(lambda: "in far on only, asking p/m" in desk("status").stdout)
    desk("workflow", "cancel", run)
    shown = desk.json("workflow", "show", run, code=None)
    assert (shown["steps"][0]["status"], shown["spent_usd"]) == ("interrupted", 0.03)
    assert not alive(stray) and not alive(*desk.logged("pid"))

    reader = {"command": "$atenea", "args": ["agent-exec", "reader"], "max_duration": "2s"}
    desk.far(agent_type("quick", max_tokens=9000, **reader))
    (late,) = desk.flow(far("it", "quick"))
    assert "timeout: it did not end" in why(late) and late["spent"]["usd"] == 0.03
    desk.script(used(300_000), *BILLED)
    (long,) = desk.flow(far("it", "reader"))
    assert "max_tokens is 200,000" in why(long) and long["spent"]["usd"] == 0.03
    desk.script(result(usd=0.6))
    (dear,) = desk.flow(far("it", "reader"))
    assert "spent $0.6000 of a $0.5000 share" in why(dear)
    assert not any(map(alive, desk.logged("stray")))
    desk.far(binary="absent")
    assert 'on worker only: "absent" was not found' in why(*desk.flow(far("it", "reader")))


def test_a_lost_turn_keeps_its_tokens_and_only_one_that_reads_is_asked_again(desk):
    first = desk.worker("first")
    desk.script(used(41_500), ["stray"], HANG)
    run = detached(desk, far("reads", "reader"), far("w", "implement", effects=["read", "write"]))
    eventually(lambda: all(spent(desk, name) for name in ("reads", "w")))
    eventually(lambda: len(desk.logged("stray")) == 2)
    old = *desk.logged("stray"), *desk.logged("pid")
    desk.script(result())
    first.kill()
    assert gone(*old)
    desk.worker("second")
    desk.until(lambda status: not desk.node(run, status))
    steps = by_id(desk.json("workflow", "show", run, code=None))
    assert (steps["reads"]["status"], steps["reads"]["attempt"]) == ("ok", 2)
    assert steps["w"]["reason"] == "contact with worker first was lost"
    assert desk.trace(steps["w"]["trace_id"])["spent"]["input_tokens"] == 41_500
    assert "--max-budget-usd 0.25" in " ".join(desk.logged("words")[-1])
    assert len(desk.logged("pid")) == 3

    desk.script(used(50), ["stray"], HANG)
    detached(desk, far("it", "reader"))
    eventually(lambda: len(desk.logged("stray")) == 3)
    os.kill(desk.status()["pid"], signal.SIGKILL)
    assert gone(desk.logged("stray")[-1], desk.logged("pid")[-1])
