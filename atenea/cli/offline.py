"""`status` when no service answers: it says so, and shows what is declared."""

from __future__ import annotations

from atenea import names, report
from atenea.cli import terminal
from atenea.commission import overview
from atenea.render import status as screen
from atenea.settings import load
from atenea.store import incidents
from atenea_wire.client import NotRunning
from atenea_wire.failure import Failure, invalid
from atenea_wire.messages import Named, Report, Screen
from atenea_wire.version import CONTRACT, VERSION


def look(config: str | None, wanted: list[str], why: Failure) -> Report:
    path = load.locate(config)
    settings = problem = None
    try:
        settings = load.load(path)
    except Failure as failure:
        problem = failure.message
    tree = report.declared_tree(settings)
    if wanted and settings:
        tree = report.narrow(tree, names.resolve(wanted, report.named(tree, settings)))
    return Report(
        running=False,
        pid=None,
        light="red",
        tree=tree,
        version=VERSION,
        contract=CONTRACT,
        settings=path or load.BUILTIN,
        settings_error=problem,
        reason=why.message,
        unread_incidents=incidents.count_unread(),
        orchestrator=overview.declared(settings) if settings else None,
    )


def picture(found: Report, wanted: list[str], json: bool) -> str:
    if json:
        return screen.as_json(found)
    return screen.draw(found, Screen(**terminal.screen()), fold=not wanted)


def status(config: str | None, wanted: list[str], why: Failure, *, json: bool, check: bool) -> int:
    found = look(config, wanted, why)
    terminal.write(picture(found, wanted, json).encode(errors="replace"))
    if check or not isinstance(why, NotRunning):
        raise why
    if found.settings_error:
        load.load(load.locate(config))  # Raises it again, with its kind.
        raise invalid(found.settings_error)
    return 0


def declared_names(config: str | None) -> list[Named]:
    settings = load.load(load.locate(config))
    return report.named(report.declared_tree(settings), settings)
