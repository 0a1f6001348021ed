"""The `reviewer` agent: holds an answer against the files that it names or cites."""

from __future__ import annotations

import contextlib
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from atenea.agents import citations
from atenea.agents.citations import Outcome
from atenea.agents.filereader import measure
from atenea.agents.verdicts import NO_SUBJECT, failed, incomplete, not_ok
from atenea.confinement import READ_MAX_BYTES, Confinement
from atenea_wire.agent import Reason, Report, Subject, Task, Verdict
from atenea_wire.failure import Failure, Kind, denied

SCOPE = "cited lines and their quotes were checked; what the answer concludes from them was not"
_PROBLEMS_SHOWN = 5


def run(task: Task, subject: Subject | None, files: Confinement) -> Report:
    if subject is None:
        return NO_SUBJECT
    result = {"checked": 0, "subject": subject.run_id}
    if subject.verdict is not Verdict.OK:
        return not_ok(subject, result)
    path = subject.result.get("path")
    if isinstance(path, str) and path.strip():
        return _reread(path, subject.result, task, files, result)
    return _audit(subject.result, files, result)


def _reread(
    path: str, answer: dict[str, Any], task: Task, files: Confinement, result: dict[str, Any]
) -> Report:
    try:
        if task.files and files.resolve(path) not in _resolved(task.files, files):
            raise denied(f"{path} is not among the files that the review was given")
        data = files.read(path)
    except Failure as failure:
        return incomplete(f"the answer cannot be checked: {failure.message}", result)
    _, size, lines = measure(io.BytesIO(data), READ_MAX_BYTES)
    problems = []
    for name, actual in (("bytes", size), ("lines", lines)):
        if (claimed := answer.get(name)) is not None:
            result["checked"] += 1
            if claimed != actual or isinstance(claimed, bool):
                problems.append(f"it says {claimed!r:.40} {name}, and {path} has {actual}")
    if content := answer.get("content"):
        result["checked"] += 1
        if not isinstance(content, str) or content.encode() != data:
            problems.append(f"its content is not that of {path}")
    if problems:
        return failed(f"the answer does not hold: {_listed(problems)}", result)
    if not result["checked"]:
        return incomplete(f"the answer gives no bytes, lines or content for {path}", result)
    return Report(Verdict.OK, result)


def _resolved(paths: Sequence[str], files: Confinement) -> Iterator[str]:
    for path in paths:
        with contextlib.suppress(Failure):
            yield files.resolve(path)


def _audit(answer: dict[str, Any], files: Confinement, result: dict[str, Any]) -> Report:
    audit = citations.audit(answer, files)
    outcomes = Counter(evidence.outcome for evidence in audit.evidence)
    result |= {
        "checked": outcomes[Outcome.EXISTENCE_ONLY] + outcomes[Outcome.CONTENT_CHECKED],
        "scope": SCOPE,
        "citation_count": len(audit.evidence),
        "existence_only": outcomes[Outcome.EXISTENCE_ONLY],
        "content_checked": outcomes[Outcome.CONTENT_CHECKED],
        "unresolved": outcomes[Outcome.UNRESOLVED],
        "uncited_fields": audit.uncited_fields,
        "citations": msgspec.to_builtins(audit.evidence),
    }
    problems = [f'field "{name}" has no citation' for name in audit.uncited_fields]
    if not audit.evidence:
        problems.insert(0, "the answer cites nothing")
    if problems:
        problems.append('cite a place as PATH:N or "Line N of PATH"')
    if problems := audit.mismatched + problems:
        return failed(_listed(problems), result)
    if audit.unresolved:
        return incomplete(f"a citation is unresolved: {_listed(audit.unresolved)}", result)
    return Report(Verdict.OK, result, Reason(Kind.NOT_FOUND, SCOPE))


def _listed(problems: Sequence[str]) -> str:
    more = len(problems) - _PROBLEMS_SHOWN
    return "; ".join(problems[:_PROBLEMS_SHOWN]) + (f"; and {more:,} more" if more > 0 else "")
