"""Assembles the tree, and runs it as the core."""

from __future__ import annotations

import asyncio
import gc
import os
from functools import partial
from typing import Any

from atenea import names
from atenea.render.text import count
from atenea.settings import load
from atenea.store import incidents
from atenea_actors import uses
from atenea_actors.capabilities import wiring as capabilities
from atenea_actors.console import Console
from atenea_actors.context import Context
from atenea_actors.control import EndpointNode, Handler
from atenea_actors.events import EventLog
from atenea_actors.following import DeclaredGroup, Following
from atenea_actors.gateway import wiring as gateway
from atenea_actors.handover import Handover
from atenea_actors.own_tree import end_with
from atenea_actors.processes import Processes
from atenea_actors.requests import looking, operating
from atenea_actors.settings_watcher import SettingsWatcher
from atenea_actors.workflows import wiring as workflows
from atenea_supervision import linux
from atenea_supervision.core import run_core
from atenea_supervision.keeper import Tenure
from atenea_supervision.node import Node
from atenea_supervision.spawner import Spawner
from atenea_supervision.supervisor import Group
from atenea_wire import messages
from atenea_wire.door import Door
from atenea_wire.version import VERSION

_YOUNG_OBJECTS_MAX = 20_000  # At Python's 700, a burst of a thousand actors keeps collecting.
_GROUPS = ("upkeep", "processes", "mcp", "runners", "workflows", "chats", "control")
_DASHBOARD = "dashboard"
HANDLERS: dict[type[messages.Request], Handler] = {
    messages.Status: looking.status,
    messages.Events: looking.events,
    messages.Names: looking.list_names,
    messages.Check: looking.check,
    messages.Operate: operating.operate,
    messages.Signal: operating.send_signal,
    messages.Use: operating.use,
    messages.Reload: operating.reload,
    messages.Shutdown: operating.shutdown,
    **gateway.HANDLERS,
    **capabilities.HANDLERS,
    **workflows.HANDLERS,
}


class _Control(Following[DeclaredGroup]):
    async def follow(self, settings: load.Settings) -> None:
        group = self.node
        if settings.file.dashboard != group.in_force.file.dashboard:
            if old := group.children.get(_DASHBOARD):
                await group.remove(old)
            if new := _dashboard(group.context):
                group.attach(new)
                self.start_child(new)


def _control(context: Context) -> Group:
    control = DeclaredGroup("control", context, _Control)
    # Without its endpoint the core is of no use, so this group alone escalates, up to the keeper.
    control.escalate = True
    for node in filter(None, (EndpointNode(context, HANDLERS), _dashboard(context))):
        control.attach(node)
    return control


def _dashboard(context: Context) -> Node | None:
    if not (context.resident and context.settings.file.dashboard.enabled):
        return None
    from atenea_actors.dashboard.actor import group

    return group(_DASHBOARD, context)


def assemble(context: Context) -> Group:
    """Escalation stops at each group: a child that keeps crashing shows `down` and harms none."""
    upkeep = Group("upkeep", escalate=False)
    if context.resident:
        upkeep.attach(Node("settings-watcher", partial(SettingsWatcher, context), kind="upkeep"))
    uses.take_over(context, processes := Processes(context))
    groups: list[Node] = [upkeep, processes, _control(context)]
    for wiring in (gateway, capabilities, workflows):
        places = wiring.nodes(context)
        groups += places.pop("", [])
        for group in groups:
            for node in places.get(group.name, ()):
                group.attach(node)
    groups.sort(key=lambda group: _GROUPS.index(group.name))
    for group in groups[:-1]:
        group.needs += ("control",)  # `status` answers until everything else has stopped.
    context.root = root = Group(names.ROOT, groups)
    root.observe(context.events)
    return root


def serve(
    tenure: Tenure, config: str | None, run_directory: str, *, owner_pid: int | None, console: bool
) -> int:
    """Raises `Failure` if it cannot start, before anything has been spawned."""
    handover = Handover(tenure.memo, run_directory)
    settings, settings_error = handover.first_settings(load.locate(config))
    door = Door(run_directory)
    # libzmq aborts the process if it finds no descriptor for a new client, so it gets its own.
    linux.leave_descriptors_to_other_threads()
    os.chdir("/")  # Or the directory that it was started in could never be unmounted.
    _note_recovery(tenure)
    events = EventLog(on_calm=_shrink)
    screen = Console() if console else None
    if screen:
        events.listen(screen.show)
        processes = count(len(settings.processes), "process", "processes")
        screen.say(f"atenea {VERSION} supervises {processes} from {settings.source}\n")

    def build(spawner: Spawner) -> Node:
        asyncio.get_running_loop().set_exception_handler(_note_loose_error)
        context = Context(
            spawner,
            settings,
            run_directory=run_directory,
            door=door,
            resident=owner_pid is None,
            handover=handover,
            events=events,
        )
        context.settings_error = settings_error
        root = assemble(context)
        if owner_pid:
            end_with(owner_pid, context)
        gc.freeze()  # Modules and nodes live as long as the core: no collection need visit them.
        gc.set_threshold(_YOUNG_OBJECTS_MAX)
        gc.enable()
        return root

    code = run_core(build, tenure)
    if screen:
        events.flush()
        screen.close()
    door.close()
    return code


def _shrink() -> None:
    gc.collect()
    linux.return_free_memory()


def _note_recovery(tenure: Tenure) -> None:
    left = f"{count(tenure.swept, 'process', 'processes')} that it left running had to be ended"
    if tenure.predecessor:
        incidents.record("core.recover", f"the core {tenure.predecessor}, and was replaced; {left}")
    elif tenure.swept:
        incidents.record("core.recover", f"an earlier Atenea did not stop cleanly; {left}")


def _note_loose_error(_: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    incidents.record("core.callback", details["message"], details.get("exception"))
