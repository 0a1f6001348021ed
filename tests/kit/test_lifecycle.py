import random
from itertools import product

import pytest

from atenea_supervision import lifecycle as lc
from atenea_supervision.lifecycle import Effect, Life, Mode, Order, Phase, Policy, step

SPAWN, END = (Effect.SPAWN,), (Effect.END,)
CRASH = lc.Exited(False, "exited with status 1")


class Run:
    """A life with a clock of its own."""

    def __init__(self, **policy):
        self.policy, self.life, self.now, self.spawns = Policy(**policy), Life(), 0.0, 0
        self.send(lc.Leased(False))

    def send(self, *events):
        for event in events:
            self.life, effects = step(self.life, event, self.policy, self.now)
            self.spawns += effects == SPAWN
        return self.life.phase

    def come_up(self):
        return self.send(lc.Spawned(), lc.Ready())

    def crash(self, after=0.0):
        self.come_up()
        self.now += after
        return self.send(CRASH, lc.Ended())

    def wait(self):
        """Let the deadline pass, and return how long that took."""
        waited, self.now = self.life.deadline_s - self.now, self.life.deadline_s
        self.send(lc.Expired())
        return waited


LIVES = {
    "stopped": Life(order=Order.HALT),
    "starting": Life(Phase.STARTING, deadline_s=60),
    "ready": Life(Phase.READY, ready_at_s=0),
    "stopping": Life(Phase.STOPPING, failed=True, failures=2),
    "restarting": Life(Phase.RESTARTING, failed=True, failures=2, deadline_s=2),
    "down": Life(Phase.DOWN, failed=True, failures=3),
}
# For a persistent process. "=" stays as it is, "+" spawns, and "-" ends the tree.
TABLE = """
           stopped    starting   ready      stopping    restarting  down
Start      starting+  =          =          =           starting+   starting+
Stop       =          stopping-  stopping-  =           stopped     stopped
Restart    starting+  stopping-  stopping-  =           starting+   starting+
Recycle    =          stopping-  stopping-  =           starting+   starting+
Retune     =          =          =          =           starting+   starting+
Close      =          stopping-  stopping-  =           stopped     stopped
Leased     =          =          =          =           =           =
Needs      =          =          =          =           =           =
Spawned    =          =          =          =           =           =
Ready      =          ready      =          =           =           =
Failed     =          stopping-  stopping-  =           =           =
Exited     =          stopping-  stopping-  =           =           =
Ended      =          =          =          restarting  =           =
Expired    =          stopping-  =          =           starting+   =
"""
HEAD, *ROWS = (line.split() for line in TABLE.strip().splitlines())
DECISIONS = {
    (row[0], phase): cell for row in ROWS for phase, cell in zip(HEAD, row[1:], strict=True)
}
ARGUMENTS = {
    "Recycle": ["why"],
    "Leased": [True],
    "Needs": [True],
    "Failed": ["why"],
    "Exited": [False, "why"],
}


@pytest.mark.parametrize(("event", "phase"), list(product(lc.Event.__subclasses__(), Phase)))
def test_every_pair_of_phase_and_event_is_decided(event, phase):
    cell = DECISIONS[event.__name__, phase]
    life, effects = step(LIVES[phase], event(*ARGUMENTS.get(event.__name__, ())), Policy(), 1)
    assert life.phase == (phase if cell == "=" else cell.rstrip("+-"))
    assert effects == {"+": SPAWN, "-": END}.get(cell[-1], ())


def test_the_default_limit_allows_three_starts():
    run = Run()
    assert run.crash() is Phase.STARTING
    assert run.crash() is Phase.RESTARTING
    run.wait()
    assert run.crash() is Phase.DOWN
    assert (run.spawns, run.life.failures_total, run.life.deadline_s) == (3, 3, None)


@pytest.mark.parametrize(
    ("written", "waits"),
    [
        (None, [0, 2, 4, 8, 16, 32, 60, 60]),
        (0, [0] * 8),
        (5, [5, 10, 20, 40, 60, 60, 60, 60]),
        (90, [90] * 8),
    ],
)
def test_the_delay_doubles_up_to_a_minute(written, waits):
    run = Run(restart_limit=99, restart_delay_s=written)
    assert [run.wait() if run.crash() is Phase.RESTARTING else 0 for _ in waits] == waits


def test_a_million_failures_do_not_overflow_the_delay():
    assert Policy().delay_s(1_000_000) == 60


def test_only_a_stable_stretch_clears_the_count():
    daily, flapping = Run(restart_delay_s=0), Run(restart_delay_s=0)
    assert {daily.crash(after=30) for _ in range(50)} == {Phase.STARTING}
    assert [flapping.crash(after=29.9) for _ in range(3)][-1] is Phase.DOWN


def test_calls_do_not_refill_the_budget_but_an_operator_does():
    run = Run(mode=Mode.ON_DEMAND, restart_delay_s=0)
    run.send(lc.Leased(True))
    while run.crash() is not Phase.DOWN:
        run.send(lc.Leased(False), lc.Leased(True))
    assert run.send(lc.Leased(False), lc.Leased(True)) is Phase.DOWN
    assert run.spawns == 3
    assert run.send(lc.Restart()) is Phase.STARTING
    assert run.life.failures == 0


def test_revive_after_leaves_down_with_a_full_budget():
    run = Run(restart_limit=1, restart_delay_s=0, revive_after_s=600)
    assert [run.crash(), run.crash()] == [Phase.STARTING, Phase.DOWN]
    assert run.wait() == 600
    assert [run.crash(), run.crash()] == [Phase.STARTING, Phase.DOWN]


def test_a_fatal_failure_is_not_retried():
    assert Run(restart_limit=99).send(lc.Failed("missing", fatal=True), lc.Ended()) is Phase.DOWN


def test_a_stop_cancels_the_retry_and_holds_against_use():
    run = Run(mode=Mode.ON_DEMAND, restart_delay_s=5)
    run.send(lc.Leased(True))
    run.crash()
    assert run.send(lc.Stop()) is Phase.STOPPED
    assert run.life.deadline_s is None
    assert run.send(lc.Expired(), lc.Leased(True), lc.Recycle("reload")) is Phase.STOPPED
    assert run.send(lc.Start()) is Phase.STARTING


def test_idle_time_runs_from_the_last_use_and_is_no_failure():
    run = Run(mode=Mode.ON_DEMAND, idle_timeout_s=10)
    assert run.life.phase is Phase.STOPPED
    run.send(lc.Leased(True))
    run.come_up()
    assert run.life.deadline_s is None
    run.now = 100
    run.send(lc.Leased(False))
    run.now = 104
    run.send(lc.Leased(False), lc.Needs(True))
    assert run.wait() == 6
    assert run.send(CRASH, lc.Ended()) is Phase.STOPPED
    assert run.life.failures_total == 0


def test_a_use_during_the_idle_stop_starts_it_again():
    run = Run(mode=Mode.ON_DEMAND)
    run.send(lc.Restart())
    run.come_up()
    run.wait()
    assert run.send(lc.Leased(True), lc.Ended()) is Phase.STARTING


def test_an_operators_start_does_not_idle_out():
    run = Run(mode=Mode.ON_DEMAND)
    run.send(lc.Start())
    run.come_up()
    run.send(lc.Leased(True), lc.Leased(False))
    assert run.life.deadline_s is None


def test_a_job_is_ready_only_after_exit_zero_and_the_end_of_its_tree():
    run = Run(mode=Mode.ONCE, restart_limit=0, ready_timeout_s=None)
    assert run.send(lc.Spawned(), lc.Ready(), lc.Exited(True, "")) is Phase.STARTING
    assert run.send(lc.Ended()) is Phase.READY
    assert run.send(lc.Start(), lc.Leased(True)) is Phase.READY
    assert run.send(lc.Restart(), lc.Ended(), lc.Spawned(), CRASH, lc.Ended()) is Phase.DOWN


def test_exit_zero_is_a_failure_of_a_server():
    run = Run(restart_limit=0)
    run.come_up()
    assert run.send(lc.Exited(True, "exited with status 0"), lc.Ended()) is Phase.DOWN


@pytest.mark.parametrize("seed", range(40))
def test_invariants_hold_in_any_order_of_events(seed):
    chance = random.Random(seed)
    policy = Policy(
        mode=chance.choice(list(Mode)),
        restart_limit=chance.randrange(4),
        restart_delay_s=chance.choice([None, 0, 3]),
        stable_after_s=chance.choice([5, 1e9]),
        revive_after_s=chance.choice([None, 20]),
    )
    events = [lc.Start(), lc.Stop(), lc.Restart(), lc.Recycle("x"), lc.Retune()]
    events += [lc.Leased(True), lc.Leased(False), lc.Needs(True), lc.Needs(True), lc.Needs(False)]
    events += [lc.Spawned(), lc.Ready(), lc.Failed("x"), lc.Exited(True, "x"), CRASH] * 2
    events += [lc.Ended(), lc.Expired()] * 5
    life, now, exists, ending = Life(), 0.0, False, False
    for turn in range(1500):
        now += chance.random()
        event = lc.Close() if turn == 1400 else chance.choice(events)
        if isinstance(event, lc.Ended):
            if not ending:
                continue
            exists = ending = False
        before = life
        life, effects = step(life, event, policy, now)
        if effects == SPAWN:
            assert not exists and not ending, "two processes at once"
            assert not life.closing and not life.blocked and life.order is not Order.HALT
            assert life.failures <= policy.restart_limit
            exists = True
        ending |= effects == END
        if life.phase is Phase.STOPPING:
            assert ending, "nothing would ever report the end"
        if life.phase in (Phase.STOPPED, Phase.RESTARTING, Phase.DOWN):
            assert not exists, "a process that nobody watches"
        if life.phase in (Phase.STOPPED, Phase.STOPPING):
            assert life.deadline_s is None
        if life.phase is Phase.RESTARTING:
            assert life.deadline_s is not None
        if life.phase is Phase.STOPPED and turn and life != before:
            assert life.blocked or not lc.wanted(life, policy), "wanted, and nothing in its way"
        if life.failures_total != before.failures_total:
            assert before.phase in lc.RUNNING
            assert isinstance(event, lc.Failed | lc.Exited | lc.Expired)
    assert life.phase is Phase.STOPPED
