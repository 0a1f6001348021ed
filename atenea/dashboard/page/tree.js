// The supervision tree from any node down, with that node's history and output.

import { h } from "./dom.js";
import { amount, brief, firstLine, lastName, number, percent } from "./format.js";
import {
  address, command, dim, empty, eventTable, facts, filter, heading, link, logTail, nodeBadge, nodeLink, pager, problem, section, table, trouble,
} from "./parts.js";

const ROOT = "atenea";
const WITH_OUTPUT = /^(processes|mcp)\//;
const DEPTH_MAX = 4;

export const tree = {
  asks: ({ name, query }) => ({
    found: address(`tree/${name}`, { q: query.q, cursor: query.cursor }),
    log: WITH_OUTPUT.test(name) && `logs/${name}`,
  }),
  draw({ found, log }, { query }) {
    if (found.error) return [heading("Tree"), problem(found.error), h("p", link("/tree", "See the whole tree"))];
    const { node, rows, events } = found.data;
    const isRoot = node.path === ROOT;
    const branches = node.children > 0 || node.kind === "supervisor";
    return [
      heading(isRoot ? "Tree" : crumbs(node.path), !isRoot && nodeBadge(node), branches && filter("Filter by name or state", query.q)),
      h("div", (!node.well || node.hint) && trouble(node)),
      h("div", !branches && figures(node)),
      h("div", branches && [nodeTable(rows, node, query.q), pager(found.next_cursor)]),
      log && section(["Output", command(`atenea logs ${node.path} -f`)], logTail(log)),
      !isRoot && section("State history", eventTable(events, empty("It has not changed lately."), branches)),
    ];
  },
};

function crumbs(path) {
  const names = path.split("/");
  const above = names.slice(0, -1).map((name, index) => [nodeLink(names.slice(0, index + 1).join("/"), name), dim(" / ")]);
  return [above, names.at(-1)];
}

function figures(node) {
  const details = Object.entries(node.details).filter(([, value]) => value !== null && typeof value !== "object");
  return facts({
    Memory: amount(node.memory_bytes),
    CPU: percent(node.cpu_percent),
    Up: brief(node.uptime_s),
    Restarts: node.restarts,
    Pid: node.pid,
    Lifecycle: node.lifecycle,
    Port: ports(node),
    "Idles out in": brief(node.idle_in_s),
    "Output lost": node.log_lost_bytes > 0 && amount(node.log_lost_bytes),
    ...Object.fromEntries(details.map(([key, value]) => [key[0].toUpperCase() + key.slice(1).replaceAll("_", " "), String(value)])),
    Note: node.note,
  });
}

const ports = (node) => [node.listen, node.port].filter(Boolean).join(" → ");

function nodeTable(rows, top, filtered) {
  const name = (row) =>
    h(
      `span.branch.depth-${Math.min(row.depth, DEPTH_MAX)}${row.kind === "supervisor" ? ".group" : ""}`,
      nodeLink(row.path, filtered ? row.path : lastName(row.path)),
    );
  const note = (row) =>
    row.more
      ? link(`/tree/${row.path}`, `showing ${row.children - row.more} of ${number(row.children)}; see all →`)
      : row.well ? dim([row.note, firstLine(row.reason)].filter(Boolean).join(", ")) : firstLine(row.reason);
  const advice = { processes: "Declare one with [[process]] in the settings, or translate a Procfile:", mcp: "Declare one with [[mcp_server]] in the settings, or translate a client's:" }[top.path];
  return table(
    {
      "Node.name": name,
      State: nodeBadge,
      "Pid.n.extra": (row) => row.pid,
      "Up.n.extra": (row) => brief(row.uptime_s),
      "Restarts.n.extra": (row) => (row.restarts || row.lifecycle ? row.restarts : ""),
      "Memory.n": (row) => amount(row.memory_bytes),
      "CPU.n": (row) => percent(row.cpu_percent),
      "Port.n.extra": ports,
      "Note.wide.extra": note,
    },
    rows,
    filtered ? empty("No node matches.") : advice ? empty(`There are none. ${advice}`, "atenea config import FILE") : empty("Nothing runs here now."),
  );
}
