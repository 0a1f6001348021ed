"""The status report and the measurements in Prometheus's text format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from atenea.report import walk
from atenea_wire.messages import Node, Report

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_Sample = tuple[Mapping[str, str], float | None]

_OF_NODES: dict[str, tuple[str, Callable[[Node], float | None]]] = {
    "up": ("1 while it is ready or running", lambda n: n.state in ("ready", "running")),
    "well": ("0 while status shows it as a problem", lambda n: n.well),
    "restarts_total": ("Restarts since the core started", lambda n: n.restarts),
    "uptime_seconds": ("Since its process or run started", lambda n: n.uptime_s),
    "memory_bytes": ("Resident memory of its whole process tree", lambda n: n.memory_bytes),
    "cpu_percent": ("Of one CPU, since the reading before", lambda n: n.cpu_percent),
    "log_lost_bytes_total": ("Output that was not logged", lambda n: n.log_lost_bytes),
    "calls_total": ("MCP calls", lambda n: n.details.get("calls")),
    "call_errors_total": (
        "MCP calls that failed or were refused",
        lambda n: n.details.get("errors"),
    ),
    "calls_in_flight": ("Calls that wait for an answer", lambda n: n.details.get("in_flight")),
}


def expose(report: Report, measured: Iterable[Mapping[str, Any]]) -> str:
    """`measured` are the rows of `atenea metrics`."""
    nodes = [({"path": node.path, "kind": node.kind}, node) for node in walk(report.tree)]
    lights = [({"light": each}, each == report.light) for each in ("green", "amber", "red")]
    states = [(labels | {"state": node.state}, 1) for labels, node in nodes]
    families = [
        _family("info", "The version that runs", [({"version": report.version}, 1)]),
        _family("light", "1 for the light that status shows", lights),
        _family("uptime_seconds", "Since the core started", [({}, report.uptime_s)]),
        _family("unread_incidents", "Faults of Atenea's own", [({}, report.unread_incidents)]),
        _family("node_state", "1, with the state as a label", states),
    ]
    for name, (about, value) in _OF_NODES.items():
        families.append(_family(f"node_{name}", about, [(at, value(n)) for at, n in nodes]))
    keys, rows = ("capability", "implementation", "repository"), list(measured)
    for figure in ("attempts", "failures"):
        totals: Counter[tuple[str, ...]] = Counter()
        for row in rows:  # One for each version of the tool
            totals[tuple(row[key] for key in keys)] += row[figure]
        samples = [(dict(zip(keys, key, strict=True)), total) for key, total in totals.items()]
        families.append(_family(f"provider_{figure}_total", f"Measured {figure}", samples))
    return "".join(families)


def _family(name: str, about: str, samples: Iterable[_Sample]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = [f"# HELP atenea_{name} {about}\n# TYPE atenea_{name} {kind}\n"]
    for labels, value in samples:
        if value is not None:
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
            lines.append(f"atenea_{name}{pairs and f'{{{pairs}}}'} {value + 0}\n")
    return "".join(lines)
