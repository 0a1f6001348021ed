"""Plans and agents for tests of workflows. Steps run in the scratch home."""

import json
import sys

from harness import PROGRAMS, block, eventually

READS = ["read", "process"]
OK = {"verdict": "ok", "result": {"said": "yes"}}
REFUSAL = {"verdict": "failed", "reason": {"kind": "invalid_input", "text": "not good enough"}}
OK_LINE = f"echo '{json.dumps(OK)}'"


def plan(atenea, *steps, name="plan.toml", top=""):
    path = atenea.home / name
    path.write_text(top + "\n" + "".join(steps))
    return path


def step(id, run="true", **keys):
    """It notes each of its runs in the file `trace`."""
    return block("step", id=id, run=f"echo {id} >> trace; {run}", **keys)


def held(id, **keys):
    """A step that notes its pid, and then waits until the file `ID.go` is there."""
    return step(id, wait_line(id), **keys)


def wait_line(id):
    return f"echo $$ >> {id}.pid; until [ -e {id}.go ]; do sleep 0.02; done"


def started(atenea, id, times=1):
    """The pid of that run of a held step."""
    path = atenea.home / f"{id}.pid"
    eventually(lambda: path.exists() and path.read_text().count("\n") >= times)
    return int(path.read_text().split()[times - 1])


def release(atenea, *ids):
    for id in ids:
        (atenea.home / f"{id}.go").touch()


def trace(atenea):
    path = atenea.home / "trace"
    return path.read_text().split() if path.exists() else []


def agent_type(name, **keys):
    """A block for programs/agent.py."""
    usual = {
        "kind": "specialized",
        "summary": "Does as it is told",
        "command": sys.executable,
        "args": ["-IS", PROGRAMS / "agent.py"],
        "context": ["repository"],
        "effects": ["read"],
        "max_duration": "60s",
        "max_tokens": 1,
        "result": [{"name": "said", "type": "string"}],
    }
    return block("agent", name=name, **usual | keys)


TYPES = agent_type("worker") + agent_type("judge", pool="review")


def task(id, *turns, agent="worker", **keys):
    objective = json.dumps(turns or [OK])
    usual = {"objective": objective, "criterion": f"{id}.seen", "effects": ["read"]}
    return block("step", id=id, agent=agent, **usual | keys)


def assignments(atenea, id):
    return [json.loads(line) for line in (atenea.home / f"{id}.seen").read_text().splitlines()]


def statuses(run):
    return {step["id"]: step["status"] for step in run["steps"]}


def by_id(run):
    return {step["id"]: step for step in run["steps"]}
