"""The real Scrapling, in both of its tool sets, with Chromium, on sites that the test serves."""

import contextlib
import shutil
import ssl
import subprocess
from types import SimpleNamespace

import pytest

import outside
from harness import ROOT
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

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SHOP = """<html><head><title>The_shop &amp; café</title><script>var unseen</script></head><body>
<h1>Prices</h1><p class=item>tea</p><p class=item></p><p class=item><b>jam</b></p></body></html>"""
REQUEST = {"_atenea_prefer": "scrapling.request"}
CRAWL = {"_atenea_prefer": "scrapling.crawl"}


def links(*paths):
    return "<title>links</title>" + "".join(f'<a href="{path}">link</a>' for path in paths)


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    yield from _serve("0.5", tmp_path_factory)


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    yield from _serve("0.4.15", tmp_path_factory)


def _serve(version, tmp_path_factory):
    programs, chromium = outside.pip(f"scrapling[fetchers,ai]=={version}"), shutil.which("chromium")
    assert chromium, "run .ci/packages"
    with shut_in(tmp_path_factory.mktemp("web")) as atenea, contextlib.ExitStack() as stack:
        pem = atenea.home / "site.pem"
        make = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={PUBLIC}"
        files = ["-keyout", pem, "-out", pem, "-addext", f"subjectAltName=IP:{PUBLIC}"]
        subprocess.run(["openssl", *make.split(), *files], check=True, capture_output=True)
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
        site, inside, elsewhere = (
            stack.enter_context(Site(atenea.network, address, {"/": SHOP}))
            for address in (PUBLIC, INSIDE, ELSEWHERE)
        )
        secure = stack.enter_context(Site(atenea.network, PUBLIC, site.pages, tls))
        site.pages |= {"/in": redirect(inside.url), "/moved": redirect("/"), "/wall": CHALLENGE}
        site.pages["/in-tls"] = redirect(inside.url.replace("http", "https"))
        spider = [ROOT / "helper/scrapling-spider/atenea_spider.py"]
        server = {"command": programs / "scrapling-mcp", "args": ["--executable-path", chromium]}
        atenea.start(
            attaching("scrapling"),
            table("web", denied=[INSIDE]),
            table("orchestrator.scrapling", timeout="60s"),
            table("orchestrator.scrapling.process", **server, lifecycle="on_demand"),
            table(
                "orchestrator.scrapling.spider",
                command=programs / "python",
                args=spider,
                lifecycle="on_demand",
            ),
            env={"no_proxy": "*", "CURL_CA_BUNDLE": str(pem)},
        )
        sites = {"site": site, "inside": inside, "elsewhere": elsewhere, "secure": secure}
        yield SimpleNamespace(atenea=atenea, chat=atenea.chat(), **sites)
        assert inside.connections == 0


def test_a_request_reads_a_page_in_each_format(web):
    def fetch(url=web.site.url + "/moved", **more):
        return web.chat.ok("web.fetch", url=url, **REQUEST, **more)["page"][0]

    page = fetch()
    assert (page["final_url"], page["status"]) == (web.site.url + "/", 200)
    assert (page["title"], page["content"]) == ("The_shop & café", "Prices\ntea\njam")
    assert "**jam**" in (page := fetch(format="markdown"))["content"]
    assert page["title"] == fetch(format="html")["title"] == "The_shop & café"
    assert fetch(selector="h1", format="html")["content"] == "<h1>Prices</h1>"
    assert "Prices" in fetch(selector="html")["content"]
    assert fetch(web.secure.url)["content"] == "Prices\ntea\njam"
    assert fetch(web.site.url + "/absent")["status"] == 404
    assert "invalid_input" in web.chat.refused("web.fetch", url=web.site.url, selector="p[")
    web.site.pages |= {"/huge": "x" * (40 << 20), "/paper": "%PDF-1.7"}
    assert "over 32 MiB" in web.chat.refused("web.fetch", url=web.site.url + "/huge", **REQUEST)
    assert "not text" in web.chat.refused("web.fetch", url=web.site.url + "/paper", **REQUEST)


def test_extract_gives_a_row_for_each_match(web):
    selectors = {"item": ".item", "none": ".absent", "title": "title"}
    fields = [{"name": name, "selector": selector} for name, selector in selectors.items()]
    prefer = {"_atenea_prefer": "scrapling.extract_request"}
    rows = web.chat.ok("web.extract", url=web.site.url, fields=fields, **prefer)["rows"]
    assert [tuple(row.values()) for row in rows] == [
        *(("item", 0, "tea"), ("item", 1, ""), ("item", 2, "jam")),
        ("title", 0, "The_shop & café"),
    ]


@pytest.mark.parametrize(
    ("level", "path"), [("request", "/in"), ("request", "/in-tls"), ("fetch", "/in-tls")]
)
def test_a_redirect_to_the_inside_is_refused_before_any_connection(web, level, path):
    prefer = {"_atenea_prefer": f"scrapling.{level}"}
    refusal = web.chat.refused("web.fetch", url=web.site.url + path, **prefer)
    assert refusal.startswith(f"permission_denied: {INSIDE} is refused")
    assert web.inside.connections == 0


def test_a_browser_runs_scripts_and_its_subrequests_are_judged(web):
    inside = web.inside.url
    web.elsewhere.pages["/app.js"] = (200, {}, "document.write('rendered')")
    web.site.pages["/app"] = f"""<body><img src={inside}/a><iframe src={inside}/b></iframe>
        <script src={web.elsewhere.url}/app.js></script>
        <script>fetch("{inside}/c"); new WebSocket("ws{inside[4:]}/d")</script></body>"""
    prefer = {"_atenea_prefer": "scrapling.fetch"}
    (page,) = web.chat.ok("web.fetch", url=web.site.url + "/app", **prefer)["page"]
    assert page["content"] == "rendered"
    assert f"not loaded: {INSIDE} is refused" in web.chat.notes
    assert web.inside.connections == 0


def test_a_challenge_fails_the_cheap_levels_and_the_stealth_browser_answers(web):
    (page,) = web.chat.ok("web.fetch", url=web.site.url + "/wall", selector="h1", **REQUEST)["page"]
    assert page["content"] == "shop"
    assert "scrapling.request failed" in web.chat.notes
    assert "did not pass" in web.chat.notes


@pytest.fixture
def walked(web):
    robots = "\ufeffUser-agent: *\r\nDisallow: /private\r\n"
    web.site.pages |= {
        "/robots.txt": robots,
        "/0": links(
            "/1", "/1#again", "/private", "/via", "/in", "/off", web.elsewhere.url, "x.zip"
        ),
        "/1": links("/0", "2", "mailto:a@b", "http://["),
        "/2": links("/3"),
        "/3": links(),
        "/via": redirect("/private/too"),
        "/off": redirect(web.elsewhere.url),
    }
    web.site.asked.clear()
    before = web.elsewhere.connections
    yield web
    assert web.elsewhere.connections == before


def test_a_crawl_keeps_to_its_host_and_to_robots_txt_and_says_why_it_ended(walked):
    def crawl(**more):
        found = walked.chat.ok("web.crawl", start_url=walked.site.url + "/0", **CRAWL, **more)
        return [(page["url"].rpartition("/")[2], page["depth"]) for page in found["pages"]]

    assert crawl() == [("0", 0), ("1", 1), ("2", 2)]
    assert "stopped at max_depth, 2" in walked.chat.notes
    assert crawl(max_depth=9)[-1] == ("3", 3)
    assert "ran out of links" in walked.chat.notes
    assert crawl(max_pages=2) == [("0", 0), ("1", 1)]
    assert "stopped at max_pages, 2" in walked.chat.notes
    refusal = walked.chat.refused("web.crawl", start_url=walked.site.url + "/private", **CRAWL)
    assert "permission_denied: robots.txt disallows" in refusal
    assert not [path for path in walked.site.asked if "private" in path or "zip" in path]
    assert "invalid_input" in walked.chat.refused(
        "web.crawl", start_url=walked.site.url, selector="["
    )


def test_plain_text_is_crawled_as_it_is_and_a_fetch_says_what_it_loses(walked):
    code, url = "def f():\n    return a<b and c>d  # é\n", walked.site.url + "/f.py"
    walked.site.pages["/f.py"] = 200, {"Content-Type": "text/plain"}, code
    (page,) = walked.chat.ok("web.crawl", start_url=url, max_pages=1, **CRAWL)["pages"]
    assert page["content"] == code
    walked.chat.ok("web.fetch", url=url, **REQUEST)
    assert "was read as HTML" in walked.chat.notes


def test_robots_txt_is_followed_within_the_site_and_a_move_to_another_is_named(walked):
    pages, start = walked.site.pages, {"start_url": walked.site.url + "/private", **CRAWL}
    pages |= {"/rules": pages["/robots.txt"], "/robots.txt": redirect("/rules")}
    assert "robots.txt disallows" in walked.chat.refused("web.crawl", **start)
    pages["/robots.txt"] = redirect(walked.elsewhere.url + "/robots.txt")
    assert f"redirects off the site, to {ELSEWHERE}" in walked.chat.refused("web.crawl", **start)


def test_a_stealth_crawl_does_too(walked):
    walked.site.pages["/0"] = links("/1", "/private", "/off")
    start = {"start_url": walked.site.url + "/0", "_atenea_prefer": "scrapling.crawl_stealth"}
    pages = walked.chat.ok("web.crawl", **start, max_depth=1)["pages"]
    assert [page["depth"] for page in pages] == [0, 1]
    assert "crawl_stealth failed" not in walked.chat.notes
    assert "/private" not in walked.site.asked


def test_the_older_tool_set_is_served_and_guarded_alike(older):
    test_extract_gives_a_row_for_each_match(older)
    test_a_redirect_to_the_inside_is_refused_before_any_connection(older, "request", "/in-tls")
    test_a_browser_runs_scripts_and_its_subrequests_are_judged(older)
