"""The systemd user unit that runs the service. Cheap to import, for callers that only start it."""

from __future__ import annotations

import os
import re
import sys
import zlib
from collections.abc import Mapping, Sequence

from atenea import paths
from atenea.store.files import write_atomically
from atenea_wire.failure import Failure, denied, invalid, unavailable

UNIT = "atenea.service"
_QUERY_TIMEOUT_S = 10
_SEAL = "# Written by `atenea service install`. Checksum: "
_TEMPLATE = """\
# To change it, use `systemctl --user edit {unit}`: those changes survive a reinstall.

[Unit]
Description=Atenea process supervisor

[Service]
ExecStart={start}
ExecReload={reload}
{environment}

Restart=on-failure
RestartSec=2
# Settings that are bad (2), missing (3) or unreadable (5), and a service that already runs (4).
RestartPreventExitStatus=2 3 4 5

# Atenea stops its processes itself, in order, and gives each its own stop_grace.
KillMode=mixed
TimeoutStopSec=infinity
# One process that runs out of memory must not take the others with it.
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=default.target
"""


def unit_path() -> str:
    return os.path.join(paths.config_home(), "systemd", "user", UNIT)


def unit_installed() -> bool:
    return os.path.isfile(unit_path())


def start_unit() -> None:
    """Returns once systemd has forked the service, which is before it answers requests."""
    # MCP clients hide most variables from their servers, and without this one no manager is found.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    _run(["systemctl", "--user", "start", UNIT], None, env)


def unit_environment() -> dict[str, str]:
    """All that the unit takes from this shell.

    The XDG roots are spelled out even at their defaults, since the manager may have others.
    """
    # A relative entry would find programs in whatever directory a process runs in.
    search = filter(os.path.isabs, os.get_exec_path())
    return {
        "PATH": os.pathsep.join(dict.fromkeys(search)) or os.defpath,
        "XDG_CONFIG_HOME": paths.config_home(),
        "XDG_STATE_HOME": os.path.dirname(paths.state()),
    }


def unit_text(python: str, settings: str | None, environment: Mapping[str, str]) -> str:
    atenea = [python, "-I", "-m", "atenea", *(["--config", settings] if settings else [])]
    lines = [f"Environment={_quoted(f'{name}={value}')}" for name, value in environment.items()]
    body = _TEMPLATE.format(
        unit=UNIT,
        start=_command_line([*atenea, "run"]),
        reload=_command_line([*atenea, "reload"]),
        environment="\n".join([*lines, "UnsetEnvironment=ATENEA_CONFIG"]),
    )
    return _seal(body.encode()).decode() + body


def unit_is_ours() -> bool:
    """Whether the file is exactly as Atenea wrote it."""
    if os.path.islink(unit_path()) or not unit_installed():
        return False
    try:
        with open(unit_path(), "rb") as file:
            return file.readline() == _seal(file.read())
    except OSError:
        return False


def check_replaceable(force: bool) -> None:
    if os.path.lexists(unit_path()) and not unit_is_ours() and not force:
        raise invalid(
            f"{unit_path()} was not written by Atenea, or has been edited since; "
            "pass --force to set it aside"
        )


def write_unit(settings: str | None) -> tuple[bool, str | None]:
    """Whether the unit changed, and where a file that was not ours has gone."""
    text = unit_text(sys.executable, settings, unit_environment()).encode()
    _check_importable()
    try:
        os.makedirs(os.path.dirname(unit_path()), exist_ok=True)
        kept = _set_aside()
        if unit_installed():
            with open(unit_path(), "rb") as file:
                if file.read() == text:
                    return False, None
        write_atomically(unit_path(), text, mode=0o644)
    except OSError as error:
        raise denied(f"cannot write {unit_path()}: {error.strerror}") from None
    return True, kept


def remove_unit() -> str | None:
    """Where the file has gone, if it was not ours to delete."""
    # `systemctl disable` removes this link too, but it needs a manager.
    wanted = os.path.join(os.path.dirname(unit_path()), "default.target.wants", UNIT)
    try:
        kept = _set_aside()
        for path in filter(os.path.lexists, (unit_path(), wanted)):
            os.unlink(path)
    except OSError as error:
        raise denied(f"cannot remove {error.filename}: {error.strerror}") from None
    return kept


def unit_properties() -> dict[str, str]:
    """What the user's manager knows of the unit. Fails when there is no manager to ask."""
    names = "--property=ActiveState,UnitFileState,MainPID,ExecMainStatus"
    shown = _run(["systemctl", "--user", "show", UNIT, names], _QUERY_TIMEOUT_S)
    return dict(line.split("=", 1) for line in shown.splitlines() if "=" in line)


def systemctl(*arguments: str) -> None:
    # No timeout: a stop lasts as long as the processes' own stop_grace.
    _run(["systemctl", "--user", *arguments], None)


def lingering() -> bool:
    """Whether the user's manager runs from boot, and not only during a login."""
    query = ["loginctl", "show-user", str(os.getuid()), "--property=Linger"]
    try:
        return _run(query, _QUERY_TIMEOUT_S).strip().endswith("yes")
    except Failure:
        return False  # logind refuses to show a user who is neither logged in nor lingering.


def _seal(body: bytes) -> bytes:
    return f"{_SEAL}{zlib.crc32(body):08x}\n".encode()


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise invalid(f"{word!r} holds a character that a systemd unit cannot; rename it")
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w/.:=@+%-]+", word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _command_line(argv: Sequence[str]) -> str:
    if re.search(r"""["'\\$]""", argv[0]):
        # systemd refuses these in the name of a program, or reads them its own way.
        argv = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]
    return " ".join(_quoted(word).replace("$", "$$") for word in argv)


def _check_importable() -> None:
    """`-I` ignores PYTHONPATH and `pip install --user`, and the unit would fail in a loop."""
    probe = "import importlib.util as u; print(bool(u.find_spec('atenea')))"
    if _run([sys.executable, "-I", "-c", probe], None).strip() != "True":
        raise invalid(
            f"`{sys.executable} -I` cannot import atenea; "
            "install it in a virtual environment, as pipx and uv do"
        )


def _set_aside() -> str | None:
    if unit_is_ours() or not os.path.lexists(unit_path()):
        return None
    kept, number = f"{unit_path()}.bak", 1
    while os.path.lexists(kept):
        number += 1
        kept = f"{unit_path()}.bak{number}"
    os.rename(unit_path(), kept)
    return kept


def _run(argv: Sequence[str], timeout_s: float | None, env: Mapping[str, str] | None = None) -> str:
    import subprocess

    try:
        done = subprocess.run(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except OSError as error:
        raise unavailable(f"cannot run {argv[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise unavailable(f"{argv[0]} did not answer within {timeout_s} s") from None
    if done.returncode != 0:
        said = " ".join(done.stderr.split()) or f"exit status {done.returncode}"
        raise unavailable(f"`{' '.join(argv[:3])}` failed: {said}")
    return done.stdout
