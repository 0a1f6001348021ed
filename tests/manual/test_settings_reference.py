"""The manual names the settings and plan keys that there are, with the defaults that they have."""

import re
import tomllib
from functools import cache

from msgspec import NODEFAULT, inspect, structs

from atenea.settings import load, show
from atenea.settings.mcp import McpServer
from atenea.settings.processes import Process
from atenea.settings.schema import SettingsFile
from atenea.settings.values import Delay, Signal, Size
from atenea.workflow import plan
from harness import block
from manual.pages import (
    PAGES,
    TRUE_TODAY,
    blocks,
    compiled,
    prose,
    refute,
    source_words,
    spans,
    tables,
)

PLAN = "(plan)"  # Stands for a plan file as the first part of a path.
# Refused by name, or another program's.
NOT_KEYS = {
    "[knowledge]",
    "[[workflow_profile]]",
    "[workflow] profile",
    "[mcp_servers.atenea]",
    "[hidden]",
}
LITERAL = r'`(?P<toml>"[^"`]*"|true|false|[\d.]+|\[[^`]*\])`|(?P<number>\d[\d,.]*)(?=$|[;),] ?)'


@cache
def schema():
    """Every table by its path, as the struct that types it."""
    found = {}

    def visit(kind, path, above):
        for option in getattr(kind, "types", (kind,)):
            if isinstance(option, inspect.CollectionType):
                visit(option.item_type, path, above)
            elif isinstance(option, inspect.StructType) and option.cls not in above:
                found[path] = option.cls
                for field in option.fields:
                    visit(field.type, (*path, field.encode_name), (*above, option.cls))

    visit(inspect.type_info(SettingsFile), (), ())
    visit(inspect.type_info(plan._Written), (PLAN,), ())
    return found


def keys(path):
    return {field.encode_name: field for field in structs.fields(schema()[path])}


@cache
def homes():
    """The pages of each table, from the index in settings.md."""
    found = {(): ["settings.md"], (PLAN,): ["plans.md"]}
    (rows,) = (rows for header, rows in tables(PAGES["settings.md"]) if header[0] == "Tables")
    for names, links in rows:
        for name in re.findall(r"`\[+([\w.]+)\]+`", names):
            found[tuple(name.split("."))] = re.findall(r"\((\w+\.md)", links)
    return found


def pages_of(path):
    starts = (path[:length] for length in range(min(1, len(path)), len(path) + 1))
    return [page for start in starts for page in homes().get(start, ())]


@cache
def code_words(page):
    code = " ".join((*spans(PAGES[page]), *blocks(PAGES[page], "toml")))
    return set(re.findall(r"\w+", code))


def test_every_key_is_named_on_a_page_of_its_table():
    unnamed = []
    for path, table in schema().items():
        for key in keys(path):
            pages = pages_of((*path, key)) if path else ["settings.md"]
            if table.__module__ == Process.__module__ or issubclass(table, Process):
                pages.append("processes.md")  # A runner's process has the same keys.
            if not any(key in code_words(page) for page in pages):
                unnamed.append(f"{'.'.join((*path, key))} in {' or '.join(pages)}")
    refute(unnamed)


def exists(path):
    """Whether that is a table or a key. Under a key that holds a mapping, any name is."""
    for length in range(len(path)):
        if path[:length] not in schema():
            return True
        if path[length] not in keys(path[:length]):
            return False
    return True


def mentioned(span):
    """The path in `[table]`, `[table] key = value` or `table.key`, if the span is one of those."""
    if found := re.fullmatch(r"\[\[?([a-z_.]+)\]\]?(?: ([a-z_]+)(?: = .*)?)?", span):
        return (*found[1].split("."), *filter(None, [found[2]]))
    if re.fullmatch(r"(core|orchestrator|selector)(\.[a-z_]+)+", span):
        return tuple(span.split("."))
    return None


def test_the_keys_that_the_manual_names_exist():
    wrong = []
    for page, text in TRUE_TODAY.items():
        if page == "importing.md":  # Half of its keys are other programs'.
            continue
        for span in spans(text):
            path = mentioned(span)
            if path and span not in NOT_KEYS and not any(exists((*p, *path)) for p in schema()):
                wrong.append((page, span))
            is_name = re.fullmatch(r"(?!atenea_|raw_)[a-z]+(_[a-z]+)+", span)  # No metric or tool
            if is_name and not {span, span.upper()} & source_words():
                wrong.append((page, span))
        wrong += [(page, key) for key, found, _ in key_rows(page) if not found]
    refute(wrong)


def key_rows(page):
    """Each key in a table of keys and defaults: its name, its possible tables, and its cell."""
    own = [path for path in schema() if page in pages_of(path)]
    for header, rows in tables(PAGES[page]):
        if "Default" not in header or header[0] == "Input":
            continue
        named = [mentioned(span) for span in spans(header[0])]
        for row in rows:
            for span in spans(row[0]):
                *above, key = mentioned(span.removesuffix(" NAME")) or [span]
                places = [tuple(above)] if above else named or own
                found = [p for p in places if p not in schema() or key in keys(p)]
                yield key, found, row[header.index("Default")]


@cache
def resolved_later():
    """The defaults that are None in a struct, and are decided when it is used."""
    process = show.with_defaults(Process("a", "on_demand", run="a"))
    server = McpServer("a", command=("a",))
    about = {"objective": "a", "criterion": "a", "effects": ["read"], "files": ["a"]}
    graph = compiled(
        block("step", id="a", run="a")
        + block("step", id="b", agent="filereader", **about)
        + block("step", id="c", agent="reviewer", subject="b", **about),
        load.load(None),
    )
    step, _, reviewer = graph.steps
    return {
        ("process",): structs.asdict(process),
        ("mcp_server",): {
            "lifecycle": server.policy.mode.value,
            "revive_after": Delay(server.policy.revive_after_s),
            "instance": "per_chat" if server.per_chat else "shared",
        },
        (PLAN,): {"budget_usd": graph.budget_usd},
        (PLAN, "step"): {
            "stop_grace": Delay(step.stop_grace_s),
            "retries": step.retries,
            "on": reviewer.on,
        },
    }


def agrees(path, key, literal):
    field = keys(path)[key]
    default = field.default_factory() if callable(field.default_factory) else field.default
    if default is None:
        default = resolved_later().get(path, {}).get(key)
    stated = tomllib.loads(f"v = {literal['toml'] or literal['number'].replace(',', '')}")["v"]
    if isinstance(default, Delay | Size | Signal):
        return type(default).parse(stated) == default
    return default is not NODEFAULT and show.plain(default) == stated


def test_the_defaults_that_the_manual_states_are_the_codes():
    stated = []
    for page, text in TRUE_TODAY.items():
        for key, found, cell in key_rows(page):
            stated.append((page, key, found, re.match(LITERAL, cell)))
        for span, rest in re.findall(r"`([^`]+)`\s\((?=([^)]*\)))", prose(text)):
            *above, key = mentioned(" ".join(span.split())) or [span]
            own = [p for p in schema() if page in pages_of(p) and key in keys(p)]
            stated.append((page, key, [tuple(above)] if above else own, re.match(LITERAL, rest)))
    checked = [
        (page, key, literal[0], any(agrees(path, key, literal) for path in places))
        for page, key, found, literal in stated
        if literal and (places := [path for path in found if path in schema()])
    ]
    refute([each[:3] for each in checked if not each[3]])
    assert len(checked) > 30


def test_the_builtin_file_states_the_defaults_but_for_its_grants_and_its_catalog():
    builtin = load.load(None).file
    bare = load.parse(f'contract = "{builtin.contract}"', None).file
    grants = {"effects": bare.orchestrator.effects, "client_effects": None}
    orchestrator = structs.replace(builtin.orchestrator, **grants)
    assert (
        structs.replace(builtin, orchestrator=orchestrator, capability=(), implementation=())
        == bare
    )
