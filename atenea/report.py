"""The status report's rules, which hold with a service and without one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from atenea import names
from atenea.settings.load import Settings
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
    group = Node("processes", "supervisor", "stopped", children=processes)
    return Node(names.ROOT, "supervisor", "stopped", children=[group])


def named(tree: Node, settings: Settings | None) -> list[Named]:
    families = family_by_path(settings) if settings else {}
    return [Named(node.path, node.kind, families.get(node.path)) for node in walk(tree)]


def family_by_path(settings: Settings) -> dict[str, str]:
    return {f"processes/{c}": name for name, copies in settings.families.items() for c in copies}
