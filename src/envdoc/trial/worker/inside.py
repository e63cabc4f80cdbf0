"""`bin/inside`, with which a user runs a trial again: as safely as it ran, but on their terminal.

It must work where envdoc is not installed, as in a container. So each environment has the worker's
code in a zip file, whose `__main__` calls `main` with the Settings of the search that made it.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, NoReturn, TypedDict

from envdoc.cache.standalone import leases
from envdoc.process.standalone import tree
from envdoc.trial.worker import files
from envdoc.trial.worker.guard import Guard, GuardSpec
from envdoc.trial.worker.job import JobSpec, guard_in, in_view, job_variables, private_caches
from envdoc.trial.worker.redirect import RedirectSpec
from envdoc.trial.worker.view import DOWNLOADS
from envdoc.trial.worker.view.interface import View

_IN_PLACE = "`--in-place` after `bin/inside` runs it on the real files and services"
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_CANNOT_START = 127  # as from a shell


class Settings(TypedDict):
    extra_path: list[str]
    guard: GuardSpec  # with no service allowed
    services: list[str]
    redirect: RedirectSpec
    in_container: bool


def main(settings: Settings) -> NoReturn:
    options = _parse(settings["services"])
    environment = os.path.dirname(os.path.realpath(sys.argv[0]))
    store = os.path.dirname(os.path.dirname(environment))
    try:
        # Or another envdoc, tidying the cache, would take these and the view's layer away.
        lease = leases.new_name()
        leases.hold(store, lease, os.path.relpath(environment, store))
        for cache in (private_caches(store, environment), f"{store}/{DOWNLOADS}"):
            leases.hold(store, lease, os.path.relpath(cache, store), writing=True)
        try:
            with files.draft_beside(f"{store}/runs/run") as folder:
                spec = _spec(options, settings, store, environment, folder)
                sys.exit(_run(folder, spec, options.pass_at))
        finally:
            leases.release(store, lease)
    except OSError as error:
        _fail(str(error))


def _parse(services: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="inside",
        description="Run a command in this trial's environment. What it writes is thrown away, "
        "and it is stopped before it changes an outside service.",
        allow_abbrev=False,
    )
    many: dict[str, Any] = {"action": "append", "default": []}
    service = {**many, "choices": services, "metavar": "SERVICE"}
    parser.add_argument("--in-place", action="store_true", help="use the real files and services")
    parser.add_argument("--allow", **service, help="let it change this service")
    parser.add_argument("--pass-at", **service, help="exit with 0 where it would change this one")
    parser.add_argument("--variables", metavar="FILE", help="set those in this JSON file")
    parser.add_argument("--env", **many, metavar="NAME=VALUE", help="set a variable")
    parser.add_argument("--unset", **many, metavar="NAME", help="remove a variable")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("there is no command to run")
    for word in (word for word in options.env if "=" not in word[1:]):
        parser.error(f"`--env {word}` is not NAME=VALUE")
    return options


def _spec(
    options: argparse.Namespace, settings: Settings, store: str, environment: str, folder: str
) -> JobSpec:
    try:
        variables = (
            dict(json.loads(Path(options.variables).read_bytes())) if options.variables else {}
        )
    except (ValueError, TypeError):
        _fail(f"`{options.variables}` is not a JSON object of variables")
    variables.update(word.split("=", 1) for word in options.env)
    variables.update(dict.fromkeys(options.unset))
    spec: JobSpec = {
        "argv": options.command,
        "cwd": os.getcwd(),
        "store": store,
        "environment": environment,
        "extra_path": settings["extra_path"],
        "variables": variables,
        "guard": None,
        "redirect": settings["redirect"],
        "view": None,
        "in_container": settings["in_container"],
    }
    if not options.in_place:
        spec["guard"] = {**settings["guard"], "allowed": options.allow}
        spec["view"] = {"prepared": [], "keep_in": f"{folder}/outputs", "keep_bytes": 0}
    return spec


def _run(folder: str, spec: JobSpec, pass_at: list[str]) -> int:
    """Returns the exit code."""
    attempts: list[tuple[int, Guard]] = []

    def attempt(view: View, before_exec: Callable[[], None]) -> None:
        own = tempfile.mkdtemp(dir=folder)
        os.mkdir(f"{own}/scratch")
        guard = guard_in(view, own, spec)
        argv = [word.replace("{scratch}", f"{own}/scratch") for word in spec["argv"]]
        variables = job_variables(own, spec, guard).items()
        env = {name: value.replace("{scratch}", f"{own}/scratch") for name, value in variables}
        try:
            child = subprocess.Popen(
                view.arguments(argv), env=view.variables(env), preexec_fn=before_exec
            )
        except subprocess.SubprocessError:  # this view cannot be had, which `isolate` sees too
            return
        except OSError as error:
            _fail(f"cannot run `{argv[0]}`: {error.strerror}", _CANNOT_START)
        if attempts:
            _say("starting again, ready for a write that could not be isolated")
        attempts.append((_wait(child, guard, is_isolated=bool(spec["view"])), guard))

    if spec["view"]:
        _say(f"what this writes is thrown away; {_IN_PLACE}")
        tree.adopt_orphans()
    isolated = in_view(folder, spec, attempt)
    if "forbidden" in isolated:
        _fail(f"stopped before it changed `{isolated['forbidden']}`, which cannot be isolated here")
    if "impossible" in isolated or not attempts:
        _fail(f"it cannot be kept from changing your files here: {isolated.get('impossible')}")
    code, guard = attempts[-1]
    for service, step, is_after_error in guard.hook.records().get("stops", ()):
        _say(f"stopped as it was about to {step}; `--allow {service}` after `bin/inside` lets it")
        return 0 if service in pass_at and not is_after_error else 2
    return code


def _wait(child: subprocess.Popen[bytes], guard: Guard, *, is_isolated: bool) -> int:
    def pass_on(number: int, _: object) -> None:
        if number not in _FROM_KEYBOARD or not _has_the_terminal():  # else it got one too
            tree.send(child.pid, number)

    handlers = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    pid = status = 0
    while pid != child.pid:
        pid, status = os.waitpid(-1, os.WNOHANG)  # orphans too
        if guard.hook.wants_stop():
            tree.send(child.pid, signal.SIGSTOP)  # or a script would go on to its next line
            tree.kill_descendants(os.getpid())
        time.sleep(0 if pid else 0.02)
    if is_isolated:  # nothing may outlive its view and its guard
        tree.kill_descendants(os.getpid())
    for number, handler in handlers.items():
        signal.signal(number, handler)
    is_killed = os.WIFSIGNALED(status)
    child.returncode = 128 + os.WTERMSIG(status) if is_killed else os.WEXITSTATUS(status)
    return child.returncode


def _has_the_terminal() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _say(text: str) -> None:
    shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    print(f"envdoc: {shown}", file=sys.stderr)


def _fail(text: str, code: int = 2) -> NoReturn:
    _say(text)
    sys.exit(code)
