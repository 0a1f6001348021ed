"""One question to a model, and what was seen of its answer."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from atenea.catalog.fields import Field
from atenea.models.meter import Meter
from atenea.models.refusals import Refusal
from atenea.models.roles import Transport
from atenea.models.toolbox import Toolbox
from atenea_supervision.node import Node
from atenea_supervision.spawner import Spawner
from atenea_wire.failure import unavailable

_RETRIES_MAX = 5
_FENCE = "```"


class Seen(Struct):
    """Filled in as the turn goes, so that it is there however the turn ends."""

    requested_model: str | None = None
    model: str | None = None
    effort: str | None = None
    thread_id: str | None = None
    turn_id: str | None = None
    notices: list[str] = []
    trouble: Refusal | None = None  # What the program is retrying
    retries: int = 0

    def retrying(self, refusal: Refusal) -> None:
        """Left alone, each program would retry until the timeout and never say why."""
        self.trouble, self.retries = refusal, self.retries + 1
        # One retry is how an expired token gets renewed.
        if self.retries >= (_RETRIES_MAX if refusal.passing else 2):
            raise refusal

    def progressed(self) -> None:
        self.trouble, self.retries = None, 0


class Turn(Struct, frozen=True, kw_only=True):
    transport: Transport
    program: str  # An absolute path
    name: str  # Of the work, for the program's own records
    models: tuple[str, ...]  # The first, then its fallbacks. Empty: the program's default.
    effort: str = ""
    instructions: str
    prompt: str
    fields: Sequence[Field]  # Of the answer
    tools: Toolbox
    thread_id: str | None = None  # To follow up on
    durable: bool = True  # Whether a Codex thread is kept
    timeout_s: float
    environment: Mapping[str, str]
    meter: Meter
    seen: Seen
    place: tuple[Spawner, Node]  # What starts the program, and where `status` shows it


def only_object(text: str, program: str) -> dict[str, Any]:
    """A model's last words, which must be one JSON object, fenced or not."""
    text = text.strip()
    fenced = text.startswith(_FENCE) and text.endswith(_FENCE)
    inner = text.strip("`").removeprefix("json") if fenced else text
    try:
        return msgspec.json.decode(inner, type=dict[str, Any])
    except (ValueError, RecursionError):
        raise unstructured(text, program) from None


def unstructured(text: str, program: str) -> Exception:
    said = f"it said {json.dumps(text[:200])}" if text else "it said nothing"
    return unavailable(
        f"{program} finished without a structured answer ({said}); try again, or use a model "
        "that follows a JSON schema"
    )
