"""A fingerprint as a flat table of what is worth comparing.

What always differs between two machines or two moments (free memory, ranks, addresses) is left out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from envdoc.fingerprint.model import CONDA_ONLY, Fingerprint, Gpu
from envdoc.fingerprint.readers.packages import UNLISTED, from_conda
from envdoc.fingerprint.variables import is_ml_variable
from envdoc.redact import REDACTED, with_placeholders

Kind = Literal[
    "python", "package", "commit", "conda", "system", "import", "torch", "gpu", "library", "tool",
    "host", "network", "limit", "variable",
]  # fmt: skip
Key = tuple[Kind, str]
Value = str | int  # an int is an amount, which may be a little off and still the same
Row = tuple[str, Value | None]

# Stands for a package's version or a variable's value where only its presence is known.
PRESENT = "present"

ALWAYS_DIFFERS = re.compile(
    r"(?:\w+_)?(?:RANK|PID|PORT|ADDR|HOST|HOSTNAME|IP|UID|UUID|ID|SOCK|TTY)|_.*|"
    r"(?:SLURMD?|SSH|XDG|PMIX?|PBS|LSB|DBUS|TMUX|KUBERNETES|VSCODE|TORCHELASTIC|OMPI_COMM|TERM)_.*|"
    r"(?:OLD)?PWD|SHLVL|HOME|USER(?:NAME|PROFILE)?|LOGNAME|MAIL|TERM|TMUX|STY|DISPLAY|PS1|"
    r"LS_COLORS|COLUMNS|LINES|COMPUTERNAME|VIRTUAL_ENV(?:_PROMPT)?|CONDA_(?:PREFIX|DEFAULT_ENV)"
)
_GPU_UUID = re.compile(r"(?:GPU|MIG)-(?:[0-9a-f-]{36}|<redacted>)")
# By the name to show, a field of `Gpu`.
_TALLIED = {"NVLinks": "nvlinks", "fabric": "fabric_state", "compute mode": "compute_mode"}
_TRUE_OF_ANY = {
    "uncorrected ECC errors": "ecc_uncorrected",
    "memory remap pending": "remap_pending",
    "memory remap failed": "remap_failed",
    "ECC on": "ecc_enabled",
    "MIG on": "mig_enabled",
}


class Facts:
    def __init__(self, fingerprint: Fingerprint) -> None:
        self.fingerprint = fingerprint
        self.values: dict[Key, Value] = {
            ("package", package.name): package.version or PRESENT
            for package in fingerprint.packages
            if package.installer != CONDA_ONLY
        }
        for kind, rows in _sections(fingerprint):
            self.values.update(((kind, name), value) for name, value in rows if value is not None)
        # A report keeps only the variables that bear on training; an `env` dump keeps all.
        self._is_dump = not all(map(is_ml_variable, fingerprint.variables))

    def proves_absent(self, key: Key) -> bool:
        kind, name = key
        fingerprint = self.fingerprint
        if kind == "package":
            return fingerprint.packages_complete and name not in UNLISTED
        if kind == "conda":
            return fingerprint.packages_complete and bool(fingerprint.conda_packages)
        if kind == "system":
            return bool(fingerprint.system_packages)
        if kind == "variable":
            return fingerprint.variables_complete and (self._is_dump or is_ml_variable(name))
        return False


def _sections(fingerprint: Fingerprint) -> Iterator[tuple[Kind, Iterable[Row]]]:
    python = fingerprint.python
    yield "python", [("python", python.version), ("implementation", python.implementation)]
    yield "commit", ((p.name, _short(p.commit)) for p in fingerprint.packages if p.commit)
    native = (p for p in map(from_conda, fingerprint.conda_packages) if p.installer == CONDA_ONLY)
    yield "conda", ((p.name, p.version) for p in native if p.name != "python")
    yield "system", ((p.name, p.version) for p in fingerprint.system_packages)
    yield "import", ((i.package, i.status) for i in fingerprint.imports if i.status != "skipped")
    yield "torch", _torch(fingerprint)
    yield "gpu", [*_gpus(fingerprint), *_drivers(fingerprint)]
    yield "library", _libraries(fingerprint)
    yield "tool", ((name, tool.version or tool.status) for name, tool in fingerprint.tools.items())
    yield "host", _host(fingerprint)
    yield "network", _network(fingerprint)
    limits = fingerprint.limits.items()
    yield "limit", ((name, "unlimited" if x.soft < 0 else x.soft) for name, x in limits)
    yield "variable", _variables(fingerprint)


def _short(commit: str) -> str:
    return commit[:7] if re.fullmatch("[0-9a-f]{7,64}", commit) else commit


def _yes_or_no(value: bool | None) -> str | None:
    return None if value is None else "yes" if value else "no"


def _tally(values: Iterable[object]) -> str | None:
    counts = Counter(str(value) for value in values if value is not None)
    return ", ".join(f"{count} x {value}" for value, count in sorted(counts.items())) or None


def _torch(fingerprint: Fingerprint) -> Iterator[Row]:
    if torch := fingerprint.torch:
        yield from {"build": torch.build, "CUDA": torch.cuda, "HIP": torch.hip}.items()
        yield from {"cuDNN": torch.cudnn, "NCCL": torch.nccl}.items()
        yield "C++11 ABI", _yes_or_no(torch.cxx11_abi)
        yield "sees a GPU", _yes_or_no(torch.gpu_available)


def _gpus(fingerprint: Fingerprint) -> Iterator[Row]:
    vendors = fingerprint.nvidia, fingerprint.amd, fingerprint.intel
    gpus: list[Gpu] = [gpu for vendor in vendors if vendor for gpu in vendor.gpus]
    # A paste may name one GPU of many, so the count is known only from a collector or an index.
    was_collected = "nvidia" in fingerprint.checks
    if was_collected or (gpus and gpus[0].index is not None):
        yield "GPU count", str(len(gpus))
    if was_collected and gpus:
        yield "unreadable GPUs", str(sum(gpu.error is not None for gpu in gpus))
    names = sorted({gpu.name for gpu in gpus})
    if names and not any(name.endswith("...") for name in names):  # nvidia-smi cuts long ones
        yield "GPU model", ", ".join(names)
    for name, field in _TALLIED.items():
        yield name, _tally(getattr(gpu, field) for gpu in gpus)
    for name, field in _TRUE_OF_ANY.items():
        flags = {getattr(gpu, field) for gpu in gpus} - {None}
        yield name, _yes_or_no(any(flags)) if flags else None


def _drivers(fingerprint: Fingerprint) -> Iterator[Row]:
    if nvidia := fingerprint.nvidia:
        yield "NVIDIA driver", nvidia.driver
        yield "NVML", nvidia.status if nvidia.driver or nvidia.status != "ok" else None
        yield "fabric manager running", _yes_or_no(nvidia.fabric_manager_running)
        log = fingerprint.checks.get("kernel-log")
        if nvidia.xids or (log and log.status == "ok"):
            yield "Xid errors", ", ".join(sorted({str(xid.code) for xid in nvidia.xids})) or "none"
    if amd := fingerprint.amd:
        yield from {"ROCm": amd.rocm, "AMD driver": amd.driver}.items()
    if intel := fingerprint.intel:
        yield from {"Level Zero": intel.level_zero, "Intel driver": intel.level_zero_driver}.items()


def _libraries(fingerprint: Fingerprint) -> Iterator[Row]:
    versions: dict[str, set[str]] = {}
    for library in fingerprint.libraries:
        if library.version:
            versions.setdefault(f"{library.name} on disk", set()).add(library.version)
            if library.loaded:
                versions.setdefault(f"{library.name} loaded", set()).add(library.version)
    return ((name, ", ".join(sorted(found))) for name, found in versions.items())


def _host(fingerprint: Fingerprint) -> Iterator[Row]:
    host = fingerprint.host
    yield from {"system": host.system, "machine": host.machine, "kernel": host.kernel}.items()
    yield from {"OS": host.os, "libc": host.libc, "libstdc++": host.libstdcxx}.items()
    yield from {"container": host.container, "IOMMU": host.iommu}.items()
    if host.cpu:
        yield "CPU", host.cpu.model
        yield "CPU cores", str(host.cpu.cores) if host.cpu.cores else None
        for feature in ("avx", "avx2", "avx512f", "amx_tile") if host.cpu.features else ():
            yield f"CPU has {feature}", _yes_or_no(feature in host.cpu.features)
    if host.memory:
        yield from {"memory": host.memory.total, "swap": host.memory.swap_total}.items()
        yield "transparent huge pages", host.memory.transparent_huge_pages
    if host.cgroup:
        yield "memory limit", host.cgroup.memory_limit or "unlimited"
    if host.shm:
        yield "/dev/shm", host.shm.total
    for use, disk in host.disks.items():
        yield f"{use} disk nearly full", _yes_or_no(disk.free < min(disk.total // 20, 5 << 30))


def _network(fingerprint: Fingerprint) -> Iterator[Row]:
    if network := fingerprint.network:
        ports = (" ".join(filter(None, (port.state, port.rate))) for port in network.infiniband)
        yield "InfiniBand ports", _tally(ports) or "none"
        yield "InfiniBand firmware", _tally(port.firmware for port in network.infiniband)
        yield "GPUDirect RDMA", _yes_or_no(network.peer_memory)
        physical = [each for each in network.interfaces if each.up and not each.virtual]
        yield "interfaces", ", ".join(sorted(each.name for each in physical)) or None
        yield "MTU", _tally(each.mtu for each in physical)


def _variables(fingerprint: Fingerprint) -> Iterator[Row]:
    variables = fingerprint.variables
    prefix = variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX")
    folders = {variables.get("HOME"): "$HOME", fingerprint.python.prefix or prefix: "$PREFIX"}
    for name, value in variables.items():
        if not ALWAYS_DIFFERS.fullmatch(name):
            # As in a report, so that two people's copies of one setup compare equal.
            value = with_placeholders(value, folders)
            yield name, PRESENT if value == REDACTED else _GPU_UUID.sub("GPU-<uuid>", value)
