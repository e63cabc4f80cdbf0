"""A failure, and the frames that it came through."""

import re
from typing import Literal

from msgspec import Struct

Kind = Literal["exception", "signal", "exit", "hang", "memory", "match", "metric"]

# How far one run can be trusted.
#   certain: import, attribute, name, syntax and call-signature errors
#   usual:   any other exception
#   chancy:  signals, hangs, device and collective errors, bare exit codes
Steadiness = Literal["certain", "usual", "chancy"]

# Python 3.12 inlines comprehensions, and libraries add and drop attribute hooks to deprecate names.
_MACHINERY = {"<listcomp>", "<dictcomp>", "<setcomp>", "__getattr__", "__getattribute__"}
_STANDARD_LIBRARY = r"/lib(?:64)?/python3[\d.]*t?/|\\Python3\d+\\[Ll]ib\\|^<frozen "


class Frame(Struct, frozen=True):
    path: str
    line: int
    function: str
    code: str = ""

    @property
    def name(self) -> str:
        """The function without its class, which only Cython and IPython give."""
        return self.function.rpartition(".")[2]

    @property
    def site_path(self) -> str | None:
        """The path inside site-packages, such as `torch/nn/x.py`. None if it is not installed."""
        *above, inside = re.split(r"(?:site|dist)-packages/", self.path.replace("\\", "/"))
        return inside if above else None

    @property
    def is_standard(self) -> bool:
        """Whether it is in Python's own library."""
        return not self.site_path and bool(re.search(_STANDARD_LIBRARY, self.path))

    @property
    def is_library(self) -> bool:
        return bool(self.site_path) or self.is_standard

    @property
    def is_entry_point(self) -> bool:
        """Whether a process's stack can begin here: in a script, `-m`, or multiprocessing."""
        return self.function in ("<module>", "_run_module_as_main", "_bootstrap")

    @property
    def package(self) -> str | None:
        """The top-level module that is installed there, such as `torch`."""
        top = re.match(r"\w+", self.site_path or "")
        return top[0] if top else None


class Failure(Struct, frozen=True, kw_only=True):
    kind: Kind
    type: str  # `AttributeError`, `SIGSEGV`, `exit 3`
    message: str = ""
    frames: tuple[Frame, ...] = ()  # outermost first
    names: tuple[str, ...] = ()  # what the error says is missing or unexpected
    rank: int | None = None
    steadiness: Steadiness = "chancy"
    # The line of the `assert`, `raise` or `exit`, if it is in the user's own, unchanged file.
    # For a hang, the innermost line of that file.
    check: int | None = None

    @property
    def identity(self) -> tuple[str, ...]:
        """An outline, for logs. To compare failures, use `is_same`."""
        check = () if self.check is None else (f"line {self.check}",)
        return (self.type, self.function, *self.names, *check)

    @property
    def stack(self) -> list[Frame]:
        """The frames, without those that come and go between releases."""
        return [
            frame
            for frame in self.frames
            if frame.name not in _MACHINERY and not frame.path.startswith("<frozen importlib")
        ]

    @property
    def function(self) -> str:
        return self.stack[-1].name if self.stack else ""

    @property
    def cell(self) -> Frame | None:
        """The innermost frame in a notebook that envdoc ran. Its path names the cell."""
        return next((x for x in self.frames[::-1] if re.search(r", cell \d+$", x.path)), None)

    @property
    def summary(self) -> str:
        first_line = self.message.partition("\n")[0]
        return f"{self.type}: {first_line}" if first_line else self.type
