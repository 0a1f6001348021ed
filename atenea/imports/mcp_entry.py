"""One server of an MCP client's settings, as an `[[mcp_server]]` block."""

from __future__ import annotations

import os
import re
import shlex
from typing import Any, TypeVar

import msgspec

from atenea.imports.draft import Block
from atenea.imports.mcp_text import NotCarried, Origin, Restater
from atenea.imports.quoting import filled
from atenea.settings.decode import convert
from atenea.settings.environment import script_index
from atenea.settings.mcp import EVERY_TOOL, PROJECT, McpServer
from atenea_wire.failure import Failure

T = TypeVar("T")
Scalar = str | int | float | bool

_URL_KEYS = ("url", "serverUrl", "httpUrl")
ENDPOINT_KEYS = ("command", *_URL_KEYS)
_TRANSPORTS = ("", "stdio", "local", "http", "remote", "streamablehttp")
_RELATIVE = re.compile(r"(^|=|:-)\.")
_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|credential|cookie|\bpat\b|_pat\b", re.I)
_SECRET_IN_URL = re.compile(r"://[^/@$:]*:[^/@$]+@|[?&][\w-]{0,40}(key|token|secret)s?=[^$&]", re.I)
_LOOPBACK = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])([:/?]|$)")
_GRANTS_NOTHING = "it would grant nothing here, where `effects` and client_effects decide"
_WHY_NOT = {
    **dict.fromkeys(("autoApprove", "alwaysAllow", "trust"), _GRANTS_NOTHING),
    "default_tools_approval_mode": _GRANTS_NOTHING,
    "timeout": 'clients disagree on its unit; write one such as timeout = "60s"',
}
_TIMEOUTS = {"startup_timeout_sec": "ready_timeout", "tool_timeout_sec": "timeout"}
_SHAPES = {str: "a string", bool: "true or false", float: "a number"}


class ServerBlock(Block):
    table: str = "mcp_server"
    may_use_oauth: bool = False
    disabled_tools: list[str] = msgspec.field(default_factory=list)


def translate_entry(name: str, entry: object, origin: Origin) -> ServerBlock:
    """Raises `NotCarried`."""
    if not isinstance(entry, dict):
        raise NotCarried("it is not an object")
    block = _Entry(name, entry, origin).translate()
    try:
        convert({"id": "imported"} | block.keys, McpServer)
    except Failure as failure:
        raise NotCarried(failure.message) from None
    return block


class _Entry:
    def __init__(self, name: str, entry: dict[str, Any], origin: Origin) -> None:
        self._left = {key: value for key, value in entry.items() if value is not None}
        self._block = ServerBlock(name, {})
        self._project = origin.project
        self._restater = Restater(origin)

    def translate(self) -> ServerBlock:
        block = self._block
        if self._take(bool, "disabled") or self._take(bool, "enabled") is False:
            raise NotCarried("it is switched off")
        transport = re.sub(
            r"[-_\s]", "", self._take(str, "type", "transport", "transportType") or ""
        )
        if transport.lower() not in _TRANSPORTS:
            raise NotCarried(
                f"the {transport.upper()[:20]} transport is not supported; "
                "use the server's streamable HTTP address, if it has one"
            )
        if "command" in self._left:
            self._command()
        elif self._left.keys() & _URL_KEYS:
            self._url()
        else:
            raise NotCarried("it has neither a command nor a url")
        self._env_file()
        self._limits()
        for key, value in self._left.items():
            if value not in ([], {}, ""):
                why = _WHY_NOT.get(key, "Atenea has no such setting")
                block.notes.append(f"{key}: not carried: {why}")
        for asked, variable in self._restater.inputs.items():
            block.notes.append(f"the input {asked} is not asked for, but read from {variable}")
        if needed := ", ".join(self._restater.needed):
            file = "`env_file` or " if "env_file" in block.keys else ""
            block.notes.append(f"{file}the service's environment must set {needed}")
        return block

    def _take(self, kind: type[T], *names: str) -> T | None:
        """The value under the first of these names that the entry has."""
        for name in names:
            if name in self._left:
                try:
                    return msgspec.convert(self._left.pop(name), kind)
                except (msgspec.ValidationError, UnicodeEncodeError):  # Half a character
                    is_table = getattr(kind, "__origin__", None) is dict
                    shape = _SHAPES.get(kind, f"{'a table' if is_table else 'a list'} of strings")
                    raise NotCarried(f"{name} is not {shape}") from None
        return None

    def _command(self) -> None:
        keys, words = self._block.keys, self._words()
        if _is_atenea(words):
            raise NotCarried("it is Atenea itself")
        script = script_index(words)
        program, *args = (self._restater.text(w, script=i == script) for i, w in enumerate(words))
        cwd = self._take(str, "cwd")
        base = filled(self._project or PROJECT)
        directory = _against(base, self._restater.text(cwd)) if cwd else base
        keys["command"] = [_against(directory, program) if "/" in program else program, *args]
        relative = any(map(self._is_relative, words[1:]))
        if cwd or relative or self._project:
            keys["cwd"] = directory
        self._table("env", self._take(dict[str, Scalar | None], "env", "environment"))
        for name in self._take(list[str], "env_vars") or ():
            self._restater.variable(name)
        if any(PROJECT in text for text in (*keys["command"], keys.get("cwd", ""))):
            keys |= {"cwd": directory, "instance": "per_chat"}
            self._block.notes.append(
                "it works in the client's project, so it is per_chat: each chat gets its own "
                "copy. To share one, write a directory in its place and delete `instance`"
            )
        elif relative:
            self._block.notes.append(
                f"it has relative arguments, so cwd is {directory} for every chat; "
                f'instance = "per_chat" with cwd = "{PROJECT}" would follow each chat instead'
            )
        if any(_SECRET_IN_URL.search(word) for word in args) or _has_secret_option(words):
            self._block.notes.append(
                "an argument may be a secret, and `status` shows arguments; use ${NAME}"
            )

    def _words(self) -> list[str]:
        if isinstance(self._left["command"], str):
            words = [self._left.pop("command")]
        else:
            words = self._take(list[str], "command") or [""]
        args = [_spelled(word) for word in self._take(list[Scalar], "args") or ()]
        if len(words) == 1 and not args and re.match(r"[\w.-]+\s+\S", words[0]):
            self._block.notes.append("command held a whole line, which was split into words")
            try:
                return shlex.split(words[0])
            except ValueError:
                raise NotCarried("command has a quote that is not closed") from None
        return words + args

    def _is_relative(self, word: str) -> bool:
        if _RELATIVE.search(word):
            return True
        path = word.rpartition("=")[2]
        is_there = self._project and path and os.path.lexists(os.path.join(self._project, path))
        return bool(is_there) and not os.path.isabs(path)

    def _url(self) -> None:
        block, url = self._block, self._take(str, *_URL_KEYS) or ""
        if re.match(r"[^?#]*/sse/?([?#]|$)", url):
            block.notes.append("its address ends in /sse, and the SSE transport is not supported")
        oauth = self._left.pop("oauth", None)
        if oauth not in (None, False):
            raise NotCarried("it logs in by OAuth, which Atenea does not; leave it with the client")
        block.keys["url"] = self._restater.text(url.strip())
        self._table("headers", self._take(dict[str, Scalar | None], "headers", "http_headers"))
        named = self._take(dict[str, str], "env_http_headers") or {}
        headers = {header: self._restater.variable(name) for header, name in named.items()}
        if token := self._take(str, "bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self._restater.variable(token)}"
        if headers:
            block.keys["headers"] = block.keys.get("headers", {}) | headers
        if secret := _SECRET_IN_URL.search(url):
            block.notes.append("url: it may hold a secret, and was copied; consider ${NAME}")
        has_credentials = secret or "headers" in block.keys or self._restater.needed
        block.may_use_oauth = not has_credentials and oauth is None
        block.commented_out = block.may_use_oauth and not _LOOPBACK.match(url)

    def _table(self, key: str, written: dict[str, Scalar | None] | None) -> None:
        for name, value in (written or {}).items():
            if value is None:
                self._block.notes.append(f"{key}.{name}: not carried: it is null")
                continue
            text = self._restater.text(_spelled(value))
            self._block.keys.setdefault(key, {})[self._restater.text(name, script=True)] = text
            is_literal = text and "${" not in text.replace("$${", "")
            if (is_literal and _SECRET_NAME.search(name)) or _SECRET_IN_URL.search(text):
                self._block.notes.append(
                    f"{key}.{name}: a literal that may be a secret was copied; consider ${{NAME}}"
                )

    def _env_file(self) -> None:
        if written := self._take(str, "envFile"):
            path = _against(filled(self._project or PROJECT), self._restater.text(written))
            path = re.sub(r"^\$\{HOME\}(?=/)", "~", path)
            if "${" in path or PROJECT in path:
                raise NotCarried("its envFile has no fixed path; write one, and import it again")
            self._block.keys["env_file"] = path

    def _limits(self) -> None:
        keys = self._block.keys
        allowed = self._take(list[str], "enabled_tools", "includeTools")
        disabled = self._take(list[str], "disabled_tools", "disabledTools", "excludeTools") or []
        self._block.disabled_tools = disabled
        if allowed is not None:
            allowed = [tool for tool in dict.fromkeys(allowed) if tool not in disabled]
            if not allowed:
                raise NotCarried("every tool of it is switched off")
        keys["expose"] = "raw"
        keys["tools"] = allowed or list(EVERY_TOOL)
        keys["effects"] = ["read", "write", "external", *(["process"] * ("command" in keys))]
        self._block.remarks["effects"] = "review: a cautious guess"
        for theirs, ours in _TIMEOUTS.items():
            if seconds := self._take(float, theirs):
                keys[ours] = f"{seconds:.15g}s"


def _spelled(value: Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _against(directory: str, path: str) -> str:
    if path.startswith(("/", "~", "${", PROJECT)):
        return path
    return os.path.normpath(os.path.join(directory, path))


def _is_atenea(words: list[str]) -> bool:
    names = [os.path.basename(word) for word in words]
    return "atenea" in names and bool({"mcp", "mcp-exec"} & set(words[names.index("atenea") :]))


def _has_secret_option(words: list[str]) -> bool:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, equals, value = word.partition("=")
        value = value if equals else following
        if (
            re.fullmatch(r"-[\w-]*(key|token|secret|password)", option, re.I)
            and value
            and not re.search(r"\$\{|\{env:", value)
        ):
            return True
    return False
