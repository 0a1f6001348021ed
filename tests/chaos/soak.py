"""Mixed load with clients and processes coming and going, and then rest. `bin/soak` runs this."""

import argparse
import json
import random
import statistics
import sys
import time
from pathlib import Path

import psutil

from chaos import stage
from chaos.faults import Faults
from harness import process

# Short enough for every store to turn over several times.
_RHYTHMS = {
    "metrics": {"flush": "30s", "compact": "2m"},
    "backup": {"every": "1m", "keep": 2},
    "retention": {"keep": "2m", "every": "20s"},
}
_CHURN = ("kill_child", "kill_backend", "kill_client", "operate", "good_reload", "cancel_run")
_CHURN_EVERY_S = 0.5
_SLOWER = 6  # A load that takes all the CPU varies with the machine's, and its stores with it.
# How far the last quarter's mean may be above that of the second
_SLACK = {"memory_mib": 2, "descriptors": 4, "threads": 1, "disk_mib": 8}
_IDLE_PROCESSES = (10, 1000)


def ours(world):
    return [psutil.Process(pid) for pid in (world.service.pid, world.core_pid())]


def pss_mib(world, kind):
    rollups = (Path(f"/proc/{one.pid}/smaps_rollup").read_text() for one in ours(world))
    return sum(int(text.partition(f"\n{kind}:")[2].split()[0]) for text in rollups) / 1024


def sample(world):
    _, core = ours(world)
    return {
        "memory_mib": pss_mib(world, "Pss_Anon"),  # Its share of libraries moves with the others.
        "descriptors": core.num_fds(),
        "threads": core.num_threads(),
        "disk_mib": world.disk.used_bytes() / 2**20,
    }


def idle(world, processes, seconds):
    """The same core, on the default rhythms, with nothing but so many sleeping processes."""
    sleepers = (process(f"sleeper-{n}", "exec sleep 9000") for n in range(processes))
    world.settings(*sleepers)
    world("reload")
    world("status", "--check")
    time.sleep(seconds / 2)  # For what was overdue

    def cpu_s():
        return sum(time.clock_gettime((~one.pid << 3) | 2) for one in ours(world))

    before_s = cpu_s()
    time.sleep(seconds)
    used = {"cpu_percent": (cpu_s() - before_s) / seconds * 100, "pss_mib": pss_mib(world, "Pss")}
    used |= sample(world)
    return {name: round(value, 3) for name, value in used.items()}


def main():
    parser = argparse.ArgumentParser("bin/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, samples = random.Random(options.seed), []
    with stage.running(_RHYTHMS, options.seed, sabotage=False, slower=_SLOWER) as (
        world,
        load,
        checker,
    ):
        faults, core = Faults(world, load, checker, chance), world.core_pid()
        end_s = time.monotonic() + options.minutes * 60
        while time.monotonic() < end_s:
            getattr(faults, chance.choice(_CHURN))()
            checker.check()
            time.sleep(_CHURN_EVERY_S)
            samples.append(sample(world))
            if len(samples) % 100 == 0:
                print({key: round(value, 1) for key, value in samples[-1].items()}, file=sys.stderr)
        load.stop()
        checker.check()
        at_rest = {n: idle(world, n, min(50, options.minutes * 3)) for n in _IDLE_PROCESSES}
        assert world.core_pid() == core
    size = len(samples) // 4
    quarters = {
        name: [
            round(statistics.mean(one[name] for one in samples[n * size :][:size]), 1)
            for n in range(4)
        ]
        for name in _SLACK
    }
    missed = [f"{name} grows" for name, q in quarters.items() if q[3] > q[1] + _SLACK[name]]
    for number, used in at_rest.items():
        missed += [f"idle with {number}: above 50 MiB"] * (used["pss_mib"] > 50)
        missed += [f"idle with {number}: not under 0.05 % CPU"] * (used["cpu_percent"] >= 0.05)
    report = {"quarters": quarters, "idle": at_rest, "work_done": load.tally(), "missed": missed}
    print(json.dumps(report))
    sys.exit(6 if missed else 0)


main()
