"""A bisect's answer as rows, text and JSON. Each takes a result that is redacted."""

import re
import shlex
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from envdoc.bisect.axes import Candidate
from envdoc.bisect.result import Change, Culprit, Entry, Fix, Result, Side, Why, short, shown
from envdoc.failure.digest import clip
from envdoc.render.escape import markdown_block, printable
from envdoc.render.findings import findings_text
from envdoc.units import format_duration, format_size, plural, some

_MARGIN = 14
_MOST_SUSPECTS = 20
WORDS = {"pass": "pass", "fail": "FAIL", "other": "other failure", "untestable": "untestable"}
_LIVE = {
    "$HOME": '"$HOME"',
    "$PWD": '"$PWD"',
    "{scratch}": '"$(mktemp -d)"',
    "{uv}": '"$(command -v uv)"',
}
_COLOURS = {"found": 32, "inconclusive": 33, "no-change": 33}


class Row(NamedTuple):
    title: str
    text: str
    language: str | None = None  # set for what must be shown as it is


def bisect_text(result: Result) -> str:
    width = max(40, min(shutil.get_terminal_size((100, 24)).columns, 100)) - _MARGIN
    lines = [f"\x1b[1;{_COLOURS[result.status]}m{printable(result.summary)}\x1b[0m"]
    for section in sections(result):
        lines.append("")
        for title, rows in groupby(section, lambda row: row.title):
            for row in rows:
                text = printable(row.text)
                wrapped = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
                for line in text.splitlines() if row.language else wrapped:
                    colour = {"+": 32, "-": 31}.get(line[:1]) if row.language == "diff" else None
                    line = f"\x1b[{colour}m{line}\x1b[0m" if colour else line
                    lines.append(f"  \x1b[2m{printable(title):<{_MARGIN - 3}}\x1b[0m {line}")
                    title = ""
    return "\n".join([*lines, "", findings_text(result.findings)] if result.findings else lines)


def bisect_json(result: Result) -> str:
    document = msgspec.to_builtins(result)
    for culprit in document["culprits"]:
        for side in filter(None, (culprit["passing"], culprit["failing"])):
            side["rerun"] = shell_command(side["rerun"])
    for side in document["recipe"]["sides"] if document["recipe"] else ():
        side["commands"] = list(map(shell_command, side["commands"]))
    if fix := document["fix"]:
        fix["commands"] = list(map(shell_command, fix["commands"]))
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def candidates_output(candidates: list[Candidate]) -> dict[str, Callable[[], str]]:
    listing = "\n".join(printable(f"{c.label}{_about(c)}") for c in candidates)
    rows = [{"label": c.label, "date": c.date, "yanked": c.yanked} for c in candidates]
    document = msgspec.json.encode({"schema": 1, "candidates": rows})
    return {
        "text": lambda: listing,
        "markdown": lambda: markdown_block(listing),
        "json": lambda: msgspec.json.format(document).decode(),
    }


def entry_line(entry: Entry, word: str | None = None) -> str:
    took = f" ({format_duration(entry.seconds)})" if entry.seconds is not None else ""
    detail = detail_of(entry)
    return f"{entry.label}: {word or WORDS[entry.verdict]}{took}{' ' * bool(detail)}{detail}"


def shell_command(argv: Iterable[str]) -> str:
    """Quoted for a shell, which fills in `$HOME` and the other words of `_LIVE`."""

    def quoted(word: str) -> str:
        parts = filter(None, re.split(r"(\$HOME\b|^(?:\$PWD|\{uv\})(?=:/)|\{scratch\})", word))
        return "".join(_LIVE.get(part) or shlex.quote(part) for part in parts) or "''"

    return " ".join(map(quoted, argv))


def sections(result: Result, *, is_posted: bool = False) -> Iterator[list[Row]]:
    """What `is_posted` leaves out the files that only this machine has."""
    found = [list(_culprit(culprit)) for culprit in result.culprits]
    found += [list(_fix(result.fix))] if result.fix else []
    found += [list(_failure(result)), list(_context(result)), list(_record(result, is_posted))]
    return filter(None, found)


def _culprit(culprit: Culprit) -> Iterator[Row]:
    breaks = culprit.effect == "breaks"
    titles = ("last good", "first bad") if breaks else ("last bad", "first good")
    sides = (culprit.passing, culprit.failing)[:: 1 if breaks else -1]
    if culprit.kind in ("package", "conda", "python", "commit", "nightly"):
        for title, value, side in zip(titles, (culprit.before, culprit.after), sides, strict=True):
            name = "commit" if culprit.kind == "commit" else culprit.name
            yield Row(title, f"{name} {shown(culprit, value)}{_about(side)}")
    else:
        yield Row(culprit.kind, _change(culprit))
    if commits := culprit.commits:
        yield Row("commits", f"{short(commits.before)}..{short(commits.after)}")
        yield from [Row("compare", commits.link)] if commits.link else []
    if culprit.stopped_early:
        yield Row("passing run", f"was stopped early: {culprit.how_far}")
    if culprit.error:
        yield Row("fails with", culprit.error[:500], "text")
    if culprit.suspects:
        listed = _stretch(culprit.suspects)
        yield Row("suspects", f"{listed} could not be judged, so the change may be there")
    if culprit.why:
        yield from _why(culprit.why)


def _fix(fix: Fix) -> Iterator[Row]:
    yield Row("fix", "\n".join(map(shell_command, fix.commands)), "sh")
    yield Row("tried", fix.tried)


def _why(why: Why) -> Iterator[Row]:
    for clue in why.clues:
        yield Row("a guess" if why.guessed else "why", clue.summary)
        if clue.diff:
            yield Row("", clue.diff, "diff")
    if why.note:
        yield Row("proof" if why.proved else "" if why.clues else "why", why.note)
    elif not why.clues:
        yield Row("why", "Nothing in the two releases' Python files was seen to bear on it.")
    if why.requirements:
        yield Row("also", "; ".join(why.requirements))
    links = {"changelog": why.changelog, "compare": why.comparison}
    yield from (Row(title, link) for title, link in links.items() if link)
    if why.comparison and why.tags_guessed:
        yield Row("", "(drop each `v` if the project's tags have none)")


def _failure(result: Result) -> Iterator[Row]:
    if error := result.error:
        rank = "" if error.rank is None else f"rank {error.rank}: "
        shown = dict.fromkeys(filter(None, (*error.frames[-1:], error.cell)))
        frames = [f"in {f.function} ({f.site_path or f.path}:{f.line})" for f in shown]
        yield Row("error", "\n".join([rank + _brief(error.summary)[:500], *frames]), "text")
    if result.stacks:
        yield Row("stacks", "\n".join(result.stacks.splitlines()[:80]), "text")
    if result.suspects and not result.culprits:
        yield Row("suspects", _stretch(result.suspects))


def _context(result: Result) -> Iterator[Row]:
    if result.companions:
        yield Row("moved along", some(list(map(_change, result.companions)), 40, "; "))
    for conflict in result.overridden:
        yield Row("overridden", f"{conflict.package} requires {conflict.requirement}")
    for turn in result.boundaries:
        what = "passing stops" if turn.effect == "breaks" else "passes again"
        where = f"{turn.name} {turn.after}".lstrip()
        yield Row("also seen", f"{what} at {where}, after {turn.before}: {turn.error[:200]}")
    yield from _skipped(result.skipped)
    yield from _not_varied(result)
    yield from (Row("note", _brief(note)) for note in result.notes)


def _skipped(entries: Sequence[Entry]) -> Iterator[Row]:
    """Neighbours whose reasons differ only in a version or a hash are told once."""

    def reason(entry: Entry) -> tuple[str, str]:
        return entry.verdict, re.sub(r"\b(?:\d+(?:\.\w+)+|[0-9a-f]{7,})", "", entry.detail or "")

    for (verdict, _), group in groupby(entries, reason):
        alike = list(group)
        span = _stretch([entry.label for entry in alike], most=3)
        example = "as in: " * (len({entry.detail for entry in alike}) > 1)
        yield Row("skipped", f"{span}: {WORDS[verdict]}, {example}{(alike[0].detail or '')[:300]}")


def _not_varied(result: Result) -> Iterator[Row]:
    """Two images may differ in hundreds of system packages. The likeliest come first."""
    suspects = [name for name in result.not_varied if result.culprits and name in result.suspects]
    for name in suspects[:_MOST_SUSPECTS]:
        yield Row("suspects", f"{name}: {result.not_varied[name]}")
    if rest := suspects[_MOST_SUSPECTS:]:
        yield Row("suspects", f"and {len(rest)} more, which `--format json` lists")
    others: dict[str, list[str]] = {}
    for name, why in result.not_varied.items():
        if name not in suspects:
            others.setdefault(why, []).append(name)
    yield from (Row("not varied", f"{some(names, 40)}: {why}") for why, names in others.items())


def _record(result: Result, is_posted: bool) -> Iterator[Row]:
    if result.timeline:
        width = max(len(entry.label) for entry in result.timeline)
        rows = [
            f"{e.label:<{width}}{_about(e)}  {WORDS[e.verdict]}  {detail_of(e)[:60]}"
            for e in result.timeline
        ]
        yield Row("timeline", "\n".join(map(str.rstrip, rows)), "text")
    for culprit in () if is_posted else result.culprits[-1:]:
        for title, side in (("rerun good", culprit.passing), ("rerun bad", culprit.failing)):
            if side:
                yield Row(title, shell_command(side.rerun), "sh")
        sides = filter(None, (culprit.passing, culprit.failing))
        if folders := [side.outputs for side in sides if side.outputs]:
            yield Row("they wrote", "\n".join(folders), "text")
    effort = f"{plural(len(result.trials), 'run')} in {format_duration(result.seconds)}"
    sure = f"{int(result.confidence * 100)}%, from " if result.status != "inconclusive" else ""
    yield Row("confidence" if sure else "effort", sure + effort)
    if is_posted:
        return
    names = [_file_name(entry.log) for entry in result.trials]
    yield Row(
        "logs",
        "\n".join([result.logs, *(f"  {name}" for name in names if len(names) <= 8)]),
        "text",
    )


def _stretch(labels: Sequence[str], most: int = 8) -> str:
    """Many versions or days are told by their ends. Names have no order, so they are listed."""
    if len(labels) > most and all(re.search(r"(^| )\d+[.-]\d", label) for label in labels):
        return f"{len(labels)} from {labels[0]} to {labels[-1]}"
    return some(list(map(short, labels)), 5 * most)


def _about(side: Side | Candidate | Entry | None) -> str:
    if side is None:
        return ""
    facts = [f"{side.date:%Y-%m-%d}"] if side.date else []
    if not isinstance(side, Entry):
        facts += filter(None, ["yanked" * side.yanked, side.title])
    return f" ({', '.join(facts)})" if facts else ""


def _change(change: Change | Culprit) -> str:
    name = "" if change.kind == change.name == "image" else f"{change.name}: "
    return f"{name}{shown(change, change.before)} -> {shown(change, change.after)}"


def detail_of(entry: Entry) -> str:
    facts = (
        entry.metric,
        entry.peak_memory and f"peak {format_size(entry.peak_memory)}",
        entry.detail and _brief(entry.detail),
    )
    return clip(", ".join(map(str, filter(None, facts))), 200)


def _brief(message: str) -> str:
    """A trial's own folder says nothing to the reader."""
    return re.sub(
        r"[^\s('\"]*/environments/(?:[0-9a-f]{16}|<dir\d*>)/lib/[^/]+/site-packages/", "", message
    )


def _file_name(path: str | None) -> str:
    return (path or "").rpartition("/")[2]
