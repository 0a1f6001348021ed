"""kivgraph and tokensave, against the stand-ins in programs/graphs.py."""

import shlex
import shutil
import subprocess

import psutil
import pytest

from atenea_wire.failure import Failure
from capability_harness import EXTENDS, settings
from harness import block, free_port, gone, process
from symbol_harness import GRAPHS, OPEN, SHOP, Chat, far_side, rows, set_graph, shared, shop, table

KIV, TOK = {"_atenea_prefer": "kivgraph"}, {"_atenea_prefer": "tokensave"}
CONTEXT = """## Code Context
**Query:** ### Entry Points

### Entry Points
- **Open** (function) - shop/store/store.go:7
  `func Open() Store`
- **Bill** (function) - billing/bill.go:1
  `func Bill()`

### Related Symbols
- shop/cart/cart.go: Checkout:3, total:5
- shopping/cart.go: Other:1

### Code
#### Open (shop/store/store.go:7)
```go
### Test Coverage
- shop/not_a_test.go
```

#### OpenSecret (shop/secret.key:1)
```go
canary
```

### Test Coverage
- shop/store/store_test.go
"""


def indexer(atenea, **keys):
    (program := atenea.home / "kivgraph").write_text(f'#!/bin/sh\nexec {shlex.join(GRAPHS)} "$@"')
    program.chmod(0o755)
    return table(
        "orchestrator.kivgraph", **{"binary": program, "index_env": ["TOOLCHAIN=1"]} | keys
    )


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with shared(tmp_path_factory) as atenea:
        root = shop(
            atenea,
            indexer(atenea),
            far_side("kivgraph.process", "serve"),
            table("orchestrator.tokensave", root=atenea.home / "src"),
            far_side("tokensave.process", "tokensave"),
            runners=["kivgraph", "tokensave"],
        )
        atenea.start()
        yield Chat(atenea, root)


@pytest.fixture
def chat(service):
    service.graph()
    return service


def test_kivgraph_finds_declarations(chat):
    chat.graph(page=2)
    found = chat("symbol.overview", file="store/store.go", depth=1, **KIV)["symbols"]
    assert rows(found, "name", "line", "column", "parent") == [
        *(("Store", 3, 6, None), ("Save", 4, 2, "Store"), ("Open", 7, 6, None))
    ]
    found = chat("symbol.overview", file="store", **KIV)["symbols"]
    assert rows(found, "name", "path") == [("Store", OPEN["file"]), ("Open", OPEN["file"])]
    found = chat("symbol.search", query="Open")["matches"]
    assert rows(found, "name", "rank", "stable_key") == [("Open", 1, "key:Open")]
    first = chat("symbol.search", query="e", limit=1, scope=["store"])
    second = chat("symbol.search", query="e", limit=1, scope=["store"], cursor=first["next_cursor"])
    assert rows(first["matches"] + second["matches"], "name") == [("Store",), ("Save",)]
    assert chat("symbol.get", stable_key="key:Open")["symbol"][0]["line"] == 7
    assert "another repository, billing" in chat.refusal("symbol.get", stable_key="key:Bill")
    assert chat.refusal("symbol.get", stable_key="x").startswith("not_found")
    assert rows(chat("symbol.intent_search", intent="open it")["matches"], "name") == [("Open",)]
    found = chat("code.context", task="open " * 100, include_snippet=True, **KIV)
    assert found["snippets"][0]["code"] == "func Open() Store {\n\treturn nil\n}"
    assert "first 400 bytes" in chat.notes
    wanted = [{"path": "./main.go", "qualified_name": "main"}]
    assert "@ shop main.go main" in chat("symbol.source", symbols=wanted)["source"]
    assert chat("graph.status")["snapshot"][0]["content_state"] == "fresh"
    assert chat("graph.repositories")["repositories"][0]["path"] == str(chat.root)


def test_kivgraph_follows_edges_from_a_position(chat):
    use = {"file": "cart/cart.go", "line": 4, "column": 14}
    found = chat("symbol.definition", **use, include_snippet=True, snippet_lines=1)["location"]
    assert found == {"path": "store/store.go", "line": 7, "snippet": "func Open() Store {"}
    assert 'no "s"' in chat.refusal("symbol.definition", **use | {"column": 2})
    assert 'no "Close"' in chat.refusal("symbol.definition", **OPEN, name="Close")
    assert "lines 1 to 9" in chat.refusal("symbol.definition", **OPEN | {"line": 10})
    assert chat("symbol.references", **use)["locations"] == [{"path": "cart/cart.go", "line": 3}]
    assert "1 row in other repositories: billing" in chat.notes
    found = chat("symbol.implementations", file="store/store.go", line=3, column=1)
    assert rows(found["locations"], "qualified_name", "edge_kind") == [("Checkout", "IMPLEMENTS")]
    assert "rows may be missing" in chat.notes and "left out 1 row" in chat.notes
    found = chat("symbol.consumers", **OPEN, resolution="package")["consumers"]
    assert found == [{"repository": "mail", "resolution": "package"}]
    main = {"file": "main.go", "line": 3, "column": 6}
    found = chat("symbol.dependencies", **main)
    assert rows(found["dependencies"], "name", "depth") == [("Checkout", 1), ("Open", 2)]
    assert chat("symbol.dependencies", **main, depth=0)["dependencies"] == []
    assert chat("symbol.dependencies", **OPEN)["dependencies"] == []
    found = chat("symbol.impact", **OPEN, depth=1, max_nodes=1)
    assert rows(found["symbols"], "repository", "name") == [
        ("shop", "Checkout"),
        ("billing", "Bill"),
    ]
    assert found["truncated"]


def test_a_sensitive_file_is_refused_aloud(chat):
    at = {"file": "secret.key", "line": 1, "column": 6}
    for tool, arguments in {
        "symbol.references": at,
        "symbol.calls": at | {"direction": "both"},
        "symbol.overview": {"file": "secret.key"},
        "symbol.get": {"stable_key": "key:OpenSecret"},
        "symbol.source": {"symbols": [{"path": "secret.key", "qualified_name": "OpenSecret"}]},
    }.items():
        refusal = chat.refusal(tool, **arguments)
        assert refusal.startswith("permission_denied") and "is sensitive" in refusal
    nameless = [{"path": "", "qualified_name": "OpenSecret"}]
    assert chat.refusal("symbol.source", symbols=nameless).startswith("invalid_input")


def test_impact_follows_changed_lines_and_runs_nothing_of_the_repositorys(chat):
    def git(*words):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=chat.root, env=chat.atenea.env, check=True)

    (chat.root / 'o"d é.txt').write_text("one\n")
    for words in ("init -q", "add .", "commit -qm one"):
        git(*words.split())
    planted = f"touch {chat.atenea.home}/ran; cat"
    for key in ("core.fsmonitor", "filter.x.clean", "diff.external", "diff.x.textconv"):
        git("config", key, planted)
    git("config", "filter.x.required", "true")
    (chat.root / ".git/info").mkdir(exist_ok=True)
    (chat.root / ".git/info/attributes").write_text("* filter=x diff=x\n")
    (chat.root / "store/store.go").write_text(SHOP["store/store.go"].replace("nil", "(nil)"))
    (chat.root / "main.go").write_text(SHOP["main.go"])
    for name in ('o"d é.txt', "new.txt", "secret.key"):
        (chat.root / name).write_text("++ b/main.go\n")
    try:
        found = chat("code.impact", baseline="HEAD")
    finally:
        (chat.root / "store/store.go").write_text(SHOP["store/store.go"])
    assert found["changed_files"] == ["new.txt", 'o"d é.txt', "store/store.go"]
    affected = rows(found["affected_symbols"], "name", "depth")
    assert affected == [("Open", 0), ("Checkout", 1), ("main", 2)]
    assert not (chat.atenea.home / "ran").exists()
    assert chat.refusal("code.impact", baseline="--output=x").startswith("invalid_input")
    assert chat.refusal("code.impact", baseline="nowhere").startswith("not_found")
    shutil.rmtree(chat.root / ".git/info")


def test_an_unfit_graph_gives_no_answer_and_is_asked_again_once_rebuilt(chat):
    for state, words in (
        ({"symbols": 0}, "index is empty"),
        ({"root": "/elsewhere/shop"}, "does not cover"),
        ({"state": "unverified", "moved": True}, "sources have changed"),
        ({"state": "stale"}, "sources have changed"),
    ):
        chat.graph(**state)
        assert words in chat.refusal("symbol.search", query="Open")
    assert chat("symbol.overview", file="main.go", **KIV)["symbols"][0]["name"] == "main"
    assert "so tokensave.overview was asked" in chat.notes
    assert chat("graph.ensure_fresh") == {"status": "fresh", "generation": 2, "rebuilt": True}
    assert chat("graph.ensure_fresh") == {"status": "fresh", "generation": 2, "rebuilt": False}
    assert chat("symbol.search", query="Open")["matches"]
    chat.graph(state="unverified")
    assert chat("symbol.search", query="Open")["matches"] and "cannot say" in chat.notes


def test_tokensave_translates_paths_both_ways(chat):
    found = chat("symbol.overview", file="store/store.go", **TOK)["symbols"]
    assert rows(found, "name", "column") == [("Store", 6), ("Open", 6)]
    assert chat.asked("tokensave_entities") == {"file": "shop/store/store.go"}
    chat.graph(namesakes=30)
    found = chat("symbol.calls", **OPEN, direction="both", depth=2, include_snippet=True)["calls"]
    assert rows(found, "path", "name", "direction", "depth") == [
        *(("cart/cart.go", "Checkout", "incoming", 1), ("main.go", "main", "incoming", 2))
    ]
    assert found[1]["snippet"].startswith("func main") and "left out 1 row" in chat.notes
    chat.graph(replies={"tokensave_context": CONTEXT})
    found = chat("code.context", task="open", mode="plan", include_snippet=True, **TOK)
    assert rows(found["symbols"], "path", "signature") == [(OPEN["file"], "func Open() Store")]
    assert rows(found["related"], "name", "line") == [("Checkout", 3), ("total", 5)]
    assert rows(found["snippets"], "code") == [("### Test Coverage\n- shop/not_a_test.go",)]
    assert found["tests"] == ["store/store_test.go"] and "left out 2 rows" in chat.notes
    assert chat.asked("tokensave_context")["path_include"] == ["shop"]


def test_tokensave_with_a_clipped_answer_or_an_empty_index(chat):
    chat.graph(clip=400)
    found = chat("symbol.overview", file="store/store.go", depth=1, **TOK)["symbols"]
    assert rows(found, "name") == [("Store",), ("Save",), ("Open",)]
    assert chat("symbol.calls", **OPEN, direction="incoming", depth=2)["calls"]
    assert "clipped its answer" in chat.notes
    chat.graph(symbols=0)
    assert "index is empty" in chat.refusal("symbol.calls", **OPEN, direction="both")


def test_a_far_side_fails_and_is_replaced_alone(chat):
    atenea, asking = chat.atenea, OPEN | {"direction": "incoming"}
    chat("graph.status"), chat("symbol.calls", **asking)
    kept, old = (atenea.node(f"processes/{name}")["pid"] for name in ("tokensave", "kivgraph"))
    chat.graph(replies={"find_symbol": {"results": {"groups": []}}, "get_symbol": "die"})
    assert "find_symbol answered in an unknown shape" in chat.refusal("symbol.search", query="a")
    assert "out of cheese" in chat.refusal("symbol.get", stable_key="key:Open")
    chat.graph()
    assert chat("symbol.calls", **asking)["calls"] and chat("symbol.search", query="Open")
    middle = atenea.node("processes/kivgraph")["pid"]
    atenea("restart", "kivgraph")
    assert chat("symbol.get", stable_key="key:Open")
    assert gone(old, middle) and atenea.node("processes/tokensave")["pid"] == kept


def test_a_first_index_is_built_under_its_grant_and_published(atenea):
    far = far_side("kivgraph.process", "serve", "{{port}}")
    root = shop(atenea, indexer(atenea), far, runners=["kivgraph"], generation=0)
    atenea.start()
    chat = Chat(atenea, root)
    assert chat("graph.status")["snapshot"][0]["status"] == "empty"
    assert "write" in atenea("ask", "repository.index", cwd=root, code=None).stdout
    assert chat("repository.index") == {"status": "ready", "nodes": 7, "edges": 4}
    assert chat("symbol.search", query="Open")["matches"]


def test_the_daemon_with_its_token_its_viewer_and_standing_leave_to_reindex(atenea):
    port, viewer = free_port(), free_port()
    keys = {"endpoint": f"http://127.0.0.1:{port}/mcp", "dashboard": f"http://127.0.0.1:{viewer}"}
    daemon = {"command": GRAPHS[0], "args": [*GRAPHS[1:], "serve", "{{port}}"], "port": port}
    rest = (
        far_side("kivgraph.dashboard_process", "serve", str(viewer), port=viewer),
        block("process", id="daemon", lifecycle="persistent", env=["TOKEN=sesame-7"], **daemon),
    )
    keys |= {"token": "sesame-7", "auto_reindex_registered": True, "timeout": "1s"}
    root = shop(atenea, indexer(atenea, **keys), *rest, runners=["kivgraph"], state="stale")
    atenea.start()
    atenea.wait("daemon")
    chat = Chat(atenea, root)
    assert chat("symbol.search", query="Open")["matches"] and "was rebuilt" in chat.notes
    assert "pid" in atenea("start", "kivgraph-dashboard").stdout
    (browser := atenea.home / "browser").write_text('#!/bin/sh\necho "$1" > ~/opened\n')
    browser.chmod(0o700)
    opening, env = ("dashboard", "kivgraph"), {"BROWSER": str(browser)}
    assert atenea(*opening, env=env).stdout.strip() == keys["dashboard"]
    assert (atenea.home / "opened").read_text().strip() == keys["dashboard"]
    atenea("stop", "kivgraph-dashboard")
    assert keys["dashboard"] in atenea(*opening, env=env, code=4).stderr
    assert "sesame-7" not in str(atenea.status())
    chat.graph(replies={"get_symbol": "hang"})
    assert "did not answer within 1s" in chat.refusal("symbol.get", stable_key="key:Open")


def test_missing_programs_are_named_without_a_service(atenea):
    far = far_side("kivgraph.process", command="/nowhere/kivgraph")
    root = shop(atenea, indexer(atenea, index_env=[]), far, runners=["kivgraph"])
    assert "/nowhere/kivgraph" in atenea("ask", "graph.status", cwd=root, code=6).stdout
    done = atenea("ask", "repository.index", "--allow", "write", cwd=root, code=6)
    assert "no Go toolchain" in done.stdout


@pytest.mark.parametrize(
    "runner, tables, words",
    [
        ("tokensave", "", "tokensave.process is required"),
        ("tokensave", far_side("tokensave.process"), "tokensave.root is required"),
        ("kivgraph", far_side("kivgraph.process", instance="per_repository"), '"shared"'),
        ("kivgraph", far_side("kivgraph.process", lifecycle="once"), "a server is"),
        ("kivgraph", far_side("kivgraph.dashboard_process", port=1), "the port that `dashboard`"),
        ("kivgraph", table("orchestrator.kivgraph", token="x"), "write `endpoint` too"),
        (
            "kivgraph",
            table("orchestrator.kivgraph", endpoint="http://a") + far_side("kivgraph.process"),
            "either `endpoint`",
        ),
    ],
)
def test_a_table_is_checked_only_when_its_runner_is_attached(runner, tables, words):
    assert not settings(EXTENDS, tables).processes
    with pytest.raises(Failure, match=words):
        settings(EXTENDS, table("orchestrator", runners=[runner]), tables)


def test_tokensave_serves_only_what_it_can_answer():
    loaded = settings(EXTENDS)
    ids = loaded.file.orchestrator.tokensave.implementations
    served = {loaded.catalog.implementations[id].capability for id in ids}
    assert served == {"code.context", "symbol.calls", "symbol.overview"}


def test_a_far_side_takes_the_keys_of_a_process_and_follows_the_settings(atenea):
    def declare(runners, **keys):
        far = far_side("kivgraph.process", "serve", lifecycle="persistent", needs=["db"], **keys)
        orchestrator = table("orchestrator", runners=runners)
        atenea.settings(EXTENDS, orchestrator, far, process("db", lifecycle="on_demand"))

    set_graph(atenea, atenea.home)
    declare(["kivgraph"])
    atenea.start()
    first = atenea.wait("processes/kivgraph")["pid"]
    assert atenea.node("db")["state"] == "ready"
    (atenea.dir / "far.env").write_text("A=1\n")
    declare(["kivgraph"], env_file="far.env")
    second = atenea.wait("processes/kivgraph", other_than=first)["pid"]
    assert gone(first) and psutil.Process(second).environ()["A"] == "1"
    declare([])
    assert gone(second)
