"""Stands in for Scrapling and for the desktop helper. It writes its calls in ~/far.calls.

As Scrapling, it reads a page through the proxy that it is given. Each line of the page is a match.
"""

import json
import os
import sys
import urllib.error
import urllib.request

INPUTS = {"proxy": {}, "timeout": {}, "solve_cloudflare": {}}
APPS = [("gedit", "Gedit"), ("term", "Term"), ("vault", "KeePassXC")]
SHOT = {"png_base64": "cG5n", "width": 300, "height": 200, "scale": 1, "bytes": 3}


def fetch(tool, url, proxy, css_selector, **_):
    if url.endswith("/die"):
        sys.exit(3)
    if url.endswith("/odd"):
        return {"status": "fine"}
    proxies = {} if url.endswith("/direct") else {"http": proxy}
    if url.endswith("/stranger"):
        proxies = {"http": "http://" + proxy.rpartition("@")[2]}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    opener.addheaders = [("Tool", tool)]
    try:
        page = opener.open(url)
    except urllib.error.HTTPError as error:
        page = error
    text = page.read().decode(errors="replace")
    matches = ["a title", text] if css_selector.endswith("body") else text.splitlines()
    matches = matches[1:] if url.endswith("/untitled") else matches
    return {"status": page.status, "url": page.url, "content": [*matches, ""]}


def call(name, arguments):
    with open(os.path.expanduser("~/far.calls"), "a") as file:
        print(json.dumps([name, arguments]), file=file)
    if "url" in arguments:
        return fetch(name, **arguments)
    apps = [{"pid": 7, "name": app, "bundle_id": id, "frontmost": False} for app, id in APPS]
    nodes = [{"role": "label", "depth": 0}]
    return {"apps": apps, "nodes": nodes, "truncated": "too deep", **SHOT}


for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    body = {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "far", "version": "1"}}
        body = {"result": {"protocolVersion": params["protocolVersion"], **info}}
    elif method == "tools/list":
        schema = {"type": "object", "properties": INPUTS}
        body = {"result": {"tools": [{"name": n, "inputSchema": schema} for n in sys.argv[1:]]}}
    elif method == "tools/call":
        text = json.dumps(call(params["name"], params["arguments"]))
        body = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
