"""A reproduction as text, Markdown or JSON."""

import msgspec

from envdoc.render.escape import Quote, markdown_block, markdown_code, markdown_text, printable_line
from envdoc.reproduce.result import Reproduction, Unmatched
from envdoc.units import plural, some

_MOST_NAMED = 6


def as_json(result: Reproduction) -> str:
    document = {"schema": 1, **msgspec.to_builtins(result)}
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def as_text(result: Reproduction) -> str:
    quote = printable_line
    commands = "\n".join(f"  {quote(command)}" for command in result.commands)
    return "\n\n".join([*_blocks(result, quote, quote, "  "), f"To use it:\n{commands}"])


def as_markdown(result: Reproduction) -> str:
    commands = markdown_block("\n".join(result.commands), "sh")
    return "\n\n".join([*_blocks(result, markdown_code, markdown_text, "- "), commands])


def _blocks(result: Reproduction, code: Quote, prose: Quote, bullet: str) -> list[str]:
    count = f"{result.matched} of {plural(result.listed, 'package')}"
    python = f"Python {prose(result.python)}, " if result.python else ""
    if result.image:
        where = f"{code(result.folder)}, on {code(result.image)}"
        blocks = [f"Wrote a Dockerfile in {where}: {python}{count} pinned."]
    else:
        blocks = [f"Built {code(result.folder)}: {python}{count} at the same version."]
    if rows := _rows(result.unmatched, code, prose, result.kind == "conda"):
        blocks.append("\n".join(["Not matched:", *(bullet + row for row in rows)]))
    elif not result.image:
        blocks.append("Nothing that the source describes differs in a way likely to matter.")
    if result.added:
        added = [code(f"{name} {version}") for name, version in result.added.items()]
        blocks.append(
            f"Added, at versions that the source does not give: {some(added, _MOST_NAMED)}."
        )
    if result.notes:
        blocks.append("\n".join(f"Note: {prose(note)}." for note in result.notes))
    return blocks


def _rows(unmatched: list[Unmatched], code: Quote, prose: Quote, by_conda: bool) -> list[str]:
    rows = []
    lacking = [each for each in unmatched if each.kind == "conda" and not by_conda]
    for each in (each for each in unmatched if each not in lacking):
        label = code(each.name) if each.kind in ("python", "gpu", "host") else ""
        row = label or f"{each.kind} {code(each.name)}"
        if each.wanted:
            row += f": {code(each.wanted)} in the source"
        if each.got or not each.reason:
            row += f"{',' if each.wanted else ':'} {code(each.got) if each.got else 'none'} here"
        rows.append(f"{row} ({prose(each.reason)})" if each.reason else row)
    if conda := [code(each.name) for each in lacking]:
        rows.append(f"only conda has: {some(conda, _MOST_NAMED)}")
    return rows
