"""The `plan-check` agent: says whether the plan in an answer compiles."""

from __future__ import annotations

import os

import msgspec
from msgspec import Struct, structs

from atenea.agents.verdicts import NO_SUBJECT, failed, incomplete, not_ok
from atenea.confinement import Confinement
from atenea.settings import load
from atenea.settings.agents import ROLES, AgentType
from atenea.settings.decode import located, read_text
from atenea.workflow.compiler import TOLERANCE_USD, compile_plan, usd
from atenea.workflow.plan import parse_plan
from atenea_wire.agent import Report, Subject, Task, Verdict
from atenea_wire.failure import Failure, invalid

TYPES_VARIABLE = "ATENEA_AGENT_TYPES"


class _Known(Struct, frozen=True):
    agents: dict[str, AgentType]
    lanes: dict[str, int]
    grant_max_usd: float


_DECODER = msgspec.json.Decoder(_Known)


def encode_types(settings: load.Settings) -> bytes:
    """The file that ATENEA_AGENT_TYPES names. It holds no user's `args` or `env`."""
    agents = {
        name: structs.replace(each, args=each.args if each.shipped else (), env={})
        for name, each in settings.agents.items()
    }
    return msgspec.json.encode(
        _Known(agents, settings.lanes, settings.file.orchestrator.budget_usd)
    )


def run(task: Task, subject: Subject | None, files: Confinement) -> Report:
    if subject is None:
        return NO_SUBJECT
    result = {"steps": 0, "subject": subject.run_id}
    if subject.verdict is not Verdict.OK:
        return not_ok(subject, result)
    text = subject.result.get("plan")
    if not isinstance(text, str) or not text.strip():
        return failed('the answer holds no plan: its field "plan" must be TOML text', result)
    try:
        known = _known()
    except Failure as failure:
        # This says nothing about the plan, so its author must not be sent back for it.
        return incomplete(f"the agent types cannot be read: {failure.message}", result)
    try:
        graph = compile_plan(
            parse_plan(text, f"from {subject.type}"),
            agents=known.agents,
            lanes=known.lanes,
            processes=(),
            process_families={},
            root=files.root,
            trusted=False,
        )
    except Failure as failure:
        return failed(failure.message, result)
    if graph.budget_usd > known.grant_max_usd + TOLERANCE_USD:
        most = f"{usd(known.grant_max_usd)} (orchestrator.budget_usd)"
        return failed(f"budget_usd: a plan from a model is granted at most {most}", result)
    for step in graph.steps:
        if step.agent and graph.agents[step.agent].shipped in ROLES and not step.share_usd:
            return failed(f'step "{step.id}" calls a model, so it needs a budget_usd', result)
    return Report(Verdict.OK, result | {"steps": len(graph.steps)})


def _known() -> _Known:
    if not (path := os.environ.get(TYPES_VARIABLE)):
        settings = load.load(load.locate(None))
        return _Known(settings.agents, settings.lanes, settings.file.orchestrator.budget_usd)
    with located(f"{TYPES_VARIABLE} {path}"):
        try:
            return _DECODER.decode(read_text(path))
        except msgspec.DecodeError as error:
            raise invalid(str(error)) from None
