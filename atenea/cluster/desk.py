"""Runs inside the Dask scheduler, which need not have Atenea: it is sent there as source.

Dask starts a task again when its worker dies, and cannot stop one that runs. So a step asks here
before it starts, and again while it runs, leaving its output for its link to collect. The words
for kinds of news are those of `atenea_wire.cluster`.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import Any

import msgpack  # type: ignore[import-untyped]

PREFIX = "atenea_2_"  # A change to these calls takes a new number, since Ateneas share a scheduler.
_LEASE_S = 10.0
_WAIT_S = 1.0
_LINGER_S = 0.005
_BACKLOG_MAX_BYTES = 4 << 20


class _Link:
    def __init__(self) -> None:
        self.seen_s = time.monotonic()
        self.news: list[tuple[str, str, bytes]] = []
        self.size = 0
        self.posted = asyncio.Event()
        self.next_receipt = asyncio.Event()  # Set once the news above has reached its Atenea
        self.last_receipt = asyncio.Event()
        self.spent: dict[str, float] = {}  # Keys that may never start, or start again; since when
        self.running: dict[str, _Step] = {}

    def post(self, key: str, kind: str, payload: bytes) -> asyncio.Event:
        self.news.append((key, kind, payload))
        self.size += len(payload)
        if kind == "ended" and self.running:  # With others at work, more news will soon join it.
            asyncio.get_running_loop().call_later(_LINGER_S, self.wake)
        else:
            self.wake()
        return self.next_receipt

    def wake(self) -> None:
        if self.news:
            self.posted.set()

    def is_alive(self) -> bool:
        return time.monotonic() - self.seen_s < _LEASE_S


class _Step:
    def __init__(self, key: str, worker: str, grace_s: float) -> None:
        self.key, self.worker, self.grace_s = key, worker, grace_s
        self.seen_s = time.monotonic()
        self.wanted = True
        self.inbox: list[bytes] = []


class Desk:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._links: dict[str, _Link] = {}
        self._steps: dict[str, _Step] = {}  # By name, while a process of it may be alive
        self._tidied_s = 0.0

    def greet(self, link: str) -> None:
        self._links[link] = _Link()

    async def collect(self, link: str) -> list[tuple[str, str, bytes]] | None:
        """Calling it again says that the last news has been passed on. None if it is too late."""
        if (ours := self._links.get(link)) is None or not ours.is_alive():
            return None
        ours.seen_s = time.monotonic()
        ours.last_receipt.set()
        if not ours.posted.is_set():
            await _wait(ours.posted, _WAIT_S)
        if time.monotonic() - self._tidied_s > _WAIT_S:
            self._tidy()
        news, ours.news, ours.size = ours.news, [], 0
        ours.posted.clear()
        ours.last_receipt, ours.next_receipt = ours.next_receipt, asyncio.Event()
        return news

    async def claim(
        self, link: str, key: str, name: str, worker: str, label: str, grace_s: float
    ) -> str:
        """It says "go" once for a key, and only after its Atenea has heard of it."""
        ours = self._links.get(link)
        if not ours or key in ours.spent or key not in self._scheduler.tasks or not ours.is_alive():
            return "no"
        if (earlier := self._steps.get(name)) and not self._is_dead(earlier):
            return "later"
        ours.spent[key] = time.monotonic()
        step = ours.running[key] = self._steps[name] = _Step(key, worker, grace_s)
        if await _wait(ours.post(key, "started", label.encode()), _LEASE_S) and step.wanted:
            step.seen_s = time.monotonic()
            return "go"
        self._steps.pop(name, None)
        return "no"

    async def report(
        self, link: str, key: str, name: str, news: list[tuple[str, bytes]]
    ) -> list[bytes] | None:
        """What the step was told, or None if it is not wanted. Slow while its link is behind."""
        if not (ours := self._pass_on(link, key, name, news)):
            return None
        step = ours.running[key]
        if ours.size > _BACKLOG_MAX_BYTES:
            await _wait(ours.next_receipt, _WAIT_S)
        told, step.inbox = step.inbox, []
        return told if step.wanted and key in self._scheduler.tasks else None

    def end(self, call: bytes, worker: str) -> None:
        """A step's last report. It needs no answer, so it joins the worker's stream to Dask."""
        link, key, name, news, outcome = msgpack.loads(call)
        if ours := self._pass_on(link, key, name, news):
            del ours.running[key]
            ours.post(key, "ended", outcome)
        if (step := self._steps.get(name)) and step.key == key:
            del self._steps[name]

    def _pass_on(
        self, link: str, key: str, name: str, news: list[tuple[str, bytes]]
    ) -> _Link | None:
        """Its link, if that still follows it."""
        ours, step = self._links.get(link), self._steps.get(name)
        if step is None or step.key != key:
            return None
        step.seen_s = time.monotonic()
        if not ours or key not in ours.running or not ours.is_alive():
            return None
        for kind, payload in news:
            ours.post(key, kind, payload)
        return ours

    async def serve(self, calls: bytes) -> list[Any]:
        """A worker's claims and reports. It packs them itself, which costs less than Dask's way."""
        methods: dict[str, Any] = {"claim": self.claim, "report": self.report}
        answers = (methods[name](*arguments) for name, *arguments in msgpack.loads(calls))
        return await asyncio.gather(*answers)

    def tell(self, link: str, key: str, data: bytes) -> None:
        if (ours := self._links.get(link)) and key in ours.running:
            ours.running[key].inbox.append(data)

    def stop(self, link: str, key: str) -> None:
        if (ours := self._links.get(link)) and key in ours.running:
            ours.running[key].wanted = False
        self.take_back(link, [key])

    def take_back(self, link: str, keys: list[str]) -> None:
        """Those that are not running never will."""
        if ours := self._links.get(link):
            for key in set(keys) - ours.running.keys():
                ours.spent[key] = time.monotonic()
                ours.post(key, "ended", b"")

    def answering(self, link: str) -> list[str] | None:
        """The workers that were heard from within the lease, or None if all or none were."""
        from distributed.metrics import time as now

        workers = self._scheduler.workers
        heard = [at for at, worker in workers.items() if now() - worker.last_seen < _LEASE_S]
        return sorted(heard) if 0 < len(heard) < len(workers) else None

    def _is_dead(self, step: _Step) -> bool:
        """Its worker ends it at once if that has left, and otherwise when its lease runs out."""
        lease_s = _LEASE_S if step.worker in self._scheduler.workers else 0
        return time.monotonic() - step.seen_s > lease_s + step.grace_s + 2 * _WAIT_S

    def _tidy(self) -> None:
        self._tidied_s = time.monotonic()
        self._steps = {name: step for name, step in self._steps.items() if not self._is_dead(step)}
        living = {step.key for step in self._steps.values()}
        self._links = {name: link for name, link in self._links.items() if link.is_alive()}
        for link in self._links.values():
            link.spent = {  # A stop may overtake its task on the way here.
                key: since_s
                for key, since_s in link.spent.items()
                if key in self._scheduler.tasks or self._tidied_s - since_s < _LEASE_S
            }
            for key in link.running.keys() - living:
                del link.running[key]
                link.post(key, "ended", b"")


async def _wait(event: asyncio.Event, timeout_s: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


def install(scheduler: Any) -> None:
    desk = Desk(scheduler)
    for name in ("greet", "collect", "serve", "tell", "stop", "take_back", "answering"):
        scheduler.handlers.setdefault(PREFIX + name, getattr(desk, name))
    scheduler.stream_handlers.setdefault(PREFIX + "end", desk.end)
