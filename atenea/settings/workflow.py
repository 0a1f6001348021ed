"""The `[workflow]` table, and the keys near it that this core refuses by name."""

from __future__ import annotations

import os
from typing import Annotated, Any

from msgspec import Meta, field

from atenea.settings.decode import Document, Table
from atenea.settings.remote import Remote
from atenea.settings.repositories import check_slug
from atenea.settings.values import Delay
from atenea_wire.failure import invalid

_PROFILE = "workflow-v1"
_PARALLEL = 4
_Ceiling = Annotated[int, Meta(ge=0, le=100)]
_INSTEAD = {
    "profile": "every run follows [workflow] and its own plan",
    "max_retries": "a refused review is corrected once, and a `run` step takes `retries`",
    "max_duration": "write max_duration in the plan",
}


class Workflow(Table, frozen=True):
    max_parallel_agent: _Ceiling = _PARALLEL
    max_parallel_review: _Ceiling = _PARALLEL
    # Typed below, where the message can name the lane.
    lanes: dict[str, Any] = field(default_factory=dict)
    remote: Remote | None = None

    def __post_init__(self) -> None:
        for name, width in self.lanes.items():
            check_slug(f'lanes: "{name}"', name)
            if name in ("agent", "review"):
                raise ValueError(f"lanes.{name}: size this lane with max_parallel_{name}")
            if type(width) is not int or width < 0:
                raise ValueError(f"lanes.{name}: write how many steps run at once, or 0 for any")
        for name in self.remote.lanes if self.remote else ():
            if name not in self.ceilings():
                raise ValueError(f'remote.lanes: "{name}" is not declared in [workflow.lanes]')

    def ceilings(self) -> dict[str, int]:
        """How many steps each lane runs at once. 0 is no ceiling."""
        return {
            "agent": self.max_parallel_agent,
            "review": self.max_parallel_review,
            "run": max(_PARALLEL, os.cpu_count() or 0),
            **self.lanes,
        }


def drop_unsupported(document: Document) -> None:
    """Remove the keys that have no effect here. Refuse each that says more than its default."""
    knowledge = document.pop("knowledge", {})
    if not _restates(knowledge, {"enabled": False, "path": "", "workflow_path": ""}):
        raise invalid("[knowledge] is not supported: there is no knowledge store; remove the table")
    workflow = document.get("workflow")
    workflow = workflow if isinstance(workflow, dict) else {}
    for key, instead in _INSTEAD.items():
        if key in workflow:
            value = workflow.pop(key)
            if not (value == _PROFILE if key == "profile" else _is_zero(value)):
                raise invalid(f"workflow.{key} is not supported: {instead}")
    defaults = {"name": _PROFILE, "version": _PROFILE}
    defaults |= {
        key: workflow.get(key, _PARALLEL) for key in ("max_parallel_agent", "max_parallel_review")
    }
    unset = dict.fromkeys(("max_budget_usd", "max_duration", "max_retries"), 0)
    profiles = document.pop("workflow_profile", [])
    if not isinstance(profiles, list) or not all(_restates(p, defaults | unset) for p in profiles):
        raise invalid(f"[[workflow_profile]] is not supported: {_INSTEAD['profile']}")


def _restates(table: object, defaults: Document) -> bool:
    return isinstance(table, dict) and all(
        key in defaults and (value == defaults[key] or _is_zero(value))
        for key, value in table.items()
    )


def _is_zero(value: object) -> bool:
    try:
        return value in (0, "") or not Delay.parse(value)
    except ValueError:
        return False
