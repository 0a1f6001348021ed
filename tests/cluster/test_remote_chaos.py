"""Faults in every part that carries a remote step or a model's turn, one to a run, under load.

The seed orders the faults and times them. CHAOS_SEED sets another, and CHAOS_FAULTS picks some.
"""

import contextlib
import json
import os
import random
import signal
import sys
import time
from collections import Counter

import psutil
import pytest

import harness
from harness import PROGRAMS, alive, eventually
from planning import OK_LINE, READS, TYPES, by_id, step, task
from stand_in import FOUND, Desk, result, used
from stand_in import step as model_step

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

# Each is held until the fault has landed, by the class of its actor.
HELD = {
    "RemoteCommand": "writes",
    "RemoteAgent": "agent",
    "RemoteModel": "far",
    "ModelStep": "near",
}
BRIEF = 20
GRACE = "300ms"


class Stage:
    def __init__(self, desk, cluster):
        self.desk, self.cluster, self.workers = desk, cluster, {}
        self._env = {"SCRIPT": desk.env["SCRIPT"]}
        self.planted = 0
        self.frozen = []

    def add_worker(self):
        name = f"w{len(self.workers)}"
        self.workers[name] = self.cluster.worker(name, "--nthreads=4", env=self._env)

    def begin(self, number):
        """A run, once each of its held steps has a process that outlasts SIGTERM."""
        desk, self.notes = self.desk, self.desk.home / f"round-{number}"
        self.notes.mkdir()
        self._turns = len(desk.logged("pid"))
        desk.script(used(50), ["stray"], ["await", str(self.notes / "go")], result(FOUND))
        far = {"lane": "far", "stop_grace": GRACE}
        here = far | {"cwd": self.notes}
        words = desk.plan(
            step("writes", self._hold("writes"), **here),
            step("reads", self._hold("reads"), effects=READS, **here),
            task(
                "agent",
                f"{self._hold('agent')}; {OK_LINE}",
                criterion=str(self.notes / "seen"),
                **far,
            ),
            model_step("far", "reader", **far),
            model_step("near", "reader"),
            *(step(f"brief-{n}", "sleep 0.15", **here) for n in range(BRIEF)),
        )
        self.command = desk.spawn(*words, cwd=desk.root)
        self.id = self.command.stdout.readline().split()[1]
        eventually(lambda: len(self.noted("pids")) == 6)
        self._link = self.link()
        eventually(lambda: all(desk.node(name)["details"].get("spent") for name in ("far", "near")))

    def _hold(self, id):
        """Its stray keeps the lock, so a second attempt can tell that the first is not over."""
        return (
            f"cd {self.notes}; exec 9> {id}.lock; flock -n 9 || echo {id} >> twice; trap '' TERM; "
            "setsid sleep 600 > /dev/null 2>&1 & echo $$ $! >> pids; "
            "until [ -e go ]; do sleep 0.05; done"
        )

    def noted(self, name):
        path = self.notes / name
        return path.read_text().split() if path.exists() else []

    def worker_of(self, id):
        return self.workers[self.desk.node(id)["details"]["worker"]]

    def link(self):
        return psutil.Process(self.desk.wait("cluster")["pid"])

    def crash(self, path, actor):
        assert self.desk("signal", "HUP", path).stdout.strip() == f'"{actor}"'
        self.planted += 1

    def freeze(self, process):
        """Until the run has ended without it."""
        process.send_signal(signal.SIGSTOP)
        self.frozen.append(process)

    def thaw(self):
        while self.frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.frozen.pop().send_signal(signal.SIGCONT)

    def judge(self, victims):
        """The steps that must be cut, the workers whose steps may be, or None for the link."""
        desk = self.desk
        (self.notes / "go").touch()
        shown = self.command.communicate(timeout=45)[0]
        pids = (*map(int, self.noted("pids")), *desk.logged("pid"), *desk.logged("stray"))
        assert not list(filter(alive, pids)), "it outlived its run"
        self.thaw()
        steps, ran = by_id(desk.json("workflow", "show", self.id)), Counter(self.noted("trace"))
        cut = {id for id, each in steps.items() if each["status"] != "ok"}
        assert {steps[id]["status"] for id in cut} <= {"interrupted"}, shown
        assert (self.link() == self._link) == (victims is not None)
        if isinstance(victims, set):
            assert cut == victims, shown
        else:
            names = (name for name, each in self.workers.items() if not victims or each in victims)
            losses = {f"contact with worker {name} was lost" for name in names}
            assert {steps[id]["reason"] for id in cut} <= losses, shown
        assert all(times == 1 for id, times in ran.items() if id != "reads"), shown
        assert all(steps[id]["attempt"] >= times for id, times in ran.items()), shown
        for line in shown.splitlines():
            assert not line.startswith("ok ") or line.split()[1] not in cut
        turns = [t for t in desk.json("traces", "--type", "reader") if t["run"] == self.id]
        assert len(turns) >= len(desk.logged("pid")) - self._turns
        assert all(t["ended_at"] and t["spent"]["input_tokens"] for t in turns if t["attempt"] == 1)
        if cut:
            desk("workflow", "resume", self.id, "--redo", "*", cwd=desk.root)
        assert set(Counter(self.noted("trace")) - ran) <= cut
        assert set(self.noted("trace")) == {*steps} - {"agent", "far", "near"}
        assert self.noted("twice") == []
        incidents = desk.json("incidents")
        assert len(incidents) == self.planted, incidents
        assert all("planted by the chaos suite" in json.dumps(each) for each in incidents)


def crash_steps(stage):
    for actor, id in HELD.items():
        stage.crash(f"workflows/{stage.id}/{id}", actor)
    return set(HELD.values())


def crash_cluster(stage):
    stage.crash("upkeep/cluster", "Cluster")


def kill_link(stage):
    stage.link().kill()


def freeze_link(stage):
    stage.freeze(stage.link())


def kill_outposts_core(stage):
    stage.cluster.outpost(worker := stage.worker_of("reads"))[1].kill()
    return [worker]


def kill_outposts_keeper(stage):
    stage.cluster.outpost(worker := stage.worker_of("far"))[0].kill()
    return [worker]


def kill_whole_outpost(stage):
    both = stage.cluster.outpost(worker := stage.worker_of("reads"))
    for signum in (signal.SIGSTOP, signal.SIGKILL):
        for process in both:
            process.send_signal(signum)
    return [worker]


def freeze_outpost_and_other_worker(stage):
    """Together, since each takes a lease to be noticed."""
    worker = stage.worker_of("writes")
    for process in stage.cluster.outpost(worker):
        stage.freeze(process)
    other = next(w for w in stage.workers.values() if w is not worker and w.poll() is None)
    stage.freeze(other)
    return [worker, other]


def kill_worker(stage):
    (worker := stage.worker_of("far")).kill()
    stage.add_worker()
    return [worker]


FAULTS = (
    *(crash_steps, crash_cluster, kill_link, freeze_link, kill_worker),
    *(kill_outposts_core, kill_outposts_keeper, kill_whole_outpost),
    freeze_outpost_and_other_worker,
)


@pytest.fixture
def atenea(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("home"))
    yield desk
    desk.clean_up()


def test_every_promise_holds_through_each_fault(atenea, cluster, tmp_path, monkeypatch):
    chance = random.Random(int(os.environ.get("CHAOS_SEED", "1")))
    chosen = [each for each in FAULTS if os.environ.get("CHAOS_FAULTS", "") in each.__name__]
    cluster.scheduler()
    faulty = [*cluster.head.enter, sys.executable, PROGRAMS / "faulty_atenea.py", "sabotage"]
    with monkeypatch.context() as patch:
        patch.setattr(harness, "COMMAND", [*faulty, *harness.COMMAND[-3:]])
        atenea.start("")
    atenea.begin(tmp_path)
    atenea.models(cluster.settings().replace("far = 8", "far = 16"), TYPES)
    stage = Stage(atenea, cluster)
    stage.add_worker()
    stage.add_worker()
    try:
        for number, fault in enumerate(chance.sample(chosen, len(chosen))):
            began = time.monotonic()
            stage.begin(number)
            time.sleep(chance.uniform(0, 0.3))
            print(fault.__name__, end=" ", flush=True)
            stage.judge(fault(stage))
            print(f"{time.monotonic() - began:.1f} s")
    finally:
        stage.thaw()
