"""Search again in conda's builds, if wheels have left the matter open."""

from collections.abc import Callable

from envdoc.bisect.axes import Axis, Start, conda
from envdoc.bisect.cause import Cause
from envdoc.bisect.conclusion import Conclusion, Unfinished
from envdoc.errors import EnvdocError
from envdoc.trial.outcome import Untestable


def reconsidered(
    first: Conclusion, start: Start, conclude: Callable[[Axis], Conclusion]
) -> Conclusion:
    """The better of the `first` Conclusion, and one that `conclude` reaches in conda's builds."""
    if isinstance(first.found, Unfinished):
        return first
    tester = first.main.tester
    was_condas = any(run.setup.conda for run in tester.history.runs)
    if was_condas or (first.causes and not any(map(_may_be_its_libraries, first.causes))):
        return first
    notes = tester.history.take_notes()
    try:
        if axis := conda.axis(start, first.asked[0].axis):
            tester.reporter.say("That leaves conda's own builds, so they are varied next.")
            second = conclude(axis)
            if second.causes or not first.causes:
                return second
            notes.append(f"conda's builds told no more: {second.found}")
    except (EnvdocError, Untestable) as error:
        is_needed = start.sources and conda.own_builds(start.base, start.runner)
        if isinstance(error, EnvdocError) and is_needed and not first.causes:
            raise
        notes.append(f"conda's builds were not varied: {error}.")
    tester.history.take_notes()  # the first answer stands, and so do its notes
    for note in notes:
        tester.history.add_note(note)
    return first


def _may_be_its_libraries(cause: Cause) -> bool:
    """conda's copy of a package loads the libraries of the environment that it came from."""
    sides = (trial.environment for trial in (cause.passing, cause.failing))
    copies = (side.packages.get(cause.change.name) for side in sides if side)
    is_condas = any(copy and copy.installer == "conda" for copy in copies)
    return cause.change.kind == "package" and is_condas and not cause.is_explained
