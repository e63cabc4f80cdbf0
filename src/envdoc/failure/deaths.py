"""How processes ended, as exit codes, shells and launchers tell it."""

import re
from typing import NamedTuple

from envdoc.failure.lines import Line
from envdoc.failure.model import Frame

# Linux's numbers, since a log is seldom from the machine that reads it.
_SIGNALS = {
    1: ("SIGHUP", "Hangup"),
    2: ("SIGINT", "Interrupt"),
    3: ("SIGQUIT", "Quit"),
    4: ("SIGILL", "Illegal instruction"),
    5: ("SIGTRAP", "Trace/breakpoint trap"),
    6: ("SIGABRT", "Aborted"),
    7: ("SIGBUS", "Bus error"),
    8: ("SIGFPE", "Floating point exception"),
    9: ("SIGKILL", "Killed"),
    10: ("SIGUSR1", "User defined signal 1"),
    11: ("SIGSEGV", "Segmentation fault"),
    12: ("SIGUSR2", "User defined signal 2"),
    13: ("SIGPIPE", "Broken pipe"),
    14: ("SIGALRM", "Alarm clock"),
    15: ("SIGTERM", "Terminated"),
    24: ("SIGXCPU", "CPU time limit exceeded"),
    25: ("SIGXFSZ", "File size limit exceeded"),
    31: ("SIGSYS", "Bad system call"),
}
_WINDOWS = {
    0xC0000005: "SIGSEGV",
    0xC000001D: "SIGILL",
    0xC0000409: "SIGABRT",
    0xC00000FD: "SIGSEGV",
}
# A shell reports a signal in the user's language.
_TRANSLATED = {
    word: name
    for name, words in {
        "SIGKILL": "已杀死|強制終了|Getötet|Processus arrêté",
        "SIGSEGV": "段错误|Speicherzugriffsfehler|Erreur de segmentation",
        "SIGILL": "非法指令|Ungültiger Maschinenbefehl|Instruction non permise",
        "SIGBUS": "总线错误|Bus-Zugriffsfehler|Erreur du bus",
    }.items()
    for word in words.split("|")
}
_BY_WORDS = {words.lower(): name for name, words in _SIGNALS.values()} | {
    **{word.lower(): name for word, name in _TRANSLATED.items()},
    "illegal hardware instruction": "SIGILL",
    "abort": "SIGABRT",
    "floating-point exception": "SIGFPE",
    "access violation": "SIGSEGV",
}
_WORDS = (
    r"(?P<words>Killed|Segmentation fault|Illegal instruction|Bus error|Aborted|Terminated"
    r"|Floating[- ]point exception)"
)
_CODE = r"(?P<code>-?\d{1,10})\b"
_SIGNAL = r"(?P<signal>\d\d?)\b"
_NAME = r"(?P<name>SIG[A-Z0-9]+)"
_RANK = r"(?P<rank>\d{1,9})"

_LAUNCHER_REPORTS = (
    rf"failed \(exitcode: {_CODE}\) local_rank: {_RANK}",  # torchrun
    rf"exitcode +: {_CODE} \(pid",
    rf"traceback +: Signal \d+ \({_NAME}\) received",
    rf"exits with return code = {_CODE}",  # DeepSpeed
    rf"process {_RANK} terminated with (?:signal {_NAME}|exit code {_CODE})",  # mp.spawn
    rf"Child process with PID \d+ terminated with code {_CODE}",  # Lightning
    rf"died with <Signals\.{_NAME}",  # accelerate, subprocess
    rf"returned non-zero exit status {_CODE}",
    rf"exit codes of the workers are \{{{_NAME}",  # joblib
    rf"worker \(pid \d+\) is killed by signal: {_WORDS}",  # DataLoader
    rf"process rank {_RANK} with PID \d+ on node \S+ exited on signal {_SIGNAL}",  # Open MPI
    rf"^ *Exit code: {{4}}{_CODE}",  # Open MPI, of a rank that exited
    rf"(?:KILLED BY SIGNAL|EXIT CODE): {_CODE}",  # MPICH, Intel MPI
    rf"srun: error: \S+ tasks? {_RANK}[-,\d]*: (?:{_WORDS}|Exited with exit code {_CODE})",
)
_SHELL_REPORTS = (
    rf"(?:^|\]|\b\d+ +){_WORDS}(?:: \d+)?(?: +\(core dumped\).*|  +\S.*| python.*)?$",
    r"^(?:zsh: |\[\d+\] +\d+ )(?P<words>killed|segmentation fault|illegal hardware instruction"
    r"|bus error|abort) ",
    rf"(?:Fatal Python error|Windows fatal exception): (?:{_WORDS}|(?P<windows>access violation))",
    rf"(?i:exit(?:ed with)?(?: exit)?[ _]?(?:code|status)|return ?code)[ :=]+{_CODE}",
    rf"(?:terminated by|[Cc]aught|killed by|died from|uncaught target) signal {_SIGNAL}",
    rf"(?:^|\]|\b\d+ +)(?P<words>{'|'.join(_TRANSLATED)})(?: *\(.*|  +\S.*| python.*)?$",
    rf"interrupted by signal \d+: ?{_NAME}",  # PyCharm
    rf"(?:terminated by signal |Negsignal\.){_NAME}",
    rf"^signal {_SIGNAL} \(",  # Open MPI 5 wraps its report
    rf"code=(?:killed|dumped), status={_SIGNAL}",  # systemd
    rf"Exited \({_CODE}\)",  # docker ps
    rf"^make\S*: \*\*\* \[.*\] (?:{_WORDS}|Error {_CODE})",
)
_HINT = (
    r"code|signal|status|killed|segmentation|illegal |bus error|abort|terminated|fatal|srun"
    r"|exited|^make"
    rf"|point exception|{'|'.join(_TRANSLATED).lower()}"
)


class Death(NamedTuple):
    signal: str | None
    code: int | None
    rank: int | None
    line: Line
    launched: bool  # a launcher reported it of a child
    follows_an_exit: bool = False  # another process had already exited with an error


def signal_of(code: int) -> str | None:
    """The signal behind an exit code: negative from Python, 128 + N from a shell."""
    if windows := _WINDOWS.get(code & 0xFFFFFFFF):
        return windows
    if -65 < code < 0:
        return _SIGNALS.get(-code, (f"signal {-code}",))[0]
    return _SIGNALS[code - 128][0] if code - 128 in _SIGNALS else None


def describe_signal(name: str) -> str:
    return next((words for known, words in _SIGNALS.values() if known == name), "")


def deaths(lines: list[Line]) -> list[Death]:
    """`failed (exitcode: -9) local_rank: 1` is rank 1's SIGKILL, and `Killed` is a shell's."""
    hinted = re.compile(_HINT).search
    found = []
    for line in lines:
        if hinted(line.text.lower()):
            for pattern in (*_LAUNCHER_REPORTS, *_SHELL_REPORTS):
                if match := re.search(pattern, line.text):
                    found.append(_death(match, line, launched=pattern in _LAUNCHER_REPORTS))
                    break
    # A bare "return code 1" may be of any tool that the job ran, so it does not count.
    return [death for death in found if death.signal or (death.launched and death.code)]


def _death(match: re.Match[str], line: Line, *, launched: bool) -> Death:
    told = {key: value for key, value in match.groupdict().items() if value}
    code = int(told["code"]) if "code" in told else None
    if "signal" in told:
        code = -int(told["signal"])
    elif code and match[0].startswith(("KILLED", "EXIT CODE")) and code in (6, 9, 11, 15, 4, 7):
        code = -code
    elif code and launched and 256 - code in (6, 9, 11):  # a parent's sys.exit(-N)
        code -= 256
    words = told.get("words") or told.get("windows") or ""
    signal = told.get("name") or _BY_WORDS.get(words.lower()) or (signal_of(code) if code else None)
    if code == -1:  # more often sys.exit(-1) than a hangup
        signal = None
    return Death(signal, code, int(told["rank"]) if "rank" in told else line.rank, line, launched)


def crash_frames(text: str) -> tuple[Frame, ...]:
    """The stack that faulthandler printed for the crashed thread, outermost first."""
    start = max(text.find("Fatal Python error"), text.find("Windows fatal exception"))
    stack = re.search(
        r"(?:Current thread|Stack) .*most recent call first\):\n((?:.*File \".*\n?)+)", text[start:]
    )
    if start < 0 or not stack:
        return ()
    frames = re.findall(r'File "([^"]+)", line (\d{1,9}) in (\S+)', stack[1])
    return tuple(Frame(path, int(line), function) for path, line, function in reversed(frames))


def native_exception(text: str) -> tuple[str, str] | None:
    """The type and message of the first C++ exception that nothing caught."""
    if match := re.search(
        r"terminate called after throwing an instance of '([^'\n]+)'"
        r"(?:[\s\S]{0,400}?what\(\): +(.*))?"
        r"|terminating (?:with|due to) uncaught exception of type (\S+): (.*)",
        text,
    ):
        return match[1] or match[3], match[2] or match[4] or ""
    return None
