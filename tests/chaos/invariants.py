"""What has to hold after every fault."""

import contextlib
import json
import os
import re
import resource
import time
from collections import Counter, defaultdict

from atenea.store import runs
from atenea_wire.client import NotRunning
from chaos.world import BACKENDS
from harness import PATIENCE_S, eventually, walk

SABOTAGE = "planted by the chaos suite"
_RLIMIT_LOCKS = 10
# An actor may give way to a shortage, and start again, unless a process would end with it.
_SHORTAGE = re.compile("^(?!processes|mcp/).*(Too many open files|No space left|ImportError)")


def processes():
    """The parent and the state of every process in the namespace."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].split()
            found[int(name)] = int(fields[1]), fields[0].decode()
    return found


def below(roots, table):
    children = defaultdict(list)
    for pid, (parent, _) in table.items():
        children[parent].append(pid)
    found = list(roots)
    for pid in found:
        found += children[pid]
    return found


def mark(pid):
    with contextlib.suppress(ProcessLookupError):
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]


class Tail:
    """The whole lines that files have gained."""

    def __init__(self):
        self._offsets = Counter()

    def __call__(self, path):
        with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
            file.seek(self._offsets[path])
            data = file.read()
            data = data[: data.rfind(b"\n") + 1]
            self._offsets[path] += len(data)
            yield from data.splitlines()

    def records(self, path):
        for line in self(path):
            with contextlib.suppress(ValueError):  # Torn by a kill, or by a full disk
                yield json.loads(line)


class Checker:
    def __init__(self, world, load):
        self.world = world
        self.load = load
        self.nodes = {}
        self._tail = Tail()
        self._seen = set()
        self._pid_of = {}  # By session
        self._receipts = defaultdict(list)
        self._scarcities = 0
        self._root_crashed = False

    def check(self):
        self.settle()
        assert not self.world.problems, "\n".join(self.world.problems)
        self.no_duplicate()
        self.no_repeated_write()
        self.no_lost_receipt()
        self.no_other_crash()
        self.no_signal_to_a_bystander()

    def settle(self):
        """The tree is whole again, and every process is accounted for."""
        deadline, suspects = time.monotonic() + PATIENCE_S, None
        while True:
            try:
                status = self.world.status()
            except NotRunning:  # A keeper gives up on a core that crashes five times in a row.
                assert self.world.service.wait(PATIENCE_S) == 1 and self.world.sabotaged_root
                with self.world.has_service:
                    self.world.launch()
                continue
            self.nodes = {node["path"]: node for node in walk(status["tree"])}
            table = processes()
            unsettled = self._unsettled(table)
            strays = self._strays(status, table)
            suspects = strays if suspects is None or unsettled else suspects & strays
            if not unsettled and not suspects:
                return
            assert not self.world.problems, "\n".join(self.world.problems)
            assert time.monotonic() < deadline, (unsettled, [_describe(pid) for pid in suspects])
            time.sleep(0.002)

    def _unsettled(self, table):
        wanted = self.world.lasting_paths()
        found = [f"{path} is missing" for path in wanted - self.nodes.keys()]
        for path, node in self.nodes.items():
            temporary = path.startswith(("workflows/", "chats/"))
            if node["state"] == "down" and SABOTAGE in (node["reason"] or ""):
                self.world.attempt("operate", verb="restart", names=[path])  # Its budget is spent.
                found.append(node)
            elif path in wanted:
                is_alive = table.get(node["pid"], (0, "Z"))[1] not in "ZT"
                found += [node] * (node["state"] != "ready" or not is_alive)
            elif path.startswith("processes/extra") or node["state"] == "down":
                found.append(node)
            elif not temporary and node["lifecycle"] is None and node["kind"] != "process":
                found += [node] * (node["state"] != "ready")
        return found

    def _strays(self, status, table):
        """Those that are neither under a leader of the tree, nor orphans that bear its mark."""
        leaders = {node["pid"] for node in self.nodes.values() if node["pid"]}
        marks = set(map(mark, leaders)) - {None}
        adopted = [p for p in below([status["parent_pid"]], table) if mark(p) in marks]
        ours = [pid for pid, (parent, _) in table.items() if parent == os.getpid()]
        ours.remove(status["parent_pid"])
        known = {1, os.getpid(), status["parent_pid"], status["pid"]}
        return table.keys() - known - set(below([*leaders, *adopted, *ours], table))

    def everything_works(self):
        """Each kind of work succeeds again."""
        before, deadline = self.load.tally(), time.monotonic() + 2 * PATIENCE_S
        while stuck := [work for work, done in self.load.tally().items() if done == before[work]]:
            assert time.monotonic() < deadline, stuck
            self.check()
            time.sleep(0.02)

    @contextlib.contextmanager
    def nobody_hangs(self):
        """Every call that is open now gets its answer, before another fault can hide that."""
        before = [(chat, chat.rounds) for chat in self.load.chats]
        yield
        for chat, rounds in before:
            eventually(lambda chat=chat, rounds=rounds: chat.rounds > rounds or self.world.problems)

    def no_duplicate(self):
        path = self.world.home / "duplicates"
        assert not path.exists(), f"started beside what was left of it: {path.read_text()}"

    def no_repeated_write(self):
        answered = [c.echoed.popleft() for c in self.load.chats for _ in range(len(c.echoed))]
        written = [line for one in self.load.planners for line in self._tail(one.ledger)]
        for name in BACKENDS:
            for message in self._tail.records(self.world.home / f"{name}.journal"):
                # An HTTP server turns away, unread, what comes in a session of its predecessor.
                session = message.get("headers", {}).get("Mcp-Session-Id")
                is_own = (
                    not session
                    or self._pid_of.setdefault(session, message["pid"]) == message["pid"]
                )
                if is_own and message.get("method") == "tools/call":
                    written.append(message["params"]["arguments"]["text"])
        for write in written:
            assert write not in self._seen, f"done twice: {write}"
            self._seen.add(write)
        assert self._seen.issuperset(answered), f"in no journal: {set(answered) - self._seen}"

    def no_lost_receipt(self):
        """A chat's rounds never overlap, so the time says which calls a receipt is of."""
        due = {chat: len(chat.receipts_due) for chat in self.load.chats}
        for path in (self.world.state / "receipts").glob("*.jsonl"):
            for receipt in self._tail.records(path):
                is_ok = receipt["verdict"] == "ok"
                self._receipts[receipt.get("client"), is_ok].append(receipt["at"])
        for chat, count in due.items():
            for _ in range(count):
                began_at, ended_at, is_ok, number, message = chat.receipts_due.popleft()
                times = self._receipts[chat.label, is_ok]
                times[:] = (at for at in times if at >= began_at)
                assert sum(at <= ended_at for at in times) >= number, (
                    chat.label,
                    began_at,
                    message,
                )

    def no_other_crash(self):
        """Whatever the fault, Atenea's own code raises nothing but what was planted."""
        was_short, self._scarcities = (
            self._scarcities != self.world.scarcities,
            self.world.scarcities,
        )
        for incident in self._tail.records(self.world.state / "incidents.jsonl"):
            text = f"{incident['detail']}\n{incident.get('stack', '')}"
            if incident["op"] == "core.recover":
                gave_up = "status 70" in text and self._root_crashed
                assert gave_up or "SIGKILL" in text or "an earlier Atenea" in text, text
                self._root_crashed = False
            elif incident.get("stack"):
                self._root_crashed |= text.startswith("atenea: ")
                assert SABOTAGE in text or (was_short and _SHORTAGE.search(text)), text

    def no_signal_to_a_bystander(self):
        for pid in self.world.bystanders:
            with open(f"/proc/{pid}/status") as file:
                status = dict(line.split(":\t", 1) for line in file if ":\t" in line)
            pending = int(status["SigPnd"], 16) | int(status["ShdPnd"], 16)
            assert not pending and status["State"][0] not in "TZ", status

    def no_lost_record(self):
        """Once the load has stopped, since it reads everything."""
        for planner in self.load.planners:
            for run_id, statuses in planner.finals.items():
                assert [step.status for step in runs.look_up(run_id).steps] == statuses, run_id
        self.world("metrics", "flush")
        attempts = sum(row["attempts"] for row in self.world.json("metrics")["rows"])
        due = sum(chat.searches_due for chat in self.load.chats)
        sent = sum(chat.searches_sent for chat in self.load.chats)
        assert due <= attempts <= sent, (due, attempts, sent)

    def nothing_is_left(self):
        left = processes().keys() - {1, os.getpid(), *self.world.bystanders}
        assert not left, [_describe(pid) for pid in left]


def _describe(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as file:
        return pid, processes().get(pid), file.read().replace("\0", " ")[:200]
