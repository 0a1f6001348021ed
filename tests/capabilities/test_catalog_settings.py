from pathlib import Path

import pytest
import tomli_w
from msgspec import structs

from atenea.commission import overview
from atenea.render import status
from atenea.render.catalog import draw_catalog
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
NUMBER = {"name": "n", "type": "int"}
FAR_SIDE = 'command = "x"\nlifecycle = "on_demand"\ninstance = "per_repository"'
RULE = block("selector.rule", capability="code.search", prefer="ripgrep")


def test_the_built_in_knobs_are_the_defaults_but_for_the_grants():
    shipped, bare = load.load(None).file, settings().file
    ungranted = structs.replace(shipped.orchestrator, effects=(), client_effects=None)
    assert (
        structs.replace(shipped, orchestrator=ungranted, capability=(), implementation=()) == bare
    )
    assert shipped.orchestrator.effects == shipped.orchestrator.client_effects == ("process",)
    one_key = settings("[backup]\nkeep = 2").file
    assert one_key == structs.replace(bare, backup=structs.replace(bare.backup, keep=2))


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
    unattached = settings(EXTENDS, "[orchestrator]\nrunners = []")
    assert (unattached.runners, unattached.served_by) == ([], {})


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
    ("text", "lines"),
    [
        (
            '[orchestrator]\nrunners = ["omp", "claudecode"]',
            [
                "serves - (the catalog is empty",
                "parallel 4",
                "nothing measured yet runs /",
                "clients read (inherited)",
            ],
        ),
        ('[orchestrator]\neffects = ["write"]', ["clients read, write (inherited)"]),
        (
            EXTENDS + '[orchestrator]\neffects = ["write"]',
            ["standing read, write clients read, process budget"],
        ),
        ('[orchestrator]\ncheckpoints = false\ncheckpoint_dir = "/x"', ["runs off"]),
        ('[orchestrator]\ncheckpoint_dir = ""', ["/atenea/runs"]),
        ("[metrics]\nenabled = false", ["measuring is off: ranking on declared estimates"]),
    ],
    ids=["empty", "inherited", "apart", "no receipts", "receipts", "no base"],
)
def test_status_says_what_is_in_force(text, lines, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    shown = " ".join(status._footer(overview.declared(settings(text))).split())
    assert [line for line in lines if line not in shown] == []


def test_only_a_call_that_may_build_a_graph_gets_the_time_for_that():
    keys = '[orchestrator.kivgraph]\ntimeout = "1s"\nindex_timeout = "1m"'
    table = settings(keys).file.orchestrator.kivgraph
    assert [table.timeout_for(name) for name in ("symbol.get", "repository.index")] == [1, 62]


def test_no_chat_moves_a_pointer_or_taps_until_the_kill_switch_is_rewritten():
    shipped = load.load(None)
    denied = set(shipped.file.orchestrator.client_denied_capabilities)
    assert {"desktop.click", "desktop.move", "android.tap"} <= denied
    assert denied <= set(shipped.catalog.capabilities)


def test_the_catalog_shows_what_an_estimate_is_for_and_what_a_capability_means():
    thing = block("capability", **THING, semantics="It means this.")
    served = block("implementation", **SEARCH | {"capability": "a.b"}, cost={"tool_version": "2"})
    shown = draw_catalog(settings(thing, served), "a.b")
    assert "s It means this." in shown and "0 tokens at version 2" in shown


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
        ('[orchestrator.tokensave]\nroot = "src"', "root: write an absolute path"),
        *(
            (
                f'[orchestrator]\nrunners = ["{n}"]\n[orchestrator.{n}.process]\n{FAR_SIDE}',
                '"shared"',
            )
            for n in ("tokensave", "scrapling")
        ),
        ('[orchestrator.android]\nhelper_mode = "on"', "helper_mode: 'on' is not one of"),
        ("[orchestrator.claudecode]\nbudget_usd = 1", "unknown key"),
        ("[notebook]", "unknown key(s): notebook"),
        ('[metrics]\nflush = "0s"', "must be above zero"),
        ('[metrics]\ncompact = "0s"', "must be above zero"),
        ('[backup]\nevery = "0s"', "must be above zero"),
        ('[result_cache]\nttl = "0s"', "must be above zero"),
        ("[result_cache]\nmax_bytes = 0", "max_bytes"),
        (block("capability", **THING, input=[NUMBER | {"max": 9}]), "capability.input.max"),
        (
            block("capability", **THING, input=[NUMBER], subject_from="n", subject_kind="url_host"),
            "string input",
        ),
        (block("capability", **THING, subject_from="u", subject_kind="host"), "is not one of"),
        (block("implementation", **SEARCH, constraints={"max_input": {"no": 1}}), "int input"),
        (block("implementation", **SEARCH, cost={"samples": 9}), "implementation.cost.samples"),
        (RULE.replace("code.search", "code.serch"), '"code.serch"'),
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
