"""The reports that the shipped agents have in common."""

from __future__ import annotations

from typing import Any

from atenea_wire.agent import Reason, Report, Subject, Verdict
from atenea_wire.failure import Kind


def failed(text: str, result: dict[str, Any], kind: Kind = Kind.INVALID_INPUT) -> Report:
    """A judgement, and it is no."""
    return Report(Verdict.FAILED, result, Reason(kind, text))


def incomplete(text: str, result: dict[str, Any], kind: Kind = Kind.UNAVAILABLE) -> Report:
    """The work stopped short of a judgement."""
    return Report(Verdict.INCOMPLETE, result, Reason(kind, text))


NO_SUBJECT = incomplete("there is no subject: this agent reviews another run's answer", {})


def not_ok(subject: Subject, result: dict[str, Any]) -> Report:
    """The review of an answer that does not itself claim to be ok."""
    why = f": {subject.reason.text}" if subject.reason else ""
    if subject.verdict is Verdict.FAILED:
        return failed(f"{subject.type} reported that it failed{why}", result)
    return incomplete(f"{subject.type} ended {subject.verdict}, with nothing to judge{why}", result)
