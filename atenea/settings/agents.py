"""The `[[agent]]` block, and the agent types that ship."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from atenea.catalog.fields import Field, refuse_repeated_fields
from atenea.permissions import Effect, parse_effects
from atenea.settings.decode import Table, refuse_repeats
from atenea.settings.environment import Env, as_table
from atenea.settings.repositories import check_slug
from atenea.settings.values import Duration
from atenea_wire.agent import Level, Limits

SELF = "$atenea"  # As a command: this installation of Atenea.
Pool = Literal["agent", "review"]
# The shipped agents that call a model, each with its role in [model]
ROLES = {
    **dict.fromkeys(("explore", "reader", "semantic-reviewer"), "explore"),
    **{role: role for role in ("plan", "implement", "review", "audit")},
}


class AgentType(Struct, frozen=True, kw_only=True):
    """An agent type as resolved. Plain data, so that a run's record can hold it."""

    name: str
    kind: str
    summary: str
    command: str
    args: tuple[str, ...]
    env: dict[str, str]
    context: tuple[Level, ...]
    effects: tuple[Effect, ...]
    limits: Limits
    pool: Pool
    reads_subject: bool  # True for the whole review pool.
    result: tuple[Field, ...]

    @property
    def shipped(self) -> str | None:
        """The name of the shipped agent that this type runs, if it runs one."""
        match self.command, self.args:
            case "$atenea", ("agent-exec", name) if name in SHIPPED:
                return name
        return None


def limits(max_seconds: float, max_tokens: int) -> Limits:
    # An agent in a typed language may read whole seconds into an integer, which 30.0 would fail.
    seconds = float(max_seconds)
    return Limits(int(seconds) if seconds.is_integer() else seconds, max_tokens)


class AgentBlock(Table, frozen=True):
    name: str
    kind: str
    summary: str
    command: str
    context: tuple[str, ...]
    effects: tuple[str, ...]
    max_duration: Duration
    max_tokens: int
    args: tuple[str, ...] = ()
    env: Env = ()
    pool: str = "agent"
    reads_subject: bool = False
    result: tuple[Field, ...] = ()

    def __post_init__(self) -> None:
        check_slug("name", self.name)
        if self.kind not in ("specialized", "orchestrator"):
            raise ValueError('kind: write "specialized" or "orchestrator"')
        if self.pool not in ("agent", "review"):
            raise ValueError('pool: write "agent" or "review"')
        for key in ("summary", "command"):
            if not getattr(self, key).strip():
                raise ValueError(f"{key}: must not be blank")
        if "\0" in "".join((self.command, *self.args)):
            raise ValueError("the command holds a NUL character")
        for word in self.context or ("",):
            if word not in Level.__members__.values():
                problem = f'unknown level "{word}"; choose' if word else "list at least one"
                raise ValueError(f"context: {problem} from {', '.join(Level)}")
        if not parse_effects(self.effects):
            raise ValueError('effects: list at least one, like ["read"]')
        if self.max_tokens < 1:
            raise ValueError("max_tokens: must be above zero; write 1 if it calls no model")
        if not self.result:
            raise ValueError("declare what it answers, with at least one [[agent.result]]")
        refuse_repeated_fields(self.result)
        as_table(self.env)

    def resolve(self) -> AgentType:
        return AgentType(
            name=self.name,
            kind=self.kind,
            summary=self.summary,
            command=self.command,
            args=self.args,
            env=as_table(self.env),
            context=tuple(level for level in Level if level in self.context),
            effects=parse_effects(self.effects),
            limits=limits(self.max_duration, self.max_tokens),
            pool="review" if self.pool == "review" else "agent",
            reads_subject=self.reads_subject or self.pool == "review",
            result=self.result,
        )


def link(blocks: Sequence[AgentBlock]) -> dict[str, AgentType]:
    """The shipped types, then the declared ones. A block replaces the shipped type of its name."""
    refuse_repeats("agent", (block.name for block in blocks))
    return SHIPPED | {block.name: block.resolve() for block in blocks}


def _ship(
    name: str,
    pool: Pool,
    summary: str,
    *result: Field,
    context: str = "",
    effects: str = "",
    minutes: float = 0.5,
    max_tokens: int = 1,
) -> tuple[str, AgentType]:
    """`context` and `effects` are those beyond the repository and reading."""
    block = AgentBlock(
        name=name,
        kind="specialized",
        summary=summary,
        command=SELF,
        args=("agent-exec", name),
        context=("repository", *context.split()),
        effects=("read", *effects.split()),
        max_duration=Duration(minutes * 60),
        max_tokens=max_tokens,
        pool=pool,
        reads_subject=name == "plan",
        result=result,
    )
    return name, block.resolve()


_OUTCOMES = ("existence_only", "content_checked", "mismatched", "unresolved")
_CITATION = (
    Field("cited_path", "string", True, "The path as the answer wrote it"),
    Field("resolved_path", "string", False, "The file that was opened, relative to the root"),
    Field("line", "int", True),
    Field("quote", "string", False, "The fragment that was compared with the line"),
    Field("outcome", "string", True, enum=_OUTCOMES),
)
_FINDINGS = (
    Field("summary", "string", True, "The answer, citing path:line"),
    Field("findings", "string", True, "The facts behind it, one to a line, each citing path:line"),
)
_WORK = (
    Field("role", "string", True),
    Field("evidence", "string_list", True, "What was changed or checked, each with a path:line"),
    Field("completeness", "float", True),
    Field("stopped_at", "string", True, "Empty when the work is whole"),
)
SHIPPED: dict[str, AgentType] = dict(
    [
        _ship(
            "filereader",
            "agent",
            "Answers with one file's text, size and number of lines",
            Field("path", "string", True, "The path as the task wrote it"),
            Field("content", "string", True, "Empty for a large file or one that is not UTF-8"),
            Field("lines", "int", True),
            Field("bytes", "int", True),
        ),
        _ship(
            "reviewer",
            "review",
            "Compares an answer with the files that it names or cites",
            Field("checked", "int", True, "How many figures or citations were compared"),
            Field("subject", "string", False, "The id of the run that was reviewed"),
            Field("scope", "string", False, "What the review does and does not prove"),
            Field("citation_count", "int"),
            Field("existence_only", "int", False, "Citations of a line that exists"),
            Field("content_checked", "int", False, "Citations whose quote matches the line"),
            Field("unresolved", "int", False, "Citations whose file could not be opened"),
            Field("uncited_fields", "string_list"),
            Field("citations", "record_list", field=_CITATION),
        ),
        _ship(
            "plan-check",
            "review",
            "Says whether the plan in an answer compiles",
            Field("steps", "int", True, "How many steps it compiled to"),
            Field("subject", "string", True, "The id of the run that wrote the plan"),
        ),
        _ship(
            "explore",
            "agent",
            "Has a model search and read the repository to answer a question",
            *_FINDINGS,
            context="history",
            effects="process",  # Which `code.search` causes
            minutes=10,
            max_tokens=200_000,
        ),
        _ship(
            "reader",
            "agent",
            "Has a model answer a question from files that are already known",
            *_FINDINGS,
            context="history",
            minutes=10,
            max_tokens=200_000,
        ),
        _ship(
            "plan",
            "agent",
            "Has a model turn an exploration into a plan file",
            Field("plan", "string", True, "The plan, as TOML"),
            context="workspace",
            minutes=10,
            max_tokens=200_000,
        ),
        _ship(
            "semantic-reviewer",
            "review",
            "Has a model judge whether an answer's conclusions follow from its evidence",
            Field("subject", "string", True, "The id of the run that was reviewed"),
            Field(
                "semantic_verdict",
                "string",
                True,
                enum=("supported", "unsupported", "indeterminate"),
            ),
            Field("confidence", "int", True, "From 0 to 100"),
            Field("scope", "string", True, "What was and was not judged"),
            *(Field(name, "string_list", True) for name in ("claims", "gaps", "evidence")),
            minutes=5,
            max_tokens=100_000,
        ),
        _ship(
            "implement",
            "agent",
            "Has a model change files",
            *_WORK,
            context="workspace history",
            effects="write",
            minutes=10,
            max_tokens=200_000,
        ),
        *(
            _ship(name, "review", does, *_WORK, context="history", minutes=10, max_tokens=100_000)
            for name, does in (
                ("review", "Has a model check a change against its criterion"),
                ("audit", "Has a model check the review of a change"),
            )
        ),
    ]
)
