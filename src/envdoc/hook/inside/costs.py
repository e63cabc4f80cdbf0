"""Sample which function the main thread is in, and charge it the time and memory since the last.

Time spent waiting for a core is left out, so that a loaded machine does not look like a slow
release. So is compiling bytecode, which only a release's first run does. Memory is the growth of
the process's peak, and of torch's on a GPU. A place is a Place of `process/standalone/costs.py`.
"""

import atexit
import os
import resource
import sys
import time
from _thread import allocate_lock, get_ident, start_new_thread

from . import Feature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_SAMPLE_SECONDS, _SEND_SECONDS = 0.01, 0.1
_STANDARD = os.path.dirname(os.__file__)
_HOOK = os.path.dirname(__file__)
_NOWHERE = "  "
_JUMP = 1 << 20  # in memory: sent at once, since a fork exits without a word


def start(feature: Feature, folder: str, what: str) -> None:
    def sample_this_process() -> "_Sampler":
        sampler = _Sampler(Feature(feature.name, folder), what == "time")
        atexit.register(feature.guard(sampler.finish))
        start_new_thread(feature.guard(sampler.run), ())
        return sampler

    count_step = sample_this_process().count_step
    feature.when_imported(
        "torch.optim.optimizer", lambda m: m.register_optimizer_step_post_hook(count_step)
    )
    if what == "memory":  # a fork's time shows in its parent, which waits for it
        os.register_at_fork(after_in_child=feature.guard(sample_this_process))


class _Sampler:
    def __init__(self, sender: Feature, is_time: bool) -> None:
        self._sender, self._thread, self._pid = sender, get_ident(), os.getpid()
        self._lock, self._is_time = allocate_lock(), is_time
        self._meter = self._own_clock if is_time else _peak_memory
        self._level: float = self._meter()
        # Seconds or bytes, since they were last sent.
        self._costs: dict[str, float] = {_NOWHERE: 0 if is_time else self._level}
        self._steps = 0

    def count_step(self, *_: "Any") -> None:
        self._steps += 1

    def run(self) -> None:
        sent = time.monotonic()
        while True:
            time.sleep(_SAMPLE_SECONDS)
            with self._lock:
                self._sample()
                if time.monotonic() > sent + _SEND_SECONDS or sum(self._costs.values()) > _JUMP:
                    self._send()
                    sent = time.monotonic()

    def finish(self) -> None:
        if os.getpid() == self._pid:  # a fork copies no thread, but may copy a held lock
            self._lock.acquire()  # for good: the sampler must not run while Python shuts down
            self._sample()
            self._send()

    def _sample(self) -> None:
        frame = sys._current_frames().get(self._thread)
        place, level = _place_of(frame), self._meter()
        # The kernel adds a wait once it is over, so the clock can step back. A peak cannot.
        level = level if self._is_time else max(level, self._level)
        if not (self._is_time and frame and _is_compiling(frame)):
            self._costs[place] = self._costs.get(place, 0) + level - self._level
        self._level = level

    def _own_clock(self) -> float:
        try:
            with open(f"/proc/{self._pid}/schedstat", "rb", 0) as file:
                waited = int(file.read().split()[1]) / 1e9
        except OSError:  # not Linux
            waited = 0
        return time.monotonic() - waited

    def _send(self) -> None:
        rank = os.environ.get("RANK")
        self._sender.send([self._pid, os.getppid(), rank, self._steps, self._costs])
        self._costs = {}


def _peak_memory() -> int:
    try:  # `ru_maxrss` starts at the size of whatever launched this process
        with open("/proc/self/status", "rb", 0) as file:
            peak = int(file.read().partition(b"VmHWM:")[2].split()[0]) << 10
    except (OSError, IndexError):  # not Linux
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 * (sys.platform != "darwin")
    cuda = sys.modules.get("torch.cuda")
    return int(peak + (cuda.max_memory_allocated() if getattr(cuda, "_initialized", 0) else 0))  # type: ignore[union-attr]


def _is_compiling(frame: "FrameType") -> bool:
    return "source_to_code" in (frame.f_code.co_name, frame.f_back and frame.f_back.f_code.co_name)


def _place_of(frame: "FrameType | None") -> str:
    function = caller = imported = ""
    while frame:
        code = frame.f_code
        path = code.co_filename
        is_standard = path.startswith((_STANDARD, "<frozen")) and "-packages" not in path
        module = str(frame.f_globals.get("__name__") or "")  # generated code may have none
        if module and not (is_standard or path.startswith(_HOOK)):
            package = module.partition(".")[0]
            is_caller = function and not caller and not function.startswith(f"{package}.")
            if is_caller or not function:
                name = f"{module}.{getattr(code, 'co_qualname', code.co_name)}".replace(" ", "_")
                function, caller = function or name, name if is_caller else ""
            if code.co_name == "<module>" and package != "__main__":
                imported = package
        frame = frame.f_back
    return f"{function} {caller} {imported}"
