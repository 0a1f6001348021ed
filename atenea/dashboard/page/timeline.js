// A run's steps against time, lane by lane, with the critical path marked.

import { h, svg } from "./dom.js";
import { brief, count } from "./format.js";
import { empty, here, tone } from "./parts.js";

const BARS_MAX = 300; // Of more steps than this, a lane is a few shapes and not a link for each.
const LANE_MAX_PX = 260;
const TICKS = [0, 0.25, 0.5, 0.75, 1];

export function timeline(run, chosen) {
  const now = Date.now() / 1000;
  const critical = new Set(run.critical_path);
  const bars = run.steps
    .filter((step) => step.start)
    .map((step) => ({
      step,
      start: step.start,
      end: step.status === "running" ? Math.max(now, step.start) : step.start + (step.seconds ?? 0),
      classes: `${tone(step.status)}${critical.has(step.id) ? ".critical" : ""}${step.id === chosen ? ".chosen" : ""}`,
    }))
    .sort((a, b) => a.start - b.start);
  if (!bars.length) return empty("No step has started.");
  const origin = bars[0].start;
  const span = Math.max(0.001, bars.reduce((last, bar) => Math.max(last, bar.end), 0) - origin);
  for (const bar of bars) {
    bar.left = ((bar.start - origin) / span) * 100;
    bar.width = ((bar.end - bar.start) / span) * 100;
  }
  const draw = bars.length > BARS_MAX ? shapes : links;
  const lanes = [...Map.groupBy(bars, (bar) => bar.step.lane)].map(([name, own]) => {
    const rows = stack(own);
    const rowPx = Math.min(26, LANE_MAX_PX / rows);
    const grid = TICKS.map((share) => svg("line.grid", { x1: `${share * 100}%`, x2: `${share * 100}%`, y2: "100%" }));
    const label = `Lane ${name}: ${count(own.length, "step")}`;
    return [h("div.lane", name), svg("svg", { height: rows * rowPx, role: "group", "aria-label": label }, grid, draw(own, rows, rowPx))];
  });
  const axis = h("div.axis", TICKS.map((share) => h("span", share ? brief(share * span) : "0")));
  return h("div.card", h("div.timeline", lanes, h("div"), axis), legend(run));
}

function legend(run) {
  const keys = Object.keys(run.tally).filter((status) => !["pending", "blocked"].includes(status));
  return h("p.legend", keys.map((status) => h(`span.${tone(status)}`, status)), h("span.critical", "critical path"));
}

/** Give each bar the first row that is free, and return how many rows that takes. */
function stack(bars) {
  const freeAt = [];
  for (const bar of bars) {
    const row = freeAt.findIndex((at) => at <= bar.start + 0.002); // Times are rounded.
    bar.row = row < 0 ? freeAt.length : row;
    freeAt[bar.row] = bar.end;
  }
  return freeAt.length;
}

// The table of steps has the same links, for the keyboard.
const links = (bars, _, rowPx) =>
  bars.map(({ step, row, left, width, start, end, classes }) => {
    const box = { x: `${Math.min(left, 99.7)}%`, y: row * rowPx + rowPx * 0.08, width: `${Math.max(width, 0.3)}%`, height: rowPx * 0.84 };
    return svg(
      `a.bar.${classes}`,
      { href: here({ step: step.id }), tabindex: -1 },
      svg("title", `${step.id}: ${step.status}, ${brief(end - start)}`),
      svg("rect", box, { rx: 3 }),
      rowPx > 16 && width > 3 && svg("svg", box, svg("text", { x: 6, y: "50%" }, step.id)),
    );
  });

function shapes(bars, rows) {
  const piece = ({ left, row, width }) => {
    const length = Math.max(width, 0.1).toFixed(3);
    return `M${left.toFixed(3)} ${row + 0.1}h${length}v.8h-${length}z`;
  };
  // The few that stand out are drawn last.
  const kinds = [...Map.groupBy(bars, (bar) => bar.classes)].sort((a, b) => b[1].length - a[1].length);
  const paths = kinds.map(([classes, own]) => svg(`path.${classes}`, { d: own.map(piece).join("") }));
  return svg("svg", { viewBox: `0 0 100 ${rows}`, preserveAspectRatio: "none" }, paths);
}
