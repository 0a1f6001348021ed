"""Atenea with one fault planted: faulty_atenea.py FAULT python -m atenea ARGS..."""

import itertools
import os
import signal
import sys
import time

from atenea.cli.main import main


def clock():
    """The wall clock steps back an hour each time that it is read."""
    real, readings = time.time, itertools.count()
    time.time = lambda: real() - 3600 * next(readings)


def crash():
    """`atenea signal SIG NAME` sends that actor a message that it does not know."""
    from atenea_actors import tree
    from atenea_actors.requests.operating import select
    from atenea_wire.messages import Signal

    async def poison(context, call, request):
        for node in select(context, request.names):
            node.tell("poison")

    tree.HANDLERS[Signal] = poison


def sabotage():
    """`atenea signal` raises an exception in the actor at that path, and answers with its class."""
    from atenea_actors import tree
    from atenea_wire.messages import Signal

    async def fail():
        raise RuntimeError("planted by the chaos suite")

    async def strike(context, call, request):
        node = context.find(request.names[0])
        if node and node.ref and node.ref.is_alive():
            actor = node.ref._actor_weakref()
            call.print(f'"{type(actor).__name__}"')
            call.end()
            actor.task(fail())

    tree.HANDLERS[Signal] = strike


def kill():
    """The core is killed just before or after one write of a run's record: KILL="after 3"."""
    from atenea_actors.workflows.recorder import Recorder

    real, writes = Recorder.write, itertools.count(1)

    async def write(self, work, **options):
        number = next(writes)
        if os.environ["KILL"] == f"before {number}":
            os.kill(os.getpid(), signal.SIGKILL)
        await real(self, work, **options)
        if os.environ["KILL"] == f"after {number}":
            os.kill(os.getpid(), signal.SIGKILL)

    Recorder.write = write


def version():
    from atenea_wire import frames

    frames.HELLO = b"0.0.0"


globals()[sys.argv[1]]()
sys.argv = sys.argv[4:]
main()
