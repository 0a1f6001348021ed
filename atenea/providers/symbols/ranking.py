"""Which declarations answer a name, or bear on a task. Both go by spelling alone."""

from __future__ import annotations

import functools
import heapq
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from atenea.providers.symbols.grammars import Symbol
from atenea.providers.symbols.index import File

Found = tuple[str, Symbol]
_TEST = re.compile(r"(^|/)(tests?|__tests__|testdata)/|(^|/)test_|[._](test|spec)\.\w+$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W_][^\W_A-Z]*")
_ENDING = re.compile(r"(?<=\w{3})(ing|ers|er|ed|ies|es|e|s|y)$")
_FILLER = re.compile(
    ".|an|and|are|as|at|be|by|can|code|do|does|for|from|how|if|in|into|is|it|its|of|on|or|should|"
    "that|the|this|to|we|what|when|where|which|why|with|within|without"
)
_TERMS_MAX = 32
_WEAKEST = 0.25  # Of the best score
_MINOR = ("variable", "field", "variant", "constant")


@functools.lru_cache(maxsize=1 << 16)
def is_test(path: str) -> bool:
    return _TEST.search(path) is not None


def by_name(files: Mapping[str, File], query: str, mode: str, kind: str, most: int) -> list[Found]:
    """Whole names first, then beginnings, then the rest; in each, shorter names and no tests."""
    query = query.replace("::", ".")
    needle = query.lower()
    qualified = "." in query or mode == "qualified_exact"
    part = "" if qualified else needle  # What its own name must hold
    rounds: list[tuple[str, Callable[[str], bool]]]
    if mode in ("exact", "qualified_exact"):
        rounds = [(f".{needle}\n", lambda name: name == query)]
    else:
        rounds = [(f".{needle}", lambda name: name.lower().startswith(needle))]
    if mode == "substring":
        rounds.append((needle, lambda name: name.lower().find(needle) > 0))
    found: list[Found] = []
    for sign, fits in rounds:
        rows = []
        for path, file in files.items():
            if sign in file.names:
                test = is_test(path)
                for at in [at for at, own in enumerate(file.lowered) if part in own]:
                    symbol = file.symbols[at]
                    name = symbol.qualified if qualified else symbol.name
                    if fits(name) and (symbol.kind == kind if kind else symbol.kind != "impl"):
                        rows.append((len(name), name != query, test, path, at, symbol))
        found += [(row[3], row[5]) for row in heapq.nsmallest(most - len(found), rows)]
        if len(found) == most:
            break
    return found


def terms_of(texts: Sequence[str]) -> list[str]:
    words = (word.lower() for text in texts for word in _WORD.findall(text))
    stems = (_stem(word) for word in words if not _FILLER.fullmatch(word))
    return list(dict.fromkeys(stems))[:_TERMS_MAX]


def by_task(files: Mapping[str, File], terms: Sequence[str]) -> list[Found]:
    """Best first. A rare word counts for more, and one in a name for more than one around it."""
    hits = list(_hits(files, terms))
    spread = Counter(term for *_, weights in hits for term in weights)
    rarity = {term: math.log(2 + len(hits) / times) for term, times in spread.items()}

    def score(path: str, symbol: Symbol, weights: dict[str, float]) -> float:
        total = sum(rarity[term] * weight for term, weight in weights.items())
        return total * (0.5 if is_test(path) else 1) * (0.6 if symbol.kind in _MINOR else 1)

    scored = [(score(*hit), hit[0], hit[1]) for hit in hits]
    least = _WEAKEST * max((each[0] for each in scored), default=0)
    kept = (each for each in scored if each[0] >= least)
    return [each[1:] for each in sorted(kept, key=lambda each: (-each[0], len(each[2].name)))]


def _hits(
    files: Mapping[str, File], terms: Sequence[str]
) -> Iterator[tuple[str, Symbol, dict[str, float]]]:
    for path, file in files.items():
        packed = file.packed.lower()
        present = [term for term in terms if term in file.names or term.encode() in packed]
        if not present:
            continue
        around = dict.fromkeys(_stems(path).intersection(terms), 0.3)
        texts = [f"{symbol.name} {symbol.summary}".lower() for symbol in file.symbols]
        for at in sorted({at for term in present for at, text in enumerate(texts) if term in text}):
            symbol = file.symbols[at]
            weights = dict.fromkeys(_stems(symbol.summary).intersection(present), 0.4)
            weights |= dict.fromkeys(_stems(symbol.name).intersection(present), 1.0)
            if weights and symbol.kind != "impl":
                owner = dict.fromkeys(_stems(symbol.parent).intersection(present), 0.5)
                yield path, symbol, around | owner | weights


@functools.lru_cache(maxsize=1 << 12)
def _stems(text: str) -> set[str]:
    return {_stem(word.lower()) for word in _WORD.findall(text)}


@functools.lru_cache(maxsize=1 << 14)
def _stem(word: str) -> str:
    return _ENDING.sub("", word)
