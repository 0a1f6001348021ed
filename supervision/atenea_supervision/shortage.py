"""Errors that say the machine is short of something. They pass, and are no fault of the code."""

from __future__ import annotations

import errno
import os
import resource

ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.ENOMEM)
PAUSE_S = 0.25  # Before the next try
_RESERVED_DESCRIPTORS = 16
_ADVICE = {errno.EMFILE: "; raise the hard limit (`ulimit -Hn`) and start Atenea again"}


def keep_reserve(fd: int) -> None:
    """Raise if this new descriptor is one of the last, which are for ending things and `status`.

    The kernel gives out the lowest that is free.
    """
    if fd >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_DESCRIPTORS:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def of(error: BaseException) -> str | None:
    """What is lacking, if that is the cause. The loader of extensions gives only the words."""
    if error.__suppress_context__ and error.__context__:  # It only rewords another.
        return of(error.__context__)
    for number in ERRNOS:
        words = os.strerror(number)
        if getattr(error, "errno", None) == number or (
            isinstance(error, ImportError) and str(error).endswith(words)
        ):
            return words.lower() + _ADVICE.get(number, "")
    return None
