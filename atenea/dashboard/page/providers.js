// The funnel's ranking, the health and cost of providers, and commissions.

import { h, svg } from "./dom.js";
import { brief, millis, number, percent, usd, when } from "./format.js";
import { address, badge, dim, empty, facts, heading, here, link, pager, problem, section, shown, table, time } from "./parts.js";

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;
const COMMISSIONS_SHOWN = 8;
const ASK = "atenea ask code.search --set query=TODO";
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);

export const providers = {
  calm: true,
  asks: ({ query }) => ({ ranked: address("providers", { repository: query.repository }), history: "history", spending: "spending", runs: "runs" }),
  draw: ({ ranked, history, spending, runs }) => [
    heading("Providers", ranked.data && repositories(ranked.data)),
    section("The funnel's ranking", shown(ranked, funnels)),
    section("Health", ranked.data && healthTable(ranked.data.health)),
    section("Attempts and their cost, by hour", shown(history, attempts)),
    section("Money spent, by day", shown(spending, money)),
    section(["Latest commissions", link("/runs", "All commissions")], shown(runs, (rows) => commissionTable(rows.slice(0, COMMISSIONS_SHOWN)))),
  ],
};

const repositories = ({ repository, repositories }) =>
  h("p.choices", repositories.map((name) => h("a", { href: here({ repository: name }), "aria-current": name === repository && "true" }, name)));

function funnels({ funnels }) {
  if (!funnels.length) return empty("A ranking is of one repository. Declare one with [[repository]], or in any of them run", ASK);
  const rows = funnels.flatMap(({ capability, ranking, stages, why }) => {
    const ranks = ranking.map((standing, index) => ({ ...standing, rank: index + 1, note: index ? standing.health.reason : why }));
    const drops = stages.flatMap((stage) => stage.dropped).map((drop) => ({ ...drop, note: drop.reason }));
    return [...ranks, ...drops].map((row, index) => ({ ...row, capability: index ? "" : capability }));
  });
  return table(
    {
      "Capability.name": (row) => h("strong", row.capability),
      "Rank.n.extra": (row) => row.rank ?? dim("–"),
      "Implementation.name": (row) => (row.rank ? row.implementation : dim(row.implementation)),
      Health: (row) => row.health && badge(row.health.state),
      "Takes.n.extra": (row) => row.rank && [!row.measured && dim("est. "), brief(row.duration_s)],
      "Tokens.n.extra": (row) => number(row.tokens),
      "Quality.n.extra": (row) => typeof row.quality === "number" && percent(row.quality * 100),
      "Why.wide.extra": (row) => dim(row.note),
    },
    rows,
  );
}

const healthTable = (rows) =>
  table(
    {
      Implementation: (row) => row.implementation,
      Health: (row) => badge(row.state),
      Where: (row) => row.subject || row.repository,
      "Why.wide": (row) => [row.reason, row.state !== "alive" && [" ", h("code.command", `atenea restart runners/${row.runner}`)]],
    },
    rows,
    empty("No provider has been used lately. Try", ASK),
  );

/** One column for each of the latest `slots` periods. `layers` are drawn in order, from the base. */
function columns(rows, { periodMs, slots, at, layers, describe }) {
  const first = Math.floor(Date.now() / periodMs) - slots + 1;
  const most = Math.max(...rows.map(Object.values(layers)[0])) || 1;
  const marks = rows.map((row) => {
    const x = `${((Math.floor(Date.parse(row[at]) / periodMs) - first) / slots) * 100}%`;
    const rects = Object.entries(layers).map(([shade, value]) => {
      const height = value(row) && Math.max(4, (value(row) / most) * 100);
      return svg(`rect.${shade}`, { x, width: `${80 / slots}%`, y: `${100 - height}%`, height: `${height}%` });
    });
    return svg("g", svg("title", describe(row)), rects);
  });
  return svg("svg.columns", { role: "img", "aria-label": `The latest: ${describe(rows.at(-1))}` }, marks);
}

function attempts(hours) {
  const oldest = Math.min(...hours.map((row) => Date.parse(row.at)));
  const days = Date.now() - oldest < DAY_MS - HOUR_MS ? 1 : 7;
  const mean = (own) => (sum(own, "attempts") > sum(own, "failures") ? sum(own, "ok_duration_us") / (sum(own, "attempts") - sum(own, "failures")) / 1000 : null);
  const chart = (own, layers, describe) => columns(own, { periodMs: HOUR_MS, slots: days * 24, at: "at", layers, describe: (row) => `${when(row.at)}: ${describe(row)}` });
  const span = days === 1 ? "24 hours" : "7 days";
  return table(
    {
      Implementation: ([name]) => name,
      "Attempts.n.extra": ([, own]) => number(sum(own, "attempts")),
      "Failed.n.extra": ([, own]) => number(sum(own, "failures")),
      [`Attempts, ${span}.chart`]: ([, own]) => chart(own, { busy: (row) => row.attempts, bad: (row) => row.failures }, (row) => `${number(row.attempts)} attempts, ${number(row.failures)} failed`),
      "Mean.n": ([, own]) => millis(mean(own)),
      [`Mean, ${span}.chart.extra`]: ([, own]) => chart(own, { busy: (row) => mean([row]) ?? 0 }, (row) => millis(mean([row])) || "none succeeded"),
      "Tokens.n.extra": ([, own]) => number(sum(own, "tokens")),
    },
    [...Map.groupBy(hours, (row) => row.implementation)],
    empty("Nothing was measured in the last 7 days. Try", ASK),
  );
}

const money = (days) =>
  table(
    {
      "Agent or implementation": ([name]) => name,
      "Spent.n": ([, own]) => usd(sum(own, "usd")),
      "Over 30 days.chart": ([, own]) => columns(own, { periodMs: DAY_MS, slots: 30, at: "day", layers: { busy: (row) => row.usd }, describe: (row) => `${row.day}: ${usd(row.usd)}` }),
    },
    [...Map.groupBy(days, (row) => row.by)],
    empty("No agent or provider has reported a price in the last 30 days."),
  );

const commissionTable = (rows) =>
  table(
    {
      "Task.wide": (row) => link(`/runs/${row.id}`, row.task),
      Verdict: (row) => badge(row.verdict ?? "open"),
      "Asked by.extra": (row) => row.session_client ?? dim("the command line"),
      "Steps.n.extra": (row) => row.steps.length,
      "Took.n": (row) => millis(sum(row.steps, "duration_ms")),
      Started: (row) => time(row.started),
    },
    rows,
    empty("Nothing has been asked yet. Try", ASK),
  );

export const commissions = {
  calm: true,
  asks: ({ query }) => ({ runs: address("runs", { cursor: query.cursor }) }),
  draw: ({ runs }) => [heading("Commissions"), shown(runs, commissionTable), pager(runs.next_cursor)],
};

export const commission = {
  calm: true,
  asks: ({ name }) => ({ receipt: `runs/${name}` }),
  draw({ receipt: { data, error } }) {
    if (error) return [heading("Commissions"), problem(error)];
    const columns = {
      Step: (step) => step.id,
      Verdict: (step) => badge(step.verdict),
      Implementation: (step) => step.implementation,
      "Took.n": (step) => millis(step.duration_ms),
      "Spent.n.extra": (step) => (step.spent_usd_known ? usd(step.spent_usd) : dim("unmeasured")),
      "Why.wide": (step) => step.failure,
    };
    return [
      heading(data.task, badge(data.verdict ?? "open")),
      facts({ Commission: h("code", data.id), Started: time(data.started), Repositories: data.repositories.join(", "), Budget: usd(data.budget_usd) }),
      section("Steps", table(columns, data.steps, empty("No step has ended yet."))),
    ];
  },
};
