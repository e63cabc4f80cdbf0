"""The requirements that W&B saves with each run, and MLflow with each model."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from envdoc.bisect.leads.interface import Case
from envdoc.bisect.leads.records import Record, is_as_now, local_time, with_versions
from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import Fingerprint
from envdoc.fingerprint.source import read_source
from envdoc.watch.snapshots import steps_of

_MOST_RUNS = 100  # of each tracker, the newest
_MOST_READ = 20
_HEAD = 1 << 20
_WANDB_START = re.compile(r"run-(\d{8}_\d{6})-")
# An offline run has no summary file. Its log has this protobuf field for each row and its summary.
_WANDB_ROW = b"\x05_step"
# MLflow 3, and MLflow 2.
_MODELS = ("*/models/*/artifacts/requirements.txt", "*/*/artifacts/*/requirements.txt")


class _Run(NamedTuple):
    tracker: str
    name: str
    requirements: Path
    time: datetime
    is_this_job: bool  # or may be
    reach: int  # 0: it logged nothing. 1: something. 2: more than the failing run did.


def records(case: Case) -> Iterator[Record]:
    """This job's runs that got further than the failing one come first, and the newest of those."""
    repro = case.start.runner.repro
    scripts = [os.fsencode(script.name) for script in repro.scripts if script.suffix == ".py"]
    steps, project = steps_of(case.now.outcome.progress), Path(repro.cwd)
    runs = [
        *_wandb_runs(project / os.environ.get("WANDB_DIR", "") / "wandb", scripts, steps),
        *_mlflow_models(project / "mlruns", scripts),
    ]
    runs.sort(key=lambda run: (run.reach > 0, run.is_this_job, run.reach, run.time), reverse=True)
    for run, saved in _distinct(runs):
        # W&B lists all that was installed, and MLflow only what the model needs.
        then = replace(saved, packages_complete=True)
        if run.tracker == "MLflow":
            then = with_versions(case, {each.name: each for each in saved.packages if each.version})
        if not is_as_now(then, case):
            reason = (
                f"The job is assumed to have worked with the packages that {run.tracker} saved "
                f"on {local_time(run.time)}, in `{os.path.relpath(run.requirements, project)}`."
            )
            yield Record(f"the packages of {run.tracker}'s {run.name}", then, reason, run.time)


def _distinct(runs: list[_Run]) -> Iterator[tuple[_Run, Fingerprint]]:
    """A sweep leaves many runs with one list, which is read once."""
    lists: dict[frozenset[bytes], _Run] = {}
    for run in runs:
        lists.setdefault(frozenset(_head(run.requirements).split()), run)
    for run in list(lists.values())[:_MOST_READ]:
        with contextlib.suppress(EnvdocError):
            if (saved := read_source(str(run.requirements)).fingerprint).packages:
                yield run, saved


def _wandb_runs(folder: Path, scripts: list[bytes], failing_steps: int) -> Iterator[_Run]:
    found = {path: _WANDB_START.search(path.name) for path in folder.glob("*run-*")}
    starts = {path: match[1] for path, match in found.items() if match}
    for path in sorted(starts, key=starts.__getitem__)[-_MOST_RUNS:]:
        with contextlib.suppress(ValueError):
            time = datetime.strptime(starts[path], "%Y%m%d_%H%M%S").astimezone()
            log = b"".join(map(_head, path.glob("run-*.wandb")))
            summary = re.search(rb'"_step": *(\d+)', _head(path / "files/wandb-summary.json"))
            rows = int(summary[1]) + 1 if summary else (log.count(_WANDB_ROW) + 1) // 2
            about = log + _head(path / "files/wandb-metadata.json")
            name, requirements = path.name.rpartition("-")[2], path / "files/requirements.txt"
            reach = (rows > 0) + (rows > failing_steps)
            yield _Run("W&B", f"run {name}", requirements, time, _names(about, scripts), reach)


def _mlflow_models(folder: Path, scripts: list[bytes]) -> Iterator[_Run]:
    """A run that logged a model has got somewhere."""
    times = {}
    for path in (path for pattern in _MODELS for path in folder.glob(pattern)):
        with contextlib.suppress(OSError):
            times[path] = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
    for path in sorted(times, key=times.__getitem__)[-_MOST_RUNS:]:
        owner = path.parents[1 if path.parent.name == "artifacts" else 2]
        is_this_job = _names(_head(owner / "tags/mlflow.source.name"), scripts)
        yield _Run("MLflow", f"model {owner.name[:10]}", path, times[path], is_this_job, 2)


def _names(text: bytes, scripts: list[bytes]) -> bool:
    return not (text and scripts) or any(script in text for script in scripts)


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD)
    except OSError:
        return b""
