import pytest

from atenea.clients import dashboards
from atenea.settings import load
from atenea_wire.failure import Failure
from harness import block
from in_process import here
from loopback import Server


def blocks(**urls):
    return [block("mcp_server", id=id, command=["x"], dashboard=url) for id, url in urls.items()]


def settings(**urls):
    return load.parse('contract = "3.6.0"\n' + "".join(blocks(**urls)), None)


def test_a_page_is_opened_only_if_it_answers(atenea):
    browser = {"BROWSER": "sh -c 'echo \"$0\" >>opened' %s"}
    with Server(lambda _, path, *__: (int(path[1:]), "text/html", "")) as pages:
        atenea.settings(*blocks(good=f"{pages.url}/200", bad=f"{pages.url}/404"))
        assert atenea("dashboard", "good", env=browser).stdout == f"{pages.url}/200\n"
        assert "status 404" in atenea("dashboard", "bad", env=browser, code=4).stderr
        assert dashboards.reachable_url(settings(login=f"{pages.url}/401"), "login")
        viewer = f'contract = "3.6.0"\n[orchestrator.kivgraph]\ndashboard = "{pages.url}/200"'
        assert dashboards.reachable_url(load.parse(viewer, None), "kivgraph") == f"{pages.url}/200"
    with pytest.raises(Failure, match="Connection refused"):
        dashboards.reachable_url(settings(gone=pages.url), "gone")
    assert (atenea.home / "opened").read_text() == f"{pages.url}/200\n"


def test_a_dry_run_writes_nothing(atenea):
    hosts = atenea.home / "hosts"
    hosts.write_text("")
    atenea.settings(*blocks(graph="http://localhost:7777/"))
    done = here(atenea, "dashboard", "hosts", "--dry-run", "--hosts-file", hosts)
    assert "\n127.0.0.1 graph\n" in done.stdout
    assert hosts.read_text() == ""


def test_the_block_follows_the_settings_and_the_rest_is_kept(tmp_path):
    hosts, mine = tmp_path / "hosts", b"10.0.0.1 nas # caf\xe9\r\n::1 six"
    hosts.write_bytes(mine)
    first = settings(a="http://127.0.0.1:1", nas="http://127.0.0.1:2", far="https://a.invalid")
    assert list(dashboards.update_hosts(first, str(hosts), write=True).skipped) == ["nas", "far"]
    assert not dashboards.update_hosts(first, str(hosts), write=True).changed
    hosts.write_bytes(hosts.read_bytes() + b"10.0.0.2 later\n")
    dashboards.update_hosts(settings(b="http://[::1]:1"), str(hosts), write=True)
    assert hosts.read_bytes().splitlines()[3:] == [
        b"::1 b",
        b"# END atenea dashboards",
        b"10.0.0.2 later",
    ]
    dashboards.update_hosts(settings(), str(hosts), write=True)
    assert hosts.read_bytes() == mine + b"\n10.0.0.2 later\n"


def test_a_block_without_its_end_is_left_alone(tmp_path):
    (tmp_path / "hosts").write_text("# BEGIN atenea dashboards\n10.0.0.1 nas\n")
    with pytest.raises(Failure, match="do not pair up"):
        dashboards.update_hosts(settings(), str(tmp_path / "hosts"), write=True)
