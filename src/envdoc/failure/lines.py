"""Raw output to plain lines, each with the process that printed it."""

import re
from typing import NamedTuple

from envdoc.failure.wrappings import unwrapped

HEADER = "Traceback (most recent call last)"
CAUSE = "The above exception was the direct cause of the following exception"
CONTEXT = "During handling of the above exception, another exception occurred"

NEXT_LOG = "==> next file <=="  # between several files' text, as `tail` puts it
BLOCK_EDGE = r"(?m)^(?:==> .* <==$|```)"  # of one of those files, or of a thread's code block
TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# The escape byte is often lost, or shown as a symbol, when a coloured log is pasted.
_STYLE = TERMINAL_CODE.pattern + r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\ufffd\u241b]?\[[\d;]+m"
_RANK = (
    r"\[(?:rank|default|Rank )(\d+)\]:"  # torch's excepthook, torchrun --tee
    r"|\[\d+,(\d+)\]<std(?:err|out)>:"  # Open MPI --tag-output
)
_RANK_IN_PREFIX = r"(?i)rank[ =_]?(\d+)|^\s*\[?(\d+)[\]:] *$"  # the last: mpirun -l, srun -l
_TIME = r"\d+[-/]\d+(?:[-/]\d+)?|\d+:\d+(?::\d+)?(?:[.,]\d+)?|^\s*\[?\d+\.\d+s?"
_PREFIXED = (
    r'(.{1,160}?)(?:  ?File "[^"]+", line \d+(?:, in |$)|  File "[^"]+", line \d'
    r"| ={3,} (?:FAILURES|ERRORS|short test summary info) =)"
)
_FLATTENED = r'most recent call last\):[^\n]*File \\?"|, line \d+, in \S+ +[^\n]*(?:File "|Error: )'
_LOST_BREAK = (
    rf' +(?=File "[^"]+", line \d|{re.escape(HEADER)}|{CAUSE}|{CONTEXT}|Exception ignored '
    r"|(?<!raise )(?<!Error: )[\w.]+(?:Error|Exception): )"
)


class Line(NamedTuple):
    number: int
    stream: str  # the same for every line of one process; empty without a prefix
    rank: int | None
    text: str
    ends_in_space: bool = False  # as rich leaves a line that it wrapped


def plain(output: str) -> str:
    """Without colours, with progress bars on lines of their own and lost line breaks put back."""
    text = re.sub(_STYLE, "", output.replace("\0", "")).replace("\r\n", "\n").replace("\r", "\n")
    text = unwrapped(text.replace("\xa0", " "))
    if "[rank" in text:
        text = re.sub(r"(?<=[^\n:])(?<!: )(?<!\| )(?<!\dZ )(?=\[rank\d+\]:)", "\n", text)
    return "\n".join(
        _unflatten(line) if ", line " in line and re.search(_FLATTENED, line[:4000]) else line
        for line in text.split("\n")
    )


def _unflatten(line: str) -> str:
    if '\\n  File \\"' in line or "\\n  File " in line:  # a traceback inside JSON or a repr
        return line.replace("\\n", "\n").replace('\\"', '"')
    line = re.sub(_LOST_BREAK, "\n", re.sub(r" {3,}", "  ", line))
    line = re.sub(r"(\[rank\d+\]:)\n", r"\n\1 ", line)
    return re.sub(r'(", line \d+, in \S+) +(?=[^\s\[])', r"\1\n    ", line)


def split_lines(text: str) -> list[Line]:
    """Take off the prefix that a launcher, a logger or a CI system put before each line.

    Prefixes are learned from what stands before frames. Given `(Worker pid=7)   File "a.py", ...`,
    `(Worker pid=8) KeyError` is read as `KeyError`, from another process than the first.
    """
    texts = text.split("\n")
    prefix = re.compile("|".join([*_learn_prefixes(texts), rf"(?:{_RANK}) ?"]))
    known: dict[str, tuple[str, int | None]] = {"": ("", None)}
    lines = []
    for number, line in enumerate(texts):
        if not line:
            continue
        found = match[0] if (match := prefix.match(line)) else ""
        if found not in known:
            stream = re.sub(_TIME, "", found).strip()
            ranks = [*re.finditer(_RANK, found)] or [*re.finditer(_RANK_IN_PREFIX, stream)]
            known[found] = stream, int(ranks[-1][1] or ranks[-1][2]) if ranks else None
        own = line[len(found) :]
        stripped = own.rstrip()
        lines.append(Line(number, *known[found], stripped, own == f"{stripped} "))
    return lines


def _learn_prefixes(lines: list[str]) -> list[str]:
    """A pattern for each text before a frame or pytest's banner, in which numbers may vary."""
    patterns: set[str] = set()
    frames = (re.match(_PREFIXED, x) for x in lines if ' File "' in x or " ===" in x)
    for found in dict.fromkeys(frame[1] for frame in frames if frame):
        # Exception groups and pytest draw margins of their own.
        found = re.sub(r"(?:  )+\| $", "", found)
        if found.strip(" \t|+E") and len(patterns) < 50:
            body = re.sub(r"\d+", r"\\d+", re.escape(found.strip()))
            patterns.add(rf" *{body} ?")
    return sorted(patterns, key=lambda pattern: (-len(pattern), pattern))
