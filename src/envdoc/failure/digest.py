"""A log of any size, reduced to what a diagnosis needs."""

import codecs
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from envdoc.errors import EnvdocError
from envdoc.failure.condense import BLOCK, condense, condense_blocks, without_floods
from envdoc.failure.model import Failure

_EXCERPT_BEFORE, _EXCERPT_AFTER, _EXCERPT_END = 30, 10, 15
_EXCERPT_LINKS = 6
_EXCERPT_WIDTH = 1000


class LogDigest(Struct, frozen=True, kw_only=True):
    text: str  # without colours; of a long log, the start, the end and the trouble in between
    failure: Failure | None  # the root error
    failure_line: int | None  # which line of `text` names it, from 0
    excerpt: str  # the lines around the root error, and the last ones
    returncode: int | None = None
    chain: tuple[range, ...] = ()  # the lines of each exception in the root error's chain
    run_line: int = 0  # where the last run begins, if the text holds several


def digest_text(text: str, returncode: int | None = None) -> LogDigest:
    return _digest(condense(text), returncode)


def digest_file(path: str | Path) -> LogDigest:
    try:
        with open(path, "rb") as file:
            text = condense_blocks(utf8_blocks(file))
    except OSError as error:
        raise EnvdocError(f"cannot read `{path}`: {error.strerror}") from error
    return _digest(text, None)


def from_last_run(log: str) -> str:
    """Without the runs that came before. Once logs are joined, those cannot be told apart."""
    # Nearly every log holds one run, and that shows in a fraction of the time.
    if not _last_run_in(without_floods(log))[1]:
        return log
    text, start = _last_run_in(log)
    return text.split("\n", start)[-1] if start else log


def _last_run_in(log: str) -> tuple[str, int]:
    """The plain text, and the number of that run's first line."""
    from envdoc.failure.identify import Parsed
    from envdoc.failure.lines import plain
    from envdoc.failure.runs import last_run

    parsed = Parsed.of(plain(condense(log)))
    return parsed.text, last_run(parsed.text, parsed.chains, parsed.deaths)


def utf8_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Decoding a gigabyte costs more than searching it, so only PowerShell's UTF-16 is decoded."""
    first = stream.read(BLOCK).removeprefix(codecs.BOM_UTF8)
    blocks = chain([first], iter(partial(stream.read, BLOCK), b""))
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return map(str.encode, codecs.iterdecode(blocks, "utf-16", "replace"))
    return blocks


def _digest(output: str, returncode: int | None) -> LogDigest:
    # A report without a log needs only the type above, and its start-up time counts.
    from envdoc.failure.identify import Parsed, locate
    from envdoc.failure.lines import plain
    from envdoc.failure.runs import last_run
    from envdoc.failure.tracebacks import chain_at

    text = plain(output)
    if returncode == 0:
        excerpt = _excerpt(text, None, ())
        return LogDigest(text=text, failure=None, failure_line=None, excerpt=excerpt, returncode=0)
    parsed = Parsed.of(text)
    # A command whose exit code is known is one run, whatever it started.
    start = 0 if returncode else last_run(text, parsed.chains, parsed.deaths)
    failure, line = locate(parsed.since(start), returncode)
    links = tuple(raised.lines for raised in chain_at(parsed.chains, line))
    return LogDigest(
        text=text,
        failure=failure,
        failure_line=line,
        excerpt=_excerpt(text, line, links),
        returncode=returncode,
        chain=links,
        run_line=start,
    )


def _excerpt(text: str, root: int | None, links: tuple[range, ...]) -> str:
    lines = text.rstrip().split("\n")
    root = len(lines) if root is None else root
    kept = {*range(root - _EXCERPT_BEFORE, root + _EXCERPT_AFTER)}
    kept.update(range(max(len(lines) - _EXCERPT_END, root), len(lines)))
    for link in links[-_EXCERPT_LINKS:]:  # its last frame, its message, and what joins it on
        kept.update(range(link.start - 4, link.start + 6))
    shown: list[str] = []
    previous = None
    for number in sorted(kept.intersection(range(len(lines)))):
        shown += ["[...]"] if previous is not None and number > previous + 1 else []
        shown.append(clip(lines[number]))
        previous = number
    return "\n".join(shown).strip("\n")


def clip(line: str, width: int = _EXCERPT_WIDTH) -> str:
    """Shorten a line between words, since redaction would not recognise half a secret."""
    if len(line) <= width:
        return line.rstrip()
    return line[:width].rpartition(" ")[0].rstrip() + " [...]"
