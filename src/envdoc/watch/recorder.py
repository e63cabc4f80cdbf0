"""Run a command, and keep a recording of it up to date until it ends."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from datetime import datetime, timezone

import psutil
from msgspec.structs import replace

from envdoc.errors import EnvdocError
from envdoc.failure.condense import Condenser
from envdoc.fingerprint.variables import ml_variables
from envdoc.process.foreground import Foreground
from envdoc.redact import mask
from envdoc.watch.examining import examine
from envdoc.watch.log_files import has_other_writers
from envdoc.watch.pace import Pace
from envdoc.watch.processes import Processes, python_of
from envdoc.watch.record import Gauge, Recording, Run
from envdoc.watch.sampler import Sampler
from envdoc.watch.snapshot_keeper import SnapshotKeeper
from envdoc.watch.stalls.inside import Inside
from envdoc.watch.stalls.pythonpath import would_notice_hook
from envdoc.watch.stalls.watcher import StallWatcher
from envdoc.watch.trend import forecast

_WARNED_OF: tuple[Gauge, ...] = ("memory", "descriptors", "shm")
_TAIL = 1 << 14
# Seconds. By then a launch script has set the job up, and a fingerprint adds little to its cost.
_EXAMINE_AFTER = 120


class Recorder:
    """`keep` is handed the recording from time to time, and `warn` any limit that is coming.

    `explain` words a stall for the terminal. `stall` is the seconds after which to look into one:
    None leaves that to the job's rhythm, and 0 is never.
    """

    def __init__(
        self,
        command: Foreground,
        *,
        python: str | None,
        keep: Callable[[Recording], None],
        warn: Callable[[str], None],
        explain: Callable[[Recording], str],
        stall: float | None = None,
    ) -> None:
        self._command = command
        self._chosen_python = python
        self._keep = keep
        self._warn = warn
        self._explain = explain
        self._stall_after = stall
        self._inside: Inside | None = None
        self._stalls: StallWatcher | None = None
        self._saving = threading.Lock()
        self._unwarned = list(_WARNED_OF)
        self._warnings: list[str] = []
        self._output = Condenser()
        self._tail = b""
        # The job may print any of their secrets, and a launch script may add to them.
        self._variables_seen = set(os.environ.items())
        self._listening = threading.Lock()
        self._ended = threading.Event()
        self._keeping = Pace(share=0.0015, least=0.5, ramp=0.2, credit=0.05)
        run = Run(
            command=[os.fsencode(word).decode(errors="replace") for word in command.argv],
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        )
        self._recording = Recording(run=run, python=python or python_of(command.argv[0]))
        self._snapshots = SnapshotKeeper(self._recording)

    def start(self) -> None:
        """If this raises, the command has not been started."""
        self._sampler = Sampler(self._recording.run)
        if self._stall_after != 0:
            if self._stall_after or not would_notice_hook(self._command.argv):
                with contextlib.suppress(OSError, EnvdocError):  # the stacks can still be read
                    self._inside = Inside(thorough=bool(self._stall_after))
            self._stalls = StallWatcher(self._inside, self._stall_after, self._on_stall)
        try:
            self._command.start(self._hear, self._inside.variables() if self._inside else {})
        except Exception:
            self._remove_hook()
            raise

    def finish(self) -> Recording:
        """Watch the command to its end."""
        run, command = self._recording.run, self._command
        watcher = threading.Thread(target=self._watch, args=(self._sampler, command), daemon=True)
        watcher.start()
        self._snapshots.start()
        try:
            if self._stalls:
                self._stalls.start(command.pid)
            returncode = command.wait(on_exit=self._ended.set)
            watcher.join()
            with self._saving, contextlib.suppress(OSError):  # the hook's folder may be gone
                run.stall = self._stalls.finish(returncode) if self._stalls else None
        finally:
            self._remove_hook()
        self._snapshots.finish(returncode)
        self._mask_secrets()
        run.returncode = returncode
        run.signals = _names(command)
        with contextlib.suppress(OSError):
            run.log_disk_full = any(file.disk_is_full for file in command.log_files)
        self._recording.output = self._commands_own(self._output.text())
        return self._recording

    def _remove_hook(self) -> None:
        if self._inside:
            self._inside.close()

    def _on_stall(self, is_news: bool) -> None:
        recording = self._copy(self._command)
        self._checkpoint(recording)
        if is_news and (stall := recording.run.stall) and not self._ended.is_set():
            resumed = stall.course == "resumed"
            self._say("envdoc: the job has gone on" if resumed else self._explain(recording))

    def _commands_own(self, output: str) -> str:
        """Take envdoc's warnings out of the output. They are in it if both print to one file."""
        for warning in self._warnings:
            output = output.replace(f"{warning}\n", "")
        return output

    def _hear(self, chunk: bytes) -> None:
        self._snapshots.hear(chunk)
        if self._stalls:
            self._stalls.hear(chunk)
        with self._listening:
            self._output.feed(chunk)
            self._tail = (self._tail + chunk[-_TAIL:])[-_TAIL:]

    def _watch(self, sampler: Sampler, command: Foreground) -> None:
        recording, run = self._recording, self._recording.run
        processes = Processes(command.pid)
        sampling = Pace(share=0.003, least=0.01, ramp=1 / 60, credit=0.1)
        judging = Pace(share=0.0005, least=0.05, ramp=0.1, credit=0.04)
        sharing = Pace(share=0.0002, least=0.2, ramp=1.0, credit=0.02)
        keeper = None
        examiner = threading.Thread(target=examine, args=(recording,), daemon=True)
        while not self._ended.is_set():
            processes.survey()
            with sampling:
                sampler.sample(processes)
            if judging.due:
                with judging:
                    self._note_environment(processes)
                    self._give_warnings()
            if command.log_files and not run.log_is_shared and sharing.due:
                with sharing, contextlib.suppress(OSError, psutil.Error):
                    files = [file.status for file in command.log_files]
                    run.log_is_shared = has_other_writers(files, own=processes)
            # On a thread of its own, since a slow disk must not hold up the samples.
            if self._keeping.due and not (keeper and keeper.is_alive()):
                keeper = threading.Thread(target=self._checkpoint, args=[self._copy(command)])
                keeper.start()
            if run.seconds > _EXAMINE_AFTER and examiner.ident is None:
                examiner.start()
            self._ended.wait(sampling.wait)
        sampler.sample(processes)
        for thread in (keeper, examiner):
            if thread and thread.is_alive():
                thread.join()

    def _copy(self, command: Foreground) -> Recording:
        """The recording as it stands, with only the end of the output."""
        run, tail = self._recording.run, self._tail
        series = {gauge: list(points) for gauge, points in run.series.items()}
        # Whole lines only, since redaction would not know half a secret.
        lines = tail.partition(b"\n")[2] if len(tail) == _TAIL else tail
        return replace(
            self._recording,
            run=replace(run, series=series, signals=_names(command)),
            output=self._commands_own(lines.decode(errors="replace")),
        )

    def _checkpoint(self, recording: Recording) -> None:
        # A full disk must not end the watch.
        with self._saving, self._keeping, contextlib.suppress(OSError):
            recording.run.stall = self._stalls.latest if self._stalls else None
            if not self._ended.is_set():  # or it could overwrite the final report
                self._mask_secrets()
                self._keep(recording)

    def _mask_secrets(self) -> None:
        for name, value in self._variables_seen.copy():
            mask({name: value})

    def _note_environment(self, processes: Processes) -> None:
        if seen := processes.environment():
            self._recording.python = self._chosen_python or seen.python or self._recording.python
            self._variables_seen.update(seen.variables.items())
            kept = ml_variables(seen.variables)
            self._recording.variables = self._inside.without_hook(kept) if self._inside else kept

    def _give_warnings(self) -> None:
        warnings = {g: text for g in self._unwarned if (text := forecast(self._recording.run, g))}
        for gauge, text in warnings.items():
            self._unwarned.remove(gauge)
            self._say(f"envdoc: warning: {text}")

    def _say(self, text: str) -> None:
        self._warnings.append(text)
        with contextlib.suppress(OSError):
            self._warn(text)


def _names(command: Foreground) -> list[str]:
    names = {number.value: number.name for number in signal.Signals}
    return [names.get(number, f"signal {number}") for number in command.received]
