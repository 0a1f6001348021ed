"""The typer application: every command, its help and its completion."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer

from atenea_wire.failure import invalid

# Where each command is declared. Only the module of the command being run is imported.
_MODULES = {
    "tree": ("run", "shutdown", "reload", "status", "start", "stop", "restart", "signal", "use"),
    "history": ("logs", "events", "incidents"),
    "agents": ("agent", "agent-exec", "traces"),
    "workflow": ("workflow",),
    "capabilities": ("ask", "task", "resume", "select", "catalog", "intent", "command"),
    "desktop": ("desktop",),
    "upkeep": ("metrics", "backup"),
    "gateway": ("mcp", "detect", "receipts"),
    "clients": ("wrap", "mcp-exec", "dashboard"),
    "config": ("config",),
    "unit": ("service",),
    "about": ("version",),
}
_GROUPS = ("workflow", "config", "unit")  # These modules' commands are subcommands.
_HELP = ["-h", "--help"]


def _options(
    context: typer.Context,
    config: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The settings file. Default: $ATENEA_CONFIG, or yours."),
    ] = None,
) -> None:
    """A resident supervisor for a build machine."""
    context.obj = config
    if context.invoked_subcommand is None:
        print(context.get_help())


def build(command: str | None = None) -> typer.Typer:
    """With only the module that declares `command`, if one does."""
    app = typer.Typer(
        callback=_options,
        invoke_without_command=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": _HELP, "max_content_width": 100},
    )
    needed = [module for module, commands in _MODULES.items() if command in commands]
    for module in needed or _MODULES:
        part = import_module(f"atenea.cli.commands.{module}").app
        app.add_typer(part, name=_MODULES[module][0] if module in _GROUPS else None)
    return app


def run(words: list[str]) -> int:
    config, words = _take_config(words)
    words = ["version"] if words == ["--version"] else words
    root = typer.main.get_command(build(words[0] if words else None))
    _spare_pydantic(root)
    try:
        code = root.main([*config, *_double_dashes(root, words)], "atenea", standalone_mode=False)
    except typer.Abort:
        raise KeyboardInterrupt from None
    except typer.TyperException as error:
        if type(error).__name__ == "NoArgsIsHelpError":
            print(error.format_message())
            return 0
        context = getattr(error, "ctx", None)
        usage = f"; see `{context.command_path} --help`" if context else ""
        message = error.format_message().rstrip(".")
        raise invalid(message[:1].lower() + message[1:] + usage) from None
    except SystemExit as leaving:  # Completion ends this way, and typer takes a closed pipe so.
        if isinstance(leaving.__context__, BrokenPipeError):
            raise leaving.__context__ from None
        code = leaving.code
    sys.stdout.flush()
    return code if isinstance(code, int) else 0


class _Checker:
    """Typer imports pydantic to check any value, which doubles the time of a command.

    Plain text and defaults need no check. The tests compare this with typer's own for every flag.
    """

    def __init__(self, typers_own: Callable[[], Any]) -> None:
        self._typers_own = typers_own

    def coerce(self, value: Any, param: Any, ctx: typer.Context) -> Any:
        annotation = param.type_descriptor.annotation
        if value is None or value is param.default or annotation is str:
            return value
        if annotation == list[str]:
            return list(value)
        return self._typers_own().coerce(value, param=param, ctx=ctx)


def _spare_pydantic(command: Any) -> None:
    for param in command.get_params(typer.Context(command, help_option_names=_HELP)):
        param.get_runtime_param = partial(_Checker, param.get_runtime_param)
    for below in getattr(command, "commands", {}).values():
        _spare_pydantic(below)


def _take_config(words: list[str]) -> tuple[list[str], list[str]]:
    """`--config` may stand anywhere before `--`, though it belongs to the top command."""
    for index, word in enumerate(words):
        if word == "--":
            break
        flag, equals, value = word.partition("=")
        if flag in ("--config", "-config"):
            end = index + (1 if equals else 2)
            if end > len(words):
                raise invalid("--config needs a PATH")
            return ["--config", value if equals else words[index + 1]], words[:index] + words[end:]
    return [], words


def _double_dashes(command: Any, words: list[str]) -> list[str]:
    """Read `-json` as `--json`, where the command has that option and the word is no value."""
    result: list[str] = []
    is_value = False
    for index, word in enumerate(words):
        if word == "--" and not is_value:
            return result + words[index:]
        options = {name: p for p in command.params for name in p.opts if name.startswith("-")}
        flag = word.partition("=")[0]
        if is_value:
            is_value = False
        elif option := options.get(flag) or options.get(f"-{flag}"):
            is_value = "=" not in word and not option.is_flag
            word = word if flag in options else f"-{word}"
        elif word == "-help":
            word = "--help"
        else:
            command = getattr(command, "commands", {}).get(word, command)
        result.append(word)
    return result
