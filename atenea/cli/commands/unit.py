"""`atenea service`: run Atenea as a systemd user unit."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from atenea import paths, systemd
from atenea.cli.commands.options import Json
from atenea.render.text import harmless, labelled
from atenea_wire import presence
from atenea_wire.failure import Failure

if TYPE_CHECKING:
    from atenea.settings.load import Settings

app = typer.Typer(help="Run Atenea as a systemd user unit.", no_args_is_help=True)

Force = Annotated[
    bool, typer.Option("--force", help="Set aside a unit that Atenea did not write, as .bak.")
]
_START = f"systemctl --user start {systemd.UNIT}"
_RUNNING = ("active", "activating", "reloading")
_SET_BY_SYSTEMD = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "XDG_RUNTIME_DIR")
_LINGER_ADVICE = (
    "so Atenea starts at your first login and stops at your last logout. "
    "To run it from boot: loginctl enable-linger"
)


@app.command()
def install(ctx: typer.Context, force: Force = False) -> None:
    """Write the unit, enable it and start it."""
    from atenea.settings import load

    settings = load.load(load.locate(ctx.obj))
    systemd.check_replaceable(force)
    changed, kept = systemd.write_unit(paths.named_settings(ctx.obj))
    _say_kept(kept)
    _say(f"{'Wrote' if changed else 'Unchanged:'} {systemd.unit_path()}")
    for line in _unfilled(settings):
        _say(line)
    try:
        before = systemd.unit_properties()
    except Failure as failure:
        _say(f"It is not enabled or started: {failure.message}")
        _say("From a login session, run:")
        _say("  systemctl --user daemon-reload")
        _say(f"  systemctl --user enable --now {shlex.quote(systemd.unit_path())}")
    else:
        _activate(before.get("ActiveState") in _RUNNING, changed)
    if not systemd.lingering():
        _say(f"Lingering is off, {_LINGER_ADVICE}")


@app.command()
def uninstall(force: Force = False) -> None:
    """Stop the unit, disable it and remove it. Settings and stored state stay."""
    if not os.path.lexists(systemd.unit_path()):
        _say(f"Not installed: there is no {systemd.unit_path()}")
        return
    systemd.check_replaceable(force)
    problem = None
    try:
        known = systemd.unit_properties()
    except Failure as failure:
        problem = failure.message
    else:
        # `disable` refuses a unit that the manager has never been shown.
        if known.get("UnitFileState") != "":
            systemd.systemctl("disable", "--now", systemd.UNIT)
    _say_kept(systemd.remove_unit())
    _say(f"Removed {systemd.unit_path()}")
    if problem is None:
        systemd.systemctl("daemon-reload")
        return
    _say(f"It was not stopped: {problem}")
    _say("If it is running, run this from a login session:")
    _say(f"  systemctl --user stop {systemd.UNIT}")
    _say("  systemctl --user daemon-reload")


@app.command()
def status(as_json: Json = False) -> None:
    """Say whether the unit is installed, enabled and running."""
    known, problem = {}, None
    try:
        known = systemd.unit_properties()
    except Failure as failure:
        problem = failure.message
    installed, ours = systemd.unit_installed(), systemd.unit_is_ours()
    enabled, active = known.get("UnitFileState") or None, known.get("ActiveState") or None
    pid, lingering = int(known.get("MainPID") or 0) or None, systemd.lingering()
    if as_json:
        report = {
            "unit": systemd.unit_path(),
            "installed": installed,
            "written_by_atenea": ours,
            "enabled": None if problem else enabled == "enabled",
            "state": active,
            "pid": pid,
            "lingering": lingering,
            "problem": problem,
        }
        print(json.dumps(report))
        return
    presence = "yes" if ours else "yes, but edited or not written by Atenea"
    rows = [
        ("unit", systemd.unit_path()),
        ("installed", presence if installed else "no; run `atenea service install`"),
    ]
    if problem:
        rows.append(("state", f"unknown: {problem}"))
    elif installed or active != "inactive":
        advice = {
            "inactive": f"; run `{_START}`",
            "failed": f" with exit status {known.get('ExecMainStatus')}; "
            f"see `journalctl --user -u {systemd.UNIT}`",
        }.get(active or "", f", pid {pid}" if pid else "")
        rows += [("enabled", enabled or "unknown"), ("state", f"{active or 'unknown'}{advice}")]
    rows.append(("lingering", "on" if lingering else f"off, {_LINGER_ADVICE}"))
    _say(labelled(rows).rstrip())


def _activate(running: bool, changed: bool) -> None:
    """Never interrupts a running service: that would stop every process under it."""
    systemd.systemctl("daemon-reload")
    # By path, so that it is found when the manager has another XDG_CONFIG_HOME than this shell.
    systemd.systemctl("enable", systemd.unit_path())
    if running:
        apply = f" To apply the new unit: systemctl --user restart {systemd.UNIT}"
        _say(f"Enabled, and already running.{apply if changed else ''}")
    elif presence.is_running(paths.state("run")):
        _say("Enabled, but not started: a service is already running outside systemd.")
        _say(f"To hand over: atenea shutdown && {_START}")
    else:
        systemd.start_unit()
        _say("Enabled and started. `atenea status` shows what it runs.")


def _unfilled(settings: Settings) -> Iterator[str]:
    """What leans on a variable that this shell may have and the unit will not."""
    from atenea.gateway.target import resolve
    from atenea.settings.launch import Launch

    given = dict.fromkeys(_SET_BY_SYSTEMD, "set") | systemd.unit_environment()
    by_problem: dict[str, list[str]] = {}
    for process in settings.processes.values():
        try:
            ports = dict.fromkeys((process.id, *process.needs), 0)
            Launch(process, settings.directory, given, ports).command(process.argv)
        except Failure as failure:
            by_problem.setdefault(failure.message, []).append(process.id)
    for server in settings.servers.values():
        try:
            resolve(server, settings.directory, given, "/")
        except Failure as failure:
            by_problem.setdefault(failure.message, []).append(server.id)
    for problem, ids in by_problem.items():
        more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
        yield f'Under the unit, "{ids[0]}"{more} cannot start: {problem}'
    if by_problem:
        yield "The unit does not take this shell's variables: put them in an `env_file`."


def _say_kept(kept: str | None) -> None:
    if kept:
        _say(f"Kept the previous file as {kept}")


def _say(text: str) -> None:
    print(harmless(text))
