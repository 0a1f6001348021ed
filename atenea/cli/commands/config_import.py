"""`atenea config import`: another tool's file as settings."""

import sys
from typing import Annotated

import typer

from atenea.render.text import harmless


def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A Procfile or a supervisord.conf.")],
    prefix: Annotated[str, typer.Option(metavar="P", help="Put this before every id.")] = "",
) -> None:
    """Print blocks translated from another supervisor's file, fit for >>."""
    from atenea.imports.translate import translate

    translation = translate(file, prefix)
    print(translation.toml, end="")
    for note in translation.notes:
        print(f"note: {harmless(note)}", file=sys.stderr)
