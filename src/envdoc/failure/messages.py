"""What an exception's message says that outlasts its wording."""

import ast
import contextlib
import re
from typing import Literal, NamedTuple

from envdoc.failure.model import Failure, Steadiness

MismatchKind = Literal["module", "import", "global", "member", "keyword", "required", "arguments"]


class Mismatch(NamedTuple):
    """What some code expected of a module, class or function, and did not find.

    "Client.__init__() got an unexpected keyword argument 'proxies'" is
    `Mismatch("keyword", "Client.__init__", "proxies")`.
    """

    kind: MismatchKind
    owner: str
    name: str
    given: int = 0  # how many positional arguments, where they were too many


_CALLEE = r"(?:(?<![\w.<>])(?P<owner>[\w.<>]+)\(\) )?"
_LACKS = r" (?:has no|does not have the) attribute '?(?P<name>\w+)"
# The first match counts. `name` is one name and `names` a list; a row with no kind is no Mismatch.
_Wordings = tuple[tuple[MismatchKind | None, str], ...]
_LOADING: _Wordings = (
    # "From partially initialized module" gives no owner: a circular import lacks nothing.
    ("import", r"cannot import name '?(?P<name>\w+)(?:' from '(?P<owner>[\w.]+)')?"),
    ("module", r"No module named '?(?P<name>[\w.]+)"),
    (None, r"undefined symbol: (?P<name>\w+)"),
    (None, r"[Ss]ymbol not found[^:']*[:'] ?\(?(?P<name>\w+)"),
    (None, r"version [`'](?P<name>\w+_[\d.]+)' not found"),
    (None, r"(?P<name>[\w.+-]+): cannot open shared object file"),
    (None, r"DLL load failed while importing (?P<name>\w+)"),
    (None, r"No package metadata was found for (?P<name>\S+)"),
    (None, r"operator (?P<name>\w+::\w+) does not exist"),
)
_ATTRIBUTE: _Wordings = (
    ("global", rf"(?<!initialized )module '?(?P<owner>[\w.]+)'?(?:[^>]*>)?{_LACKS}"),
    ("member", rf"(?<!module )'(?:[\w.]+\.)?(?P<owner>\w+)'(?: object|>)?{_LACKS}"),
    ("member", rf"^(?P<owner>[A-Z]\w+){_LACKS}"),  # as a class's own `__getattr__` may put it
    ("global", r"`(?:(?P<owner>[\w.]+)\.)?(?P<name>\w+)` was removed"),  # NumPy's wording
    (None, _LACKS.lstrip()),
    (None, r"Can't get attribute '(?P<name>\w+)'"),
)
_VARIABLE: _Wordings = ((None, r"(?:name|variable) '(?P<name>\w+)'"),)
_SIGNATURE: _Wordings = (
    ("keyword", rf"{_CALLEE}(?:got an )?unexpected keyword argument ['\"`]?(?P<name>\w+)"),
    (None, r"'(?P<name>\w+)' is an invalid keyword argument"),
    ("required", rf"{_CALLEE}missing \d+ required [\w -]*arguments?: (?P<names>.+)"),
    (None, r"missing (?:a )?required (?:[\w-]+ )?argument:? '(?P<name>\w+)'"),
    (None, r"Required argument '(?P<name>\w+)'"),
    ("arguments", rf"{_CALLEE}(?:got )?multiple values for (?:keyword )?argument '(?P<name>\w+)'"),
    (
        None,
        r"abstract class \w+ with(?:out an implementation for)? abstract methods? (?P<names>.+)",
    ),
    ("arguments", rf"{_CALLEE}(?<=\) )takes .*?argument(?:s? but (?P<given>\d{{1,4}}) )?"),
    ("arguments", rf"{_CALLEE}(?:got some )?positional-only"),
    (None, r"expected (?:at \w+ )?\d+ arguments?, got"),
)
_WORDINGS = {
    "AttributeError": _ATTRIBUTE,
    "NameError": _VARIABLE,
    "UnboundLocalError": _VARIABLE,
    "TypeError": _SIGNATURE,
}
_CERTAIN = {
    "ImportError",
    "ModuleNotFoundError",
    "PackageNotFoundError",
    "AttributeError",
    "NameError",
    "UnboundLocalError",
    "SyntaxError",
    "IndentationError",
    "TabError",
}
_DEVICE_OR_COLLECTIVE = (
    r"(?i)\b(?:cuda|hip|xpu|mps)(?: \w+)? (?:error|out of memory|failure)"
    r"|\b(?:cu|hip|roc)\w+_status_"
    r"|cudnn error|[nr]ccl|oneccl|gloo|Dist\w*Error|OutOfMemoryError|AcceleratorError|\[CUDA\]"
    r"|(?:UR_RESULT|ZE_RESULT|PI)_ERROR|Native API failed|DataLoader worker|BrokenProcessPool"
)
# What a process says when its peer, worker or launcher has gone.
_FOLLOW_ON = (
    r"(?i)connection (?:closed|reset) by (?:remote )?peer|ncclRemoteError|remote process exited"
    r"|communicator was aborted|collective operation timeout|Broken ?pipe"
    r"|failed to recv, got 0 bytes"
    r"|gloo.*(?:Read error|Timed out|Socket closed)|Connection was likely closed"
    r"|^EOFError(?!: (?:Compressed|No data|EOF when))"
    r"|Rendezvous\w+Error|worker \(pid.*exited unexpectedly|^BrokenProcessPool|^KeyboardInterrupt"
    r"|Engine core initialization failed|^EngineDeadError|WorkerProc initialization failed"
    r"|Pin memory thread exited|has inconsistent 0 params|Horovod has been shut down"
)
_DEFERS = (
    r"(?i)\b(?:see|check)\b.{0,40}\b(?:logs?|above|output|stderr)\b|non-?zero (?:exit|return)"
    r"|(?:exit(?:ed)?|return)(?: with)?[ _]?(?:code|status)|initialization failed|failed to start"
    r"|PassManager::run failed"
    r"|^(?:RuntimeError|Exception): (?:\w+ )?(?:command|training|job) failed"
)
_LAUNCHER_ERRORS = {
    "ChildFailedError",
    "CalledProcessError",
    "ProcessExitedException",
    "SignalException",
    "TerminatedWorkerError",
}


def names_in(type: str, message: str) -> tuple[str, ...]:
    """The names that the message calls missing or unexpected."""
    if type == "KeyError":
        return _key(_first_line(message))
    return _names(_read(_first_line(message), (*_WORDINGS.get(type, ()), *_LOADING))[1])


def mismatch_in(failure: Failure) -> Mismatch | None:
    """None unless the message says what lacks which name, or which function refused a call."""
    kind, said = _read(failure.message[:1000], (*_WORDINGS.get(failure.type, ()), *_LOADING))
    owner = said.get("owner", "")
    if kind == "keyword" and not owner:
        owner = _called_with(said["name"], failure)
    if not kind or not (owner or kind == "module"):
        return None
    if owner == "__init__" and failure.frames:
        # Before Python 3.10 the message leaves out the class, but the call shows it.
        called = re.search(r"\b([A-Z]\w*)\(", failure.frames[-1].code)
        owner = f"{called[1]}.__init__" if called else owner
    name = next(iter(_names(said)), "")
    return Mismatch(kind, "numpy" if owner == "np" else owner, name, int(said.get("given", 0)))


def _called_with(keyword: str, failure: Failure) -> str:
    """A decorator that checks arguments with `inspect` names no function, but the call shows it."""
    is_inspects = failure.frames and failure.frames[-1].is_standard
    for frame in reversed(failure.frames) if is_inspects else ():
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            calls = (n for n in ast.walk(ast.parse(frame.code[:500])) if isinstance(n, ast.Call))
            passing = [c.func for c in calls if any(k.arg == keyword for k in c.keywords)]
            if len(passing) == 1:
                name = getattr(passing[0], "id", "") or getattr(passing[0], "attr", "")
                return f"{name}.__init__" if name[:1].isupper() else name
    return ""


def _first_line(message: str) -> str:
    return message.partition("\n")[0][:2000].partition(". Did you ")[0]


def _read(text: str, wordings: _Wordings) -> tuple[MismatchKind | None, dict[str, str]]:
    for kind, pattern in wordings:
        if match := re.search(pattern, text):
            return kind, {group: value for group, value in match.groupdict().items() if value}
    return None, {}


def _names(said: dict[str, str]) -> tuple[str, ...]:
    if "name" in said:
        return (said["name"],)
    return tuple(re.findall(r"\b(?!and\b)\w+", said.get("names", "")))


def _key(text: str) -> tuple[str, ...]:
    key = re.sub(r"np\.\w+\((.*?)\)|0x[0-9a-f]+", r"\1", text).strip("'\"")
    # Libraries also raise KeyError with a sentence or a path, and neither of those counts.
    return (key,) if key and key.count(" ") < 3 and not key.startswith("/") else ()


def steadiness_of(type: str, message: str) -> Steadiness:
    line = _first_line(message)
    if type in _CERTAIN or (type == "TypeError" and any(re.search(p, line) for _, p in _SIGNATURE)):
        return "certain"
    if re.search(_DEVICE_OR_COLLECTIVE, f"{type}: {line}") or is_follow_on(type, message):
        return "chancy"
    return "usual"


def is_follow_on(type: str, message: str) -> bool:
    # NCCL gives its reason further down. Otherwise the next lines may be another process's.
    if not message.startswith("NCCL"):
        message = message.partition("\n")[0]
    return is_launcher_error(type, message) or bool(
        re.search(_FOLLOW_ON, f"{type}: {message[:400]}")
    )


def defers(type: str, message: str) -> bool:
    """Whether it says only that something failed, and the reason was printed above it."""
    summary = f"{type}: {_first_line(message)}"
    return is_launcher_error(type, message) or bool(re.search(_DEFERS, summary))


def is_launcher_error(type: str, message: str) -> bool:
    """Whether it only reports that a child process ended."""
    return type in _LAUNCHER_ERRORS or bool(
        re.match(r"DataLoader worker \(pid \d+\) is killed by signal", message)
    )
