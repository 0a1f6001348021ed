// What is unwell, why, and what to type.

import { h } from "./dom.js";
import { brief, count, number } from "./format.js";
import { command, dim, empty, eventTable, heading, link, section, shown, tallyBar, tallyText, trouble } from "./parts.js";
import { runTable } from "./workflows.js";

const GROUPS = { processes: "Processes", mcp: "MCP servers", runners: "Runners", workflows: "Live runs", chats: "Chats" };
const PAGES = { workflows: "/workflows", chats: "/sessions" };
const ATTENTION_SHOWN = 8;
const RUNS_SHOWN = 5;
const EVENTS_SHOWN = 8;

export const overview = {
  asks: () => ({ status: "overview", runs: "workflows" }),
  draw: ({ status, runs }) =>
    shown(status, (data) => [
      heading("Overview", dim(`version ${data.version} · pid ${data.pid} · up ${brief(data.uptime_s)}`)),
      h("div.tiles", Object.entries(GROUPS).map(([path, title]) => tile(path, title, data.groups[path]))),
      section("Needs attention", attention(data)),
      section(["Latest runs", link("/workflows", "All runs")], shown(runs, (rows) => runTable(rows.slice(0, RUNS_SHOWN)))),
      section(["Latest events", link("/live", "All events")], eventTable(data.events.slice(0, EVENTS_SHOWN), empty("Nothing has happened yet."))),
    ]),
};

function tile(path, title, { states, unwell }) {
  const total = Object.values(states).reduce((sum, value) => sum + value, 0);
  return h(
    "a.tile",
    { href: PAGES[path] ?? `/tree/${path}` },
    h("span.label", title),
    h("span.figure", number(total), unwell > 0 && h("small", `${number(unwell)} unwell`)),
    tallyBar(states),
    dim(tallyText(states) || "none"),
  );
}

function attention(data) {
  const card = (shade, title, text, typed) => h(`article.trouble.${shade}`, h("h3", title), h("p.lines", text), h("p.commands", command(typed)));
  const cards = [
    data.reason && card("warn", "The service", data.reason, "atenea status"),
    data.settings_error && card("bad", "The settings were refused, and the last good ones stay in force", data.settings_error, "atenea config check"),
    data.unread_incidents && card("warn", link("/incidents", count(data.unread_incidents, "unread incident")), "Faults of Atenea's own.", "atenea incidents"),
    ...data.attention.slice(0, ATTENTION_SHOWN).map(trouble),
  ].filter(Boolean);
  const more = data.attention_total - Math.min(ATTENTION_SHOWN, data.attention.length);
  if (!cards.length) return empty("Nothing. All that should run is running.");
  return [h("div.troubles", cards), more > 0 && h("p.pager", link("/tree", `${number(more)} more in the tree →`))];
}
