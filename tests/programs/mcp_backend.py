"""An MCP server that misbehaves on request. Each request is served by a thread of its own.

Options: --modern, --http PORT, --pages, --repeat-cursor, --noisy, --strict, --serial, --silent,
--no-ping, --bad-ping, --exit-at-list-unless FILE, --wait-for FILE, --tools NAME,NAME.
It appends what it receives to the file named by $JOURNAL.
"""

import json
import os
import queue
import sys
import threading
import time

MODERN = "--modern" in sys.argv
PREFIX = "io.modelcontextprotocol/"
OBJECT = {"type": "object"}
NAMES = [
    "echo",
    "wait",
    "sleep",
    "exit",
    "raw",
    "big",
    "flood",
    "ask",
    "add",
    "pid",
    "where",
    "fail",
    "stderr",
]


def option(name):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


tools = [
    {"name": name, "inputSchema": OBJECT}
    for name in (option("--tools").split(",") if option("--tools") else NAMES)
]
released = threading.Event()
answers = queue.Queue()
listeners = []
lock = threading.Lock()
sessions = set()


def text(value, **more):
    return {"content": [{"type": "text", "text": str(value)}], **more}


def call(id, params, send):
    name, given = params["name"], params["arguments"]
    token = params.get("_meta", {}).get("progressToken")
    if token is not None:
        progress = {"progressToken": token, "progress": 1, "message": given.get("text")}
        for _ in range(given.get("count", 1)):
            send({"method": "notifications/progress", "params": progress})
    if name == "wait":
        released.wait()
    elif name == "sleep":
        time.sleep(given["seconds"])
    elif name == "exit":
        print("last words", file=sys.stderr, flush=True)
        os._exit(7)
    elif name == "raw":
        send(given["line"].replace("ID", json.dumps(id)).encode().replace(b"BYTE", b"\xff"))
        return None
    elif name == "big":
        if given.get("endless"):
            os.write(1, b'{"jsonrpc":"2.0","id":%d,"result":{"a":"' % id)
            while True:
                os.write(1, b"x" * 65536)
        return text("x" * given["size"])
    elif name == "flood":
        while True:
            os.write(1, b'{"jsonrpc":"2.0","method":"notifications/noise"}\n' * 1000)
    elif name == "ask":
        return ask(id, params, send)
    elif name == "add":
        tools.extend(given["tools"])
        for listen, tell in listeners if MODERN else [(None, send)]:
            tag = {"_meta": {PREFIX + "subscriptionId": listen}} if MODERN else {}
            tell({"method": "notifications/tools/list_changed", "params": tag})
    elif name == "stderr":
        print(
            "x" * given.get("size", 0) + os.environ.get("SECRET", ""), file=sys.stderr, flush=True
        )
    elif name == "fail":
        return text("it failed", isError=True)
    if given.get("release"):
        released.set()
    if given.get("forget"):
        sessions.clear()
    if "structured" in given:
        return text("", structuredContent=given["structured"])
    return text({"pid": os.getpid(), "where": os.getcwd()}.get(name, given.get("text", name)))


def ask(id, params, send):
    request = {"method": params["arguments"]["method"], "params": {"message": "well?"}}
    if not MODERN:
        send({"id": id, **request})  # The id of the pending call, on purpose
        answer = answers.get()
        return text(json.dumps(answer.get("result", answer.get("error"))))
    if params.get("requestState") == "state":
        return text(json.dumps(params["inputResponses"]["q"]))
    return {
        "resultType": "input_required",
        "inputRequests": {"q": request},
        "requestState": "state",
    }


def listed(cursor):
    if "--pages" not in sys.argv and "--repeat-cursor" not in sys.argv:
        return {"tools": tools} | ({"ttlMs": 0} if MODERN else {})
    page = {None: 0, "": 1, "last": 2}[cursor]
    more = ["", "last", "" if "--repeat-cursor" in sys.argv else None][page]
    return {"tools": tools[page::3]} | ({} if more is None else {"nextCursor": more})


def serve(message, send):
    method, id, params = message.get("method"), message.get("id"), message.get("params", {})
    capabilities = {"tools": {"listChanged": True}}
    if method is None:
        return answers.put(message)
    if id is None or (method == "ping" and "--no-ping" in sys.argv):
        return None
    if method == "tools/list" and not os.path.exists(
        mark := option("--exit-at-list-unless") or "/"
    ):
        os.mkdir(mark)
        os._exit(1)
    if method == "initialize" and not MODERN:
        info = {"name": "fixture", "version": "1.0"}
        result = {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": info}
    elif method == "initialize":
        return send({"id": id, "error": {"code": -32022, "message": "modern only"}})
    elif method == "server/discover" and MODERN:
        capabilities = {"tools": {}} if "--silent" in sys.argv else capabilities
        result = {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
    elif method == "server/discover" and "--strict" in sys.argv:
        os._exit(1)
    elif method == "subscriptions/listen" and MODERN:
        listeners.append((id, send))
        return threading.Event().wait()
    elif method == "tools/list":
        result = listed(params.get("cursor"))
    elif method == "tools/call":
        result = call(id, params, send)
    elif method == "ping" and not MODERN:
        result = {}
    else:
        return send({"id": id, "error": {"code": -32601, "message": "no such method"}})
    if result is not None:
        send({"id": id, "result": {"resultType": "complete", **result} if MODERN else result})
    return None


def note(message, **more):
    if "JOURNAL" in os.environ:
        with lock, open(os.environ["JOURNAL"], "a") as journal:
            journal.write(json.dumps({"pid": os.getpid(), **more, **message})[:100_000] + "\n")


def encode(message):
    return (
        message
        if isinstance(message, bytes)
        else json.dumps({"jsonrpc": "2.0", **message}).encode()
    )


def over_stdio():
    def send(message):
        noise = b"Welcome!\r\n\r\n42\r\n" if "--noisy" in sys.argv else b""
        with lock:
            sys.stdout.buffer.write(noise + encode(message) + (b"\r\n" if noise else b"\n"))
            sys.stdout.buffer.flush()

    spoiled = False
    for line in sys.stdin.buffer:
        spoiled |= b"SPOIL" in line
        spoiled &= b"RECOVER" not in line
        if spoiled or b"UNPARSABLE" in line or ("--bad-ping" in sys.argv and b'"ping"' in line):
            send({"id": None, "error": {"code": -32700, "message": "too deep"}})
            continue
        note(message := json.loads(line))
        if "--serial" in sys.argv:
            serve(message, send)
        else:
            threading.Thread(target=serve, args=(message, send), daemon=True).start()
    os._exit(0)


def over_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.startswith("/moved?"):
                self.send_response(307)
                self.send_header("Location", self.path.partition("?")[2])
                return self.end_headers()
            note(message, headers=dict(self.headers))
            session = self.headers["Mcp-Session-Id"]
            if message.get("method") == "initialize":
                sessions.add(session := os.urandom(4).hex())
            elif not MODERN and session not in sessions:
                return self.send_error(404 if session else 400)
            self.send_response(200 if "id" in message and "method" in message else 202)
            self.send_header("Content-Type", "text/event-stream")
            if session:
                self.send_header("Mcp-Session-Id", session)
            self.end_headers()
            return serve(message, lambda m: self.wfile.write(b": hi\ndata: %b\n\n" % encode(m)))

        def do_CONNECT(self):
            note({"method": "CONNECT"}, to=self.path, headers=dict(self.headers))
            self.send_error(407)

        def do_DELETE(self):
            note({"method": "DELETE"})
            self.send_response(405)
            self.send_header("Content-Length", "9")
            self.end_headers()
            self.rfile.read(1)  # The body never comes, so the client must hang up.

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer((os.environ.get("ADDRESS", "127.0.0.1"), port), Handler)
    print("listening", flush=True)
    server.serve_forever()


while option("--wait-for") and not os.path.exists(option("--wait-for")):
    time.sleep(0.01)
over_http(int(option("--http"))) if option("--http") else over_stdio()
