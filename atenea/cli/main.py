"""The entry point. The frequent commands leave from here without importing typer."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module

from atenea_supervision import backfill
from atenea_wire.failure import EXIT_CODES, Failure, Kind

# The functions that typer would call for these commands. Their keyword arguments are the flags.
_SHORTCUTS = {
    "status": "thin",
    "start": "thin",
    "stop": "thin",
    "restart": "thin",
    "reload": "thin",
    "shutdown": "thin",
    "events": "thin",
    "logs": "logs",
    "run": "service",
    "mcp": "bridge",
    "agent": "agent",
    "desktop": "desktop",
    "workflow run": "workflow",
    "workflow show": "workflow",
    "workflow status": "workflow",
    "workflow resume": "workflow",
    "workflow cancel": "workflow",
}
_SHORT_FLAGS = {"-f": "--follow", "-n": "--lines", "-t": "--timestamps"}
# The modules of these read the words themselves.
_OWN_SHORTCUTS = dict.fromkeys(("ask", "task", "select", "catalog", "metrics"), "asking")


def main() -> None:
    backfill.supply()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # None, if it was closed
        sys.stdout.reconfigure(errors="backslashreplace")
    code = report_errors(_dispatch, sys.argv[1:])
    if code != EXIT_CODES[Kind.CANCELED]:  # What was cancelled may have been a blocked write.
        with contextlib.suppress(OSError):
            sys.stdout.flush()
    os._exit(code)  # Tearing the interpreter down would add a fifth to a quick command.


def report_errors(command: Callable[..., int], *arguments: object) -> int:
    """Run `command`, and turn whatever it raises into a line on stderr and an exit code."""
    try:
        code = command(*arguments)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return EXIT_CODES[Kind.CANCELED]
    except BrokenPipeError:
        return 0  # As in `atenea logs web | head`: the reader has all that it wants.
    except Failure as refusal:
        failure = refusal
    except UnicodeEncodeError as error:  # From an argument, a path or a variable
        before = error.object[: error.start].rpartition('"')[2][-60:]
        word = before + error.object[error.start :].partition('"')[0][:20]
        failure = Failure(Kind.INVALID_INPUT, f'"{word}" is not UTF-8 text')
    except Exception as error:
        from atenea.store import incidents

        failure = incidents.as_failure("atenea.main", " ".join(sys.argv[1:2]), error)
    from atenea.render.text import harmless

    with contextlib.suppress(OSError):
        sys.stdout.flush()
    print(f"atenea: {harmless(str(failure))}", file=sys.stderr)
    return failure.exit_code


def _dispatch(words: list[str]) -> int:
    if (code := _shortcut(words)) is not None:
        return code
    from atenea.cli import app

    return app.run(words)


def _shortcut(words: list[str]) -> int | None:
    """Takes `[--config PATH] COMMAND [NAME | --flag | --option VALUE]...`.

    Anything else is typer's to judge.
    """
    config = None
    if words[:1] == ["--config"] and len(words) > 2:
        config, words = words[1], words[2:]
    if words and words[0] in _OWN_SHORTCUTS:
        module = import_module(f"atenea.cli.{_OWN_SHORTCUTS[words[0]]}")
        return module.shortcut(config, words)  # type: ignore[no-any-return]
    length = 2 if words[:1] == ["workflow"] else 1
    if (key := " ".join(words[:length])) not in _SHORTCUTS:
        return None
    command = getattr(import_module(f"atenea.cli.{_SHORTCUTS[key]}"), words[length - 1])
    defaults = command.__kwdefaults__ or {}
    names: list[str] = []
    options: dict[str, object] = {}
    rest = iter(words[length:])
    for word in rest:
        flag, equals, value = word.partition("=")
        keyword = _SHORT_FLAGS.get(flag, flag).removeprefix("--").replace("-", "_")
        if not word.startswith("-"):
            names.append(word)
        elif defaults.get(keyword) is False and not equals:
            options[keyword] = True
        elif defaults.get(keyword, ()) is None and (value := value if equals else next(rest, "")):
            options[keyword] = value
        else:
            return None
    match command.__code__.co_varnames[1 : command.__code__.co_argcount], names:
        case ("names",), _:
            return int(command(config, names, **options))
        case ((), []) | ((_,), [_]):
            return int(command(config, *names, **options))
    return None
