"""Everything that only Linux offers: /proc, pidfds, subreapers and the mark on each spawn.

The mark is the soft RLIMIT_LOCKS. Linux does not enforce that limit, every descendant inherits
it through `setsid`, a double fork and `env -i`, and /proc shows it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import select
import signal
import struct
from collections.abc import Callable, Iterable

from atenea_supervision import backfill

backfill.supply()

RLIMIT_LOCKS = 10
_PR_SET_CHILD_SUBREAPER = 36
_SYS_CLOSE_RANGE, _CLOSE_RANGE_UNSHARE = 436, 2
_PAGE_BYTES, _TICKS_PER_S = os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")
_LOCKS_LINE = b"Max file locks"
_FLOCK = struct.Struct("hhqqi4x")


def become_subreaper() -> None:
    import ctypes

    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def leave_descriptors_to_other_threads() -> None:
    """This thread, and those that it starts from now on, go on with a copy of the table.

    The limit on descriptors applies to each table alone. Before Linux 5.9 this does nothing.
    """
    import ctypes

    none = ctypes.c_uint(-1)  # Containers refuse `unshare`, and allow this way to the same end.
    ctypes.CDLL(None).syscall(_SYS_CLOSE_RANGE, none, none, _CLOSE_RANGE_UNSHARE)


def return_free_memory() -> None:
    """glibc keeps what was freed in the middle of its heaps. musl has no such call, or need."""
    import ctypes

    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id").decode().strip()


def can_mark() -> bool:
    return resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY


def set_mark(mark: int) -> int:
    """Mark this process, and so all that it spawns from now on. Returns the mark before."""
    return resource.prlimit(0, RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))[0]


def mark_of(pid: int) -> int:
    """0 for a process that has no mark or is gone."""
    try:
        return max(0, resource.prlimit(pid, RLIMIT_LOCKS)[0]) if pid else 0
    except ProcessLookupError:
        return 0
    except PermissionError:  # It runs as another user, and /proc may still tell.
        soft = _read(f"/proc/{pid}/limits").partition(_LOCKS_LINE)[2].split(maxsplit=1)
        return int(soft[0]) if soft and soft[0].isdigit() else 0


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def thread_children(pid: int, thread: int | str) -> list[int]:
    return [int(child) for child in _read(f"/proc/{pid}/task/{thread}/children").split()]


def children(pid: int) -> list[int]:
    try:
        tasks = f"/proc/{pid}/task"
        # The directory has two links and one for each thread, and a listing costs far more.
        threads = [str(pid)] if os.stat(tasks).st_nlink == 3 else os.listdir(tasks)
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [child for thread in threads for child in thread_children(pid, thread)]


def with_descendants(roots: Iterable[int]) -> list[int]:
    found = list(roots)
    for pid in found:
        found += children(pid)
    return list(dict.fromkeys(found))


def parent_of(pid: int) -> int:
    fields = _stat(pid)
    return int(fields[1]) if fields else 0


def birth(pid: int) -> int:
    """When it started, in ticks since the boot. 0 if it is gone."""
    fields = _stat(pid)
    return int(fields[19]) if fields else 0


def footprint(pid: int) -> tuple[int, float]:
    """Its resident bytes, and the seconds of CPU of it and of the children that it has reaped."""
    if not (fields := _stat(pid)):
        return 0, 0.0
    return int(fields[21]) * _PAGE_BYTES, sum(map(int, fields[11:15])) / _TICKS_PER_S


def is_alive(pid: int) -> bool:
    return _stat(pid)[:1] not in ([], [b"Z"], [b"X"])


def is_frozen(pid: int) -> bool:
    """Whether a signal such as SIGSTOP has suspended it, or the one program that it wraps."""
    while _stat(pid)[:1] != [b"T"]:
        if len(below := children(pid)) != 1:
            return False
        pid = below[0]
    return True


def newly_frozen_children() -> list[int]:
    """The kernel reports each suspension once, and this costs far less than a look at each."""
    found = []
    with contextlib.suppress(ChildProcessError):
        while report := os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG):
            found.append(report.si_pid)
    return found


def describe_exit(code: int) -> str:
    """`code` is an exit status, or minus the number of a signal."""
    if code >= 0:
        return f"exited with status {code}"
    with contextlib.suppress(ValueError):
        return f"killed by {signal.Signals(-code).name}"
    return f"killed by signal {-code}"


def lock_byte(fd: int, offset: int, take: bool) -> bool:
    """Take or drop a lock that belongs to the open file, so that a fork shares it."""
    kind = fcntl.F_WRLCK if take else fcntl.F_UNLCK
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, 0, offset, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def is_byte_locked(fd: int, offset: int) -> bool:
    query = _FLOCK.pack(fcntl.F_WRLCK, 0, offset, 1, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, query))[0] != fcntl.F_UNLCK)


def close_inherited_on_exec() -> None:
    """Keep descriptors that our launcher left open from reaching the programs that we start."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2:
            with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
                os.set_inheritable(fd, False)


class Grip:
    """Processes held by pidfd, so that a signal never reaches a later user of the same pid."""

    def __init__(self) -> None:
        self.pidfds: dict[int, int] = {}
        self._seen: set[int] = set()
        self._told: set[int] = set()

    def take(self, pids: Iterable[int], is_ours: Callable[[int], bool]) -> bool:
        """Hold those that `is_ours` accepts once pinned. Returns whether any was new."""
        new = [pid for pid in pids if pid not in self._seen]
        for pid in new:
            try:
                pidfd = os.pidfd_open(pid)
            except ProcessLookupError:
                continue
            try:
                if is_ours(pid):  # Which may want a descriptor, and is then asked again.
                    self.pidfds[pid] = pidfd
                self._seen.add(pid)
            finally:
                if pid not in self.pidfds:
                    os.close(pidfd)
        return bool(new)

    def take_descendants(self, *more_roots: int) -> None:
        """Hold all that is under the held processes and `more_roots`, marked or not."""
        self.drop_ended()
        parents = [*more_roots, *self.pidfds]
        known = set(parents)
        for parent in parents:
            below = [pid for pid in children(parent) if pid not in known]
            self.take(below, lambda pid: parent_of(pid) in known)
            held = [pid for pid in below if pid in self.pidfds]
            known.update(held)
            parents += held

    def signal(self, signum: int) -> None:
        """SIGKILL goes to all. Any other signal reaches each process once."""
        for pid, pidfd in self.pidfds.items():
            if signum == signal.SIGKILL or pid not in self._told:
                self._told.add(pid)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    signal.pidfd_send_signal(pidfd, signum)
                    signal.pidfd_send_signal(pidfd, signal.SIGCONT)

    def drop_ended(self, wait_s: float = 0) -> None:
        """Let go of those that have exited, waiting up to `wait_s` for the first."""
        if not self.pidfds:
            return
        poller = select.poll()
        for pidfd in self.pidfds.values():
            poller.register(pidfd, select.POLLIN)
        ended = {pidfd for pidfd, _ in poller.poll(max(0.0, wait_s) * 1000)}
        for pid in [pid for pid, pidfd in self.pidfds.items() if pidfd in ended]:
            os.close(self.pidfds.pop(pid))

    def close(self) -> None:
        while self.pidfds:
            os.close(self.pidfds.popitem()[1])


def _stat(pid: int) -> list[bytes]:
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def _read(path: str) -> bytes:
    """A /proc file, or nothing if its process is gone or hidden from us."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
    try:
        data = b""
        while chunk := os.read(fd, 16384):
            data += chunk
        return data
    except (ProcessLookupError, PermissionError):
        return b""
    finally:
        os.close(fd)
