"""Keep text from users and logs as text, wherever it is shown."""

import re
from collections.abc import Callable

Quote = Callable[[str], str]  # one of the functions here

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#~&!$]")


def printable(text: str) -> str:
    """Spell out control characters, so that none reaches a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def markdown_text(text: str) -> str:
    """One line of prose or a table cell, with no markup and no @-mentions."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return escaped.replace("@", "@<!-- -->")


def markdown_prose(text: str) -> str:
    """Backticks mark code, and nothing else is markup."""
    pieces = re.split(r"`([^`]+)`", " ".join(text.split()))
    # The letters keep the spaces at a piece's ends, which `markdown_text` would take off.
    return "".join(
        markdown_code(piece) if index % 2 else markdown_text(f"x{piece}x")[1:-1]
        for index, piece in enumerate(pieces)
    )


def markdown_code(text: str, *, in_table: bool = False) -> str:
    line = printable(" ".join(text.splitlines()))
    ticks = "`" * (_longest_backtick_run(line) + 1)
    padding = " " if "`" in line or not line else ""
    span = f"{ticks}{padding}{line}{padding}{ticks}"
    return span.replace("|", "\\|") if in_table else span


def markdown_block(text: str, language: str = "text") -> str:
    fence = "`" * max(3, _longest_backtick_run(text) + 1)
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def markdown_fold(title: str, markdown: str) -> str:
    """`title` is HTML, so it must be envdoc's own words."""
    return f"<details><summary>{title}</summary>\n\n{markdown}\n\n</details>"


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
