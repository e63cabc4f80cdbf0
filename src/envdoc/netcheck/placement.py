"""Which rank this process is and where rank 0 listens, from the launcher's variables."""

import re
import zlib
from collections.abc import Mapping

from msgspec import Struct

from envdoc.errors import EnvdocError

LOOPBACK = "127.0.0.1"

# The innermost launcher comes first, as srun may start torchrun or mpirun. Its variables give the
# rank, the number of ranks, the rank on its host, and the number of those.
_LAUNCHERS = (
    ("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("mpirun", *(f"OMPI_COMM_WORLD_{x}" for x in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))),
    ("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is the only process.
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""),
)
_JOB_NAMES = ("MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
_OWN_PORTS = range(20000, 28000)  # below torch's and NCCL's usual ports, and the ephemeral ones


class Placement(Struct, frozen=True, kw_only=True):
    rank: int
    size: int
    local_rank: int | None = None
    address: str = LOOPBACK  # of rank 0
    port: int = 0
    launcher: str | None = None
    one_host: bool = False  # known to be so, so that rank 0 need not listen to the network


def find_placement(env: Mapping[str, str]) -> Placement | None:
    """None if no launcher started this process beside others."""
    for launcher, *names in _LAUNCHERS:
        rank, size, local_rank, local_size = (_number(env, name) for name in names)
        # The other tasks of `srun --pty bash` are idle shells.
        if rank is None or size is None or (launcher == "srun" and "SLURM_PTY_PORT" in env):
            continue
        if rank >= size:
            raise EnvdocError(f"{names[0]} is {rank}, but {names[1]} is only {size}")
        if size == 1:
            return None
        is_one_node_step = launcher == "srun" and env.get("SLURM_STEP_NUM_NODES") == "1"
        one_host = local_size == size or is_one_node_step
        return Placement(
            rank=rank,
            size=size,
            local_rank=local_rank,
            address=LOOPBACK if one_host else _address(env),
            one_host=one_host,
            port=_port(env),
            launcher=launcher,
        )
    return None


def _number(env: Mapping[str, str], name: str) -> int | None:
    if not (value := env.get(name, "").strip()):
        return None
    if not value.isdecimal():
        raise EnvdocError(f"{name} is `{value}`, which is not a whole number")
    return int(value)


def _address(env: Mapping[str, str]) -> str:
    if address := env.get("MASTER_ADDR", "").strip("[] "):
        return address
    if nodes := env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST"):
        # The first of `gpu[007-009,012],login1` is gpu007.
        return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]
    hint = "set it to the first host on every rank, as in `mpirun -x MASTER_ADDR=node1 ...`"
    raise EnvdocError("MASTER_ADDR is not set, so the ranks cannot find rank 0", hint=hint)


def _port(env: Mapping[str, str]) -> int:
    """MASTER_PORT, unless torchrun listens there. Else one that every rank of the job works out."""
    port = _number(env, "MASTER_PORT")
    if port is not None and not 0 < port < 1 << 16:
        raise EnvdocError(f"MASTER_PORT is {port}, which is not a port")
    if port and env.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return port
    job = next((env[name] for name in _JOB_NAMES if env.get(name)), "")
    step = "" if port else env.get("SLURM_STEP_ID", "")
    return _OWN_PORTS[zlib.crc32(f"{job}.{step}".encode()) % len(_OWN_PORTS)]
