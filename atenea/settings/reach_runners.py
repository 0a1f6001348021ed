"""The tables of the runners that reach beyond a repository."""

from __future__ import annotations

from typing import Literal

from msgspec import structs

from atenea.settings.environment import as_table
from atenea.settings.runners import RunnerProcess, RunnerTable, ids
from atenea.settings.values import Duration

# Set in a fetcher's environment, any of these would let it go around the web gate.
NO_PROXY_BYPASS = dict.fromkeys(
    ("no_proxy", "NO_PROXY", "PLAYWRIGHT_DISABLE_FORCED_CHROMIUM_PROXIED_LOOPBACK"), ""
)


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

    def __post_init__(self) -> None:
        if self.process and not self.spider:  # Scrapling is elsewhere, so nothing can crawl.
            served = tuple(name for name in self.implementations if ".crawl" not in name)
            structs.force_setattr(self, "implementations", served)

    def far_sides(self) -> dict[str, RunnerProcess]:
        return {
            key: structs.replace(block, env={**as_table(block.env), **NO_PROXY_BYPASS})
            for key, block in super().far_sides().items()
        }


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
