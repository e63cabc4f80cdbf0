"""A report as text, Markdown and JSON. Each takes a report that is already redacted."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from envdoc.diagnose.report import Report
from envdoc.fingerprint.saved import pack, saved_text
from envdoc.render.escape import markdown_block, markdown_fold, markdown_text, printable
from envdoc.render.findings import findings_markdown, findings_text
from envdoc.render.report_focus import without_idle_interfaces
from envdoc.render.report_sections import (
    Rows,
    details,
    freeze,
    package_lists,
    summary,
)
from envdoc.render.run import run_overview

COMMENT_LIMIT = 65_536  # GitHub's, in characters

_ROOM_FOR_WORDS = 4000
_WIDEST_LABEL = 32


class NotebookReport(str):
    """Markdown that a notebook shows as its source, since rendered text cannot be pasted back."""

    def _repr_markdown_(self) -> str:
        return markdown_block(self, "markdown")

    def __repr__(self) -> str:
        return str(self)


def renderers(report: Report, featured: Sequence[str] = ()) -> dict[str, Callable[[], str]]:
    """`featured` are the packages that head the summary."""
    return {
        "text": partial(report_text, report, featured),
        "markdown": partial(report_markdown, report, featured),
        "json": partial(report_json, report),
    }


def report_text(report: Report, featured: Sequence[str] = ()) -> str:
    """The summary and findings come last, where they are still on screen when the rest is not."""
    fingerprint = without_idle_interfaces(report.fingerprint)
    sections = package_lists(fingerprint) | details(fingerprint)
    blocks = {heading: _aligned(rows) for heading, rows in sections.items()}
    blocks["Log"] = printable(report.log_excerpt or "")
    blocks["Summary"] = _aligned(summary(fingerprint, featured))
    parts = [f"\x1b[1m{heading}\x1b[0m\n{text}" for heading, text in blocks.items() if text]
    overview = [run_overview(report.run)] if report.run else []
    return "\n\n".join([*overview, *parts, findings_text(report.findings)])


def report_markdown(report: Report, featured: Sequence[str] = ()) -> str:
    """Everything in it can be read before posting, and its last block reads back."""
    fingerprint = without_idle_interfaces(report.fingerprint)
    parts = ["### envdoc report"]
    others: dict[str, object] = {"findings": report.findings}
    if report.run:
        parts.append(markdown_block(run_overview(report.run)))
        run: dict[str, object] = {
            "returncode": report.run.returncode,
            "seconds": report.run.seconds,
        }
        others["run"] = run | ({"stall": report.run.stall.brief()} if report.run.stall else {})
    if rows := summary(fingerprint, featured):
        parts.append("\n".join(f"- **{label}:** {markdown_text(value)}" for label, value in rows))
    parts.append(findings_markdown(report.findings))
    if report.log_excerpt:
        parts.append(_folded("Log", report.log_excerpt))
    opening = "\n\n".join(parts)

    tables = "\n\n".join(f"{name}\n{_aligned(rows)}" for name, rows in details(fingerprint).items())
    listing = freeze(fingerprint)
    packages = [_folded(f"Packages ({len(fingerprint.packages)})", listing)] if listing else []
    readable = [_folded("Details", tables), *packages] if tables else packages

    def fitting(data: str, title: str, choices: list[list[str]]) -> str:
        texts = ("\n\n".join([opening, *folds, _folded(title, data, "json")]) for folds in choices)
        return next((text for text in texts if _fits(text)), "")

    # The other folds only repeat the data, so they are the first to go when room is short.
    title = "Full data, which envdoc reads back"
    if text := fitting(saved_text(fingerprint, others), title, [readable, packages, []]):
        return text
    if report.run and report.run.stall:
        others["run"] = run | {"stall": pack(msgspec.to_builtins(report.run.stall))}
    packed = saved_text(fingerprint, others, packed=True)
    title += " (package lists compressed to fit)"
    shortest = f"{opening}\n\n{_folded(title, packed, 'json')}"
    return fitting(packed, title, [readable, packages]) or shortest


def _fits(text: str) -> bool:
    """A browser sends two characters for each line's end, and the author has words to add."""
    return len(text) + text.count("\n") < COMMENT_LIMIT - _ROOM_FOR_WORDS


def report_json(report: Report) -> str:
    # Not msgspec's encoder: this one escapes whatever a terminal could act on.
    return json.dumps(msgspec.to_builtins(report), indent=2)


def _folded(title: str, text: str, language: str = "text") -> str:
    return markdown_fold(title, markdown_block(text, language))


def _aligned(rows: Rows) -> str:
    width = min(max((len(label) for label, _ in rows), default=0), _WIDEST_LABEL)
    lines = (
        f"  {label:<{width}}  {' '.join(value.splitlines())}".rstrip() for label, value in rows
    )
    return printable("\n".join(lines))
