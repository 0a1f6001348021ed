"""The manual's examples load and parse, and its links lead somewhere."""

import re

import pytest
import tomli_w

from atenea import repositories
from atenea.cli import app
from atenea.settings import load, overlay
from atenea.settings.decode import parse_toml
from atenea_wire.version import CONTRACT
from harness import ROOT, block
from manual.pages import PAGES, blocks, calls, commands, compiled, prose, refute, shell_lines

BASE = {"contract": CONTRACT, "extends": "builtin"}
SERVER = block("mcp_server", id="a", command=["a"], expose="raw", tools=["*"], effects=["read"])


def settings(document):
    return load.parse(tomli_w.dumps(BASE | document), "/etc/atenea.toml")


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if blocks(text, "toml")])
def test_each_toml_block_loads_after_those_above_it(page, tmp_path):
    above = {}
    for text in blocks(PAGES[page], "toml"):
        if "[[step]]" in text:
            assert compiled(text, settings(above)).steps
        elif "\nruns = " in text:  # Only a repository's own file has that key.
            (tmp_path / ".git").mkdir()
            (tmp_path / ".atenea").mkdir()
            (tmp_path / ".atenea/config.toml").write_text(text)
            here = repositories.find(settings({}), None, str(tmp_path))
            assert overlay.applied(settings({}), here, {}).overlay.agents
        elif text.lstrip().startswith("[[mcp_server."):
            settings(parse_toml(SERVER + text))
        else:
            settings(above := load._extend(above, parse_toml(text)))


def test_each_example_file_loads_or_compiles():
    machine = load.load(str(ROOT / "examples/build-machine.toml"))
    for path in (ROOT / "examples").glob("*.toml"):
        if "[[step]]" in (text := path.read_text()):
            assert compiled(text, machine).steps
        else:
            assert load.load(str(path)).processes


def parse(words):
    """As far as the real command line goes before it runs anything."""
    config, words = app._take_config(words)
    command, context, words = commands()[()], None, [*config, *words]
    while True:
        context = command.make_context("atenea", words, parent=context)
        if not (words := [*context._protected_args, *context.args]):
            return command
        _, command, words = command.resolve_command(context, words)


def test_each_atenea_line_parses():
    for wrong in (["workflow", "rnu"], ["status", "--jsno"], ["version", "extra"], ["use"]):
        with pytest.raises(Exception, match=r"(?i)no such|unexpected|missing"):
            parse(wrong)
    found = [words for text in PAGES.values() for ln in shell_lines(text) for words in calls(ln)]
    assert len(found) > 40
    for words in found:
        assert parse(words).callback, words


def anchors(text):
    titles = re.findall(r"^#+ (.*)", prose(text), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_each_link_and_each_path_of_the_project_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        here = ROOT / page if page == "README.md" else ROOT / "docs" / page
        for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", prose(text)):
            file, _, anchor = link.partition("#")
            target = here.parent / file if file else here
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append((page, link))
        named = re.findall(r"(?<![\w/.-])(?:bench|examples|tests|docs)/[\w/.-]+\.\w+", text)
        broken += [(page, path) for path in named if not (ROOT / path).exists()]
    refute(broken)


def test_the_readme_leads_to_every_page():
    pages = PAGES.keys() - {"README.md"}
    refute([page for page in pages if f"(docs/{page}" not in PAGES["README.md"]])
