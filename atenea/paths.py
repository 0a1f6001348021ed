"""Where Atenea keeps things. On the thin client's path, so it imports next to nothing."""

import os

from atenea_wire.failure import invalid

SETTINGS_IN_FORCE = "settings-path"  # In a tree's run directory; empty for the built-in ones


def _xdg(variable: str, fallback: str) -> str:
    # The XDG specification says to ignore a relative value.
    value = os.environ.get(variable, "")
    found = value if os.path.isabs(value) else os.path.expanduser(fallback)
    return _as_text(found, f"set {variable} to another directory")


def _as_text(path: str, advice: str) -> str:
    """These paths go into messages, stores and the systemd unit, none of which holds bytes."""
    if path.encode(errors="replace").decode() != path:
        raise invalid(f"the path {path} is not UTF-8; {advice}")
    return path


def config_home() -> str:
    return _xdg("XDG_CONFIG_HOME", "~/.config")


def default_settings() -> str:
    return os.path.join(config_home(), "atenea", "atenea.toml")


def named_settings(flag: str | None) -> str | None:
    """The file that `--config` or ATENEA_CONFIG names, if either does."""
    named = flag or os.environ.get("ATENEA_CONFIG")
    return _as_text(os.path.abspath(os.path.expanduser(named)), "rename it") if named else None


def state(*parts: str) -> str:
    """The state root, or a path under it."""
    return os.path.join(_xdg("XDG_STATE_HOME", "~/.local/state"), "atenea", *parts)


def private_dir(*parts: str) -> str:
    """Create a directory under the state root, each level of it closed to other users."""
    for depth in range(len(parts) + 1):
        path = state(*parts[:depth])
        os.makedirs(path, mode=0o700, exist_ok=True)
        if os.stat(path).st_mode & 0o077:
            os.chmod(path, 0o700)
    return path


def log_file(node_path: str) -> str:
    return state("logs", f"{node_path}.log")
