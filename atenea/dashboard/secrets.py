"""The values that the dashboard never shows, even when a program prints them."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from atenea import secrecy
from atenea.settings.environment import as_table, read_env_file, substitute
from atenea.settings.launch import place
from atenea.settings.load import Settings
from atenea.store.spool import identity
from atenea_wire.failure import Failure

HIDDEN = "[hidden]"
QUOTING = ("invalid_input", "not_found")  # Their texts repeat the payload.
Named = tuple[str, str]  # A value, after the name that says whether it is a credential

_MIN_CHARS = 8  # Hiding every "1" and "info" would leave no log readable.
_CREDENTIAL_MIN_CHARS = 3
_PIECES_MAX = 64
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{20,}", re.ASCII)
# Under any name, these are not a credential itself, and their parts are all over a log.
_ORDINARY = re.compile(r"(?i)true|false|yes|off|none|null|[~.]*/[\w.-]+/[\w./-]*|.*(?:://|\$\{).*")
_MARK = "\ud800"  # No decoded text holds it.
_MARKED_WORD = re.compile(rf"(?<![\w+-])[\w+-]*+{_MARK}[\w+{_MARK}-]*")


class Secrets:
    """Of one reading of the settings."""

    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self.settings = settings
        blocks = settings.processes.values()
        files = [b.env_file for b in blocks] + [s.env_file for s in settings.servers.values()]
        self._files = {place(file, settings.directory) for file in files if file}
        inherited = [pair for pair in environment.items() if secrecy.NAME.search(pair[0])]
        passwords = credentials(secrecy.url_passwords(" ".join(environment.values())))
        written = _written([settings.file, *blocks])
        self._fixed = forms([*written, *inherited, *passwords], environment)

    def now(self) -> set[str]:
        """An `env_file` may have changed since."""
        return self._fixed.union(*(_in_file(path, identity(path)) for path in self._files))


def forms(values: Iterable[Named], environment: Mapping[str, str]) -> set[str]:
    """The texts to look for: each as written and as filled in, and a credential's other shapes."""
    pairs = set(values)
    for name, value in list(pairs):
        with contextlib.suppress(Failure):
            pairs.add((name, substitute(value, environment)))
        for inner, default in _REFERENCE.findall(value):
            if inner not in ("HOME", "PWD"):
                pairs.add((inner, environment.get(inner) or default))
    pairs.update(credentials(secrecy.url_passwords(" ".join(value for _, value in pairs))))
    found = set()
    for name, value in pairs:
        for line in value.splitlines():
            bare = re.sub(r"(?i)^(bearer|basic|token) +", "", line.strip())
            if bare != bare.encode(errors="replace").decode():
                continue
            if len(bare) >= _MIN_CHARS:
                found.add(bare)
            if _is_credential(name, bare):
                found |= shapes(bare)
    return found


def credentials(values: Iterable[str]) -> list[Named]:
    return [("secret", value) for value in values]


def in_command(command: str | Iterable[object]) -> list[Named]:
    line = command if isinstance(command, str) else " ".join(map(str, command))
    return credentials(secrecy.in_command(line))


@functools.lru_cache(4096)
def shapes(credential: str) -> frozenset[str]:
    """Encoded, and in pieces, by which what is left of it after a cut is found."""
    if len(credential) < _MIN_CHARS:
        return frozenset(secrecy.spellings(credential))
    last = len(credential) - _MIN_CHARS
    starts = [*range(0, last, _MIN_CHARS)[:_PIECES_MAX], last]
    return frozenset(
        secrecy.spellings(credential) | {credential[at:][:_MIN_CHARS] for at in starts}
    )


def mask(text: str, secrets: Iterable[str]) -> str:
    """The rest of the word goes too, as it may be more of the secret. A short one is a word."""
    marked = text
    for secret in sorted((each for each in secrets if each in text), key=len, reverse=True):
        if len(secret) >= _MIN_CHARS:
            marked = marked.replace(secret, _MARK)
        else:
            marked = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", _MARK, marked)
    return text if marked == text else _MARKED_WORD.sub(HIDDEN, marked)


def _is_credential(name: str, value: str) -> bool:
    if len(value) < _CREDENTIAL_MIN_CHARS or _ORDINARY.fullmatch(value):
        return False
    return bool(secrecy.NAME.search(name) or _RANDOM.fullmatch(value))


@functools.lru_cache(4096)
def _in_file(path: str, version: object) -> set[str]:
    try:
        return forms(read_env_file(path).items(), {})
    except Failure:
        return set()


def _written(tables: Iterable[object]) -> Iterator[Named]:
    """By the names of keys, so that a new table's are found as well."""
    for table in tables:
        if isinstance(table, tuple):
            yield from _written(table)
        for key in table.__struct_fields__ if isinstance(table, Struct) else ():
            if not (value := getattr(table, key)):
                continue
            if key in ("env", "index_env", "headers"):
                with contextlib.suppress(ValueError):
                    yield from as_table(value).items()
            elif key in ("token", "api_key"):
                yield key, value
            elif key in ("command", "args", "run", "url"):
                yield from in_command(value)
            elif isinstance(value, Struct | tuple):
                yield from _written([value])
