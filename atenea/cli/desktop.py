"""`atenea desktop`: one look, or one action that a person confirms. It imports only pyzmq."""

from __future__ import annotations

import json as codec
import os
from binascii import a2b_base64
from collections.abc import Sequence
from typing import Any

from atenea.cli import asking, thin, work
from atenea.render.text import harmless
from atenea_wire import frames
from atenea_wire.failure import denied, invalid

_LOOKS = ("apps", "inspect", "screenshot")
ACTIONS = (*_LOOKS, "click", "move", "drag", "scroll", "type", "key")


def desktop(
    config: str | None,
    action: str,
    *,
    app: str | None = None,
    inputs: Sequence[str] = (),
    out: str | None = None,
    repo: str | None = None,
    confirm: bool = False,
    json: bool = False,
) -> int:
    if action not in ACTIONS:
        raise invalid(f"ACTION: choose from {', '.join(ACTIONS)}")
    capability, pairs = f"desktop.{action}", list(inputs)
    if out and action != "screenshot":
        raise invalid("--out goes with screenshot")
    effects = _granted_to_clients(capability)
    if confirm or action not in _LOOKS:
        if not os.isatty(0):
            raise denied(f"`atenea desktop {action}` needs a terminal to ask on")
        shown = "".join(f"\n  {pair!r}" for pair in pairs)
        question = f"{capability} on {app or 'the desktop'}{shown}\n"
        question += f"causes: {', '.join(effects)}\nDo it?"
        if work.confirm(harmless(question).encode()) != frames.YES:
            raise denied("it was not confirmed, so nothing was run")
    pairs += [f"application={app}"] if app else []
    fields = {"capability": capability, "set": pairs, "repo": repo, "allow": effects}
    if not out:
        return asking.send(None, "ask", **fields, json=json)
    code, report = _report("ask", **fields, caller=work.caller())
    (step,) = report["steps"]
    if result := step.get("result"):
        try:
            with open(out, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(a2b_base64(result.pop("png_base64")))
        except OSError as error:
            raise invalid(f"--out {out}: {error.strerror}") from None
        lines = [f"saved {out}, {result['width']} by {result['height']}", *step.get("notices", ())]
        lines.append(f"frame_id={result['frame_id']}")
    print(
        codec.dumps(report) if json else harmless("\n".join(lines if result else [step["failure"]]))
    )
    return code


def _granted_to_clients(capability: str) -> list[str]:
    """Its effects. The confirmation comes on top of the clients' grant, and never replaces it."""
    grant = _report("status", names=["chats"])[1]["orchestrator"]["clients"]
    (declared,) = _report("catalog", capability=capability, caller=work.caller())[1]["capabilities"]
    if missing := [effect for effect in declared["effects"] if effect not in grant]:
        from atenea.gateway.grants import how_to_grant

        raise denied(f"{capability} causes {' and '.join(missing)}; {how_to_grant(missing)}")
    return list(declared["effects"])


def _report(op: str, **fields: Any) -> tuple[int, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    with thin.call(op, json=True, **given) as call:
        text = b"".join(payload for kind, payload in call if kind == frames.OUT)
        return call.exit_code or 0, codec.loads(text)
