"""Arguments and options that several commands take."""

from typing import Annotated

import typer

from atenea_wire.failure import Failure

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Keep printing what comes.")]
Repository = Annotated[
    str | None,
    typer.Option(
        "--repository", "--repo", metavar="ID", help="Default: the one that holds this directory."
    ),
]
Traces = Annotated[
    str | None, typer.Option("--traces", metavar="PATH", help="Read this copy of traces.db.")
]


def complete_name(context: typer.Context, incomplete: str) -> list[str]:
    from atenea.cli.naming import known_names

    try:
        known = known_names(context.find_root().params.get("config"))
    except Failure:
        return []
    if "/" in incomplete:
        words = [entry.path for entry in known]
    else:
        words = [entry.path.rpartition("/")[2] for entry in known[1:]]
        words += [entry.family for entry in known if entry.family]
    return sorted({word for word in words if word.startswith(incomplete)})


_NAME_HELP = "A path in the tree, its last segment if that is unique, or a glob."
Name = Annotated[str, typer.Argument(metavar="NAME", help=_NAME_HELP, autocompletion=complete_name)]
Names = Annotated[
    list[str], typer.Argument(metavar="NAME", help=_NAME_HELP, autocompletion=complete_name)
]
AnyNames = Annotated[
    list[str] | None, typer.Argument(metavar="NAME", help=_NAME_HELP, autocompletion=complete_name)
]
