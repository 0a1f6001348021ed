"""Ways to ask whether a process is well. Each raises `Miss` with the reason when it is not."""

from __future__ import annotations

import asyncio
import importlib
import os
from collections.abc import Awaitable, Callable

from atenea_supervision import linux, shortage
from atenea_supervision.spawner import Command, Spawner

Probe = Callable[[float], Awaitable[None]]  # Takes its timeout.

_PATIENCE_S = 10.0


class Miss(Exception):
    pass


async def connect(port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """To a loopback port. A program that binds "localhost" may have either address."""
    try:
        return await asyncio.open_connection("127.0.0.1", port)
    except ConnectionRefusedError as refused:
        try:
            return await asyncio.open_connection("::1", port)
        except OSError:
            raise refused from None


async def tcp(port: int, timeout_s: float) -> None:
    try:
        async with asyncio.timeout(timeout_s):
            _, writer = await connect(port)
    except OSError as error:
        raise Miss(f"port {port}: {_cause(error)}") from None
    writer.close()


async def http(url: str, timeout_s: float) -> None:
    """Any status below 400 passes. The URL may hold a secret, so no reason quotes it."""
    aiohttp = await asyncio.to_thread(importlib.import_module, "aiohttp")  # It takes 0.1 s.
    try:
        async with (
            asyncio.timeout(timeout_s),
            aiohttp.request("GET", url, allow_redirects=False) as response,
        ):
            status = response.status
    except (OSError, ValueError, aiohttp.ClientError) as error:
        raise Miss(f"the http probe: {_cause(error)}") from None
    if status >= 400:
        raise Miss(f"the http probe: status {status}")


async def command(spawner: Spawner, probe: Command, timeout_s: float) -> None:
    code, output = await spawner.run(probe, timeout_s)
    if code != 0:
        outcome = "no answer in time" if code is None else linux.describe_exit(code)
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
        raise Miss(": ".join(filter(None, (probe.argv[0], outcome, last_line))))


async def until_it_passes(probe: Probe, on_miss: Callable[[str], None]) -> None:
    import tenacity

    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, Miss) or bool(shortage.of(e))),
        wait=tenacity.wait_exponential(multiplier=0.005, exp_base=1.3, max=0.25),
    ):
        with attempt:
            try:
                await probe(_PATIENCE_S * attempt.retry_state.attempt_number)
            except Miss as miss:
                on_miss(str(miss))
                raise


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError) and error.errno and error.errno > 1:
        return os.strerror(error.errno).lower()
    return type(error).__name__
