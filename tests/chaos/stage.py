"""A world under load, from its start to the proof that nothing of it is left."""

import contextlib
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from chaos import enclosure
from chaos.invariants import Checker
from chaos.load import Load
from chaos.world import World


@contextlib.contextmanager
def running(rhythms, seed, *, sabotage, slower=1):
    """On a failure it keeps the scratch home, and says where."""
    enclosure.enter()
    world = World(Path(tempfile.mkdtemp(prefix="atenea-chaos-")), rhythms, sabotage)
    os.chdir(world.root)
    load = Load(world, seed)
    checker = Checker(world, load)
    try:
        world.add_bystander()
        world.launch()
        checker.settle()
        load.start(slower)
        yield world, load, checker
        assert world.shut_down() == 0
        checker.nothing_is_left()
        checker.no_signal_to_a_bystander()
    except BaseException:
        traceback.print_exc()
        with contextlib.suppress(Exception):
            (world.home / "events.txt").write_text(world("events", timeout=10).stdout)
        with contextlib.suppress(shutil.Error):
            shutil.copytree(world.state, world.home / "state")
        print(*world.story, f"its files are in {world.home}", sep="\n", file=sys.stderr, flush=True)
        os._exit(1)  # Which ends the namespace, and every process in it.
    world.disk.unmount()
    shutil.rmtree(world.home)
