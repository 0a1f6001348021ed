"""Whether anyone still holds a run, or is still there to close a trace."""

from __future__ import annotations

from atenea import paths
from atenea_supervision import claims


def run_key(run_id: str) -> str:
    return f"run\0{run_id}"


def owner_key(owner: str) -> str:
    return f"owner\0{owner}"


def is_held(key: str) -> bool:
    return claims.is_held(paths.state("run", "owners"), key)
