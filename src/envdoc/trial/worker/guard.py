"""Put a run under the hook's features that keep it from changing anything outside this machine.

They have a Hook of their own, since they must also hold in a Python that is not the trial's, as
when a script activates its own venv. PYTHONPATH starts them there. Shims on PATH, and functions
in bash, show them the programs that a shell script starts. Where the kernel can hold each start,
`may_start` sees the rest too, such as one that `module load` has put on PATH.
"""

from __future__ import annotations

import importlib
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TypedDict

from envdoc.hook import Hook
from envdoc.trial.worker.view.writes import Start

_FEATURES = ("uploads", "programs", "trackers")
# Without `site` no other feature starts, so this does not count as one of the job's Pythons.
_CHECK = (
    "import sys; sys.path.append({folder!r}); from _envdoc_hook import Feature, programs; "
    "programs.check(Feature('programs', {folder!r}), {allowed!r}, sys.argv[1:])"
)
_SHIM = """#!/bin/sh
{check} {program} "$@" </dev/null || exit
exec {program} "$@"
"""
# The inner braces keep the check out of what `set -x` prints.
_FUNCTION = (
    '{name}() {{ {{ {check} {name} "$@"; }} </dev/null &>/dev/null && command {name} "$@"; }}'
)


class GuardSpec(TypedDict):
    allowed: list[str]  # services
    programs: list[str]  # that need a shim
    files: dict[str, str]  # `hook.injected_files()`


class Guard:
    """With no spec it does nothing, and its `hook` stays silent."""

    def __init__(self, run_folder: str, spec: GuardSpec | None) -> None:
        self._folder, self._spec = f"{run_folder}/guard", spec
        os.makedirs(f"{self._folder}/shims")
        features = {name: {"allowed": spec["allowed"]} for name in _FEATURES} if spec else {}
        self.hook = Hook(self._folder, features)

    def stop(self, _: object) -> str | None:
        """For `supervise`."""
        return "asked" if self.hook.wants_stop() else None

    def may_start(self, start: Start) -> bool:
        """For a View. If not, the reason is among the hook's records."""
        name = os.path.basename(start.path)
        if not self._spec or name not in self._spec["programs"] or not start.exists():
            return True
        if self._folder not in sys.path:  # few runs get here, so a worker does not carry this code
            sys.path.append(self._folder)
        programs = importlib.import_module("_envdoc_hook.programs")
        found = programs.outside_step(self._spec["allowed"], [name, *start.arguments()])
        if found:
            importlib.import_module("_envdoc_hook.stopping").note_stop(self._folder, *found)
        return not found

    def around(self, variables: dict[str, str], python: str) -> dict[str, str]:
        """The run's variables, with the guard in them."""
        if not self._spec:
            return variables
        code = _CHECK.format(folder=self._folder, allowed=self._spec["allowed"])
        check = shlex.join([python, "-I", "-S", "-c", code])
        # Only those that are there, since a job may ask whether one is.
        found = (shutil.which(name, path=variables["PATH"]) for name in self._spec["programs"])
        programs = list(map(os.path.abspath, filter(None, found)))
        shims, bash_env = f"{self._folder}/shims", f"{self._folder}/bash_env"
        for program in programs:
            shim = _SHIM.format(check=check, program=shlex.quote(program))
            _write_script(f"{shims}/{os.path.basename(program)}", shim)
        _write_script(bash_env, _bash_functions(check, programs, variables.get("BASH_ENV")))
        return {
            **variables,
            **self.hook.inject(variables, self._spec["files"]),
            "PATH": f"{shims}{os.pathsep}{variables['PATH']}",
            "BASH_ENV": bash_env,
        }


def _bash_functions(check: str, programs: list[str], own_file: str | None) -> str:
    """A function outranks PATH, which a script may change, and in bash even a full path."""
    names = [*map(os.path.basename, programs), *(p for p in programs if shlex.quote(p) == p)]
    lines = [_FUNCTION.format(check=check, name=name) for name in names]
    if own_file:  # such as Lmod's, which defines `module`
        lines.append(f"if [ -r {shlex.quote(own_file)} ]; then . {shlex.quote(own_file)}; fi")
    return "\n".join(lines)


def _write_script(path: str, text: str) -> None:
    Path(path).write_bytes(os.fsencode(text))
    os.chmod(path, 0o755)
