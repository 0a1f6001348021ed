"""A service and a web site, shut in a network namespace together."""

import contextlib
import json
import socket
import subprocess
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import Atenea, toml
from mcp_harness import Client, said
from outside import Network, pip

# All three are served by the test. The settings call the second one the inside of the network.
PUBLIC, INSIDE, ELSEWHERE = "127.0.0.2", "127.0.0.3", "127.0.0.4"
EVERY_EFFECT = ["process", "external", "device", "write"]
SCRAPLING = "scrapling[fetchers,ai]=={}"
CHALLENGE = "<title>Just a moment...</title><h1>shop</h1><p>Checking your browser.</p>"


def table(name, **keys):
    return f"[{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())


def attaching(runner, **keys):
    grants = {"effects": EVERY_EFFECT, "client_effects": EVERY_EFFECT}
    keys = {"runners": [runner], "client_denied_capabilities": [], **grants, **keys}
    return 'extends = "builtin"\n' + table("orchestrator", **keys)


class Chat(Client):
    def ok(self, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert not answer["result"]["isError"], said(answer)
        self.blocks = answer["result"]["content"]
        self.notes = "\n".join(block.get("text", "") for block in self.blocks[1:])
        return json.loads(said(answer))

    def refused(self, tool, /, **arguments):
        answer = self.call(tool, **arguments)
        assert answer["result"]["isError"], said(answer)
        return said(answer)


class ShutIn(Atenea):
    """Its service runs in `network`. Clients reach it through its socket in the file system."""

    def __init__(self, home, network):
        super().__init__(home)
        self.network, self._before = network, network.enter
        (home / "project/.git").mkdir(parents=True)

    def start(self, *blocks, **options):
        return super().start(*blocks, before=self._before, **options)

    def install_the_web_extra(self):
        """For the service alone. Returns its Python, which sees this checkout and Scrapling."""
        venv, theirs = self.home / "venv", pip(SCRAPLING.format("0.5")).parent
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        ours, added, scrapling = (
            sysconfig.get_path("purelib", vars={"base": base})
            for base in (sys.prefix, venv, theirs)
        )
        with open(f"{added}/both.pth", "w") as file:
            file.write(f"{scrapling}\nimport site; site.addsitedir({ours!r})\n")
        python = venv / "bin/python"
        self._before = [*self.network.enter, "sh", "-c", 'shift; exec "$0" "$@"', python]
        return python

    def chat(self):
        return Chat(self, cwd=self.home / "project")

    def change(self, *blocks):
        self.settings(*blocks)
        self("reload")


@contextlib.contextmanager
def shut_in(home):
    with Network() as network:
        machine = ShutIn(home, network)
        try:
            yield machine
        finally:
            machine.clean_up()


class Site(ThreadingHTTPServer):
    """`pages` maps a path to its HTML, or to (status, headers, body). It counts connections."""

    def __init__(self, network, address, pages=None, tls=None):
        super().__init__((address, 0), _Pages, bind_and_activate=False)
        self.socket.close()
        self.socket = network.socket()
        self.socket.bind((address, 0))
        self.socket.listen(socket.SOMAXCONN)
        self.url = f"http{'s' * bool(tls)}://{address}:{self.socket.getsockname()[1]}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.asked, self.connections = pages or {}, [], 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()


class _Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        assert "Proxy-Authorization" not in self.headers
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path, (404, {}, "no such page"))
        page = page(self) if callable(page) else page
        status, headers, body = (200, {}, page) if isinstance(page, str) else page
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        usual = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(body)}
        for name, value in (usual | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def redirect(url):
    return 302, {"Location": url}, ""
