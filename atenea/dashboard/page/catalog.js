// What clients are offered: capabilities, and the tools of raw servers.

import { h } from "./dom.js";
import { number } from "./format.js";
import { address, badge, dim, empty, filter, heading, nodeLink, pager, section, shown, table } from "./parts.js";

export const catalog = {
  calm: true,
  asks: ({ query }) => ({ found: address("catalog", { q: query.q, cursor: query.cursor }) }),
  draw({ found }, { query }) {
    const matches = (name) => name.toLowerCase().includes((query.q ?? "").trim().toLowerCase());
    const none = (text) => empty(query.q ? "None matches." : text);
    return [
      heading("Catalog", filter("Filter by name", query.q)),
      shown(found, ({ capabilities, tools }) => {
        const listed = capabilities.filter(({ id }) => matches(id)).sort((a, b) => isServed(b) - isServed(a));
        return [
          section("Capabilities", listed.length ? h("div.entries", listed.map(capability)) : none('There are none. extends = "builtin" in the settings brings in the shipped ones.')),
          section("Tools of MCP servers", toolTable(tools) ?? none('A server with expose = "raw" has its tools here once it has started.'), pager(found.next_cursor)),
        ];
      }),
    ];
  },
};

const isServed = (each) => each.implementations.some((implementation) => implementation.runner);

const capability = (each) =>
  h(
    "details",
    h("summary", h("code", each.id), badge(isServed(each) ? "served" : "no runner", isServed(each) ? "good" : "idle"), dim(each.summary)),
    h("p", each.semantics),
    h("p.dim", `Version ${each.version}. Causes ${each.effects?.join(", ") || "read"}.`),
    table(
      {
        Input: (field) => h("code", field.name),
        Type: (field) => field.type + (field.required ? ", required" : ""),
        "Meaning.wide": (field) => field.summary,
      },
      each.input ?? [],
    ),
    table(
      {
        Implementation: (row) => h("code", row.id),
        "Runner.wide": (row) => (row.runner ? nodeLink(`runners/${row.runner}`, row.runner) : dim("none attached")),
        "Estimated time.n": (row) => row.cost?.estimated_duration,
        "Estimated tokens.n.extra": (row) => number(row.cost?.estimated_tokens),
      },
      each.implementations,
    ),
  );

const toolTable = (tools) => table({ Tool: (tool) => nodeLink(tool.path, h("code", tool.name)), "Description.wide": (tool) => tool.description }, tools);
