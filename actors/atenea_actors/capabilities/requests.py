"""`ask`, `task`, `resume`, `select` and `catalog`, as the tree serves them."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator

from atenea import repositories
from atenea.commission import payload, plans
from atenea.commission.records import Receipt, Step
from atenea.commission.run import Commission
from atenea.commission.step import Terms
from atenea.permissions import parse_effects
from atenea.render import catalog as catalogs
from atenea.render import commission as screen
from atenea.render.status import as_json
from atenea.render.text import harmless
from atenea.settings import overlay
from atenea.settings.decode import located
from atenea.settings.load import Settings
from atenea.store import commissions
from atenea_actors.capabilities.runners import runners_of
from atenea_actors.context import Context
from atenea_actors.control import confirmed
from atenea_wire import commissions as wire
from atenea_wire import frames
from atenea_wire.failure import EXIT_NOT_OK, denied, invalid, unavailable
from atenea_wire.hub import Call

_LISTED_MAX = 1000
_running: set[str] = set()


async def ask(context: Context, call: Call, request: wire.Ask) -> int:
    settings = context.settings
    capability = settings.catalog.capability(request.capability)
    repository = repositories.find(settings, request.repo, request.caller.cwd)
    overlay.applied(settings, repository, request.caller.environment())  # To refuse a bad one
    question = payload.build(capability, request.payload, request.set)
    receipt = plans.ask(settings, capability.id, repository, question, request.prefer)
    with claimed(context, receipt.id):
        return await _carry_out(context, call, request, settings, receipt)


async def task(context: Context, call: Call, request: wire.Task) -> int:
    settings = context.settings
    names = dict.fromkeys(request.repos or settings.repositories or [""])
    covered = [repositories.find(settings, name, request.caller.cwd) for name in names]
    receipt = plans.task(settings, request.text, covered)
    with claimed(context, receipt.id):
        return await _carry_out(context, call, request, settings, receipt)


async def resume(context: Context, call: Call, request: wire.Resume) -> int:
    settings = context.settings
    if (directory := settings.file.orchestrator.receipts_directory) is None:
        raise invalid("no receipts are kept, since the settings say checkpoints = false")
    if request.id is None:
        listed = await asyncio.to_thread(commissions.resumable, directory, _LISTED_MAX)
        rows = [screen.resumable(each) for each in listed]
        call.print(as_json(rows) if request.json else screen.draw_resumable(rows))
        return 0
    with claimed(context, request.id):
        receipt = commissions.read(directory, request.id)
        with located(f"commission {receipt.id}"):
            plans.reopen(settings, receipt, request.allow)
        return await _carry_out(context, call, request, settings, receipt)


@contextlib.contextmanager
def claimed(context: Context, run_id: str) -> Iterator[None]:
    """Against other owners and this one's other requests. A kill releases it."""
    if run_id in _running or not context.spawner.claim(f"commission {run_id}"):
        raise unavailable(f"commission {run_id} is running now")
    _running.add(run_id)
    try:
        yield
    finally:
        _running.remove(run_id)
        context.spawner.claim(f"commission {run_id}", take=False)


async def _carry_out(
    context: Context, call: Call, request: wire.Commissioned, settings: Settings, receipt: Receipt
) -> int:
    try:
        receipt.allowed = parse_effects((*receipt.allowed, *request.allow))
    except ValueError as error:
        raise invalid(str(error).replace("effects:", "--allow:", 1)) from None
    if request.budget is not None:
        receipt.budget_usd = receipt.spent_usd + request.budget
    if request.confirm and not await confirmed(call, _question(settings, receipt)):
        raise denied("it was not confirmed, so nothing was run")
    terms = Terms(
        settings, request.caller.environment(), lambda: context.settings.file.orchestrator.effects
    )
    commission = Commission(runners_of(context).dispatcher, terms, receipt)
    try:
        await commission.run()
    finally:
        if receipt.closed:  # Also when it was cancelled
            report, colour = commission.report(), request.caller.screen.colour
            if request.json:
                call.print(as_json(report))
            else:
                call.print(screen.draw_report(report, trace=request.trace, colour=colour))
    if report.verdict == "ok":
        return 0
    failed = next(step for step in report.steps if step.failure)
    why = harmless(f"{failed.id}: {failed.failure}")
    call.print(f"atenea: the verdict is {report.verdict} ({why})\n", kind=frames.ERR)
    return EXIT_NOT_OK


def _question(settings: Settings, receipt: Receipt) -> str:
    capabilities = (settings.catalog.capability(step.capability) for step in receipt.plan.steps)
    effects = parse_effects([effect for each in capabilities for effect in each.effects])
    return (
        f"{receipt.kind}: {receipt.task}\nin: {', '.join(receipt.repositories)}\n"
        f"causes: {', '.join(effects) or 'read'}\nmay spend: ${receipt.budget_usd:.2f}\nRun it?"
    )


async def select(context: Context, call: Call, request: wire.Select) -> None:
    capability = context.settings.catalog.capability(request.capability)
    repository = repositories.choose(context.settings, request.repo, request.caller.cwd)
    settings = overlay.applied(context.settings, repository, request.caller.environment())
    step = Step("select", capability.id, repository.id, {}, request.prefer)
    selection = runners_of(context).dispatcher.choose(step, repository, settings)
    if capability.subject_from:
        selection.notices.append(
            f"health is kept by the host in `{capability.subject_from}`; select names no subject"
        )
    if not settings.file.metrics.enabled:
        selection.notices.append("measuring is off, so the declared estimates are all there is")
    call.print(as_json(selection) if request.json else screen.draw_selection(selection))
    if selection.failure:
        raise selection.failure


async def catalog(context: Context, call: Call, request: wire.ShowCatalog) -> None:
    if request.json:
        call.print(as_json(catalogs.catalog_data(context.settings, request.capability)))
    else:
        call.print(catalogs.draw_catalog(context.settings, request.capability))
