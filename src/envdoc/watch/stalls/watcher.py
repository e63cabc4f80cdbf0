"""Decide when a job has stalled, and when it has gone on after all.

The job advances when it prints or starts a collective. It has stalled once it has not advanced for
a while, and the processes that it waits for have made no progress either (`progress.py`). That
while is `--stall`, or else a few times the longest such pause that the job has come out of.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from envdoc.stall.model import Course, Stall
from envdoc.stall.stacks import is_serving
from envdoc.stall.verdict import verdict
from envdoc.watch.pace import Pace
from envdoc.watch.stalls import ras
from envdoc.watch.stalls.inside import Inside
from envdoc.watch.stalls.observer import Look, Observer
from envdoc.watch.stalls.outside import TERMINAL

logger = logging.getLogger(__name__)

# All in seconds.
_LEAST_PATIENCE = 35
_LONG = 600  # for what is more often healthy: one long native call, or waiting for another node
_QUIET_LOOKS, _OTHER_LOOKS, _SAMPLINGS = 3, 15, 60  # between them
_TEARDOWN = 60  # that a failing job may take to end, in which its last stall still explains it

_PAUSES_ALLOWED = 3
_SPYS_SHARE = 0.05  # of a core, while the job is silent
# envdoc's own `--verbose` lines, which come back as the job's where both print to one file.
_VERBOSE = re.compile(rb"\[\d+\.\d\d s\] [a-z_.]+: ")


class StallWatcher:
    """`on_stall` is called when `stall` changes, with whether that is news for the terminal."""

    def __init__(
        self, inside: Inside | None, after: float | None, on_stall: Callable[[bool], None]
    ) -> None:
        self.stall: Stall | None = None
        self._inside, self._after, self._on_stall = inside, after, on_stall
        self._ended = threading.Event()
        self._printed = self._counted = self._sampled = time.monotonic()
        self._counts: dict[int, int] = {}
        self._was_advancing = False
        # To begin waiting is to advance, even where nothing counts it, as in the rendezvous.
        self._arrived: set[tuple[int | None, str]] = set()
        # Pauses: the present one, the longest since the job last advanced, and the longest ever.
        self._pause = self._peak = self._longest_pause = 0.0
        self._waiting: Look | None = None  # the latest in which ranks waited and none advanced
        self._stood = 0.0  # when the stall was last seen to hold
        self._slow: Stall | None = None  # the latest that showed a straggler
        self._told: set[object] = set()

    def start(self, root: int) -> None:
        thorough = self._after is not None
        self._observer = Observer(root, self._inside, self._ended, thorough=thorough)
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def hear(self, output: bytes) -> None:
        if not _VERBOSE.match(output):
            self._printed = time.monotonic()

    def finish(self, returncode: int) -> Stall | None:
        """What the recording is to keep."""
        self._ended.set()
        self._thread.join(1)  # reading a stuck process can block it
        if self.stall and self.stall.course == "stalled":
            return self.stall if returncode else self._resumed(self.stall)
        if returncode and self._waiting and time.monotonic() - self._waiting.time < _TEARDOWN:
            return self._waiting.stall
        last = None if self._thread.is_alive() else self._observer.last_words()
        if last and verdict(last):
            return last
        # Another node's report may yet make sense of these.
        partial = (last if returncode else last.brief(0)) if last and _is_partial(last) else None
        return self.stall or self._slow or partial

    @property
    def latest(self) -> Stall | None:
        """For a report on the running job. With another node's, a mere wait may explain a stall."""
        waiting = self._waiting
        if self.stall and self.stall.course == "stalled":
            return self.stall
        return waiting.stall if waiting and _is_partial(waiting.stall) else self.stall

    @property
    def _patience(self) -> float:
        return self._after or max(_LEAST_PATIENCE, _PAUSES_ALLOWED * self._longest_pause)

    def _watch(self) -> None:
        interval = min(self._patience / 8, _QUIET_LOOKS)
        pace = Pace(share=0.01 if self._after else 0.003, credit=1.0)
        looked, rest = time.monotonic(), 0.0
        while not self._ended.wait(max(interval, pace.wait, rest)):
            now = time.monotonic()
            silent = now - self._printed >= interval
            if silent or now - looked >= _OTHER_LOOKS:
                looked, spent = now, sum(os.times()[2:4])
                try:
                    with pace:
                        self._look(quiet=silent and not self._was_advancing)
                except Exception:  # the job matters more than its diagnosis
                    logger.debug("cannot look at the job", exc_info=True)
                # Spying is done by a child, which `pace` does not see.
                spent = sum(os.times()[2:4]) - spent
                rest = min(spent / _SPYS_SHARE, self._patience / 4)

    def _look(self, *, quiet: bool) -> None:
        sampling = self._was_advancing and time.monotonic() - self._sampled > _SAMPLINGS
        look = self._observer.look("samples" if sampling else "", quiet=quiet)
        if not look or self._ended.is_set():
            return
        if self._waiting and _have_given_up(self._waiting, look):
            self._report_earlier(self._waiting, look.time)
            return
        self._keep_time(look)
        if self.stall and self.stall.course == "stalled":
            self._follow_stall(self.stall, look)
        elif quiet and self._is_stalled(look):
            self._report(look)
        elif (look.waiting or _is_partial(look.stall)) and not self._was_advancing:
            self._keep_waiting(look)
        elif sampling:
            self._sampled = look.time
            self._look_for_straggler(look.stall)

    def _keep_time(self, look: Look) -> None:
        self._was_advancing = any(n > self._counts.get(pid, 0) for pid, n in look.counts.items())
        self._counts = look.counts
        if self._was_advancing:
            self._counted, self._waiting, self._arrived = look.time, None, set()
        if not look.waiting <= self._arrived:
            self._arrived |= look.waiting
            self._counted = look.time
        pause = look.time - max(self._printed, self._counted, look.worked)
        # A stray warning in the middle of a stall must not pass for the job's rhythm.
        if self._was_advancing or (pause < self._pause and not any(look.counts.values())):
            self._longest_pause = max(self._longest_pause, self._peak)
            self._peak = 0.0
        self._pause, self._peak = pause, max(self._peak, pause)

    def _is_stalled(self, look: Look) -> bool:
        if look.stall.world_size < 2 and not (self._after or look.waiting):
            processes = look.stall.processes
            if any(is_serving(p.stack) or TERMINAL in (p.blocked_on or "") for p in processes):
                return False
        frozen = look.time - max(self._printed, self._counted, look.changed)
        return self._pause >= self._patience or frozen >= max(self._patience, _LONG)

    def _keep_waiting(self, look: Look) -> None:
        """Remember who waits for whom, in case the job times out: its teardown would show less."""
        before = self._waiting
        if not before or (
            len(look.waiting) >= len(before.waiting)
            and _living(look.stall) >= _living(before.stall)
        ):
            look.stall = self._as("interrupted", look)
            self._waiting = look

    def _look_for_straggler(self, stall: Stall) -> None:
        if found := verdict(stall):
            self._slow = stall
            if self._after and not self.stall:
                self._publish(stall, (found.kind, *found.ranks))

    def _report(self, look: Look) -> None:
        closer = self._observer.look("calls", quiet=True)
        if not closer or closer.counts != look.counts or self._printed > look.time:
            return
        look.stall = closer.stall  # not its times, since writing a long answer looks like I/O
        stall, self._stood = self._as("stalled", look), closer.time
        pids = [each.pid for each in stall.processes if each.pid and each.groups]
        stall.nccl, stall.lost = ras.status(pids, stall.world_size)
        if not self._ended.is_set():
            self._publish(stall, self._news(stall))

    def _report_earlier(self, waiting: Look, now: float) -> None:
        """The rest now wait for those that gave up, which would blame the wrong ranks."""
        waiting.time = now
        is_open = self.stall and self.stall.course == "stalled"
        if not is_open and now - self._counted >= self._patience:
            stall = replace(waiting.stall, course="stalled")
            self._publish(stall, self._news(stall))

    def _as(self, course: Course, look: Look) -> Stall:
        processes = [
            replace(p, state="working") if p.state == "still" and look.worked == look.time else p
            for p in look.stall.processes
        ]
        return replace(look.stall, course=course, seconds=self._waited(look), processes=processes)

    def _waited(self, look: Look) -> int:
        has_collectives = any(look.counts.values())
        since = self._counted if has_collectives else max(self._printed, look.changed)
        return round(look.time - max(since, self._counted))

    def _news(self, stall: Stall) -> object:
        """What tells this stall from others, or None if it is not for the terminal."""
        found = verdict(stall)
        # The rank that is awaited may be hard at work, on a node that this one cannot see.
        if not found or (found.kind == "elsewhere" and not self._after and stall.seconds < _LONG):
            return None
        return (found.kind, *found.ranks, found.stack)

    def _follow_stall(self, stall: Stall, look: Look) -> None:
        """A job that is being torn down moves too, so only a collective or time shows recovery."""
        is_still = look.time - max(self._printed, look.changed) >= min(self._patience, _OTHER_LOOKS)
        if self._was_advancing or look.time - self._stood > _TEARDOWN:
            self.stall = self._resumed(stall)
            self._on_stall(bool(self.stall))
        elif is_still:
            self.stall = replace(stall, seconds=round(stall.seconds + look.time - self._stood))
            self._stood = look.time
            if stall.seconds < _LONG <= self.stall.seconds:
                self._publish(self.stall, self._news(self.stall))

    def _resumed(self, stall: Stall) -> Stall | None:
        return replace(stall, course="resumed") if self._news(stall) else None

    def _publish(self, stall: Stall, news: object) -> None:
        self.stall = stall
        self._on_stall(news is not None and news not in self._told)
        self._told.add(news)


def _is_partial(stall: Stall) -> bool:
    """Whether the job has ranks on other nodes."""
    return len(stall.processes) < stall.world_size


def _have_given_up(before: Look, now: Look) -> bool:
    """Whether ranks that were waiting have died of it: one by an exception, or all by aborting."""
    dead = {each.pid for each in now.stall.processes if each.state == "dead"}
    waited = {pid for pid, _ in before.waiting}
    if files := [path for pid, path in now.raised.items() if pid in waited]:
        return all(re.search(r"/torch/(?:distributed|autograd)/", path) for path in files)
    return before.stall.seconds >= _QUIET_LOOKS and bool(waited) and waited <= dead


def _living(stall: Stall) -> int:
    return sum(each.state not in ("dead", "exited") for each in stall.processes)
