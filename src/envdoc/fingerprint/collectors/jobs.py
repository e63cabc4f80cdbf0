"""Run collectors side by side, so that none can delay or end the report."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from envdoc.fingerprint.model import Check
from envdoc.process.capture import Captured, capture

T = TypeVar("T")

_OWNER = "ENVDOC_COLLECTING"
_PATIENCE = 2  # seconds of silence before saying what is being waited for


class Job(Generic[T]):
    """Work in a thread that is abandoned at its deadline, as a read of a dead mount must be."""

    def __init__(self, work: Callable[[], T], timeout: float) -> None:
        self.value: T | None = None
        self.error: Exception | None = None
        self._timeout = timeout
        self._started = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self.value = work()
        except Exception as error:
            self.error = error

    def wait(self, still_waiting: Callable[[float], None] | None = None) -> Check:
        pause = _PATIENCE
        while True:
            left = self._started + self._timeout - time.monotonic()
            self._thread.join(max(0, min(pause, left)))
            if not self._thread.is_alive():
                break
            if left <= pause:
                return Check(status="timed-out", error=f"no answer in {self._timeout:g} s")
            if still_waiting:
                still_waiting(time.monotonic() - self._started)
            pause = 15
        if self.error:
            return Check(status="failed", error=f"{type(self.error).__name__}: {self.error}")
        return Check(status="absent" if self.value is None else "ok")

    def result(self) -> T:
        """The value of work that keeps its own deadline, or its exception."""
        self._thread.join()
        if self.error:
            raise self.error
        assert self.value is not None
        return self.value


class Children:
    """The processes of one collection. An exception that leaves its `with` kills them.

    Ctrl-C would reach neither them nor the threads that wait for them.
    """

    def __init__(self) -> None:
        self._mark = f"{os.getpid()}-{id(self)}"
        self._stopped = False

    def run(self, argv: Sequence[str], timeout: float) -> Captured:
        if self._stopped:
            raise InterruptedError
        # The variable also binds whatever Python a child starts, which `-B` would not.
        env = {**os.environ, _OWNER: self._mark, "PYTHONDONTWRITEBYTECODE": "1"}
        return capture(argv, timeout=timeout, env=env)

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if kind:
            self._stop()

    def _stop(self) -> None:
        import psutil

        self._stopped = True
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if child.environ().get(_OWNER) == self._mark:
                    child.kill()


def signal_name(returncode: int) -> str | None:
    with contextlib.suppress(ValueError):
        return signal.Signals(-returncode).name
    return None


def how_it_ended(result: Captured) -> str:
    if name := signal_name(result.returncode):
        return f"killed by {name}"
    last = result.stderr.strip().rpartition("\n")[2]
    return f"exit code {result.returncode}" + (f": {last[:300]}" if last else "")
