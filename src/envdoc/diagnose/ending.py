"""The lines of a log that tell how its job ended."""

import re

from envdoc.failure.digest import LogDigest
from envdoc.failure.lines import HEADER
from envdoc.failure.messages import defers
from envdoc.failure.model import Failure
from envdoc.failure.status_lines import FINISHED, PROGRESS, did_work, kept_printing, worked_on

_LAST_LINES = 4
_LINES_ABOVE_A_FAILURE = 12
_REACH = 120
_BLOCK_END, _MOST_BLOCKS = r"```$|==> .* <==$", 8  # of a thread's code blocks, or of several files
# Stacks, and what a scheduler, a launcher or a job script prints once the program has gone.
_EPILOGUE = (
    r"(?i)^\W*$|^\s|^[a-z][a-z ./()_-]{1,32}(?:: |=| : )|^[-=*#+@]|^File |^\w{3} .* \d\d:\d\d:\d\d"
    r"|\bjob\b|finish|complete|done|\bend(?:ed)?\b"
)
# Threads and clean-up, whose exceptions are printed and end nothing.
_BACKGROUND = r"_bootstrap_inner|_run_finalizers|__del__|_feed|_serve$|resource_tracker"
_LOGGED = r"(?m)^.{0,60}\b(?:INFO|DEBUG)\b(?!.*HTTP/\d)"
_ENDED = r"(?i)traceback|error\b|shut(?:ting)? ?down|exit|kill|terminat|fail|abort"


def was_outlived(failure: Failure, digest: LogDigest, after: str) -> bool:
    """Whether the job went on from its root error, given what the log says `after` it."""
    if "exits with return code" in after or "ChildFailedError" in after:
        return False
    if _is_in_background(failure):
        return did_work(after) or bool(re.search(FINISHED, digest.text))
    if worked_on(after):
        return True
    if failure.kind != "exception" or not was_caught(failure, digest):
        return False
    rest = after.partition("\n")[2]
    is_calm = len(re.findall(_LOGGED, rest)) >= 10 and not re.search(_ENDED, rest)
    if failure.frames and failure.frames[0].function == "main":  # it prints the error, and exits
        rest = re.sub(FINISHED, "", rest)
    return is_calm or did_work(rest) or kept_printing(rest)


def was_caught(failure: Failure, digest: LogDigest) -> bool:
    """A handler prints only the frames below itself, or none."""
    if not failure.frames:
        return True
    outermost = failure.frames[0]
    is_import = outermost.function == "<module>" and outermost.package
    # The first exception of a chain was caught too, and then another was raised.
    return len(digest.chain) == 1 and bool(is_import or not outermost.is_entry_point)


def _is_in_background(failure: Failure) -> bool:
    return any(re.search(_BACKGROUND, f"{x.path} {x.function}") for x in failure.frames[:1])


def is_wrapper(failure: Failure) -> bool:
    """Whether the reason is above it, as for a signal, an exit code or a child's failure."""
    return failure.kind != "exception" or defers(failure.type, failure.message)


def ending_of(digest: LogDigest) -> list[range]:
    """The root error, the exceptions chained to it, and the last words above a wrapper."""
    failure, root = digest.failure, digest.failure_line
    if failure and _is_in_background(failure):
        return []
    own = sorted(digest.chain, key=lambda lines: lines.start != root)
    if failure and failure.frames and not is_wrapper(failure):
        # A failed test's error is in no chain.
        return own or ([] if root is None else [range(root, root + 3)])
    if failure:
        return [*own, last_lines(digest)]
    lines = digest.text.split("\n")
    ends = [number for number, line in enumerate(lines) if re.match(_BLOCK_END, line)]
    return [_above(lines, end, digest) for end in (len(lines), *ends[:_MOST_BLOCKS])]


def last_lines(digest: LogDigest) -> range:
    """Those above the root error and its traceback."""
    lines, failure = digest.text.split("\n"), digest.failure
    end = len(lines) if digest.failure_line is None else min(digest.failure_line + 1, len(lines))
    if failure and failure.kind == "exception" and failure.frames:
        end = next((i for i in reversed(range(end)) if HEADER in lines[i]), end)
    return _above(lines, end, digest)


def _above(lines: list[str], end: int, digest: LogDigest) -> range:
    """What was printed since the last sign of work, back to a few lines of the program's own."""
    most = _LINES_ABOVE_A_FAILURE if digest.failure else _LAST_LINES
    start, counted = end, 0
    while start > max(end - _REACH, digest.run_line) and counted < most:
        start -= 1
        line = lines[start][:300]
        if re.search(PROGRESS, line) or "100%|" in line:
            break  # an error may have been printed onto the end of a progress bar
        counted += not re.search(_EPILOGUE, line)
    return range(start, end)
