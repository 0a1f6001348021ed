"""The `[model]` table."""

from __future__ import annotations

import re
from typing import Literal

from atenea.settings.decode import Table
from atenea.settings.values import Duration

Effort = Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"]
_NAME = re.compile(r"[^-\s,\0][^\s,\0]*")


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
            if "auto" in fallbacks:
                raise ValueError(f'{role}_fallbacks: "auto" is not a model; write {role} = "auto"')
        for key in self.__struct_fields__:
            value = getattr(self, key)
            if key.endswith("_effort"):
                if self.backend in ("", "claude") and value in ("none", "minimal", "ultra"):
                    raise ValueError(f"{key}: claude takes low, medium, high, xhigh or max")
            elif key not in ("backend", "binary", "timeout", "codex_native"):
                for name in value if isinstance(value, tuple) else filter(None, [value]):
                    self._check_name(key, name)

    def _check_name(self, key: str, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{key}: {name!r} is not the name of a model")
        if name != "auto" and name.lower().strip(".") == "auto":
            raise ValueError(f'{key}: write "auto", not "{name}"')
        if self.backend == "opencode" and name != "auto" and "/" not in name:
            raise ValueError(f'{key}: opencode names a model as "provider/model", not "{name}"')
