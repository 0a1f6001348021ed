"""What a piece of model work has used, and the limits that it is held to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from atenea_wire.agent import Spent
from atenea_wire.failure import denied

Count = Annotated[int, Meta(ge=0, le=2**40)]
Dollars = Annotated[float, Meta(ge=0, le=2**40)]

READING_TOKENS_PER_USD = 83_000
UNPRICED_TOKENS_PER_USD = 2 * READING_TOKENS_PER_USD  # A bound, and never shown as a price
UNPRICED = "tokens that nobody priced"  # `redo` knows the refusal by these words.
_READING_PART = 0.75  # Of `max_tokens`; the rest is for the answer.
_CACHED_WEIGHT = 0.1
_BYTES_PER_TOKEN = 4
_ROUNDING_USD = 1e-9


class Usage(Struct):
    """Of one run of a program. `input` leaves out what was read from the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float = 0.0  # 0 is unpriced: a program says that of a model whose price it lacks.
    price_comes: bool = False  # The program holds itself to the share, and prices it at the end.

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def counted(self) -> int:
        """Every request reads the conversation again, which at full weight would swamp a limit."""
        return self.total - round(self.cache_read * (1 - _CACHED_WEIGHT))


def unpriced_usd(spent: Spent | None) -> float:
    """The bound on what it cost, if nobody priced it."""
    if spent is None or spent.usd is not None:
        return 0.0
    fresh = spent.input_tokens or 0, spent.output_tokens or 0
    usage = Usage(*fresh, spent.cache_read_tokens or 0, spent.cache_write_tokens or 0)
    return usage.counted / UNPRICED_TOKENS_PER_USD


class Meter:
    def __init__(
        self,
        priced_by: str,
        share_usd: float,
        max_tokens: int | None = None,
        on_count: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_count = on_count
        self.share_usd = share_usd
        self.max_tokens = max_tokens
        self.handed_bytes = 0  # Through the tools, which some programs count only at the end
        self._priced_by = priced_by
        self._usages: list[Usage] = []

    def begin(self) -> Usage:
        """For the next program to fill in."""
        for ended in self._usages:
            ended.price_comes = False
        self._usages.append(usage := Usage())
        self._on_count()
        return usage

    @property
    def total_tokens(self) -> int:
        return sum(usage.total for usage in self._usages)

    @property
    def usd(self) -> float | None:
        return round(sum(usage.usd for usage in self._usages), 9) or None

    @property
    def left_usd(self) -> float:
        return self.share_usd - (self.usd or 0) - self._unpriced / UNPRICED_TOKENS_PER_USD

    @property
    def allowance(self) -> int:
        by_money = self.share_usd * READING_TOKENS_PER_USD
        return round(min(by_money, (self.max_tokens or 2**53) * _READING_PART))

    @property
    def may_read(self) -> bool:
        return max(self._counted, self.handed_bytes // _BYTES_PER_TOKEN) < self.allowance

    @property
    def handed_too_much(self) -> bool:
        """Whether what went through the tools is, by itself, past a limit on unpriced work."""
        most = min(self.share_usd * UNPRICED_TOKENS_PER_USD, self.max_tokens or 2**53)
        return self.handed_bytes // _BYTES_PER_TOKEN > most

    def check(self) -> None:
        """Raises `permission_denied` once a limit is passed."""
        self._on_count()
        share, more = f"${self.share_usd:.4f}", "give it a larger budget"
        if (self.usd or 0) > self.share_usd + _ROUNDING_USD:
            raise denied(f"the model spent ${self.usd:.4f} of a {share} share; {more}")
        if self.left_usd < -_ROUNDING_USD:
            raise denied(
                f"the model used {self._unpriced:,} {UNPRICED}, and a {share} "
                f"share covers {UNPRICED_TOKENS_PER_USD:,} of those a dollar; {more}"
            )
        if self.max_tokens and self._counted > self.max_tokens:
            raise denied(
                f"the model used {self._counted:,} tokens, and max_tokens is "
                f"{self.max_tokens:,}; raise that, or narrow the task"
            )

    def spent(self) -> Spent | None:
        if not self.total_tokens and not self.usd:
            return None
        each = self._usages
        in_part = any(usage.total and not usage.usd for usage in each)
        return Spent(
            sum(usage.input for usage in each),
            sum(usage.output for usage in each),
            sum(usage.cache_read for usage in each),
            sum(usage.cache_write for usage in each),
            self.usd,
            f"estimate:{self._priced_by}{', in part' * in_part}" if self.usd else None,
        )

    @property
    def _counted(self) -> int:
        return sum(usage.counted for usage in self._usages)

    @property
    def _unpriced(self) -> int:
        return sum(each.counted for each in self._usages if not each.usd and not each.price_comes)
