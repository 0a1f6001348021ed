"""Runs on the official SDK: sdk_client.py MODE [URL TOKEN]. Prints what it saw, as JSON."""

import json
import os
import sys

import anyio
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import BearerAuth


async def main(mode, url=None, token=None):
    seen = {"progress": []}
    changed = anyio.Event()

    async def on_progress(progress, total, message):
        seen["progress"].append(progress)

    async def on_elicitation(context, params):
        return types.ElicitResult(action="accept", content={"name": "typed by the client"})

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async def call(name, arguments=None, **options):
        result = await client.call_tool(name, arguments, **options)
        seen[name] = result.model_dump(mode="json", by_alias=True, exclude_none=True)

    server = url or StdioServerParameters(command="atenea", args=["mcp"], env=dict(os.environ))
    options = {"elicitation_callback": on_elicitation, "message_handler": on_message}
    async with Client(server, mode=mode, auth=token and BearerAuth(token), **options) as client:
        seen["version"] = client.protocol_version
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        await call("raw.time.get_current_time", {"timezone": "Asia/Tokyo"})
        await call("raw.everything.get-structured-content", {"location": "Chicago"})
        await call("raw.everything.get-tiny-image")
        slowly = {"duration": 0.3, "steps": 3}
        await call(
            "raw.everything.trigger-long-running-operation", slowly, progress_callback=on_progress
        )
        await call("raw.everything.get-env")
        await call("raw.fixture.test_streaming_elicitation")
        await call("catalog.repositories")
        try:
            await call("raw.time.absent")
        except MCPError as error:
            seen["unknown"] = error.code
        if mode == "legacy":
            await call("raw.fixture.test_trigger_tool_change")
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                await call("raw.fixture.test_trigger_tool_change")
                await anext(aiter(changes))
        seen["tools_later"] = [tool.name for tool in (await client.list_tools()).tools]
    print(json.dumps(seen))


anyio.run(main, *sys.argv[1:])
