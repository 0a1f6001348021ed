"""`atenea workflow`: plans and their runs."""

import math
from typing import Annotated, Literal

import typer

from atenea.cli import workflow
from atenea.cli.commands.options import Json, Repository, Traces
from atenea_wire.failure import Failure, invalid

app = typer.Typer(help="Run plans, and follow, resume and cancel their runs.", no_args_is_help=True)


def _complete_id(incomplete: str) -> list[str]:
    from atenea.store import runs, traces_db

    try:
        with traces_db.opened() as db:
            return [h.id for h in runs.newest(db, 50) if h.id.startswith(incomplete)]
    except Failure:
        return []


Id = Annotated[
    str, typer.Argument(metavar="ID", help='A run, or "last".', autocompletion=_complete_id)
]
File = Annotated[str, typer.Argument(metavar="FILE", help="A plan.")]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="STEP", help="Only this step, and what it needs. Repeatable."),
]
Detach = Annotated[bool, typer.Option("--detach", help="Print the id, and leave it running.")]
FailFast = Annotated[
    bool, typer.Option("--fail-fast", help="At the first failure, stop all but clean-up steps.")
]
Format = Annotated[str, typer.Option(metavar="F", help=", ".join(workflow.FORMATS))]
ActivityAfter = Annotated[
    int | None,
    typer.Option(min=0, max=2**53, metavar="N", help="Add the 200 changes after change N."),
]


@app.command()
def run(
    context: typer.Context,
    file: File,
    only: Only = None,
    fail_fast: FailFast = False,
    detach: Detach = False,
    repository: Repository = None,
    json: Json = False,
) -> int:
    """Run a plan, and show its progress. Ctrl-C cancels it."""
    options = {"fail_fast": fail_fast, "detach": detach, "repository": repository, "json": json}
    return workflow.submit(context.obj, file, launch=True, only=only or [], **options)


@app.command()
def create(
    context: typer.Context,
    file: File,
    only: Only = None,
    repository: Repository = None,
    json: Json = False,
) -> int:
    """Check a plan and write it down. Nothing runs until `launch`."""
    return workflow.submit(context.obj, file, only=only or [], repository=repository, json=json)


@app.command()
def launch(
    context: typer.Context,
    id: Id,
    fail_fast: FailFast = False,
    detach: Detach = False,
    repository: Repository = None,
    json: Json = False,
) -> int:
    """Run what `create` wrote down, granting its effects and its budget."""
    options = {"fail_fast": fail_fast, "detach": detach, "repository": repository, "json": json}
    return workflow.act(context.obj, "launch", id, **options)


@app.command()
def resume(
    context: typer.Context,
    id: Id,
    redo: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STEP", help="Rerun an interrupted step that may have written; '*' for all."
        ),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Rerun the failed steps, and those that they blocked.")
    ] = False,
    fail_fast: FailFast = False,
    detach: Detach = False,
    repository: Repository = None,
    json: Json = False,
) -> int:
    """Continue a run that stopped short. Of its finished steps, only clean-up is repeated."""
    options = {"fail_fast": fail_fast, "detach": detach, "repository": repository, "json": json}
    return workflow.act(context.obj, "resume", id, redo=redo or [], failed=failed, **options)


@app.command()
def redo(
    context: typer.Context,
    id: Id,
    step: Annotated[list[str], typer.Option(metavar="STEP=USD", help="Its new share. Repeatable.")],
    grant: Annotated[str | None, typer.Option(metavar="USD", help="The run's new grant.")] = None,
    detach: Detach = False,
    repository: Repository = None,
    json: Json = False,
) -> int:
    """Rerun steps that their share cut short, with a larger one."""
    shares = {
        item.partition("=")[0]: _usd(f"--step {item}", item.partition("=")[2]) for item in step
    }
    grant_usd = None if grant is None else _usd("--grant", grant)
    options = {"detach": detach, "repository": repository, "json": json}
    return workflow.act(context.obj, "redo", id, shares=shares, grant_usd=grant_usd, **options)


@app.command()
def propose(
    context: typer.Context,
    id: Id,
    file: File,
    replaces: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP", help="A step that has not started. Repeatable."),
    ] = None,
    json: Json = False,
) -> int:
    """Offer more steps to a run. None starts until that is approved or rejected."""
    fields = workflow.plan(file) | {"replaces": replaces or [], "json": json}
    return workflow.act(context.obj, "propose", id, **fields)


@app.command()
def approve(context: typer.Context, id: Id, json: Json = False) -> int:
    """Accept the proposal that waits."""
    return workflow.act(context.obj, "decide", id, decision="approved", json=json)


@app.command()
def reject(
    context: typer.Context,
    id: Id,
    reason: Annotated[str, typer.Option(metavar="TEXT")],
    json: Json = False,
) -> int:
    """Refuse the launch or the proposal that waits."""
    return workflow.act(context.obj, "decide", id, decision="rejected", reason=reason, json=json)


@app.command()
def answer(
    context: typer.Context,
    id: Id,
    ordinal: Annotated[int, typer.Option(metavar="N", min=0, max=2**31, help="The gate's number.")],
    digest: Annotated[
        str, typer.Option(metavar="HEX", help="Its whole digest, from `show --json`.")
    ],
    decision: Annotated[Literal["approved", "rejected"], typer.Option()],
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Needed to reject.")] = None,
    detach: Detach = False,
    json: Json = False,
) -> int:
    """Answer exactly one gate. Repeating the answer changes nothing."""
    fields = {"ordinal": ordinal, "digest": digest, "decision": decision, "reason": reason}
    return workflow.act(context.obj, "decide", id, detach=detach, json=json, **fields)


@app.command()
def cancel(context: typer.Context, id: Id, json: Json = False) -> int:
    """Stop a run, and return once nothing of it is running. It can be resumed."""
    return workflow.cancel(context.obj, id, json=json)


@app.command("list")
def list_(
    limit: Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="0 lists all.")] = 20,
    traces: Traces = None,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    from atenea.render import workflow as render
    from atenea.render.status import as_json
    from atenea.store import runs, traces_db

    with traces_db.opened(traces) as db:
        headers = runs.newest(db, limit)
        if json:
            print(as_json([runs.look(db, header.id) for header in headers]), end="")
        else:
            print(render.listing([runs.refreshed(db, header) for header in headers]), end="")


@app.command()
def show(
    id: Id = "last",
    format: Format = "detail",
    activity_after: ActivityAfter = None,
    traces: Traces = None,
    json: Json = False,
) -> int:
    """Print a run: its steps, critical path, points and gates."""
    return workflow.report(id, "json" if json else format, activity_after, traces)


@app.command()
def status(
    id: Id = "last",
    format: Format = "compact",
    activity_after: ActivityAfter = None,
    traces: Traces = None,
    json: Json = False,
) -> int:
    """Say in a line where a run stands."""
    format = "detail" if activity_after is not None and format == "compact" else format
    return workflow.report(id, "json" if json else format, activity_after, traces)


@app.command()
def export(
    id: Id = "last",
    format: Format = "markdown",
    result: Annotated[
        str | None, typer.Option(metavar="STEP", help="Print only this step's result.")
    ] = None,
    traces: Traces = None,
    json: Json = False,
) -> int:
    """Print a run as Markdown or JSON, or its graph for Mermaid."""
    if result is not None:
        return workflow.result(id, result, traces, json=json or format == "json")
    return workflow.report(id, "json" if json else format, None, traces)


def _usd(what: str, written: str) -> float:
    try:
        amount = float(written.removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise invalid(f'{what}: "{written}" is not an amount of dollars, like 0.50')
    return amount
