"""Text that a step types may be a credential, so no receipt holds it."""

from __future__ import annotations

from msgspec import structs

from atenea.commission.records import Receipt, Step
from atenea_wire.failure import invalid

_TYPING = ("desktop.type", "android.type")


def redacted(receipt: Receipt) -> Receipt:
    if not any(step.capability in _TYPING for step in receipt.plan.steps):
        return receipt
    steps = [
        structs.replace(step, payload=step.payload | {"text": "(redacted)"})
        if step.capability in _TYPING
        else step
        for step in receipt.plan.steps
    ]
    return structs.replace(receipt, plan=structs.replace(receipt.plan, steps=steps))


def refuse_redacted(step: Step, verdict: str | None) -> None:
    if step.capability in _TYPING and verdict != "ok":
        raise invalid(f"the text of {step.capability} was not kept; ask again")
