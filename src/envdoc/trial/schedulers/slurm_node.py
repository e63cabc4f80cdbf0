"""The part of a Slurm trial that runs inside the job."""

import base64
import contextlib
import hashlib
import json
import os
import pickle
import signal
import time
import zlib

from envdoc.errors import EnvdocError
from envdoc.process.channel import LostContact
from envdoc.trial.runtimes.interface import Runtime
from envdoc.trial.worker import guest
from envdoc.trial.worker.run import RunRecord, RunSpec, run

JOB_VARIABLE = "ENVDOC_SLURM_JOB"
# Slurm signals a job's processes one by one, so the repro may end before this one hears.
_SIGNAL_LAG = 0.3


def pack(runtime: Runtime, spec: RunSpec, key: str) -> str:
    return base64.b64encode(zlib.compress(pickle.dumps((runtime, spec, key)))).decode()


def run_job() -> bytes | None:
    """None if Slurm disturbed the run, whether the repro then failed or left politely.

    The result passes through a file and may hold secrets, so it is sealed with the job's key.
    """
    runtime, spec, key = pickle.loads(
        zlib.decompress(base64.b64decode(os.environ.pop(JOB_VARIABLE)))
    )
    heard: set[int] = set()
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGCONT):
        signal.signal(number, lambda number, _: heard.add(number))
    try:
        ran = _run(runtime, spec)
    except EnvdocError as error:
        if heard or isinstance(error, LostContact):
            return None
        raise
    time.sleep(_SIGNAL_LAG)
    # SIGCONT alone means that the job was suspended, which matters only to a timeout or metric.
    is_timed = ran["ended"]["stopped"] or spec["signs"]["metric"] or "costs" in ran["compared"]
    if heard - {signal.SIGCONT} or (heard and is_timed):
        return None
    return seal(ran, key)


def _run(runtime: Runtime, spec: RunSpec) -> RunRecord:
    if not runtime.is_local:  # a container does not inherit the job's variables
        inherited = {name: value for name, value in os.environ.items() if name.startswith("SLURM")}
        spec["variables"] = {**inherited, **spec["variables"]}
    with contextlib.closing(runtime.open(job_gpus(runtime), for_run=True)) as worker:
        for folder in worker.call(guest.missing, [spec["cwd"], spec["environment"]]):
            raise EnvdocError(f"the node cannot see `{folder}`")
        return worker.call(run, spec)


def job_gpus(runtime: Runtime) -> str | None:
    """SLURM_JOB_GPUS has the node's numbers, which an engine needs to hand over devices.

    A cgroup may number them otherwise inside the job, and there Slurm's own masks are right.
    """
    if not (numbers := os.environ.get("SLURM_JOB_GPUS")):
        return None
    return f"device={numbers}" if runtime.renumbers_gpus else "all"


def seal(ran: RunRecord, key: str) -> bytes:
    return _crypt(json.dumps(ran).encode(), key)


def unseal(sealed: bytes, key: str) -> RunRecord:
    ran: RunRecord = json.loads(_crypt(sealed, key))
    return ran


def _crypt(data: bytes, key: str) -> bytes:
    """Its own inverse. A key must serve once only."""
    stream = hashlib.shake_256(key.encode()).digest(len(data))
    mixed = int.from_bytes(data, "big") ^ int.from_bytes(stream, "big")
    return mixed.to_bytes(len(data), "big")
