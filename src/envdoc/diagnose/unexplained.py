"""What to tell the user when no rule explains how the job ended."""

import re
import sys
from functools import partial

from envdoc.diagnose.catalogue import NO_KNOWN_CAUSE, distribution_of
from envdoc.diagnose.evidence import Evidence
from envdoc.diagnose.finding import Finding
from envdoc.diagnose.matching import bisect_advice
from envdoc.failure.digest import clip
from envdoc.failure.model import Failure

_finding = partial(Finding, id=NO_KNOWN_CAUSE, severity="info")


def no_known_cause(failure: Failure | None, evidence: Evidence, quotes: list[str]) -> Finding:
    """`quotes` are the lines that go with the root error: its chain, or what stands above it."""
    if failure is None and evidence.run:
        return _finding(
            title=f"No known environment cause for exit code {evidence.run.returncode}",
            why="The command printed no error that envdoc knows.",
            evidence=[],
            fix="Look up that exit code in the command's own source or manual.",
        )
    if failure is None:
        return _finding(
            title="No known environment problem",
            why="The text shows no fatal error, and nothing known to break training.",
            evidence=[clip(line, 500) for line in quotes],
            fix="If a job hangs or dies in silence, watch it: `envdoc run -- YOUR_COMMAND`.",
        )
    if failure.type in ("SIGTERM", "SIGINT", "SIGHUP", "KeyboardInterrupt"):
        return _finding(
            title="No known environment cause: the job was told to stop",
            why="A person, a scheduler or a launcher sent the signal. The log does not say which.",
            evidence=[failure.summary],
            fix="Look at the scheduler's record of the job, and at the logs of its other nodes.",
        )
    lines = [clip(failure.summary, 500)]
    own = [frame for frame in failure.frames if not (frame.package or frame.is_standard)]
    for frame in dict.fromkeys([*failure.frames[-1:], *own[-1:]]):
        lines.append(f"in {frame.function}, {frame.path}:{frame.line}")
    lines += [clip(line, 500) for line in quotes]
    fix = "Run `envdoc doctor` in the job's environment, or search for the error's own words."
    if package := _changed_package(failure, evidence):
        fix += f"\n{bisect_advice(package, evidence)}"
    else:
        fix += "\nIf this once worked, compare: `envdoc bisect --good OLD_REPORT -- YOUR_COMMAND`."
    return _finding(
        title=f"No known environment cause for this {failure.type}",
        why="This is the root error, and envdoc does not know what caused it. "
        "That does not rule out the environment or a package's version.",
        evidence=lines,
        fix=fix,
    )


def _changed_package(failure: Failure, evidence: Evidence) -> str | None:
    """The package whose interface may have changed."""
    if failure.steadiness != "certain":
        return None
    named = re.search(r"(?:module|from) '([A-Za-z]\w*)", failure.summary)
    if named and named[1] not in sys.stdlib_module_names:
        name = distribution_of(named[1])
        # The module may as well be the user's own.
        if name in evidence.versions or "-packages" in failure.summary:
            return name
    modules = filter(None, (frame.package for frame in reversed(failure.frames)))
    return next(map(distribution_of, modules), None)
