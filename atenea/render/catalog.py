"""The catalog and the measurements, as data and as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from atenea.catalog.fields import Field
from atenea.catalog.model import Capability, Implementation
from atenea.funnel.evidence import Evidence
from atenea.render.text import amount, brief, columns, harmless
from atenea.settings.load import Settings
from atenea.settings.show import plain
from atenea_supervision.logs import timestamp


def _chosen(settings: Settings, only: str | None) -> list[Capability]:
    catalog = settings.catalog
    return [catalog.capability(only)] if only else list(catalog.capabilities.values())


def catalog_data(settings: Settings, only: str | None) -> dict[str, Any]:
    capabilities = []
    for capability in _chosen(settings, only):
        implementations = [
            plain(each) | {"runner": settings.served_by.get(each.id)}
            for each in settings.catalog.implementing(capability.id)
        ]
        capabilities.append(plain(capability) | {"implementations": implementations})
    return {"capabilities": capabilities}


def draw_catalog(settings: Settings, only: str | None) -> str:
    """With `only`, each field has a line."""
    text = ""
    for capability in _chosen(settings, only):
        effects = ", ".join(capability.effects) or "read"
        lines = [" ".join(filter(None, (capability.summary, only and capability.semantics)))]
        for title, fields in (("input", capability.input), ("output", capability.output)):
            if only:
                lines += [title, *columns(list(_fields(fields, "  "))).splitlines()]
            elif fields:
                lines.append(f"{title}: {', '.join(f.name + '*' * f.required for f in fields)}")
        rows = [_implementation(settings, i) for i in settings.catalog.implementing(capability.id)]
        lines += columns(rows).splitlines() or ["no implementation"]
        text += "\n  ".join([f"{capability.id} {capability.version}  ({effects})", *lines]) + "\n\n"
    if not text:
        return (
            'the catalog is empty; extends = "builtin" in the settings brings in the shipped one\n'
        )
    hint = "* is required. `atenea catalog CAPABILITY` describes each field.\n"
    return harmless(text.removesuffix("\n") if only else text + hint)


def _fields(fields: Sequence[Field], indent: str) -> Iterator[tuple[str, str, str, str]]:
    for field in fields:
        about = " ".join(filter(None, (field.summary, " | ".join(field.enum))))
        yield indent + field.name, field.type, "required" * field.required, about
        yield from _fields(field.field, indent + "  ")


def _implementation(settings: Settings, each: Implementation) -> tuple[str, ...]:
    runner = settings.served_by.get(each.id)
    limits = [f"{key}={value}" for key, value in plain(each.constraints).items() if value]
    version = each.cost.tool_version and f" at version {each.cost.tool_version}"
    return (
        f"→ {each.id}",
        f"provider {each.provider}",
        f"runner {runner}" if runner else "no runner",
        f"scope {each.scope_guarantee or 'undeclared'}",
        f"{brief(each.cost.estimated_duration)}, {each.cost.estimated_tokens:,} tokens{version}",
        " ".join(filter(None, (each.tool, *limits))),
    )


def metrics_data(
    settings: Settings, evidence: Evidence, wanted: tuple[str, str, str]
) -> dict[str, Any]:
    """`wanted` is a capability, a root and an implementation, each "" for any."""
    names = {each.root: each.id for each in settings.repositories.values()}
    rows = []
    for key, variants in sorted(evidence.tallies.items()):
        if all(asked in ("", actual) for asked, actual in zip(wanted, key, strict=True)):
            for version in dict.fromkeys(t.tool_version for t in variants.values()):
                tallies = [t for t in variants.values() if t.tool_version == version]
                attempts = sum(t.attempts for t in tallies)
                ok = sum(t.ok_attempts for t in tallies)
                duration_us = sum(t.ok_duration_us_sum for t in tallies)
                row = {
                    "capability": key[0],
                    "implementation": key[2],
                    "repository": names.get(key[1], key[1]),
                    "root": key[1],
                    "tool_version": version,
                    "attempts": attempts,
                    "failures": attempts - ok,
                    "mean_ms": round(duration_us / ok / 1000, 3) if ok else None,
                    "max_ms": max(t.duration_us_max for t in tallies) / 1000,
                    "mean_tokens": sum(t.ok_tokens_sum for t in tallies) / ok if ok else None,
                    "peak_rss_bytes": max(t.peak_rss_max or 0 for t in tallies) or None,
                    "quality": sum(t.accepted for t in tallies) / attempts,
                    "out_of_scope": sum(t.out_of_scope for t in tallies),
                    "last_seen": timestamp(max(t.last_seen for t in tallies)),
                }
                rows.append(row)
    metrics = settings.file.metrics
    return {"enabled": metrics.enabled, "base": metrics.base, "rows": rows}


def draw_metrics(data: dict[str, Any]) -> str:
    if not data["enabled"]:
        return "measuring is off; enabled = true under [metrics] turns it on\n"
    if not data["rows"]:
        return "nothing measured yet\n"
    headings = "CAPABILITY IMPLEMENTATION REPOSITORY ATTEMPTS FAILED MEAN MAX TOKENS MEMORY"
    headings += " QUALITY VERSION"
    table = [
        (
            *(row[key] for key in ("capability", "implementation", "repository")),
            f"{row['attempts']:,}",
            f"{row['failures']:,}",
            "-" if row["mean_ms"] is None else brief(row["mean_ms"] / 1000),
            brief(row["max_ms"] / 1000),
            "-" if row["mean_tokens"] is None else f"{row['mean_tokens']:,.0f}",
            amount(row["peak_rss_bytes"]) if row["peak_rss_bytes"] else "-",
            f"{row['quality']:.0%}",
            row["tool_version"],
        )
        for row in data["rows"]
    ]
    return harmless(columns([headings.split(), *table]))
