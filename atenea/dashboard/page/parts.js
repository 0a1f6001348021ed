// What the pages are made of.

import { h, svg } from "./dom.js";
import { firstLine, number, when } from "./format.js";

const TONES = {
  good: "ready ok alive green approved accepted connected reloaded",
  busy: "running starting open in_progress",
  warn: "restarting stopping amber degraded incomplete interrupted waiting orphaned unjudged unlaunched refused aborted unread",
  bad: "down failed red rejected",
};
const RUN_ID = /^[0-9a-z]{11}$/; // An agent outside any run has a longer name.
const TONE_OF = new Map(Object.entries(TONES).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone])));

export const tone = (state) => TONE_OF.get(state) ?? "idle";
export const badge = (state, shade = tone(state)) => h(`span.badge.${shade}`, state.replaceAll("_", " "));
export const nodeBadge = (node) => badge(node.state, node.well || node.state === "down" ? tone(node.state) : "warn");
export const dim = (...parts) => h("span.dim", parts);
export const link = (href, ...parts) => h("a", { href }, parts);
export const time = (stamp) => h("time", { datetime: stamp, title: stamp }, when(stamp));
export const escaped = (path) => path.split("/").map(encodeURIComponent).join("/");

/** `path` with these parameters, less the empty ones. */
export function address(path, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

/** This page's address, with some parameters changed. */
export const here = (changes) =>
  address(location.pathname, { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });

/** Runs, steps and chats leave the tree when they end, and their own pages stay. */
export function nodeLink(path, text = path) {
  const [group, name, step] = path.split("/");
  if (group === "workflows" && RUN_ID.test(name)) return link(address(`/workflows/${name}`, { step }), text);
  return link(group === "chats" && name ? `/sessions/${escaped(name)}` : `/tree/${escaped(path)}`, text);
}

export const heading = (title, ...rest) => h("div.heading", h("h1", title), rest);
export const section = (title, ...parts) => h("section", h("h2", title), parts);
export const command = (text) => h("code.command", text);
export const empty = (text, typed) => h("p.empty", text, typed && [" ", command(typed)]);
export const problem = (text) => h("p.problem", text);

/** What `draw` makes of an answer, or why there is none. */
export const shown = (answer, draw) => (answer.error ? problem(answer.error) : draw(answer.data, answer));

export const facts = (pairs) =>
  h("dl.facts", Object.entries(pairs).map(([label, value]) => (value || value === 0) && h("div", h("dt", label), h("dd", value))));

/** A heading may end in classes: ".n" for numbers, ".wide" for prose, ".name" to wrap on a phone, ".extra" to hide there. */
export function table(columns, rows, otherwise) {
  if (!rows.length) return otherwise;
  const specs = Object.entries(columns).map(([key, cell]) => {
    const [label] = key.split(".");
    return { label, classes: key.slice(label.length), cell };
  });
  const head = h("tr", specs.map(({ label, classes }) => h(`th${classes}`, { scope: "col" }, label)));
  const body = rows.map((row) => h("tr", specs.map(({ classes, cell }) => h(`td${classes}`, cell(row)))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

export function pager(next, key = "cursor") {
  const paged = new URLSearchParams(location.search).has(key);
  return h("p.pager", paged && link(here({ [key]: "" }), "← First page"), next && link(here({ [key]: next }), "Next page →"));
}

export const filter = (label, value) =>
  h("input.filter", { type: "search", name: "q", value, placeholder: `${label}  ( / )`, "aria-label": label, autocomplete: "off" });

export const tallyText = (tally) => Object.entries(tally).map(([state, total]) => `${number(total)} ${state}`).join(", ");

export function tallyBar(tally) {
  const total = Object.values(tally).reduce((sum, value) => sum + value, 0);
  let left = 0;
  const pieces = Object.entries(tally).map(([state, value]) => {
    left += value;
    return svg(`rect.${tone(state)}`, { x: `${((left - value) / total) * 100}%`, width: `${(value / total) * 100}%`, height: "100%" });
  });
  return svg("svg.tally", { "aria-hidden": "true" }, pieces);
}

export const eventTable = (events, otherwise, named = true) =>
  table(
    {
      Time: (event) => time(event.at),
      ...(named && { "Node.name": (event) => nodeLink(event.path) }),
      State: (event) => badge(event.state),
      [named ? "Why.wide.extra" : "Why.wide"]: (event) => firstLine(event.reason) || (event.pid && dim(`pid ${event.pid}`)),
    },
    events,
    otherwise,
  );

export const logTail = (answer) =>
  shown(answer, (lines) =>
    lines.length
      ? h("div.log", { tabindex: 0, role: "group", "aria-label": "Output" }, h("pre", lines.map(({ at, line }) => h("div", time(at), line))))
      : empty("It has printed nothing."),
  );

/** What is wrong with a node, its last output, and what to type. */
export function trouble(node) {
  const [cause, ...output] = (node.reason ?? node.note ?? "").split("\n");
  const hints = (node.hint ?? "").split(/; (?=atenea )/).filter(Boolean);
  return h(
    `article.trouble.${node.well ? "idle" : node.state === "down" ? "bad" : "warn"}`,
    h("h3", nodeLink(node.path), nodeBadge(node)),
    h("p", cause, node.retry_in_s !== null && dim(` · next try in ${Math.ceil(node.retry_in_s)}s`)),
    output.length > 0 && h("pre", output.slice(-3).join("\n")),
    h("p.commands", hints.map((hint) => (hint.startsWith("atenea ") ? command(hint) : dim(hint)))),
  );
}
