"""Whatever a plan holds, it compiles to a graph that can be stored and drawn, or is refused."""

import random

import msgspec
import tomli
import tomli_w

from atenea.render import workflow as render
from atenea.settings.repositories import Repository
from atenea.workflow import gates
from atenea.workflow import plan as plan_files
from atenea.workflow.digest import digest
from atenea.workflow.graph import Graph
from atenea.workflow.record import Record
from atenea.workflow.view import view
from atenea_wire.failure import Failure
from atenea_wire.messages import Screen

READ = {"agent": "filereader", "objective": "o", "criterion": "c", "effects": ["read"]}
STEPS = (
    {"id": "a", "run": "true", "each": ["x", 1], "files": ["f{{each}}"], "uses": ["cache"]},
    {"id": "b", "run": ["true"], "needs": ["a"], "env": {"A": "1"}, "cwd": "~", "timeout": "1s"},
    {"id": "c", "after": ["b"], "point_id": "P01", "point_title": "t", **READ},
    {"id": "d", "subject": "c", **READ, "agent": "reviewer"},
)
WORDS = ("", " ", "a", "b", "a-x", "ok", "\0", "\x1b[2J", "é\n", "{{each}}", "${", "~\0", "/", "1h")
NUMBERS = (0, -1, 1, 2**63, 10**400, 0.5, 1e308, float("inf"), float("nan"), True)
MARKS = ('"', "'", '"""', "'''", "\\", "#", "\n", "{", "}", ",", "[[step]]", "each = [", "]")


def value(rng, depth=2):
    match rng.randrange(4 if depth else 2):
        case 0:
            return rng.choice(WORDS)
        case 1:
            return rng.choice(NUMBERS)
        case 2:
            return [value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(WORDS): value(rng, depth - 1)}


def test_any_value_under_any_key_is_taken_or_refused(plans):
    rng = random.Random(1)
    top_keys = ("task", "criterion", "budget_usd", "max_duration", "max_tokens", "step")
    for _ in range(150):
        document = {"step": (steps := [dict(step) for step in STEPS])}
        for _ in range(rng.randint(1, 2)):
            if rng.random() < 0.2:
                document[rng.choice(top_keys)] = value(rng)
            else:
                rng.choice(steps)[rng.choice(plan_files.PlanStep.__struct_fields__)] = value(rng)
        try:
            graph = plans.compile(text := tomli_w.dumps(document))
        except Failure:
            continue
        stored = msgspec.json.decode(msgspec.json.encode(graph), type=Graph)
        assert digest(stored) == digest(graph), text
        first = gates.create(graph, text, Repository("r", "/"), False, 1)
        run = view(Record(first.header, graph, [first.gate]), {}, 1)
        drawn = render.detail(run, Screen()) + render.markdown(run) + render.mermaid(run)
        assert "\x1b" not in drawn, text


def test_the_quick_count_never_refuses_a_plan_within_the_limit(monkeypatch):
    rng = random.Random(1)
    monkeypatch.setattr(plan_files, "STEPS_MAX", 2)
    for _ in range(300):
        quote = rng.choice(('"', "'", '"""', "'''"))
        noise = ["".join(rng.choices(MARKS, k=rng.randrange(6))) for _ in range(2)]
        text = (
            f"[[step]]\nid = 'a'\nrun = {quote}{noise[0]}{quote} # {noise[1]}\n[[step]]\nid = 'b'"
        )
        try:
            steps = tomli.loads(text)["step"]
        except tomli.TOMLDecodeError:
            continue
        if len(steps) == 2:
            plan_files._refuse_too_many(text)
