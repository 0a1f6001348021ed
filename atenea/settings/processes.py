"""The `[[process]]` block."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Self

from msgspec import Meta, structs

from atenea.settings.copies import Families, in_order, members
from atenea.settings.decode import Table, located, refuse_repeats, suggestion
from atenea.settings.environment import Env, as_table, port_variable
from atenea.settings.shell import with_exec
from atenea.settings.values import Delay, Duration, Signal, Size
from atenea_supervision.lifecycle import Mode, Policy
from atenea_wire.failure import invalid

PROCESSES_MAX = 10_000
NEEDS_MAX = 1_000_000
PORT = "{{port}}"
_ID = re.compile(r"\w[\w.@+-]{0,127}", re.ASCII)
# A change to any other key applies to the running process.
_LAUNCH_KEYS = ("command", "args", "run", "cwd", "env", "env_file", "port", "needs", "ready")

Argv = Annotated[tuple[str, ...], Meta(min_length=1)]
Text = Annotated[str, Meta(min_length=1)]


class Port(int):
    """Also written as a string, so that `{{each}}` can be part of it."""

    @classmethod
    def parse(cls, written: object) -> Self:
        if not re.fullmatch(r"[0-9]{1,5}", str(written)) or int(str(written)) > 65535:
            raise ValueError(f"{written!r} is not a port; write a number from 0 to 65535")
        return cls(str(written))


class Ready(Table, frozen=True):
    log: Text | None = None
    tcp: int | str | None = None
    http: str | None = None
    exec: Argv | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in structs.astuple(self)) != 1:
            raise ValueError("write exactly one of log, tcp, http and exec")
        if self.http is not None and not self.http.startswith(("http://", "https://", "${")):
            raise ValueError("http: the URL must begin with http:// or https://")
        filled_later = "${" in str(self.tcp) or self.tcp == PORT
        if self.tcp is not None and not filled_later and Port.parse(self.tcp) == 0:
            raise ValueError(f'tcp: write "{PORT}" for the port that Atenea picks')


class StopCommand(Table, frozen=True):
    exec: Argv


class Process(Table, frozen=True):
    id: str
    lifecycle: str | None = None
    command: Text | None = None
    args: tuple[str, ...] = ()
    run: Text | None = None
    each: tuple[str, ...] = ()  # Expanded before typing; here so that typos find it.
    port: Port | None = None
    listen: Port | None = None
    cwd: str = "."
    env: Env = ()
    env_file: Text | None = None
    needs: tuple[str, ...] = ()
    ready: Ready | None = None
    check_every: Duration | None = None
    max_memory: Size | None = None
    watch: tuple[Text, ...] = ()
    revive_after: Duration | None = None
    stop_signal: Signal = Signal(15)
    stop: StopCommand | None = None
    restart_limit: Annotated[int, Meta(ge=0)] | None = None
    restart_delay: Delay | None = None
    stable_after: Duration = Duration(30)
    ready_timeout: Duration | None = None
    stop_grace: Duration = Duration(5)
    idle_timeout: Duration | None = None

    def __post_init__(self) -> None:
        if not _ID.fullmatch(self.id):
            raise ValueError(
                "id: use letters, digits and _ . @ + -, begin with a letter or digit, "
                "and keep it to 128 characters"
            )
        if self.lifecycle not in ("persistent", "on_demand", "once"):
            raise ValueError('lifecycle: write "persistent", "on_demand" or "once"')
        if (self.command is None) == (self.run is None) or (self.run and self.args):
            raise ValueError("write either `command`, with its `args`, or `run`")
        if not (self.command or self.run or "").strip():
            raise ValueError(f"{'run' if self.run else 'command'}: it is blank")
        texts = "\n".join(self._texts())
        if "\0" in texts:
            raise ValueError("a value holds a NUL character")
        if "{{each}}" in texts:
            raise ValueError("{{each}} is used, but the block has no `each`")
        if self.port is None and PORT in texts:
            structs.force_setattr(self, "port", Port(0))
        if problem := next(self._conflicts(), None):
            raise ValueError(problem)

    def _texts(self) -> Iterator[str]:
        yield from (
            self.command or self.run or "",
            *self.args,
            self.cwd,
            self.env_file or "",
            *self.watch,
        )
        yield from as_table(self.env).values()
        if self.ready:
            yield from (str(self.ready.tcp), self.ready.log or "", self.ready.http or "")
            yield from self.ready.exec or ()
        if self.stop:
            yield from self.stop.exec

    def _conflicts(self) -> Iterator[str]:
        """Keys that would load and then do nothing, or could not work together."""
        if self.idle_timeout is not None and self.lifecycle != "on_demand":
            yield 'idle_timeout applies only with lifecycle = "on_demand"'
        if self.lifecycle == "once":
            for key in ("ready", "listen", "check_every"):
                if getattr(self, key) is not None:
                    yield f'{key} does not apply to a "once" job, which is ready when it exits 0'
        if self.listen == 0:
            yield "listen: write the port that clients connect to, from 1 to 65535"
        if self.listen and self.port is None:
            yield f"listen needs a port to relay to: pass {PORT} to the program, or write `port`"
        if any(PORT in path for path in self.watch):
            yield f"watch: {PORT} is not known until the process starts"
        if any("*" in path or "${" in path for path in self.watch):
            yield "watch: write files and directories; patterns and ${NAME} are not filled in"
        probed = self.port is not None or (self.ready is not None and self.ready.log is None)
        if self.check_every is not None and not probed:
            yield "check_every needs a `port`, or a `ready` with tcp, http or exec, to repeat"

    @property
    def argv(self) -> tuple[str, ...]:
        if self.command:
            return (self.command, *self.args)
        return ("/bin/sh", "-c", with_exec(self.run or ""))

    @property
    def policy(self) -> Policy:
        assert self.lifecycle is not None
        mode = Mode(self.lifecycle)
        once = mode is Mode.ONCE
        return Policy(
            mode=mode,
            restart_limit=(0 if once else 2) if self.restart_limit is None else self.restart_limit,
            restart_delay_s=self.restart_delay,
            stable_after_s=self.stable_after,
            ready_timeout_s=self.ready_timeout or (None if once else 60),
            idle_timeout_s=self.idle_timeout or 300,
            revive_after_s=self.revive_after,
        )

    def launches_like(self, other: Process) -> bool:
        """Whether a process started from `other` can stand for one started from this block."""
        same_kind = (self.lifecycle == "once") == (other.lifecycle == "once")
        return same_kind and all(getattr(self, key) == getattr(other, key) for key in _LAUNCH_KEYS)


def link(processes: Iterable[Process], families: Families) -> dict[str, Process]:
    """Check the blocks against each other, and spell `needs` out copy by copy."""
    processes = list(processes)
    refuse_repeats("process", (process.id for process in processes))
    count = sum(len(families.get(need, (need,))) for p in processes for need in p.needs)
    if count > NEEDS_MAX:
        raise invalid(f"needs: copy by copy there are {count:,}, and the limit is {NEEDS_MAX:,}")
    linked = {
        p.id: structs.replace(p, needs=members(p.needs, families)) if p.needs else p
        for p in processes
    }
    ports: dict[int, str] = {}
    variables: dict[str, str] = {}
    for process in linked.values():
        for need in process.needs:
            if need not in linked:
                raise invalid(
                    f'process "{process.id}": needs "{need}", which is not declared'
                    + suggestion(need, [*linked, *families])
                )
        if process.port is not None:
            variable = port_variable(process.id)
            if variables.setdefault(variable, process.id) != process.id:
                both = f'"{variables[variable]}" and "{process.id}"'
                raise invalid(f"processes {both} would share {variable}; rename one")
        for key, port in (("port", process.port), ("listen", process.listen)):
            use = f'`{key}` of process "{process.id}"'
            if port and ports.setdefault(port, use) != use:
                raise invalid(f"port {port} is both {ports[port]} and {use}")
    with located("needs"):
        in_order({p.id: p.needs for p in linked.values() if p.needs})
    return linked
