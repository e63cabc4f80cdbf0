"""A network check as text, Markdown and JSON. Each takes values that are already redacted."""

import json
import statistics
from collections.abc import Callable, Sequence

import msgspec

from envdoc.diagnose.finding import Finding
from envdoc.netcheck.model import Netcheck, format_rate
from envdoc.render.escape import markdown_block, markdown_text, printable
from envdoc.render.findings import findings_markdown, findings_text
from envdoc.units import format_size, plural, rank_list

_BACKENDS = {"gloo": "Gloo, on the CPU", "ccl": "oneCCL"}


def renderers(check: Netcheck, findings: Sequence[Finding]) -> dict[str, Callable[[], str]]:
    def text() -> str:
        parts = printable(_headline(check)), _bandwidths(check), findings_text(findings)
        return "\n\n".join(filter(None, parts))

    def markdown() -> str:
        table = (bandwidths := _bandwidths(check)) and markdown_block(bandwidths)
        parts = "### envdoc netcheck", markdown_text(_headline(check)), table
        return "\n\n".join([*filter(None, parts), findings_markdown(findings)])

    def as_json() -> str:
        document = {"schema": 1, "findings": findings, **msgspec.structs.asdict(check)}
        return json.dumps(msgspec.to_builtins(document), indent=2)

    return {"text": text, "markdown": markdown, "json": as_json}


def _headline(check: Netcheck) -> str:
    if not check.backend:
        return f"None of {plural(check.world_size, 'rank')} could be tested."
    came, hosts = len(check.ranks), len({rank.host for rank in check.ranks})
    of_all = f"{came} of " if came < check.world_size else ""
    torch = statistics.mode(rank.torch for rank in check.ranks if rank.torch)
    backend = _BACKENDS.get(check.backend, check.backend.upper())
    ranks = f"{of_all}{plural(check.world_size, 'rank')} on {plural(hosts, 'host')}"
    return f"{ranks}, with torch {torch} and {backend}."


def _bandwidths(check: Netcheck) -> str:
    lines = []
    if (overall := check.overall) and len(overall.ranks) == 1:
        lines.append(f"Only {rank_list(overall.ranks)} passed, by itself, so no link was measured.")
    elif overall:
        lines += [
            f"All-reduce on {rank_list(overall.ranks)}",
            _row("size", "time", "bus bandwidth"),
        ]
        lines += [
            _row(format_size(x.size), f"{x.seconds * 1e3:.2f} ms", format_rate(x.bandwidth))
            for x in overall.timings
        ]
    hosts = {rank.rank: rank.host for rank in check.ranks}
    pairs = {
        run.ranks: run.bandwidth
        for each in check.rounds
        for run in each
        if len({hosts[rank] for rank in run.ranks}) == 2 and not run.failure and not run.variables
    }
    if len(pairs) > 1:
        slowest = min(pairs, key=pairs.__getitem__)
        median = format_rate(statistics.median(pairs.values()))
        worst = f"{format_rate(pairs[slowest])} ({rank_list(slowest)})"
        lines.append(f"{len(pairs)} pairs of hosts: median {median}, slowest {worst}")
    return "\n".join(lines)


def _row(size: str, time: str, bandwidth: str) -> str:
    return f"{size:>9}{time:>13}{bandwidth:>16}"
