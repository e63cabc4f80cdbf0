"""Pasted text, and the pieces that readers find in it.

Every pattern is anchored at a line's start or a literal, and bounded, so reading is linear.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from envdoc.failure.lines import TERMINAL_CODE
from envdoc.failure.wrappings import BUILD_PREFIX, CI_PREFIX
from envdoc.fingerprint.model import Fingerprint

_WRAPPING = re.compile(
    r"\n(?:"
    r"(?: {0,3}> ?){1,9}(?<!>>> )"  # a quoted reply
    rf"|{CI_PREFIX}|\[?\d{{4}}-\d\d-\d\dT[\d:.]{{8,18}}Z\]? "  # a CI log's clock
    r")"
)
_CI_LINE = re.compile(rf"^{CI_PREFIX}(?P<build>{BUILD_PREFIX})?", re.M)
# tox's or nox's first line in an environment of its own, or else its last.
_SESSION_EDGE = re.compile(
    r"(?P<tox>[\w.-]{1,80}): (?:\d+ W )?"
    r"(?:install_\w+|_?\w*requires\w*|commands\w*\[\d+\]|venv|uv-sync)> "
    r"|nox > Running session (?P<nox>\S{1,200})"
    r"|nox > Session .{1,200} (?:was successful|failed|skipped)|\s*[\w.-]{1,80}: (?:OK|FAIL|SKIP)\b"
)
_BLOCK_MARKUP = re.compile(r"</?(?:details|summary|pre|code|p|br) ?/?>|```(?:[a-z]{1,12}$)?", re.M)
_ODD_CHARACTERS = {"\r\n": "\n", "\r": "\n", "\0": "\n", "\xa0": " ", "\ufeff": "", "\u200b": ""}
_ADVICE = re.compile(
    r"\b(?:install|reinstall|try|upgrad(?:e|ing)|downgrad(?:e|ing)|pin|pinning|should|please|"
    r"recommend\w*|suggest\w*|workaround|requires?|needs?|uninstalled|you can|add(?:ing)?)\b|\\$",
    re.I,
)
_FILTER = re.compile(r"\| *(?:e?grep|rg|head|tail|findstr|select-string|sls|awk|sed)\b", re.I)
_ELLIPSIS = re.compile(r"[\s\[(<#]{0,20}(?:\.\.\.|…|snip|truncated|omitted)", re.I)
# A row that no reader knows, such as `~orch 2.0`. The list goes on, but is no longer whole.
_ODD_ROW = re.compile(r"\n[ \t]*[\w~.-]+(?:===?\S+| @ [^\n]+| {2,}\S+| \d\S*)[ \t]*")
_ASIDE = re.compile(
    r"#|[-=─|: ]*$|WARNING: |DEPRECATION: |\[notice\]|Using Python |List of packages in|"
    r"[| ]*(?:Package|Name)[\s|]+Version\b"
)


class Piece(Struct):
    """One command's output, and so facts of one environment."""

    position: int
    fingerprint: Fingerprint
    index_options: list[str] = []
    notes: list[str] = []
    is_install: bool = False  # an installer's own account of what it did


def unwrapped(text: str) -> str:
    """Text without what browsers, terminals and Markdown add, and with newlines at both ends."""
    for odd, plain in _ODD_CHARACTERS.items():
        text = text.replace(odd, plain)
    text = _WRAPPING.sub("\n", TERMINAL_CODE.sub("", f"\n{text}\n"))
    return _BLOCK_MARKUP.sub("\n", text) if "```" in text or "</" in text else text


def ci_jobs(text: str) -> dict[str, str]:
    """Each job's lines, if the text is a CI log, under words that say which job it is.

    `gh run view --log` joins several jobs. An image that one builds is no part of its machine,
    and nor are the environments that tox or nox fills, which come before it.
    """
    if len(_CI_LINE.findall(text[:3000])) < 3 or "```" in text[:3000]:
        return {}
    jobs: dict[tuple[bool, str, bool, str], list[str]] = {}
    is_build, name, session = False, "", ""
    for line in text.split("\n"):
        if prefix := _CI_LINE.match(line):
            job = prefix[0].partition("\t")[0] if "\t" in prefix[0] else ""
            session = session if job == name else ""
            is_build, name, line = bool(prefix["build"]), job, line[prefix.end() :]
        if "> " in line or ": " in line:
            edge = _SESSION_EDGE.match(TERMINAL_CODE.sub("", line))
            session = (edge["tox"] or edge["nox"] or "") if edge else session
        if not session.startswith("."):  # where tox builds the project's wheel
            jobs.setdefault((is_build, name, not session, session), []).append(line)
    titles = {}
    for key in sorted(jobs):
        is_build, name, _, session = key
        title = f"the job `{name}`" if name else "the job"
        title = f"an image built by {title}" if is_build else title
        titles[f"`{session}` of {title}" if session else title] = "\n".join(jobs[key])
    return titles


def line_pattern(body: str, flags: int = 0) -> re.Pattern[str]:
    """A whole line. The newline before it makes a search far quicker than `^` would."""
    return re.compile(rf"\n[ \t]{{0,40}}(?:{body})[ \t]{{0,400}}(?=\n)", flags)


class Block:
    """Lines of one kind that follow each other."""

    def __init__(self, text: str, rows: list[re.Match[str]], *, cut: bool) -> None:
        self.text = text
        self.rows = rows
        self.start = rows[0].start()
        self.end = rows[-1].end()
        self._cut = cut
        self.above = text[max(0, self.start - 600) : self.start]
        lines = (line.strip() for line in reversed(self.above.split("\n")))
        self.lead_in = next((line for line in lines if not _ASIDE.match(line)), "")

    def parts(self, key: Callable[[re.Match[str]], str | None]) -> Iterator["Block"]:
        """Split lists that were pasted back to back, which shows as a name that comes again.

        The cut is where the alphabet last started over: `b c | a c`, and not before the second `c`.
        """
        keys = [key(row) for row in self.rows]
        seen: dict[str | None, int] = {}
        start = restart = 0
        previous = ""
        for index, name in enumerate(keys):
            if name is None or name == previous:
                continue
            if name < previous:
                restart = index
            if seen.get(name, -1) >= start:
                end = restart if restart > seen[name] else index
                yield Block(self.text, self.rows[start:end], cut=self._cut)
                start = end
            seen[name] = index
            previous = name
        yield Block(self.text, self.rows[start:], cut=self._cut) if start else self

    @property
    def is_advice(self) -> bool:
        """Whether the line above recommends these packages, as in "try installing:"."""
        return bool(_ADVICE.search(self.lead_in[-200:]))

    @property
    def is_excerpt(self) -> bool:
        below = self.text[self.end : self.end + 40]
        edges = (self.lead_in, below)
        return self._cut or bool(_FILTER.search(self.lead_in)) or any(map(_ELLIPSIS.match, edges))

    @property
    def is_whole_text(self) -> bool:
        if self.lead_in or self.start > 20_000 or len(self.text) - self.end > 20_000:
            return False
        rest = self.text[: self.start] + self.text[self.end :]
        return all(_ASIDE.match(line.strip()) for line in rest.split("\n"))


def blocks(text: str, rows: Iterable[re.Match[str]], *, strays: int = 0) -> Iterator[Block]:
    """Group rows, across comments, blank lines, ellipses and a few `strays` of any kind."""
    group: list[re.Match[str]] = []
    cut = False
    for row in rows:
        if group and row.start() > group[-1].end():
            gap = text[group[-1].end() : row.start()]
            lines = map(str.strip, gap.split("\n")) if len(gap) < 20_000 else None
            others = [line for line in lines or () if not _ASIDE.match(line)]
            if (
                lines
                and len(others) == 1
                and (_ELLIPSIS.match(others[0]) or _ODD_ROW.fullmatch(gap))
            ):
                cut = True
            elif not lines or len(others) > strays or any(map(is_command, others)):
                yield Block(text, group, cut=cut)
                group, cut = [], False
        group.append(row)
    if group:
        yield Block(text, group, cut=cut)


def is_command(line: str) -> bool:
    return bool(re.match(r"[$%!+] |.{0,200}?[\w~\])][$#>] \w", line))
