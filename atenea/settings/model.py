"""The `[model]` table."""

from __future__ import annotations

from typing import Literal

from atenea.settings.decode import Table
from atenea.settings.values import Duration

Effort = Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]


class Model(Table, frozen=True):
    backend: Literal["", "claude", "codex", "opencode"] = "claude"
    binary: str = ""  # "": the backend's own name.
    timeout: Duration = Duration(180)
    explore: str = ""
    plan: str = ""
    explore_fallbacks: tuple[str, ...] = ()
    plan_fallbacks: tuple[str, ...] = ()
    research: str = ""
    implement: str = ""
    review: str = ""
    audit: str = ""
    research_reasoning_effort: Effort = ""
    plan_reasoning_effort: Effort = ""
    implement_reasoning_effort: Effort = ""
    review_reasoning_effort: Effort = ""
    audit_reasoning_effort: Effort = ""
    codex_native: bool = True

    def __post_init__(self) -> None:
        for role in ("explore", "plan"):
            fallbacks = getattr(self, f"{role}_fallbacks")
            if len({name.strip() for name in fallbacks} - {"", getattr(self, role)}) < len(
                fallbacks
            ):
                raise ValueError(f"{role}_fallbacks: a name is blank, repeated or the primary")
