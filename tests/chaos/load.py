"""Work that goes on through every fault. Each worker checks what it gets, and notes promises."""

import contextlib
import http.client
import itertools
import json
import random
import subprocess
import threading
import time
import traceback
from base64 import b64decode, b64encode
from collections import Counter, deque

from atenea.cli.work import caller
from atenea.store import runs
from atenea_supervision.logs import timestamp
from atenea_wire.failure import Failure
from chaos.world import BACKENDS, DASHBOARD_PORT, MCP_PORT, RELAY_PORT, alone
from harness import PATIENCE_S, ask, block
from mcp_harness import LEGACY, MODERN, Client, HttpClient, events
from planning import READS, task

_CUT_OFF = (OSError, http.client.HTTPException)
_WORK = (*(f"raw.{name}" for name in BACKENDS), "code.search", "runs", "connections", "dashboard")
_serials = itertools.count()


class Worker(threading.Thread):
    pause_s = 0.02

    def __init__(self, world, seed):
        super().__init__(daemon=True)
        self.world = world
        self.random = random.Random(seed)
        self.stopping = threading.Event()
        self.rounds = 0
        self.done = Counter()  # By what was done

    def run(self):
        try:
            while not self.stopping.wait(self.pause_s):
                self.rounds += 1
                self.work()
            self.close()
        except BaseException:
            self.world.problems.append(f"{type(self).__name__}: {traceback.format_exc()}")

    def close(self):
        pass


class Chat(Worker):
    """All chats use the same ids and progress tokens, and each call carries a text of its own."""

    def __init__(self, world, seed, version):
        super().__init__(world, seed)
        self.version = version
        self.label = f"chat-{seed}"
        self.client = None
        self.receipts_due = deque()  # From when until when, whether of successes, and how many
        self.echoed = deque()  # Texts that a backend has answered
        self.upheavals = 0  # When the chat last knew itself to be connected
        self.searches_due = self.searches_sent = 0

    def calls(self):
        """A few at once, by id."""
        chosen, self._began_at, self._stored = {}, timestamp(time.time()), Counter()
        for id in range(self.random.randint(1, 3)):
            text = f"{self.label}/{next(_serials)}"
            server = self.random.choice(self.backends)
            tool = self.random.choice(("echo", "sleep"))
            name, arguments = f"raw.{server}.{tool}", {"text": text, "seconds": 0.005}
            if self.random.random() < 0.03:
                name, arguments = "code.search", {"query": text, "repository": "project"}
                self.searches_sent += 1
            chosen[id] = {"name": name, "arguments": arguments, "_meta": {"progressToken": id}}
        return chosen

    def judge(self, message, open_calls, scarcities):
        if message.get("method") == "notifications/progress":
            sent = open_calls[message["params"]["progressToken"]]
            assert message["params"]["message"] == sent["arguments"]["text"], (sent, message)
        elif "method" not in message:
            sent = open_calls.pop(message["id"])  # A second answer finds nothing here.
            result = message.get("result", {"isError": True})
            is_ok = not result.get("isError")
            could_be_stored = scarcities == self.world.scarcities and scarcities % 2 == 0
            if could_be_stored and (is_ok or not self.may_be_cut_off()):
                self._stored[is_ok] += 1
                span = self._began_at, timestamp(time.time())
                self.receipts_due.append((*span, is_ok, self._stored[is_ok], message))
            if not is_ok:
                return
            self.done[sent["name"].removesuffix(".echo").removesuffix(".sleep")] += 1
            if sent["name"] == "code.search":
                self.searches_due += could_be_stored
            else:
                assert result["content"][0]["text"] == sent["arguments"]["text"], (sent, message)
                self.echoed.append(sent["arguments"]["text"])

    def may_be_cut_off(self):
        return self.upheavals % 2 or self.upheavals != self.world.upheavals


class StdioChat(Chat):
    backends = BACKENDS

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.killed = None

    def work(self):
        if not self.client:
            with self.world.has_service:  # Or the bridge would start one.
                self.client = Client(self.world, version=self.version, name=self.label, greet=False)
                with self._unless_killed():
                    self.client.greet()
            return
        scarcities, self.upheavals = self.world.scarcities, self.world.upheavals
        open_calls = self.calls()
        with self._unless_killed():
            for id, params in open_calls.items():
                self.client.send("tools/call", params, id)
            while open_calls:
                self.judge(self.client.take(lambda _: True), open_calls, scarcities)

    def close(self):
        if self.client:
            assert self.client.close() == 0 or self.killed is self.client
            self.world.forget(self.client.process)

    @contextlib.contextmanager
    def _unless_killed(self):
        try:
            yield
        except (AssertionError, BrokenPipeError) as error:
            turned_away = "atenea: unavailable: " in str(error) and "too many open" in str(error)
            killed = self.killed is self.client and self.client.process.wait(PATIENCE_S) < 0
            if not killed and not turned_away:
                raise
            client, self.client = self.client, None
            self.world.forget(client.process)


class HttpChat(Chat):
    backends = tuple(name for name in BACKENDS if name != "private")

    def work(self):
        upheavals = self.world.upheavals
        try:
            if self.client:
                self._call()
            else:
                self.upheavals = upheavals
                self._greet()
        except TimeoutError:
            raise
        except _CUT_OFF:
            if not self.may_be_cut_off():
                raise
            self.client = None
        self.upheavals = upheavals

    def _greet(self):
        client = HttpClient(self.world, MCP_PORT, self.version, greet=False)
        client.info["name"] = self.label
        with client.open(client.message(*self._greeting(client))) as response:
            if response.status != 200:
                raise ConnectionError(response.status, response.read())
        self.client = client

    def _call(self):
        scarcities, open_calls = self.world.scarcities, self.calls()
        for id, params in list(open_calls.items()):
            with self.client.open(self.client.message("tools/call", params, id)) as response:
                if response.status != 200:
                    raise ConnectionError(response.status, response.read())
                for message in events(response):
                    self.judge(message, open_calls, scarcities)
            if id in open_calls:
                raise ConnectionError(f"{params} was not answered")

    def _greeting(self, client):
        if self.version == MODERN:
            return "server/discover", {}
        offer = {"protocolVersion": self.version, "capabilities": {}, "clientInfo": client.info}
        return "initialize", offer


class Visitor(Worker):
    """Goes through a `listen` port, and reads the dashboard."""

    pause_s = 0.1

    def work(self):
        text = f"visit-{next(_serials)}"
        with contextlib.suppress(ConnectionError):
            said = ask(RELAY_PORT, f"echo {text}")
            assert said in (text, ""), said
            self.done["connections"] += bool(said)
        if self.random.random() < 0.2:
            self._read(self.random.choice(("/metrics", "/api/v1/workflows", "/api/v1/snapshot")))

    def _read(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", DASHBOARD_PORT, timeout=PATIENCE_S)
        with (
            contextlib.closing(connection),
            contextlib.suppress(ConnectionError, FileNotFoundError, http.client.HTTPException),
        ):
            token = (self.world.state / "dashboard.token").read_text().strip()
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            assert response.status in (200, 503), (path, response.status, response.read())
            self.done["dashboard"] += response.status == 200


class Planner(Worker):
    """Starts a run, and resumes it. What may have written runs again only in a second round."""

    pause_s = 0.03

    def __init__(self, world, seed):
        super().__init__(world, seed)
        self.ledger = world.home / f"writes-{seed}"
        self.ledger.touch()
        self.run_id = None
        self.command = None  # While the run is attached to a command line
        self.finals = {}  # By run: the statuses that it was left with
        self._seen_ok = set()
        self._resumes = 0
        self._is_redone = False

    def work(self):
        if self.run_id is None:
            self._submit()
        elif (run := self._look()) and run.state != "running":
            if self._is_redone or run.tally.keys() == {"ok"}:
                self._leave(run)
            elif run.state in ("finished", "rejected") or self._resumes >= 2:
                self._redo(run)
            else:
                self._resumes += 1
                self.world.attempt("resume", id=run.id, detach=True, caller=caller())
        else:
            assert time.monotonic() - self._began_s < 4 * PATIENCE_S, f"{self.run_id} never ends"

    def close(self):
        while self.run_id:
            time.sleep(self.pause_s)
            self.work()

    def _plan(self):
        def step(id, line, **keys):
            return block("step", id=id, run=alone(f"{self._tag}-{id}", line), **keys)

        def writes(id, line, **keys):
            return step(id, f"echo {self._tag}$ROUND {id} >> {self.ledger}; {line}", **keys)

        read = task("agent", needs=["first"], criterion="/dev/null")
        return "".join(
            [
                writes("first", "seq 100"),
                writes("messy", "setsid sleep 9005 & sleep 0.05", needs=["first"]),
                writes("user", "sleep 0.05", uses=["used"]),
                step("reader", "sleep 0.1", effects=READS, retries=1),
                read,
                block("step", id="warm", agent="filereader", files=["src/a.py"], **_WARM),
                writes("last", "true", after=["messy", "user", "reader"]),
            ]
        )

    def _submit(self):
        self._tag, self._began_s = f"plan-{next(_serials)}", time.monotonic()
        self._seen_ok, self._resumes, self._is_redone = set(), 0, False
        self._ledger_from = self.ledger.stat().st_size
        fields = {"name": self._tag, "text": self._plan(), "repository": "project"}
        if self.random.random() < 0.1:
            run = self._run_attached(fields["text"])
        else:
            fields |= {"launch": True, "detach": True, "json": True, "caller": caller()}
            run = self.world.attempt("submit", **fields)
        self.run_id = run and run["id"]

    def _run_attached(self, text):
        words = ("workflow", "run", "/dev/stdin", "--json", "--repository", "project")
        self.command = command = self.world.spawn(*words, stdin=subprocess.PIPE)
        printed, said = command.communicate(text, 4 * PATIENCE_S)
        self.command = None
        self.world.forget(command)
        assert "internal error" not in said, said
        return json.loads(printed) if printed.endswith("}\n") else None

    def _look(self):
        scarcities = self.world.scarcities
        try:
            run = runs.look_up(self.run_id)
        except Failure:
            if scarcities % 2 or scarcities != self.world.scarcities:
                return None
            raise
        ok = {step.id for step in run.steps if step.status == "ok"}
        assert self._seen_ok <= ok, f"{run.id} lost {self._seen_ok - ok}"
        self._seen_ok = ok
        return run

    def _redo(self, run):
        self._agree_with_the_ledger(run)
        self._is_redone, self._seen_ok = True, self._seen_ok - {"last"}  # Which is clean-up
        who = caller()
        who["raw_env"] = b64encode(b64decode(who["raw_env"]) + b"ROUND=-again\0").decode()
        self.world.attempt("resume", id=run.id, detach=True, redo=["*"], failed=True, caller=who)

    def _agree_with_the_ledger(self, run):
        with self.ledger.open("rb") as file:
            file.seek(self._ledger_from)
            lines = file.read().decode().splitlines()
        written = Counter(line.split()[1] for line in lines if line.split()[0] == self._tag)
        for step in run.steps:
            if "write" in step.effects:
                allowed = {"ok": [1], "pending": [0], "blocked": [0]}.get(step.status, [0, 1])
                assert written[step.id] in allowed, (run.id, step, written)

    def _leave(self, run):
        if not self._is_redone:
            self._agree_with_the_ledger(run)
        self.finals[run.id] = [step.status for step in run.steps]
        self.done["runs"] += all(step.status == "ok" for step in run.steps)
        self.run_id = None


_WARM = {"objective": "Read it", "criterion": "It is read", "effects": ["read"]}


class Load:
    def __init__(self, world, seed):
        seeds = itertools.count(seed * 100)
        self.stdio = [StdioChat(world, next(seeds), v) for v in (LEGACY, LEGACY, MODERN)]
        self.chats = [*self.stdio, *(HttpChat(world, next(seeds), v) for v in (LEGACY, MODERN))]
        self.planners = [Planner(world, next(seeds)) for _ in range(2)]
        self.workers = [*self.chats, *self.planners, Visitor(world, next(seeds))]

    def start(self, slower):
        for worker in self.workers:
            worker.pause_s *= slower
            worker.start()

    def stop(self):
        for worker in self.workers:
            worker.stopping.set()
        for worker in self.workers:
            worker.join()

    def tally(self):
        done = Counter(dict.fromkeys(_WORK, 0))
        for worker in self.workers:
            done.update(dict(worker.done))
        return done
