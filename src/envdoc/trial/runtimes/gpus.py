"""Which of this machine's GPUs a container is to have, whichever engine starts it."""

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from envdoc.errors import EnvdocError
from envdoc.process.capture import capture

Vendor = Literal["nvidia", "amd", "intel"]

# A mask is a variable that lists the GPUs which a program may use.
MASK_OF: dict[Vendor, str] = {
    "nvidia": "CUDA_VISIBLE_DEVICES",
    "amd": "ROCR_VISIBLE_DEVICES",
    "intel": "ZE_AFFINITY_MASK",
}
MASKS = (*MASK_OF.values(), "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


class Gpus(NamedTuple):
    vendor: Vendor
    chosen: list[str] | None  # numbers or UUIDs, as the host knows them; None for all
    nodes: list[str]  # device files, whose presence in a container shows that it has the GPUs

    @classmethod
    def parse(cls, choice: str | None, dev: str = "/dev") -> "Gpus | None":
        """`choice` is as Docker's `--gpus`. A count takes the first that the user's mask allows."""
        if not choice:
            return None
        picked = re.fullmatch(r"all|([1-9]\d?)|device=([\w:-]+(?:,[\w:-]+)*)", choice.strip("\"'"))
        if not picked:
            message = f"`--gpus {choice}` is not understood"
            raise EnvdocError(message, hint="use all, 2 or device=0,1")
        vendor, nodes = _hardware(dev)
        chosen = picked[2].split(",") if picked[2] and picked[2] != "all" else None
        if count := int(picked[1] or 0):
            allowed = os.environ.get(MASK_OF[vendor])
            chosen = allowed.split(",")[:count] if allowed else list(map(str, range(count)))
            if len(chosen) < count:
                raise EnvdocError(f"`--gpus {count}` is more than {MASK_OF[vendor]} allows")
        return cls(vendor, chosen, nodes)


def masks(gpus: Gpus | None, *, renumbered: bool) -> dict[str, str]:
    """Those for a container: the user's own, unless GPUs were chosen.

    An engine that hands over only the chosen NVIDIA GPUs has them `renumbered` from 0, and then no
    mask is needed. In every other case the container has all the devices, and a mask chooses.
    """
    if not gpus or not gpus.chosen:
        return {name: os.environ[name] for name in MASKS if name in os.environ}
    if gpus.vendor != "nvidia":
        return {MASK_OF[gpus.vendor]: ",".join(gpus.chosen)}
    # Left to itself, CUDA numbers the fastest first, and nvidia-smi and Docker do not.
    numbered = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", MASK_OF["nvidia"]: ",".join(gpus.chosen)}
    return {} if renumbered else numbered


def renumber(slot: Mapping[str, str], gpus: Gpus | None) -> dict[str, str]:
    """A mask of one of the chosen GPUs, for a container that has those alone."""
    if not gpus or gpus.vendor != "nvidia" or not gpus.chosen:
        return dict(slot)
    return {name: str(gpus.chosen.index(device)) for name, device in slot.items()}


def nvidia_count() -> int:
    try:
        listed = capture(["nvidia-smi", "-L"], timeout=20).stdout
    except OSError:
        return 0
    return sum(line.startswith("GPU ") for line in listed.splitlines())


def render_nodes(vendor_id: str) -> int:
    paths = glob.glob("/sys/class/drm/renderD*/device/vendor")
    return sum(Path(path).read_text().strip() == vendor_id for path in paths)


def _hardware(dev: str) -> tuple[Vendor, list[str]]:
    for name in ("dxg", "nvidiactl"):  # WSL has the first
        if os.path.exists(f"{dev}/{name}"):
            return "nvidia", [f"{dev}/{name}"]
    amd, nodes = glob.glob(f"{dev}/kfd"), sorted(glob.glob(f"{dev}/dri/renderD*"))
    if amd or nodes:
        return "amd" if amd else "intel", [*nodes, *amd]
    return "nvidia", [f"{dev}/nvidiactl"]  # the engine may be in a virtual machine that has one
