"""Waves, money, fallback and the cache, against stand-in runners, since no real one charges."""

import asyncio
import itertools
import json
import os
import random
import shutil

import pytest

from atenea.catalog.fields import Field, validate
from atenea.commission import payload, plans
from atenea.commission.memory import Memory
from atenea.commission.review import conforming
from atenea.commission.run import Commission
from atenea.commission.step import Dispatcher, Terms
from atenea.providers import registry
from atenea.providers.contract import Answer
from atenea.store import commissions
from atenea_wire.failure import Failure, Kind, invalid, unavailable
from capability_harness import EXTENDS, HIT, TEXT_ONLY, measurement, provider, repository, settings
from harness import block

SYMBOLS = {"symbols": [{"name": "n", "kind": "k", "path": "src/a.py", "line": 1}]}


class Bench:
    def __init__(self, home):
        self.home, self.asked, self.state = home, [], "clean"
        self.running = self.most_running = 0
        self.granted = {"process"}
        self.memory = Memory()
        self.dispatcher = Dispatcher(self, self.memory)
        self.answer = lambda question: Answer(result={"matches": [HIT]})

    def declare(self, *blocks, repositories="a"):
        roots = {name: repository(self.home / name) for name in repositories}
        declared = (block("repository", id=name, path=root) for name, root in roots.items())
        self.settings = settings(EXTENDS, *blocks, *declared)

    def unreachable(self, implementation):
        return None

    async def state_of(self, question):
        return self.state

    async def call(self, question):
        self.asked.append(question)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            await asyncio.sleep(0.002)
        finally:
            self.running -= 1
        if isinstance(answer := self.answer(question), Failure):
            raise answer
        return answer

    async def carry_out(self, receipt):
        commission = Commission(
            self.dispatcher, Terms(self.settings, {}, lambda: self.granted), receipt
        )
        await commission.run()
        return commission.report()

    def question(self, name="code.search", prefer="", **fields):
        place = self.settings.repositories["a"]
        return plans.ask(self.settings, name, place, fields or {"query": "q"}, prefer)

    def ask(self, *arguments, **fields):
        return asyncio.run(self.carry_out(self.question(*arguments, **fields))).steps[0]

    def task(self):
        covered = list(self.settings.repositories.values())
        return asyncio.run(self.carry_out(plans.task(self.settings, "q", covered)))

    def resume(self, run, allow=()):
        receipt = commissions.read(self.settings.file.orchestrator.receipts_directory, run)
        plans.reopen(self.settings, receipt, allow)
        return asyncio.run(self.carry_out(receipt))

    def attempts(self):
        tallies = self.memory.knowledge(self.settings).evidence.tallies.values()
        return sum(tally.attempts for each in tallies for tally in each.values())


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "atenea").mkdir()
    return Bench(tmp_path)


def charging(usd):
    return lambda question: Answer(result={"matches": [HIT]}, charged_usd=usd)


@pytest.mark.parametrize(("ceiling", "most"), [(2, 2), (0, 5)])
def test_a_wave_runs_under_max_parallel_and_the_next_shares_what_is_left(bench, ceiling, most):
    bench.declare(
        f"[orchestrator]\nmax_parallel = {ceiling}\nbudget_usd = 1.0", repositories="edcba"
    )
    bench.answer = charging(0.05)
    report = bench.task()
    assert bench.most_running == most
    assert report.waves == [[f"{phase}-{n}" for n in "abcde"] for phase in ("explore", "search")]
    assert [q.share_usd for q in bench.asked] == pytest.approx([0.2] * 5 + [0.15] * 5)
    assert (report.verdict, report.matches, report.charged_usd) == ("ok", 5, pytest.approx(0.5))
    assert [bench.asked[0].payload, bench.asked[5].payload] == [
        {"query": "q", "context_lines": 0},
        {"query": "q", "scope": ["src"]},
    ]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(result={"matches": [HIT, HIT | {"path": "README"}]}),
        Answer(result={"matches": [HIT]}, cut="too many"),
        Answer(result={"matches": []}),
    ],
)
def test_work_is_not_narrowed_where_that_could_lose_a_hit(bench, answer):
    bench.declare()
    bench.answer = lambda question: answer
    bench.task()
    assert bench.asked[1].payload == {"query": "q"}


@pytest.mark.parametrize("usd", [0.91, -1, float("nan"), float("inf")])
def test_a_charge_beyond_the_share_fails_the_step_and_marks_nobody(bench, usd):
    bench.declare()
    bench.answer = charging(usd)
    step = bench.ask()
    assert (step.failure_kind, step.result) == ("permission_denied", None)
    assert step.overspent_usd == (pytest.approx(0.01) if usd == 0.91 else None)
    bench.answer = charging(None)
    assert (step := bench.ask()).verdict == "ok" and step.charged_usd is None


def test_a_paid_provider_needs_a_share_and_is_never_a_fallback(bench, monkeypatch):
    monkeypatch.setattr(registry, "TOOLS", registry.Built("", paid=True))
    bench.declare("[orchestrator]\nbudget_usd = 0", provider("p", {"t": "code.search"}))
    assert "the budget is spent" in bench.ask(prefer="p").failure
    assert (bench.ask().implementation, bench.memory.marks.read().down) == ("ripgrep", {})
    bench.answer = lambda question: unavailable("gone")
    assert [each.implementation for each in bench.ask(prefer="ripgrep").attempts] == ["ripgrep"]


@pytest.mark.parametrize(
    ("first", "effects", "tried"),
    [
        (unavailable("gone"), ["read"], ["p.t", "ripgrep"]),
        (Answer(result={"matches": [{"path": 1}]}), ["read"], ["p.t", "ripgrep"]),
        (invalid("bad regex"), ["read"], ["p.t"]),
        (unavailable("gone"), ["write"], ["p.t"]),
    ],
)
def test_a_failed_provider_is_replaced_within_the_call_if_that_is_safe(
    bench, first, effects, tried
):
    bench.declare(provider("p", {"t": "code.search"}, {"effects": effects}))
    bench.granted.add("write")
    bench.answer = lambda q: first if q.implementation.tool else Answer(result={"matches": []})
    step = bench.ask(prefer="p")
    assert [attempt.implementation for attempt in step.attempts] == tried
    assert (step.verdict == "ok", bench.attempts()) == (len(tried) == 2, len(tried))


def test_a_down_mark_binds_other_owners_without_a_base_until_a_success_clears_it(bench):
    bench.declare("[metrics]\nenabled = false", provider("p", {"t": "code.search"}))
    bench.answer = lambda q: (
        Answer(result={"matches": []}) if q.implementation.tool else unavailable("gone")
    )
    bench.ask(prefer="ripgrep")
    other = Memory()
    assert other.marks.read().down["ripgrep"][str(bench.home / "a")].reason == "gone"
    assert [each.implementation for each in bench.ask(prefer="ripgrep").attempts] == ["p.t"]
    other.record(bench.settings, measurement(repository=str(bench.home / "a")))
    assert bench.ask(prefer="ripgrep").attempts[0].implementation == "ripgrep"
    assert os.listdir(bench.home / "atenea").count("metrics.duckdb.spool") == 0


def test_a_tools_own_effects_need_a_grant_and_a_revocation_applies_at_the_next_dispatch(bench):
    bench.declare(provider("p", {"t": "code.search"}, {"effects": ["write"]}, health={"score": 1}))
    assert "p.t causes write" in bench.ask().failure
    assert (bench.asked, bench.attempts()) == ([], 0)
    bench.granted.add("write")
    bench.answer = lambda question: bench.granted.clear() or Answer(result={"matches": []})
    assert [step.failure_kind for step in bench.task().steps] == [None, "permission_denied"]


def test_rows_that_are_sensitive_outside_or_out_of_scope_reach_no_answer(bench):
    bench.declare()
    (bench.home / "a/src/link").symlink_to("/etc/passwd")
    paths = ["src/.env", "src/link", "../b", "lib/b.py", f"{bench.home}/a/src/a.py"]
    bench.answer = lambda q: Answer(result={"matches": [HIT | {"path": p} for p in paths]})
    step = bench.ask(query="q", scope=["src"])
    assert (step.result, step.notices) == (
        {"matches": [HIT]},
        ["left out 3 rows from outside the scope"],
    )
    assert bench.ask(query="q", scope=["/etc"]).failure_kind == "permission_denied"
    for scope in (["a"] * 1001, ["a/" * 2000] * 11):  # Looking them all up would stall the loop.
        assert "more than the limit" in bench.ask(query="q", scope=scope).failure
    assert len(bench.asked) == 1


def test_rows_inside_other_rows_are_sifted_too(bench):
    rows = {"name": "rows", "type": "record_list", "field": [{"name": "path", "type": "string"}]}
    output = [{"name": "groups", "type": "record_list", "field": [rows]}]
    inputs = [{"name": "query", "type": "string"}]
    capability = block(
        "capability", id="x.y", version="1.0.0", summary="s", input=inputs, output=output
    )
    bench.declare(capability, provider("p", {"t": "x.y"}))
    found = [{"path": path} for path in (".env", "/etc/passwd", "a")]
    bench.answer = lambda question: Answer(result={"groups": [{"rows": found}, {}]})
    assert bench.ask("x.y").result == {"groups": [{"rows": found[2:]}, {}]}


def test_a_question_about_a_sensitive_file_is_refused_aloud(bench):
    bench.declare(provider("p", {"t": "symbol.overview"}))
    assert ".env is sensitive" in bench.ask("symbol.overview", file=".env").failure
    assert bench.asked == []


def test_a_resume_runs_only_what_did_not_pass_on_what_is_left(bench):
    bench.declare(repositories="ab")
    bench.answer = lambda q: invalid("no") if q.repository.id == "b" else charging(0.1)(q)
    first = bench.task()
    assert [step.verdict for step in first.steps] == ["ok", "failed", "ok", "failed"]
    assert ("blocked" in first.steps[3].failure, len(bench.asked)) == (True, 3)
    bench.answer = charging(0.0)
    second = bench.resume(first.run)
    assert (second.verdict, second.waves, second.matches) == (
        "ok",
        [["explore-b"], ["search-b"]],
        2,
    )
    assert bench.asked[-1].share_usd == pytest.approx(0.7)
    assert (bench.resume(first.run).verdict, len(bench.asked)) == ("ok", 5)


def test_a_write_that_was_cut_short_is_not_rerun_unasked(bench):
    bench.declare(provider("p", {"t": "repository.index"}))
    bench.granted.add("write")
    receipt = bench.question("repository.index", mode="full")

    async def interrupt():
        running = asyncio.create_task(bench.carry_out(receipt))
        while not bench.asked:
            await asyncio.sleep(0)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(interrupt())
    assert (receipt.verdict, receipt.steps[0].review, bench.attempts()) == ("canceled", None, 0)
    with pytest.raises(Failure, match="may have acted; --allow write"):
        bench.resume(receipt.id)
    bench.answer = lambda question: Answer(result={"status": "ok", "nodes": 1, "edges": 1})
    assert bench.resume(receipt.id, ["write"]).verdict == "ok"


def test_a_receipt_holds_the_plan_and_the_funnel_but_no_result_and_no_secret(bench):
    bench.declare()
    bench.answer = lambda question: Failure(Kind.TIMEOUT, "slow\nBearer s3cret api_key=s3cret")
    bench.ask()
    (path,) = (bench.home / "atenea/runs").iterdir()
    receipt = json.loads(path.read_text())
    assert receipt["plan"]["Steps"][0]["Permission"]["BudgetUSD"] == 0.9
    assert receipt["steps"][0]["funnel"]["stages"][1] | {"dropped": 0} == {
        "name": "reach",
        "in": 3,
        "out": 1,
        "kept": ["ripgrep"],
        "dropped": 0,
    }
    stored = [each for each in (bench.home / "atenea").rglob("*") if each.is_file()]
    assert not any(b"s3cret" in each.read_bytes() for each in stored)


def test_with_checkpoints_off_no_receipt_is_written_wherever_they_would_go(bench):
    bench.declare(f'[orchestrator]\ncheckpoints = false\ncheckpoint_dir = "{bench.home}/runs"')
    assert bench.ask().verdict == "ok"
    assert not list(bench.home.rglob("runs"))


def test_a_repository_that_is_gone_is_named_before_anybody_is_asked(bench):
    bench.declare()
    shutil.rmtree(bench.home / "a")
    assert (
        bench.ask().failure == f'invalid_input: repository "a": {bench.home}/a is not a directory'
    )
    assert (bench.asked, bench.attempts()) == ([], 0)


def test_an_enum_closes_a_string_and_each_element_of_a_list():
    fields = [Field("one", "string", enum=("a", "b")), Field("all", "string_list", enum=("a", "b"))]
    fields.append(Field("part", "float"))
    asked = {"one": "a", "all": ["b", "b", "a"], "part": 0.5}
    assert validate(fields, asked) == asked
    for bad in ({"one": "c"}, {"all": ["a", "c"]}):
        with pytest.raises(Failure, match="a, b"):
            validate(fields, bad)


def test_each_type_of_field_takes_its_own_values_and_no_other():
    values = {"string": "a", "int": 1, "float": 0.5, "bool": True, "string_list": ["a"]}
    values |= {"record": {"n": 1}, "record_list": [{"n": 1}]}
    for kind, other in itertools.product(values, repeat=2):
        inner = Field("f", kind, field=(Field("n", "int"),) * kind.startswith("record"))
        fields, value = [Field("top", "record", field=(inner,))], {"top": {"f": values[other]}}
        if kind == other or (kind, other) == ("float", "int"):
            assert validate(fields, value) == value
        else:
            with pytest.raises(Failure, match=r'field "top\.f.* must be'):
                validate(fields, value)


def test_the_cache_coalesces_and_misses_when_anything_in_its_key_changes(bench):
    bench.declare(
        TEXT_ONLY, "[result_cache]\nmax_entries = 2", provider("p", {"t": "code.context"})
    )
    bench.answer = lambda question: Answer(result=SYMBOLS)

    async def at_once():
        asks = [bench.carry_out(bench.question("code.context", task="t")) for _ in range(4)]
        leaver, *rest = map(asyncio.create_task, asks)
        while not bench.asked:
            await asyncio.sleep(0)
        leaver.cancel()
        return await asyncio.gather(*rest)

    def cached(task="t"):
        return bench.ask("code.context", task=task).cached

    assert [report.steps[0].result for report in asyncio.run(at_once())] == [SYMBOLS] * 3
    assert (cached(), len(bench.asked), bench.attempts()) == (True, 1, 1)
    assert [cached("u"), cached(), cached("v"), cached(), cached("u")] == [0, 1, 0, 1, 0]
    bench.state = "edited"
    assert [cached(), cached()] == [False, True]
    bench.granted.clear()
    assert not cached()


@pytest.mark.parametrize(
    ("limits", "result"),
    [
        ('ttl = "1ns"', SYMBOLS),
        ("max_bytes = 10", SYMBOLS),
        ("", SYMBOLS | {"truncated": True}),
        ("", {"symbols": [SYMBOLS["symbols"][0] | {"path": ".env"}]}),
        ("", {"wrong": 1}),
    ],
)
def test_what_is_stale_large_partial_sifted_or_failed_is_not_served_again(bench, limits, result):
    bench.declare(TEXT_ONLY, f"[result_cache]\n{limits}", provider("p", {"t": "code.context"}))
    bench.answer = lambda question: Answer(result=result)
    for _ in range(2):
        bench.ask("code.context", task="t")
    assert len(bench.asked) == 2


def test_the_quick_review_agrees_with_the_careful_one():
    chance, capability = random.Random(7), settings(EXTENDS).catalog.capability("symbol.calls")
    row = {"path": "p", "line": 1, "name": "n", "direction": "incoming", "depth": 0}

    def verdict(check, *arguments):
        try:
            return check(*arguments)
        except Failure as failure:
            return failure.message

    for _ in range(300):
        value = chance.choice([None, 1, 2.0, 2.5, True, "both", "outgoing", [], {}])
        result = {"calls": [row | {chance.choice([*row, "snippet", "other"]): value}]}
        assert repr(verdict(conforming, capability, result)) == repr(
            verdict(validate, capability.output, result)
        )


def test_set_converts_by_the_declared_type():
    search = settings(EXTENDS).catalog.capability("code.search")
    pairs = ["query=a=b", "regex=TRUE", "scope=a,b", "scope=c", "context_lines=0"]
    assert payload.build(search, None, pairs) == {
        "query": "a=b",
        "regex": True,
        "scope": ["a,b", "c"],
        "context_lines": 0,
    }
    extract = settings(EXTENDS).catalog.capability("web.extract")
    fields = [{"name": "a", "selector": "h1"}]
    assert payload.build(extract, None, [f"fields={json.dumps(fields)}"]) == {"fields": fields}
    for document, pairs, message in [
        (None, ["needle"], "write NAME=VALUE"),
        (None, ["qery=a"], 'did you mean "query"'),
        (None, ["query=a", "query=b"], "given twice"),
        (None, ["regex=maybe"], "is not true or false"),
        (None, ["context_lines=1.5"], "is not a whole number"),
        ("{}", ["query=a"], "either --payload"),
        ("[]", [], "one JSON object"),
        ("{", [], "not valid JSON"),
    ]:
        with pytest.raises(Failure, match=message):
            payload.build(search, document, pairs)
