// The list of runs, and one run with its steps.

import { h } from "./dom.js";
import { brief, count, number, usd } from "./format.js";
import { graph } from "./graph.js";
import {
  address, badge, command, dim, empty, facts, filter, heading, here, link, logTail, pager, problem, section, shown, table, tallyBar, tallyText, time,
} from "./parts.js";
import { timeline } from "./timeline.js";

const STEPS_SHOWN = 100;
const URGENCY = { failed: 0, incomplete: 0, interrupted: 0, running: 1 };

/** A run that finished is as good as its steps. */
function runBadge({ state, tally }) {
  if (state !== "finished") return badge(state);
  return Object.keys(tally).every((status) => status === "ok") ? badge("finished", "good") : badge("finished, not ok", "bad");
}

export const runTable = (rows) =>
  table(
    {
      "Task.wide": (row) => link(`/workflows/${row.id}`, row.task),
      State: runBadge,
      "Steps.extra": (row) => h("span.progress", tallyBar(row.tally), tallyText(row.tally)),
      "Took.n": (row) => brief(row.seconds),
      "Created.extra": (row) => time(row.created_at),
      "Run.extra": (row) => h("code", row.id),
    },
    rows,
    empty("No workflow has run yet. Start one with", "atenea workflow run PLAN.toml"),
  );

export const workflows = {
  asks: ({ query }) => ({ runs: address("workflows", { cursor: query.cursor }) }),
  draw: ({ runs }) => [heading("Workflows"), shown(runs, runTable), pager(runs.next_cursor)],
};

export const run = {
  asks({ name, query }) {
    const step = query.step && encodeURIComponent(query.step);
    return { chart: `workflows/${name}/chart`, step: step && `workflows/${name}/steps/${step}`, log: step && `logs/workflows/${name}/${step}` };
  },
  draw({ chart, step, log }, { query }) {
    if (chart.error) return [heading("Workflows"), problem(chart.error)];
    const { data } = chart;
    return [
      heading(data.task, runBadge(data)),
      facts({
        Run: h("code", data.id),
        Repository: data.repository,
        Steps: data.summary,
        Took: brief(data.seconds),
        "Critical path": data.critical_path.length > 0 && `${brief(data.critical_s)}, ${count(data.critical_path.length, "step")}`,
        "Waited for lanes": brief(data.queued_s),
        Spent: data.spent_usd === null ? data.allocated_usd > 0 && "unmeasured" : `${usd(data.spent_usd)} of ${usd(data.grant_usd)}`,
        Stopped: data.reason,
      }),
      h("p.commands", data.next.map(command)),
      h("div", step && stepPanel(step, log)),
      section("Timeline", timeline(data, query.step)),
      section("Graph", graph(data, query.step)),
      h("div", data.plan.points.length > 0 && section(`Points: ${data.plan.accepted} of ${data.plan.total} accepted`, pointTable(data.plan.points))),
      section(["Steps", filter("Filter by id, status or lane", query.q)], stepTable(data, query)),
      data.gates.length > 0 && section("Gates", gateTable(data.gates)),
    ];
  },
};

const stepLink = (id) => link(here({ step: id }), id);
const some = (ids) => ids.length > 0 && [ids.slice(0, 8).map((id, index) => [index > 0 && ", ", stepLink(id)]), ids.length > 8 && ` and ${number(ids.length - 8)} more`];

function stepPanel(answer, log) {
  const draw = (step) => [
    h("h2", `Step ${step.id}`, badge(step.status), link(here({ step: "" }), "Close")),
    h("pre.does", step.does),
    facts({
      Agent: step.agent,
      Lane: step.lane,
      Started: step.started_at && time(step.started_at),
      Took: step.started_at && step.status !== "running" && brief(step.seconds),
      Attempts: step.attempt,
      "Exit status": step.exit_code,
      Spent: step.agent && (step.spent_usd === null ? "unmeasured" : `${usd(step.spent_usd)} of ${usd(step.share_usd)}`),
      "Priced by": step.priced_by,
      "Waits for": some([...step.needs, ...step.after]),
    }),
    step.reason && h("p.lines", step.reason),
    step.notices.map((notice) => h("p.dim", notice)),
    logTail(log),
  ];
  return h("section.panel", { "data-chosen": "" }, shown(answer, draw));
}

function stepTable(data, query) {
  const wanted = (query.q ?? "").trim().toLowerCase();
  const critical = new Set(data.critical_path);
  const steps = data.steps.filter((step) => step.id.toLowerCase().includes(wanted) || step.status === wanted || step.lane === wanted);
  if (steps.length > STEPS_SHOWN) steps.sort((a, b) => (URGENCY[a.status] ?? 2) - (URGENCY[b.status] ?? 2));
  const start = Number(query.cursor) || 0;
  const columns = {
    Step: (step) => stepLink(step.id),
    Status: (step) => badge(step.status),
    "Lane.extra": (step) => step.lane,
    "Took.n": (step) => brief(step.seconds),
    "Queued.n.extra": (step) => brief(step.queued_s),
    ...(data.spent_usd !== null && { "Spent.n": (step) => usd(step.spent_usd) }),
    "Note.wide.extra": (step) => step.reason ?? dim([critical.has(step.id) && "on the critical path", step.attempt && `attempt ${step.attempt}`].filter(Boolean).join(", ")),
  };
  const end = start + STEPS_SHOWN;
  return [table(columns, steps.slice(start, end), empty("No step matches.")), pager(end < steps.length && String(end))];
}

const pointTable = (points) =>
  table(
    {
      Point: (point) => point.id,
      State: (point) => badge(point.retired ? "retired" : point.state),
      "Title.wide": (point) => point.title,
      "Evidence.wide.extra": (point) => dim(point.evidence.slice(0, 5).join(", ")),
    },
    points.slice(0, 10 * STEPS_SHOWN),
  );

const gateTable = (gates) =>
  table(
    {
      Gate: (gate) => `${gate.ordinal} · ${gate.kind}`,
      Decision: (gate) => badge(gate.decision),
      "Asked.extra": (gate) => time(gate.asked_at),
      "Answered by.extra": (gate) => gate.hand,
      "Note.wide": (gate) => gate.reason ?? (gate.adds.length ? `adds ${gate.adds.slice(0, 20).map((step) => step.id).join(", ")}` : dim(`digest ${gate.digest.slice(0, 19)}`)),
    },
    gates,
  );
