"""Stand-ins for kivgraph and tokensave, which answer in the shapes of those programs.

`serve [PORT]`, `index --full --json` and `tokensave`. Each call reads ~/graph.json, which holds the
graph's state and any replies that a test dictates, and is noted in ~/graph.calls.
"""

import json
import os
import sys
import time
from pathlib import Path

HOME = Path(os.environ["HOME"])
SELECTOR = "stable_key repository path qualified_name"
PAGED, VIEWED = "limit cursor", "view response_format"
WALK = f"{SELECTOR} depth max_nodes edge_kinds confidence include_derived {PAGED} {VIEWED}"
KIVGRAPH = {
    "graph_status": "",
    "list_repositories": PAGED,
    "get_file_outline": f"repository path kind include_members {PAGED} {VIEWED}",
    "find_symbol": f"name mode kind repo path_prefix {PAGED} {VIEWED}",
    "get_symbol": f"{SELECTOR} response_format",
    "find_references": f"{SELECTOR} direction repo {PAGED} {VIEWED}",
    "find_implementations": f"{SELECTOR} paths repo language detection {PAGED}",
    "find_cross_repo_consumers": f"{SELECTOR} {PAGED} response_format",
    "trace_dependencies": f"{WALK} to to_path",
    "get_blast_radius": WALK,
    "find_by_intent": f"intent keywords repo path_prefix kind {PAGED} {VIEWED}",
    "get_source": "symbols context_lines response_format",
}
TOKENSAVE = {
    "tokensave_status": "",
    "tokensave_entities": "file kinds",
    "tokensave_find_exact_symbol": "name limit",
    "tokensave_callers": "node_id max_depth",
    "tokensave_callees": "node_id max_depth",
    "tokensave_context": "task max_nodes mode include_code max_code_lines keywords path_include",
}


def symbol(qualified, kind, path, start, end, repository="shop"):
    row = {"name": qualified.split(".")[-1], "qualified_name": qualified, "kind": kind}
    row |= {"repository": repository, "file_path": path, "start_line": start, "end_line": end}
    return row | {"stable_key": f"key:{qualified}", "language": "go"}


SYMBOLS = [
    symbol("Store", "interface", "store/store.go", 3, 5),
    symbol("Store.Save", "method", "store/store.go", 4, 4),
    symbol("Open", "func", "store/store.go", 7, 9),
    symbol("Checkout", "func", "cart/cart.go", 3, 6),
    symbol("main", "func", "main.go", 3, 3),
    symbol("OpenSecret", "func", "secret.key", 1, 1),
    symbol("Bill", "func", "bill.go", 1, 4, "billing"),
]
BY_KEY = {row["stable_key"]: row for row in SYMBOLS}
USES = [("Checkout", "Open"), ("main", "Checkout"), ("Bill", "Open"), ("OpenSecret", "Open")]
EDGE = {"confidence": "EXACT_TYPECHECKED", "provenance": "GO_TYPES_USE"}


class Refusal(Exception):
    pass


def state():
    return json.loads((HOME / "graph.json").read_text())


def neighbours(row, incoming):
    pairs = [pair[::-1] for pair in USES] if incoming else USES
    return [BY_KEY[f"key:{to}"] for source, to in pairs if source == row["qualified_name"]]


def walk(row, incoming, depth, at=1):
    for other in neighbours(row, incoming) if at <= depth else ():
        via = {"via_kind": "CALLS", **{f"via_{key}": item for key, item in EDGE.items()}}
        yield other | via | {"depth": at, "reached_from": row["qualified_name"]}
        yield from walk(other, incoming, depth, at + 1)


def kivgraph(tool, asked, now):
    if "view" in KIVGRAPH[tool].split() and asked.get("view") != "full":
        return {"results": {"groups": []}}
    if "stable_key" in asked and asked["stable_key"] not in BY_KEY:
        raise Refusal("SYMBOL_NOT_FOUND: no symbol has that key")
    subject, envelope = BY_KEY.get(asked.get("stable_key")), {"snapshot_id": now["generation"]}
    listed = [{"name": "shop", "path": now["root"], "moved": now.get("moved", False)}]
    here = [row for row in SYMBOLS if row["repository"] == "shop"]
    prefixed = [row for row in here if row["file_path"].startswith(asked.get("path_prefix", ""))]

    def page(rows):
        start = int(asked.get("cursor", "c0")[1:])
        stop = start + min(asked.get("limit", 50), now.get("page", 500))
        cursor = f"c{stop}" if stop < len(rows) else None
        envelope.update(total=len(rows), truncated=bool(cursor), next_cursor=cursor)
        return rows[start:stop]

    match tool:
        case "graph_status":
            results = {"status": "ready", "snapshot_id": now["generation"], "edges": len(USES)}
            results |= {"symbols": now.get("symbols", len(SYMBOLS)), "files": 4, "repositories": 2}
            results |= {"unresolved": 0, "snapshot_built_at": "2027-01-01T00:00:00Z"}
            content = {"state": now["state"], "generation": now["generation"]}
            results |= {"repository_freshness": listed, "content_freshness": content}
        case "list_repositories":
            results = page(listed)
        case "get_file_outline":
            if not (rows := [row for row in here if row["file_path"].startswith(asked["path"])]):
                raise Refusal("SYMBOL_NOT_FOUND: nothing is indexed under that path")
            keys = ("name", "qualified_name", "kind", "start_line", "end_line", "stable_key")
            files = ((row["file_path"], {key: row[key] for key in keys}) for row in page(rows))
            results = {"files": [{"path": path, "symbols": [row]} for path, row in files]}
        case "find_symbol":
            results = page([row for row in prefixed if asked["name"] in row["name"]])
        case "get_symbol":
            results = subject
        case "find_references":
            results = {"references": page(neighbours(subject, asked["direction"] == "incoming"))}
        case "find_implementations":
            row = SYMBOLS[3] | EDGE | {"edge_kind": "IMPLEMENTS", "detection": "structural"}
            results = {"implementations": page([row, row | {"language": "rust"}])}
            envelope |= {"coverage": {"exact": 2}, "completeness": {"verdict": "LOWER_BOUND"}}
        case "find_cross_repo_consumers":
            rows = [{"category": "exact_symbol", "repository": "billing", "file_path": "bill.go"}]
            results = {"consumers": page([*rows, {"category": "package", "repository": "mail"}])}
        case "trace_dependencies":
            results = {"nodes": page(list(walk(subject, False, asked["depth"]))) or None}
        case "get_blast_radius":
            results = {"symbols": page(list(walk(subject, True, asked["depth"])))}
            results["traversal_truncated"] = asked.get("max_nodes") == 1
        case "find_by_intent":
            words = asked["intent"].split()
            rows = [row for row in prefixed if row["name"].lower() in words]
            rows = [row | {"name": "", "match": "lexical", "terms": 1} for row in rows]
            results = {"symbols": page(rows), "terms": [{"term": words[0], "symbols": 1}]}
        case "get_source":
            heads = (
                f"@ {s['repository']} {s['path']} {s['qualified_name']}" for s in asked["symbols"]
            )
            return "\n".join(["snapshot 1  1 bodies  context 0", *heads])
    return envelope | {"results": results}


def tokensave(tool, asked, now):
    def node(row):
        found = {"id": row["stable_key"], "name": row["name"], "kind": row["kind"]}
        path = f"{row['repository']}/{row['file_path']}"
        return found | {"file": path, "line": row["start_line"], "end_line": row["end_line"]}

    nodes = list(map(node, SYMBOLS))
    if tool == "tokensave_status":
        found = {"node_count": now.get("symbols", len(nodes))}
    elif tool == "tokensave_entities":
        rows = [each for each in nodes if each["file"] == asked["file"]]
        rows += [{"name": "fmt", "kind": "import", "line": 1, "end_line": 1}] * bool(rows)
        found = {"symbols": [r for r in rows if r["kind"] in asked.get("kinds", [r["kind"]])]}
    elif tool == "tokensave_find_exact_symbol":
        rows = [each for each in nodes if each["name"] == asked["name"]]
        rows[:0] = [rows[0] | {"file": f"{n}.go"} for n in range(now.get("namesakes", 0))]
        found = {"matches": rows[: asked.get("limit", 20)]}
    else:
        rows = walk(BY_KEY[asked["node_id"]], tool.endswith("callers"), asked["max_depth"])
        found = [node(r) | {"node_id": r["stable_key"], "depth": r["depth"]} for r in rows]
    text = json.dumps(found, indent=1)
    if len(text) > now.get("clip", 15_000):
        text = text[: now["clip"]] + f"\n\n[... truncated at {now['clip']} chars]"
    return text + "\ntokensave_metrics: before=9 after=1"


def call(tools, tool, asked):
    with (HOME / "graph.calls").open("a") as calls:
        print(json.dumps([tool, asked]), file=calls)
    now = state()
    try:
        if unknown := asked.keys() - tools[tool].split():
            raise Refusal(f"INVALID_ARGUMENT: unexpected additional properties {sorted(unknown)}")
        found = now.get("replies", {}).get(tool)
        if found == "die":
            sys.exit("panic: out of cheese")
        if found == "hang":
            time.sleep(60)
        found = found or (kivgraph if tools is KIVGRAPH else tokensave)(tool, asked, now)
    except Refusal as refusal:
        return {"isError": True, "content": [{"type": "text", "text": str(refusal)}]}
    text = found if isinstance(found, str) else json.dumps(found)
    return {"content": [{"type": "text", "text": text}]}


def reply(tools, request):
    params, envelope = request.get("params"), {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "stand-in", "version": "0.9"}
        case "tools/list":
            schemas = {name: {key: {} for key in tools[name].split()} for name in tools}
            schemas = {name: {"type": "object", "properties": s} for name, s in schemas.items()}
            result = {"tools": [{"name": name, "inputSchema": s} for name, s in schemas.items()]}
        case "tools/call":
            result = call(tools, params["name"], params["arguments"])
        case _:
            return json.dumps(envelope | {"error": {"code": -32601, "message": "unknown"}})
    return json.dumps(envelope | {"result": result})


def serve_http(tools, port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            token = os.environ.get("TOKEN")
            status = 200 if "id" in request else 202
            if token and self.headers["Authorization"] != f"Bearer {token}":
                status = 401
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply(tools, request).encode() if status == 200 else b"")

        def do_GET(self):
            self.send_error(405 if self.path == "/mcp" else 200)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def index():
    now = state()
    result = {"passed": False, "error": "no Go toolchain"}
    if os.environ.get("TOOLCHAIN"):
        now |= {"generation": now["generation"] + 1, "state": "fresh", "moved": False}
        (HOME / "graph.json").write_text(json.dumps(now))
        result = {"passed": True, "generation_id": f"{now['generation']:06}"}
    print(
        json.dumps({"event": "progress"}),
        json.dumps({"event": "result", "result": result}),
        sep="\n",
    )
    return not result["passed"]


def main(verb, *rest):
    if (verb, *rest) == ("index", "--full", "--json"):
        return index()
    tools = TOKENSAVE if verb == "tokensave" else KIVGRAPH if state()["generation"] else {}
    if rest:
        serve_http(tools, int(rest[0]))
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(reply(tools, request), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
