"""Each capability that a runner serves, and `atenea.command`, as MCP tools."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from atenea.catalog.fields import json_schema
from atenea.catalog.model import Capability
from atenea.commission import plans
from atenea.commission.records import Report
from atenea.commission.run import Commission
from atenea.commission.step import Terms
from atenea.gateway.tools import Answer, Tool, ToolCall, reach, reachable, schema_of
from atenea.permissions import repeatable
from atenea.settings.load import Settings
from atenea_actors.capabilities import reports
from atenea_actors.capabilities.requests import claimed
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_wire.failure import Failure, Kind, invalid, unavailable

_PREFER = "_atenea_prefer"
_PNG = "png_base64"
_ADDED = {
    "repository": "An id from catalog.repositories. Default: the one that you work in.",
    _PREFER: "An implementation or provider to try first.",
}


def tools(context: Context) -> Iterator[Tool]:
    settings = context.settings
    served = {settings.catalog.implementations[name].capability for name in settings.served_by}
    for capability in settings.catalog.capabilities.values():
        inputs = json_schema(capability.input)
        for name in _added(capability):
            inputs["properties"][name] = {"type": "string", "description": _ADDED[name]}
        withheld = None
        if capability.id not in served:
            able = [each.id for each in settings.catalog.implementing(capability.id)]
            remedy = settings.file.orchestrator.how_to_attach(able)
            withheld = unavailable(f"no attached runner serves {capability.id}{remedy}")
        yield Tool(
            name=capability.id,
            description=" ".join(filter(None, (capability.summary, capability.semantics))),
            input_schema=inputs,
            output_schema=json_schema(capability.output),
            handler=partial(_ask, context, capability),
            effects=capability.effects,
            read_only=repeatable(capability.effects),
            withheld=withheld,
        )
    yield Tool(
        name="atenea.command",
        description='Read one of Atenea\'s reports. Begin with name = "help".',
        input_schema=schema_of(reports.Arguments),
        handler=partial(_command, context),
        read_only=True,
    )


def _added(capability: Capability) -> list[str]:
    return [name for name in _ADDED if not capability.input_type(name)]


async def _ask(context: Context, capability: Capability, call: ToolCall) -> Answer:
    settings, chat, payload = context.settings, call.chat, dict(call.arguments)
    added = {name: payload.pop(name, None) for name in _added(capability)}
    for name, value in added.items():
        if not isinstance(value, str | None):
            raise invalid(f'field "{name}" must be a string')
    repository, prefer = reach(settings, chat, added.get("repository")), added[_PREFER] or ""
    receipt = plans.ask(settings, capability.id, repository, payload, prefer)
    terms = Terms(
        settings,
        context.environment,
        lambda: chat.grant & context.settings.file.orchestrator.client_grant,
        chat.id,
        chat.client,
    )
    commission = Commission(runners_of(context).dispatcher, terms, receipt)
    with claimed(context, receipt.id):
        await commission.run()
    report = commission.report()
    (step,) = report.steps
    if step.failure:
        text = "\n".join(filter(None, (step.failure.partition(": ")[2], step.raw)))
        raise Failure(Kind(step.failure_kind or Kind.UNSPECIFIED), text)
    notes = [*(found.note for found in step.discoveries), *step.notices, *report.notices]
    usage = msgspec.json.encode({"atenea_usage": _usage(settings, report, prefer)}).decode()
    result, images = _images_apart(capability, step.result or {})
    return Answer(result, texts=[*notes, usage], images=images)


def _images_apart(
    capability: Capability, result: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """A screenshot is an image block. It stays in the result too only if that was promised."""
    if not isinstance(png := result.get(_PNG), str):
        return result, []
    required = any(field.name == _PNG and field.required for field in capability.output)
    if required or result.get("legacy_base64"):
        return result, [png]
    return {name: value for name, value in result.items() if name != _PNG}, [png]


def _usage(settings: Settings, report: Report, prefer: str) -> dict[str, Any]:
    (step,) = report.steps
    return {
        "run": report.run,
        "provider": settings.catalog.implementations[step.implementation or ""].provider,
        "implementation": step.implementation,
        "capability": step.capability,
        "repository": step.repository,
        "requested_preference": prefer,
        "invoked": not step.cached,
        "verdict": step.verdict,
        "fallback": len(step.attempts) > 1,
        "truncated": step.truncated,
        "exclusions": step.dropped,
    }


async def _command(context: Context, call: ToolCall) -> object:
    arguments, settings = call.parse(reports.Arguments), context.settings
    if arguments.name == "detect":
        call.chat.require("detect", ["process"])  # It starts each declared server.
    roots = {each.root for each in reachable(settings, call.chat).values()}
    viewer = reports.Viewer(partial(reach, settings, call.chat), context.environment, roots)
    return await reports.run(context, viewer, arguments)
