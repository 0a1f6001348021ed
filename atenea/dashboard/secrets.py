"""The values that the dashboard never shows, even when a program prints them."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from atenea.settings.environment import as_table, read_env_file, substitute
from atenea.settings.launch import place
from atenea.settings.load import Settings
from atenea.store.spool import identity
from atenea_wire.failure import Failure

HIDDEN = "[hidden]"
QUOTING = ("invalid_input", "not_found")  # Their texts repeat the payload.
_MIN_CHARS = 8  # Hiding every "1" and "true" would leave no log readable.
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|_KEY$", re.IGNORECASE)
_SECRET_ARGUMENT = re.compile(
    r"""(?ix) (?: [-?&] [\w-]* (?:token|secret|password|key) [=\ ]  # --api-key X, ?token=X
        | (?:token|secret|password|[-_]key) (?: = | :\ * )  # API_TOKEN=X, X-Api-Key: X
        | \b (?:bearer | authorization: \ * (?:basic|token)) \ +
    ) ['"]? ([^\s&'"]+)"""
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_REFERENCE = re.compile(r"\$\{(\w+)")


class Secrets:
    """Of one reading of the settings."""

    def __init__(self, settings: Settings, environment: Mapping[str, str]) -> None:
        self.settings = settings
        blocks = settings.processes.values()
        self._files = {place(b.env_file, settings.directory) for b in blocks if b.env_file}
        written = _written([settings.file, *blocks])
        inherited = (value for name, value in environment.items() if _SECRET_NAME.search(name))
        passwords = _URL_PASSWORD.findall(" ".join(environment.values()))
        self._fixed = forms([*written, *inherited, *passwords], environment)

    def now(self) -> set[str]:
        """An `env_file` may have changed since."""
        return self._fixed.union(*(_in_file(path, identity(path)) for path in self._files))


def forms(values: Iterable[str], environment: Mapping[str, str]) -> set[str]:
    """Each as written and as filled in, and those of its parts that could be printed alone."""
    found = set()
    for value in set(values):
        found.add(value)
        with contextlib.suppress(Failure):
            found.add(substitute(value, environment))
        names = (name for name in _REFERENCE.findall(value) if name not in ("HOME", "PWD"))
        found.update(environment.get(name, "") for name in names)
    found.update(_URL_PASSWORD.findall(" ".join(found)))
    lines = (line.strip() for value in found for line in value.splitlines())
    bare = (re.sub(r"(?i)^(bearer|basic|token) +", "", line) for line in lines)
    return {value for value in bare if len(value) >= _MIN_CHARS and not _is_undecoded(value)}


def in_command(command: str | Iterable[object]) -> list[str]:
    """What looks like a credential in a command line or a URL."""
    line = command if isinstance(command, str) else " ".join(map(str, command))
    return _SECRET_ARGUMENT.findall(line) + _URL_PASSWORD.findall(line)


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted((each for each in secrets if each in text), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def _is_undecoded(value: str) -> bool:
    return value != value.encode(errors="replace").decode()


@functools.lru_cache(4096)
def _in_file(path: str, version: object) -> set[str]:
    try:
        return forms(read_env_file(path).values(), {})
    except Failure:
        return set()


def _written(tables: Iterable[object]) -> Iterator[str]:
    """By the names of keys, so that a new table's are found as well."""
    for table in tables:
        if isinstance(table, tuple):
            yield from _written(table)
        for key in table.__struct_fields__ if isinstance(table, Struct) else ():
            if not (value := getattr(table, key)):
                continue
            if key in ("env", "index_env", "headers"):
                with contextlib.suppress(ValueError):
                    yield from as_table(value).values()
            elif key in ("token", "api_key"):
                yield value
            elif key in ("command", "args", "run", "url"):
                yield from in_command(value)
            elif isinstance(value, Struct | tuple):
                yield from _written([value])
