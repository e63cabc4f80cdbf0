"""Save a snapshot of a job's environment once it has made progress, and note how far it gets."""

import logging
import os
import threading
import time
from datetime import datetime, timezone

from msgspec.structs import replace

from envdoc.fingerprint.interpreter import find_interpreter
from envdoc.fingerprint.inventory import take_inventory
from envdoc.fingerprint.model import Fingerprint, Python
from envdoc.fingerprint.variables import is_setting, ml_variables
from envdoc.process.standalone.progress import Gauges
from envdoc.redact import Redactor
from envdoc.watch import snapshots
from envdoc.watch.pace import Pace
from envdoc.watch.record import Recording

logger = logging.getLogger(__name__)

# A counter says how far the job is, so little is lost by reading only the latest output.
_TAIL = 1 << 14
_SILENT_SECONDS = 120  # a job that logs elsewhere shows its progress only by lasting
_GROWTH = 1.25  # in steps or seconds, from one save to the next
_LAST_SAVE_SECONDS = 3  # the longest that it may hold up the job's exit


class SnapshotKeeper:
    """All the work is on a thread of its own, and no fault in it reaches the job."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        # Not the job's own, to which a launcher adds: a bisect sets variables outside the command.
        self._variables = {n: v for n, v in ml_variables(os.environ).items() if is_setting(n)}
        self._started, self._clock = datetime.now(timezone.utc), time.monotonic()
        self._unread = b""
        self._listening = threading.Lock()
        self._gauges = Gauges()
        self._saved: snapshots.Snapshot | None = None
        self._returncode: int | None = None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hear(self, output: bytes) -> None:
        with self._listening:
            self._unread = (self._unread + output[-_TAIL:])[-_TAIL:]

    def finish(self, returncode: int) -> None:
        self._returncode = returncode
        self._ended.set()
        self._thread.join(_LAST_SAVE_SECONDS)

    def _watch(self) -> None:
        reading = Pace(share=0.0005, least=0.25, ramp=0.1, credit=0.02)
        try:
            while not self._ended.wait(reading.wait):
                with reading:
                    self._read()
                self._save(is_last=False)
            self._read()
            self._save(is_last=True)
        except Exception:
            logger.debug("cannot keep a snapshot of the environment", exc_info=True)

    def _read(self) -> None:
        """Whole lines only, since half a number would count as a jump."""
        with self._listening:
            heard = self._unread.replace(b"\r", b"\n")
            lines, _, self._unread = heard.rpartition(b"\n")
        if len(heard) == _TAIL:
            lines = lines.partition(b"\n")[2]
        self._gauges.read(lines.decode(errors="replace"), 0)

    def _save(self, *, is_last: bool) -> None:
        steps, seconds = snapshots.steps_of(self._gauges.by_name), time.monotonic() - self._clock
        ended_well, saved = self._returncode == 0, self._saved
        if saved:
            has_grown = steps > saved.steps * _GROWTH or seconds > saved.seconds * _GROWTH + 10
            if not (has_grown or is_last):
                return
        elif (steps or ended_well or seconds > _SILENT_SECONDS) and (python := self._python()):
            saved = self._first(python)
        else:
            return
        self._saved = replace(saved, steps=steps, seconds=seconds, ended_well=ended_well)
        snapshots.save(self._saved)

    def _python(self) -> str | None:
        """A script's Python may have ended unseen. Then it is the one that a bisect would take."""
        has_script = any(word.endswith(snapshots.SCRIPTS) for word in self._recording.run.command)
        return self._recording.python or (find_interpreter(None) if has_script else None)

    def _first(self, python: str) -> snapshots.Snapshot:
        """The packages are listed only once. What is installed later is not what the job runs."""
        inventory, command = take_inventory(python), self._recording.run.command
        redactor = Redactor.secrets_only()
        packages = [
            replace(each, location=None, requires=[], metadata_path=None, installed=None)
            for each in inventory.packages
        ]
        fingerprint = Fingerprint(
            python=Python(version=inventory.python.version),
            packages=[redactor.value(each) if each.url else each for each in packages],
            packages_complete=True,
            limits=inventory.limits,
            variables=redactor.value(self._variables),
            variables_complete=True,
        )
        return snapshots.Snapshot(
            job=snapshots.job_of(command, os.getcwd()),
            command=snapshots.digest(*command),
            started=self._started,
            steps=0,
            seconds=0,
            ended_well=False,
            fingerprint=fingerprint,
        )
