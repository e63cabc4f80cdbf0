"""Output of any size to a bounded part that keeps its start, its end and each kind of trouble.

A trial's worker uses this too, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import re
from collections import Counter, deque
from functools import lru_cache
from typing import TYPE_CHECKING, Iterable

if TYPE_CHECKING:
    from envdoc.failure.words import WordSearch

BLOCK = 1 << 18
_TAIL_BLOCKS = 3
_KEPT = 1 << 19  # of the middle's earliest trouble, and as much again of its latest
_REPEATS = 8  # of lines that differ only in their numbers
_SHAPES = 100_000
_CROWDED = 40  # repeats in a block, beyond which finding each costs more than sorting all
_ROUTINE, _FLOOD = 1000, 1 << 14  # lines of one shape in a text, and bytes of such in a row
_NUMBERED_NAME = re.compile(rb"[\s|+*-]*(?:export )?[A-Za-z_][\w.-]*\d")  # `plugin-7==1.0` is news
_CONTEXT = 600
_LONGEST_TRACEBACK = 1 << 16
_DIGITS = b"0123456789"
_GAP = b"[...]\n"
_TROUBLE = (
    "Error|ERROR|error:|error |Exception|Warning:|WARN|Failed|failed|FAIL|Fatal|FATAL|Killed|Xid"
    "|ignal|Segmentation|Illegal |Aborted|terminate|Assertion|ut of memory|oom-kill|oom_kill"
    "|timeout|imed out|No space|annot |not found|oo many open|CANCELLED|return code"
    "|exitcode|LD_PRELOAD|MALLOC_CONF|mismatch|access fault|KeyboardInterrupt"
)
# Generated text is full of the words above. Once they have used up their room, only these count.
_GRAVE_TROUBLE = (
    "Error:|Exception:|exception:|Killed|Xid |NCCL WARN|CCL_ERROR|Fatal Python|core dumped"
    "|terminate called|oom-kill|oom_kill|exitcode|return code|Watchdog|fatal error|CANCELLED"
)


@lru_cache
def _searcher(words: str) -> WordSearch:
    from envdoc.failure.words import WordSearch

    return WordSearch(words.split("|"))


class Condenser:
    """Takes UTF-8 in pieces of any size. Output under a megabyte comes back whole.

    The first and last blocks are kept. Of the others only lines with a word of trouble stay, with
    their tracebacks, and of those that differ only in numbers just a few. So amid a million lines
    of `step 7: Warning: slow`, one KeyError is kept, with `[...]` on either side.
    """

    def __init__(self) -> None:
        self._pending: list[bytes] = []
        self._pending_size = 0
        self._tail: deque[bytes] = deque()
        self._previous = b""
        self._earliest: list[bytes] = []
        self._latest: deque[bytes] = deque()
        self._earliest_size = self._latest_size = 0
        self._seen: Counter[int] = Counter()
        self._crowded = False
        self._ends_in_gap = False

    def feed(self, data: bytes) -> None:
        self._pending.append(data)
        self._pending_size += len(data)
        if self._pending_size <= BLOCK:
            return
        data, start = b"".join(self._pending), 0
        while len(data) - start > BLOCK:
            end = _line_start(data, start + BLOCK)
            self._tail.append(data[start:end])
            start = end
            if len(self._tail) > _TAIL_BLOCKS:
                self._retire(self._tail.popleft())
        self._pending, self._pending_size = [data[start:]], len(data) - start

    def _retire(self, block: bytes) -> None:
        if self._previous:
            self._sift(block)
        else:
            self._keep(block)
        self._previous = block

    def text(self) -> str:
        parts = (*self._earliest, *self._latest, *self._tail, *self._pending)
        return b"".join(parts).decode("utf-8", "replace")

    @property
    def _has_room(self) -> bool:
        return self._earliest_size < BLOCK + _KEPT

    def _sift(self, block: bytes) -> None:
        kept_to = 0
        for start, end in self._new_trouble(block):
            if end <= kept_to:
                continue
            first = _line_start(block, max(start - _CONTEXT, 0))
            header = block.rfind(
                b"Traceback (most", max(start - _LONGEST_TRACEBACK, kept_to), start
            )
            if header >= 0:
                first = min(first, _line_start(block, max(header - _CONTEXT, 0)))
            elif not kept_to and b'File "' in block[first:start]:  # it began in the last block
                header = self._previous.rfind(b"Traceback (most", -_LONGEST_TRACEBACK)
                if header >= 0 and self._ends_in_gap:
                    self._keep(self._previous[_line_start(self._previous, header) :])
                first = 0 if start < _LONGEST_TRACEBACK else first
            if first > kept_to:
                self._keep(_GAP)
            last = max(end + 1, _line_start(block, min(end + _CONTEXT, len(block))))
            self._keep(block[max(first, kept_to) : last])
            kept_to = last
        if kept_to < len(block):
            self._keep(_GAP)

    def _new_trouble(self, block: bytes) -> list[tuple[int, int]]:
        """The start and end of each line that tells of trouble and is no mere repeat."""
        search = _searcher(_TROUBLE if self._has_room else _GRAVE_TROUBLE)
        # A warning on every step would cost a turn of the loop below for each line.
        if self._crowded and not (
            search.occurs_in(block) and search.occurs_in(self._without_repeats(block))
        ):
            return []
        if len(self._seen) > _SHAPES:
            self._seen.clear()
        spans, end, repeats = [], 0, 0
        for position in search.places(block):
            if position >= end:
                start = _line_start(block, position, earliest=end)
                end = block.find(b"\n", position, position + 4096)
                end = position + 4096 if end < 0 else end
                shape = hash(block[start:end].translate(None, _DIGITS))
                self._seen[shape] += 1
                if self._seen[shape] <= _REPEATS:
                    spans.append((start, end))
                else:
                    repeats += 1
        self._crowded = repeats > _CROWDED
        return spans

    def _without_repeats(self, block: bytes) -> bytes:
        """Each shape of line once, less those that have been kept often enough."""
        shapes = set(block.translate(None, _DIGITS).split(b"\n"))
        return b"\n".join(each for each in shapes if self._seen.get(hash(each), 0) < _REPEATS)

    def _keep(self, part: bytes) -> None:
        if part is _GAP and self._ends_in_gap:
            return
        self._ends_in_gap = part is _GAP
        if self._has_room:
            self._earliest.append(part)
            self._earliest_size += len(part)
            return
        self._latest.append(part)
        self._latest_size += len(part)
        while self._latest_size > _KEPT:
            self._latest_size -= len(self._latest.popleft())


def _line_start(data: bytes, position: int, earliest: int = 0) -> int:
    """Progress bars end their lines with a carriage return, and a binary blob not at all."""
    earliest = max(earliest, position - 4096)
    start = data.rfind(b"\n", earliest, position)
    return (start if start >= 0 else data.rfind(b"\r", earliest, position)) + 1 or earliest


def condense(text: str) -> str:
    return text if len(text) < BLOCK else condense_blocks([text.encode("utf-8", "replace")])


def condense_blocks(blocks: Iterable[bytes]) -> str:
    condenser = Condenser()
    for block in blocks:
        condenser.feed(block)
    return condenser.text()


def without_floods(text: str) -> str:
    """Cut each long stretch of routine lines down to its first pages, for readers that are slow.

    A line is routine if, but for its numbers, it comes a great many times: `step 7 loss 0.3`.
    """
    if len(text) <= _FLOOD:
        return text
    data = text.encode("utf-8", "replace")
    shapes = data.translate(None, _DIGITS).split(b"\n")
    counts, kept, size = Counter(shapes), [], 0
    for line, shape in zip(data.split(b"\n"), shapes):
        size = size + len(line) if counts[shape] > _ROUTINE else 0
        if size <= _FLOOD or _NUMBERED_NAME.match(line):
            kept.append(line)
    return b"\n".join(kept).decode() + "\n" * (size > _FLOOD and text.endswith("\n"))
