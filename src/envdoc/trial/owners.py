"""Which of a trial's packages a module or a traceback belongs to."""

import os
import re
from collections.abc import Callable, Iterable, Sequence

from envdoc.failure.model import Failure
from envdoc.trial.outcome import Trial
from envdoc.trial.runner import Runner
from envdoc.trial.worker import files


def packages_in(
    failure: Failure, trial: Trial, runner: Runner, *, or_named: bool = False
) -> list[str]:
    """The packages that a traceback passes through, and perhaps those its message names."""
    modules = {frame.package for frame in failure.frames if frame.package}
    return owners(modules | set(re.findall(r"\w+", failure.message * or_named)), trial, runner)


def is_named_in(library: str, failure: Failure) -> bool:
    """Whether an error speaks of a native library, as `sqlite3.OperationalError` of libsqlite."""
    stem = library.removeprefix("lib").partition("-")[0]
    said = " ".join([failure.type, failure.message, *(f.package or "" for f in failure.frames)])
    return len(stem) > 2 and stem in said.lower()


def owners(modules: Iterable[str], trial: Trial, runner: Runner) -> list[str]:
    wanted = set(modules)
    if not wanted or trial.environment is None:
        return []
    return [name for name, own in runner.modules(trial.setup).items() if wanted.intersection(own)]


def imported_packages(trial: Trial, runner: Runner) -> list[str] | None:
    """None if no Python of the trial started."""
    modules = trial.outcome.imported
    return None if modules is None else owners(modules, trial, runner)


def imported_by_project(trial: Trial, runner: Runner) -> list[str]:
    """The packages that the project's own code names, whether or not the run got that far."""
    code = "\n".join(project_sources(trial, runner).values())
    lines = re.findall(r"(?m)^\s*(?:from (\w+)|import ([\w., ]+))", code)
    parts = (part.strip() for line in lines for part in "".join(line).split(","))
    return owners({re.split(r"[. ]", part)[0] for part in parts if part}, trial, runner)


def suspicion(failure: Failure, trials: Sequence[Trial], runner: Runner) -> Callable[[str], float]:
    """A package's odds: high in the traceback, and low if none of the trials imported it.

    The last of the trials is the one that failed.
    """
    involved = packages_in(failure, trials[-1], runner, or_named=True)
    imported = {name for trial in trials for name in imported_packages(trial, runner) or ()}
    return lambda name: 8 if name in involved else 2 if name in imported else 0.2


def project_sources(trial: Trial, runner: Runner) -> dict[str, str]:
    """The repro's scripts, and what the run imported from beside them or from a checkout."""
    repro, used = runner.repro, set(trial.outcome.imported or ())
    checkouts = [package.editable for package in runner.user.packages if package.editable]
    roots = {repro.cwd, *(str(script.parent) for script in repro.scripts)}
    roots |= {checkout + below for checkout in checkouts for below in ("", "/src")}
    entries = (entry for root in filter(os.path.isdir, roots) for entry in os.scandir(root))
    tops = [entry.path for entry in entries if entry.name.removesuffix(".py") in used]
    paths = [*map(str, repro.scripts), *tops, *(each.path for each in files.walk_project(tops, ()))]
    texts = files.read_texts([path for path in paths if path.endswith(".py")])
    return {os.path.relpath(path, repro.cwd): text for path, text in texts.items()}
