"""The real Scrapling, in both of its tool sets, with Chromium, on sites that the test serves."""

import contextlib
import gzip
import shutil
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import outside
from harness import ROOT, eventually, gone
from reach_harness import (
    CHALLENGE,
    ELSEWHERE,
    INSIDE,
    PUBLIC,
    SCRAPLING,
    Site,
    attaching,
    redirect,
    shut_in,
    table,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SPIDER = "helper/scrapling-spider/atenea_spider.py"
SHOP = """<html lang=en><head><title>The_shop &amp; café</title><script>var unseen</script></head>
<body><h1>Prices</h1><p class=item>tea</p><p class=item></p><p class=item><b>jam</b></p>"""
LATIN = "<meta charset=iso-8859-1><title>t</title><p>5 € crème".encode("cp1252")
FEED = """<?xml version="1.0"?>
<rss><channel><title>News</title>
  <item><link>http://a.test/</link><pubDate><![CDATA[<today>]]>&#55357;&#xDE00;</pubDate></item>
</channel></rss>"""
REQUEST = {"_atenea_prefer": "scrapling.request"}
CRAWL = {"_atenea_prefer": "scrapling.crawl"}


def typed(content_type, body, **headers):
    return 200, {"Content-Type": content_type, **headers}, body


def links(*paths):
    return "<title>links</title>" + "".join(f'<a href="{path}">link</a>' for path in paths)


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    yield from _serve(None, tmp_path_factory)


@pytest.fixture(scope="module", params=["0.5", "0.4.15"])
def declared(request, tmp_path_factory):
    yield from _serve(request.param, tmp_path_factory)


def _far_sides(atenea, version):
    """From the extra, or else a Scrapling of that version with its own server."""
    chromium = shutil.which("chromium")
    assert chromium, "run .ci/packages"
    if not version:
        atenea.install_the_web_extra()
        return
    programs = outside.pip(SCRAPLING.format(version))
    server = {"command": programs / "scrapling-mcp", "args": ["--executable-path", chromium]}
    spider = {"command": programs / "python", "args": [ROOT / SPIDER]}
    for key, keys in (("process", server), ("spider", spider)):
        yield table(f"orchestrator.scrapling.{key}", **keys, lifecycle="on_demand")


def _serve(version, tmp_path_factory):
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
        atenea.start(
            attaching("scrapling"),
            table("web", denied=[INSIDE]),
            table("orchestrator.scrapling", timeout="60s"),
            *_far_sides(atenea, version),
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
    assert "Prices" in fetch(selector="[lang]")["content"]
    assert fetch(web.secure.url)["content"] == "Prices\ntea\njam"
    assert fetch(web.site.url + "/absent")["status"] == 404
    assert "invalid_input" in web.chat.refused("web.fetch", url=web.site.url, selector="p[")
    web.site.pages |= {"/huge": "x" * (40 << 20), "/paper": "%PDF-1.7"}
    assert "over 32 MiB" in web.chat.refused("web.fetch", url=web.site.url + "/huge", **REQUEST)
    assert "not text" in web.chat.refused("web.fetch", url=web.site.url + "/paper", **REQUEST)


@pytest.mark.parametrize("level", ["request", "fetch"])
def test_what_is_not_html_comes_as_it_is(web, level):
    asked = {"url": web.site.url + "/file", "_atenea_prefer": f"scrapling.{level}"}
    code = "  def f():\n\treturn a<b and c>d  # é &amp; <title>t</title>\n"
    data = '{\n  "html": "<b>é</b>"\n}'
    served = {"text/plain": code, "application/octet-stream": code, "text/html": data}
    if level == "request":  # Each costs a browser seconds.
        served |= {"application/json": data, "application/rss+xml": FEED}
    for content_type, text in served.items():
        web.site.pages["/file"] = typed(content_type, text)
        assert web.chat.ok("web.fetch", **asked)["page"][0]["content"] == text, content_type
    if level == "request":
        web.site.pages["/file"] = typed("text/plain", code)
        assert "without a selector" in web.chat.refused("web.fetch", **asked, selector="b")
    web.site.pages["/file"] = typed("application/octet-stream", bytes(range(256)) * 9)
    assert "not text" in web.chat.refused("web.fetch", **asked)


def test_the_encoding_that_a_page_names_is_obeyed_and_a_feed_takes_selectors(web):
    web.site.pages |= {"/latin": typed("text/html; charset=none", LATIN)}
    web.site.pages |= {"/feed": typed("text/xml", FEED)}
    (page,) = web.chat.ok("web.fetch", url=web.site.url + "/latin", **REQUEST)["page"]
    assert page["content"] == "5 € crème"
    (page,) = web.chat.ok("web.crawl", start_url=web.site.url + "/feed", **CRAWL)["pages"]
    assert page["content"] == FEED
    web.site.asked.clear()
    fields = [{"name": name, "selector": f"item > {name}"} for name in ("link", "pubDate")]
    prefer = {"_atenea_prefer": "scrapling.extract_request"}
    rows = web.chat.ok("web.extract", url=web.site.url + "/feed", fields=fields, **prefer)["rows"]
    assert [row["value"] for row in rows] == ["http://a.test/", "<today>\U0001f600"]
    assert web.site.asked == ["/feed"]


def test_a_browser_renders_what_names_no_encoding_or_no_type(web):
    asked = {"url": web.site.url + "/bare", "_atenea_prefer": "scrapling.fetch"}
    script = "<p id=a>loading</p><script>a.textContent = 'rendered'</script>"
    for content_type, text in (("text/html", "crème 5 €"), ("text/html", "[1]"), (None, "a")):
        web.site.pages["/bare"] = typed(content_type, f"<body>{text}{script}")
        assert web.chat.ok("web.fetch", **asked)["page"][0]["content"] == f"{text}\nrendered"


def test_what_is_selected_loses_nothing(web):
    feed = "<r xmlns:d='u'><a d:About='1'>R&D caf&eacute; &amp; <style>IPA</style></a></r>"
    for content_type, markup, selector, text in (
        ("text/xml", feed, "[about]", "R&D café &\nIPA"),
        ("text/html", "<script>{}</script>", "script", "{}"),
        ("text/html", "<textarea>a</body></textarea>", "textarea", "a</body>"),
    ):
        web.site.pages["/odd"] = typed(content_type, markup)
        found = web.chat.ok("web.fetch", url=web.site.url + "/odd", selector=selector, **REQUEST)
        assert found["page"][0]["content"] == text


def test_broken_and_outsized_markup(web):
    asked = {"url": web.site.url + "/odd", "format": "markdown", **REQUEST}
    for markup, text in {
        "<!-- nothing -->": "",
        "<body>one</body></html> two": "one two",
        "<font>" * 1500 + "deep": "deep",
    }.items():
        web.site.pages["/odd"] = markup
        assert web.chat.ok("web.fetch", **asked)["page"][0]["content"] == text
    web.site.pages["/odd"] = "<br>" * 100_002
    assert "at most 100,000 elements" in web.chat.refused("web.fetch", **asked)
    (page,) = web.chat.ok("web.fetch", **asked | {"format": "html", "selector": "br"})["page"]
    assert page["truncated"]
    web.site.pages["/odd"] = "<br>" * 1_000_001
    assert "more than 1,000,000 tags" in web.chat.refused("web.fetch", **asked)
    web.site.pages["/odd"] = 404, {"Content-Type": "application/json"}, "{}"
    assert web.chat.ok("web.fetch", **asked, selector="p")["page"][0]["status"] == 404


@pytest.mark.parametrize("level", ["request", "fetch"])
def test_a_page_that_unpacks_past_the_limit_is_refused_at_once(web, level):
    packed = gzip.compress(b"<p>word</p>" * (8 << 20), 1)
    web.site.pages["/packed"] = typed("text/html", packed, **{"Content-Encoding": "gzip"})
    asked = {"url": web.site.url + "/packed", "_atenea_prefer": f"scrapling.{level}"}
    assert "invalid_input: a download is over 32 MiB" in web.chat.refused("web.fetch", **asked)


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


def test_a_crawl_waits_as_robots_txt_asks(walked):
    walked.site.pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 0.3"
    began_s = time.monotonic()
    found = walked.chat.ok("web.crawl", start_url=walked.site.url + "/2", **CRAWL)
    assert len(found["pages"]) == 2 and time.monotonic() - began_s >= 0.3


def test_crawls_run_side_by_side(web):
    """Each site answers only once the other has been asked."""
    both = threading.Barrier(2, timeout=20)

    def crawl(site):
        site.pages["/meet"] = lambda _: f"met {both.wait() >= 0}"
        chat = web.atenea.chat()
        return chat.ok("web.crawl", start_url=site.url + "/meet", **CRAWL)["pages"][0]["content"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(crawl, (web.site, web.elsewhere))) == ["met True"] * 2


def test_either_helper_is_replaced_alone(web):
    def pids():
        assert web.chat.ok("web.fetch", url=web.site.url, **REQUEST)
        assert web.chat.ok("web.crawl", start_url=web.site.url, **CRAWL)
        return [web.atenea.node(f"scrapling-{name}")["pid"] for name in ("server", "spider")]

    server, spider = pids()
    web.atenea("restart", "scrapling-spider")
    assert [a == b for a, b in zip(pids(), (server, spider), strict=True)] == [True, False]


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


def test_a_challenged_crawl_is_followed_by_the_stealth_one(web):
    web.elsewhere.pages["/wall"] = CHALLENGE
    assert web.chat.ok("web.crawl", start_url=web.elsewhere.url + "/wall", **CRAWL)["pages"]
    assert "so scrapling.crawl_stealth was asked" in web.chat.notes


def test_a_page_that_would_take_hours_leaves_nothing_running(tmp_path):
    pages = {"/deep": "<div>" * 2000 + "w " * 8_000_000, "/": SHOP}
    pages["/wide"] = "<a " + " ".join(f"a{n}" for n in range(2_000_000)) + ">"
    keys = {"timeout": "4s", "implementations": ["scrapling.request"]}
    with shut_in(tmp_path) as atenea, Site(atenea.network, PUBLIC, pages) as site:
        atenea.install_the_web_extra()
        runner = table("orchestrator.scrapling", **keys)
        atenea.start(attaching("scrapling"), table("web", denied=[INSIDE]), runner)
        chat = atenea.chat()
        eventually(lambda: not chat.call("web.fetch", url=site.url)["result"]["isError"])
        helper = psutil.Process(atenea.node("scrapling-server")["pid"])
        assert "timeout" in chat.refused("web.fetch", url=site.url + "/deep", format="markdown")
        eventually(lambda: helper.cpu_percent(0.2) == 0, within=8)
        assert "timeout" in chat.refused("web.fetch", url=site.url + "/wide")
        assert gone(helper.pid)
        assert chat.ok("web.fetch", url=site.url)["page"][0]["status"] == 200


def test_scraplings_own_server_is_served_and_guarded_alike(declared):
    test_a_request_reads_a_page_in_each_format(declared)
    test_extract_gives_a_row_for_each_match(declared)
    test_what_is_not_html_comes_as_it_is(declared, "request")
    test_a_page_that_unpacks_past_the_limit_is_refused_at_once(declared, "request")
    test_a_redirect_to_the_inside_is_refused_before_any_connection(declared, "request", "/in-tls")
    test_a_browser_runs_scripts_and_its_subrequests_are_judged(declared)
    declared.site.pages["/latin"] = typed("text/html", LATIN)
    (page,) = declared.chat.ok("web.fetch", url=declared.site.url + "/latin", **REQUEST)["page"]
    assert page["content"] == "5 € crème"
    (page,) = declared.chat.ok("web.crawl", start_url=declared.site.url + "/latin", **CRAWL)[
        "pages"
    ]
    assert page["content"] == "5 € crème"
