"""The small parent process that outlives the core.

It is the only subreaper, so its children are the core and every orphan. When the core dies it
ends them all and starts another core. It stays small by importing nothing that the core needs.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from atenea_supervision import claims, linux
from atenea_supervision.journal import Journal, JournalError, await_release, sweep_abandoned
from atenea_supervision.memo import Memo

EXIT_CRASHED = 70  # A core that exits with this is replaced; any other status is final.
_SHORT_LIFE_S = 1.0
_CRASHES_MAX = 5
_SECOND_PRESS_S = 0.3  # Sooner than this, a wrapper is forwarding the first Ctrl-C.
_DESCRIPTORS_MAX = 1 << 20  # Children inherit the limit, and some close every number below it.


class Tenure(NamedTuple):
    """What a core is told when it starts."""

    journal: Journal
    keeper_pid: int
    claims_fd: int
    memo: Memo
    swept: int  # Processes of an earlier owner or core that had to be ended.
    predecessor: str | None  # How the core before this one ended.


def stop_signals() -> set[signal.Signals]:
    """A core starts with these blocked, and unblocks them once it can handle them."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT} | (
        set() if under_nohup else {signal.SIGHUP}
    )


def keep(
    core: Callable[[Tenure], int], directory: str, *, replace: bool = True, name: str | None = None
) -> int:
    """Run `core` in a child process until it exits by choice, and leave nothing behind.

    `directory` holds the journals. Call this from a process that has a single thread.
    An owner with a `name` waits for the last one of that name to end.
    """
    if not linux.can_mark():
        raise JournalError("the hard limit on file locks (ulimit -Hx) must be unlimited")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS_MAX)), hard))
    linux.close_inherited_on_exec()
    if name:
        await_release(directory, name)
    swept = sweep_abandoned(directory)
    journal = Journal(directory, name)
    code = _Keeper(core, journal).run(swept, replace)
    journal.remove()
    return code


class _Keeper:
    def __init__(self, core: Callable[[Tenure], int], journal: Journal) -> None:
        self._core = core
        self._journal = journal
        self._memo = Memo()
        self._stops = stop_signals()
        self._asked_at_s: float | None = None
        self._hurry = False
        # After `job & exec atenea run`, not every child is ours, and only the marks can tell.
        self._has_strangers = bool(linux.children(os.getpid()))

    def run(self, swept: int, replace: bool) -> int:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, {*self._stops, signal.SIGCHLD})
        linux.become_subreaper()
        predecessor, short_lives = None, 0
        while True:
            began_s = time.monotonic()
            code, swept = self._serve_one_core(swept, predecessor)
            if code >= 0 and code != EXIT_CRASHED:
                return code
            short_lives = short_lives + 1 if time.monotonic() - began_s < _SHORT_LIFE_S else 0
            hopeless = code == EXIT_CRASHED and short_lives >= _CRASHES_MAX
            if self._asked_at_s is not None or hopeless or not replace:
                return 130 if self._hurry else 1
            pause_s = min(0.02 * 2 ** min(short_lives, 10), 2.0) if short_lives else 0
            if signal.sigtimedwait(self._stops, pause_s):
                return 0
            predecessor = linux.describe_exit(code)

    def _serve_one_core(self, swept: int, predecessor: str | None) -> tuple[int, int]:
        # Shared with the core, so that its claims last until its processes are really gone.
        claims_path = os.path.join(self._journal.directory, claims.FILE)
        claims_fd = os.open(claims_path, os.O_RDWR | os.O_CREAT, 0o600)
        pid = self._fork(
            Tenure(self._journal, os.getpid(), claims_fd, self._memo, swept, predecessor)
        )
        while (code := self._reap(pid)) is None:
            signum = signal.sigwaitinfo({*self._stops, signal.SIGCHLD}).si_signo
            if signum != signal.SIGCHLD:
                self._ask_to_stop(pid, signum)
        swept = 0
        if code != 0 or linux.children(os.getpid()):
            swept = self._journal.sweep(self._adopted, hurry=self._hurry)
            self._reap(pid)
        os.close(claims_fd)
        return code, swept

    def _fork(self, tenure: Tenure) -> int:
        sys.stdout.flush()
        if pid := os.fork():
            return pid
        code = EXIT_CRASHED
        try:
            code = self._core(tenure)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
            os._exit(code)

    def _ask_to_stop(self, core_pid: int, signum: int) -> None:
        now_s = time.monotonic()
        if self._asked_at_s is None:
            self._asked_at_s = now_s
        self._hurry |= signum == signal.SIGINT and now_s - self._asked_at_s > _SECOND_PRESS_S
        os.kill(core_pid, signal.SIGKILL if self._hurry else signal.SIGTERM)
        os.kill(core_pid, signal.SIGCONT)

    def _adopted(self) -> list[int]:
        return [] if self._has_strangers else linux.children(os.getpid())

    @staticmethod
    def _reap(core_pid: int) -> int | None:
        """Collect every child that has exited. Returns the core's exit code if it is one."""
        code = None
        with contextlib.suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                if exited[0] == core_pid:
                    code = os.waitstatus_to_exitcode(exited[1])
        return code
