import pytest
import tomli_w

from atenea.settings import load
from atenea.workflow import compiler
from atenea.workflow.plan import parse_plan
from atenea_wire.failure import Failure

SETTINGS = """
contract = "3.6.0"

[workflow.lanes]
build = 2

[[process]]
id = "cache"
each = ["a", "b"]
run = "sleep 1"
lifecycle = "on_demand"

[[agent]]
name = "editor"
kind = "specialized"
summary = "Edits"
command = "edit"
env = ["MODE=1"]
context = ["repository"]
effects = ["read", "write"]
max_duration = "10m"
max_tokens = 500
result = [{ name = "done", type = "bool" }]
"""


class Plans:
    """Compiles plans, given as text or as step tables, against one scratch repository."""

    def __init__(self, root):
        self.root = root
        self.settings = load.parse(SETTINGS, None)

    def parse(self, steps, top):
        text = steps[0] if steps and isinstance(steps[0], str) else None
        return parse_plan(text or tomli_w.dumps({**top, "step": list(steps)}), "dir/plan.toml")

    def known(self, trusted=True):
        return {
            "agents": self.settings.agents,
            "lanes": self.settings.lanes,
            "processes": self.settings.processes,
            "process_families": self.settings.families,
            "trusted": trusted,
        }

    def compile(self, *steps, trusted=True, workdir=None, **top):
        plan = self.parse(steps, top)
        return compiler.compile_plan(
            plan, root=str(self.root), workdir=workdir, **self.known(trusted)
        )

    def expand(self, graph, *steps, replaces=(), trusted=True, **top):
        return compiler.expand(graph, self.parse(steps, top), replaces, **self.known(trusted))

    def refusal(self, *steps, **top):
        with pytest.raises(Failure) as refused:
            self.compile(*steps, **top)
        return refused.value


@pytest.fixture
def plans(tmp_path):
    return Plans(tmp_path)
