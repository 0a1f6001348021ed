"""Linux calls that a Python built for old C libraries leaves out, as conda-forge's does.

The kernel and the C library that it runs on have them. On the thin client's path, so ctypes is
imported only when one of them is called.
"""

from __future__ import annotations

import fcntl
import os
import resource
import signal
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434  # The same on x86, Arm, POWER and RISC-V
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_OPAQUE_BYTES = 512  # Room for any C library's spawn attributes, file actions or signal set


def supply() -> None:
    """Add what is missing under its usual name and signature: other libraries will find it too."""
    memfd = {"memfd_create": memfd_create, "MFD_CLOEXEC": 1, "MFD_ALLOW_SEALING": 2}
    for module, names in (
        (os, {"pidfd_open": pidfd_open, "O_PATH": 0o10000000, **memfd}),
        (signal, {"pidfd_send_signal": pidfd_send_signal}),
        (fcntl, {"F_ADD_SEALS": 1033, "F_SEAL_GROW": 4, "F_OFD_GETLK": 36, "F_OFD_SETLK": 37}),
        (resource, {"prlimit": prlimit}),
    ):
        for name, value in names.items():
            vars(module).setdefault(name, value)


def pidfd_open(pid: int, flags: int = 0) -> int:
    return _syscall(_SYS_PIDFD_OPEN, pid, flags)


def pidfd_send_signal(pidfd: int, signum: int, siginfo: None = None, flags: int = 0) -> None:
    _syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, signum, 0, flags)


def memfd_create(name: str, flags: int = 1) -> int:
    return _checked(_libc().memfd_create(os.fsencode(name), flags))


def prlimit(pid: int, which: int, limits: tuple[int, int] | None = None) -> tuple[int, int]:
    import ctypes

    pair = ctypes.c_int64 * 2
    _checked(_libc().prlimit64(pid, which, limits and pair(*limits), before := pair()))
    return before[0], before[1]


def posix_spawn(path: str, argv: Sequence[str], env: Mapping[str, str], **options: Any) -> int:
    """`os.posix_spawn`, also where that refuses `setsid`."""
    try:
        return os.posix_spawn(path, list(argv), env, **options)
    except NotImplementedError:
        return libc_spawn(path, argv, env, **options)


def libc_spawn(
    path: str,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    file_actions: Iterable[tuple[int, int, int]],
    setsid: bool,
    setsigmask: Iterable[int],
    setsigdef: Iterable[int],
) -> int:
    """Every file action is a dup2."""
    import ctypes

    libc = _libc()
    if any(not name or "=" in name for name in env):
        raise ValueError("illegal environment variable name")
    words, variables = _strings(argv), _strings([f"{name}={value}" for name, value in env.items()])
    actions, attributes = (ctypes.create_string_buffer(_OPAQUE_BYTES) for _ in range(2))
    pid = ctypes.c_int()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID * setsid)
    libc.posix_spawnattr_setsigmask(attributes, _signal_set(setsigmask))
    libc.posix_spawnattr_setsigdefault(attributes, _signal_set(setsigdef))
    libc.posix_spawn_file_actions_init(actions)
    error = 0
    for _, fd, to in file_actions:
        error = error or libc.posix_spawn_file_actions_adddup2(actions, fd, to)
    error = error or libc.posix_spawn(
        ctypes.byref(pid), os.fsencode(path), actions, attributes, words, variables
    )
    libc.posix_spawn_file_actions_destroy(actions)
    libc.posix_spawnattr_destroy(attributes)
    if error:
        raise OSError(error, os.strerror(error), path)
    return pid.value


def _strings(texts: Sequence[str]) -> Any:
    import ctypes

    if any("\0" in text for text in texts):
        raise ValueError("embedded null byte")
    return (ctypes.c_char_p * (len(texts) + 1))(*map(os.fsencode, texts), None)


def _signal_set(signums: Iterable[int]) -> Any:
    import ctypes

    members = ctypes.create_string_buffer(_OPAQUE_BYTES)
    for signum in signums:
        _libc().sigaddset(members, int(signum))
    return members


def _syscall(*words: int) -> int:
    import ctypes

    return _checked(_libc().syscall(*map(ctypes.c_long, words)))


def _checked(result: int) -> int:
    import ctypes

    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def _libc() -> Any:
    import ctypes

    # PyDLL holds the GIL as `os` does: a spawn briefly sets process-wide state.
    return ctypes.PyDLL(None, use_errno=True)
