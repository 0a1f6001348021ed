"""The tables of the runners that reach beyond a repository."""

from __future__ import annotations

from typing import Literal

from atenea.settings.runners import RunnerProcess, RunnerTable, ids
from atenea.settings.values import Duration


class Desktop(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ids(
        "macos", "apps inspect screenshot click move drag scroll type key"
    )
    timeout: Duration = Duration(10)
    process: RunnerProcess | None = None


class Scrapling(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = ids(
        "scrapling",
        "request fetch stealth extract_request extract_fetch extract_stealth crawl crawl_stealth",
    )
    timeout: Duration = Duration(30)
    process: RunnerProcess | None = None
    spider: RunnerProcess | None = None


class Android(RunnerTable, frozen=True):
    implementations: tuple[str, ...] = (
        *ids("adb", "devices diagnose screenshot tap swipe type key"),
        "uiautomator.inspect",
        *ids("scrcpy", "mirror unmirror"),
    )
    timeout: Duration = Duration(15)
    adb_binary: str = "adb"
    scrcpy_binary: str = "scrcpy"
    helper_mode: Literal["auto", "adb", "helper"] = "auto"
    frame_ttl: Duration = Duration(30)
