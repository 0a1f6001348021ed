"""Time a remote lane beside bare `client.submit` of the same commands, on one Dask cluster.

$ATENEA_BIN must be installed with the `cluster` extra. The bare time is taken inside a connected
client, and Atenea's is that of the whole `workflow run` command through a connected service.
"""

from __future__ import annotations

import argparse
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from common import AteneaPeer, Row, main

ADDRESS = "tcp://127.0.0.1:8786"
BARE = f"""
import subprocess, sys, time, distributed
workers, n, command = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
with distributed.Client("{ADDRESS}") as client:
    client.wait_for_workers(workers)
    start = time.perf_counter()
    argv = ["/bin/sh", "-ec", command]
    run = lambda: client.submit(subprocess.run, argv, capture_output=True, pure=False)
    futures = [run() for _ in range(n)]
    assert all(done.returncode == 0 for done in client.gather(futures))
    print(time.perf_counter() - start)
"""


class Atenea(AteneaPeer):
    name = "atenea"
    workers = 0

    def beside(self, program: str) -> Path:
        return Path(shutil.which(self.atenea) or self.atenea).with_name(program)

    def grow(self, workers: int, threads: int) -> None:
        options = ["--no-nanny", "--no-dashboard", f"--nthreads={threads}"]
        for _ in range(workers - self.workers):
            self.spawn([self.beside("dask"), "worker", ADDRESS, *options])
        self.workers = workers
        self.bare(workers * threads, "true")
        self.planned(workers * threads * 2, "sleep 0.2")  # Starts the link and every outpost.

    def bare(self, n: int, command: str) -> float:
        argv = [self.beside("python"), "-c", BARE, str(self.workers), str(n), command]
        return float(subprocess.check_output(argv, env=self.env))

    def planned(self, n: int, command: str) -> float:
        copies = list(range(n))
        step = f'[[step]]\nid = "s"\neach = {copies}\nlane = "far"\nrun = "{command}"\n'
        return self.run([self.atenea, "workflow", "run", self.write("plan.toml", step)])


def own_cpu_s(keeper: psutil.Process) -> float:
    """Of the core and the link."""
    return sum(sum(process.cpu_times()[:2]) for process in keeper.children(recursive=True))


def measure(peer: Atenea, args: argparse.Namespace) -> Iterator[Row]:
    remote = f'scheduler = "{ADDRESS}"\nlanes = ["far"]\ninsecure = true\n'
    peer.settings(f"[workflow.lanes]\nfar = {args.lanes}\n[workflow.remote]\n{remote}")
    peer.spawn([peer.beside("dask"), "scheduler", "--no-dashboard", "--host=127.0.0.1"])
    keeper = psutil.Process(peer.spawn([peer.atenea, "run"]).pid)
    if args.scale:
        for workers in (1, 2, 4, 8):
            peer.grow(workers, args.threads)
            n = workers * args.threads * 6
            yield {f"{workers}_workers_steps_s": round(n / peer.planned(n, "sleep 0.5"), 1)}
        return
    if args.wide:
        peer.grow(2, args.lanes // 2)
        n = 5 * args.lanes
        yield {"slots": args.lanes, "steps_s": round(n / peer.planned(n, "sleep 4"), 1)}
        return
    peer.grow(2, args.threads)
    before_s = own_cpu_s(keeper)
    pairs = [(peer.planned(args.n, args.run), peer.bare(args.n, args.run)) for _ in range(3)]
    yield {
        "n": args.n,
        "atenea_steps_s": round(args.n / statistics.median(ours for ours, _ in pairs)),
        "bare_steps_s": round(args.n / statistics.median(bare for _, bare in pairs)),
        "time_ratio": round(statistics.median(ours / bare for ours, bare in pairs), 2),
        "own_cpu_ms_step": round((own_cpu_s(keeper) - before_s) / (3 * args.n) * 1000, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=1000)
    parser.add_argument("--run", default="true", help="each step's command")
    parser.add_argument("--lanes", type=int, default=64)
    parser.add_argument("--threads", type=int, default=4, help="of each worker")
    parser.add_argument("--scale", action="store_true", help="sleeping steps on 1 to 8 workers")
    parser.add_argument("--wide", action="store_true", help="4 s steps in all of --lanes at once")
    sys.exit(main([Atenea], measure, parser))
