"""Which models a role is given, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from atenea.settings.agents import ROLES, AgentType
from atenea.settings.decode import located
from atenea.settings.model import Model
from atenea_wire.failure import denied, invalid

Transport = Literal["claude", "codex-server", "codex-exec", "opencode"]
SAMPLES_MIN = 3
SAVING_MIN = 0.15

_CODEX = {
    "explore": ("gpt-5.6-sol", "medium"),
    "plan": ("gpt-5.6-sol", "medium"),
    "implement": ("gpt-5.6-luna", "xhigh"),
    "review": ("gpt-5.6-sol", "medium"),
    "audit": ("gpt-6-astra", "medium"),
}
_AUTO = {
    ("claude", "explore"): ("claude-sonnet-5", "claude-haiku-4-5"),
    ("claude", "plan"): ("claude-opus-5",),
    ("opencode", "plan"): ("anthropic/claude-opus-5", "openai/gpt-5.6-sol", "openai/gpt-5.6-luna"),
    **{("codex", role): (model,) for role, (model, _) in _CODEX.items()},
}


class Route(Struct, frozen=True):
    transport: Transport
    models: tuple[str, ...]  # The first, then its fallbacks
    effort: str


def route(table: Model, role: str, environment: Mapping[str, str]) -> Route:
    """Raises `Failure` for a role that cannot be asked."""
    backend = table.backend or "claude"
    name: str = getattr(table, role)
    if role == "explore" and name in ("", "auto"):
        name = table.research or name
    if not name and backend == "codex" and role not in ("explore", "plan"):
        name = "auto"
    if not name:
        raise invalid(f'the role "{role}" has no model; write {role} = "NAME" under [model]')
    pinned = (backend, role) == ("claude", "plan")
    fallbacks = () if pinned else getattr(table, f"{role}_fallbacks", ())
    first = _AUTO.get((backend, role), ()) if name == "auto" else (name,)
    if not (models := tuple(dict.fromkeys((*first, *fallbacks)))):
        how = f", or list its candidates in {role}_fallbacks" * (role == "explore")
        raise invalid(f'[model] {role}: {backend} has no "auto" for this role; name a model{how}')
    effort = getattr(table, f"{'research' if role == 'explore' else role}_reasoning_effort")
    if backend != "codex":
        return Route(backend, models, effort)
    if not table.codex_native and environment.get("CI", "").lower() in ("", "0", "false"):
        raise denied(
            "with codex_native = false a turn leaves no thread to look at, which is allowed only "
            "when CI is set in the environment; set that, or take the key out of [model]"
        )
    transport: Transport = "codex-server" if table.codex_native else "codex-exec"
    return Route(transport, models, effort or _CODEX[role][1])


def require(agents: Iterable[AgentType], table: Model, environment: Mapping[str, str]) -> None:
    """Refuse work that would stop at one of these, after paying for those before it."""
    for agent in agents:
        if role := ROLES.get(agent.shipped or ""):
            with located(f'agent "{agent.name}"'):
                route(table, role, {**environment, **agent.env})


def rank(
    models: Sequence[str], costs: Mapping[str, Sequence[float]]
) -> tuple[tuple[str, ...], str]:
    """The order to try them in, given what successful steps cost with each; and the reason."""
    import statistics

    primary = models[0]
    medians = {
        name: statistics.median(costs[name])
        for name in models
        if len(costs.get(name, ())) >= SAMPLES_MIN
    }
    chosen, why = primary, "history did not change the choice"
    if primary in medians:
        best = min(medians, key=medians.__getitem__)
        if best != primary and medians[best] <= medians[primary] * (1 - SAVING_MIN) + 1e-12:
            chosen = best
            why = f"history chose {best}, at ${medians[best]:.4f} against ${medians[primary]:.4f}"
    order = (chosen, *(name for name in models if name != chosen))
    return order, f"primary {primary}, fallbacks {', '.join(models[1:])}: {why}"
