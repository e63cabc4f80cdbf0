"""A fingerprint as it is saved in a report, and found again in whatever text surrounds it.

A Markdown report carries the same JSON as a JSON report, in plain sight, so that what its author
checks or edits is what a reader gets. Only the package lists are shortened, to a string a package.
"""

import base64
import contextlib
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import SCHEMA, Fingerprint
from envdoc.fingerprint.unwrap import unwrapped

_ROWS = {
    "packages": ("name", "version", "installer", "installed"),
    "conda_packages": ("name", "version", "build", "channel"),
    "conda_history": (),  # not shortened, but packed with the rest
}
_WIDTH = 240
_MAX_UNPACKED = 16 << 20
_MAX_FALSE_STARTS = 100  # each can cost a pass over the whole text
_START = re.compile(r'\{\s{0,200}"(?:schema|findings|fingerprint)"\s{0,9}:')
_SURE_START = re.compile(r'\{\s*"schema"\s*:\s*\d+\s*,\s*"fingerprint"')
_QUOTING = re.compile(r"^[ \t>]+", re.MULTILINE)
_UP_TO_A_COMMA = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^",])+,?')
_ASK_AGAIN = "ask for the whole report again, or for the file from `envdoc report -o report.json`"


def saved_text(fingerprint: Fingerprint, others: dict[str, object], *, packed: bool = False) -> str:
    """The JSON for a Markdown report, with `others` as further keys. `packed` is for huge ones."""
    data = msgspec.to_builtins(fingerprint)
    for key, columns in _ROWS.items():
        if key in data:
            rows = [_row(record, columns) for record in data.pop(key)]
            data[key] = pack(rows) if packed else rows
    parts = ",\n".join(_filled(key, item) for key, item in data.items())
    rest = "".join(f",\n{_filled(*each)}" for each in msgspec.to_builtins(others).items())
    return f'{{"schema": {SCHEMA}, "fingerprint": {{\n{parts}}}{rest}}}'


def read_saved(text: str) -> list[Fingerprint]:
    """The fingerprint of each report in `text`, in order."""
    return [_fingerprint(each["schema"], each["fingerprint"]) for each in saved_documents(text)]


def saved_documents(text: str) -> Iterator[dict[str, Any]]:
    """The JSON of each report in `text`, even where a reply quotes or wraps it."""
    if '"fingerprint"' not in text:
        return
    quoted, text = text, _QUOTING.sub("", text)
    decoder = json.JSONDecoder()
    position = false_starts = 0
    while false_starts < _MAX_FALSE_STARTS and (start := _START.search(text, position)):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = start.end()
            false_starts += 1
            if not _SURE_START.match(text, start.start()):
                continue
            document = _rejoined(quoted.split("\n", text.count("\n", 0, start.start()))[-1])
        if isinstance(document.get("schema"), int) and document.get("fingerprint"):
            yield document


def _rejoined(text: str) -> Any:
    if start := _SURE_START.search(line := unwrapped(text)):
        with contextlib.suppress(ValueError, RecursionError):
            return json.JSONDecoder().raw_decode(line, start.start())[0]
    raise damaged("it is cut short or its JSON is broken")


def _fingerprint(schema: int, data: Any) -> Fingerprint:
    if schema > SCHEMA:
        raise EnvdocError(
            f"the report has schema {schema}, and this envdoc reads up to schema {SCHEMA}",
            hint="upgrade envdoc",
        )
    try:
        for key, columns in _ROWS.items():
            if isinstance(data, dict) and key in data:
                rows = unpack(data[key]["zlib"]) if isinstance(data[key], dict) else data[key]
                data[key] = [_record(row, columns) for row in rows]
        return msgspec.convert(data, Fingerprint)
    except (ValueError, TypeError, KeyError, zlib.error) as error:
        raise damaged(str(error)) from None


def damaged(reason: str) -> EnvdocError:
    return EnvdocError(f"the envdoc report is damaged: {reason}", hint=_ASK_AGAIN)


def _row(record: dict[str, Any], columns: tuple[str, ...]) -> str | dict[str, Any]:
    row = " ".join(record.get(column, "") for column in columns).rstrip(" ")
    return row if _record(row, columns) == record else record


def _record(row: Any, columns: tuple[str, ...]) -> Any:
    return dict(zip(columns, row.split(" "), strict=False)) if isinstance(row, str) else row


def pack(rows: Any) -> dict[str, list[str]]:
    text = base64.b64encode(zlib.compress(json.dumps(rows).encode(), 9)).decode()
    return {"zlib": [text[start : start + _WIDTH] for start in range(0, len(text), _WIDTH)]}


def unpack(lines: list[str]) -> Any:
    packed = base64.b64decode("".join(lines))
    return json.loads(zlib.decompressobj().decompress(packed, _MAX_UNPACKED))


def _filled(key: str, value: Any) -> str:
    """A key and its value in as few lines as hold them, broken only after a comma."""
    lines = [""]
    for piece in _UP_TO_A_COMMA.findall(f"{json.dumps(key)}: {json.dumps(value)}"):
        if lines[-1] and len(lines[-1]) + len(piece) > _WIDTH:
            lines.append("")
        lines[-1] += piece
    return "\n".join(lines)
