import importlib
import json
import os
import pkgutil
import subprocess
import sys

import pytest

import atenea_actors
from atenea_supervision.actor import Actor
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


def kinds_of_actor(below=Actor):
    """Those that no other is made from."""
    kinds = [kind for kind in below.__subclasses__() if kind.__module__.startswith("atenea_")]
    return set().union(*map(kinds_of_actor, kinds)) if kinds else {below.__name__}


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_every_promise_holds_through_an_exception_in_each_kind_of_actor():
    for module in pkgutil.walk_packages(atenea_actors.__path__, "atenea_actors."):
        importlib.import_module(module.name)
    report = run("chaos", "--faults", 400, "--only", "crash_actor", "crash_supervisor")
    # cluster/test_remote_chaos.py has these, but for the outpost, which it kills.
    on_a_cluster = {"Cluster", "Outpost", "RemoteAgent", "RemoteCommand", "RemoteModel"}
    assert {"AgentStep", "Run", *kinds_of_actor()} - set(report["crashed"]) == on_a_cluster


@pytest.mark.slow
def test_descriptors_and_threads_do_not_pile_up():
    """Memory and disk take minutes to level off, and are for `bin/soak` to judge."""
    report = run("chaos.soak", "--minutes", 0.5, codes=(0, 6))
    many, few = report["idle"]["1000"], report["idle"]["10"]
    assert few["descriptors"] < 70
    assert many["descriptors"] - few["descriptors"] < 2 * 1000
    assert many["threads"] < 30
