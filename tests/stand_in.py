"""A service whose model programs are programs/model_cli.py, and the events that those print."""

import json
import sys

from atenea.render.status import as_json
from atenea.render.traces import as_data
from atenea.store import traces, traces_db
from harness import PROGRAMS, Atenea, block, toml

WHOLE = {"completeness": 1}
FOUND = {"summary": "Tea, a.txt:1", "findings": "One. Two. Three. Four.", **WHOLE}
HANG = ["hang"]


def call(tool, **arguments):
    return ["call", tool, arguments]


def used(tokens, id="m1"):
    """Claude Code's account of one request."""
    return {"type": "assistant", "message": {"id": id, "usage": {"input_tokens": tokens}}}


def result(answer=FOUND, usd=0.01, **more):
    ending = {"type": "result", "subtype": "success", "structured_output": answer}
    return ending | {"total_cost_usd": usd, "modelUsage": {"m": {"inputTokens": 100}}} | more


def finish(reason="stop", cost=0.01, tokens=100):
    """The end of one of OpenCode's steps."""
    part = {"reason": reason, "cost": cost, "tokens": {"input": tokens}}
    return {"type": "step_finish", "sessionID": "s", "part": part}


def text(value):
    said = value if isinstance(value, str) else json.dumps(value)
    return {"type": "text", "part": {"text": said}}


def step(id, agent, budget_usd=0.5, effects=("read",), **keys):
    task = {"objective": f"do {id}", "criterion": "done"}
    return block("step", **task | keys, id=id, agent=agent, effects=effects, budget_usd=budget_usd)


class Desk(Atenea):
    """Each test has a repository and a script of its own, on one shared service."""

    def begin(self, folder):
        self.root, self._script = folder / "shop", folder / "script.json"
        (self.root / ".git").mkdir(parents=True)
        (self.root / "a.txt").write_text("green tea\n")
        self.program = folder / "model"
        self.program.write_text(
            f'#!/bin/sh\nexec {sys.executable} -IS {PROGRAMS}/model_cli.py "$@"'
        )
        self.program.chmod(0o755)
        self.env["SCRIPT"] = str(self._script)
        self.models()

    def models(self, *more, **keys):
        roles = dict.fromkeys(("explore", "plan", "implement", "review", "audit"), "p/m")
        keys = {"binary": self.program} | roles | keys
        table = "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
        self.settings('extends = "builtin"', f"[model]\n{table}", *more)
        self.request("reload")

    def request(self, op, **fields):
        with self.call(op, **fields) as call:
            list(call)
        assert not call.exit_code

    def script(self, *steps, **by_model):
        self._script.write_text(json.dumps({"*": steps, **by_model}))

    def logged(self, key):
        log = self._script.with_suffix(".json.log")
        entries = map(json.loads, log.read_text().splitlines() if log.exists() else ())
        return [entry[key] for entry in entries if key in entry]

    def plan(self, *steps, **keys):
        head = "".join(f"{k} = {toml(v)}\n" for k, v in ({"budget_usd": 9} | keys).items())
        (self.root / "plan.toml").write_text(head + "".join(steps))
        return "workflow", "run", self.root / "plan.toml"

    def flow(self, *steps, **keys):
        """Run these steps. Returns the trace of each one's last attempt."""
        run = self.json(*self.plan(*steps, **keys), cwd=self.root, code=None)
        return [each["trace_id"] and self.trace(each["trace_id"]) for each in run["steps"]]

    def one(self, agent="reader", budget_usd=0.5, effects=("read",), **keys):
        return self.flow(step("it", agent, budget_usd, effects), **keys)[0]

    def trace(self, id):
        with traces_db.opened(str(self.state / "traces.db")) as db:
            return json.loads(as_json(as_data(traces.get(db, id))))


def why(trace):
    return f"{trace['verdict']} {trace['reason']['kind']}: {trace['reason']['text']}"
