"""The ways back to a client, which each transport provides. None of them ever blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from atenea_wire.mcp import rpc

# What one client may leave unread. Beyond the first it misses progress, and beyond the second
# it gets a failure in place of each large answer.
LOSSY_FROM_BYTES = 4 << 20
UNREAD_MAX_BYTES = 128 << 20
SHUTTING_DOWN = "the service is shutting down"


class Outlet(Protocol):
    """For what belongs to the chat, and to no one request."""

    def tell(self, message: bytes) -> None: ...

    def keep(self, memento: bytes) -> None:
        """Hold this for the next core, if the transport outlives this one."""


class Reply(ABC):
    """For one message of the client's. It ends with one `answer`, `refuse` or `defer`."""

    __slots__ = ()
    outlives_core = False  # Whether what is deferred goes to the next core unasked

    @abstractmethod
    def answer(self, message: bytes) -> None:
        """Empty for a notification, or a request that was cancelled."""

    @abstractmethod
    def tell(self, message: bytes, *, lossy: bool = False) -> None: ...

    @abstractmethod
    def defer(self) -> None:
        """It was not acted on, and may be sent to the next core."""

    def refuse(self, id: rpc.Id | None, error: rpc.Error) -> None:
        self.answer(rpc.error(id, error))

    def on_hang_up(self, cancel: Callable[[], None]) -> bool:
        """Whether the request has a stream of its own, whose end then calls `cancel`."""
        return False

    def has_room(self, size_bytes: int) -> bool:
        return True


class Batch:
    """The answers to a batch go back as one array."""

    def __init__(self, reply: Reply, size: int) -> None:
        self.reply = reply
        self.size_bytes = 0
        self._left = size
        self._answers: list[bytes] = []

    def add(self, answer: bytes) -> None:
        self._left -= 1
        self.size_bytes += len(answer)
        if answer:
            self._answers.append(answer)
        if not self._left:
            self.reply.answer(b"[%b]" % b",".join(self._answers) if self._answers else b"")


class Part(Reply):
    def __init__(self, batch: Batch, item: bytes) -> None:
        self._batch = batch
        self._item = item

    def answer(self, message: bytes) -> None:
        self._batch.add(message)

    def tell(self, message: bytes, *, lossy: bool = False) -> None:
        self._batch.reply.tell(message, lossy=lossy)

    def defer(self) -> None:
        """The rest of its batch may have run, so that cannot be sent again."""
        error = rpc.Error(rpc.INTERNAL_ERROR, SHUTTING_DOWN)
        self.refuse(rpc.peek(rpc.decode_fields(self._item).get("id"), rpc.Id), error)

    def has_room(self, size_bytes: int) -> bool:
        return self._batch.reply.has_room(size_bytes + self._batch.size_bytes)
