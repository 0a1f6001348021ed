"""The `scrapling` runner and its proxy, with a stand-in for Scrapling."""

import sys

import pytest

from capability_harness import calls, settings
from harness import PROGRAMS
from reach_harness import (
    CHALLENGE,
    ELSEWHERE,
    INSIDE,
    PUBLIC,
    Site,
    attaching,
    redirect,
    shut_in,
    table,
)

REQUEST = {"_atenea_prefer": "scrapling.request"}
TOOLS = ("make_request", "fetch", "stealthy_fetch")
ARGS = ["-IS", PROGRAMS / "far_side.py", *TOOLS]
FAR_SIDE = table(
    "orchestrator.scrapling.process", command=sys.executable, args=ARGS, lifecycle="on_demand"
)


def test_fetching_through_the_gate(tmp_path):
    with (
        shut_in(tmp_path) as atenea,
        Site(atenea.network, INSIDE) as inside,
        Site(atenea.network, PUBLIC) as site,
        Site(atenea.network, ELSEWHERE) as walled,
    ):
        site.pages |= {"/": "a\nb", "/direct": "a", "/in": redirect(inside.url)}
        site.pages |= {"/long": "x" * 1_000_001, "/moved": redirect("/")}
        walled.pages["/"] = lambda asked: "in" if "stealthy" in asked.headers["Tool"] else CHALLENGE
        atenea.start(attaching("scrapling"), table("web", denied=[INSIDE]), FAR_SIDE)
        chat = atenea.chat()

        def fetch(url):
            return chat.ok("web.fetch", url=url, **REQUEST)["page"][0]

        def refusal(path):
            return chat.refused("web.fetch", url=site.url + path, **REQUEST)

        assert "permission_denied" in chat.refused("web.fetch", url=inside.url)
        assert atenea.node("processes/scrapling")["pid"] is None
        assert f"permission_denied: {INSIDE} is refused" in refusal("/in")
        assert inside.connections == 0
        assert fetch(site.url + "/moved")["final_url"] == site.url + "/"
        assert fetch(site.url + "/long")["truncated"]
        site.pages |= {"/garbled": "caf\ufffd", "/program": "\x7fELF>@"}
        site.pages["/untitled"] = 200, {"Content-Type": "text/plain; charset=latin1"}, b"  caf\xe9"
        assert fetch(site.url + "/untitled")["content"] == "  café"
        fetch(site.url + "/garbled")
        assert "characters are lost" in chat.notes
        assert "not text" in refusal("/program")
        fields = [{"name": name, "selector": "p"} for name in "xy"]
        rows = chat.ok("web.extract", url=site.url, fields=fields)["rows"]
        assert ["{field}{index}{value}".format(**row) for row in rows] == [
            "x0a",
            "x1b",
            "y0a",
            "y1b",
        ]
        for bad in ([], fields * 2, [{"name": "x", "selector": " "}]):
            assert "invalid_input" in chat.refused("web.extract", url=site.url, fields=bad)

        # A challenge climbs the levels, and counts against that host alone.
        assert [fetch(walled.url)["content"] for _ in range(3)] == ["in"] * 3
        health = atenea.status()["orchestrator"]["health"]
        states = {
            h["subject"]: h["state"] for h in health if h["implementation"].endswith(".request")
        }
        assert states == {PUBLIC: "alive", ELSEWHERE: "down"}
        sent = {name: arguments["timeout"] for name, arguments in calls(atenea, "far")}
        assert sent == dict(zip(TOOLS, (30, 30_000, 30_000), strict=True))

        for path, reason in {
            "/direct": "withheld",
            "/stranger": "withheld",
            "/odd": "shape",
        }.items():
            assert reason in refusal(path)
            fetch(site.url)
        assert "/stranger" not in site.asked
        assert "cannot connect" in chat.refused("web.fetch", url="http://127.0.0.5:9")

        before = atenea.node("processes/scrapling")["pid"]
        atenea("restart", "processes/scrapling")
        assert atenea.node("processes/scrapling")["pid"] != before
        assert fetch(site.url)["content"] == "a\nb"
        assert "unavailable" in refusal("/die")

        atenea.change(attaching("scrapling"), table("web", denied=[INSIDE]))
        assert "pip install 'atenea[web]'" in chat.refused("web.crawl", start_url=site.url)


@pytest.mark.parametrize(("declared", "crawls"), [("", True), (FAR_SIDE, False)])
def test_a_scrapling_from_elsewhere_crawls_only_with_a_spider(declared, crawls):
    assert ("scrapling.crawl" in settings(attaching("scrapling"), declared).served_by) == crawls
