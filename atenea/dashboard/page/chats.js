// MCP clients, and their calls.

import { h } from "./dom.js";
import { millis, number } from "./format.js";
import { address, badge, dim, empty, facts, heading, link, pager, problem, section, shown, table, time } from "./parts.js";

const CALLS_SHOWN = 30;
const presence = (row) => badge(row.connected ? "connected" : "left");
const chatLink = (id) => link(`/sessions/${encodeURIComponent(id)}`, id);
const errors = (row) => (row.errors ? h("strong.alarm", number(row.errors)) : "0");

export const chats = {
  calm: true,
  asks: ({ query }) => ({
    sessions: address("sessions", { cursor: query.cursor }),
    tools: address("tools", { cursor: query.tools }),
    calls: "calls",
  }),
  draw: ({ sessions, tools, calls }) => [
    heading("Chats", dim("Figures are of the latest 10,000 calls.")),
    shown(sessions, chatTable),
    pager(sessions.next_cursor),
    section("Latency and errors by tool", shown(tools, toolTable), pager(tools.next_cursor, "tools")),
    section("Latest calls", shown(calls, callTable)),
  ],
};

export const chat = {
  calm: true,
  asks: ({ name }) => ({ session: `sessions/${name}` }),
  draw({ session: { data, error } }) {
    if (error) return [heading("Chats"), problem(error)];
    return [
      heading([link("/sessions", "Chats"), dim(" / "), data.id], presence(data)),
      facts({
        Client: data.client,
        Transport: data.transport,
        Protocol: data.protocol,
        Profile: data.profile,
        Holds: data.grant?.join(", "),
        Calls: number(data.calls),
        Errors: number(data.errors),
        "In flight": data.in_flight,
        Project: data.project,
      }),
      section("Latency and errors by tool", toolTable(data.tools ?? [])),
      section("Latest calls", callTable(data.recent ?? [])),
    ];
  },
};

const chatTable = (rows) =>
  table(
    {
      Chat: (row) => chatLink(row.id),
      State: presence,
      "Client.wide.extra": (row) => row.client,
      "Holds.extra": (row) => row.grant?.join(", "),
      "Calls.n": (row) => number(row.calls),
      "Errors.n": errors,
      "Last call.extra": (row) => row.last_at && time(row.last_at),
    },
    rows,
    empty("No client has connected. Launch one through Atenea with", "atenea wrap claude"),
  );

const toolTable = (rows) =>
  table(
    {
      "Tool.name": (row) => h("code", row.tool),
      "Calls.n": (row) => number(row.calls),
      "Errors.n": errors,
      "Median.n": (row) => millis(row.p50_ms),
      "95th.n.extra": (row) => millis(row.p95_ms),
      "Slowest.n.extra": (row) => millis(row.max_ms),
      "Last error.wide.extra": (row) => row.last_error,
    },
    rows,
    empty("No tool has been called. To see what clients are offered, open the catalog."),
  );

const callTable = (rows) =>
  table(
    {
      Time: (row) => time(row.at),
      "Chat.extra": (row) => chatLink(row.chat),
      "Tool.name": (row) => h("code", row.tool),
      Verdict: (row) => badge(row.verdict),
      "Took.n": (row) => millis(row.duration_ms),
      "Why.wide.extra": (row) => row.failure ?? row.error_code,
    },
    rows.slice(0, CALLS_SHOWN),
    empty("Calls appear here as they end."),
  );
