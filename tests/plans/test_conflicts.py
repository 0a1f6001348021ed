import itertools
import random
import re
import time
import tracemalloc

import pytest

from atenea.workflow import reachability
from atenea.workflow.conflicts import refuse_conflicts
from atenea.workflow.graph import Step
from atenea_wire.failure import Failure
from plans.tables import agent, edit, review, run


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    "alias",
    ["a.txt", "./a.txt", "link", "sub/../a.txt", "here/a.txt", "sub\\..\\a.txt", "{}/a.txt"],
)
def test_every_spelling_of_a_file_is_one_file(plans, alias, exists):
    if exists:
        (plans.root / "a.txt").touch()
    (plans.root / "link").symlink_to("a.txt")
    (plans.root / "here").symlink_to(".")
    steps = edit("w", files=["a.txt"]), agent("r", files=[alias.format(plans.root)])
    assert '"w" and "r" can run at once and both touch a.txt' in plans.refusal(*steps).message


def test_a_hard_link_is_the_same_file(plans):
    (plans.root / "a").touch()
    (plans.root / "b").hardlink_to(plans.root / "a")
    message = plans.refusal(run("x", files=["a"]), run("y", files=["b"])).message
    assert "a (the same file as b)" in message


def test_a_run_steps_files_are_relative_to_its_directory(plans):
    first = run("a", cwd="one", files=["out"])
    assert len(plans.compile(first, run("b", cwd="two", files=["out"])).steps) == 2
    assert "can run at once" in plans.refusal(first, run("b", files=["one/out"])).message


def test_readers_share_a_file_and_any_edge_orders_a_writer(plans):
    file = {"files": ["f", "./f"]}
    steps = edit("w", **file), review("r1", "w", **file), agent("r2", after=["w"], **file)
    assert len(plans.compile(run("last", needs=["r1", "r2"], **file), *steps).steps) == 4


def ancestors(waits):
    found = []
    for upstream in waits:
        found.append(set(upstream).union(*(found[step] for step in upstream)))
    return found


def random_waits(rng, count):
    density = rng.choice([0.1, 0.3, 0.6, 0.9])
    return [[u for u in range(step) if rng.random() < density] for step in range(count)]


@pytest.mark.parametrize("seed", range(4))
def test_the_check_agrees_with_brute_force(plans, monkeypatch, seed):
    monkeypatch.setattr(reachability, "_BATCH_SOURCES", 2)
    rng = random.Random(seed)
    refused = 0
    for _ in range(150):
        waits = random_waits(rng, rng.randint(2, 12))
        files = [set(rng.sample("abcd", rng.randint(0, 2))) for _ in waits]
        writes = [rng.random() < 0.4 for _ in waits]
        above = ancestors(waits)
        conflicts = {
            frozenset((a, b))
            for a, b in itertools.combinations(range(len(waits)), 2)
            if files[a] & files[b] and (writes[a] or writes[b]) and a not in above[b]
        }
        steps = [
            run(
                f"s{n}",
                files=sorted(files[n]),
                effects=["write" if writes[n] else "read"],
                **{rng.choice(["needs", "after"]): [f"s{u}" for u in upstream]},
            )
            for n, upstream in enumerate(waits)
        ]
        rng.shuffle(steps)
        if conflicts:
            refused += 1
            named = re.findall(r'"s(\d+)"', plans.refusal(*steps).message)
            assert frozenset(map(int, named)) in conflicts
        else:
            assert len(plans.compile(*steps).steps) == len(steps)
    assert 20 < refused < 130


def test_every_pair_of_a_random_graph_is_answered_rightly(monkeypatch):
    monkeypatch.setattr(reachability, "_BATCH_SOURCES", 3)
    rng = random.Random(7)
    for _ in range(60):
        waits = random_waits(rng, 16)
        ordered = [(a, b) for b, above in enumerate(ancestors(waits)) for a in above]
        assert reachability.first_unordered(waits, ordered) is None
        for pair in set(itertools.combinations(range(16), 2)) - set(ordered):
            assert reachability.first_unordered(waits, [*ordered, pair]) == pair


def step(number, needs, file, effect):
    needs = tuple(f"s{upstream}" for upstream in needs)
    return Step(id=f"s{number}", needs=needs, files=(file,), effects=(effect,), lane="", cwd="/no")


def chain_then_readers(half):
    writers = [step(n, [n - 1] if n else [], "f", "write") for n in range(half)]
    return writers + [step(half + n, [half - 1], "f", "read") for n in range(half)]


def barrier(half):
    writers = [step(n, [], f"f{n}", "write") for n in range(half)]
    readers = [step(half + 1 + n, [half], f"f{n}", "read") for n in range(half)]
    return [*writers, step(half, range(half), "other", "read"), *readers]


def cost_per_step(steps):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        refuse_conflicts(steps)
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    try:
        refuse_conflicts(steps)
        return min(seconds) / len(steps), tracemalloc.get_traced_memory()[1] / len(steps)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [chain_then_readers, barrier])
def test_the_cost_of_a_step_does_not_grow_with_the_plan(shape):
    (small_s, small_bytes), (large_s, large_bytes) = (cost_per_step(shape(n)) for n in (500, 8000))
    # Growth with the plan would be sixteenfold. The slack is for a busy machine.
    assert large_s < 4 * small_s
    assert large_bytes < 2 * small_bytes


def test_one_missing_edge_in_a_large_plan_is_found():
    steps = barrier(5000)
    steps[5000] = step(5000, [n for n in range(5000) if n != 4321], "other", "read")
    with pytest.raises(Failure, match='"s4321" and "s9322" can run at once'):
        refuse_conflicts(steps)
