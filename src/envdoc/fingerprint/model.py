"""What an environment is. Values are true ones: redaction happens on the way out.

`None` and empty collections mean "not known", since a paste tells only part of the story.
Sizes are in bytes. Saved reports must always open, so fields are only ever added, with defaults.
"""

import re
from typing import Any, Literal

from msgspec import Struct, field

SCHEMA = 1
# The `Package.installer` of what conda provides and pip cannot: Python itself, C libraries.
CONDA_ONLY = "conda-only"
# The instruction sets that ML builds need, in Linux's spelling.
CPU_FEATURES = re.compile(r"sse4_\d|avx\w*|fma|f16c|amx_\w+|asimd\w*|sve2?|bf16|i8mm|sme")

Status = Literal["ok", "absent", "failed", "timed-out", "skipped"]


class Record(Struct, kw_only=True, omit_defaults=True):
    pass


class Check(Record, kw_only=True):
    """How one collector fared."""

    status: Status
    error: str | None = None


class Python(Record, kw_only=True):
    version: str | None
    executable: str | None = None
    prefix: str | None = None
    base_prefix: str | None = None
    implementation: str | None = None  # as `sys.implementation.name`: cpython, pypy
    kind: str | None = None  # venv, conda or system
    has_headers: bool | None = None  # Python.h, which JIT builds need
    site_dirs: list[str] = []  # in sys.path's order, with the user's if it is enabled


class Package(Record, kw_only=True):
    name: str  # normalised
    version: str  # empty where a paste gives none
    installer: str | None = None
    location: str | None = None  # in a Fingerprint, only if not the first of `Python.site_dirs`
    url: str | None = None  # where a direct or VCS install came from
    commit: str | None = None
    editable: str | None = None  # the checkout's path
    requires: list[str] = []  # PEP 508; a Fingerprint keeps those on torch, and torch's on triton
    metadata_path: str | None = None  # the dist-info or egg-info; only in an Inventory
    installed: str | None = None  # when its metadata was written: ISO 8601, in UTC


class CondaPackage(Record, kw_only=True):
    name: str  # conda's own spelling
    version: str
    build: str | None = None
    channel: str | None = None


class SystemPackage(Record, kw_only=True):
    """One of dpkg's, apk's or rpm's."""

    name: str
    version: str


class CondaChange(Record, kw_only=True):
    """One transaction of conda's. A package that it updated is in both lists."""

    time: str  # ISO 8601, in UTC
    removed: list[CondaPackage] = []
    added: list[CondaPackage] = []


class UnmetRequirement(Record, kw_only=True):
    package: str
    requirement: str  # name and specifier: `numpy<2`
    name: str  # of the required package, normalised
    installed: str | None = None  # None if it is missing


class ShadowingFile(Record, kw_only=True):
    """A file or folder that Python would import in place of an installed package."""

    module: str
    path: str
    package: str  # a distribution's name, or `stdlib`


class Import(Record, kw_only=True):
    """What came of really importing a package, in a child process."""

    package: str
    module: str
    status: Status
    version: str | None = None  # the module's own `__version__`
    file: str | None = None
    error: str | None = None  # `ImportError: ...`, or how the process ended
    traceback: str | None = None  # the end of what was printed; after a success, its warnings
    signal: str | None = None  # `SIGSEGV`, if it crashed


class StaleModule(Record, kw_only=True):
    """A notebook's module that was imported before its package was changed."""

    module: str
    package: str
    loaded: str
    installed: str


class Gpu(Record, kw_only=True):
    name: str
    vendor: str | None = None  # nvidia, amd, intel or apple
    index: int | None = None
    capability: str | None = None  # NVIDIA's `9.0`
    architecture: str | None = None  # AMD's `gfx90a`
    memory_total: int | None = None
    memory_used: int | None = None
    processes: int | None = None  # compute processes on it
    pci_address: str | None = None
    pci_id: str | None = None  # `8086:0bda`
    driver: str | None = None  # the kernel module: i915, xe, amdgpu, nvidia, nouveau
    ecc_enabled: bool | None = None
    ecc_corrected: int | None = None  # since the driver loaded
    ecc_uncorrected: int | None = None
    remap_pending: bool | None = None  # bad memory waits for a reset
    remap_failed: bool | None = None
    mig_enabled: bool | None = None
    mig_devices: list[str] = []
    compute_mode: str | None = None  # default, exclusive-process, prohibited
    nvlinks: int | None = None  # active links
    fabric_state: str | None = None  # not-started, in-progress, completed, failed
    recovery_action: str | None = None  # what the driver says it needs: reset or reboot
    error: str | None = None  # what the driver said when asked for this device


class Torch(Record, kw_only=True):
    """The build is read from torch's files; what it sees of devices needs the import."""

    version: str | None = None  # with its local part: `2.4.0+cu121`
    build: str | None = None  # cuda, rocm, xpu or cpu
    cuda: str | None = None
    hip: str | None = None
    xpu: str | None = None
    git_version: str | None = None
    debug: bool | None = None
    architectures: list[str] = []  # `sm_90`, `compute_90`, `gfx942`
    cxx11_abi: bool | None = None
    cudnn: str | None = None  # `9.1.0`, as loaded
    nccl: str | None = None  # `2.20.5`, as compiled against; RCCL on ROCm
    backends: list[str] = []  # of torch.distributed: gloo, nccl, mpi, xccl
    cpu_capability: str | None = None
    gpu_available: bool | None = None
    devices: list[Gpu] = []
    errors: list[str] = []  # errors and warnings met while asking for devices and libraries


class Framework(Record, kw_only=True):
    """A JAX or TensorFlow build."""

    version: str | None = None
    build: str | None = None  # cuda, rocm, tpu or cpu
    cuda: str | None = None
    cudnn: str | None = None
    devices: list[str] = []
    errors: list[str] = []


class Cpu(Record, kw_only=True):
    model: str | None = None
    cores: int | None = None  # logical
    physical_cores: int | None = None
    usable: int | None = None  # in this process's affinity mask
    sockets: int | None = None
    numa_nodes: int | None = None
    features: list[str] = []  # all of `CPU_FEATURES` that it has


class Memory(Record, kw_only=True):
    total: int | None = None
    available: int | None = None
    swap_total: int | None = None
    swap_free: int | None = None
    huge_pages: int | None = None
    transparent_huge_pages: str | None = None  # always, madvise or never
    overcommit: int | None = None  # vm.overcommit_memory
    max_map_count: int | None = None
    page_size: int | None = None
    oom_kills: int | None = None  # on the whole machine, since boot


class Cgroup(Record, kw_only=True):
    """The tightest limits on the way up to the root. None is no limit."""

    version: int
    memory_limit: int | None = None
    memory_used: int | None = None
    memory_peak: int | None = None
    swap_limit: int | None = None
    oom_kills: int | None = None
    cpus: float | None = None
    pids_limit: int | None = None


class Disk(Record, kw_only=True):
    path: str
    total: int
    free: int
    filesystem: str | None = None


class Host(Record, kw_only=True):
    system: str | None = None  # Linux, Darwin or Windows
    os: str | None = None
    kernel: str | None = None
    machine: str | None = None
    libc: str | None = None  # `glibc 2.36`, `musl`
    libstdcxx: str | None = None  # the highest GLIBCXX of the system's copy: `3.4.30`
    cpu: Cpu | None = None
    memory: Memory | None = None
    cgroup: Cgroup | None = None
    shm: Disk | None = None
    disks: dict[str, Disk] = {}  # by use: cwd, tmp, environment, huggingface, torch, triton
    container: str | None = None  # docker, podman, kubernetes, apptainer, enroot, lxc
    wsl: int | None = None  # 1 or 2
    slurm: dict[str, str] = {}  # the job's shape: nodes, tasks, cpus_per_task, memory_per_node
    iommu: str | None = None  # off, passthrough or translated
    ipc_lock: bool | None = None  # has CAP_IPC_LOCK, which lifts the limit on locked memory


class Limit(Record, kw_only=True):
    """An rlimit in the kernel's units. -1 is unlimited."""

    soft: int
    hard: int | None = None


class Tool(Record, kw_only=True):
    status: Status = "ok"
    version: str | None = None
    path: str | None = None
    error: str | None = None


class DeviceFile(Record, kw_only=True):
    path: str
    exists: bool
    accessible: bool | None = None  # this user may read and write it
    group: str | None = None


class Xid(Record, kw_only=True):
    code: int
    line: str
    pci_address: str | None = None
    age: int | None = None  # in seconds


class Nvidia(Record, kw_only=True):
    status: Status = "ok"  # of NVML
    error: str | None = None  # `Driver/library version mismatch`
    driver: str | None = None
    kernel_module: str | None = None  # the loaded module's version
    open_kernel_module: bool | None = None
    cuda: str | None = None  # the highest that the driver supports: `12.4`
    gpus: list[Gpu] = []
    topology: list[list[str]] = []  # GPU by GPU, in nvidia-smi's words: X, NV12, PIX, SYS
    nvswitches: int | None = None
    fabric_manager_running: bool | None = None  # None where the host's processes are hidden
    xids: list[Xid] = []  # `checks["kernel-log"]` says whether the log could be read


class Amd(Record, kw_only=True):
    rocm: str | None = None  # of the system's install
    rocm_path: str | None = None
    driver: str | None = None
    rccl: str | None = None
    gpus: list[Gpu] = []
    device_files: list[DeviceFile] = []  # /dev/kfd and the render nodes


class Intel(Record, kw_only=True):
    gpus: list[Gpu] = []
    level_zero: str | None = None  # the loader's version; None if there is no loader
    level_zero_driver: str | None = None
    oneapi_root: str | None = None
    oneapi: dict[str, str] = {}  # installed components' versions: compiler, mkl, ccl, mpi
    oneapi_sourced: bool | None = None
    oneccl: str | None = None
    mpi: str | None = None
    device_files: list[DeviceFile] = []  # the render nodes and /dev/dri/by-path


class Interface(Record, kw_only=True):
    name: str
    up: bool | None = None
    has_address: bool | None = None  # IPv4; addresses themselves are never collected
    virtual: bool | None = None
    mtu: int | None = None
    speed: int | None = None  # Mbit/s


class InfinibandPort(Record, kw_only=True):
    device: str
    port: int
    state: str | None = None  # ACTIVE, DOWN, INIT
    link_layer: str | None = None  # InfiniBand, or Ethernet for RoCE
    rate: str | None = None
    firmware: str | None = None


class Network(Record, kw_only=True):
    interfaces: list[Interface] = []
    infiniband: list[InfinibandPort] = []
    peer_memory: bool | None = None  # a GPUDirect RDMA module is loaded


class Library(Record, kw_only=True):
    """One copy on disk of a native library."""

    # cuda-driver, nvml, cudart, cudnn, cublas, cusparse, nvjitlink, nvrtc, nccl, rccl, hip, oneccl,
    # mpi, intel-mpi, level-zero, level-zero-gpu, sycl, gomp, iomp, omp, mkl, openblas, jemalloc,
    # tcmalloc, mimalloc, tbbmalloc, aio, ibverbs, libstdc++ (its version: the highest GLIBCXX)
    name: str
    path: str
    version: str | None = None
    owners: list[str] = []  # the packages that claim the file; two have overwritten each other
    # Where it was found: package, conda, environment, LD_LIBRARY_PATH, toolkit, system or loaded
    source: str | None = None
    loaded: bool | None = None  # once torch is imported; None if it was not


class Preload(Record, kw_only=True):
    entry: str  # as written in LD_PRELOAD
    exists: bool | None = None
    path: str | None = None
    library: str | None = None  # a `Library.name`, else its soname
    version: str | None = None
    set_by: str | None = None  # a conda activate.d script, or /etc/ld.so.preload


class Fingerprint(Record, kw_only=True):
    python: Python
    packages: list[Package]
    # Whether a missing name proves absence: true of a scan or a whole freeze, not of an excerpt.
    packages_complete: bool = False
    duplicates: list[Package] = []  # copies that lose to the one in `packages`
    conda_packages: list[CondaPackage] = []
    conda_history: list[CondaChange] = []  # the last few since it was made, oldest first
    system_packages: list[SystemPackage] = []  # all of an image's, and none of a machine's
    unmet: list[UnmetRequirement] = []
    shadowing: list[ShadowingFile] = []
    imports: list[Import] = []
    stale_modules: list[StaleModule] = []
    torch: Torch | None = None
    jax: Framework | None = None
    tensorflow: Framework | None = None
    host: Host = field(default_factory=Host)
    limits: dict[str, Limit] = {}  # by rlimit name: nofile, memlock, stack, nproc, as, core
    tools: dict[str, Tool] = {}  # gcc, g++, clang, nvcc, hipcc, icpx, cmake, ninja
    nvidia: Nvidia | None = None
    amd: Amd | None = None
    intel: Intel | None = None
    network: Network | None = None
    libraries: list[Library] = []
    preloads: list[Preload] = []
    variables: dict[str, str] = {}
    # Whether a missing name that `is_ml_variable` accepts was unset.
    variables_complete: bool = False
    variable_sources: dict[str, str] = {}  # the conda activate.d script that sets a variable
    # By collector: packages, requirements, imports, libraries, preloads, tools, host, disks,
    # network, nvidia, kernel-log, amd, intel, system-packages.
    # Hardware that was looked for and is not there is "absent" here; a paste has no checks.
    checks: dict[str, Check] = {}

    def package(self, name: str) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)


def partial_fingerprint(**known: Any) -> Fingerprint:
    """A fingerprint that knows nothing but these fields."""
    return Fingerprint(**{"python": Python(version=None), "packages": [], **known})
