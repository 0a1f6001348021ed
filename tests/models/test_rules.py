"""The parts that need no program: roles, the ranker, refusals and the file tools."""

import asyncio
import contextlib
import fnmatch
import random
import re
import time

import pytest

from atenea.catalog.fields import Field, json_schema
from atenea.confinement import Confinement
from atenea.models import codex, files, globbing, roles
from atenea.models.refusals import refusal
from atenea.models.turn import only_object
from atenea.settings import load
from atenea.settings.model import Model
from atenea_wire.failure import Failure

OPUS = "anthropic/claude-opus-5"


@pytest.mark.parametrize(
    "keys, role, models, effort",
    [
        ({"explore": "auto"}, "explore", "claude-sonnet-5 claude-haiku-4-5", ""),
        ({"plan": "auto", "plan_fallbacks": ("x",)}, "plan", "claude-opus-5", ""),
        ({"explore": "a", "explore_fallbacks": ("b",)}, "explore", "a b", ""),
        ({"audit": "a", "audit_reasoning_effort": "max"}, "audit", "a", "max"),
        ({"backend": "codex"}, "implement", "gpt-5.6-luna", "xhigh"),
        ({"backend": "codex"}, "audit", "gpt-6-astra", "medium"),
        ({"backend": "codex", "explore": "auto"}, "explore", "gpt-5.6-sol", "medium"),
        ({"backend": "codex", "research": "r"}, "explore", "r", "medium"),
        (
            {"backend": "opencode", "plan": "auto"},
            "plan",
            f"{OPUS} openai/gpt-5.6-sol openai/gpt-5.6-luna",
            "",
        ),
    ],
)
def test_a_role_gets_its_models(keys, role, models, effort):
    route = roles.route(Model(**keys), role, {})
    assert (" ".join(route.models), route.effort) == (models, effort)
    assert route.transport == keys.get("backend", "claude").replace("codex", "codex-server")


@pytest.mark.parametrize(
    "keys, role, words",
    [
        ({}, "implement", "has no model"),
        ({"backend": "codex"}, "plan", "has no model"),
        ({"backend": "opencode", "explore": "auto"}, "explore", "explore_fallbacks"),
        ({"backend": "codex", "codex_native": False}, "review", "CI"),
        ({"backend": "opencode", "plan": "opus"}, "plan", "provider/model"),
        ({"explore_fallbacks": ("auto",)}, "explore", "is not a model"),
        ({"plan": "--help"}, "plan", "not the name of a model"),
        ({"plan": "a", "plan_reasoning_effort": "ultra"}, "plan", "claude takes"),
    ],
)
def test_a_role_that_cannot_be_asked_is_refused(keys, role, words):
    with pytest.raises((Failure, ValueError), match=words):
        roles.route(Model(**keys), role, {})


@pytest.mark.parametrize(
    "costs, first",
    [
        ({"a": [1] * 3, "b": [0.85] * 3}, "b"),
        ({"a": [1] * 3, "b": [0.86] * 3}, "a"),
        ({"a": [1] * 3, "b": [0.1] * 2}, "a"),
        ({"a": [1] * 2, "b": [0.1] * 3}, "a"),
        ({"a": [1] * 3, "stranger": [0.1] * 3}, "a"),
    ],
)
def test_the_ranker_wants_three_samples_and_fifteen_percent(costs, first):
    order, _ = roles.rank(("a", "b"), costs)
    assert order[0] == first and sorted(order) == ["a", "b"]


@pytest.mark.parametrize(
    "said, words",
    [
        ("unexpected status 401 Unauthorized: no", "codex login"),
        ("exceeded retry limit, last status: 429 Too Many Requests", "rate limited"),
        ("Quota exceeded. Check your plan", "add credit"),
        ("Missing environment variable: `KEY`.", "not logged in"),
        ("Reconnecting... 2/5", "check the network"),
    ],
)
def test_what_codex_says_is_told_apart(said, words):
    failure = refusal("codex", said)
    assert failure.kind == "unavailable" and words in failure.message.partition("\n")[0]


def test_a_strict_schema_requires_everything_and_allows_null():
    rows = Field("rows", "record_list", True, field=(Field("n", "int"),))
    inner = codex.strict(json_schema([rows]))["properties"]["rows"]["items"]
    assert inner["required"] == ["n"] and {"type": "null"} in inner["properties"]["n"]["anyOf"]


def test_glob_patterns():
    paths = ["a.py", "a.md", "src/b.py", "src/deep/c.py", "a+py"]
    for pattern, wanted in {
        "*.py": "a.py",
        "**/*.py": "a.py src/b.py src/deep/c.py",
        "src/**": "src/b.py src/deep/c.py",
        "?.{py,md}": "a.py a.md",
        "src/[!a].py": "src/b.py",
    }.items():
        assert [p for p in paths if re.fullmatch(globbing.translate(pattern), p)] == wanted.split()


@pytest.fixture
def use(tmp_path):
    (root := tmp_path / "root").mkdir()
    bounds = Confinement(str(root), files.hiding_more(load.load(None), str(root)).sensitive)
    tools = {
        tool.name: tool
        for tool in (*files.reading(bounds, None, {}), *files.writing(bounds, lambda _: None))
    }
    return lambda name, path, **more: asyncio.run(tools[name].use({"file_path": path, **more}))


@pytest.mark.parametrize(
    "path",
    [".env", "../outside", "link", "out/new", ".git/hooks/pre-commit", ".claude/settings.json"],
)
def test_a_model_writes_nothing_sensitive_outside_or_that_would_run(use, tmp_path, path):
    (tmp_path / "root/link").symlink_to(tmp_path / "outside")
    (tmp_path / "root/out").symlink_to(tmp_path)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(Failure, match="permission_denied"):
        use("Write", path, content="x")
    assert set(tmp_path.rglob("*")) == before


def test_an_edit_keeps_a_file_as_it_was_saved(use, tmp_path):
    (file := tmp_path / "root/run.sh").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ntwo\r\n")
    file.chmod(0o755)
    assert use("Read", "run.sh", limit=2) == "1\tone\n2\ttwo"
    with pytest.raises(Failure, match="occurs 2 times"):
        use("Edit", "run.sh", old_string="two", new_string="")
    use("Edit", "run.sh", old_string="one\ntwo", new_string="1\n2")
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\ntwo\r\n"
    assert file.stat().st_mode & 0o777 == 0o755


def test_a_long_file_is_read_in_pages(use, tmp_path):
    (tmp_path / "root/long").write_text("a line of text\n" * 9000)
    offset = int(re.search(r"go on with offset (\d+)\]$", use("Read", "long"))[1])
    assert use("Read", "long", offset=offset).startswith(f"{offset}\ta line")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_pattern_within_one_name_matches_as_the_shell_would():
    draw = random.Random(1)
    for _ in range(300):
        pattern = "".join(
            draw.choices(["a", "b", ".", "*a", "?", "[ab]", "[!a]", "[", "\\", "+"], k=3)
        )
        name = "".join(draw.choices("ab.", k=3))
        assert bool(re.fullmatch(globbing.translate(pattern), name)) == fnmatch.fnmatchcase(
            name, pattern
        )


def test_last_words_are_one_object_or_are_refused_quickly():
    draw = random.Random(1)
    for _ in range(300):
        text = "".join(draw.choices(["```", "json", "{}", "{", " ", "\n", "[", "\ud800"], k=4))
        with contextlib.suppress(Failure):
            assert only_object(text, "it") == {}
    assert only_object('```json\r\n{"a": "```"}\r\n```\n', "it") == {"a": "```"}
    began_s = time.process_time()
    with pytest.raises(Failure, match="without a structured answer"):
        only_object("```" + " " * 100_000 + "x", "it")
    assert time.process_time() - began_s < 1


def test_a_misspelled_auto_is_not_taken_for_a_model():
    with pytest.raises(ValueError, match='write "auto"'):
        Model(explore="Auto")
