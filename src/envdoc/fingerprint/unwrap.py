"""Rejoin JSON whose long lines an editor, a terminal or a mail program has wrapped.

A line break between two values is harmless. One inside a string was never written there, and
stands either for a space or for nothing, as the kind of wrapping shows.
"""

import re
from itertools import accumulate, takewhile

_QUOTING = re.compile(r"[ \t>]*")
_END = re.compile(r"[ \t>]*(?:```|$)")


def unwrapped(text: str) -> str:
    r"""`text` starts with the line on which the JSON does, which may be quoted.

    >>> unwrapped('> {"os": "Debian\n> GNU/Linux", "a": 1}')
    '{"os": "Debian GNU/Linux", "a": 1}'
    """
    raw = list(takewhile(lambda line: not _END.match(line), text.splitlines()))
    if not raw:
        return ""
    quoting = _QUOTING.findall(raw[0])[0]
    lines = [line.removeprefix(quoting) for line in raw]
    quotes = accumulate(re.sub(r"\\.", "", line).count('"') for line in lines)
    broken = {number for number, count in enumerate(quotes) if count % 2} - {len(lines) - 1}
    width = max((len(raw[number]) for number in broken), default=0)
    # Cut at a column, whatever stood there. A line that is one short has lost a space.
    short = [width - len(raw[number]) for number in broken]
    is_cut = max(short, default=0) <= 1 and short.count(0) > max(2, len(short) / 2)

    pieces = []
    for number, line in enumerate(lines):
        if is_cut:
            pieces.append(line + " " * (len(raw[number]) == width - 1))
            continue
        line = line.lstrip()
        word = line.rpartition(" ")[2] + "".join(lines[number + 1 : number + 2]).partition(" ")[0]
        is_split = len(raw[number]) >= width and len(word) > width - len(quoting)
        ends_word = number in broken and not (is_split or re.search(r"(?: |\w-)$", line))
        pieces.append(line + " " * ends_word)
    return "".join(pieces)
