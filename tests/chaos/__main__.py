"""Seeded faults against processes, the gateway and workflows together. `bin/chaos` runs this."""

import argparse
import json
import random
import sys
import time
from collections import Counter

from chaos import stage
from chaos.faults import UPHEAVALS, WEIGHTS, Faults

_RHYTHMS = {"metrics": {"flush": "10s", "compact": "45s"}, "backup": {"every": "30s", "keep": 2}}


def main():
    parser = argparse.ArgumentParser("bin/chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=WEIGHTS, default=WEIGHTS, metavar="FAULT")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    names = list(options.only)
    first = chance.sample(names, len(names))  # So that even a short run has one of each.
    struck, seconds = Counter(), Counter()
    with stage.running(_RHYTHMS, options.seed, sabotage=True) as (world, load, checker):
        faults = Faults(world, load, checker, chance)
        began_s = time.monotonic()
        while first or struck.total() < options.faults:
            # Some land before the tree has recovered from the one before.
            size = min(chance.choice((1, 1, 1, 2, 3)), options.faults - struck.total())
            volley = chance.choices(names, [WEIGHTS[name] for name in names], k=size)
            volley = first[-1:] if first else volley
            struck_s = time.monotonic()
            world.story.append(f"after {struck.total()} faults: {', '.join(volley)}")
            faults.is_alone = len(volley) == 1
            world.upheavals += (is_upheaval := not UPHEAVALS.isdisjoint(volley))
            landed = [name for name in volley if getattr(faults, name)() is not False]
            with checker.nobody_hangs():
                checker.check()
            world.upheavals += is_upheaval
            struck.update(landed)
            first = [name for name in (*first[-1:], *first[:-1]) if name not in struck]
            seconds.update(dict.fromkeys(volley, (time.monotonic() - struck_s) / len(volley)))
            if struck.total() % 200 < len(landed):
                checker.everything_works()
                print(struck.total(), f"{time.monotonic() - began_s:.0f} s", file=sys.stderr)
        total_s = time.monotonic() - began_s
        checker.everything_works()
        load.stop()
        checker.check()
        checker.no_lost_record()
    report = {
        "faults": struck.total(),
        "seconds": round(total_s),
        "by_fault": {name: [count, round(seconds[name], 1)] for name, count in struck.items()},
        "crashed": sorted(faults.crashed_kinds),
        "pids_reused_by_bystanders": faults.reused_pids,
        "work_done": load.tally(),
    }
    print(json.dumps(report))


main()
