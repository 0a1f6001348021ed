// Events, incidents and backups.

import { h } from "./dom.js";
import { amount, brief, number } from "./format.js";
import { address, badge, command, empty, eventTable, filter, heading, pager, section, shown, table, time } from "./parts.js";

export const live = {
  asks: ({ query }) => ({ changes: address("changes", { q: query.q, cursor: query.cursor }) }),
  draw: ({ changes }, { query }) => [
    heading("Events", filter("Filter by node", query.q)),
    shown(changes, (events) => eventTable(events, empty("No event matches."))),
    pager(changes.next_cursor),
  ],
};

export const incidents = {
  calm: true,
  asks: ({ query }) => ({ found: address("incidents", { cursor: query.cursor }), backups: "backups" }),
  draw: ({ found, backups }) => [
    heading("Incidents", found.data?.some((row) => row.unread) && command("atenea incidents clear")),
    shown(found, incidentTable),
    pager(found.next_cursor),
    section("Backups", shown(backups, backupTable)),
  ],
};

const incidentTable = (rows) =>
  table(
    {
      Time: (row) => time(row.at),
      State: (row) => badge(row.unread ? "unread" : "read"),
      "Kind.extra": (row) => h("code", row.op),
      "Detail.wide": (row) => (row.stack ? h("details", h("summary", row.detail), h("pre", row.stack)) : h("span.lines", row.detail)),
    },
    rows,
    empty("Atenea has had no fault of its own. The failures of your processes are on the overview."),
  );

const backupTable = (rows) =>
  table(
    {
      Name: (row) => h("code", row.name),
      "Age.n": (row) => brief(Math.max(0, row.age_s)),
      "Files.n": (row) => number(row.files),
      "Size.n": (row) => amount(row.size_bytes),
      "To restore it.wide.extra": (row) => command(`atenea backup restore ${row.name} TARGET`),
    },
    rows,
    empty("There is no backup yet. Take one with", "atenea backup now"),
  );
