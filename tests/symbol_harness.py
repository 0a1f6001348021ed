"""A service that several tests share, and a chat with it, for questions about symbols."""

import contextlib
import json
import sys

from capability_harness import EXTENDS, repository
from harness import PROGRAMS, Atenea, block, toml
from mcp_harness import Client, error_code, said

GRAPHS = [sys.executable, "-IS", str(PROGRAMS / "graphs.py")]
SHOP = {
    "store/store.go": "package store\n\ntype Store interface {\n\tSave() error\n}\n\n"
    "func Open() Store {\n\treturn nil\n}\n",
    "cart/cart.go": "package cart\n\nfunc Checkout() {\n\ts := store.Open()\n\t_ = s\n}\n",
    "main.go": "package main\n\nfunc main() { cart.Checkout() }\n",
    "secret.key": "func OpenSecret() {}\n",
}
OPEN = {"file": "store/store.go", "line": 7, "column": 6}


def table(name, **keys):
    return f"[{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def far_side(name, *words, **keys):
    keys = {"command": GRAPHS[0], "args": [*GRAPHS[1:], *words], "lifecycle": "on_demand", **keys}
    return table(f"orchestrator.{name}", **keys)


class Chat:
    def __init__(self, atenea, root):
        self.atenea, self.root = atenea, root
        self.client = Client(atenea, cwd=root)
        self.notes = ""

    def __call__(self, tool, /, **arguments):
        result = self.client.call(tool, **arguments)["result"]
        assert not result.get("isError"), result
        self.notes = "\n".join(block["text"] for block in result["content"][1:])
        return result["structuredContent"]

    def refusal(self, tool, /, **arguments):
        answer = self.client.call(tool, **arguments)
        return f"{error_code(answer)}: {said(answer)}"

    def graph(self, **state):
        set_graph(self.atenea, self.root, **state)

    def asked(self, tool):
        calls = map(json.loads, (self.atenea.home / "graph.calls").read_text().splitlines())
        return [arguments for name, arguments in calls if name == tool][-1]


def set_graph(atenea, root, /, **state):
    state = {"root": str(root), "generation": 1, "state": "fresh", **state}
    (atenea.home / "graph.json").write_text(json.dumps(state))


def shop(atenea, *blocks, runners, **state):
    """Settings for the repository that the stand-ins know. Returns its root."""
    root = repository(atenea.home / "src/shop", SHOP)
    set_graph(atenea, root, **state)
    grants = {"effects": ["process"], "client_effects": ["process", "write"]}
    atenea.settings(
        EXTENDS,
        block("repository", id="shop", path=root, indexed_by=["kivgraph"]),
        table("orchestrator", runners=runners, **grants),
        *blocks,
    )
    return root


@contextlib.contextmanager
def shared(tmp_path_factory):
    atenea = Atenea(tmp_path_factory.mktemp("home"))
    try:
        yield atenea
    finally:
        atenea.clean_up()


def rows(found, *keys):
    return [tuple(row.get(key) for key in keys) for row in found]
