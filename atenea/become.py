"""Replacing this process with another program. It imports nothing that takes time."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from atenea_wire.failure import denied, not_found


def become(argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    """Raises `Failure`: `not_found` if there is no such program, and else `permission_denied`."""
    if sys.stdout:
        sys.stdout.flush()
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # By Python, and exec would pass that on.
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], list(argv), env)
    except (OSError, ValueError) as error:
        failure = not_found if isinstance(error, FileNotFoundError) else denied
        raise failure(f"cannot run {argv[0]!r}: {error.args[-1]}") from None
