"""Where the last run begins, in a file that several were appended to.

A run is over once a process has died. What comes after is another run only on evidence, since
ranks, parents and buffers go on printing for a while:

    Loading the model                 the file's opening
    Traceback ... OutOfMemoryError    an ending
    Loading the model                 the opening again, and then work: the last run begins here
    100%|##########| 4/4
"""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from envdoc.failure.deaths import Death
from envdoc.failure.lines import BLOCK_EDGE
from envdoc.failure.messages import defers, is_follow_on, is_launcher_error, steadiness_of
from envdoc.failure.status_lines import PROGRESS, did_work, worked_on
from envdoc.failure.tracebacks import Raised

_BANNER = r"nohup: (?:ignoring input|appending output|忽略输入)"
_OPENING_LINES = 4


class _Ending(NamedTuple):
    line: int
    after: int  # the first line that is no part of it
    script: str = ""  # of an exception in a process's own code
    is_echo: bool = False  # it only reports that a peer or child has gone
    is_report: bool = False  # of a launcher, about its ranks
    is_steady: bool = False


def last_run(text: str, chains: list[Raised], deaths: list[Death]) -> int:
    """The number of its first line. A thread, or several files together, count as one run."""
    endings = _endings(chains, deaths)
    if not endings or re.search(BLOCK_EDGE, text):
        return 0
    lines = text.split("\n")
    opening = _opening(lines[: endings[0].line])
    for index in reversed(range(len(endings))):
        ending, later = endings[index], endings[index + 1 :]
        between = lines[ending.line + 1 : later[0].line if later else None]
        if (banner := _first(between, lambda line: re.match(_BANNER, line))) is not None:
            return ending.line + 1 + banner
        again = _first(between, lambda line: _shape(line) in opening)
        if _starts_anew(ending, later, "\n".join(between), reopened=again is not None):
            return ending.after if again is None else ending.line + 1 + again
    return 0


def _starts_anew(ending: _Ending, later: list[_Ending], between: str, *, reopened: bool) -> bool:
    if not later:
        return (ending.is_report and worked_on(between)) or (reopened and did_work(between))
    following = later[0]
    if following.is_echo:
        return ending.is_report and reopened and did_work(between)
    if ending.is_report or not (ending.script and following.script):
        return reopened or (ending.is_report and following.is_steady)
    # A script dies once, unless it has ranks. Another script may lack what the first was to make.
    has_ranks = any(each.is_report for each in later)
    is_own_fault = reopened or following.is_steady
    return ending.script == following.script and is_own_fault and not has_ranks


def _endings(chains: list[Raised], deaths: list[Death]) -> list[_Ending]:
    endings = [_ending_of(raised) for raised in chains if _ended_a_script(raised)]
    # An exception that words a child's exit is an ending only if it ended a script too.
    taken = {raised.line.number for last in chains for raised in last.links}
    for death in (each for each in deaths if each.line.number not in taken):
        number = death.line.number
        endings.append(_Ending(number, number + 1, "", death.launched, death.launched))
    return sorted(endings)


def _ended_a_script(raised: Raised) -> bool:
    if raised.harmless or raised.in_thread or raised.drawn or not raised.frames:
        return False
    if "_ARRAY_API" in raised.text or "using NumPy 1.x" in raised.text:
        return False  # NumPy prints the whole stack above these, and carries on
    outermost = raised.frames[0]
    is_script = outermost.function == "<module>" and not outermost.package
    return is_script or outermost.function == "_run_module_as_main"


def _ending_of(raised: Raised) -> _Ending:
    number = raised.line.number
    script = next((each.path for each in raised.frames if each.function == "<module>"), "")
    return _Ending(
        number,
        raised.lines.stop,
        script if raised.line.rank is None else "",
        is_follow_on(raised.type, raised.text) or defers(raised.type, raised.text),
        is_launcher_error(raised.type, raised.text),
        steadiness_of(raised.type, raised.text) != "chancy",
    )


def _opening(lines: list[str]) -> set[str]:
    before = takewhile(lambda line: "Traceback (" not in line, lines[:40])
    before_work = takewhile(lambda line: not re.search(PROGRESS, line), before)
    shapes = [shape for shape in map(_shape, before_work) if len(re.findall(r"[^\W_]", shape)) > 8]
    return set(shapes[:_OPENING_LINES])


def _shape(line: str) -> str:
    return re.sub(r"\d+", "", line[:200].partition("%|")[0]).strip()


def _first(lines: list[str], wanted: Callable[[str], object]) -> int | None:
    """A run begins soon after the last one's end, so only that far is searched."""
    return next((index for index, line in enumerate(lines[:500]) if wanted(line)), None)
