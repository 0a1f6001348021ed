"""What the maker of a sample state root and its test share."""

import json
import shutil

from capability_harness import EXTENDS, repository
from harness import ROOT, block

SAMPLES = ROOT / "tests/sample"


def furnish(atenea, *blocks):
    """The repository and the settings. Returns the repository's root."""
    root = repository(atenea.home / "api", {"a.py": "needle = 1\n"})
    kept = '[retention]\nkeep = "0s"\n'
    # A run resumes only where it began, so the unfinished one begins where every machine can.
    places = block("repository", id="api", path=root) + block("repository", id="usr", path="/usr")
    atenea.settings(EXTENDS, kept, places, *blocks)
    return root


def open_copy(atenea, sample):
    web = block("process", id="web", lifecycle="on_demand", run="true")
    furnish(atenea, web, "[backup]\nenabled = false")
    for name in ("atenea", "atenea-backups"):
        shutil.copytree(sample / name, atenea.state.with_name(name))


def shown(atenea, line):
    """What a command prints with --json: a list of one object for each line."""
    text = atenea(*line.split(), "--json").stdout.replace(str(atenea.home), "~")
    return [json.loads(each, object_hook=_lasting) for each in text.splitlines()]


def _lasting(fields):
    return {name: value for name, value in fields.items() if name != "age_s"}
