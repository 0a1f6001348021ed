"""Answers errands from stdin until it closes. What it reads never holds up the core's loop."""

from __future__ import annotations

import gc
import sys
import time

import msgspec

from atenea.dashboard import answers, stored
from atenea.dashboard.errands import LENGTH, Errand, Result
from atenea_wire.failure import Failure, Kind

_YOUNG_OBJECTS_MAX = 200_000  # A large run is a great many objects, and none is in a cycle.


def perform(errand: Errand) -> Result:
    began_s, kind = time.process_time(), None
    try:
        body = answers.encode(stored.ROUTES[errand.query.route](errand), errand.hidden)
    except Failure as failure:
        body, kind = failure.message.encode(errors="replace"), failure.kind
    except OSError as error:
        body, kind = str(error).encode(errors="replace"), Kind.UNAVAILABLE
    return Result(body, time.process_time() - began_s, kind)


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS_MAX)
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    while head := source.read(LENGTH.size):
        errand = msgspec.msgpack.decode(source.read(LENGTH.unpack(head)[0]), type=Errand)
        result = msgspec.msgpack.encode(perform(errand))
        sink.write(LENGTH.pack(len(result)) + result)
        sink.flush()


if __name__ == "__main__":
    main()
