"""The process that holds Dask's client, so that the core need not. Its stdin is a socket.

It exits when it loses the scheduler, and its supervisor starts another.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import socket
import sys
from functools import partial
from typing import Any

import msgspec

from atenea.cluster import desk
from atenea.settings.remote import Remote
from atenea_wire import cluster
from atenea_wire.cluster import News, Outcome, Stop, Submit
from atenea_wire.version import VERSION

_CONNECT_S = 5
# A task is a call of `exec`, since the scheduler unpickles it and need not have Atenea.
_TASK = """
import distributed
try:
    from atenea_wire.version import VERSION
except ImportError:
    VERSION = None
if VERSION != version:
    found = f"has Atenea {VERSION}" if VERSION else "lacks Atenea"
    name = distributed.get_worker().name
    raise RuntimeError(f"worker {name} {found}; install version {version} in its environment")
from atenea.cluster.task import perform
perform(*arguments)
"""


class _Installer:
    """Unpickles as a function that sets the desk up in the scheduler."""

    def __reduce__(self) -> tuple[Any, ...]:
        source = f"{inspect.getsource(desk)}\ninstall(scheduler)"
        call = "lambda dask_scheduler: exec(source, {'scheduler': dask_scheduler})"
        return eval, (call, {"source": source})


class _Link:
    def __init__(self, client: Any, writer: asyncio.StreamWriter) -> None:
        self._client = client
        self._writer = writer
        self._id = client.id
        self._steps: dict[str, tuple[str, Any]] = {}  # Each one's name and future

    async def greet(self) -> None:
        await self._tell([*await self._call("collect"), ("", cluster.READY, b"")])

    async def obey(self, reader: asyncio.StreamReader) -> None:
        while message := await cluster.read_frame(reader, Submit | Stop):
            if isinstance(message, Submit):
                self._submit(message)
            elif step := self._steps.get(message.key):
                await self._call("stop", key=message.key, name=step[0])

    async def collect(self) -> None:
        while True:
            if news := await self._call("collect"):
                await self._tell(news)

    def _submit(self, step: Submit) -> None:
        arguments = (self._id, step.key, step.name, step.grace_s, step.order)
        task = partial(exec, _TASK, {"version": VERSION, "arguments": arguments})
        future = self._client.submit(task, key=step.key, resources=step.resources or None)
        self._steps[step.key] = step.name, future
        future.add_done_callback(partial(self._done, asyncio.get_running_loop()))

    def _done(self, loop: asyncio.AbstractEventLoop, future: Any) -> None:
        if future.status != "finished":  # This runs in a thread of Dask's.
            asyncio.run_coroutine_threadsafe(self._fail(future), loop)

    async def _fail(self, future: Any) -> None:
        if future.key in self._steps and future.status == "error":
            error = await future.exception()
            if type(error).__name__ != "KilledWorker":  # The desk reports a lost worker.
                outcome = msgspec.msgpack.encode(Outcome(problem=str(error) or repr(error)))
                await self._tell([(future.key, cluster.ENDED, outcome)])
                return
        if step := self._steps.get(future.key):
            await self._call("stop", key=future.key, name=step[0])

    async def _tell(self, news: list[News]) -> None:
        self._writer.write(cluster.frame(news))
        await self._writer.drain()
        for key, kind, _ in news:
            if kind == cluster.ENDED:
                self._steps.pop(key, None)

    async def _call(self, handler: str, **arguments: object) -> Any:
        if self._client.status != "running":
            raise OSError("the connection has closed")
        async with asyncio.timeout(cluster.LEASE_S):
            call = getattr(self._client.scheduler, desk.PREFIX + handler)
            return await call(link=self._id, **arguments)


async def _serve(remote: Remote) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=0))
    writer.transport.set_write_buffer_limits(0)  # So that what has drained has reached the core.
    try:
        from atenea.providers.helpers import require

        require("cluster", "a remote lane", "distributed")
        import distributed

        security: Any = distributed.Security(  # type: ignore[no-untyped-call]
            tls_ca_file=remote.tls_ca,
            tls_client_cert=remote.tls_cert,
            tls_client_key=remote.tls_key,
            require_encryption=remote.uses_tls,
        )
        security.get_connection_args("client")
    except Exception as error:
        problem = getattr(error, "message", f"the TLS files of [workflow.remote]: {error}")
        writer.write(cluster.frame([("", cluster.FATAL, problem.encode(errors="replace"))]))
        await writer.drain()
        await reader.read()
        return
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    client: Any = await distributed.Client(  # type: ignore[no-untyped-call]
        remote.scheduler, security=security, timeout=_CONNECT_S, asynchronous=True, name="atenea"
    )
    await client.run_on_scheduler(_Installer())
    link = _Link(client, writer)
    await link.greet()
    work = [asyncio.create_task(link.obey(reader)), asyncio.create_task(link.collect())]
    done, _ = await asyncio.wait(work, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


def main() -> None:
    remote = msgspec.json.decode(sys.argv[1], type=Remote)
    try:
        asyncio.new_event_loop().run_until_complete(_serve(remote))
    except Exception as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it does not answer"
        print(f"no connection to {remote.scheduler}: {cause}", file=sys.stderr, flush=True)
    os._exit(1)  # Dask's own way out waits for the scheduler.


if __name__ == "__main__":
    main()
