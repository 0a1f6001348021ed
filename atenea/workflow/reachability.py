"""Whether one step waits for another, directly or not, asked of many pairs at once.

Steps are numbered so that each comes after all that it waits for. A table of every step's
ancestors would grow with the square of the plan, so pairs are settled in two cheaper ways.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

Pair = tuple[int, int]  # The earlier step, then the later.
Waits = Sequence[Sequence[int]]

_BATCH_SOURCES = 4096


def first_unordered(waits: Waits, pairs: Sequence[Pair]) -> Pair | None:
    """A pair whose later step does not wait for the earlier, if there is one."""
    doubtful: defaultdict[int, list[int]] = defaultdict(list)
    for source, target in _not_settled_by_tree(waits, pairs):
        doubtful[source].append(target)
    sources = sorted(doubtful)
    for start in range(0, len(sources), _BATCH_SOURCES):
        batch = {source: doubtful[source] for source in sources[start : start + _BATCH_SOURCES]}
        if pair := _sweep(waits, batch):
            return pair
    return None


def _not_settled_by_tree(waits: Waits, pairs: Sequence[Pair]) -> list[Pair]:
    """Drop the pairs that chains, fans and barriers order, in constant time each.

    Hang each step under the last one that it waits for. A subtree is then a range of numbers,
    and everything in it waits for its top.
    """
    count = len(waits)
    parent = [max(upstream, default=count) for upstream in waits]  # `count` is above all.
    size = [1] * (count + 1)
    # For each step, a later one that waits for it from outside its subtree: its barrier.
    barrier = [count] * (count + 1)
    for step in reversed(range(count)):
        size[parent[step]] += size[step]
        for upstream in waits[step]:
            reached = barrier[step] if upstream == parent[step] else step
            if reached < barrier[upstream]:
                barrier[upstream] = reached
    first, free = [0] * count, [0] * (count + 1)
    for step in range(count):
        first[step] = free[parent[step]]
        free[parent[step]] += size[step]
        free[step] = first[step] + 1

    def under(top: int, step: int) -> bool:
        return top < count and 0 <= first[step] - first[top] < size[top]

    return [(a, b) for a, b in pairs if not (under(a, b) or under(barrier[a], b))]


def _sweep(waits: Waits, targets: dict[int, list[int]]) -> Pair | None:
    """Carry one bit for each source through the steps between the sources and their targets."""
    bits = {source: 1 << number for number, source in enumerate(targets)}
    start, end = min(targets), max(map(max, targets.values()))
    reached: list[int] = []
    for step in range(start, end + 1):
        mask = bits.get(step, 0)
        for upstream in waits[step]:
            if upstream >= start and (more := reached[upstream - start]):
                mask = mask | more if mask else more  # Shares the number where it can.
        reached.append(mask)
    for source, later in targets.items():
        for target in later:
            if not reached[target - start] & bits[source]:
                return source, target
    return None
