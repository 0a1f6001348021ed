import os

import pytest
import tomli_w

from atenea.confinement import SENSITIVE
from atenea.settings import load
from atenea.settings.agents import SHIPPED
from atenea_wire.agent import Limits
from atenea_wire.failure import Failure

AGENT = {
    "name": "wc",
    "kind": "specialized",
    "summary": "Counts",
    "command": "wc",
    "context": ["repository"],
    "effects": ["read"],
    "max_duration": "1m",
    "max_tokens": 1,
    "result": [{"name": "n", "type": "int"}],
}


def parse(path="/etc/team/atenea.toml", **tables):
    return load.parse(tomli_w.dumps({"contract": "3.6.0", **tables}), path)


def refusal(**tables):
    with pytest.raises(Failure) as refused:
        parse(**tables)
    assert refused.value.exit_code == 2
    return refused.value.message


def test_the_built_in_file_says_what_an_empty_one_means():
    builtin, empty = load.load(None), parse()
    assert builtin.sensitive == empty.sensitive == SENSITIVE
    assert builtin.lanes == empty.lanes == {"agent": 4, "review": 4, "run": max(4, os.cpu_count())}
    assert builtin.repositories == empty.repositories == {}
    assert builtin.agents == empty.agents
    assert [agent.shipped for agent in empty.agents.values()] == list(empty.agents)


def test_an_empty_sensitive_list_is_not_an_omitted_one():
    assert parse(security={"sensitive": []}).sensitive == ()
    assert parse(extends="builtin", security={"sensitive": ["x"]}).sensitive == ("x",)


def test_every_type_of_result_field_loads():
    plain = [
        {"name": f"a_{t}", "type": t} for t in ("string", "string_list", "int", "float", "bool")
    ]
    nested = [{"name": f"a_{t}", "type": t, "field": plain} for t in ("record", "record_list")]
    fields = parse(agent=[AGENT | {"result": plain + nested}]).agents["wc"].result
    assert [each.type for each in fields] == [each["type"] for each in plain + nested]
    assert fields[5].field == fields[6].field == fields[:5]


def test_shipped_agents_remain_unless_redeclared():
    agents = parse(agent=[AGENT, AGENT | {"name": "reviewer", "pool": "review"}]).agents
    assert list(agents) == [*SHIPPED, "wc"]
    assert (agents["reviewer"].shipped, agents["reviewer"].reads_subject) == (None, True)
    assert (agents["wc"].pool, agents["wc"].reads_subject) == ("agent", False)
    assert agents["wc"].limits == Limits(60, 1)
    reader = parse(agent=[AGENT | {"reads_subject": True}]).agents["wc"]
    assert (reader.pool, reader.reads_subject) == ("agent", True)
    assert {"history"} <= set(agents["explore"].context) and "workspace" in agents["plan"].context


def test_a_result_takes_every_type_and_records_nest():
    plain = ("string", "string_list", "int", "float", "bool")
    inner = [{"name": f"f{number}", "type": type} for number, type in enumerate(plain)]
    record = {"name": "one", "type": "record", "field": inner}
    many = {"name": "many", "type": "record_list", "required": True, "field": [record]}
    (found,) = parse(agent=[AGENT | {"result": [many]}]).agents["wc"].result
    assert (found.type, found.required, found.field[0].type) == ("record_list", True, "record")
    assert tuple(field.type for field in found.field[0].field) == plain


def result(**field):
    return {"result": [{"name": "n", "type": "int"} | field]}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"kind": "boss"}, "kind"),
        ({"pool": "run"}, "pool"),
        ({"command": " "}, "command: must not be blank"),
        ({"args": ["\0"]}, "NUL"),
        ({"env": ["SECRET"]}, "entry 1 is not"),
        ({"context": []}, "context: list at least one"),
        ({"context": ["world"]}, 'unknown level "world"'),
        ({"effects": []}, "effects: list at least one"),
        ({"effects": ["wrte"]}, 'unknown effect "wrte"'),
        ({"max_duration": None}, "missing key `max_duration`"),
        ({"max_duration": "0s"}, "above zero"),
        ({"max_tokens": None}, "missing key `max_tokens`"),
        ({"max_tokens": 0}, "max_tokens: must be above zero"),
        ({"result": None}, "at least one [[agent.result]]"),
        ({"result": AGENT["result"] * 2}, 'field "n" is declared twice'),
        (result(name="Bad"), "lowercase"),
        (result(type="list"), 'unknown type "list"'),
        (result(type="record"), "needs at least one nested"),
        (result(field=AGENT["result"]), "only a record"),
        (result(enum=["a"]), "enum applies only"),
        (result(type="string", enum=["a", "a"]), "blank or repeated"),
        (result(type="record", field=[{"name": "m", "typ": "int"}]), "agent.result.field.typ"),
    ],
)
def test_a_bad_agent_block_is_refused_by_name(change, expected):
    message = refusal(agent=[{k: v for k, v in (AGENT | change).items() if v is not None}])
    assert 'agent "wc"' in message
    assert expected in message


def test_repository_roots_are_absolute_and_resolved(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link").symlink_to("real")
    blocks = [{"id": "a", "path": "link/"}, {"id": "b", "path": "~/src"}]
    found = parse(str(tmp_path / "atenea.toml"), repository=blocks).repositories
    assert [r.root for r in found.values()] == [f"{tmp_path}/real", f"{tmp_path}/src"]


def test_a_dot_in_the_default_file_is_not_taken_for_a_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    path = str(tmp_path / "atenea" / "atenea.toml")
    assert "own settings directory" in refusal(path=path, repository=[{"id": "a", "path": "."}])


def test_lanes_are_sized_and_zero_is_kept():
    workflow = {
        "max_parallel_agent": 0,
        "max_parallel_review": 2,
        "lanes": {"run": 256, "build": 0},
    }
    lanes = parse(extends="builtin", workflow=workflow).lanes
    assert lanes == {"agent": 0, "review": 2, "run": 256, "build": 0}


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"agent": [AGENT, AGENT]}, 'agent "wc" is declared twice'),
        ({"agent": [AGENT | {"name": "../x"}]}, "name: use lowercase"),
        ({"repository": [{"id": "a", "path": "/a"}] * 2}, "declared twice"),
        ({"repository": [{"id": "API", "path": "/a"}]}, "id: use lowercase"),
        ({"repository": [{"id": "a", "path": ""}]}, "path: write"),
        (
            {"repository": [{"id": "a", "path": "/a", "scale": "huge"}]},
            "scale: 'huge' is not one of",
        ),
        ({"security": {"sensitive": [".env "]}}, "space around it"),
        ({"workflow": {"max_parallel_agent": -1}}, "max_parallel_agent"),
        ({"workflow": {"lanes": {"build": -1}}}, "lanes.build"),
        ({"workflow": {"lanes": {"build": True}}}, "lanes.build"),
        ({"workflow": {"lanes": {"a b": 1}}}, 'lanes: "a b"'),
        ({"workflow": {"lanes": {"review": 1}}}, "max_parallel_review"),
        ({"workflow": {"profile": "fast"}}, "workflow.profile is not supported"),
        ({"workflow": {"max_retries": 2}}, "workflow.max_retries is not supported"),
        ({"workflow": {"max_duration": "1h"}}, "workflow.max_duration is not supported"),
        ({"knowledge": {"enabled": True}}, "[knowledge] is not supported"),
        ({"workflow_profile": [{"name": "fast"}]}, "[[workflow_profile]] is not supported"),
        ({"workflow_profile": [{"name": "workflow-v1", "max_retries": 1}]}, "workflow_profile"),
    ],
)
def test_a_bad_table_is_refused_by_name(tables, expected):
    assert expected in refusal(**tables)


def test_unsupported_keys_may_restate_their_defaults():
    settings = parse(
        knowledge={"enabled": False, "path": ""},
        workflow={"profile": "workflow-v1", "max_retries": 0, "max_duration": "0s"},
        workflow_profile=[{"name": "workflow-v1", "max_parallel_agent": 4, "max_budget_usd": 0.0}],
    )
    assert settings.file == parse().file
