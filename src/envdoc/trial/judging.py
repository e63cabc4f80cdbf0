"""What a run did, to its Outcome."""

import os
import re
import shutil

from msgspec.structs import replace

from envdoc.cache import cache_folder
from envdoc.errors import EnvdocError
from envdoc.failure.identify import Parsed, identify, locate
from envdoc.failure.lines import plain
from envdoc.failure.model import Failure, Frame
from envdoc.hook.inside.trackers import TRACKERS
from envdoc.process.standalone.passing import OUT_OF_TIME, PASSED
from envdoc.stall.timeouts import hung_at
from envdoc.trial.isolation_faults import check_isolation
from envdoc.trial.outcome import Outcome
from envdoc.trial.outside import stops
from envdoc.trial.repro import Repro
from envdoc.trial.setup import Setup
from envdoc.trial.worker.run import RunRecord
from envdoc.units import format_duration, format_size

CANNOT_START = "cannot start"
_SKIP_CODE = 125
_HANGS = {
    "idle": "with no output, CPU use or I/O",
    "spinning": "busy, with no output or I/O",
    "endless": "far beyond any other run",
}
_MOST_WRITES = 200
_MOST_DEATHS = 8
_DEATH = re.compile(
    r"Traceback|Error\b|Fatal Python error|\bKilled\b"
)  # spares most runs the parsing
_NOT_PRELOADED = re.compile(r"object '(.+?)' from LD_PRELOAD cannot be preloaded")


def judge(ran: RunRecord, repro: Repro, setup: Setup) -> tuple[Outcome, str]:
    """The outcome, and the text of its log. Neither is redacted."""
    ended, records, reached = ran["ended"], ran["records"], ran["reached"]
    output, stacks = ended["output"], ran["stacks"]
    check_isolation(ran)
    for module, origin in records.get("shadowed", ()):
        raise EnvdocError(
            f"the repro imports `{module}` from `{origin}`, not from the release under test",
            hint="run it from another folder, or take that one off PYTHONPATH",
        )
    failure = _failure(ran, output, repro)
    if failure and "No space left on device" in output and repro.in_place and _disk_is_full():
        raise EnvdocError("the disk is full", hint="free some space and run the same command again")
    if failure:
        _check_trackers(failure, records.get("trackers", []))
    reason = _why_untestable(ran, repro, failure)
    is_cut_short = ended["stopped"] not in (None, PASSED)
    outcome = Outcome(
        verdict="untestable" if reason else "fail" if failure else "pass",
        failure=None if reason else failure,
        swallowed=[] if reason or failure or is_cut_short else _swallowed(output),
        reason=reason,
        hung=ended["stopped"] in _HANGS,
        seconds=round(ended["seconds"], 3),
        peak_memory=ended["peak_memory"] if repro.max_memory else None,
        cores=ended["cpu_seconds"] / (ended["seconds"] or 1),
        largest_process=ended["peak_memory"],
        metric=_number(ran["metric"]),
        metrics=reached["metrics"],
        readings=ran["compared"].get("readings", []),
        costs=ran["compared"].get("costs", {}),
        stopped_early=ended["stopped"] == PASSED,
        pass_match=reached["said"],
        progress=reached["gauges"],
        last_output=reached["last_output"],
        stacks=stacks,
        stopped_at=sorted({stop.service for stop in stops(ran)}),
        not_preloaded=_not_preloaded(output, setup),
        imported=sorted({*records["imports"]} - {""}) if "imports" in records else None,
        calls=list(dict.fromkeys(map(tuple, records.get("calls", ())))),
        overruled=sorted({*records.get("overruled", ())}),
        wrote=[path.encode(errors="replace").decode() for path in ran["wrote"][:_MOST_WRITES]],
    )
    return outcome, output + (
        f"\n[envdoc: the stacks when time ran out]\n{stacks}" if stacks else ""
    )


def _check_trackers(failure: Failure, put_offline: list[str]) -> None:
    """A failure that envdoc caused must not be bisected, as when a job needs a W&B artifact."""
    for module in put_offline if "offline" in failure.message.lower() else ():
        if any(f"/{module}/" in frame.path for frame in failure.frames):
            raise EnvdocError(
                f"runs keep `{module}` offline, and the repro needs it online: {failure.message}",
                hint=f"with `--allow {TRACKERS[module][0]}`, every run is logged for real",
            )


def _why_untestable(ran: RunRecord, repro: Repro, failure: Failure | None) -> str | None:
    for path in ran["records"].get("torch_extensions", ()):
        return f"it loads {os.path.basename(path)}, which was built for another torch"
    if ran["ended"]["stopped"] == OUT_OF_TIME:
        return f"its time ran out after {format_duration(ran['ended']['seconds'])}"
    if (how := _HANGS.get(ran["ended"]["stopped"] or "")) and ran["matched"] is None:
        return f"it hung, {how}, and was stopped after {format_duration(ran['ended']['seconds'])}"
    for stop in () if failure else stops(ran):
        if stop.is_after_error or locate(Parsed.of(ran["ended"]["output"]))[0]:
            return f"it was stopped at {stop.service} after an error, so it may not have passed"
    if ran["ended"]["returncode"] == _SKIP_CODE:
        return f"the repro exited with {_SKIP_CODE}"
    if repro.metric and not failure and _number(ran["metric"]) is None:
        return f"it printed no number that matches `{repro.metric}`"
    if repro.compare and not (failure or ran["untestable"] or any(ran["compared"].values())):
        return f"it gave no {repro.compare} to compare"
    return ran["untestable"]


def _not_preloaded(output: str, setup: Setup) -> str | None:
    """The dynamic loader only warns. What the user's own shell preloads is as it is for them."""
    own = None if setup.image else os.environ.get("LD_PRELOAD")
    missed = setup.variables.get("LD_PRELOAD", own) != own and _NOT_PRELOADED.search(output)
    return f"`{missed[1]}` cannot be preloaded" if missed else None


def _failure(ran: RunRecord, output: str, repro: Repro) -> Failure | None:
    ended = ran["ended"]
    if ran["unstartable"]:
        message = ran["unstartable"]
        return Failure(kind="exit", type=CANNOT_START, message=message, steadiness="certain")
    if ran["matched"] is not None:
        return Failure(kind="match", type="matched", message=ran["matched"])
    if repro.max_memory and ended["peak_memory"] > repro.max_memory:
        message = f"more than {format_size(repro.max_memory)} in use"
        return Failure(kind="memory", type="memory", message=message, steadiness="usual")
    if stops(ran) or ended["stopped"] == PASSED or ran["reached"]["said"] is not None:
        return None  # that counts as its end
    if repro.timeout and ended["stopped"]:
        return _hang(ran["stacks"], repro.timeout, repro)
    if not ended["returncode"]:
        return None
    sources = (path.read_text("utf-8", "replace") for path in repro.scripts)
    script = "\n".join([*sources, *repro.argv])  # the latter for `python -c` and `sh -c`
    failure = identify(output, ended["returncode"], script=script)
    return replace(failure, frames=_exited_at(ran)) if failure.kind == "exit" else failure


def _exited_at(ran: RunRecord) -> tuple[Frame, ...]:
    """Nowhere, if several calls gave the run's code, as a launcher's and its child's do."""
    exits, returncode = ran["records"].get("exits", ()), ran["ended"]["returncode"]
    stacks = {
        tuple(Frame(*frame) for frame in stack) for code, stack in exits if code % 256 == returncode
    }
    return stacks.pop() if len(stacks) == 1 else ()


def _swallowed(output: str) -> list[Failure]:
    """Deaths that the exit code hides, as that of `python train.py | tee log` does."""
    found: list[Failure] = []
    parsed = Parsed.of(plain(output) if _DEATH.search(output) else "")
    while len(found) < _MOST_DEATHS:
        failure, line = locate(parsed)
        if not (failure and failure.kind == "signal"):
            failure, line = locate(parsed, 1)  # which leaves out what was caught and printed
        if not failure or line is None:
            break
        found.append(failure)
        parsed = parsed.before(line)
    return found


def _hang(stacks: str, timeout: float, repro: Repro) -> Failure:
    frames = hung_at(stacks)
    message = f"still running after {format_duration(timeout)}"
    message += f", in `{frames[-1].function}`" if frames and frames[-1].name != "<module>" else ""
    scripts = {path.name for path in repro.scripts} | {"<string>"}
    own = [f.line for f in frames if not f.site_path and os.path.basename(f.path) in scripts]
    return Failure(
        kind="hang", type="hang", message=message, frames=frames, check=own[-1] if own else None
    )


def _number(text: str | None) -> str | None:
    pattern = r"(?i)[-+]?(?:(?:\d[\d,]*\.?\d*|\.\d+)(?:e[-+]?\d+)?|\bnan\b|\binf\b)"
    numbers = re.findall(pattern, text or "")
    return (
        re.sub(r",(?=\d{3}\b)", "", numbers[-1]).rstrip(",").replace(",", ".") if numbers else None
    )


def _disk_is_full() -> bool:
    return shutil.disk_usage(cache_folder()).free < 16 << 20
