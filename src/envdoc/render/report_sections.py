"""A fingerprint as labelled lines for people, whatever the format."""

from collections import Counter
from collections.abc import Iterable, Sequence

from envdoc.fingerprint.model import (
    Amd,
    Check,
    DeviceFile,
    Disk,
    Fingerprint,
    Framework,
    Gpu,
    Host,
    Import,
    Intel,
    Library,
    Limit,
    Network,
    Nvidia,
    Package,
    Tool,
    Torch,
)
from envdoc.units import format_size, plural

Rows = list[tuple[str, str]]

_KEY_PACKAGES = (
    "transformers", "accelerate", "peft", "trl", "datasets", "deepspeed", "vllm", "axolotl",
    "lightning", "torchvision", "triton", "flash-attn", "xformers", "bitsandbytes",
    "intel-extension-for-pytorch", "ipex-llm", "numpy",
)  # fmt: skip
_LIMITS_IN_BYTES = ("memlock", "stack", "as", "core")


def summary(fingerprint: Fingerprint, featured: Sequence[str] = ()) -> Rows:
    """Each package in `featured`, by its normalised name, gets a row at the top."""
    python, host = fingerprint.python, fingerprint.host
    count = plural(len(fingerprint.packages), "package") if fingerprint.packages else None
    key_packages = filter(
        None, (fingerprint.package(name) for name in _KEY_PACKAGES if name not in featured)
    )
    broken = (each.module for each in fingerprint.imports if each.status in ("failed", "timed-out"))
    return _known(
        *((name, _featured(name, fingerprint)) for name in featured),
        ("Python", _join(python.version, python.kind, count)),
        ("System", _join(host.os or host.system, host.machine, host.libc, _inside(host))),
        ("CPU", host.cpu and _join(host.cpu.model, _count(host.cpu.cores, "thread"))),
        ("Memory", _memory(host)),
        ("GPU", _gpu_summary(fingerprint)),
        ("torch", fingerprint.torch and _torch_summary(fingerprint.torch)),
        ("JAX", fingerprint.jax and _framework(fingerprint.jax)),
        ("TensorFlow", fingerprint.tensorflow and _framework(fingerprint.tensorflow)),
        ("Packages", _join(*(f"{each.name} {each.version}" for each in key_packages))),
        ("Cannot import", _join(*broken)),
    )


def details(fingerprint: Fingerprint) -> dict[str, Rows]:
    """Everything but the summary and the package lists, by heading."""
    sections = {
        "Not examined": [
            (name, _outcome(check))
            for name, check in fingerprint.checks.items()
            if check.status not in ("ok", "absent")
        ],
        "Imports": [(each.module, _outcome(each)) for each in fingerprint.imports],
        "torch": _torch(fingerprint.torch) if fingerprint.torch else [],
        "NVIDIA": _nvidia(fingerprint.nvidia) if fingerprint.nvidia else [],
        "AMD": _amd(fingerprint.amd) if fingerprint.amd else [],
        "Intel": _intel(fingerprint.intel) if fingerprint.intel else [],
        "Host": _host(fingerprint.host),
        "Limits": [(name, _limit(name, limit)) for name, limit in fingerprint.limits.items()],
        "Tools": _tools(fingerprint.tools),
        "Network": _network(fingerprint.network) if fingerprint.network else [],
        "Native libraries": [
            (_join(each.name, each.version, by=" "), _library(each))
            for each in fingerprint.libraries
        ],
        "Preloads": [
            (
                _join(each.library, each.version, by=" "),
                _noted(
                    each.entry,
                    "missing" if each.exists is False else None,
                    _with("set by", each.set_by),
                ),
            )
            for each in fingerprint.preloads
        ],
        "Variables": [
            (name, _noted(value, _with("set by", fingerprint.variable_sources.get(name))))
            for name, value in fingerprint.variables.items()
        ],
    }
    return {heading: rows for heading, rows in sections.items() if rows}


def package_lists(fingerprint: Fingerprint) -> dict[str, Rows]:
    sections = {
        "Packages": [(each.name, _package(each)) for each in fingerprint.packages],
        "Hidden copies of packages": [(p.name, _package(p)) for p in fingerprint.duplicates],
        "conda packages": [
            (each.name, _join(each.version, each.build, each.channel, by=" "))
            for each in fingerprint.conda_packages
        ],
        "System packages": [(each.name, each.version) for each in fingerprint.system_packages],
    }
    return {heading: rows for heading, rows in sections.items() if rows}


def freeze(fingerprint: Fingerprint) -> str:
    """The Python packages as `pip freeze` lists them, with comments for what it cannot say."""
    is_conda = fingerprint.python.kind == "conda"

    def line(package: Package) -> str:
        origin = _join(*_origin(package, usual=("conda",) if is_conda else ("pip", "uv")))
        return _join(_join(package.name, package.version, by="=="), origin, by="  # ")

    hidden = (f"# a hidden copy: {each.name} {_package(each)}" for each in fingerprint.duplicates)
    return "\n".join([*map(line, fingerprint.packages), *hidden])


def _featured(name: str, fingerprint: Fingerprint) -> str:
    if package := fingerprint.package(name):
        return _package(package)
    return "no package of this name is installed" if fingerprint.packages_complete else "not known"


def _library(library: Library) -> str:
    origin = _join(*library.owners) or (library.source != "loaded" and library.source)
    return _noted(library.path, library.loaded and "loaded", origin)


def _join(*parts: object, by: str = ", ") -> str:
    return by.join(str(part) for part in parts if part)


def _noted(text: str, *notes: object) -> str:
    return f"{text} ({_join(*notes)})" if any(notes) else text


def _with(label: str, value: object) -> str | None:
    return f"{label} {value}" if value else None


def _count(count: int | None, noun: str) -> str | None:
    return plural(count, noun) if count else None


def _size(size: int | None, suffix: str = "") -> str | None:
    return None if size is None else format_size(size) + suffix


def _yes(value: bool | None) -> str | None:
    return None if value is None else "yes" if value else "no"


def _known(*rows: tuple[str, object]) -> Rows:
    return [(label, str(value)) for label, value in rows if value not in (None, "")]


def _outcome(result: Check | Import | Nvidia | Tool) -> str:
    if result.status == "ok" and isinstance(result, Import):
        return _join("ok", result.version)
    return _join(result.status.replace("-", " "), result.error, by=": ")


def _inside(host: Host) -> str:
    return _join(_with("in", host.container), _with("WSL", host.wsl), host.slurm and "Slurm job")


def _memory(host: Host) -> str:
    limit = host.cgroup and _with("limited to", _size(host.cgroup.memory_limit))
    shm = host.shm and f"/dev/shm {format_size(host.shm.total)}"
    return _join(host.memory and _size(host.memory.total), limit, shm)


def _gpu_summary(fingerprint: Fingerprint) -> str:
    nvidia, amd = fingerprint.nvidia, fingerprint.amd
    gpus = [gpu for maker in (nvidia, amd, fingerprint.intel) if maker for gpu in maker.gpus]
    gpus = gpus or (fingerprint.torch.devices if fingerprint.torch else [])
    kinds = Counter(_noted(g.name, _size(g.memory_total), g.architecture) for g in gpus)
    text = _join(
        *(f"{count} x {kind}" for kind, count in kinds.items()),
        nvidia and _with("driver", nvidia.driver or nvidia.kernel_module),
        nvidia and _with("CUDA up to", nvidia.cuda),
        nvidia and nvidia.status != "ok" and f"NVML {_outcome(nvidia)}",
        amd and _with("ROCm", amd.rocm),
    )
    was_sought = fingerprint.checks.get("nvidia") == Check(status="absent")
    return text or ("none found" if was_sought else "")


def _build(build: str | None, version: str | None) -> str | None:
    name = {"rocm": "ROCm"}.get(build or "", (build or "").upper())
    return build and _join(name, version, "build", by=" ")


def _torch_summary(torch: Torch) -> str:
    seen = _count(len(torch.devices), "GPU") or ("a GPU" if torch.gpu_available else "no GPU")
    return _join(
        torch.version,
        _build(torch.build, torch.hip or torch.cuda or torch.xpu),
        torch.gpu_available is not None and torch.build != "cpu" and f"sees {seen}",
    )


def _framework(framework: Framework) -> str:
    build = _build(framework.build, framework.cuda)
    return _join(framework.version, build, _with("cuDNN", framework.cudnn))


def _torch(torch: Torch) -> Rows:
    return _known(
        ("commit", torch.git_version),
        ("debug build", _yes(torch.debug or None)),
        ("architectures", " ".join(torch.architectures)),
        ("C++11 ABI", _yes(torch.cxx11_abi)),
        ("cuDNN", torch.cudnn),
        ("RCCL" if torch.hip else "NCCL", torch.nccl),
        ("distributed", _join(*torch.backends)),
        ("CPU kernels", torch.cpu_capability),
        *_gpus(torch.devices),
        *(("said", error) for error in torch.errors),
    )


def _gpus(gpus: list[Gpu]) -> Rows:
    return [
        (
            f"GPU {position if gpu.index is None else gpu.index}",
            _join(
                gpu.name,
                gpu.architecture or _with("capability", gpu.capability),
                _join(_size(gpu.memory_used, " used of"), _size(gpu.memory_total), by=" "),
                gpu.processes and f"processes: {gpu.processes}",
                gpu.pci_address,
                _with("driver", gpu.driver),
                gpu.ecc_enabled and "ECC on",
                _count(gpu.ecc_uncorrected, "uncorrected ECC error"),
                gpu.remap_pending and "row remap pending",
                gpu.remap_failed and "row remap failed",
                gpu.mig_enabled and _noted("MIG", *gpu.mig_devices),
                gpu.compute_mode != "default" and gpu.compute_mode,
                _with("fabric", gpu.fabric_state),
                _with("needs a", gpu.recovery_action),
                gpu.error,
            ),
        )
        for position, gpu in enumerate(gpus)
    ]


def _nvidia(nvidia: Nvidia) -> Rows:
    return _known(
        ("NVML", _outcome(nvidia)),
        ("driver", nvidia.driver),
        ("kernel module", _join(nvidia.kernel_module, nvidia.open_kernel_module and "open")),
        ("highest CUDA", nvidia.cuda),
        *_gpus(nvidia.gpus),
        *(
            (f"GPU {index} to", " ".join(f"{link:<4}" for link in row).rstrip())
            for index, row in enumerate(nvidia.topology)
        ),
        ("NVSwitches", nvidia.nvswitches),
        ("fabric manager running", _yes(nvidia.fabric_manager_running)),
        *((f"Xid {xid.code}", xid.line) for xid in nvidia.xids),
    )


def _device_files(files: Iterable[DeviceFile]) -> Rows:
    def state(file: DeviceFile) -> str:
        access = "accessible" if file.accessible else "no access"
        return _noted(access, _with("group", file.group)) if file.exists else "missing"

    return [(file.path, state(file)) for file in files]


def _amd(amd: Amd) -> Rows:
    return _known(
        ("ROCm", amd.rocm and _noted(amd.rocm, amd.rocm_path)),
        ("driver", amd.driver),
        ("RCCL", amd.rccl),
        *_gpus(amd.gpus),
        *_device_files(amd.device_files),
    )


def _intel(intel: Intel) -> Rows:
    components = (f"{name} {version}" for name, version in intel.oneapi.items())
    return _known(
        *_gpus(intel.gpus),
        ("Level Zero", _join(intel.level_zero, _with("GPU driver", intel.level_zero_driver))),
        ("oneAPI", intel.oneapi_root and _noted(intel.oneapi_root, *components)),
        ("oneAPI sourced", _yes(intel.oneapi_sourced)),
        ("oneCCL", intel.oneccl),
        ("Intel MPI", intel.mpi),
        *_device_files(intel.device_files),
    )


def _disk(disk: Disk) -> str:
    return _noted(f"{format_size(disk.free)} free of {format_size(disk.total)}", disk.filesystem)


def _host(host: Host) -> Rows:
    rows: list[tuple[str, object]] = [("kernel", host.kernel)]
    rows.append(("libstdc++", _with("up to GLIBCXX", host.libstdcxx)))
    if cpu := host.cpu:
        shape = _count(cpu.sockets, "socket"), _count(cpu.numa_nodes, "NUMA node")
        usable = cpu.usable != cpu.cores and _count(cpu.usable, "usable thread")
        rows.append(("CPU", _join(_count(cpu.physical_cores, "core"), *shape, usable)))
        rows.append(("instructions", " ".join(cpu.features)))
    if memory := host.memory:
        kills = _count(memory.oom_kills, "OOM kill")
        swap = _size(memory.swap_total, " swap")
        rows.append(("memory", _join(_size(memory.available, " available"), swap, kills)))
        transparent = _with("transparent:", memory.transparent_huge_pages)
        rows.append(("huge pages", _join(memory.huge_pages, transparent)))
    if group := host.cgroup:
        limits = _join(
            _with("memory limit", _size(group.memory_limit)) or "no memory limit",
            _size(group.memory_used, " used"),
            _count(group.oom_kills, "OOM kill"),
            _with("CPU limit", group.cpus),
            _with("process limit", group.pids_limit),
        )
        rows.append((f"cgroup v{group.version}", limits))
    rows.append(("/dev/shm", host.shm and _disk(host.shm)))
    uses: dict[str, list[str]] = {}
    for use, disk in host.disks.items():
        uses.setdefault(_disk(disk), []).append(use)
    rows += [("disk", f"{space}: {_join(*names)}") for space, names in uses.items()]
    rows.append(("IOMMU", host.iommu))
    rows.append(("Slurm", _join(*(f"{key}={value}" for key, value in host.slurm.items()))))
    return _known(*rows)


def _limit(name: str, limit: Limit) -> str:
    def amount(value: int) -> str:
        if value < 0:
            return "unlimited"
        return format_size(value) if name in _LIMITS_IN_BYTES else str(value)

    hard = limit.hard is not None and limit.hard != limit.soft and f"hard: {amount(limit.hard)}"
    return _noted(amount(limit.soft), hard)


def _tools(tools: dict[str, Tool]) -> Rows:
    found = [
        (name, _noted(tool.version or _outcome(tool), tool.path))
        for name, tool in tools.items()
        if tool.status != "absent"
    ]
    absent = (name for name, tool in tools.items() if tool.status == "absent")
    return _known(*found, ("not found", _join(*absent)))


def _network(network: Network) -> Rows:
    return _known(
        *(
            (
                each.name,
                _join(
                    "up" if each.up else "down",
                    each.virtual and "virtual",
                    each.has_address is False and "no IPv4 address",
                    _with("MTU", each.mtu),
                    each.speed and f"{each.speed} Mbit/s",
                ),
            )
            for each in network.interfaces
            if not (each.name == "lo" and each.up)
        ),
        *(
            (f"{port.device}:{port.port}", _join(port.state, port.link_layer, port.rate))
            for port in network.infiniband
        ),
        ("GPUDirect module", _yes(network.peer_memory)),
    )


def _package(package: Package) -> str:
    return _noted(package.version, *_origin(package))


def _origin(package: Package, usual: Sequence[str] = ("pip", "uv")) -> list[object]:
    return [
        package.installer not in usual and package.installer,
        _with("editable:", package.editable) or package.url,
        _with("at", package.commit and package.commit[:12]),
        not package.editable and _with("in", package.location),
    ]
