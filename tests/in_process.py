"""The `atenea` command inside the test's own process, which spares an interpreter's start.

Only for commands that print and return: not for one that serves, forks or becomes another program.
"""

import contextlib
import io
import json
import os
import subprocess
from unittest import mock

from atenea.cli import main


def here(atenea, *words, code=0, env=None):
    """As `atenea(*words)`."""
    words = list(map(str, words))
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.dict(os.environ, atenea.env | (env or {}), clear=True),
        contextlib.chdir(atenea.home),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        status = main.report_errors(main._dispatch, words)
    texts = (stream.buffer.getvalue().decode() for stream in (out, err))
    done = subprocess.CompletedProcess(words, status, *texts)
    assert code in (None, status), done
    return done


def json_here(atenea, *words):
    return json.loads(here(atenea, *words, "--json").stdout)
