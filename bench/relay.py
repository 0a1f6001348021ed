"""The least that a gateway can do with a large answer: the floor for bench/reach.py.

`fetch COMMAND...` passes calls to that server, and returns each result as text and as a value.
`screenshot COMMAND...` returns that command's output as an image. It checks and records nothing.
"""

import base64
import subprocess
import sys

from msgspec import Raw, json

from atenea_wire.mcp.lines import expect_large_messages

expect_large_messages()
kind, *argv = sys.argv[1:]
if kind == "fetch":
    server = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1 << 16)
for line in sys.stdin.buffer:
    if kind == "fetch":
        server.stdin.write(line)
        server.stdin.flush()
        value = json.encode(json.decode(server.stdout.readline())["result"]["structuredContent"])
        block = {"type": "text", "text": value.decode()}
    else:
        png, value = subprocess.run(argv, stdout=subprocess.PIPE).stdout, b"{}"
        block = {"type": "image", "data": base64.b64encode(png).decode()}
    result = {"content": [block], "structuredContent": Raw(value)}
    sys.stdout.buffer.write(json.encode({"result": result}) + b"\n")
    sys.stdout.buffer.flush()
if kind == "fetch":
    server.communicate()
