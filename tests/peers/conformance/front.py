"""Stands between the conformance suite and the gateway: front.py FD GATEWAY_PORT TOKEN.

The suite has fixed tool names and sends no token. This adds the token, puts `raw.fixture.` before
the names in calls and takes it off those in lists. All else passes as it is.
"""

import contextlib
import json
import socket
import sys

from aiohttp import ClientSession, web

PREFIX = "raw.fixture."
HOP_BY_HOP = ("content-length", "transfer-encoding", "connection")
descriptor, port, token = sys.argv[1:]


def end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in HOP_BY_HOP}


async def relay(request):
    body, headers = await request.read(), end_to_end(request.headers)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        message = json.loads(body)
        if message["method"] == "tools/call" and "." not in message["params"]["name"]:
            message["params"]["name"] = PREFIX + message["params"]["name"]
            body = json.dumps(message)
            for name in (name for name in headers if name.lower() == "mcp-name"):
                headers[name] = PREFIX + headers[name]
    headers["Authorization"] = f"Bearer {token}"
    url = f"http://127.0.0.1:{port}{request.path_qs}"
    async with (
        ClientSession(read_bufsize=1 << 20) as session,
        session.request(request.method, url, data=body, headers=headers) as answer,
    ):
        response = web.StreamResponse(status=answer.status, headers=end_to_end(answer.headers))
        await response.prepare(request)
        async for line in answer.content:
            await response.write(line.replace(f'"{PREFIX}'.encode(), b'"'))
        return response


app = web.Application()
app.router.add_route("*", "/{path:.*}", relay)
listener = socket.socket(fileno=int(descriptor))
web.run_app(app, sock=listener, handler_cancellation=True, shutdown_timeout=0.1, print=None)
