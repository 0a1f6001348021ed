"""What the conformance suite runs as its client: the gateway, with the suite's server behind it.

This is a chat on `atenea mcp` that calls every tool which that server is found to have.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness import Atenea
from mcp_harness import MODERN, Client, backend

PREFIX = "raw.suite."
ARGUMENTS = {"add_numbers": {"a": 2, "b": 3}, "valid_tool": {"region": "north"}}


def accept(requestedSchema, **_):
    fields = requestedSchema["properties"]
    content = {name: field.get("default", True) for name, field in fields.items()}
    return {"action": "accept", "content": content}


def call(chat, name, arguments):
    params = {"name": PREFIX + name, "arguments": arguments}
    result = chat.request("tools/call", params)["result"]
    while result.get("resultType") == "input_required":
        asked = result.get("inputRequests", {})
        again = {"inputResponses": {key: accept(**form["params"]) for key, form in asked.items()}}
        again |= {key: result[key] for key in ("requestState",) if key in result}
        result = chat.request("tools/call", params | again)["result"]
    print(name, json.dumps(result))


def main(url):
    scripted = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls")
    atenea = Atenea(Path(tempfile.mkdtemp(dir=os.environ["HOME"])))
    try:
        atenea.start(backend("suite", url=url, instance="per_chat"))
        chat = Client(atenea, version=MODERN, capabilities={"elicitation": {}})
        names = [name.removeprefix(PREFIX) for name in chat.tools(PREFIX)]
        if os.environ["MCP_CONFORMANCE_SCENARIO"] == "json-schema-ref-no-deref":
            assert names
            return  # Its server lists a tool, but has no tools/call.
        for each in scripted or [{"name": n, "arguments": ARGUMENTS.get(n, {})} for n in names]:
            call(chat, **each)
    finally:
        atenea.clean_up()


main(sys.argv[-1])
