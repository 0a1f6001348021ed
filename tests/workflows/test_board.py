"""Scheduling, without processes."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from atenea.settings.agents import SHIPPED
from atenea.settings.repositories import Repository
from atenea.workflow import gates, points, recovery
from atenea.workflow.board import Board, Ending
from atenea.workflow.graph import Graph, Point, Step
from atenea.workflow.lanes import Lanes
from atenea.workflow.record import Amendment, Record, Status, StepRecord

CEILINGS = {"a": 1, "b": 3, "c": 0}


def graph_of(*steps):
    return Graph(task="t", root="/", workdir="/", steps=steps, agents=SHIPPED)


def make(id, lane="c", **keys):
    return Step(id=id, lane=lane, effects=("read",), cwd="/", **keys)


def random_graph(rng):
    steps = []
    for number in range(rng.randint(1, 25)):
        earlier = [step.id for step in steps]
        agents = [step.id for step in steps if step.agent]
        needs, after = (
            tuple(rng.sample(earlier, min(len(earlier), rng.choice((0, 0, 1, 2))))) for _ in "na"
        )
        keys = rng.choice([{"retries": rng.choice((0, 2))}, {"agent": "filereader"}, {}])
        if not keys and agents:
            keys = {
                "agent": "reviewer",
                "subject": rng.choice(agents),
                "on": rng.choice(("ok", "answered")),
            }
        steps.append(make(f"s{number}", rng.choice("abc"), needs=needs, after=after, **keys))
    rng.shuffle(steps)
    return graph_of(*steps)


def ancestors(board, step):
    found = set(step.waits_for)
    for name in step.waits_for:
        found |= ancestors(board, board.step(name))
    return found


@pytest.mark.parametrize("seed", range(20))
def test_order_holds_no_lane_is_exceeded_and_every_step_ends_once(seed):
    rng = random.Random(seed)
    for _ in range(15):
        lanes = Lanes(CEILINGS)
        boards = [Board(random_graph(rng), {}, 0) for _ in range(3)]
        waiters = [lambda: None for _ in boards]
        running, stored = [], [{} for _ in boards]
        while True:
            taken = len(running)
            for index, board in enumerate(boards):
                for lane in CEILINGS:
                    while (step := board.next_in(lane, 0)) and lanes.take(lane, waiters[index]):
                        beside = [other for i, other in running if i == index]
                        before = ancestors(board, step)
                        assert all(board.status(n) not in ("pending", "running") for n in before)
                        assert all(board.status(name) == "ok" for name in step.needs)
                        assert not any(step.id in ancestors(board, other) for other in beside)
                        board.start(step, 0, f"{step.id}-{rng.random()}")
                        running.append((index, step))
                    if not step:
                        lanes.leave(lane, waiters[index])
            load = Counter(step.lane for _, step in running)
            assert load["a"] <= 1
            assert load["b"] <= 3
            if not running:
                break
            if len(running) == taken:
                index, step = running.pop(rng.randrange(len(running)))
                lanes.release(step.lane)
                status = rng.choices([Status.OK, Status.FAILED, Status.INCOMPLETE], (7, 2, 1))[0]
                boards[index].end(step, Ending(status), 0)
        for board, records in zip(boards, stored, strict=True):
            assert not {"pending", "running"} & board.tally().keys()
            records.update((change.id, change) for change in board.changes)
            reread = Board(board.graph, records, 0)
            assert (reread.tally(), reread.blocked.keys()) == (board.tally(), board.blocked.keys())
            starts = {c.id: n for n, c in enumerate(board.changes) if c.status == "running"}
            for step in board.graph.steps:
                done = board.record(step.id)
                if board.status(step.id) != "blocked":  # Clean-up has the last word.
                    assert all(starts.get(name, -1) < starts[step.id] for name in step.after)
                if step.subject is None and not any(
                    board.step(name).after for name in {step.id, *ancestors(board, step)}
                ):
                    assert done.attempt <= 1 + done.retries_used + done.corrected
                    assert done.retries_used <= step.retries


def drain(board, lane="c"):
    ids = []
    while step := board.next_in(lane, 0):
        board.start(step, 0, f"{step.id}-trace")
        ids.append(step.id)
    return ids


def end(board, id, status=Status.OK):
    return board.end(board.step(id), Ending(status), 0)


def test_a_ceiling_of_zero_is_none():
    lanes = Lanes(CEILINGS)
    taken = {lane: sum(lanes.take(lane, print) for _ in range(500)) for lane in CEILINGS}
    assert taken == {"a": 1, "b": 3, "c": 500}


def test_ready_steps_start_in_declaration_order():
    board = Board(graph_of(make("z", needs=("m",)), make("m"), make("a"), make("b")), {}, 0)
    board.start(board.next_in("c", 0), 0)
    end(board, "m")
    assert drain(board) == ["z", "a", "b"]


def test_a_correction_waits_for_what_runs_on_the_refused_answer_and_renews_other_reviews():
    reviews = [make(id, agent="reviewer", subject="work") for id in ("kind", "strict")]
    user = make("user", needs=("work",))
    board = Board(graph_of(make("work", agent="filereader"), *reviews, user), {}, 0)
    drain(board)
    end(board, "work")
    assert drain(board) == ["kind", "strict", "user"]
    end(board, "kind")
    assert end(board, "strict", Status.FAILED) is Status.PENDING
    assert drain(board) == []
    end(board, "user")
    assert drain(board) == ["work"]
    assert board.record("work").rejected == ("work-trace", "strict-trace")
    end(board, "work")
    assert drain(board) == ["kind", "strict"]
    assert end(board, "strict", Status.FAILED) is Status.FAILED


def test_a_point_is_checked_only_when_all_of_it_is_ok_and_whole_and_progress_is_truncated():
    def reads(id, number, **keys):
        return make(id, point=Point(f"P0{number}", "t"), **{"agent": "filereader"} | keys)

    check = reads("check", 1, agent="reviewer", subject="a")
    graph = graph_of(reads("a", 1), check, reads("b", 2), reads("c", 3))
    header = gates.create(graph, "", Repository("r", "/"), False, 0).header
    whole = {step.id: StepRecord(id=step.id, status=Status.OK) for step in graph.steps}

    def checklist(**change):
        board = Board(graph, whole | {"check": replace(whole["check"], **change)}, 0)
        return points.checklist(header, board)

    assert checklist().percent == 100
    assert checklist(status=Status.PENDING).points[0].state == "pending_review"
    short = (Status.PENDING, Status.FAILED, Status.INCOMPLETE, Status.INTERRUPTED)
    for found in (checklist(completeness=0.5), *(checklist(status=status) for status in short)):
        assert (found.percent, found.bar) == (66, "█" * 13 + "░" * 7)
        assert "[ ] **P01.**" in found.markdown and not found.points[0].evidence


def test_a_review_that_could_not_judge_sends_nothing_back():
    steps = make("work", agent="filereader"), make("check", agent="reviewer", subject="work")
    board = Board(graph_of(*steps), {}, 0)
    for id, status in (("work", Status.OK), ("check", Status.INCOMPLETE)):
        assert drain(board) == [id]
        end(board, id, status)
    assert (drain(board), board.status("work")) == ([], "ok")


def test_clean_up_and_what_needs_it_run_again_behind_a_step_that_does():
    steps = (
        make("set-up"),
        make("test", needs=("set-up",)),
        make("other"),
        make("down", after=("test",)),
        make("rm", needs=("down",)),
        make("apart", after=("other",)),
    )
    board = Board(graph_of(*steps), {}, 0)

    def finish():
        ran = []
        while ids := drain(board):
            ran += ids
            for id in ids:
                end(board, id, Status.FAILED if id == "set-up" else Status.OK)
        return ran

    assert finish() == ["set-up", "other", "down", "apart", "rm"]
    board.send_back("set-up", 0, "it is rerun")
    assert finish() == ["set-up", "down", "rm"]


def test_clean_up_runs_again_behind_the_second_of_two_corrections():
    steps = (
        make("first", agent="filereader"),
        make("second", agent="filereader", needs=("first",)),
        make("tidy", after=("second",)),
        *(make(f"{id}-review", "a", agent="reviewer", subject=id) for id in ("first", "second")),
    )
    board = Board(graph_of(*steps), {}, 0)
    for id in ("first", "second", "tidy"):
        assert drain(board) == [id]
        end(board, id)
    for review in drain(board, "a"):
        end(board, review, Status.FAILED)
    assert [board.status(id) for id in ("first", "second", "tidy")] == ["pending"] * 3


def test_runs_take_turns_at_a_full_lane_and_a_smaller_lane_drains():
    lanes, called = Lanes({"run": 2}), []
    long, short = (lambda: called.append("long")), (lambda: called.append("short"))
    assert [lanes.take("run", long) for _ in range(3)] == [True, True, False]
    assert not lanes.take("run", short)
    lanes.release("run")
    assert [lanes.take("run", long) for _ in range(2)] == [True, False]
    lanes.release("run")
    assert called == ["long", "short"]
    assert not lanes.take("run", long)
    assert lanes.take("run", short)
    lanes.resize({"run": 1})
    lanes.release("run")
    assert not lanes.take("run", long)


def test_cuts_and_resumes_in_any_order_end_with_every_step_ok():
    """Steps fail and are cut at first, and then pass. Clean-up always has the last word."""
    rng = random.Random(1)
    for _ in range(60):
        graph = random_graph(rng)
        first = gates.create(graph, "", Repository("r", "/"), False, 0)
        record = Record(first.header, graph, [replace(first.gate, decision="approved")])
        order = []
        for odds in ((5, 2, 1), (5, 2, 1), (1, 0, 0)):
            record.apply(Amendment(steps=recovery.resume(record, ["*"], True, 0)))
            board, running, fail_fast = Board(graph, record.steps, 0), [], rng.random() < 0.5
            while running or any(board.queued.values()):
                running += (id for lane in CEILINGS for id in drain(board, lane))
                if running:
                    status = rng.choices([Status.OK, Status.FAILED, Status.INTERRUPTED], odds)[0]
                    stands = end(board, running.pop(rng.randrange(len(running))), status)
                    board.failing_fast |= fail_fast and stands is Status.FAILED
            order += (change.id for change in board.changes if change.status == "running")
            record.apply(Amendment(steps=tuple(board.changes)))
        assert board.tally() == {"ok": len(graph.steps)}
        last = {id: number for number, id in enumerate(order)}
        assert all(last[name] < last[step.id] for step in graph.steps for name in step.after)
