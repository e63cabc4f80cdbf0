"""A bisect's answer for an issue, whose readers have none of the user's files."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from envdoc.bisect.result import File, Recipe, Result
from envdoc.redact import Redactor, is_redacted
from envdoc.redact.walk import walk
from envdoc.render.bisect import WORDS, Row, detail_of, sections, shell_command
from envdoc.render.escape import (
    markdown_block,
    markdown_code,
    markdown_fold,
    markdown_prose,
    markdown_text,
)
from envdoc.render.findings import findings_markdown
from envdoc.units import plural

_MOST_BULLETS = 3  # with one title; the rest are folded
_MOST_NOTES = 6
_MOST_LINES = 60  # in a fold
_LONGEST_LINE = 300
_LANGUAGES = {"py": "python", "sh": "sh", "bash": "sh", "json": "json", "toml": "toml"}
_LETTER = r"""[^\s'"`(\[=:]"""
_PATH = f"{_LETTER}*"


def for_posting(result: Result, cwd: str, cache: str) -> Result:
    """Redacted, with paths as they are from the project's folder or inside a package."""
    store = rf"(?:{re.escape(cache)}|{_PATH}(?=/environments/[0-9a-f]{{16}}/))"
    entry = rf"(?:{_PATH}/)?(?:packages|environments|repros)/[^/\s]+/"
    in_store = rf"(?:file://)?{store}/(?:{_PATH}/site-packages/|{entry}|{_PATH}/(?=[^/\s]))"
    in_project = rf"{re.escape(cwd)}/(?=[\w.])"
    lead = re.compile(rf"(?<!{_LETTER})(?:{in_store}|{in_project})")
    plain: Result = walk(result, lambda text, _: lead.sub("", text))
    if plain.fix:
        plain.fix.commands = list(map(_in_any_environment, plain.fix.commands))
    return Redactor.for_this_machine().value(plain)


def bisect_markdown(result: Result) -> str:
    """Takes what `for_posting` gives."""
    rows = [row for section in sections(result, is_posted=True) for row in section]
    bullets = [
        bullet
        for title, alike in groupby(rows, lambda row: row.title)
        for bullet in _bullets(title, list(alike))
    ]
    parts = [f"### envdoc bisect: {markdown_text(result.summary)}", "\n".join(bullets)]
    parts += [findings_markdown(result.findings)] if result.findings else []
    parts += _recipe(result.recipe) if result.recipe else []
    parts += [markdown_fold("Every run", _runs(result))] if result.trials else []
    return "\n\n".join(parts)


def _in_any_environment(command: list[str]) -> list[str]:
    """A fix's command, less what ties it to the user's environment."""
    words = command[2:] if command[1:3] == ["-m", "pip"] else list(command)
    for option in {"--python", "--prefix"}.intersection(words):
        del words[words.index(option) : words.index(option) + 2]
    return words


def _bullets(title: str, rows: Sequence[Row]) -> Iterator[str]:
    lead = f"- **{markdown_text(title)}:**" if title else ""
    most = _MOST_NOTES if title in ("", "note", "why", "a guess") else _MOST_BULLETS
    shown = rows if len(rows) <= most + 1 else rows[:most]
    for row in shown:
        if row.language:
            yield f"{lead}\n{_indented(markdown_block(row.text, row.language))}".lstrip("\n")
        else:
            yield f"{lead or ' '} {_prose(row.text)}"
    if rest := [row.text[:_LONGEST_LINE] for row in rows[len(shown) :]]:
        block = markdown_block("\n".join(_some(rest, "and {} more")))
        yield _indented(markdown_fold(f"{len(rest)} more", block)) + "\n"


def _recipe(recipe: Recipe) -> Iterator[str]:
    yield "#### To run it yourself" if recipe.sides else "#### The repro"
    commands = [word for side in recipe.sides for words in side.commands for word in words]
    notes = [*recipe.notes]
    if any(map(is_redacted, [*commands, *recipe.command, *(file.text for file in recipe.files)])):
        notes.append("Secrets and names were taken out, and left marks such as `<redacted>`.")
    if recipe.sides:
        saving = "Save these files in an empty folder, and run each side there. " * bool(
            recipe.files
        )
        where = f"The search ran on {recipe.platform}. " * bool(recipe.platform)
        caveat = "The commands are written from its runs, and have not been run in this form."
        notes.insert(0, saving + where + caveat)
    if notes:
        yield markdown_prose(" ".join(notes))
    yield from map(_file, recipe.files)
    for side in recipe.sides:
        yield f"The {side.name} side, which {'passes' if side.name == 'good' else 'fails'}:"
        yield markdown_block("\n".join(map(shell_command, side.commands)), "sh")
    if not recipe.sides:
        yield markdown_block(shell_command(recipe.command), "sh")


def _file(file: File) -> str:
    if file.is_pins:
        title = f"<code>{file.name}</code>: {plural(len(file.text.splitlines()), 'package')}"
        return markdown_fold(f"{title} that both sides have", markdown_block(file.text))
    suffix = file.name.rpartition(".")[2]
    language = _LANGUAGES.get(suffix, "yaml" if suffix in ("yml", "yaml") else "text")
    return f"{markdown_code(file.name)}:\n\n{markdown_block(file.text, language)}"


def _runs(result: Result) -> str:
    """A row for each thing that happened, however often."""
    entries = (
        replace(entry, peak_memory=None) if entry.detail else entry for entry in result.trials
    )
    counts = Counter((each.label, WORDS[each.verdict], detail_of(each)) for each in entries)
    rows = [
        f"| {' | '.join(map(markdown_text, (label, word, str(count), detail)))} |"
        for (label, word, detail), count in counts.items()
    ]
    heading = ["| run | verdict | times | detail |", "|---|---|---|---|"]
    return "\n".join([*heading, *_some(rows, "| and {} more | | | |")])


def _some(lines: list[str], more: str) -> list[str]:
    rest = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], more.format(rest)] if rest > 0 else lines


def _indented(text: str) -> str:
    return textwrap.indent(text, "  ", lambda _: True)


def _prose(text: str) -> str:
    """Backticks stay code, a bare address stays a link, and all else is escaped."""
    if re.fullmatch(r"https?://[\w./~%+#?=&:-]+", text):
        return f"<{text}>"
    return markdown_prose(text)
