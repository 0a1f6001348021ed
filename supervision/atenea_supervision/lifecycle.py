"""The one lifecycle of every supervised process, as a pure function.

`step` takes a `Life` and an event and returns the next `Life` and the effects to carry out.
It reads no clock and touches no process. Each phase has at most one deadline, which is part of
the state: the caller keeps a timer on `Life.deadline_s` and sends `Expired` when it fires.
"""

from __future__ import annotations

from enum import Enum, StrEnum, auto

from msgspec import Struct
from msgspec.structs import replace

BACKOFF_FIRST_S = 2.0
BACKOFF_MAX_S = 60.0


class Phase(StrEnum):
    STOPPED = "stopped"
    STARTING = "starting"
    READY = "ready"
    STOPPING = "stopping"
    RESTARTING = "restarting"
    DOWN = "down"


class Mode(StrEnum):
    PERSISTENT = "persistent"
    ON_DEMAND = "on_demand"
    ONCE = "once"


class Order(StrEnum):
    """An operator's last word, which outranks the mode."""

    NONE = "none"
    UP = "up"
    HALT = "halt"


class Policy(Struct, frozen=True):
    mode: Mode = Mode.PERSISTENT
    restart_limit: int = 2
    restart_delay_s: float | None = None  # None: the first retry is immediate.
    stable_after_s: float = 30.0
    ready_timeout_s: float | None = 60.0
    idle_timeout_s: float | None = 300.0
    revive_after_s: float | None = None

    def delay_s(self, failures: int) -> float:
        """The wait before the retry that follows this many failures in a row."""
        first, doublings = self.restart_delay_s, failures - 1
        if first is None:
            if failures == 1:
                return 0.0
            first, doublings = BACKOFF_FIRST_S, failures - 2
        return min(first * 2.0 ** min(doublings, 64), max(first, BACKOFF_MAX_S))


class Life(Struct, frozen=True):
    phase: Phase = Phase.STOPPED
    reason: str | None = None
    deadline_s: float | None = None
    order: Order = Order.NONE
    leased: bool = False
    blocked: bool = False  # Something that it needs is not ready.
    closing: bool = False
    awake: bool = False  # On demand: called for, and not yet idled out.
    failed: bool = False  # The stop in progress, or the last one, was a failure.
    fatal: bool = False  # ...of a kind that retrying cannot mend.
    failures: int = 0  # In a row; compared with the restart limit.
    failures_total: int = 0
    spawned_at_s: float | None = None  # While `ready_timeout_s` runs
    ready_at_s: float | None = None
    idle_from_s: float | None = None


class Event(Struct, frozen=True):
    pass


class Start(Event, frozen=True):
    """An operator's: forgives past failures, and keeps it from idling out."""


class Stop(Event, frozen=True):
    """An operator's: holds until `Start` or `Restart`."""


class Restart(Event, frozen=True):
    """An operator's: brings up a new process from any phase."""


class Recycle(Event, frozen=True):
    """Replace the process if there is one, and forgive past failures. A `Stop` still holds."""

    reason: str


class Retune(Event, frozen=True):
    """The policy changed. Forgives past failures, and leaves a running process alone."""


class Close(Event, frozen=True):
    """Stop for good."""


class Leased(Event, frozen=True):
    in_use: bool


class Needs(Event, frozen=True):
    met: bool


class Spawned(Event, frozen=True):
    pass


class Ready(Event, frozen=True):
    pass


class Failed(Event, frozen=True):
    reason: str
    fatal: bool = False


class Exited(Event, frozen=True):
    """The leader exited. The rest of its tree may still be there."""

    success: bool
    reason: str


class Ended(Event, frozen=True):
    """Nothing of the tree is left. Follows every `Effect.END`."""


class Expired(Event, frozen=True):
    pass


class Effect(Enum):
    SPAWN = auto()
    END = auto()


Outcome = tuple[Life, tuple[Effect, ...]]
RUNNING = (Phase.STARTING, Phase.READY)


def step(life: Life, event: Event, policy: Policy, now_s: float) -> Outcome:
    """Every event is accepted in every phase: one that comes too late changes nothing."""
    match event:
        case Spawned() if life.phase is Phase.STARTING:
            return _settle(replace(life, spawned_at_s=now_s), policy, now_s)
        case Ready() if life.phase is Phase.STARTING and policy.mode is not Mode.ONCE:
            return _become_ready(life, policy, now_s)
        case Exited(True) if life.phase is Phase.STARTING and policy.mode is Mode.ONCE:
            return replace(life, deadline_s=None, spawned_at_s=None), (Effect.END,)
        case Exited(_, reason) if life.phase in RUNNING:
            return _fail(life, policy, now_s, reason)
        case Failed(reason, fatal) if life.phase in RUNNING:
            return _fail(life, policy, now_s, reason, fatal)
        case Ended() if life.phase is Phase.STARTING and policy.mode is Mode.ONCE:
            return _become_ready(life, policy, now_s)
        case Ended() if life.phase is Phase.STOPPING:
            return _after_end(life, policy, now_s)
        case Expired() if life.deadline_s is not None:
            return _expire(life, policy, now_s)
        case Leased(in_use):
            idle_from_s = now_s if life.leased and not in_use else life.idle_from_s
            life = replace(life, leased=in_use, idle_from_s=None if in_use else idle_from_s)
            return _settle(life, policy, now_s)
        case Needs(met):
            return _settle(replace(life, blocked=not met), policy, now_s)
        case Close():
            return _halt(replace(life, closing=True), policy, now_s, "shut down")
        case Stop():
            life = replace(life, order=Order.HALT, awake=False)
            return _halt(life, policy, now_s, "stopped by an operator")
        case Start():
            return _settle(_forgive(replace(life, order=Order.UP)), policy, now_s)
        case Restart():
            order = Order.NONE if life.order is Order.HALT else life.order
            life = replace(life, order=order, awake=True, idle_from_s=None)
            return _halt(_forgive(life), policy, now_s, "restarted by an operator")
        case Recycle(reason) if life.phase in RUNNING:
            return _halt(_forgive(life), policy, now_s, reason)
        case Recycle() | Retune():
            return _settle(_forgive(life), policy, now_s)
    return life, ()


def wanted(life: Life, policy: Policy) -> bool:
    """Whether it should be up, were nothing in its way."""
    if life.closing or life.order is Order.HALT:
        return False
    return policy.mode is not Mode.ON_DEMAND or life.order is Order.UP or life.leased or life.awake


def _after(now_s: float, wait_s: float | None) -> float | None:
    return None if wait_s is None else now_s + wait_s


def _settle(life: Life, policy: Policy, now_s: float) -> Outcome:
    """Act on the standing facts: start what is wanted, and time what is starting or idle."""
    if life.phase is Phase.STOPPED and wanted(life, policy) and not life.blocked:
        reason = life.reason if life.failed else None
        life = replace(life, phase=Phase.STARTING, reason=reason, awake=True, failed=False)
        return replace(life, spawned_at_s=None), (Effect.SPAWN,)
    if life.phase is Phase.STARTING and life.spawned_at_s is not None:
        return replace(life, deadline_s=_after(life.spawned_at_s, policy.ready_timeout_s)), ()
    if life.phase is Phase.READY:
        if policy.mode is not Mode.ON_DEMAND or life.leased or life.order is Order.UP:
            return replace(life, deadline_s=None), ()
        idle_from_s = now_s if life.idle_from_s is None else life.idle_from_s
        deadline_s = _after(idle_from_s, policy.idle_timeout_s)
        return replace(life, idle_from_s=idle_from_s, deadline_s=deadline_s), ()
    return life, ()


def _become_ready(life: Life, policy: Policy, now_s: float) -> Outcome:
    return _settle(replace(life, phase=Phase.READY, reason=None, ready_at_s=now_s), policy, now_s)


def _forgive(life: Life) -> Life:
    life = replace(life, failures=0, failed=False, fatal=False)
    if life.phase in (Phase.RESTARTING, Phase.DOWN):
        return replace(life, phase=Phase.STOPPED, reason=None, deadline_s=None)
    return life


def _leave(life: Life, policy: Policy, now_s: float, reason: str) -> Life:
    """From running to stopping. Only a stable stretch clears the count of failures."""
    stable = life.ready_at_s is not None and now_s - life.ready_at_s >= policy.stable_after_s
    return replace(
        life,
        phase=Phase.STOPPING,
        reason=reason,
        deadline_s=None,
        ready_at_s=None,
        failures=0 if stable else life.failures,
    )


def _halt(life: Life, policy: Policy, now_s: float, reason: str) -> Outcome:
    """A requested stop, which never counts as a failure. It starts again if still wanted."""
    life = replace(life, failed=False, fatal=False)
    if life.phase in RUNNING:
        return _leave(life, policy, now_s, reason), (Effect.END,)
    if life.phase is Phase.STOPPING:
        return replace(life, reason=reason), ()
    life = replace(life, phase=Phase.STOPPED, reason=reason, deadline_s=None)
    return _settle(life, policy, now_s)


def _fail(life: Life, policy: Policy, now_s: float, reason: str, fatal: bool = False) -> Outcome:
    life = _leave(life, policy, now_s, reason)
    failures, total = life.failures + 1, life.failures_total + 1
    life = replace(life, failed=True, fatal=fatal, failures=failures, failures_total=total)
    return life, (Effect.END,)


def _after_end(life: Life, policy: Policy, now_s: float) -> Outcome:
    if life.failed and (life.fatal or life.failures > policy.restart_limit):
        return replace(life, phase=Phase.DOWN, deadline_s=_after(now_s, policy.revive_after_s)), ()
    if life.failed and (delay_s := policy.delay_s(life.failures)) > 0:
        return replace(life, phase=Phase.RESTARTING, deadline_s=now_s + delay_s), ()
    return _settle(replace(life, phase=Phase.STOPPED), policy, now_s)


def _expire(life: Life, policy: Policy, now_s: float) -> Outcome:
    match life.phase:
        case Phase.STARTING:
            verb = "did not finish" if policy.mode is Mode.ONCE else "was not ready"
            return _fail(life, policy, now_s, f"{verb} within its ready_timeout")
        case Phase.READY:
            return _halt(replace(life, awake=False, idle_from_s=None), policy, now_s, "idle")
        case Phase.DOWN:
            return _settle(_forgive(replace(life, awake=False)), policy, now_s)
        case _:
            return _settle(replace(life, phase=Phase.STOPPED, deadline_s=None), policy, now_s)
