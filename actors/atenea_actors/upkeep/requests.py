"""`metrics` and `backup now`, as the tree serves them."""

from __future__ import annotations

import os
from typing import Any

from atenea.render import catalog as screen
from atenea.render.status import as_json
from atenea.render.text import harmless
from atenea.repositories import undeclared
from atenea.settings.decode import suggestion
from atenea.store import backups, chores
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_actors.upkeep.jobs import Backup, Flusher
from atenea_actors.upkeep.rhythm import RAN
from atenea_wire import commissions as wire
from atenea_wire.failure import invalid, not_found, unavailable
from atenea_wire.hub import Call


async def metrics(context: Context, call: Call, request: wire.Metrics) -> None:
    root = _root(context, request.repository, request.caller.cwd)
    wanted = (request.capability, root, request.implementation)
    refuse_unknown(context, request.capability, request.implementation)
    if request.action == "show":
        data = measured(context, wanted)
        call.print(as_json(data) if request.json else screen.draw_metrics(data))
        return
    flusher = context.find("upkeep/metrics-flusher")
    assert isinstance(flusher, Flusher)
    base = context.settings.file.metrics.base
    if request.action == "flush":
        done = await flusher.run(chores.Flush(base))
    elif any(wanted) == request.all:
        raise invalid("clear takes either --all, or --capability, --implementation, --repository")
    else:
        done = await flusher.perform(chores.Clear(base, *wanted))
        runners_of(context).memory.forget_marks(context.settings, *wanted)
    key = "stored" if request.action == "flush" else "cleared"
    call.print(as_json({key: done.count}) if request.json else f"{done.message}\n")


def measured(context: Context, wanted: tuple[str, str, str]) -> dict[str, Any]:
    evidence = runners_of(context).memory.knowledge(context.settings).evidence
    return screen.metrics_data(context.settings, evidence, wanted)


def refuse_unknown(context: Context, capability: str, implementation: str) -> None:
    """One that has left the catalog can still be named while it has measurements."""
    catalog = context.settings.catalog
    for kind, name, declared in (
        ("capability", capability, catalog.capabilities),
        ("implementation", implementation, catalog.implementations),
    ):
        if name and name not in declared:
            known = {*declared, *(row[kind] for row in measured(context, ("", "", ""))["rows"])}
            if name not in known:
                hint = suggestion(name, sorted(known))
                raise not_found(f'no {kind} "{name[:80]}" is declared or measured{hint}')


def _root(context: Context, name: str, cwd: str) -> str:
    """Of a declared id, a path, or the name of a directory that has been measured."""
    declared = context.settings.repositories
    if not name or name in declared:
        return name and declared[name].root
    if "/" in name or name in (".", ".."):
        return os.path.realpath(os.path.join(cwd, name))
    seen = {row["root"] for row in measured(context, ("", "", ""))["rows"]}
    roots = sorted(root for root in seen if undeclared(declared, root).id == name)
    if len(roots) > 1:
        raise invalid(f'--repository: "{name}" could mean {", ".join(roots)}; give its path')
    if not roots:
        raise not_found(
            f'no repository "{name}" is declared or measured{suggestion(name, declared)}'
        )
    return str(roots[0])


async def back_up(context: Context, call: Call, request: wire.BackUp) -> None:
    if not context.settings.file.backup.enabled:
        raise invalid("no copies are taken, since [backup] says enabled = false")
    node = context.find("upkeep/backup") or Backup("backup", context)
    assert isinstance(node, Backup)
    path = (await node.run(node.chore())).path or ""
    node.tell(RAN)
    taken = {"name": os.path.basename(path), "path": path}
    call.print(as_json(taken) if request.json else harmless(f"{path}\n"))
    if flaw := backups.manifest(path).flaw:
        raise unavailable(f"the rest was backed up, but {flaw}")
