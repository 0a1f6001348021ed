"""The programs behind the `android` runner: adb, its server, and scrcpy."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Mapping

from msgspec import Struct

from atenea.providers.contract import Host, Question, Ran, find_program
from atenea_supervision.child import Child
from atenea_supervision.spawner import Command, Unfit
from atenea_wire.failure import Failure, Kind, not_found, unavailable

_STARTED_A_SERVER = b"daemon not running"
_SERVER_PORT = 5037
_SETTLE_S = 0.5  # scrcpy says nothing when it works, and fails at once when it does not.
_DEVICE = re.compile(r"(\S+)\s+(no permissions|\S+)(.*)")


def of_one_device(reason: str) -> Failure:
    """It says nothing about adb or the other devices, so it must not mark the provider down."""
    return Failure(Kind.UNSPECIFIED, reason)


class Device(Struct):
    state: str
    facts: dict[str, str]

    @property
    def connection(self) -> str:
        """adb gives each connection a new number."""
        return self.facts.get("transport_id", "")


class Programs:
    """Those that outlast a call are ended by `close`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._server: Child | None = None
        self._starting = asyncio.Lock()
        self._mirrors: dict[str, Child] = {}

    async def devices(self, question: Question) -> dict[str, Device]:
        ran = await self._adb(question, "devices", "-l")
        if _STARTED_A_SERVER in ran.out + ran.err.encode():
            await self._keep_server(question)
            ran = await self._adb(question, "devices", "-l")
        _, found, rows = ran.out.decode(errors="replace").partition("List of devices attached")
        if not found:
            raise unavailable("`adb devices -l` printed no list of devices")
        matches = (_DEVICE.match(row) for row in rows.splitlines() if not row.startswith("*"))
        return {m[1]: Device(m[2], dict(re.findall(r"(\w+):(\S+)", m[3]))) for m in matches if m}

    async def on_device(self, question: Question, *words: str) -> Ran:
        return await self._adb(question, "-s", question.payload["serial"], *words)

    async def _adb(self, question: Question, *words: str) -> Ran:
        ran = await self._host.run(
            Command([_find(question, "adb"), *words], "/", question.environment)
        )
        if self._server and self._server.exit_code is None:
            self._host.place()[1].child = self._server  # For `status`, between calls
        failure = of_one_device if words[0] == "-s" else unavailable
        if ran.code is None:
            raise failure("adb wrote more than Atenea reads")
        if ran.code:
            said = ran.err or ran.out[-500:].decode(errors="replace").strip()
            left = re.search(r"device ('.*' not found|offline|unauthorized)", said)
            reason = f"adb failed with status {ran.code}: {said}"
            raise not_found(reason) if left else failure(reason)
        return ran

    async def _keep_server(self, question: Question) -> None:
        """The server that a call starts ends with that call, and every connection with it."""
        async with self._starting:
            if self._server and self._server.exit_code is None:
                return
            if self._server:
                await self._server.end_regardless()
            env = question.environment
            self._server, _ = self._spawn([_find(question, "adb"), "server", "nodaemon"], env)
            port = env.get("ANDROID_ADB_SERVER_PORT", "")
            for _ in range(250):  # It offers no sign of being ready but its port.
                with contextlib.suppress(OSError, OverflowError):
                    address = "127.0.0.1", int(port) if port.isdecimal() else _SERVER_PORT
                    (await asyncio.open_connection(*address))[1].close()
                    return
                if await self._server.wait(0.02):
                    return

    async def mirror(self, question: Question, serial: str) -> tuple[int, bool]:
        """Its pid, and whether it ran already."""
        if (child := self._mirrors.get(serial)) and child.exit_code is None:
            return child.pid, True
        await self.unmirror(serial)
        argv = [_find(question, "scrcpy"), "-s", serial, "--no-audio", "--window-title"]
        env = {**question.environment, "ADB": _find(question, "adb")}
        child, said = self._spawn([*argv, f"Atenea {serial}"], env)
        self._mirrors[serial] = child
        if await child.wait(_SETTLE_S):
            await self.unmirror(serial)
            reason = said.decode(errors="replace").strip()
            raise unavailable(f"scrcpy ended with status {child.exit_code}\n{reason}".strip())
        return child.pid, False

    def mirrors(self, serial: str) -> bool:
        return serial in self._mirrors

    async def unmirror(self, serial: str) -> bool:
        """Whether one was running."""
        if not (child := self._mirrors.pop(serial, None)):
            return False
        running = child.exit_code is None
        await child.end_regardless()
        return running

    async def close(self) -> None:
        await asyncio.gather(*map(self.unmirror, list(self._mirrors)))
        if self._server:
            self._host.place()[1].child = None
            await self._server.end_regardless()

    def _spawn(self, argv: list[str], env: Mapping[str, str]) -> tuple[Child, bytearray]:
        """With the end of its output, as that comes."""
        said = bytearray()

        def keep(data: bytes) -> None:
            said.extend(data)
            del said[:-2000]

        try:
            return self._host.place()[0].spawn(Command(argv, "/", env), keep), said
        except (Unfit, OSError) as error:
            raise unavailable(str(error)) from None


def _find(question: Question, program: str) -> str:
    name = getattr(question.settings.file.orchestrator.android, f"{program}_binary")
    if path := find_program(name, question.environment):
        return path
    raise unavailable(
        f'"{name}" was not found; install {program}, or write its path as {program}_binary under '
        "[orchestrator.android]"
    )
