"""Atenea with tools planted among its own: atenea_with_tools.py python -m atenea ARGS..."""

import asyncio
import sys
from functools import partial

from msgspec import Struct

from atenea.cli.main import main
from atenea.gateway.tools import Tool, reach, schema_of
from atenea_actors.gateway import own
from atenea_actors.gateway.backends import backend


class Onward(Struct):
    server: str
    tool: str
    timeout_s: float = 30


async def onward(context, call):
    wanted = call.parse(Onward)
    node = backend(context, wanted.server)
    call.progress(len(await node.tool_names()), None, None)
    return await node.call(wanted.tool, {}, wanted.timeout_s)


async def root(context, call):
    return {"root": reach(context.settings, call.chat, call.arguments.get("repository")).root}


async def bug(context, call):
    raise KeyError("planted")


async def crash(context, call):
    context.find(f"chats/{call.chat.id}").chat.finish(KeyError("planted"))
    await asyncio.Future()


def tools(context):
    for handler in (onward, root, bug, crash):
        yield Tool(
            name=f"planted.{handler.__name__}",
            description="For a test.",
            input_schema=schema_of(Onward),
            handler=partial(handler, context),
        )


own.MODULES = (__name__,)
sys.argv = sys.argv[3:]
main()
