"""The process that holds Dask's client, so that the core need not. Its stdin is a socket.

It exits when it loses the scheduler, and its supervisor starts another.
"""

from __future__ import annotations

import asyncio
import gc
import inspect
import logging
import os
import re
import socket
import sys
from collections import defaultdict
from typing import Any

import msgspec
import uvloop

from atenea.cluster import desk, entry
from atenea.settings.remote import Remote
from atenea_wire import cluster
from atenea_wire.cluster import News, Outcome, Stop, Submit, Tell
from atenea_wire.version import VERSION

_CONNECT_S = 5
_QUEUED_ENOUGH = 8
_GATHER_S = 0.02
_GATHERINGS_MAX = 5
_WATCH_S = 0.5
_PEM_MAX_BYTES = 16 << 20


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
        self._task = entry.install(f"atenea task {VERSION}", inspect.getsource(entry))
        self._unsent: dict[str, Submit] = {}
        self._has_unsent = asyncio.Event()
        self._futures: dict[str, Any] = {}
        self._started: set[str] = set()
        self._spent: list[Any] = []
        self._workers: list[str] | None = None  # Those that answer, while some other does not

    async def greet(self) -> None:
        await self._call("greet")
        await self._tell([("", cluster.READY, b"")])

    async def obey(self, reader: asyncio.StreamReader) -> None:
        while message := await cluster.read_frame(reader, Submit | Stop | Tell):
            if isinstance(message, Submit):
                self._unsent[message.key] = message
                self._has_unsent.set()
            elif isinstance(message, Tell):
                await self._call("tell", key=message.key, data=message.data)
            else:
                await self._stop(message.key)

    async def collect(self) -> None:
        while (news := await self._call("collect")) is not None:
            await self._tell(news)  # Even none, which shows the core that this is not stuck.
        raise OSError("this side was silent for too long")

    async def submit(self) -> None:
        """Many at once cost Dask far less than one by one, so linger while workers have work."""
        while await self._has_unsent.wait():
            for _ in range(_GATHERINGS_MAX):
                queued = len(self._futures) - len(self._started)
                if queued <= max(_QUEUED_ENOUGH, len(self._unsent) // 2):
                    break
                await asyncio.sleep(_GATHER_S)
            self._has_unsent.clear()
            batches = defaultdict(list)
            for step in self._unsent.values():
                batches[tuple(step.resources.items())].append(step)
            self._unsent.clear()
            self._spent.clear()  # Which lets Dask forget those tasks, all at once too.
            for resources, steps in batches.items():
                keys = [step.key for step in steps]
                calls = [(self._id, s.key, s.name, s.grace_s, s.order) for s in steps]
                packed = list(map(msgspec.msgpack.encode, calls))
                futures = self._client.map(
                    self._task,
                    packed,
                    key=keys,
                    resources=dict(resources) or None,
                    workers=self._workers,
                )
                self._futures.update(zip(keys, futures, strict=True))

    async def watch(self) -> None:
        """For the tasks that end without a word to the desk."""
        while True:
            await asyncio.sleep(_WATCH_S)
            self._spent.clear()
            if len(self._futures) > len(self._started):
                await self._avoid_silent_workers()
            for key, future in list(self._futures.items()):
                if (
                    future.status not in ("error", "cancelled", "finished")
                    or key not in self._futures
                ):
                    continue
                error = await future.exception() if future.status == "error" else None
                if error is None or key in self._started or type(error).__name__ == "KilledWorker":
                    await self._stop(key)
                else:
                    outcome = msgspec.msgpack.encode(Outcome(problem=str(error) or repr(error)))
                    await self._tell([(key, cluster.ENDED, outcome)])

    async def _avoid_silent_workers(self) -> None:
        """Dask gives one work until its `worker-ttl`. The core submits again what is taken back."""
        answering = await self._call("answering")  # Dask turns a list into a tuple on the way.
        if (workers := answering and list(answering)) != self._workers:
            self._workers = workers
            await self._call("take_back", keys=list(self._futures.keys() - self._started))

    async def _stop(self, key: str) -> None:
        if self._unsent.pop(key, None):
            await self._tell([(key, cluster.ENDED, b"")])
        elif key in self._futures:
            await self._call("stop", key=key)

    async def _tell(self, news: list[News]) -> None:
        self._writer.write(cluster.frame(news))
        await self._writer.drain()
        for key, kind, _ in news:
            if kind == cluster.STARTED:
                self._started.add(key)
            elif kind == cluster.ENDED:
                self._started.discard(key)
                self._spent.append(self._futures.pop(key, None))

    async def _call(self, handler: str, **arguments: object) -> Any:
        if self._client.status != "running":
            raise OSError("the connection has closed")
        async with asyncio.timeout(cluster.LEASE_S):
            call = getattr(self._client.scheduler, desk.PREFIX + handler)
            return await call(link=self._id, **arguments)


def _check_tls_files(remote: Remote) -> None:
    """OpenSSL would not say which file is wrong, and would wait on stdin for a passphrase."""
    for key, label in (
        ("tls_ca", b"CERTIFICATE"),
        ("tls_cert", b"CERTIFICATE"),
        ("tls_key", b"PRIVATE KEY"),
    ):
        if not (path := getattr(remote, key)):
            continue
        if not os.path.isfile(path):
            raise ValueError(f"{key}: {path} is not a file")
        with open(path, "rb") as file:
            text = file.read(_PEM_MAX_BYTES)
        if label + b"-----" not in text:
            raise ValueError(f"{key}: {path} holds no {label.decode().lower()} in PEM form")
        if key == "tls_key" and re.search(rb"ENCRYPTED PRIVATE|4,ENCRYPTED", text):
            raise ValueError(f"{key}: {path} needs a passphrase; `openssl pkey` takes that off")


async def _serve(remote: Remote) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=0))
    writer.transport.set_write_buffer_limits(0)  # So that what has drained has reached the core.
    try:
        from atenea.providers.helpers import require

        require("cluster", "a remote lane", "distributed")
        import distributed

        _check_tls_files(remote)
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
    gc.freeze()
    link = _Link(client, writer)
    await link.greet()
    work = map(
        asyncio.create_task, (link.obey(reader), link.submit(), link.collect(), link.watch())
    )
    done, _ = await asyncio.wait(list(work), return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


def main() -> None:
    remote = msgspec.json.decode(sys.argv[1], type=Remote)
    try:
        uvloop.new_event_loop().run_until_complete(_serve(remote))
    except Exception as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it does not answer"
        print(f"no connection to {remote.scheduler}: {cause}", file=sys.stderr, flush=True)
    os._exit(1)  # Dask's own way out waits for the scheduler.


if __name__ == "__main__":
    main()
