"""Stopping a thread's work on a page. Left to run, it would slow every later call for hours."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from atenea_wire.failure import Failure, Kind

T = TypeVar("T")
_STUCK_S = 10.0


class _Late(BaseException):
    """No library catches it by mistake."""


def until(until_s: float, work: Callable[[], T]) -> T:
    """`work` may be cut at any line, so it must hold no lock, connection or process."""
    thread, ended, turn = ctypes.c_ulong(threading.get_ident()), threading.Event(), threading.Lock()

    def cut() -> None:
        with turn:
            if not ended.is_set():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Late))
        if not ended.wait(_STUCK_S):  # It is in C, as libxml2 is for a tag of a million attributes.
            print(
                "leaving, since the work on a page cannot be stopped", file=sys.stderr, flush=True
            )
            os._exit(1)

    # Never at once, which would cut the start of the timer's own thread.
    (timer := threading.Timer(max(0.5, until_s - time.monotonic()), cut)).daemon = True
    try:
        try:
            timer.start()
            return work()
        finally:
            with turn:
                ended.set()
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, None)
            timer.cancel()
    except _Late:
        ended.set()  # The cut may have come just as the work ended.
        raise Failure(Kind.TIMEOUT, "a page took too long to convert") from None
