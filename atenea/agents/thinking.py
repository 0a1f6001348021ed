"""The agents that call a model: what each is asked, and the report that its answer makes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from atenea.agents.prompts import prompt
from atenea.agents.report import NOTE_MAX_CHARACTERS
from atenea.agents.verdicts import NO_SUBJECT, failed, incomplete, not_ok
from atenea.catalog.fields import Field, validate
from atenea.settings.agents import ROLES, SHIPPED, AgentType
from atenea_wire.agent import Assignment, Discovery, Level, Report, Verdict
from atenea_wire.failure import Failure, Kind, invalid

_SEMANTIC = "semantic-reviewer"
_JUDGES = ("review", "audit", _SEMANTIC)
_GIVES_VERDICT = ("implement", "review", "audit")
_CUT_COMPLETENESS_MAX = 0.99
_DISCOVERIES_MAX = 3
_SENTENCES_READ = 100
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_COVERAGE = (
    Field("completeness", "float", True, "How much of the task this covers: above 0, at most 1"),
    Field("stopped_at", "string", False, "What was left, if completeness is below 1"),
)
_VERDICT = (
    Field("verdict", "string", True, enum=("ok", "failed", "incomplete")),
    Field("reason", "string", False, "Why, unless the verdict is ok"),
)


class Thinker:
    def __init__(self, agent: AgentType, work: Assignment) -> None:
        assert agent.shipped is not None
        self.name = agent.shipped
        self._agent = agent
        self.work = work
        # Atenea knows these better than the model does.
        self._known = {"role": self.name} if self.name in _GIVES_VERDICT else {}
        if self.name == _SEMANTIC and work.subject:
            self._known["subject"] = work.subject.run_id

    @property
    def reads_files(self) -> bool:
        return self.name not in ("plan", _SEMANTIC)

    @property
    def instructions(self) -> str:
        return prompt("unattended", self.name, *["completeness"] * (self.name != _SEMANTIC))

    @property
    def fields(self) -> list[Field]:
        """The type's own result, which a repository may have reshaped, and what a report needs."""
        needed = SHIPPED[_SEMANTIC].result if self.name == _SEMANTIC else _COVERAGE
        needed += _VERDICT * (self.name in _GIVES_VERDICT)
        by_name = {field.name: field for field in (*self._agent.result, *needed)}
        return [field for name, field in by_name.items() if name not in self._known]

    def without_asking(self, share_usd: float) -> Report | None:
        """The report, if it is plain before anything is spent."""
        subject = self.work.subject
        if self.name in (*_JUDGES, "plan"):
            if subject is None:
                return NO_SUBJECT if self.name != "plan" else incomplete(_NOTHING_TO_PLAN, {})
            if subject.verdict is not Verdict.OK:
                if self.name in ("review", "audit"):
                    return not_ok(subject, {})
                return incomplete(
                    f"{subject.type} ended {subject.verdict}, so there is no answer to work from",
                    {},
                )
        if share_usd <= 0:
            # A review that failed would send the work back, to be paid for again.
            verdict = incomplete if self.name in _JUDGES else failed
            text = f"{self._agent.name} calls a model, and its share is 0; give it a budget_usd"
            return verdict(text, {}, Kind.PERMISSION_DENIED)
        return None

    def question(self, agents: Mapping[str, AgentType], grant_usd: float) -> str:
        work, context = self.work, self.work.context
        asked: dict[str, Any] = msgspec.to_builtins(work.task)
        asked |= {"subject": work.subject, "rejected": work.rejected}
        if context.history:
            asked["history"] = [note for run in context.history.runs for note in run.discovered]
        if self.name == "plan":
            costs = context.workspace and context.workspace.costs
            asked |= {"grant_usd": grant_usd, "costs": costs or "never measured"}
            asked["agent_types"] = list(map(_offered, agents.values()))
        given = {key: value for key, value in asked.items() if value not in (None, [])}
        return f"Your task:\n{msgspec.json.encode(given).decode()}"

    def report(self, answer: dict[str, Any], cut_reading: bool) -> Report:
        """Raises `Failure` for an answer outside its fields."""
        if self.name != _SEMANTIC and answer.get("completeness") is None:
            return failed("the model did not state its completeness", {})
        try:
            said = validate(self.fields, answer) | self._known
        except Failure as failure:
            raise invalid(f"the model's answer does not fit: {failure.message}") from None
        if self.name == _SEMANTIC:
            return _judgement(said, self._result(said))
        said["stopped_at"] = said.get("stopped_at", "").strip()
        if cut_reading and said["completeness"] == 1:
            said["completeness"] = _CUT_COMPLETENESS_MAX
        if cut_reading and not said["stopped_at"]:
            said["stopped_at"] = "its reading allowance was used"
        result = self._result(said)
        if self.name in _GIVES_VERDICT and said["verdict"] != "ok":
            verdict = failed if said["verdict"] == "failed" else incomplete
            return verdict(said.get("reason", "").strip() or "the model gave no reason", result)
        if problem := self._shortfall(said):
            return failed(problem, result)
        report = Report(Verdict.OK, result, discovered=_discoveries(said.get("findings")))
        if said["completeness"] == 1:
            return report
        return replace(report, completeness=said["completeness"], stopped_at=said["stopped_at"])

    def _result(self, said: dict[str, Any]) -> dict[str, Any]:
        return {field.name: said[field.name] for field in self._agent.result if field.name in said}

    def _shortfall(self, said: dict[str, Any]) -> str | None:
        if not 0 < said["completeness"] <= 1:
            return f"the model's completeness is {said['completeness']}, not above 0 and at most 1"
        if said["completeness"] < 1 and not said["stopped_at"]:
            return "the model's answer is partial, and does not say where it stopped"
        for field in self._agent.result:
            value = said.get(field.name)
            blank = not value.strip() if isinstance(value, str) else value == []
            if blank and field.required and field.name != "stopped_at":
                return f'the model left "{field.name}" blank'
        return None


_NOTHING_TO_PLAN = "there is no subject: give this step an exploration to plan from"


def _offered(agent: AgentType) -> dict[str, Any]:
    offer = {key: getattr(agent, key) for key in ("name", "summary", "effects", "pool")}
    paid = agent.shipped in ROLES if agent.shipped else agent.limits.max_tokens > 1
    return offer | {"reads_subject": agent.reads_subject, "costs_money": paid}


def _judgement(said: dict[str, Any], result: dict[str, Any]) -> Report:
    if not 0 <= said["confidence"] <= 100 or not said["scope"].strip():
        return incomplete("the model's judgement has no scope, or no confidence from 0 to 100", {})
    if said["semantic_verdict"] == "supported":
        return Report(Verdict.OK, result)
    gaps = "; ".join(said["gaps"]) or said["scope"]
    if said["semantic_verdict"] == "unsupported":
        return failed(f"the conclusion does not follow from its evidence: {gaps}", result)
    return incomplete(f"the model could not tell: {gaps}", result)


def _discoveries(findings: object) -> tuple[Discovery, ...]:
    """A sentence that would have to be cut is passed over, since half of one may mislead."""
    text = findings if isinstance(findings, str) else ""
    sentences = _SENTENCE_END.split(text, _SENTENCES_READ)[:_SENTENCES_READ]
    notes = [
        note for each in sentences if 0 < len(note := each.strip("-* \t")) <= NOTE_MAX_CHARACTERS
    ]
    return tuple(Discovery(Level.REPOSITORY, note) for note in notes[:_DISCOVERIES_MAX])
