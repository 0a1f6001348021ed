// A run's steps in columns, each to the right of all that it waits for.

import { h, svg } from "./dom.js";
import { count } from "./format.js";
import { here, tallyText, tone } from "./parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [148, 30, 52, 14];
const COLUMNS_MAX = 40; // In a deeper graph, a column holds several levels.
const ROWS_MAX = 12; // A fuller column folds its unremarkable steps into one box for each status.
const LABEL_MAX = 19;

export function graph(run, chosen) {
  const depths = depthsOf(run.steps);
  const deepest = run.steps.reduce((most, step) => Math.max(most, depths.get(step.id)), 0);
  const levelsEach = Math.ceil((deepest + 1) / COLUMNS_MAX);
  const byColumn = Map.groupBy(run.steps, (step) => Math.floor(depths.get(step.id) / levelsEach));
  const critical = new Set(run.critical_path);
  const stands = (step) => step.id === chosen || ["bad", "warn", "busy"].includes(tone(step.status)) || (levelsEach === 1 && critical.has(step.id));
  const boxOf = new Map();
  const boxes = [];
  let rows = 0;
  for (let column = 0; column < byColumn.size; column++) {
    const own = fold(byColumn.get(column), stands, levelsEach > 1 ? 1 : ROWS_MAX).map((steps) => ({ steps, column, from: sources(steps, boxOf) }));
    for (const box of own) box.pull = [...box.from].reduce((sum, other) => sum + other.row, 0) / (box.from.size || 1);
    own.sort((a, b) => a.pull - b.pull);
    own.forEach((box, row) => {
      Object.assign(box, { row, x: column * (WIDTH + GAP_X) + 2, y: row * (HEIGHT + GAP_Y) + 2 });
      box.critical = box.steps.some((step) => critical.has(step.id));
      for (const step of box.steps) boxOf.set(step.id, box);
    });
    boxes.push(...own);
    rows = Math.max(rows, own.length);
  }
  const next = new Set(run.critical_path.slice(1).map((id, index) => key(boxOf.get(run.critical_path[index]), boxOf.get(id))));
  const edges = boxes.flatMap((box) => [...box.from].map((from) => edge(from, box, next.has(key(from, box)))));
  const size = { width: byColumn.size * (WIDTH + GAP_X) - GAP_X + 4, height: rows * (HEIGHT + GAP_Y) };
  const picture = svg("svg.graph", size, { role: "group", "aria-label": `Graph: ${tallyText(run.tally)}` }, edges, boxes.map((box) => draw(box, chosen)));
  return h("div.card.scroll", { tabindex: 0 }, picture);
}

const key = (from, to) => `${from.x} ${from.y} ${to.x} ${to.y}`;

/** With no recursion, since a chain may be 100,000 steps long. */
function depthsOf(steps) {
  const depths = new Map(steps.map((step) => [step.id, 0]));
  const unmet = new Map(steps.map((step) => [step.id, step.waits?.length ?? 0]));
  const followers = Map.groupBy(steps.flatMap((step) => (step.waits ?? []).map((id) => [id, step.id])), ([id]) => id);
  const settled = steps.filter((step) => !step.waits).map((step) => step.id);
  for (const id of settled) {
    for (const [, follower] of followers.get(id) ?? []) {
      depths.set(follower, Math.max(depths.get(follower), depths.get(id) + 1));
      unmet.set(follower, unmet.get(follower) - 1);
      if (!unmet.get(follower)) settled.push(follower);
    }
  }
  return depths;
}

function fold(steps, stands, room) {
  if (steps.length <= room) return steps.map((step) => [step]);
  const apart = new Set(steps.filter(stands).slice(0, ROWS_MAX / 2));
  const rest = Map.groupBy(steps.filter((step) => !apart.has(step)), (step) => step.status);
  return [...[...apart].map((step) => [step]), ...rest.values()];
}

const sources = (steps, boxOf) => new Set(steps.flatMap((step) => step.waits ?? []).map((id) => boxOf.get(id)).filter(Boolean));

/** One that skips columns runs between their rows, so that it seems to touch no other box. */
function edge(from, to, critical) {
  const curve = (x, y, endY) => `C${x + GAP_X / 2} ${y} ${x + GAP_X / 2} ${endY} ${x + GAP_X} ${endY}`;
  const [x, y, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
  const gutter = from.y + HEIGHT + GAP_Y / 2;
  const way = to.column - from.column > 1 ? `${curve(x, y, gutter)}H${to.x - GAP_X}${curve(to.x - GAP_X, gutter, endY)}` : curve(x, y, endY);
  return svg(`path.edge${critical ? ".critical" : ""}`, { d: `M${x} ${y}${way}` });
}

function draw({ steps, x, y, critical }, chosen) {
  const [{ id, status }] = steps;
  const single = steps.length === 1;
  const label = single ? id : `${count(steps.length, "step")} ${status}`;
  return svg(
    `a.box.${tone(status)}${critical ? ".critical" : ""}${single && id === chosen ? ".chosen" : ""}`,
    { href: here(single ? { step: id } : { q: status, cursor: "" }), tabindex: -1 },
    svg("title", single ? `${id}: ${status}` : `${id} … ${steps.at(-1).id}`),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 6 }),
    svg("circle", { cx: x + 13, cy: y + HEIGHT / 2, r: 4 }),
    svg("text", { x: x + 24, y: y + HEIGHT / 2 }, label.length > LABEL_MAX ? `${label.slice(0, LABEL_MAX - 1)}…` : label),
  );
}
