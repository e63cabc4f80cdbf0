"""The numbers in a run's output that may be its results.

Two good runs show which numbers are noise. But a version, a line number or a time rounded to `0.1s`
is steady within one release and differs in the next, so these are known by how they are written.

A line's pattern is its words, with a `#` for each field. A list is one field, however long it is
and however it is wrapped, so `ids [4, 7]` and `ids [4, 7, 9]` are both `ids #`.
"""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from typing import Collection, NamedTuple

from envdoc.process.standalone.readings import LENGTH, PRINTED, Digest, Reading

_ROUNDING = 3e-5
_MOST_LINES = 200  # of one pattern
_MOST_NUMBERS = 5000
_MOST_ITEMS = 500  # of one list
_LONGEST = 10_000
_NOT_A_RESULT = re.compile(r"(?i)warn|deprecat|retry|\bline \d+|%\||it \[|^[WEI]\d{4} ")
_NOISE = re.compile(
    r"\x1b\[[\d;?]*[A-Za-z]|\d{4}[-/]\d\d[-/]\d\dT?|\d+:\d\d(?::\d\d)?(?:[.,]\d+)?"
    r"|(?<!\S)\S*/[A-Za-z_.]\S*/\S*|(?<!\S)\S+\.py:\d+|\b0x[0-9a-f]+|\d+(?:\.\d+){2,}\S*"
    r"|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +\d+,?(?: +\d{4})?"
)
# What an array's `repr` holds besides its values, and releases word differently.
_WRAPPING = re.compile(
    r"\b(?:np\.\w+|tensor|[aA]rray)(?=\()|,\s+(?:dtype=[\w.'<>]+|grad_fn=<\w+>|requires_grad=\w+"
    r"|device='[\w:]+'|shape=\([\d, ]*\))(?=[,)])"
)
_VALUE = re.compile(
    r"((?<![\w.+-])(?i:(?<!rank )(?<!rank=)"
    r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:e[-+]?\d+)?|nan|inf))(?!\w|\.\d)"
    r"|\b(?:True|False)\b|<NA>"
    r"|(?:(?<=\[)|(?<=[,'] ))'[^']{0,40}'(?=,|\]| '))"  # a word in a list, such as a token
)
_SPELLED_OUT = {"True": 1.0, "False": 0.0, "<NA>": math.nan}
_BETWEEN_ITEMS = re.compile(r"[\[\](),.\s]*")
_WORDS = re.compile(r"(?i)rank[ =]?\d+|[^\W\d]+")
_LABEL_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_OF_THE_MACHINE = re.compile(
    r"(?i)\w*time|times(?:tamp)?|elapsed|took|takes|duration|eta|latency|speed|throughput|wall"
    r"|[mnu]?s|m?secs?|\w*seconds?|mins|minutes?|hours?|[tg]?flops?|mfu|fps|hz|mem|memory|rss"
    r"|[kmgt]i?b|bytes|version|release|build|v|python|cuda|date|year|pid|port|process|threads?"
)
# What is left of the field before, as in `3 ms, loss=`.
_LAST_FIELD = re.compile(r".*(?:[,|;]|\d[a-z]*s\b)|^ ?(?:\w+/)?(?:m?s|sec|[KMG]i?B) (?=\w)")
_UNIT = re.compile(r" ?(?:[A-Za-z]+ ?(?:/|per ))?([A-Za-z]+)\b(?! ?[=:]| -?\d)")


class Printed:
    """Give it output in whole lines. `versions` are what the packages that vary might print."""

    def __init__(self, versions: Collection[str]) -> None:
        self._versions = versions
        self._lines: dict[str, int] = {}
        self._values: Counter[tuple[str, str]] = Counter()
        self._held = ""  # a line whose list may go on in the next
        self.readings: list[Reading] = []
        self.longest = 0  # the most lines of one pattern that held a fraction

    def read(self, lines: str) -> None:
        for line in lines.splitlines() if len(self.readings) < _MOST_NUMBERS else ():
            if line[:1].strip():  # the rest of a list is indented
                self.flush()
            line = line if len(line) <= _LONGEST else line[:_LONGEST].rpartition(" ")[0]
            if not _NOT_A_RESULT.search(line) and len(self._held) < _LONGEST:
                self._held += f"{_NOISE.sub(' ', line)} "
            if _opened(self._held) <= 0:
                self.flush()

    def flush(self) -> None:
        fields, rest = _fields(_WRAPPING.sub("", self._held))
        self._held = ""
        if not fields:
            return
        pieces = [*(field.before for field in fields), rest]
        key = " ".join(" # ".join(" ".join(_WORDS.findall(piece)) for piece in pieces).split())
        nth = self._lines[key] = self._lines.get(key, 0) + 1
        label = ""
        for index, (before, items) in enumerate(fields if nth <= _MOST_LINES else ()):
            label = before[-100:] if _WORDS.search(before) else label
            after = pieces[index + 1] + "0" * (index + 1 < len(fields))  # for the next number
            if _is_of_the_machine(label, after):
                continue
            for item, text in enumerate(items[:_MOST_ITEMS]):
                self._add(f"{index}.{item} {key}" if item else f"{index} {key}", nth, text)
            if before.rstrip("( ").endswith("[") and after.lstrip(") ").startswith("]"):
                self._add(f"{index}.{LENGTH} {key}", nth, str(len(items)))

    def _add(self, name: str, nth: int, text: str) -> None:
        value = _value(text)
        is_finite = math.isfinite(value)
        value = value if is_finite else 0.0
        self._values[name, text] += 1
        digest = Digest(shape=[], norm=abs(value), sample=[value], nans=int(not is_finite))
        self.longest = max(self.longest, nth if "." in text else 0)
        self.readings.append(
            {
                "kind": PRINTED,
                "name": name,
                "rank": 0,
                "step": nth,
                "maker": text,
                "is_part": text in self._versions,
                "rounding": _rounding(text),
                "values": {str(self._values[name, text]): digest},
            }
        )


class _Field(NamedTuple):
    before: str  # the text since the last field
    items: list[str]


def _fields(line: str) -> tuple[list[_Field], str]:
    """And the text after the last."""
    *parts, rest = _VALUE.split(line)
    fields: list[_Field] = []
    depth = 0
    for before, text in zip(parts[::2], parts[1::2]):
        is_in_list = depth > before.count("]")
        if is_in_list and _BETWEEN_ITEMS.fullmatch(before):
            fields[-1].items.append(text)
        else:
            fields.append(_Field(before, [text]))
        depth = max(depth + _opened(before), 0)
    return fields, rest


def _opened(text: str) -> int:
    return text.count("[") - text.count("]")


def _value(text: str) -> float:
    if text.startswith("'"):
        return float(zlib.crc32(text.encode()))
    return _SPELLED_OUT[text] if text in _SPELLED_OUT else float(text)


def _is_of_the_machine(before: str, after: str) -> bool:
    """By the words that lead up to a number, and by its unit."""
    unit = _UNIT.match(after)
    label = _LAST_FIELD.sub("", before)
    words = [*_LABEL_WORDS.findall(label)[-4:], *([unit[1]] if unit else [])]
    is_minutes = bool(unit and unit[1] == "min")  # before a number, that is a minimum
    return is_minutes or any(map(_OF_THE_MACHINE.fullmatch, words))


def _rounding(text: str) -> float:
    """A count is exact. In a fraction, the least change can turn the last digit."""
    if text.lstrip("+-").isdigit() or text.startswith(("'", "True", "False")):
        return 0.0
    digits = re.sub(r"\D", "", text.lower().partition("e")[0]).lstrip("0")
    return max(_ROUNDING, min(1.5 / int(digits or 1), 1e-2))
