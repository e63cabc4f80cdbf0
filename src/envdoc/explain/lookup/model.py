"""What is asked about a name, and what is answered."""

import re
from typing import Literal

from msgspec import Struct

from envdoc.failure.messages import Mismatch
from envdoc.failure.model import Failure, Frame

#   removed    the installed release is too new
#   added      it is too old
#   window     it is one or the other, since the name came and later went
#   unknown    no release that was read has the name
#   present    the release has it, so the installed copy is not as published
#   mixed      a package asks itself for a name that it has in other releases
#   expected   a package began to ask it of objects and functions that others write
Verdict = Literal["removed", "added", "window", "unknown", "present", "mixed", "expected"]

_HOOKS = ("__getattr__", "__getattribute__", "_get_module", "import_module")
_PASSES_ON = re.compile(r"\(.*\*\*?\w+")


class Inquiry(Struct, frozen=True, kw_only=True):
    """An error about a name, and what is known of the environment that raised it."""

    failure: Failure
    mismatch: Mismatch
    python: str | None = None  # such as `3.11`
    versions: dict[str, str] = {}  # of what is installed; empty where none is known
    is_complete: bool = False  # a package that is not in `versions` is not installed
    unpublished: tuple[str, ...] = ()  # installed from a folder or a repository
    mentioned: tuple[str, ...] = ()  # the well-known packages that the log speaks of

    @property
    def is_in_method(self) -> bool:
        """Whether a call was refused by a method, which is named for the class that defines it."""
        kind, owner, _, _ = self.mismatch
        return kind in ("keyword", "arguments") and "." in owner and not owner.endswith(".__init__")

    @property
    def caller(self) -> Frame | None:
        """The frame that used the name, past attribute hooks and wrappers that pass it on."""
        callee = self.mismatch.owner.removesuffix(".__init__").rpartition(".")[2]
        is_call = self.mismatch.kind in ("keyword", "required", "arguments")
        for frame in reversed(self.failure.frames):
            is_wrapper = is_call and _PASSES_ON.search(frame.code) and callee not in frame.code
            is_hook = frame.function in _HOOKS or frame.path.startswith("<frozen")
            is_hook |= is_call and frame.is_standard and frame.path.endswith("inspect.py")
            if not (is_hook or (is_wrapper and f"{self.mismatch.name}=" not in frame.code)):
                return frame
        return None


class Change(Struct, frozen=True):
    """Two releases between which something changed."""

    before: str
    after: str
    is_exact: bool = True  # False if some between them could not be read


class CallerHistory(Struct, frozen=True, kw_only=True):
    package: str
    path: str  # of its file that uses the name
    copes: Change | None = None  # when that file ceased to
    newest: str | None = None  # its newest release, if even that uses the name


class Answer(Struct, frozen=True, kw_only=True):
    """For `Trainer(tokenizer=...)`: "removed", from `transformers`, which `went` in 5.0.0."""

    verdict: Verdict
    mismatch: Mismatch  # its owner is the class that was read, which may be a base of the error's
    package: str  # a distribution, or `Python`
    confidence: Literal["certain", "likely", "possible"] = "likely"
    installed: str | None = None
    came: Change | None = None
    went: Change | None = None
    returned: Change | None = None  # where it came back, after it `went`
    read: tuple[str, ...] = ()  # the releases that were looked at, where no change was found
    successor: str | None = None  # what took its place, or what was probably meant
    notice: str | None = None  # the package's own words on that
    needs_python: str | None = None  # what the first release that has the name requires
    lazy_home: str | None = None  # the module from which it is loaded on demand
    is_inherited: bool = False  # the error's class is only presumed to inherit from the owner
    caller: CallerHistory | None = None
