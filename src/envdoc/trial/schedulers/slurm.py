"""Each run of the repro as a Slurm job. What the cluster does to a job is never a verdict."""

import contextlib
import math
import os
import re
import shlex
import shutil
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from envdoc.cache import hold
from envdoc.errors import EnvdocError
from envdoc.isolation import own_python
from envdoc.process.capture import capture
from envdoc.trial.runtimes.interface import Runtime
from envdoc.trial.schedulers import slurm_node
from envdoc.trial.worker.run import RunRecord, RunSpec, blank
from envdoc.units import parse_duration

_ATTEMPTS = 5
_SHARED_DISK_LAG = 60  # NFS may deny for this long that a new file exists
_CONTROLLER_OUTAGE = 600
_ENDED = frozenset((
    "COMPLETED", "FAILED", "CANCELLED", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT",
    "DEADLINE", "OUT_OF_MEMORY", "REVOKED", "FORGOTTEN",
))  # fmt: skip
_NEVER_STARTS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid|NeverSatisfied|PerJob"
)
_OUT_OF_MEMORY = re.compile(r"oom.kill|exceeded.* memory limit", re.IGNORECASE)
_OURS = frozenset(("job-name", "output", "error", "chdir", "export", "array", "wrap", "requeue"))
# Input ends when envdoc is killed outright. An sbatch may be under way then, hence the second try.
_CANCEL_AT_END_OF_INPUT = 'read _; scancel "$1"; sleep 10; scancel "$1"'
_NOT_SHARED = (
    "the nodes must see envdoc, your environment, the project and the cache; "
    "set ENVDOC_CACHE_DIR to a folder that they share"
)


def sbatch_options(named: Mapping[str, str | None], others: list[str]) -> dict[str, str | bool]:
    """sbatch's long options, from those that envdoc names and from `--slurm-option`."""
    options: dict[str, str | bool] = {name: value for name, value in named.items() if value}
    if (limit := named.get("time")) and not re.fullmatch(r"\d+([-:]\d+)+", limit):
        if limit.isdigit():  # seconds to envdoc, and minutes to Slurm
            raise EnvdocError(f"`--slurm-time {limit}` needs a unit", hint=f"write `{limit}m`")
        options["time"] = str(math.ceil(parse_duration(limit) / 60))
    for text in others:
        name, equals, value = text.removeprefix("--").partition("=")
        if not re.fullmatch(r"[a-z][a-z-]+", name):
            raise EnvdocError(
                f"`{text}` is not a long option of sbatch", hint="write it like `constraint=a100`"
            )
        if name in _OURS:
            raise EnvdocError(f"envdoc sets sbatch's `--{name}` itself")
        options[name] = value if equals else True
    for name, given in options.items():
        if not str(given).isprintable():
            raise EnvdocError(f"the value of sbatch's `--{name}` must be one line")
    return options


class _Status(NamedTuple):
    state: str
    reason: str = ""


class Slurm:
    """A `Scheduler`. It asks squeue and not sacct, since a cluster need not keep accounts."""

    is_remote = True

    def __init__(self, options: Mapping[str, str | bool], say: Callable[[str], None]) -> None:
        if not shutil.which("sbatch") or not shutil.which("srun"):
            raise EnvdocError("`--slurm` needs sbatch and srun", hint="run envdoc on a login node")
        try:
            import submitit
        except ImportError:
            raise EnvdocError(
                "`--slurm` needs submitit", hint="install envdoc as `envdoc-ml[slurm]`"
            ) from None
        self._say = say
        has_gpus = "gpu" in str(options.get("gres")) or any(x.startswith("gpus") for x in options)
        self.gpus = "all" if has_gpus else None
        self._name = f"envdoc-{uuid.uuid4().hex[:8]}"
        self._folder = str(hold(f"runs/slurm-{self._name}", writing=True))
        os.mkdir(self._folder, 0o700)
        self._executor = submitit.SlurmExecutor(
            f"{self._folder}/%j", python=shlex.join(own_python())
        )
        self._executor.update_parameters(
            job_name=self._name,
            time=None,
            wckey=None,
            use_srun=False,  # which leaves the repro free to call srun
            stderr_to_stdout=True,
            additional_parameters={
                # submitit always asks for a warning of the time limit. This one harms nothing.
                "signal": "B:URG@0",
                "no-requeue": True,
                "export": "ALL",
                "chdir": self._folder,
                **options,
            },
        )
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _CANCEL_AT_END_OF_INPUT, "sh", f"--name={self._name}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        self._closed = threading.Event()
        self._submitting = threading.Lock()
        self._asking = threading.Lock()
        self._statuses: dict[str, _Status] = {}
        self._answered = time.monotonic()
        self._silent_since: float | None = None
        self._told: set[str] = set()

    def slots(self, jobs: int) -> list[dict[str, str]]:
        return [{}] * jobs

    def is_on_own_cpus(self) -> bool:
        return False

    def warm_up(self, runtime: Runtime) -> None:
        pass

    def run(self, runtime: Runtime, spec: RunSpec) -> RunRecord:
        for attempt in range(1, _ATTEMPTS + 1):
            key = os.urandom(32).hex()
            submitted = self._submit(slurm_node.pack(runtime, spec, key))
            try:
                state = self._wait(submitted)
                if ran := self._collect(submitted, state, key):
                    return ran
            finally:
                shutil.rmtree(submitted.paths.folder, ignore_errors=True)
            fate = "was interrupted" if state in ("COMPLETED", "FAILED") else f"ended as {state}"
            if attempt < _ATTEMPTS:
                self._say(f"Slurm job {submitted.job_id} {fate}, so it is submitted again.")
        raise EnvdocError(
            f"Slurm lost one trial's job {_ATTEMPTS} times; the last {fate}",
            hint="run the same command again to resume, perhaps on another partition",
        )

    def close(self) -> None:
        self._closed.set()
        with self._submitting:
            # By name, which also reaches a job whose sbatch was interrupted before it answered.
            cancelled = capture(["scancel", f"--name={self._name}"], timeout=30)
        with self._watchdog:
            self._watchdog.kill()
        if cancelled.returncode:
            self._say(f"Slurm did not answer. To end the jobs: scancel --name={self._name}")
        shutil.rmtree(self._folder, ignore_errors=True)

    def _submit(self, packed: str) -> Any:
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        with self._submitting:
            self._pause(0)
            # Variables, arguments and configs may hold secrets, so they reach the node as the
            # user's other variables do, and not through submitit's files.
            os.putenv(slurm_node.JOB_VARIABLE, packed)
            try:
                return self._executor.submit(slurm_node.run_job)
            except (FailedJobError, FailedSubmissionError, OSError) as error:
                said = "; ".join(str(error).replace("sbatch: error: ", "").splitlines())
                raise EnvdocError(f"Slurm refused the job: {said}") from None
            finally:
                os.unsetenv(slurm_node.JOB_VARIABLE)

    def _wait(self, submitted: Any) -> str:
        """The job's last state. A cancelled job may leave a result too, so that is not enough."""
        since = started = time.monotonic()
        done_at = None
        while True:
            self._pause(0.1)
            now = time.monotonic()
            if done_at is None and submitted.paths.result_pickle.exists():
                done_at = now
            # The controller is shared, so it is asked less often the longer a wait has lasted.
            interval = 0.1 + (now - done_at) / 2 if done_at else 1 + (now - started) / 10
            if now - since < min(interval, 30):
                continue
            status = self._status(submitted.job_id, newer_than=(since + now) / 2)
            since = time.monotonic()
            if status.state in _ENDED:
                return status.state
            if status.state == "PENDING":
                self._explain_wait(status.reason, now - started)

    def _explain_wait(self, reason: str, seconds: float) -> None:
        if _NEVER_STARTS.search(reason):
            raise EnvdocError(
                f"Slurm will not start the job: {reason}",
                hint="ask for less time or fewer resources, or name another partition",
            )
        if seconds > 10 and reason not in self._told:
            self._told.add(reason)
            self._say(f"Waiting in Slurm's queue ({reason}): squeue --name={self._name}")

    def _status(self, job_id: str, newer_than: float) -> _Status:
        """One squeue call serves every job that is waiting."""
        with self._asking:
            if self._answered < newer_than:
                asked = time.monotonic()
                words = ["squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r"]
                # The user's SQUEUE_PARTITION and the like would hide jobs.
                variables = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
                listed = capture([*words, f"--name={self._name}"], timeout=60, env=variables)
                if listed.returncode:
                    self._silent_since = self._silent_since or asked
                    if asked - self._silent_since > _CONTROLLER_OUTAGE:
                        raise EnvdocError(f"Slurm does not answer: {listed.stderr.strip()}")
                    return _Status("UNKNOWN")
                rows = (line.split("|", 2) for line in listed.stdout.splitlines())
                self._statuses = {row[0]: _Status(*row[1:]) for row in rows if len(row) == 3}
                self._answered, self._silent_since = asked, None
            return self._statuses.get(job_id, _Status("FORGOTTEN"))

    def _collect(self, submitted: Any, state: str, key: str) -> RunRecord | None:
        """None if the job was lost."""
        from submitit.core.utils import pickle_load

        result: Path = submitted.paths.result_pickle
        deadline = time.monotonic() + _SHARED_DISK_LAG
        while state == "COMPLETED" and not result.exists() and time.monotonic() < deadline:
            self._pause(0.5)
        log = None
        with contextlib.suppress(OSError):
            log = submitted.paths.stdout.read_text("utf-8", "replace")
        kind, content = pickle_load(result) if result.exists() else (None, None)
        ran = slurm_node.unseal(content, key) if kind == "success" and content else None
        if limit := limit_reached(state, log or ""):
            ran = ran or blank()
            ran["untestable"] = limit
            ran["ended"]["output"] += "".join(re.findall(r"(?m)^.*error: .*\n", log or ""))
            return ran
        if state in ("COMPLETED", "FORGOTTEN") and kind == "success":
            return ran
        if state == "FAILED" and (kind == "error" or "Starting with" not in (log or "")):
            said = (content or log or "it wrote no log").strip().rpartition("\n")[2]
            raise EnvdocError(f"Slurm job {submitted.job_id} failed: {said}", hint=_NOT_SHARED)
        return None

    def _pause(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise EnvdocError("the search has ended")


def limit_reached(state: str, log: str) -> str | None:
    """Why a job that outgrew its allocation is untestable. Another try would end the same way."""
    if state == "OUT_OF_MEMORY" or _OUT_OF_MEMORY.search(log):
        return (
            "Slurm killed it at the job's memory limit; raise `--slurm-mem`, "
            "or set a lower `--max-memory` to count this as the failure"
        )
    if state == "TIMEOUT" or "DUE TO TIME LIMIT" in log:
        return (
            "Slurm stopped it at the job's time limit; raise `--slurm-time`, "
            "or set a shorter `--timeout` to count this as the failure"
        )
    return None
