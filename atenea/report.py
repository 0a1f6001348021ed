"""The status report's rules, which hold with a service and without one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from atenea import names
from atenea.gateway.grants import ungranted
from atenea.settings.load import Settings
from atenea.settings.mcp import McpServer
from atenea_wire.mcp.messages import Probed
from atenea_wire.messages import Named, Node, Report


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from walk(child)


def light(report: Report) -> str:
    if not report.running:
        return "red"
    troubled = report.settings_error or report.unread_incidents or report.reason
    return "amber" if troubled or not all(node.well for node in walk(report.tree)) else "green"


def unmet(report: Report) -> str | None:
    """Why `status --check` fails, if it does."""
    if not report.running:
        return report.reason
    nodes = walk(report.tree)
    late = [n.path for n in nodes if n.lifecycle == "persistent" and n.state != "ready"]
    more = f" and {len(late) - 5:,} more" if len(late) > 5 else ""
    return f"not ready: {', '.join(late[:5])}{more}" if late else None


def narrow(tree: Node, paths: Sequence[str]) -> Node:
    """The one node that was asked for, or the tree pruned to the several."""
    if len(paths) == 1:
        return next(node for node in walk(tree) if node.path == paths[0])
    wanted = set(paths)

    def prune(node: Node) -> Node | None:
        if node.path in wanted:
            return node
        kept = [child for child in map(prune, node.children) if child]
        return replace(node, children=kept) if kept else None

    return prune(tree) or tree


def declared_tree(settings: Settings | None) -> Node:
    """What would run, for when nothing does."""
    processes = [
        Node(
            f"processes/{block.id}",
            "process",
            "stopped",
            lifecycle=block.lifecycle,
            port=int(block.port) if block.port else None,
            listen=int(block.listen) if block.listen else None,
            note=block.lifecycle,
        )
        for block in (settings.processes.values() if settings else ())
    ]
    groups = [Node("processes", "supervisor", "stopped", children=processes)]
    if settings and settings.servers:
        groups.append(group := Node("mcp", "supervisor", "stopped"))
        for server in settings.servers.values():
            if server.raw:
                mode = server.policy.mode.value
                row = Node(f"mcp/{server.id}", "mcp", "stopped", lifecycle=mode, note=mode)
                group.children.append(row)
        complete_servers(group, settings, {})
    return Node(names.ROOT, "supervisor", "stopped", children=groups)


def complete_servers(group: Node, settings: Settings, probed: Mapping[str, Probed]) -> None:
    """Add to the `mcp` group what the settings say of its backends, and the other servers."""
    rows = {row.path: row for row in group.children}
    grant = settings.file.orchestrator.client_grant
    for id, server in settings.servers.items():
        if not server.raw:
            group.children.append(row := _pointer(server, probed.get(id)))
        elif (found := rows.get(f"mcp/{id}")) is None:
            continue
        elif short := ungranted(server, grant):
            row, found.hint = found, found.hint or short
            row.details = row.details | {"ungranted": short}
        else:
            row = found
        if server.dashboard:
            row.details = row.details | {"dashboard": server.dashboard}
            row.note = f"{row.note}, dashboard {server.dashboard}"


def _pointer(server: McpServer, probed: Probed | None) -> Node:
    """Its clients run it or reach it themselves, so its state is that of its last probe."""
    row = Node(f"mcp/{server.id}", "mcp_pointer", "stopped", note="not raw, and not yet probed")
    row.details = {"transport": server.transport, "where": server.where}
    if probed:
        row.state = "ready" if probed.reachable else "down"
        row.well, row.reason = probed.reachable, probed.reason
        row.note, row.hint = "not raw; as last probed", None if row.well else "atenea detect"
    return row


def named(tree: Node, settings: Settings | None) -> list[Named]:
    families = family_by_path(settings) if settings else {}
    return [Named(node.path, node.kind, families.get(node.path)) for node in walk(tree)]


def family_by_path(settings: Settings) -> dict[str, str]:
    return {f"processes/{c}": name for name, copies in settings.families.items() for c in copies}
