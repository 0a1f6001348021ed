"""Reading a plan file: its size, its keys and their types, its ids, and `each`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from atenea.settings.copies import Families, expand_each
from atenea.settings.decode import Document, Table, convert, located, parse_toml, read_text
from atenea.settings.environment import Env
from atenea.settings.values import Duration
from atenea_wire.failure import invalid

STEPS_MAX = 100_000
PLAN_MAX_BYTES = 64 << 20
ID_MAX_CHARACTERS = 128
_BATCH_STEPS = 1000

# Ids become file names and paths in the tree.
_ID = re.compile(r"[a-z0-9]+(?:[.-][a-z0-9]+)*")
_EACH_VALUE = re.compile(r"(?!.*\.\.)\w[\w.@+-]*", re.ASCII)
# Strings, comments and tables that are the value of a key are matched only to be passed over.
_STEP_MARK = re.compile(
    r"""
      \"\"\"(?>(?:[^"\\]++|\\.|"(?!""))*)"{0,5} | '''(?>(?:[^']++|'(?!''))*)'{0,5}
    | "(?>(?:[^"\\\n]++|\\.)*)"? | '[^'\n]*+'? | \#[^\n]*+ | =[ \t]*+\{
    | (?P<table>\[\[[ \t]*+["']?step["']?[ \t]*+\]\] | \{)
    | each[ \t]*+=[ \t]*+\[(?P<values>[^\]\#]*+)
    """,
    re.VERBOSE | re.DOTALL,
)


class PlanStep(Table, frozen=True, gc=False):
    """A `[[step]]` as written. None is a key that was left out."""

    id: str
    agent: str | None = None
    run: str | tuple[str, ...] | None = None
    objective: str | None = None
    criterion: str | None = None
    files: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    subject: str | None = None
    on: str | None = None
    effects: tuple[str, ...] | None = None
    budget_usd: float = 0.0
    point_id: str | None = None
    point_title: str | None = None
    each: tuple[str, ...] = ()  # Expanded before typing; here so that typos find it.
    env: Env | None = None
    cwd: str | None = None
    lane: str | None = None
    resources: dict[str, Annotated[float, Meta(gt=0, le=1e18)]] = field(default_factory=dict)
    uses: tuple[str, ...] = ()
    timeout: Duration | None = None
    retries: Annotated[int, Meta(ge=0, le=1000)] | None = None
    stop_grace: Duration | None = None


class _Written(Table, frozen=True):
    task: str | None = None
    criterion: str = ""
    budget_usd: float | None = None
    max_duration: Duration | None = None
    max_tokens: Annotated[int, Meta(ge=0, le=2**53)] = 0
    step: tuple[PlanStep, ...] = ()


class PlanFile(Struct, frozen=True, kw_only=True):
    name: str  # What refusals call it.
    task: str
    criterion: str
    budget_usd: float | None
    max_duration_s: float | None
    max_tokens: int  # 0 when left out.
    steps: tuple[PlanStep, ...]  # With `each` expanded.
    families: Families


def read_plan_text(path: str) -> str:
    with located(f"plan {path}"):
        return read_text(path, PLAN_MAX_BYTES)


def parse_plan(text: str, name: str) -> PlanFile:
    """`name` is the file's path or name. Its last part is the default `task`."""
    with located(f"plan {name}"):
        _refuse_too_many(text)
        document = parse_toml(text.removeprefix("\ufeff"))
        _check_blocks(document, placeholders="{{each}}" in text)
        families = expand_each(document, "step", STEPS_MAX, PLAN_MAX_BYTES)
        blocks = document.pop("step", [])
        top = convert(document, _Written)
        return PlanFile(
            name=name,
            task=os.path.basename(name) if top.task is None else top.task,
            criterion=top.criterion,
            budget_usd=top.budget_usd,
            max_duration_s=top.max_duration,
            max_tokens=top.max_tokens,
            steps=tuple(_typed(blocks)),
            families=families,
        )


def _refuse_too_many(text: str) -> None:
    """Count steps without parsing, which would take seconds. The exact count comes later."""
    if sum(map(text.count, ("[[", "{", ","))) <= STEPS_MAX:
        return
    steps = 0
    for mark in _STEP_MARK.finditer(text):
        if mark.lastgroup == "table":
            steps += 1
        elif mark.lastgroup == "values":
            steps += max(0, text.count(",", *mark.span("values")) - 1)
        if steps > STEPS_MAX:
            raise invalid(f"it has more than {STEPS_MAX:,} steps, which is the limit")


def _check_blocks(document: Document, placeholders: bool) -> None:
    """What has to be checked before `each` turns one block into many."""
    blocks = document.get("step", [])
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise invalid("step: begin each step with [[step]], in double brackets")
    _drop_operations(document, "")
    for number, block in enumerate(blocks, 1):
        name = block.get("id")
        if not isinstance(name, str):
            raise invalid(f'step #{number} needs an id, like id = "build"')
        if len(name) > ID_MAX_CHARACTERS or not _ID.fullmatch(name):
            raise invalid(
                f'step "{name[:ID_MAX_CHARACTERS]}": id: use lowercase letters and digits, '
                f"joined by - or ., up to {ID_MAX_CHARACTERS} characters"
            )
        if "operations" in block:
            _drop_operations(block, f'step "{name}": ')
        if isinstance(values := block.get("each"), list):
            _check_each(name, values)
        elif placeholders and values is None and "{{each}}" in repr(block):
            raise invalid(f'step "{name}": {{{{each}}}} is used, but the step has no `each`')


def _drop_operations(table: Document, where: str) -> None:
    if table.pop("operations", []) != []:
        raise invalid(f"{where}operations is not supported: declare `effects` and use a `run` step")


def _check_each(name: str, values: list[Any]) -> None:
    for value in (str(value) for value in values if type(value) in (str, int)):
        if len(name) + len(value) >= ID_MAX_CHARACTERS or not _EACH_VALUE.fullmatch(value):
            raise invalid(
                f'step "{name}": each: {value[:ID_MAX_CHARACTERS]!r} cannot be part of an id; use '
                "letters, digits and _ . @ + -, begin with a letter or digit, leave out '..', "
                f"and keep the id to {ID_MAX_CHARACTERS} characters"
            )


def _typed(blocks: list[Document]) -> Iterator[PlanStep]:
    # Explaining a mistake is slow, so only the batch that holds the first one is explained.
    for start in range(0, len(blocks), _BATCH_STEPS):
        yield from convert({"step": blocks[start : start + _BATCH_STEPS]}, _Written).step
