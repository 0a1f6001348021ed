"""`atenea version`."""

import json as jsonlib

import typer

from atenea.cli.commands.options import Json
from atenea.render.text import labelled
from atenea_wire.version import CONTRACT, VERSION

app = typer.Typer()


@app.command()
def version(json: Json = False) -> None:
    """Print the version, and the settings contract that it reads."""
    facts = {"atenea": VERSION, "contract": CONTRACT}
    print(jsonlib.dumps(facts) + "\n" if json else labelled(list(facts.items())), end="")
