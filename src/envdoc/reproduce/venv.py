"""Build a plan as a venv, and say how the result differs from the source."""

import ctypes.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from envdoc.cache import cache_folder
from envdoc.errors import EnvdocError
from envdoc.fingerprint.collect import collect
from envdoc.fingerprint.diff import NOTABLE, differences
from envdoc.fingerprint.facts import ALWAYS_DIFFERS, Facts
from envdoc.fingerprint.interpreter import find_interpreter
from envdoc.fingerprint.model import Fingerprint
from envdoc.fingerprint.variables import ml_variables
from envdoc.redact import expand_placeholders, is_secret_name
from envdoc.reproduce import script
from envdoc.reproduce.folder import filling
from envdoc.reproduce.packages import make_venv
from envdoc.reproduce.plan import Plan
from envdoc.reproduce.result import Reproduction, Unmatched
from envdoc.trial.build.pythons import find_python, minor_of
from envdoc.trial.index.settings import IndexSettings

# Unsetting these would take other people's GPUs, or download every model again.
_THIS_MACHINES = re.compile(r"PATH|TMPDIR|\w+_VISIBLE_DEVICES|HF_HOME|\w*CACHE\w*")


def build_venv(
    plan: Plan,
    folder: Path,
    index: IndexSettings,
    *,
    python: str | None = None,
    say: Callable[[str], None] = print,
) -> Reproduction:
    interpreter = find_interpreter(python) if python else _interpreter(plan, index)
    with filling(folder) as prefix:
        failures = make_venv(plan, str(prefix), _out_of_the_cache(interpreter, prefix), index, say)
        result = finished(plan, folder, prefix, failures, kind="venv")
    if not (plan.python or python):
        result.notes.append("the source does not say which Python it ran on")
    return result


def finished(
    plan: Plan,
    folder: Path,
    prefix: Path,
    failures: dict[str, str],
    *,
    kind: Literal["venv", "conda"],
) -> Reproduction:
    """Write the environment's script, and compare it with the source."""
    limits = script.soft_limits(plan.fingerprint.limits)
    variables, misplaced = _localised(plan.variables, prefix)
    unset, is_conda = _to_unset(plan.fingerprint), kind == "conda"
    text = script.env_script(str(prefix), variables, limits, unset, is_conda=is_conda)
    (prefix / script.NAME).write_text(text, "utf-8", "replace")
    built = collect(str(prefix / "bin/python"), quick=True)
    # Packages on this shell's PYTHONPATH are no part of the venv.
    built.packages = [package for package in built.packages if not package.location]
    if is_conda:  # its own packages have been compared as builds
        built.packages = [
            p for p in built.packages if p.installer != "conda" or p.name in plan.pins
        ]

    versions = {package.name: package.version for package in built.packages}
    wanted = {package.name: package.version for package in plan.fingerprint.packages}
    unmatched = [
        Unmatched("package", name, wanted.get(name) or None, versions.get(name), reason)
        for name, reason in failures.items()
    ]
    unmatched += [*plan.unmatched, *misplaced, *_out_of_reach(limits, built)]
    explained = {(each.kind, each.name) for each in unmatched}
    unmatched += (x for x in _differences(plan, built) if (x.kind, x.name) not in explained)
    wrong = {x.name for x in unmatched if x.kind == "package" and x.got != x.wanted}
    return Reproduction(
        kind=kind,
        source=plan.source.name,
        folder=str(folder),
        python=built.python.version,
        listed=plan.listed,
        matched=len(plan.pins.keys() & versions.keys() - wrong),
        added={name: version for name, version in versions.items() if name not in plan.pins},
        unmatched=unmatched,
        notes=list(plan.notes),
        commands=[f". {shlex.quote(os.path.join(folder, script.NAME))}"],
    )


def _interpreter(plan: Plan, index: IndexSettings) -> str:
    if plan.source.live and plan.fingerprint.python.executable:
        return plan.fingerprint.python.executable
    if not plan.python:
        return sys.executable
    minor = minor_of(plan.python)
    for download in (False, index.is_online):
        for version in dict.fromkeys((plan.python, minor)):
            if found := find_python(version, download=download):
                return found
    raise EnvdocError(
        f"Python {minor} is not installed, and uv could not get it",
        hint="name an interpreter with `--python`, or use `--dockerfile`",
    )


def _out_of_the_cache(python: str, prefix: Path) -> str:
    """A Python that envdoc downloaded is copied in, since pruning the cache would remove it."""
    real = Path(python).resolve()
    if not real.is_relative_to(cache_folder().resolve()):
        return python
    shutil.copytree(real.parents[1], prefix / "python", symlinks=True)
    return str(prefix / "python/bin" / real.name)


def _localised(variables: dict[str, str], prefix: Path) -> tuple[dict[str, str], list[Unmatched]]:
    """The variables as they can be set here, and those that name files this machine lacks."""

    def is_missing(path: str) -> bool:
        expanded = expand_placeholders(path, prefix=prefix)
        return expanded.startswith("/") and not os.path.exists(expanded)

    variables, unmatched = dict(variables), []
    entries = script.preloads(variables)
    local = [
        x.soname if x and is_missing(entry) and _is_installed(x.soname) else entry
        for entry, x in entries.items()
    ]
    if local != list(entries):
        theirs, variables["LD_PRELOAD"] = variables["LD_PRELOAD"], ":".join(local)
        reason = "this machine's copy stands in"
        unmatched.append(Unmatched("variable", "LD_PRELOAD", theirs, ":".join(local), reason))
    for name, value in variables.items():
        if missing := list(filter(is_missing, local if name == "LD_PRELOAD" else value.split(":"))):
            reason = f"it is set, but there is no {' or '.join(missing[:3])} here"
            unmatched.append(Unmatched("variable", name, reason=reason))
    return variables, unmatched


def _is_installed(soname: str) -> bool:
    return ctypes.util.find_library(soname.removeprefix("lib").partition(".")[0]) == soname


def _to_unset(source: Fingerprint) -> list[str]:
    """This shell's variables that the source is known not to have had."""
    return [
        name
        for name in ml_variables(os.environ)
        if source.variables_complete
        and name not in source.variables
        and not (ALWAYS_DIFFERS.fullmatch(name) or _THIS_MACHINES.fullmatch(name))
        and not is_secret_name(name)
    ]


def _out_of_reach(limits: dict[str, int], here: Fingerprint) -> Iterator[Unmatched]:
    for name, soft in limits.items():
        hard = here.limits[name].hard if name in here.limits else None
        if hard is not None and hard >= 0 and not 0 <= soft <= hard:
            wanted = "unlimited" if soft < 0 else str(soft)
            yield Unmatched("limit", name, wanted, reason=f"the hard limit here is {hard}")


def _differences(plan: Plan, built: Fingerprint) -> Iterator[Unmatched]:
    for each in differences(plan.fingerprint, built):
        is_added = each.kind == "package" and each.before is None
        is_scripted = each.kind in ("variable", "limit")
        matters = each.kind in ("python", "package", "commit") or each.weight >= NOTABLE
        if matters and not (is_added or is_scripted):
            yield Unmatched(each.kind, each.name, each.before, each.after)
    # A diff passes over what one side does not mention, but here that means there is none.
    here = Facts(built).values
    for name, value in plan.hardware.items():
        if ("gpu", name) not in here:
            yield Unmatched("gpu", name, value, reason="this machine has none")
