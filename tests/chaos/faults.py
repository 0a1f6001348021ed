"""The faults. Each returns once it has landed, and leaves the recovery to Atenea."""

import contextlib
import itertools
import os
import resource
import signal
import time

from atenea.cli.work import caller
from atenea_wire.failure import Failure
from chaos.invariants import below, processes
from harness import PATIENCE_S, eventually, gone

WEIGHTS = {}  # Per thousand
UPHEAVALS = {"kill_core", "kill_parent", "kill_both", "crash_actor", "crash_supervisor"}
UPHEAVALS |= {"exhausted_descriptors"}
_BAD_SETTINGS = ("", "[[process]\n", "\n[[process]]\nid = 3\n", "\n[logs]\nkep = 1\n", "\0\xff")


def fault(weight):
    def register(method):
        WEIGHTS[method.__name__] = weight
        return method

    return register


def _kind(node):
    """Nodes that differ in this may have actors of different classes."""
    if node["kind"] == "step":
        return node["path"].rpartition("/")[2]
    is_fixed = node["path"].count("/") == 0 or node["path"].startswith(("upkeep/", "control/"))
    return node["path"] if is_fixed else node["kind"]


class Faults:
    """A fault returns False if it found nothing to strike, and is then not counted."""

    def __init__(self, world, load, checker, random):
        self.world = world
        self.load = load
        self.checker = checker
        self.random = random
        self.crashed_kinds = set()  # The actors' classes
        self._struck_kinds = set()
        self.reused_pids = 0
        self.is_alone = True  # The tree is whole, and no other fault comes with this one.

    # Children, backends and steps

    @fault(224)
    def kill_child(self):
        return self._kill(self._leader("processes/"))

    @fault(50)
    def kill_descendant(self):
        leader = self._leader("processes/forest")
        rest = below([leader], processes())[1:] if leader else ()
        return bool(rest) and self._kill(self.random.choice(rest))

    @fault(40)
    def kill_child_and_take_its_pid(self):
        return self._kill(pid := self._leader("processes/")) and self._take(pid)

    @fault(80)
    def freeze_child(self):
        return self._freeze_then_thaw_or_restart(self._node("processes/"))

    @fault(3)
    def freeze_until_replaced(self):
        pid = self._leader("processes/web")  # Whose health is checked
        if is_frozen := self._signal(pid, signal.SIGSTOP):
            assert gone(pid)
        return is_frozen

    @fault(60)
    def kill_backend(self):
        return self._kill(self._leader("mcp/"))

    @fault(40)
    def freeze_backend(self):
        return self._freeze_then_thaw_or_restart(self._node("mcp/"))

    @fault(50)
    def kill_step(self):
        return self._kill(self._leader("workflows/"))

    @fault(20)
    def freeze_step(self):
        return self._freeze(self._leader("workflows/"))

    @fault(20)
    def kill_helper(self):
        return self._kill(self._leader(("upkeep/", "control/", "runners/")))

    # Clients

    @fault(25)
    def kill_client(self):
        chat = self.random.choice(self.load.stdio)
        chat.killed = client = chat.client
        return bool(client) and client.process.kill() is None

    @fault(30)
    def freeze_client(self):
        client = self.random.choice(self.load.stdio).client
        return bool(client) and self._freeze(client.process.pid)

    @fault(30)
    def end_workflow_command(self):
        command = self.random.choice(self.load.planners).command
        signum = self.random.choice((signal.SIGKILL, signal.SIGINT))
        return bool(command) and command.send_signal(signum) is None

    # The core and its parent

    @fault(6)
    def kill_core(self):
        return self._kill(self.world.core_pid(), signal.SIGKILL)

    @fault(20)
    def freeze_core(self):
        return self._freeze(self.world.core_pid(), self.kill_child)

    @fault(20)
    def freeze_parent(self):
        return self._freeze(self.world.service.pid, self.kill_child)

    @fault(3)
    def freeze_past_timers(self):
        """For longer than any grace, idle timeout or probe of this world lasts."""
        client = self.random.choice(self.load.stdio).client
        leaders = map(self._leader, ("mcp/", "workflows/", "processes/"))
        pids = [self.world.core_pid(), self.world.service.pid, client and client.process.pid]
        pid = self.random.choice([pid for pid in (*pids, *leaders) if pid])
        return self._freeze(pid, self.kill_child, seconds=(0.7, 2.5))

    @fault(3)
    def kill_parent(self):
        with self.world.has_service:
            self.world.service.kill()
            self.world.service.wait()
            self.world.launch()

    @fault(3)
    def kill_both(self):
        world = self.world
        with world.has_service:
            core = world.core_pid()
            self._signal(core, signal.SIGSTOP)
            world.service.kill()
            world.service.wait()
            self._kill(core, signal.SIGKILL)
            if self._kill(pid := self._leader("processes/plain")):  # Nobody sees this one go.
                self._take(pid)
            world.launch()

    # Actors

    @fault(100)
    def crash_actor(self):
        return self._crash(lambda node: node["kind"] != "supervisor")

    @fault(8)
    def crash_supervisor(self):
        self.world.sabotaged_root = True
        return self._crash(lambda node: node["kind"] == "supervisor")

    # Operators and settings

    @fault(60)
    def operate(self):
        path = self.random.choice(sorted(self.world.lasting_paths()))
        for verb in self.random.choice((["restart"], ["stop", "start"], ["stop", "restart"])):
            order = {"verb": verb, "names": [path], "json": True}
            if self.is_alone:
                self.world.request("operate", **order)
                assert gone(self.checker.nodes[path]["pid"], within=0)
            elif verb == "stop":
                self.world.attempt("operate", **order)
            else:
                eventually(lambda order=order: self.world.attempt("operate", **order))

    @fault(15)
    def cancel_run(self):
        run_id = self.random.choice(self.load.planners).run_id
        return bool(run_id) and self.world.attempt("cancel", id=run_id, caller=caller()) is None

    @fault(45)
    def good_reload(self):
        world = self.world
        id = self.random.choice(sorted(world.lasting_paths())).partition("/")[2]
        match self.random.randrange(3):
            case 0:
                world.editions[id] = world.editions.get(id, 0) + 1
            case 1:
                world.extras ^= {f"extra-{self.random.randrange(3)}"}
            case 2:
                world.lanes = self.random.randint(1, 6)
        world.settings(*world.blocks())
        world.attempt("reload")

    @fault(30)
    def bad_reload(self):
        world, bad = self.world, self.random.choice(_BAD_SETTINGS)
        world.config.write_text(world.config.read_text() + bad if bad else "")
        try:
            world.request("reload")
        except Failure as failure:
            assert "internal error" not in failure.message, failure.message
        else:
            raise AssertionError(f"settings that end in {bad!r} were taken")
        world.settings(*world.blocks())

    # Scarcity

    @fault(8)
    def full_disk(self):
        with self._scarcity():
            self.world.disk.fill()
            self._meanwhile(self.kill_child, self.kill_backend, self.kill_step, self.good_reload)
            self.world.disk.free()

    @fault(7)
    def exhausted_descriptors(self):
        if not (core := self.world.core_pid()):
            return False
        with self._scarcity(), contextlib.suppress(ProcessLookupError, FileNotFoundError):
            used = set(map(int, os.listdir(f"/proc/{core}/fd")))
            free = (fd for fd in itertools.count() if fd not in used)
            limit = next(itertools.islice(free, self.random.randrange(4), None))
            limits = resource.prlimit(core, resource.RLIMIT_NOFILE)
            resource.prlimit(core, resource.RLIMIT_NOFILE, (max(limit, 16), limits[1]))
            self._meanwhile(self.kill_child, self.kill_backend, self.kill_client)
            resource.prlimit(core, resource.RLIMIT_NOFILE, limits)
            for pid in below([core], processes())[1:]:  # What was spawned meanwhile inherited it.
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        return True

    @contextlib.contextmanager
    def _scarcity(self):
        self.world.scarcities += 1
        yield
        self.world.scarcities += 1

    def _meanwhile(self, *faults):
        for strike in self.random.sample(faults, 2):
            strike()
            time.sleep(self.random.uniform(0, 0.15))

    def _node(self, prefix):
        found = [n for p, n in self.checker.nodes.items() if p.startswith(prefix) and n["pid"]]
        return self.random.choice(found) if found else None

    def _leader(self, prefix):
        return (node := self._node(prefix)) and node["pid"]

    def _signal(self, pid, signum):
        """Every pid in this namespace is of a process that we started, or that one of those did."""
        if not pid or pid in (1, os.getpid(), *self.world.bystanders):
            return False
        try:
            os.kill(pid, signum)
        except ProcessLookupError:
            return False
        return True

    def _kill(self, pid, signum=None):
        if not self._signal(pid, signum := signum or self.random.choice((9, 9, 15, 11))):
            return False
        assert signum != signal.SIGKILL or gone(pid)
        gone(pid, within=0.05)  # It may ignore the others.
        return True

    def _freeze(self, pid, meanwhile=lambda: None, seconds=(0, 0.03)):
        if not self._signal(pid, signal.SIGSTOP):
            return False
        meanwhile()
        time.sleep(self.random.uniform(*seconds))
        self._signal(pid, signal.SIGCONT)
        return True

    def _freeze_then_thaw_or_restart(self, node):
        def restart():
            if self.random.random() < 0.5:
                self.world.attempt("operate", verb="restart", names=[node["path"]])

        return bool(node) and self._freeze(node["pid"], restart)

    def _take(self, pid):
        """Start a bystander under that pid, once its parent has collected it."""
        deadline = time.monotonic() + PATIENCE_S / 100
        while os.path.exists(f"/proc/{pid}") and time.monotonic() < deadline:
            time.sleep(0.001)
        self.reused_pids += self.world.add_bystander(pid) == pid
        if len(self.world.bystanders) > 8:
            self.checker.no_signal_to_a_bystander()
            self.world.dismiss_bystander(self.world.bystanders[1])
        return True

    def _crash(self, wanted):
        """A kind of actor is as likely as any other, and far likelier until it has been struck."""
        kinds = {}
        for path, node in self.checker.nodes.items():
            if wanted(node):
                kinds.setdefault(_kind(node), []).append(path)
        weights = [1 if kind in self._struck_kinds else 20 for kind in kinds]
        (kind,) = self.random.choices(list(kinds), weights)
        path = self.random.choice(kinds[kind])
        if crashed := self.world.attempt("signal", signum=0, names=[path], json=True):
            self.crashed_kinds.add(crashed)
            self._struck_kinds.add(kind)
        return bool(crashed)
