"""`atenea metrics` and `atenea backup`: what has been learned, and keeping it safe."""

import os
from typing import Annotated

import typer

from atenea import paths
from atenea.cli import asking
from atenea.cli.commands.options import Json
from atenea.render.text import amount, brief, columns, count, harmless
from atenea_wire.failure import invalid

app = typer.Typer()
backup = typer.Typer(help="List, take and restore copies of the stored state.")
app.add_typer(backup, name="backup")

Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="A state root, such as ~/.local/state/atenea.")
]


@app.command()
def metrics(
    context: typer.Context,
    action: Annotated[
        str | None,
        typer.Argument(metavar="clear|flush", help="Forget some, or load the spool into the base."),
    ] = None,
    capability: Annotated[str, typer.Option(metavar="ID", help="Only this one.")] = "",
    implementation: Annotated[str, typer.Option(metavar="ID", help="Only this one.")] = "",
    repository: Annotated[str, typer.Option(metavar="ID", help="Only this id or path.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="With clear: everything.")] = False,
    json: Json = False,
) -> int:
    """Show what each implementation has cost, and how often it failed."""
    if action not in (None, "clear", "flush"):
        raise invalid(f'metrics takes "clear", "flush" or nothing, not "{action}"')
    if everything and action != "clear":
        raise invalid("--all goes with `metrics clear`")
    if action == "flush" and (capability or implementation or repository):
        raise invalid("flush loads every measurement, and takes no filter")
    wanted = {"capability": capability, "implementation": implementation, "repository": repository}
    return asking.send(context.obj, "metrics", action=action, all=everything, json=json, **wanted)


def _directory(context: typer.Context) -> str:
    from atenea.settings import load

    return load.load(load.locate(context.obj)).file.backup.directory


@backup.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_(context, json)


@backup.command("list")
def list_(context: typer.Context, json: Json = False) -> None:
    """List the backups, newest first."""
    from atenea.render.status import as_json
    from atenea.store import backups

    found = backups.describe(directory := _directory(context))
    rows = [
        (
            each.name,
            f"{brief(max(0, each.age_s))} ago",
            count(each.files, "file"),
            amount(each.size_bytes),
            harmless(each.flaw or ""),
        )
        for each in found
    ]
    text = columns(rows) or harmless(f"no backups in {directory}\n")
    print(as_json(found) if json else text, end="")


@backup.command()
def now(context: typer.Context, json: Json = False) -> int:
    """Take a backup, and print its path."""
    return asking.send(context.obj, "backup", json=json)


@backup.command()
def restore(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="From `backup list`, or its path.")],
    target: Target,
    replace: Annotated[
        bool, typer.Option("--replace", help="Keep what is there as TARGET.atenea-previous.")
    ] = False,
) -> None:
    """Make a state root from a backup."""
    from atenea.settings import load
    from atenea.store import backups

    file, root = load.load(load.locate(context.obj)).file, os.path.realpath(target)
    name = os.path.normpath(name).removeprefix(os.path.join(file.backup.directory, ""))
    backups.restore(file.backup.directory, name, root, replace=replace)
    print(harmless(f"restored {name} to {root}"))
    if flaw := backups.manifest(os.path.join(file.backup.directory, name)).flaw:
        print(harmless(f"when it was taken, {flaw}"))
    if root == os.path.realpath(paths.state()):
        receipts = file.orchestrator.checkpoint_dir or paths.state("runs")
        for line in backups.put_in_place(root, file.metrics.base, receipts):
            print(harmless(line))
    if replace and os.path.lexists(previous := root + backups.PREVIOUS):
        print(harmless(f"what was there is in {previous}; `backup promote` brings it back"))


@backup.command()
def promote(target: Target) -> None:
    """Bring back what a restore replaced, keeping the restored state as TARGET.atenea-current."""
    from atenea.store import backups

    backups.promote(root := os.path.realpath(target))
    print(harmless(f"{root} is as it was; the restored state is in {root}{backups.CURRENT}"))


@backup.command()
def discard(
    target: Target,
    confirm: Annotated[bool, typer.Option("--confirm", help="Yes, delete it.")] = False,
) -> None:
    """Delete the copy that a restore or a promotion kept beside TARGET."""
    from atenea.store import backups, bulk

    path = backups.retained(os.path.realpath(target))
    if not confirm:
        raise invalid(f"this would delete {path} for good; add --confirm")
    bulk.remove_tree(path)
    print(harmless(f"deleted {path}"))
