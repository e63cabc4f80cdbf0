"""The one failure that everything else in a command's output followed from."""

import logging
import re
from collections.abc import Callable
from typing import NamedTuple

from envdoc.failure.condense import condense
from envdoc.failure.deaths import (
    Death,
    crash_frames,
    deaths,
    describe_signal,
    native_exception,
    signal_of,
)
from envdoc.failure.exits import exit_line
from envdoc.failure.lines import Line, plain, split_lines
from envdoc.failure.messages import is_follow_on, is_launcher_error, names_in, steadiness_of
from envdoc.failure.model import Failure, Frame
from envdoc.failure.status_lines import last_words, went_on
from envdoc.failure.traceback_styles import first_failed_test
from envdoc.failure.tracebacks import Raised, exceptions

Stable = Callable[[str], bool]
logger = logging.getLogger(__name__)

_PEER_ABORT = r"Watchdog caught collective|ncclRemoteError|gloo::IoException"


def identify(
    output: str, returncode: int, *, stable: Stable | None = None, script: str = ""
) -> Failure:
    """The failure of a command that exited non-zero. A negative `returncode` is a signal.

    `stable` says which paths are the user's own files, the same in every run. Their `assert` and
    `raise` statements are told apart by line. By default that is the script that was run.
    `script` is its source, in which the line of its own exit is looked up.
    """
    text = plain(condense(output))
    failure, _ = locate(Parsed.of(text), returncode, stable)
    if failure:
        return failure
    message = last_words(text)[:500]
    check = exit_line(script, message, returncode)
    return Failure(kind="exit", type=f"exit {returncode}", message=message, check=check)


class Parsed(NamedTuple):
    """Plain text, with the exceptions and deaths in it."""

    text: str
    lines: list[Line]
    chains: list[Raised]
    deaths: list[Death]

    @classmethod
    def of(cls, text: str) -> "Parsed":
        lines = split_lines(text)
        return cls(text, lines, exceptions(lines), deaths(lines))

    def before(self, end: int) -> "Parsed":
        return Parsed(
            "\n".join(self.text.split("\n")[:end]),
            [line for line in self.lines if line.number < end],
            [raised for raised in self.chains if raised.line.number < end],
            [death for death in self.deaths if death.line.number < end],
        )

    def since(self, start: int) -> "Parsed":
        """Without the lines before this one. The others keep their numbers."""
        return Parsed(
            "\n" * start + self.text.split("\n", start)[-1],
            [line for line in self.lines if line.number >= start],
            [raised for raised in self.chains if raised.line.number >= start],
            [death for death in self.deaths if death.line.number >= start],
        )


def locate(
    parsed: Parsed, returncode: int | None = None, stable: Stable | None = None
) -> tuple[Failure | None, int | None]:
    """The root failure in plain text, if it shows one, and the number of the line that names it.

    A failed test comes first. Then comes a fatal signal, unless an exception led to it. Then the
    first exception that ended a process and does not merely report a lost peer or child. Here that
    is the KeyError, on rank 1:

        [rank0]: RuntimeError: Connection closed by peer
        [rank1]: KeyError: 'label'
        ChildFailedError: train.py FAILED
    """
    text, lines, raised, ended = parsed
    own_signal = signal_of(returncode) if returncode else None
    if not own_signal and (tests := exceptions(first_failed_test(lines) or [])):
        return _from_exception(_most_likely(tests)[-1], None, stable)

    launched = [death for death in ended if death.launched]
    chains = _candidates(raised, returncode, launched=bool(launched))
    root = _first_failing(chains, launched)
    killed = _fatal_signal(ended, own_signal, returncode, text)
    logger.debug(
        "fatal exception: %s; fatal signal: %s", root and root.type, killed and killed.signal
    )
    if killed and not (root and _explains(root, killed, text)):
        return _from_signal(killed, text), killed.line.number
    if root:
        return _from_exception(root, launched[0].rank if launched else None, stable)
    if returncode is None and native_exception(text):
        line = next(line for line in lines if re.search("terminat(e called|ing )", line.text))
        return _from_signal(Death("SIGABRT", None, line.rank, line, False), text), line.number
    return _without_root(chains, launched, stable)


def _without_root(
    chains: list[Raised], launched: list[Death], stable: Stable | None
) -> tuple[Failure | None, int | None]:
    """Only messages about a lost peer or child are left, and those about a peer say more."""
    told = [raised for raised in chains if not is_launcher_error(raised.type, raised.text)]
    # An exception exits with 1, so a child with another code called `exit`, and is the cause.
    left = [death for death in launched if death.code != 1 and death.rank is not None]
    if left and not left[0].signal:
        return _from_exit(left[0])
    if told:
        return _from_exception(told[0], None, stable)
    if chains and (not launched or chains[0].type == "CalledProcessError"):
        return _from_exception(chains[0], None, stable)
    if launched:
        return _from_exit(launched[0])
    return None, None


def _candidates(chains: list[Raised], returncode: int | None, *, launched: bool) -> list[Raised]:
    """The exceptions that may have ended a process."""
    chains = [raised for raised in chains if not raised.harmless]
    if returncode is None:
        return chains
    # An uncaught exception exits with 1. Any other counts only if it was the last thing said.
    plausible = launched or returncode in (1, 120) or signal_of(returncode)
    return [
        raised
        for raised in chains
        if (raised.lines_after == 0 and not _was_handled(raised))
        or (plausible and (_uncaught(raised) or _from_main(raised)))
        or (launched and _has_frames(raised))
    ]


def _was_handled(raised: Raised) -> bool:
    """Whether it was caught and printed, as around an optional import."""
    if not raised.frames or _uncaught(raised) or _from_main(raised):
        return False
    handler = raised.frames[0]
    return handler.function == "<module>" or handler.code.startswith(("import ", "from "))


def _from_main(raised: Raised) -> bool:
    """Whether `main` caught it only to print it and exit, as Hydra and many scripts do."""
    from_main = any(frame.function == "main" for frame in raised.frames[:1])
    return (from_main and raised.lines_after < 4) or "HYDRA_FULL_ERROR" in raised.text


def _uncaught(raised: Raised) -> bool:
    """Whether it ended its process. One that an `except` printed lacks the outermost frames."""
    # torch adds this prefix in sys.excepthook, which is also where rich draws its own.
    if raised.line.stream.startswith("[rank") or raised.drawn:
        return True
    if not raised.frames or raised.in_thread:
        return False
    outermost = raised.frames[0]
    if outermost.function == "<module>" and outermost.is_library:
        return outermost.path.endswith("__main__.py")
    return outermost.is_entry_point


def _has_frames(raised: Raised) -> bool:
    earlier = raised.cause or raised.context
    return not raised.in_thread and bool(raised.frames or (earlier and earlier.frames))


def _most_likely(chains: list[Raised]) -> list[Raised]:
    return [raised for raised in chains if _has_frames(raised)] or chains


def _first_failing(chains: list[Raised], launched: list[Death]) -> Raised | None:
    real = _most_likely([raised for raised in chains if not _follows(_origin(raised))])
    if not real:
        return None
    # A process dies once, so only its last exception can have ended it.
    if ranked := {raised.line.stream: raised for raised in real if raised.line.rank is not None}:
        return min(ranked.values(), key=lambda raised: (not _uncaught(raised), raised.line.number))
    if not launched:
        # A child's traceback stands before its parent's, and nothing follows an uncaught one.
        return real[-1]
    # Without prefixes the ranks share a stream, whose last tracebacks are the fatal ones.
    failed = len(
        {death.line.text for death in launched if re.match(r" *exitcode +: 1 ", death.line.text)}
    )
    of_children = [
        raised for raised in _most_likely(chains) if not is_launcher_error(raised.type, raised.text)
    ]
    fatal = [raised for raised in of_children[-max(failed, 1) :] if raised in real]
    return fatal[0] if fatal else real[-1]


def _follows(raised: Raised) -> bool:
    return is_follow_on(raised.type, raised.text)


def _origin(raised: Raised) -> Raised:
    """Go through wrappers to their cause, and from a failed clean-up to what it came after."""
    while True:
        if raised.cause and raised.cause.type not in ("Empty", "StopIteration"):
            raised = raised.cause
        elif _follows(raised) and (earlier := _interrupted(raised)):
            raised = earlier
        else:
            return raised


def _interrupted(raised: Raised) -> Raised | None:
    """What was being handled, past what Python raises for its own use, such as a cache miss."""
    earlier = raised.context
    while earlier and earlier.type == "KeyError" and _within_python(earlier.frames):
        earlier = earlier.context
    return earlier if earlier and earlier.type != "Empty" else None


def _within_python(frames: list[Frame]) -> bool:
    return bool(frames) and all(each.is_standard for each in frames)


def _fatal_signal(
    ended: list[Death], own_signal: str | None, returncode: int | None, text: str
) -> Death | None:
    # Launchers end the surviving ranks with SIGTERM, so that is the cause only if it came first.
    told = [
        death
        for index, death in enumerate(ended)
        if death.signal
        and (death.launched or returncode is None or death.signal == own_signal)
        and (death.signal != "SIGTERM" or index == 0)
    ]
    if told:
        first = next((death for death in told if death.launched), told[0])
        if _kills_the_rest(first) and first.signal == "SIGKILL" and native_exception(text):
            return first._replace(signal="SIGABRT", rank=None)
        after_an_exit = any(not death.signal for death in ended[: ended.index(first)])
        return first._replace(follows_an_exit=after_an_exit)
    if own_signal:
        return Death(
            own_signal, returncode, None, Line(text.count("\n") + 1, "", None, ""), launched=False
        )
    return None


def _kills_the_rest(death: Death) -> bool:
    """Whether MPI or srun reports it. They word the ranks they killed like the one that failed."""
    return bool(re.search(r"^(?:=|srun|signal \d)|exited on signal", death.line.text))


def _outlived(raised: Raised, death: Death, text: str) -> bool:
    """Whether the process was still at work between its exception and the signal."""
    between = "\n".join(text.split("\n")[raised.line.number + 1 : death.line.number])
    return went_on(between) or _was_handled(raised)


def _explains(raised: Raised, death: Death, text: str) -> bool:
    """Whether the signal only followed from this exception."""
    if death.follows_an_exit or raised.line.stream.startswith("[rank"):
        return True
    if death.signal == "SIGABRT":
        origin = _origin(raised)
        if _uncaught(raised) and re.search(_PEER_ABORT, text):
            return True
        return steadiness_of(origin.type, origin.text) == "chancy" or bool(
            re.search(r"without an active exception|exception not rethrown|of 'c10::Error'", text)
        )
    just_after = 0 < death.line.number - raised.line.number <= 2
    if death.signal == "SIGSEGV" and death.line.text and _uncaught(raised) and just_after:
        return True  # in clean-up, on its way out
    if _kills_the_rest(death):
        return death.signal in ("SIGKILL", "SIGTERM") and not _outlived(raised, death, text)
    # A log that goes on to a later exception is of a job that outlived the signal.
    return raised.line.number > death.line.number and not death.launched


def _from_exit(child: Death) -> tuple[Failure, int]:
    return Failure(kind="exit", type=f"exit {child.code}", rank=child.rank), child.line.number


def _from_signal(death: Death, text: str) -> Failure:
    assert death.signal
    native = native_exception(text) if death.signal == "SIGABRT" else None
    return Failure(
        kind="signal",
        type=death.signal,
        message=": ".join(filter(None, native)) if native else describe_signal(death.signal),
        frames=crash_frames(text),
        names=(native[0].rpartition("::")[2],) if native else (),
        rank=death.rank,
    )


def _from_exception(last: Raised, rank: int | None, stable: Stable | None) -> tuple[Failure, int]:
    raised = _origin(last)
    if spawned := re.search(r"-- Process (\d+) terminated", last.text):
        rank = int(spawned[1])
    failure = Failure(
        kind="exception",
        type=raised.type,
        message=raised.text,
        frames=tuple(raised.frames),
        names=names_in(raised.type, raised.text),
        rank=rank if raised.line.rank is None else raised.line.rank,
        steadiness=steadiness_of(raised.type, raised.text),
        check=_failed_check(raised, stable or _script_of(last, raised)),
    )
    return failure, raised.line.number


def _script_of(*chain: Raised) -> Stable:
    frames = (frame for raised in chain for frame in raised.frames)
    script = next((frame.path for frame in frames if not frame.is_library), None)
    return lambda path: path == script


def _failed_check(raised: Raised, stable: Stable) -> int | None:
    """The line of the user's own `assert` or `raise`, if that is what failed."""
    frames: list[Frame] = raised.frames
    if raised.type == "AssertionError" and frames and "assert" in frames[-1].function:
        # A helper such as assert_allclose checks on behalf of its caller.
        frames = [frame for frame in frames if stable(frame.path)]
    if not frames or names_in(raised.type, raised.text):
        return None
    frame = frames[-1]
    if frame.path in ("<string>", "<stdin>"):  # Python shows no source for these before 3.13
        return frame.line if raised.type == "AssertionError" and frame is raised.frames[0] else None
    is_check = raised.type == "AssertionError" or re.search(r"(?:^|: )raise\b", frame.code)
    return frame.line if is_check and stable(frame.path) else None
