"""Becoming the service. The keeper is this very process, so imports here are kept few."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable

from atenea import paths
from atenea.cli.main import report_errors
from atenea_supervision.journal import JournalError
from atenea_supervision.keeper import Tenure, keep
from atenea_wire import presence
from atenea_wire.failure import Failure, unavailable

_LOG = "service.log"
_START_PATIENCE_S = 300.0  # Ending what a killed service left can take a whole stop_grace.


def run(config: str | None, *, detach: bool = False) -> int:
    config = paths.named_settings(config)
    directory = paths.private_dir("run")
    if not detach:
        return serve(config, directory, console=True)
    pid = start_detached(config)
    print(f"the service is running, pid {pid}; `atenea shutdown` stops it")
    return 0


def serve(
    config: str | None,
    directory: str,
    *,
    owner_pid: int | None = None,
    console: bool = False,
    on_locked: Callable[[], object] = lambda: None,
) -> int:
    """Take the lock in `directory`, and keep a core running until it stops.

    With `owner_pid` the tree serves that one command, and ends with it.
    """
    _fill_standard_streams()
    lock = presence.Presence(directory)
    if not lock.take(presence.KEEPER):
        pid = presence.holder(directory, presence.KEEPER)
        raise unavailable(f"the service is already running, pid {pid}; see `atenea status`")
    on_locked()
    if not lock.take(presence.CORE):
        print("atenea: waiting for the last service to finish stopping", file=sys.stderr)
        lock.take(presence.CORE, wait=True)
    lock.drop(presence.CORE)

    def core(tenure: Tenure) -> int:
        lock.take(presence.CORE, wait=True)
        gc.disable()  # Until the tree is built: all that is made before then stays.
        from atenea_actors import tree

        try:
            return tree.serve(tenure, config, directory, owner_pid=owner_pid, console=console)
        except Failure as failure:
            return report_errors(_raise, failure)

    try:
        owners = paths.private_dir("run", "owners")
        return keep(core, owners, replace=not owner_pid, name=None if owner_pid else "service")
    except JournalError as error:
        raise unavailable(str(error)) from None


def fork_keeper(body: Callable[[Callable[[], object]], int]) -> int:
    """Run `body` in a child. Returns its pid once it has called its argument, or has ended."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    if pid := os.fork():
        os.close(writer)
        os.read(reader, 1)
        os.close(reader)
        return pid
    os.close(reader)
    os._exit(report_errors(body, lambda: os.close(writer)))


def start_own_tree(config: str | None, stderr: int) -> tuple[int, str]:
    """A tree for this command alone. Returns its keeper's pid, and where it listens."""
    owner_pid = os.getpid()
    trees = paths.private_dir("run", "commands")
    directory = paths.private_dir("run", "commands", f"{owner_pid}-{os.urandom(4).hex()}")

    def own_tree(on_locked: Callable[[], object]) -> int:
        import shutil

        os.setsid()  # Ctrl-C is for the command, which cancels its work first.
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.dup2(stderr, 2)
        try:
            return serve(config, directory, owner_pid=owner_pid, on_locked=on_locked)
        finally:
            shutil.rmtree(directory, ignore_errors=True)
            for name in os.listdir(trees):  # Those of commands that were killed with their trees
                other = os.path.join(trees, name)
                starting = os.path.exists(f"/proc/{name.partition('-')[0]}")
                if not starting and not presence.is_running(other):
                    shutil.rmtree(other, ignore_errors=True)

    return fork_keeper(own_tree), directory


def start_detached(config: str | None) -> int:
    """Start the service in a session of its own. Returns the keeper's pid once it answers."""
    directory = paths.private_dir("run")
    log = os.open(paths.state(_LOG), os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    log_start = os.fstat(log).st_size

    def detached(on_locked: Callable[[], object]) -> int:
        os.setsid()
        os.chdir("/")
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        return serve(config, directory, on_locked=on_locked)

    pid = fork_keeper(detached)
    from atenea_wire.client import Call, Interrupted, NotRunning

    while presence.holder(directory, presence.KEEPER) == pid:
        try:
            with Call(directory, "names", {}, _START_PATIENCE_S) as call:
                call.answer()
            if presence.holder(directory, presence.CORE) in _children_of(pid):
                return pid
        except (NotRunning, Interrupted):
            pass
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    sys.stderr.buffer.write(os.pread(log, 1 << 16, log_start))
    sys.stderr.flush()
    os._exit(code if code > 0 else 1)


def _children_of(pid: int) -> list[int]:
    """An answer can also come from the core of a killed keeper, which is still stopping."""
    from atenea_supervision.linux import children

    return children(pid)


def _raise(failure: Failure) -> int:
    raise failure


def _fill_standard_streams() -> None:
    """A closed one would lend its number to the next file opened, and a child would inherit it."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)
