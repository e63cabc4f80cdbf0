"""Whether a command would act otherwise for the folder that the hook adds to PYTHONPATH.

Where the variable was unset, `${PYTHONPATH:-src}` would lose its default, and `$PYTHONPATH:src` the
empty entry that stands for the current folder. So the command's scripts are read first, and those
that they source or run.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence

_MOST_SCRIPTS = 100
_LONGEST_SCRIPT = 1 << 18
_ASKED_FOR = re.compile(r"(?<![${\w])PYTHONPATH\b(?!=)")  # as by `printenv PYTHONPATH`
_READ = re.compile(
    r"\$[{(]?PYTHONPATH\b|PYTHONPATH\s*\?=|-v PYTHONPATH\b"  # by a shell or make
    r"""|(?:setdefault|get|getenv)\(\s*["']PYTHONPATH|PYTHONPATH["'] (?:not )?in """  # by Python
)
_SUBSTITUTION = re.compile(r"\$\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\))*\)|`[^`\n]*`|\$\{.*?\}")
_SOURCED = re.compile(r"(?m)(?:^|[;&|({]|\b(?:then|else|do) )[ \t]*(?:source|\.)[ \t]+([^\s;&|)]+)")
_SHELL_SCRIPT = re.compile(r"(?<![^\s;&|(=])[^\s;&|(=]+\.(?:ba)?sh\b")
# conda's and a venv's own, which leave the variable alone.
_ACTIVATION = ("activate", "deactivate", "conda.sh", "mamba.sh")


def would_notice_hook(argv: Sequence[str]) -> bool:
    """A sourced file that cannot be found before the job runs is taken to read the variable."""
    if any(map(_ASKED_FOR.search, argv)):
        return True
    if os.environ.get("PYTHONPATH"):
        return False
    named = [shutil.which(argv[0]) or "", *argv[1:], *["Makefile"] * (argv[0] == "make")]
    scripts = [("", word) for word in argv]  # any of them may be the operand of `sh -c`
    scripts += [(path, _text(path)) for path in filter(os.path.isfile, named)]
    seen = {os.path.realpath(path) for path, _ in scripts}
    for path, text in scripts:  # which grows
        if _READ.search(text):
            return True
        for found in _scripts_in(path, text):
            if found is None or len(seen) > _MOST_SCRIPTS:
                return True
            if (real := os.path.realpath(found)) not in seen:
                seen.add(real)
                scripts.append((found, _text(found)))
    return False


def _scripts_in(path: str, text: str) -> Iterator[str | None]:
    """Those that a shell script names, with None for a sourced one that cannot be told."""
    if path.endswith(".py") or "\0" in text or re.match(r"#!.*python", text):
        return
    code = re.sub(r"(?m)^[ \t]*#.*", "", text)
    code = re.sub(r"""["']""", "", _SUBSTITUTION.sub("$_UNKNOWN", os.path.expandvars(code)))
    sourced = _SOURCED.findall(code)
    for word in dict.fromkeys([*sourced, *_SHELL_SCRIPT.findall(code)]):
        if os.path.basename(word) in _ACTIVATION:
            continue
        # What follows a variable, as in `$ROOT/setup/env.sh`, is sought near the script.
        tail = os.path.expanduser(re.sub(r".*\$\w+/?", "", word))
        folder = os.path.dirname(path)
        places = (os.path.join(start, tail) for start in (".", folder, os.path.join(folder, "..")))
        found = list(filter(os.path.isfile, places))
        yield from found
        if not found and word in sourced and "$" in word:
            yield None


def _text(path: str) -> str:
    if not path.startswith(("/dev/", "/proc/")):  # `/dev/stdin` and the like are the job's to read
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(_LONGEST_SCRIPT).decode(errors="replace")
    return ""
