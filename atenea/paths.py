"""Where Atenea keeps things. On the thin client's path, so it imports only `os`."""

import os

SETTINGS_IN_FORCE = "settings-path"  # In a tree's run directory; empty for the built-in ones


def _xdg(variable: str, fallback: str) -> str:
    # The XDG specification says to ignore a relative value.
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(fallback)


def config_home() -> str:
    return _xdg("XDG_CONFIG_HOME", "~/.config")


def default_settings() -> str:
    return os.path.join(config_home(), "atenea", "atenea.toml")


def named_settings(flag: str | None) -> str | None:
    """The file that `--config` or ATENEA_CONFIG names, if either does."""
    named = flag or os.environ.get("ATENEA_CONFIG")
    return os.path.abspath(os.path.expanduser(named)) if named else None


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
