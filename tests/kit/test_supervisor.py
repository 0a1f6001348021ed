import asyncio
import functools
import threading

import pykka
import pytest
import uvloop

from atenea_supervision import actor
from atenea_supervision.actor import Actor
from atenea_supervision.lifecycle import Phase
from atenea_supervision.node import Node, Observer
from atenea_supervision.supervisor import Budget, Group, ReplaceChild, Strategy


class Diary(Observer):
    def __init__(self):
        self.entries, self.crashes = [], []

    def crashed(self, node, error):
        self.crashes.append((node.path, type(error)))


class Worker(Actor):
    """Calls each message with itself."""

    def on_start(self):
        self.node.observer.entries.append(f"+{self.node.name}")

    def on_receive(self, message):
        return message(self)

    async def release(self):
        await asyncio.sleep(0)
        self.node.observer.entries.append(f"-{self.node.name}")


def boom(_):
    raise ZeroDivisionError


def on_the_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        async def bounded():
            async with asyncio.timeout(20):
                await test(*args, **kwargs)

        uvloop.run(bounded())

    return run


async def grow(root):
    root.observe(diary := Diary())
    actor.start(root)
    for node in root.walk():
        await node.until(lambda node=node: node.state is Phase.READY)
    return diary


async def crash(node, message=boom):
    before = node.ref
    node.tell(message)
    await node.until(lambda: node.ref is not before and node.state in (Phase.READY, Phase.DOWN))


def workers(names):
    return [Node(name, Worker) for name in names]


def raise_base_exception(_):
    raise SystemExit


def crash_in_a_task(worker):
    async def work():
        raise ZeroDivisionError

    worker.task(work())


@pytest.mark.parametrize("fault", [boom, raise_base_exception, crash_in_a_task])
@on_the_loop
async def test_one_for_one_cleans_up_and_replaces_only_the_crashed_child(fault):
    a, b, c = nodes = workers("abc")
    diary = await grow(Group("root", nodes))
    untouched = (a.ref, c.ref)
    await crash(b, fault)
    assert diary.entries == ["+a", "+b", "+c", "-b", "+b"]
    assert (a.ref, c.ref) == untouched
    assert (b.restarts, [path for path, _ in diary.crashes]) == (1, ["b"])
    assert isinstance(b.ref, pykka.ActorRef)


@on_the_loop
async def test_an_exception_in_an_ask_reaches_the_caller_and_is_also_a_crash():
    (node,) = workers("a")
    await grow(Group("root", [node]))
    queued_behind = [node.ref.ask(message, block=False) for message in (boom, id)]
    with pytest.raises(ZeroDivisionError):
        await queued_behind[0]
    with pytest.raises(pykka.ActorDeadError):
        await queued_behind[1]
    await node.until(lambda: node.restarts == 1 and node.state is Phase.READY)
    assert await node.ask(lambda _: "well") == "well"


@on_the_loop
async def test_rest_for_one_replaces_the_later_children_in_order():
    nodes = workers("abcd")
    diary = await grow(Group("root", nodes, strategy=Strategy.REST_FOR_ONE))
    diary.entries.clear()
    await crash(nodes[1])
    await nodes[3].until(lambda: nodes[3].state is Phase.READY)
    assert diary.entries == ["-b", "-d", "-c", "+b", "+c", "+d"]
    assert [node.restarts for node in nodes] == [0, 1, 0, 0]


@on_the_loop
async def test_a_spent_budget_escalates_to_the_grandparent():
    a, b, outside = workers("abc")
    inner = Group("inner", [a, b], budget=Budget(restarts_max=1))
    diary = await grow(Group("root", [inner, outside]))
    untouched = outside.ref
    await crash(a)
    await crash(a)
    assert (inner.restarts, outside.ref) == (1, untouched)
    assert diary.entries.count("+b") == 2


@on_the_loop
async def test_without_escalation_the_child_stays_down_until_replaced():
    a, b = workers("ab")
    diary = await grow(group := Group("root", [a, b], escalate=False))
    for _ in range(3):
        await crash(a)
    assert (a.state, a.reason) == (Phase.DOWN, "crashed: ZeroDivisionError: ")
    group.tell(ReplaceChild(a))
    await a.until(lambda: a.state is Phase.READY)
    assert diary.entries.count("+b") == 1


def test_crashes_older_than_the_period_do_not_count():
    assert Budget(period_s=30).charge([1, 50, 70], now_s=80) == (50, 70, 80)


@on_the_loop
async def test_a_constructor_that_raises_is_a_crash_like_any_other():
    root = Group("root", [node := Node("a", boom)], escalate=False)
    root.observe(diary := Diary())
    actor.start(root)
    await node.until(lambda: node.state is Phase.DOWN)
    assert len(diary.crashes) == 3


@on_the_loop
async def test_dynamic_children_come_and_go_and_temporary_ones_are_not_restarted():
    diary = await grow(group := Group("root"))
    group.add(lasting := Node("lasting", Worker))
    group.add(passing := Node("passing", Worker, temporary=True))
    await passing.until(lambda: passing.state is Phase.READY)
    passing.tell(boom)
    await passing.until(lambda: passing.ref is None)
    await group.remove(lasting)
    assert group.children == {}
    assert diary.entries == ["+lasting", "+passing", "-passing", "-lasting"]


@on_the_loop
async def test_children_stop_before_what_they_need():
    nodes = [Node("web", Worker, needs=("api",)), Node("db", Worker)]
    diary = await grow(root := Group("root", [*nodes, Node("api", Worker, needs=("db",))]))
    await actor.stop(root)
    assert diary.entries[3:] == ["-web", "-api", "-db"]


@on_the_loop
async def test_a_blocking_ask_fails_at_once_instead_of_stopping_the_loop():
    (node,) = workers("a")
    await grow(Group("root", [node]))
    with pytest.raises(RuntimeError, match="blocking"):
        await node.ask(lambda worker: worker.actor_ref.ask(id))


@on_the_loop
async def test_a_flooded_inbox_delays_neither_a_sibling_nor_other_threads():
    busy, calm = nodes = workers("ab")
    await grow(Group("root", nodes))
    handled = []
    for _ in range(50_000):
        busy.tell(handled.append)
    assert await calm.ask(lambda _: len(handled)) < 1000
    heard = asyncio.Event()
    threading.Thread(target=calm.tell, args=[lambda _: heard.set()]).start()
    await heard.wait()


@on_the_loop
async def test_a_crashed_supervisor_shows_it_and_frees_each_name_as_its_child_ends():
    freed = asyncio.Event()

    class Slow(Worker):
        async def release(self):
            await freed.wait()

    quick, slow = Node("quick", Worker, temporary=True), Node("slow", Slow, temporary=True)
    await grow(Group("root", [group := Group("group", [quick, slow])]))
    group.tell("nonsense")
    await quick.until(lambda: quick.ref is None)
    assert (group.state, list(group.children)) == (Phase.STOPPING, ["slow"])
    freed.set()
    await group.until(lambda: group.state is Phase.READY)
    assert group.children == {}
