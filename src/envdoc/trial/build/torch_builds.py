"""An installed torch, and the packages that are built for one torch."""

import os
import re

from envdoc.fingerprint.collectors.frameworks import parse_torch
from envdoc.fingerprint.flavour import Flavour, flavour_of
from envdoc.fingerprint.model import Package
from envdoc.trial.build.lease import Call
from envdoc.trial.worker.files import read_texts

# Each of their releases names the one torch that it was built for.
KIN = frozenset({"torchvision", "torchaudio", "torchtext", "xformers"})
_VENDOR = re.compile(
    r"torch(vision|audio|text)?$|(pytorch-)?triton|xformers|nvidia-|cuda-|rocm|intel-|oneccl|mkl"
    r"|flash-attn|apex$|jaxlib$|jax-(cuda|rocm)"
)
# Those that PyTorch has made builds for, newest first.
CUDAS = tuple(
    Flavour("cuda", release)
    for release in ("13.0", "12.9", "12.8", "12.6", "12.4", "12.1", "11.8", "11.7")
)


def cuda_major(flavour: Flavour) -> int:
    return int(flavour.release.partition(".")[0] or 0) if flavour.family == "cuda" else 0


def on_same_driver(own: Flavour) -> list[Flavour]:
    """The others that its driver runs: every CUDA of one major version."""
    return [each for each in CUDAS if each != own and cuda_major(each) == cuda_major(own)]


def installed_flavour(torch: Package, call: Call) -> Flavour | None:
    """`call` reaches the machine that it is installed on."""
    path = f"{os.path.dirname(torch.metadata_path or '')}/torch/version.py"
    return flavour_of(parse_torch(call(read_texts, [path]).get(path, ""), torch.version))


def is_vendors(name: str) -> bool:
    """torch, or what is built for one torch or one GPU stack."""
    return bool(_VENDOR.match(name))


def is_irreplaceable(package: Package) -> bool:
    """Never rolled back: a vendor's build, or something that no index has."""
    return bool(
        is_vendors(package.name) or package.editable or package.url or "+" in package.version
    )
