"""What a program or its service complained of, as a kind of failure and what to do about it."""

from __future__ import annotations

import re

from atenea_wire.failure import Failure, Kind

_LOGIN = {
    "claude": "run `claude auth login`, or set ANTHROPIC_API_KEY",
    "codex": "run `codex login`, or set the key that its model provider names",
    "opencode": "run `opencode auth login`, or set its provider's key",
}
_STATUS = re.compile(r"\b(?:status:? ([45]\d\d)\b|([45]\d\d) [A-Z][a-z])")
_NO_LOGIN = re.compile(r"not logged in|no_credential|missing environment variable|autherror", re.I)
_NO_QUOTA = re.compile(r"quota|credit balance|usage limit", re.I)
_LIMITED = re.compile(r"rate.?limit|too many requests", re.I)
_NO_MODEL = re.compile(r"model.?not.?found", re.I)
_SAID_MAX_CHARACTERS = 600


class Refusal(Failure):
    def __init__(self, kind: Kind, message: str, *, passing: bool, of_model: bool) -> None:
        """`passing`: waiting may mend it. `of_model`: another model may not meet it."""
        super().__init__(kind, message)
        self.passing = passing
        self.of_model = of_model


def refusal(program: str, said: str, status: int | None = None) -> Refusal:
    """The second line of its message holds the program's own words."""
    if status is None and (found := _STATUS.search(said)):
        status = int(found[1] or found[2])
    kind, passing, of_model = Kind.UNAVAILABLE, False, True
    if _NO_LOGIN.search(said) and status is None:
        text, of_model = f"{program} is not logged in; {_LOGIN[program]}", False
    elif status in (401, 403):
        text = f"the service refused {program}'s credentials ({status}); {_LOGIN[program]}"
        of_model = False
    elif _NO_QUOTA.search(said):
        text = f"the quota of {program}'s account is used up; add credit, or wait for its renewal"
    elif status == 429 or _LIMITED.search(said):
        text, passing = f"{program} is rate limited (429); wait, or run fewer agents at once", True
    elif status == 404 or _NO_MODEL.search(said):
        kind, text = Kind.NOT_FOUND, f"{program} cannot find the model; check its name"
    elif status in (400, 413, 422):
        kind, of_model = Kind.INVALID_INPUT, False
        text = f"the service rejected {program}'s request ({status}); check the model and the task"
    else:
        code = f" ({status})" if status else ""
        text = f"{program} got no answer from its service{code}; check the network, and try again"
        passing = True
    message = f"{text}\n{said.strip()[:_SAID_MAX_CHARACTERS]}".strip()
    return Refusal(kind, message, passing=passing, of_model=of_model)
