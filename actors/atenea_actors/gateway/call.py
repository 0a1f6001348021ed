"""One `tools/call`, from its arrival until its answer and its receipt."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from atenea.gateway.terms import Terms
from atenea.settings.values import format_duration
from atenea.store.receipts import FORMAT, TEXT_MAX_CHARS, Receipt, Verdict, kind_of
from atenea_actors.gateway.replies import SHUTTING_DOWN, Reply
from atenea_actors.gateway.tally import Tally
from atenea_supervision.logs import timestamp
from atenea_wire.failure import Failure, Kind, unavailable
from atenea_wire.mcp import eras, rpc, serving
from atenea_wire.mcp.lines import MESSAGE_MAX_BYTES, TOO_LARGE
from atenea_wire.mcp.serving import Params

if TYPE_CHECKING:
    from atenea_actors.gateway.chat import Chat

_SMALL_BYTES = 4096
_RAW_CODES = {Kind.UNAVAILABLE: "backend_unavailable", Kind.TIMEOUT: "tool_timeout"}
_ADVICE = {
    "permission_denied": "Do not retry. The message says what the user would have to change.",
    "profile_denied": "Do not retry. Use a tool that is listed.",
    "unknown_tool": "List the tools again, and use one of those.",
    "invalid_input": "Correct the arguments, and call again.",
    "backend_unavailable": "It may or may not have run. `atenea status` says what is wrong.",
    "tool_timeout": "It may or may not have run. Ask for less, or try again later.",
}


class Call:
    def __init__(self, chat: Chat, terms: Terms, id: rpc.Id, params: Params, reply: Reply) -> None:
        self.chat = chat
        self.terms = terms
        self.params = params
        self.name = params.name or ""  # The full name, once an alias is resolved
        self.effects: tuple[str, ...] = ("read",)
        self.open = True
        self.sent = False  # Whether it may have run
        self.structured = True  # Whether a failure may have structured content
        self.stop: Callable[[str], object] | None = None  # Ends whatever it is waiting for.
        self.reply: Reply | None = None  # None while a modern client is being asked for input.
        self._kept: tuple[Any, rpc.Error | None] | None = None
        self._tallies = [chat.node.tally]
        self._timer: asyncio.TimerHandle | None = None
        self._deadline_s = math.inf
        self._receipt_id: str | None = None
        self._at_s, self._began_s = time.time(), time.perf_counter()
        chat.node.tally.calls += 1
        chat.node.tally.in_flight += 1
        chat.calls.add(self)
        self.attach(id, reply)

    def attach(self, id: rpc.Id, reply: Reply) -> None:
        """To the request that gets its answer."""
        self.id, self.reply = id, reply
        if self._kept:
            self._deliver(*self._kept)
        elif not reply.on_hang_up(self._hung_up):
            self.chat.by_id[id] = self

    def detach(self) -> Reply | None:
        reply, self.reply = self.reply, None
        if self.chat.by_id.get(self.id) is self:
            del self.chat.by_id[self.id]
        return reply

    def count_in(self, tally: Tally) -> None:
        tally.calls += 1
        tally.in_flight += 1
        self._tallies.append(tally)

    def limit(self, timeout_s: float, whose: str) -> None:
        """From now on, unless an earlier limit ends sooner."""
        if (deadline_s := time.monotonic() + timeout_s) < self._deadline_s:
            if self._timer:
                self._timer.cancel()
            self._deadline_s = deadline_s
            self._timer = self.chat.loop.call_later(timeout_s, self._expire, timeout_s, whose)

    def mark_sent(self) -> None:
        self.sent = True
        if self._receipt_id is None and self.effects != ("read",):
            self._record("open", None, None, None)

    def progress(self, params: dict[str, Any]) -> None:
        token = (self.params.meta or {}).get("progressToken")
        if token and self.reply:
            message = rpc.notification("notifications/progress", params | {"progressToken": token})
            self.reply.tell(message, lossy=True)

    def succeed(self, result: object, is_error: bool) -> None:
        if not self.open:
            return
        if self.reply is None:
            self._close("failed" if is_error else "ok", "tool_failure" if is_error else None)
            self._deliver(result, None)
            return
        message = rpc.result(self.id, result)
        if len(message) > MESSAGE_MAX_BYTES:
            self.fail(unavailable(f"the answer of {self.name} is {TOO_LARGE}"))
        elif len(message) > _SMALL_BYTES and not self.reply.has_room(len(message)):
            self.fail(unavailable("it ran, but this client has left too many answers unread"))
        else:
            self._close("failed" if is_error else "ok", "tool_failure" if is_error else None)
            if reply := self.detach():
                reply.answer(message)

    def fail(self, failure: Failure, code: str | None = None) -> None:
        """With a result that a model can act on."""
        if not self.open:
            return
        raw = self.name.startswith("raw.")
        code = code or (raw and _RAW_CODES.get(failure.kind)) or failure.kind.value
        refused = failure.kind in (Kind.PERMISSION_DENIED, Kind.EXTERNAL_DENIED) or (
            not self.sent and failure.kind in (Kind.INVALID_INPUT, Kind.NOT_FOUND)
        )
        text = str(failure).encode(errors="replace").decode()
        self._close("refused" if refused else "failed", code, text)
        details = {
            "error_code": code,
            "requested_tool": self.params.name,
            "normalized_tool": self.name,
            "fallback_used": code == "unknown_tool",
            "recommendation": _ADVICE.get(code, "Read the message before you call again."),
        }
        listed = self.chat.raw_tool(self.name) if raw else None
        structured = self.structured and not (listed and "outputSchema" in listed.fields)
        result = serving.tool_failure(text, details, structured=structured)
        self._deliver(eras.own_result(result, self.terms.peer.version), None)

    def refuse(self, error: rpc.Error, code: str, *, theirs: bool = False) -> None:
        """With a JSON-RPC error. What a backend says in one stays out of the receipt."""
        if self.open:
            text = f"JSON-RPC error {error.code}" if theirs else error.message
            self._close("failed" if theirs else "refused", code, text)
            self._deliver(None, error)

    def give_up(self, failure: Failure) -> None:
        self._halt(failure.message)
        self.fail(failure)

    def cancel(self, reason: str) -> None:
        if self.open:
            self._halt(reason)
            self._close("canceled", None, reason)
            if reply := self.detach():
                reply.answer(b"")

    def defer_if_unsent(self) -> None:
        if self.reply is None:
            self.cancel("the service stopped")
        elif not self.sent:
            self._halt("the service stopped")
            if self.reply.outlives_core:
                self._close(None)
            else:
                self._close("refused", "unavailable", SHUTTING_DOWN)
            if reply := self.detach():
                reply.defer()

    def _hung_up(self) -> None:
        self.cancel("its client hung up")

    def _expire(self, timeout_s: float, whose: str) -> None:
        late = f"{self.name} gave no answer within {format_duration(timeout_s)}, {whose}"
        self.give_up(Failure(Kind.TIMEOUT, late))

    def _halt(self, reason: str) -> None:
        stop, self.stop = self.stop, None
        if stop:
            stop(reason)

    def _close(self, verdict: Verdict | None, code: str | None = None, text: str = "") -> None:
        chat, self.open, self.stop = self.chat, False, None
        if self._timer:
            self._timer.cancel()
        for tally in self._tallies:
            tally.in_flight -= 1
            tally.errors += code is not None
        if verdict:
            duration_ms = int((time.perf_counter() - self._began_s) * 1e6) / 1000
            summary = text.partition("\n")[0][:TEXT_MAX_CHARS] if text else None
            self._record(verdict, duration_ms, code, summary)
        chat.calls.discard(self)
        if chat.closing:
            chat.node.notify()

    def _record(
        self, verdict: Verdict, duration_ms: float | None, code: str | None, text: str | None
    ) -> None:
        chat, name = self.chat, self.name[:TEXT_MAX_CHARS]
        self._receipt_id = id = self._receipt_id or chat.counter.book.next_id()
        at, client = timestamp(self._at_s), self.terms.peer.name
        head = (FORMAT, id, at, kind_of(name), chat.node.name, name, self.effects)
        chat.counter.record(Receipt(*head, verdict, client, duration_ms, code, text))

    def _deliver(self, result: object, error: rpc.Error | None) -> None:
        if (reply := self.detach()) is None:
            self._kept = result, error
        elif error:
            reply.refuse(self.id, error)
        else:
            reply.answer(rpc.result(self.id, result))
