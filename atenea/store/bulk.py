"""Removing and copying files by the ten thousand. The resident core never imports this."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from atenea.store.files import copy_to, remove

T = TypeVar("T")
# Where freed blocks are discarded at once, each removal waits for the disk, so many wait together.
_THREADS = 16
_SHARE_MAX = 200


def at_once(work: Callable[[T], object], items: Sequence[T]) -> None:
    """Do `work` to each. An error, or Ctrl-C, drops what has not begun."""
    size = min(_SHARE_MAX, len(items) // _THREADS + 1)
    shares = (items[start : start + size] for start in range(0, len(items), size))
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(lambda share: list(map(work, share)), shares))


def remove_tree(root: str) -> None:
    """If it is there. No link is followed."""
    if os.path.islink(root) or not os.path.isdir(root):
        remove(root)
    else:
        for entries in reversed(list(_levels(root))):
            at_once(_remove, entries)
        os.rmdir(root)


def copy_tree(source: str, target: str) -> int:
    """Returns how many files there were."""
    os.makedirs(target, mode=0o700)
    copied = 0
    for entries in _levels(source):
        for entry in entries:
            copy = target + entry.path[len(source) :]
            if entry.is_dir(follow_symlinks=False):
                os.mkdir(copy, 0o700)
                continue
            fd = os.open(entry.path, os.O_RDONLY)
            try:
                copy_to(copy, fd)
            finally:
                os.close(fd)
            copied += 1
    return copied


def _levels(root: str) -> Iterator[list[os.DirEntry[str]]]:
    """What lies at each depth, in the order of its inodes, which is about that on the disk."""
    directories = [root]
    while entries := [entry for each in directories for entry in os.scandir(each)]:
        yield sorted(entries, key=os.DirEntry.inode)
        directories = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]


def _remove(entry: os.DirEntry[str]) -> None:
    (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
