"""One look at each process of a job, from inside where it answers and else from outside."""

import contextlib
import threading
from dataclasses import dataclass, field

import psutil

from envdoc.fingerprint.interpreter import is_named_like_python
from envdoc.process.standalone import tree
from envdoc.stall.model import Stack
from envdoc.stall.stacks import is_own, stack_of
from envdoc.watch.stalls.inside import Answer, Detail, Inside
from envdoc.watch.stalls.outside import Spied, Vitals, spy, vitals


@dataclass(eq=False)
class Sighting:
    pid: int
    parent: int = 0
    vitals: Vitals | None = None  # None once it has ended
    is_python: bool = False
    variables: dict[str, str | None] = field(default_factory=dict)
    answer: Answer | None = None  # its latest
    answered: bool = False  # this time
    spied: Spied | None = None
    stacks: list[Stack] = field(default_factory=list)  # the main thread's first

    @property
    def stack(self) -> Stack:
        return self.stacks[0] if self.stacks else ()

    @property
    def threads(self) -> list[Stack]:
        """The others that run the job's own code."""
        return [stack for stack in self.stacks[1:] if any(map(is_own, stack))]

    def spy(self) -> None:
        if self.is_python and not self.spied:
            self.spied = spy(self.pid)
            self.stacks = self.stacks or (self.spied.stacks if self.spied else [])


def living(root: int) -> list[Sighting]:
    """The job's processes, parents first."""
    found = []
    for pid in (root, *tree.descendants(root)):
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            sighting = Sighting(pid, process.ppid(), vitals(process))
            found.append(sighting)
            sighting.is_python = is_named_like_python(process.exe())
    return found


def hear(sightings: list[Sighting], inside: Inside, detail: Detail, ended: threading.Event) -> None:
    """Add each one's answer."""
    hooked = set(inside.pids())
    able = [s.pid for s in sightings if s.pid in hooked and s.vitals and not s.vitals.is_stopped]
    inside.ask(able, detail, ended)
    for sighting in sightings:
        if sighting.pid in hooked and (answer := inside.answer(sighting.pid)):
            sighting.answer, sighting.variables, sighting.is_python = answer, answer.variables, True
            if inside.is_fresh(answer):
                sighting.answered, sighting.stacks = True, list(map(stack_of, answer.stacks))


def read_variables(sightings: list[Sighting]) -> None:
    """Of those without the hook."""
    for sighting in sightings:
        if sighting.is_python and not sighting.answer:
            with contextlib.suppress(psutil.Error, OSError):
                given = psutil.Process(sighting.pid).environ()
                sighting.variables = {name: given.get(name) for name in ("RANK", "WORLD_SIZE")}
