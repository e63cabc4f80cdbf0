"""`envdoc run`: a flight recorder for failures that leave no message."""

import contextlib
import os
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from envdoc.cli.parameters import (
    PATH,
    argument,
    flag,
    format_option,
    option,
    output_option,
    python_option,
    subcommand,
)
from envdoc.cli.shared import Destination, say
from envdoc.errors import EnvdocError, refuse_on_windows
from envdoc.redact import Redactor, mask
from envdoc.units import parse_duration

if TYPE_CHECKING:
    from envdoc.watch.record import Recording


# The options after the command's first word are the command's own.
@subcommand(allow_interspersed_args=False)
@argument("words", "-- CMD...", "The command to watch.", nargs=-1)
@option(
    "--stall",
    "TIME",
    "Look into a job that makes no progress for this long, or never with `off`. "
    "Default: a torch job's own rhythm decides.",
)
@flag("--last", "Run nothing; report on the last job to end.")
@option("--recording", "FILE", "Run nothing; report on this recording.", type=PATH)
@python_option
@format_option
@output_option
def command(
    words: Sequence[str],
    stall: str | None,
    last: bool,
    recording: Path | None,
    python: str | None,
    format: str | None,
    output: Path | None,
) -> None:
    """Watch a command, and explain how it died or why it stalls.

    It samples memory, descriptors and /dev/shm. It exits as the command did, and adds nothing to
    the command's standard output.

    \b
    Examples:
      envdoc run -- python train.py
      envdoc run -o report.md -- torchrun --nproc-per-node 8 train.py
      envdoc run --stall 2m -- bash launch.sh
      envdoc run --last -o report.md
    """
    if bool(words) + last + bool(recording) != 1:
        raise EnvdocError(
            "give one of a command, `--last` and `--recording`",
            hint="for example `envdoc run -- python train.py`",
        )
    refuse_on_windows("`envdoc run`")
    if words:
        from envdoc.fingerprint.interpreter import find_interpreter

        destination = Destination(format, output, inputs=words)
        after = None if stall is None else 0 if stall == "off" else parse_duration(stall)
        python = python and find_interpreter(python)
        _watch(words, python, after, destination, asked=bool(format or output))

    from envdoc.diagnose.engine import redacted_report
    from envdoc.diagnose.evidence import Evidence
    from envdoc.render.report import renderers
    from envdoc.watch import store

    path = recording or store.latest_path()
    destination = Destination(format, output, inputs=[path])
    saved = store.load(path)
    running = store.running_paths()
    watched = saved.run.returncode is None and path.resolve() in running
    mask(saved.variables or {})
    report = redacted_report(Evidence.of_recording(saved, running=watched))
    if last and running and path not in running:
        say(f"A job is still running: envdoc run --recording {shlex.quote(str(running[-1]))}")
    destination.write(renderers(report))


def _watch(
    words: Sequence[str],
    python: str | None,
    stall: float | None,
    destination: Destination,
    *,
    asked: bool,
) -> NoReturn:
    """Whatever goes wrong in envdoc, the command runs, and its exit is envdoc's."""
    from envdoc.process.foreground import Foreground

    job = Foreground(words)
    try:
        from envdoc.watch.recorder import Recorder

        keeper = _Keeper(destination)
        recorder = Recorder(
            job,
            python=python,
            keep=keeper.checkpoint,
            warn=say,
            explain=_explain_stall,
            stall=stall,
        )
        recorder.start()
    except EnvdocError:
        raise
    except Exception as error:
        _complain("cannot watch the command, so it runs unwatched", error)
        job.run_in_place()
    try:
        _conclude(recorder.finish(), keeper, destination, asked)
    except Exception as error:
        _complain("cannot finish the report", error)
    finally:
        job.exit()


def _explain_stall(recording: "Recording") -> str:
    from envdoc.diagnose.engine import redacted_report
    from envdoc.diagnose.evidence import Evidence
    from envdoc.render.run import stall_notice

    evidence = Evidence.of_recording(recording, running=True)
    evidence.run = None  # the gauges give their own warnings
    return stall_notice(redacted_report(evidence, measured_only=True))


def _complain(what: str, error: Exception) -> None:
    with contextlib.suppress(OSError):
        say(Redactor.secrets_only().text(f"envdoc: {what}: {str(error) or repr(error)}"))


class _Keeper:
    """Saves the recording in the cache, if that can be written to."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._path: Path | None = None
        if destination.path:  # imported now, or the first checkpoint's CPU budget would pay for it
            import envdoc.diagnose.engine
            import envdoc.render.report  # noqa: F401

    def checkpoint(self, recording: "Recording") -> None:
        self.save(recording)
        # The cache goes with a container, so the report that was asked for is kept current too.
        if self._destination.is_plain_file and recording.run.seconds > 1:
            from envdoc.diagnose.engine import redacted_report
            from envdoc.diagnose.evidence import Evidence
            from envdoc.render.report import renderers

            report = redacted_report(Evidence.of_recording(recording), measured_only=True)
            self._destination.save(renderers(report)[self._destination.format]())

    def save(self, recording: "Recording") -> str:
        """Returns what to tell the user."""
        from envdoc.watch import store

        try:
            self._path = self._path or store.new_path()
            store.save(recording, self._path)
        except (OSError, EnvdocError) as error:
            return f"envdoc: cannot keep the recording: {error}"
        path = shlex.quote(str(self._path))
        return f"To attach this to an issue: envdoc run --recording {path} -o run.md"

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            if self._path:
                self._path.unlink()


def _conclude(
    recording: "Recording", keeper: _Keeper, destination: Destination, asked: bool
) -> None:
    from msgspec.structs import replace

    from envdoc.diagnose.engine import diagnose, redacted_report
    from envdoc.diagnose.evidence import Evidence
    from envdoc.watch.examining import examine

    run = recording.run
    stopped_by_user = "SIGINT" in run.signals or run.returncode == -signal.SIGPIPE
    failed = run.returncode != 0 and not stopped_by_user
    without_output = Evidence.of_recording(replace(recording, output=""))  # which is slow to read
    # A rank that is merely slow is no reason to speak of a job that ended well.
    measured = diagnose(without_output, ignore=["straggler"], measured_only=True)
    if not (failed or asked or measured):
        keeper.discard()
        return
    keeper.save(recording)  # twice, since a scheduler's SIGKILL may be close behind its SIGTERM
    examine(recording)
    advice = keeper.save(recording)

    from envdoc.render.report import renderers
    from envdoc.render.run import run_brief

    report = redacted_report(Evidence.of_recording(recording))
    if not destination.path and destination.format != "text":
        click.echo(renderers(report)[destination.format](), err=True)
        return
    if failed or any(finding.severity != "info" for finding in report.findings) or not asked:
        colour = False if os.environ.get("NO_COLOR") else None
        with contextlib.suppress(OSError):  # the report's file may be on a disk that has room
            click.echo(f"\n{run_brief(report)}\n", err=True, color=colour)
    if destination.path:
        destination.write(renderers(report))
    else:
        say(advice)
