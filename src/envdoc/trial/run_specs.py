"""What a worker is told, so that it can run the repro in one environment."""

import os
import re
from typing import Any

from msgspec import to_builtins

from envdoc.cache import cache_folder
from envdoc.fingerprint.inventory import Inventory
from envdoc.hook import injected_files
from envdoc.process.standalone.passing import Goal
from envdoc.process.standalone.stops import Patience
from envdoc.trial.build.base import Base
from envdoc.trial.build.builder import Builder
from envdoc.trial.build.installer import entry_of
from envdoc.trial.build.pythons import minor_of
from envdoc.trial.outcome import Environment
from envdoc.trial.repro import Repro
from envdoc.trial.setup import Setup
from envdoc.trial.worker import distributions
from envdoc.trial.worker.comparing import CompareSpec
from envdoc.trial.worker.guard import GuardSpec
from envdoc.trial.worker.run import RunSpec
from envdoc.trial.worker.view import ViewSpec

# Wheels ship these by accident, so a project's own `tests` is not shadowing a release.
_COMMON_FOLDERS = {"test", "tests", "example", "examples", "docs", "scripts", "utils", "tools"}


class RunSpecs:
    """For one repro. `projects` are the folders that hold its code and the user's checkouts."""

    def __init__(self, repro: Repro, user: Inventory) -> None:
        self.repro, self.user = repro, user
        editables = (package.editable for package in user.packages)
        folders = [repro.cwd, *(str(path.resolve().parent) for path in repro.scripts)]
        self.projects = _outermost([*folders, *filter(None, editables)])

    def make(
        self,
        setup: Setup,
        environment: Environment,
        builder: Builder,
        *,
        gpu_mask: dict[str, str],
        view: ViewSpec,
        guard: GuardSpec,
        patience: Patience | None,
        goal: Goal | None,
    ) -> RunSpec:
        host, base, repro = builder.host, builder.base, self.repro
        return {
            "argv": self.argv(base),
            "cwd": repro.cwd,
            "store": host.store,
            "environment": environment.folder,
            "extra_path": base.script_dirs,
            "variables": {**gpu_mask, **base.variables(setup.variables)},
            "limits": setup.limits,
            "config": to_builtins(setup.config),
            "signs": {
                "match": repro.match,
                "metric": repro.metric,
                "pass_match": repro.pass_match,
                "pass_after": repro.pass_after,
                "timeout": repro.timeout,
            },
            "compare": _compare_spec(repro, environment),
            "goal": goal,
            "patience": patience,
            "max_memory": repro.max_memory,
            "features": _hook_features(setup, environment, builder),
            "guard": None if repro.in_place else guard,
            "redirect": {"prefixes": base.own_prefixes, "files": injected_files()},
            "view": None if repro.in_place else view,
            "in_container": not host.runtime.is_local,
            "sealed": [
                *(entry_of(environment.packages[name]) for name in environment.installed),
                *filter(None, [base.conda_prefix]),
            ],
            "shared_sites": base.shared_sites,
            "projects": self.projects,
            "not_project": [
                self.user.python.prefix or "",
                str(cache_folder()),
                *_own_outputs(),
            ],
        }

    def argv(self, base: Base) -> list[str]:
        """A path into the user's environment means the trial's copy of that program."""
        program, *arguments = self.repro.argv
        folder, name = os.path.split(os.path.normpath(os.path.join(self.repro.cwd, program)))
        if os.sep in program and folder in (*self.user.script_dirs, *base.script_dirs):
            program = name
        return ["python" if re.fullmatch(r"python3[\d.]*", program) else program, *arguments]


def _compare_spec(repro: Repro, environment: Environment) -> CompareSpec | None:
    if not repro.compare:
        return None
    varied = [environment.packages[name].version for name in environment.installed]
    series = [minor_of(each) for each in (*varied, environment.python_version)]
    return {
        "what": repro.compare,
        "versions": [*series, *(package.version for package in environment.packages.values())],
        "may_stop": not (repro.pass_after or repro.pass_match),
    }


def _hook_features(setup: Setup, environment: Environment, builder: Builder) -> dict[str, Any]:
    """What the hook must watch for, so that a run is known to have tested this very Setup."""
    ours = [f"{builder.host.store}/{part}/" for part in ("environments", "packages")]
    under_test = {**_modules_under_test(setup, environment, builder), "folders": ours}
    features: dict[str, Any] = {"imports": {}, "exits": {}, "shadowed": under_test}
    if setup.traced:
        features["calls"] = {"modules": list(setup.traced)}
    if "torch" in environment.installed and "torch" in builder.base.packages:
        features["torch_extensions"] = {"folders": ours}  # the base's were built for its own torch
    return features


def _modules_under_test(
    setup: Setup, environment: Environment, builder: Builder
) -> dict[str, list[str]]:
    """Those that a run must take from its trial, if it is to say anything of their packages."""
    names = {*setup.pins, *(setup.held.keys() & environment.installed.keys())}
    watched: list[str] = []
    enforced: list[str] = []
    for name in names & environment.packages.keys():
        path = environment.packages[name].metadata_path or ""
        with builder.host.lease.using([path]):
            roots = builder.host.call(distributions.import_roots, path)
        own = [root for root in roots if root.lower().replace(".", "_") == name.replace("-", "_")]
        if not own and name in setup.pins:
            own = [root for root in roots if root.partition(".")[0] not in _COMMON_FOLDERS]
        watched += own
        enforced += own if name in setup.published else ()
    return {"modules": watched, "enforced": enforced}


def _outermost(folders: list[str]) -> list[str]:
    present = set(filter(os.path.isdir, folders))
    return sorted(f for f in present if not any(f.startswith(other + os.sep) for other in present))


def _own_outputs() -> list[str]:
    return [os.path.realpath(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
