from pathlib import Path

import pytest
import tomli_w
from msgspec import structs

from atenea.commission import overview
from atenea.settings import load
from atenea.settings.show import effective
from atenea_wire.failure import Failure, Kind
from capability_harness import EXTENDS, provider, settings
from harness import block

ORIGINAL = str(Path(__file__).with_name("original.toml"))
SEARCH = {"id": "x", "provider": "x", "capability": "code.search"}
PARSING = ("treesitter.overview", "treesitter.search", "treesitter.context")
LOCAL = dict.fromkeys(("ripgrep", *PARSING), "local")
THING = {"id": "a.b", "version": "1.0.0", "summary": "s"}
RULE = block("selector.rule", capability="code.search", prefer="ripgrep")


def test_the_built_in_knobs_are_the_defaults_but_for_the_grants():
    shipped, bare = load.load(None).file, settings().file
    ungranted = structs.replace(shipped.orchestrator, effects=(), client_effects=None)
    assert (
        structs.replace(shipped, orchestrator=ungranted, capability=(), implementation=()) == bare
    )
    assert shipped.orchestrator.effects == shipped.orchestrator.client_effects == ("process",)


def test_the_runners_default_lists_name_exactly_the_shipped_implementations():
    shipped = load.load(None)
    tables = structs.asdict(shipped.file.orchestrator)
    del tables["serena"]
    listed = {name for table in tables.values() for name in getattr(table, "implementations", ())}
    assert listed == set(shipped.catalog.implementations)
    assert (len(shipped.catalog.capabilities), shipped.served_by) == (42, LOCAL)


def test_the_first_screen_of_the_built_in_file_is_what_a_new_user_edits():
    screen = "\n".join(load.read(None).splitlines()[:30])
    assert all(table in screen for table in ("[[process]]", "[[repository]]", "[orchestrator]"))


def test_a_catalog_is_replaced_unless_the_file_extends_the_built_in_one():
    assert list(settings(block("capability", **THING)).catalog.capabilities) == ["a.b"]
    with pytest.raises(Failure, match='extends = "builtin"'):
        settings().catalog.capability("code.search")
    extended = settings(EXTENDS, block("implementation", **SEARCH | {"id": "ripgrep"})).catalog
    assert extended.implementations["ripgrep"].provider == "x"
    with pytest.raises(Failure, match=r'did you mean "code\.search"'):
        extended.capability("code.serch")


def test_an_omitted_list_is_not_an_empty_one():
    assert settings(EXTENDS, "[orchestrator.local]").served_by == LOCAL
    assert settings(EXTENDS, "[orchestrator.local]\nimplementations = []").served_by == {}
    assert settings(EXTENDS, "[orchestrator]\nrunners = []").runners == []


def test_a_file_of_the_original_loads_and_shows_as_the_same_settings_without_its_secrets():
    original = load.load(ORIGINAL)
    assert original.served_by == {"ripgrep": "omp"}
    shown = tomli_w.dumps(effective(original))
    assert "-secret" not in shown
    again = load.parse(shown, ORIGINAL)
    assert tomli_w.dumps(effective(again)) == shown
    assert again.sensitive == again.file.desktop.action_applications == ()
    assert again.file.orchestrator.client_grant == {"read"}


def test_drift_names_missing_implementations_and_not_dropped_capabilities(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert overview.declared(load.load(ORIGINAL)).missing == [
        "claude.search",
        "codex.search",
        "treesitter.overview",
        "kivgraph.overview",
        "tokensave.overview",
    ]
    assert overview.declared(load.parse(load.read(None), "/x.toml")).missing == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[orchestrator]\nrunners = ["serena"]', '"serena" is retired'),
        ('[orchestrator]\nrunners = ["locl"]', 'did you mean "local"'),
        ('[orchestrator]\nrunners = ["omp", "omp"]', "listed twice"),
        ('[orchestrator]\nrunners = ["omp", "local"]', 'both answer for "ripgrep"'),
        ('[orchestrator.local]\nimplementations = ["kivgraph.get"]', "local cannot run"),
        ("[orchestrator]\nbudget_usd = -1", "budget_usd"),
        ("[orchestrator]\nbudget_usd = nan", "budget_usd"),
        ('[orchestrator]\ncheckpoint_dir = "runs"', "checkpoint_dir: write an absolute path"),
        ("[orchestrator.omp]\nmatch_limit = 0", "match_limit"),
        ('[orchestrator.local]\nskip_dirs = ["a/b"]', "not the name of a directory"),
        ("[orchestrator.tokensave.process]\ncomand = 1", "orchestrator.tokensave.process.comand"),
        ('[metrics]\nflush = "0s"', "must be above zero"),
        ("[result_cache]\nmax_entries = 0", "max_entries"),
        ("[backup]\nkeep = 0", "enabled = false"),
        ('[backup]\ndir = "/state/atenea/copies"', "inside the state root"),
        ('[web]\ndenied = ["10.0.0.0/33"]', "is no host or CIDR block"),
        ('[desktop]\napplications = ["*", "a"]', "stands alone"),
        ('[android]\nallowed_serials = ["*"]', "in full"),
        ('[model]\nplan = "a"\nplan_fallbacks = ["a"]', "plan_fallbacks"),
        ('[local_agents]\ncontext = ["all"]', 'unknown level "all"'),
        (block("capability", **THING | {"id": "search"}), "joined by dots"),
        (block("capability", **THING | {"id": "raw.a.b"}), "reserved"),
        (block("capability", **THING | {"version": "1"}), "three numbers"),
        (block("capability", **THING | {"summary": " "}), "must not be blank"),
        (block("capability", **THING, subject_from="url"), "both subject_from and subject_kind"),
        (block("capability", **THING, subject_from="u", subject_kind="url_host"), "string input"),
        (block("capability", **THING) * 2, "declared twice"),
        (block("implementation", **SEARCH | {"capability": "code.serch"}), "did you mean"),
        (block("implementation", **SEARCH | {"provider": "X"}), "provider: use lowercase"),
        (block("implementation", **SEARCH, constraints={"max_input": {"query": 1}}), "int input"),
        (block("implementation", **SEARCH, health={"score": 2}), "health.score"),
        (block("implementation", **SEARCH, tool="grep"), "raw.<server>.<tool>"),
        (block("implementation", **SEARCH, tool="raw.no.grep"), '"no" is not declared'),
        (provider("p", {"t": "code.search"}, {"tools": ["u"]}), "is not among the `tools`"),
        (provider("p", {"t": "code.search"}, {"instance": "per_chat"}), "must be shared"),
        (provider("local", {"t": "code.search"}), "is the name of a runner"),
        (RULE.replace("ripgrep", "kivgraph.get"), "does not implement it"),
        (RULE + 'repository = "nowhere"', '"nowhere" is not declared'),
        (RULE + RULE, "declared twice"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_table_is_refused_with_its_cause(text, message, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    with pytest.raises(Failure) as refused:
        settings(EXTENDS, text)
    assert refused.value.kind is Kind.INVALID_INPUT
    assert message in refused.value.message


def test_an_implementation_cannot_pass_for_a_raw_tool():
    with pytest.raises(Failure, match="is a reserved beginning"):
        settings(EXTENDS, '[[implementation]]\nid="raw.a"\nprovider="a"\ncapability="code.search"')
