"""How torch, JAX and TensorFlow were built, read from their files without importing them."""

import os
import re

from envdoc.fingerprint.collectors.tree import HERE, Tree
from envdoc.fingerprint.flavour import Flavour, flavour_in
from envdoc.fingerprint.inventory import TENSORFLOW, Inventory
from envdoc.fingerprint.model import Framework, Package, Torch


def torch_build(inventory: Inventory, tree: Tree = HERE) -> Torch | None:
    if not (package := _find(inventory, "torch")):
        return None
    return parse_torch(_source(tree, package, "torch", "version.py"), package.version)


def parse_torch(source: str, version: str) -> Torch:
    """From the text of torch/version.py, and the version that its metadata gives."""
    values = dict(re.findall(r"""^(\w+)(?::.*?)? = ['"]?([^'"\n]*)""", source, re.MULTILINE))
    known = {name: value for name, value in values.items() if value not in ("None", "Unknown", "")}
    version = known.get("__version__", version)
    builds = {
        "rocm": "hip" in known,
        "cuda": "cuda" in known,
        # Builds patched for IPEX predate the `xpu` line.
        "xpu": "xpu" in known or flavour_in(version) == Flavour("xpu"),
        "cpu": "cuda" in values,
    }
    return Torch(
        version=version,
        build=next((build for build, applies in builds.items() if applies), None),
        cuda=known.get("cuda"),
        hip=known.get("hip"),
        xpu=known.get("xpu"),
        git_version=known.get("git_version"),
        debug=known["debug"] == "True" if "debug" in known else None,
    )


def jax_build(inventory: Inventory) -> Framework | None:
    if not (jaxlib := _find(inventory, "jaxlib")):
        return None
    version = (_find(inventory, "jax") or jaxlib).version
    # The accelerator is a plugin now, and was once in jaxlib's local version.
    plugin = _find(inventory, r"jax-(cuda|rocm)\d*-plugin|libtpu(-nightly)?")
    tag = re.search(r"(cuda|rocm|tpu)(\d*)", plugin.name if plugin else jaxlib.version)
    build = tag[1] if tag else "cpu"
    return Framework(version=version, build=build, cuda=tag[2] if tag and build == "cuda" else None)


def tensorflow_build(inventory: Inventory, tree: Tree = HERE) -> Framework | None:
    if not (package := _find(inventory, TENSORFLOW)):
        return None
    source = _source(tree, package, "tensorflow", "python", "platform", "build_info.py")
    info = dict(re.findall(r"""['"](\w+)['"][,:] ['"]?([\w.]+)""", source))
    builds = [build for build in ("cuda", "rocm") if info.get(f"is_{build}_build") == "True"]
    return Framework(
        version=package.version,
        build=[*builds, "cpu"][0] if info else None,
        cuda=info.get("cuda_version"),
        cudnn=info.get("cudnn_version"),
    )


def _find(inventory: Inventory, name: str) -> Package | None:
    pattern = re.compile(name)
    return next((each for each in inventory.packages if pattern.fullmatch(each.name)), None)


def _source(tree: Tree, package: Package, *path: str) -> str:
    return tree.text(os.path.join(package.editable or package.location or "", *path))
