"""Run the repro once in an environment, and say what it did."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, TypedDict

from envdoc.hook import MOVING, STACK_SIGNAL, Hook, stack_on_signal
from envdoc.process.standalone.passing import Goal, Passing, Reached, Signs, hook_features
from envdoc.process.standalone.stops import Hung, Patience
from envdoc.process.standalone.supervise import Ended, supervise
from envdoc.trial.worker import files
from envdoc.trial.worker.comparing import Compared, CompareSpec, Comparing, comparing
from envdoc.trial.worker.config import ConfigSpec, place_config
from envdoc.trial.worker.guard import Guard
from envdoc.trial.worker.job import JobSpec, guard_in, in_view, job_variables
from envdoc.trial.worker.view import Isolated
from envdoc.trial.worker.view.interface import View

_LOOKS_AGAIN = 3
_SHALLOW_ENTRIES = 3000


class RunSpec(JobSpec):
    limits: dict[str, int]
    config: ConfigSpec | None  # the file that `{config}` stands for
    signs: Signs
    compare: CompareSpec | None
    goal: Goal | None
    patience: Patience | None
    max_memory: int | None
    features: dict[str, dict[str, Any]]  # of the hook, with their settings
    sealed: list[str]  # store entries that the run must leave as they were
    shared_sites: list[str]
    projects: list[str]
    not_project: list[str]


class RunRecord(TypedDict):
    ended: Ended
    unstartable: str | None
    untestable: str | None
    matched: str | None
    metric: str | None
    compared: Compared
    reached: Reached
    stacks: str
    records: dict[str, list[Any]]  # from the hook
    isolated: Isolated
    damaged: list[str]
    wrote: list[str]  # real files


def run(spec: RunSpec) -> RunRecord:
    attempts = []

    def attempt(view: View, before_exec: Callable[[], None]) -> None:
        attempts.append(_attempt(tempfile.mkdtemp(dir=folder), spec, view, before_exec))

    with files.draft_beside(f"{spec['store']}/runs/run") as folder:
        stamp = os.stat(folder).st_mtime_ns
        isolated = in_view(folder, spec, attempt)
    ran = attempts[-1] if attempts else blank()
    ran["isolated"] = isolated
    if isolated.get("kind") != "overlay":
        sealed = (spec["environment"], *spec["sealed"])
        ran["damaged"] = [entry for entry in sealed if not files.is_intact(entry)]
    if not spec["view"]:
        ran["wrote"] = _real_writes(spec, ran, stamp)
    return ran


def _attempt(folder: str, spec: RunSpec, view: View, before_exec: Callable[[], None]) -> RunRecord:
    os.mkdir(f"{folder}/scratch")
    stacks = {"stacks": {"signal": STACK_SIGNAL, "path": f"{folder}/stacks"}}
    may_hang = spec["signs"]["timeout"] or spec["patience"]
    compared = comparing(spec["compare"], spec["goal"] or {}, folder)
    features = {**hook_features(spec["goal"]), **spec["features"], **compared.features}
    hook = Hook(folder, {**features, **(stacks if may_hang else {})})
    guard = guard_in(view, folder, spec)
    ran = _run_in(folder, spec, guard, compared, view, before_exec)
    ran["compared"] = compared.result(not ran["ended"]["stopped"] or bool(ran["reached"]["said"]))
    ran["records"] = {**guard.hook.records(), **hook.records()}
    ran["ended"]["output"] = view.output(ran["ended"]["output"])
    ran["stacks"] = view.output(ran["stacks"])
    return ran


def _real_writes(spec: RunSpec, ran: RunRecord, stamp: int) -> list[str]:
    imported = set(filter(None, ran["records"].get("imports", ())))
    # The base may hold a million files, so only what was imported is searched to the bottom.
    used = [
        entry
        for site in filter(os.path.isdir, spec["shared_sites"])
        for entry in os.scandir(site)
        if entry.name.partition(".")[0] in imported
    ]
    touched = itertools.chain(
        files.walk_project(spec["projects"], spec["not_project"]),
        files.walk([*ran["damaged"], *(entry.path for entry in used)], ("__pycache__", "include")),
        itertools.islice(files.walk(spec["shared_sites"], ("__pycache__",)), _SHALLOW_ENTRIES),
        used,
    )
    return sorted(set(files.changed_since(touched, stamp)))


def blank() -> RunRecord:
    return {
        "ended": {
            "returncode": 0,
            "stopped": None,
            "seconds": 0,
            "cpu_seconds": 0,
            "peak_memory": 0,
            "output": "",
        },
        "unstartable": None,
        "untestable": None,
        "matched": None,
        "metric": None,
        "compared": {},
        "reached": {"gauges": {}, "metrics": 0, "last_output": 0, "said": None},
        "stacks": "",
        "records": {},
        "isolated": {},
        "damaged": [],
        "wrote": [],
    }


def _run_in(
    folder: str,
    spec: RunSpec,
    guard: Guard,
    compared: Comparing,
    view: View,
    before_exec: Callable[[], None],
) -> RunRecord:
    ran = blank()
    passing = Passing(spec["signs"], spec["goal"], folder)

    def record_stacks(pids: list[int]) -> None:
        ran["stacks"] = _stacks_of(pids[:64], Path(folder, "stacks"))

    def read(lines: str) -> None:
        passing.read(lines)
        compared.read(lines)

    config = "{config}"
    if given := spec["config"]:
        config = place_config(f"{folder}/config", {**given, "text": view.config(given["text"])})

    def fill_in(word: str) -> str:
        word = word.replace("{config}", config)
        return word.replace("{scratch}", f"{folder}/scratch")

    variables = {**compared.variables, **job_variables(folder, spec, guard)}
    try:
        ran["ended"] = supervise(
            view.arguments(list(map(fill_in, spec["argv"]))),
            view.variables({name: fill_in(value) for name, value in variables.items()}),
            spec["cwd"],
            alone=True,
            max_memory=spec["max_memory"],
            limits=spec["limits"],
            before_exec=before_exec,
            on_lines=read,
            stops=[
                guard.stop,
                passing,
                compared,
                *([Hung(spec["patience"])] if spec["patience"] else []),
            ],
            before_stop=lambda pids: (
                None
                if guard.hook.wants_stop() or passing.is_decided or compared.is_decided
                else record_stacks(pids)
            ),
        )
    except (FileNotFoundError, PermissionError) as error:
        ran["unstartable"] = f"`{error.filename}`: {error.strerror}"
    except subprocess.SubprocessError:
        ran["untestable"] = "a limit is above what this user may set"
    ran["matched"], ran["reached"] = passing.matched, passing.reached
    ran["metric"] = passing.metric
    return ran


def _stacks_of(pids: list[int], dump: Path) -> str:
    """Looking again tells a process that hangs from one that is slow."""
    stacks = {pid: stack for pid in pids if (stack := stack_on_signal(pid, dump))}
    for _ in range(_LOOKS_AGAIN if stacks else 0):
        time.sleep(0.1)
        for pid, stack in stacks.items():
            if MOVING not in stack and _functions(stack_on_signal(pid, dump)) != _functions(stack):
                stacks[pid] += f"{MOVING}\n"
    return "".join(f"--- {_title_of(pid)} ---\n{stack}" for pid, stack in stacks.items())


def _functions(stacks: str) -> list[str]:
    """Of the main thread, which is printed last."""
    return re.findall(r"(?m), line \d+ in (.*)$", stacks.rpartition("(most recent call first)")[2])


def _title_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        if rank := re.search(rb"(?:^|\0)RANK=(\d+)", Path(f"/proc/{pid}/environ").read_bytes()):
            return f"rank {int(rank[1])}"
    return f"process {pid}"
