"""The operating system, processor, memory and disks, and what the process is running inside."""

import contextlib
import mmap
import os
import platform
import re
import shutil
import sys
from collections.abc import Mapping

import psutil

from envdoc.fingerprint.collectors.cgroup import collect_cgroup
from envdoc.fingerprint.collectors.jobs import Children
from envdoc.fingerprint.collectors.tree import Tree
from envdoc.fingerprint.model import CPU_FEATURES, Cpu, Disk, Host, Memory
from envdoc.process.standalone import looking

_CAP_IPC_LOCK = 1 << 14
_SLURM = {
    "nodes": "SLURM_JOB_NUM_NODES",
    "tasks": "SLURM_NTASKS",
    "cpus_per_task": "SLURM_CPUS_PER_TASK",
    "cpus_on_node": "SLURM_CPUS_ON_NODE",
    "gpus_on_node": "SLURM_GPUS_ON_NODE",
    "memory_per_node": "SLURM_MEM_PER_NODE",
    "memory_per_cpu": "SLURM_MEM_PER_CPU",
}


def collect_host(tree: Tree, environment: Mapping[str, str], children: Children) -> Host:
    kernel = tree.text("/proc/sys/kernel/osrelease") or platform.release()
    is_wsl = platform.system() == "Linux" and "microsoft" in kernel.lower()
    return Host(
        system=platform.system(),
        os=_os_name(tree),
        kernel=kernel,
        machine=platform.machine(),
        libc=_linux_libc(tree) if sys.platform == "linux" else None,
        cpu=_cpu(tree, children),
        memory=_memory(tree),
        cgroup=collect_cgroup(tree),
        shm=_disk(tree, "/dev/shm") if os.path.isdir("/dev/shm") else None,
        container=_container(tree, environment),
        wsl=(1 if kernel.endswith("Microsoft") else 2) if is_wsl else None,
        slurm={key: environment[name] for key, name in _SLURM.items() if name in environment},
        iommu=_iommu(tree),
        ipc_lock=_has_ipc_lock(tree),
    )


def collect_system(tree: Tree) -> Host:
    """What an image decides. The kernel and the hardware are those of whoever runs it."""
    return Host(
        system="Linux",
        os=_linux_name(tree),
        machine=tree.call(platform.machine),
        libc=_linux_libc(tree),
    )


def collect_disks(
    tree: Tree, environment: Mapping[str, str], prefix: str | None
) -> dict[str, Disk]:
    """Apart from the rest, since asking a dead network mount for its size never returns."""
    cache = environment.get("XDG_CACHE_HOME", "~/.cache")
    hub = environment.get("HF_HUB_CACHE") or environment.get("HF_HOME")
    folders = {
        "cwd": ".",
        "tmp": environment.get("TMPDIR") or environment.get("TEMP") or "/tmp",
        "environment": prefix,
        "huggingface": hub or f"{cache}/huggingface",
        "torch": environment.get("TORCH_HOME") or f"{cache}/torch",
        "triton": environment.get("TRITON_CACHE_DIR") or "~/.triton",
    }
    disks = {}
    for use, folder in folders.items():
        with contextlib.suppress(OSError):
            if folder:
                disks[use] = _disk(tree, os.path.abspath(os.path.expanduser(folder)))
    # A project's name may be private, and reports get posted.
    if "cwd" in disks:
        disks["cwd"].path = "."
    return disks


def _disk(tree: Tree, path: str) -> Disk:
    existing = os.path.realpath(path)
    while not os.path.exists(existing) and existing != os.path.dirname(existing):
        existing = os.path.dirname(existing)
    usage = shutil.disk_usage(existing)
    mounts = dict(line.split()[1:3] for line in tree.text("/proc/self/mounts").splitlines())
    above = [mount for mount in mounts if f"{existing}/".startswith(mount.rstrip("/") + "/")]
    filesystem = mounts[max(above, key=len)] if above else None
    return Disk(path=path, total=usage.total, free=usage.free, filesystem=filesystem)


def _os_name(tree: Tree) -> str | None:
    if platform.system() == "Darwin":
        return f"macOS {platform.mac_ver()[0]}"
    if platform.system() == "Windows":
        return f"Windows {platform.release()} ({platform.version()})"
    return _linux_name(tree)


def _linux_name(tree: Tree) -> str | None:
    return tree.find("/etc/os-release", r"^PRETTY_NAME=\"?([^\"\n]+)")


def _linux_libc(tree: Tree) -> str | None:
    return tree.call(looking.glibc) or ("musl" if tree.glob("/lib/ld-musl-*") else None)


def _cpu(tree: Tree, children: Children) -> Cpu:
    info = tree.text("/proc/cpuinfo")
    first = dict(re.findall(r"^(.+?)\s*: (.*)", info.partition("\n\n")[0], re.MULTILINE))
    model = first.get("model name") or first.get("cpu")
    if platform.system() == "Darwin":
        model = children.run(["sysctl", "-n", "machdep.cpu.brand_string"], 5).stdout.strip()
    elif platform.system() == "Windows":
        model = platform.processor()
    flags = first.get("flags") or first.get("Features") or ""
    return Cpu(
        model=model or None,
        cores=psutil.cpu_count(),
        physical_cores=psutil.cpu_count(logical=False),
        usable=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
        sockets=len(set(re.findall(r"^physical id.*", info, re.MULTILINE))) or None,
        numa_nodes=len(tree.glob("/sys/devices/system/node/node[0-9]*")) or None,
        features=sorted(filter(CPU_FEATURES.fullmatch, flags.split())),
    )


def _memory(tree: Tree) -> Memory:
    if kib := tree.counters("/proc/meminfo"):
        names = ("MemTotal", "MemAvailable", "SwapTotal", "SwapFree")
        sizes = [kib[name] * 1024 if name in kib else None for name in names]
    else:
        ram, swap = psutil.virtual_memory(), psutil.swap_memory()
        sizes = [ram.total, ram.available, swap.total, swap.free]
    return Memory(
        total=sizes[0],
        available=sizes[1],
        swap_total=sizes[2],
        swap_free=sizes[3],
        huge_pages=kib.get("HugePages_Total"),
        transparent_huge_pages=tree.find("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)"),
        overcommit=tree.number("/proc/sys/vm/overcommit_memory"),
        max_map_count=tree.number("/proc/sys/vm/max_map_count"),
        page_size=mmap.PAGESIZE,
        oom_kills=tree.counters("/proc/vmstat").get("oom_kill"),
    )


def _container(tree: Tree, environment: Mapping[str, str]) -> str | None:
    signs = {
        "kubernetes": "KUBERNETES_SERVICE_HOST" in environment,
        "apptainer": tree.exists("/.singularity.d"),
        # Enroot's own variables reach only its hooks, but it mounts this file in each container.
        "enroot": " /.lock " in tree.text("/proc/self/mounts"),
        "podman": tree.exists("/run/.containerenv"),
        "docker": tree.exists("/.dockerenv") or "/docker/" in tree.text("/proc/self/cgroup"),
    }
    declared = tree.text("/run/systemd/container")
    found = next((name for name, present in signs.items() if present), None)
    return found or (declared if declared not in ("", "wsl") else None)


def _iommu(tree: Tree) -> str | None:
    if not tree.exists("/sys/kernel/iommu_groups"):
        return None
    groups = tree.glob("/sys/kernel/iommu_groups/*")
    kinds = {tree.text(f"{group}/type") for group in groups}
    if kinds & {"DMA", "DMA-FQ"}:
        return "translated"
    return "passthrough" if "identity" in kinds else None if groups else "off"


def _has_ipc_lock(tree: Tree) -> bool | None:
    """Root in a rootless container shows every capability, but this one counts only on the host."""
    if not (effective := tree.find("/proc/self/status", r"^CapEff:\s*(\w+)")):
        return None
    on_host = tree.text("/proc/self/uid_map").split() in ([], ["0", "0", "4294967295"])
    return on_host and bool(int(effective, 16) & _CAP_IPC_LOCK)
