"""From what an agent printed to the answer that stands."""

from __future__ import annotations

import codecs
import contextlib
import json
import re
from array import array
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Struct, structs

from atenea.catalog import fields
from atenea.settings.agents import AgentType
from atenea.settings.decode import located
from atenea_supervision.linux import describe_exit
from atenea_wire.agent import OUTPUT_MAX_BYTES, Discovery, Reason, Report, Spent, Verdict
from atenea_wire.failure import Failure, Kind, invalid, unavailable

NOTE_MAX_CHARACTERS = 200
_FIGURE_MAX = 2**53  # Sums of figures must still fit a database column.
_LEADING = b" \t\r\n" + codecs.BOM_UTF8
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_BRACES = bytes(byte for byte in range(256) if byte not in b"{}")
_BRACE_STEPS = bytes.maketrans(b"{}", b"\x01\xff")  # +1 and -1 as signed bytes.


class Answer(Struct, frozen=True):
    report: Report
    died: bool = False  # The agent gave no valid report, so Atenea wrote this one.


def judge(stdout: bytes, agent: AgentType, exit_code: int | None) -> Answer:
    """Apply every rule of the wire.

    `exit_code` is negative for a signal, and None for an agent that was ended after reporting.
    """
    document: dict[str, Any] = {}
    try:
        document = _first_object(stdout)
        if len(stdout) > OUTPUT_MAX_BYTES:
            raise unavailable("its report is followed by too much output")
        report = _checked(_typed(document), agent)
        if not exit_code:
            return Answer(report)
        kind, problem = Kind.UNAVAILABLE, "so its report does not count"
    except Failure as failure:
        kind, problem = failure.kind, failure.message
    if len(stdout) > OUTPUT_MAX_BYTES:
        text = f"{agent.name} printed more than the limit of {OUTPUT_MAX_BYTES >> 20} MiB"
    elif exit_code:
        kind, text = Kind.UNAVAILABLE, f"{agent.name}: {describe_exit(exit_code)}; {problem}"
    else:
        text = f"{agent.name}: {problem}"
    return _dead(kind, text, _valid_spent(document))


def death(kind: Kind, text: str, stdout: bytes = b"") -> Answer:
    """The answer of a run that timed out, was cut or never started.

    A valid `spent` in what it had printed is kept.
    """
    return _dead(kind, text, spent_in(stdout))


def spent_in(stdout: bytes) -> Spent | None:
    try:
        return _valid_spent(_first_object(stdout))
    except Failure:
        return None


def within(share_usd: float | None, answer: Answer) -> Answer:
    """An answer that cost more than its share does not stand."""
    spent = answer.report.spent
    if answer.died or share_usd is None or not spent or (spent.usd or 0) <= share_usd + 1e-9:
        return answer
    text = f"it spent ${spent.usd:.4f} of a ${share_usd:.4f} share, so its answer does not count"
    return _dead(Kind.PERMISSION_DENIED, text, spent)


class ReportScanner:
    """Tells when stdout, fed in chunks, holds a whole first JSON object.

    It only balances braces, reading each byte once; `judge` decides whether that was JSON.
    Output that does not begin with `{` is never complete.
    """

    def __init__(self) -> None:
        self.complete = False
        self._hopeless = False
        self._depth = 0
        self._in_string = False
        self._escape = b""  # A backslash whose partner is in the next chunk.

    def feed(self, chunk: bytes) -> bool:
        if self.complete or self._hopeless:
            return self.complete
        if self._depth == 0:
            chunk = chunk.lstrip(_LEADING)
            if not chunk.startswith(b"{"):
                self._hopeless = bool(chunk)
                return False
            chunk, self._depth = chunk[1:], 1
        chunk = (self._escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.split(b'"')
        outside = b"".join(parts[self._in_string :: 2])
        self._in_string ^= len(parts) % 2 == 0
        steps = array("b", outside.translate(_BRACE_STEPS, _NOT_BRACES))
        self.complete = 0 in accumulate(steps, initial=self._depth)
        self._depth += sum(steps)
        return self.complete


def _valid_spent(document: dict[str, Any]) -> Spent | None:
    with contextlib.suppress(msgspec.ValidationError, Failure):
        return _checked_spent(msgspec.convert(document.get("spent"), Spent))
    return None


def _dead(kind: Kind, text: str, spent: Spent | None) -> Answer:
    return Answer(Report(Verdict.INCOMPLETE, reason=Reason(kind, text), spent=spent), died=True)


def _first_object(stdout: bytes) -> dict[str, Any]:
    data = stdout.lstrip(_LEADING)
    if not data:
        raise unavailable("it wrote no report")
    if not data.startswith(b"{"):
        start = data[:60].decode(errors="replace")
        raise unavailable(
            f"its stdout begins with {start!r}, not a JSON object; diagnostics go to stderr"
        )
    try:
        try:
            return msgspec.json.decode(data, type=dict[str, Any])
        except ValueError:
            # Only the standard decoder stops at the end of the first object. It also lets through
            # NaN and lone surrogates, which no store can hold.
            first, _ = json.JSONDecoder().raw_decode(data.decode(errors="replace"))
            text = json.dumps(first, ensure_ascii=False, allow_nan=False)
            return msgspec.json.decode(_SURROGATE.sub("\ufffd", text), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise unavailable(f"its report is not valid JSON: {error}") from None


def _typed(document: dict[str, Any]) -> Report:
    known = Report.__struct_fields__
    written = {k: v for k, v in document.items() if v is not None or k not in known}
    try:
        report = msgspec.convert(written, Report)
    except msgspec.ValidationError as error:
        raise unavailable(f"its report cannot be read: {str(error)[:300]}") from None
    if report.reason and report.reason.kind is Kind.UNSPECIFIED:
        raise unavailable('its report cannot be read: "unspecified" is not a kind of reason')
    return report


def _checked(report: Report, agent: AgentType) -> Report:
    result: dict[str, Any] = {}
    if any(value is not None for value in report.result.values()):
        with located("result"):
            result = fields.validate(agent.result, report.result)
    ok = report.verdict is Verdict.OK
    if report.reason is None and not (ok and result):
        what = "an ok report with an empty result" if ok else f"the verdict {report.verdict}"
        raise invalid(f"{what} needs a reason")
    if report.reason and not report.reason.text.strip():
        raise invalid("reason: the text is blank")
    if report.completeness is not None:
        if not 0 < report.completeness <= 1:
            raise invalid("completeness: must be above 0 and at most 1")
        if not ok:
            raise invalid("completeness: goes only with the verdict ok")
        if report.partial and not (report.stopped_at or "").strip():
            raise invalid("completeness: below 1 it needs stopped_at")
    if report.spent:
        _checked_spent(report.spent)
    discovered, notices = [], list(report.notices)
    for number, discovery in enumerate(report.discovered, 1):
        note = discovery.note.strip()
        if not note:
            raise invalid(f"discovered: note {number} is blank")
        if len(note) > NOTE_MAX_CHARACTERS:
            notices.append(f"discovery {number} was truncated to {NOTE_MAX_CHARACTERS} characters")
        discovered.append(Discovery(discovery.level, note[:NOTE_MAX_CHARACTERS]))
    return structs.replace(
        report, result=result, discovered=tuple(discovered), notices=tuple(notices)
    )


def _checked_spent(spent: Spent) -> Spent:
    for name, figure in structs.asdict(spent).items():
        if isinstance(figure, int | float) and not 0 <= figure <= _FIGURE_MAX:
            raise invalid(f"spent: {name} is {'negative' if figure < 0 else 'too large'}")
    if (spent.usd is None) == bool((spent.priced_by or "").strip()):
        raise invalid("spent: usd and priced_by come together")
    return spent
