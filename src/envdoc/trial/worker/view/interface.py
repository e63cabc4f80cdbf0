"""What every kind of view offers."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator

from envdoc.trial.worker.view.writes import Start, Write

PSEUDO_FOLDERS = ("/proc", "/sys", "/dev")
SHARED_MEMORY = "/dev/shm"


class Forbidden(Exception):
    """The run is about to change a real file. The argument is its path."""


class Unprepared(Forbidden):
    """A Forbidden write that a new view could take, if it were prepared for the last argument."""


class View:
    """How one run sees the files. This base class is the real ones, for `--in-place`."""

    kind = "real"
    place = ""  # the folder that takes its writes
    needs_watching = False  # whether `before_write` must be called; known after `enter`
    may_start: Callable[[Start], bool] | None = None  # if it says no, the run is ended

    def arguments(self, argv: list[str]) -> list[str]:
        """With their paths as the run must be given them."""
        return argv

    def variables(self, variables: dict[str, str]) -> dict[str, str]:
        return variables

    def config(self, text: str) -> str:
        """The same for the text of the file that `{config}` stands for."""
        return text

    def output(self, output: str) -> str:
        """What the run printed, with its paths as the user knows them."""
        return output

    def enter(self) -> object:
        """Called in the run's first process, before it executes. `entered` gets the result."""

    def entered(self, report: Any) -> None:
        pass

    def before_write(self, write: Write) -> int | None:
        """None lets the call go on. A number is the errno to end it with, or 0 if it is done."""
        return None

    def outputs(self) -> Iterator[tuple[str, str]]:
        """Each file that the run wrote: its path as the run saw it, and where it lies."""
        return iter(())

    def discard(self) -> None:
        """Remove what lies outside `place`."""


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def is_pseudo_file(path: str) -> bool:
    """One of the kernel's own, which no view covers. Shared memory holds real files."""
    return is_within(path, PSEUDO_FOLDERS) and not is_within(path, [SHARED_MEMORY])
