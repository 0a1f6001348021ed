import json
import os
import subprocess
import sys

import pytest

from chaos.faults import WEIGHTS
from harness import ROOT


def run(module, *words, codes=(0,)):
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, words)],
        cwd=ROOT / "tests",
        env={"PATH": os.environ["PATH"]},  # No coverage, whose files a kill would tear.
        capture_output=True,
        text=True,
    )
    assert done.returncode in codes, done.stderr[-6000:]
    return json.loads(done.stdout)


def test_every_promise_holds_through_each_kind_of_fault():
    report = run("chaos", "--faults", len(WEIGHTS) + 5)
    assert report["by_fault"].keys() == WEIGHTS.keys()
    assert all(report["work_done"].values())


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_promise_holds_through_a_thousand_faults():
    report = run("chaos", "--faults", 1000, "--seed", 2)
    assert report["pids_reused_by_bystanders"]


@pytest.mark.slow
def test_descriptors_and_threads_do_not_pile_up():
    """Memory and disk take minutes to level off, and are for `bin/soak` to judge."""
    report = run("chaos.soak", "--minutes", 0.5, codes=(0, 6))
    many, few = report["idle"]["1000"], report["idle"]["10"]
    assert few["descriptors"] < 70
    assert many["descriptors"] - few["descriptors"] < 2 * 1000
    assert many["threads"] < 30
