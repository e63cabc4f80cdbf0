"""What follows from an inventory: conda's view, unmet requirements and shadowing files."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envdoc.fingerprint.collectors.tree import HERE, Tree
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import CondaPackage, Package, Python, ShadowingFile, UnmetRequirement

_FOR_AN_EXTRA = re.compile(r"\bextra\s*==")
# Careless wheels install these at the top level, and nobody imports them from there.
_STRAY_MODULES = frozenset((
    "test", "tests", "testing", "example", "examples", "docs", "scripts", "tools", "utils", "src",
    "benchmark", "benchmarks", "setup", "conftest", "main", "config", "configs", "data", "models",
    "app", "this", "__init__", "__main__",
))  # fmt: skip
# Python has imported these before it looks in the current folder.
_ALREADY_IMPORTED = frozenset(("abc", "codecs", "encodings", "io", "os", "site", "stat"))


def for_report(package: Package, python: Python) -> Package:
    """Drop the paths and most requirements, which only trials need and would fill a report."""
    partner = "triton" if package.name == "torch" else "torch"
    kept = re.compile(rf"{partner}(?![\w.-])", re.IGNORECASE)
    return replace(
        package,
        location=None if [package.location] == python.site_dirs[:1] else package.location,
        requires=list(filter(_is_unconditional, filter(kept.match, package.requires))),
        metadata_path=None,
    )


def _is_unconditional(requirement: str) -> bool:
    return not _FOR_AN_EXTRA.search(requirement)


def record_of(package: Package, tree: Tree = HERE) -> str:
    return tree.text(os.path.join(package.metadata_path or "", "RECORD"))


def conda_records(prefix: str | None, tree: Tree = HERE) -> Iterator[tuple[str, CondaPackage]]:
    """conda's packages, from the names of their records, whose contents can be 100s of MB."""
    folder = os.path.join(prefix or "", "conda-meta")
    for file in tree.names(folder) if prefix else []:
        if parts := re.fullmatch(r"(.+)-([^-]+)-([^-]+)\.json", file):
            package = CondaPackage(name=parts[1], version=parts[2], build=parts[3])
            yield os.path.join(folder, file), package


def conda_packages(python: Python, tree: Tree = HERE) -> list[CondaPackage]:
    records = conda_records(python.prefix, tree)
    return [replace(package, channel=_channel(path, tree)) for path, package in records]


def _channel(record: str, tree: Tree) -> str | None:
    with contextlib.suppress(OSError), tree.open(record) as file:
        if channel := re.search(r'"channel": *"([^"]+)"', file.read(2048).decode(errors="replace")):
            # Keep the name, without the server, its token and the platform.
            return re.sub(
                r"^\w+://[^/]*/(t/[^/]+/)?|/(noarch|(linux|osx|win)-\w+)$", "", channel[1]
            )
    return None


def unmet_requirements(inventory: Inventory) -> list[UnmetRequirement]:
    installed = {package.name: package for package in inventory.packages}

    @functools.cache
    def unmet(text: str) -> tuple[str, str] | None:
        try:
            requirement = Requirement(text)
            marker = requirement.marker
            if marker and not marker.evaluate({**inventory.markers, "extra": ""}):
                return None
            name = canonicalize_name(requirement.name)
            found = installed.get(name)
            if found and (
                not re.match(r"v?\d", found.version)
                or requirement.specifier.contains(found.version, prereleases=True)
            ):
                return None
        except (InvalidRequirement, ValueError):  # metadata from before the standards
            return None
        return name, f"{name}{requirement.specifier}"

    problems = []
    for package in inventory.packages:
        texts = filter(_is_unconditional, package.requires)
        for name, requirement in dict.fromkeys(filter(None, map(unmet, texts))):
            other = installed.get(name)
            # conda met its own packages' needs, under other names and with patched bounds.
            if package.installer != "conda" or (other and other.installer != "conda"):
                problems.append(
                    UnmetRequirement(
                        package=package.name,
                        requirement=requirement,
                        name=name,
                        installed=other.version if other else None,
                    )
                )
    return problems


def shadowing_files(inventory: Inventory, current_folder: str) -> list[ShadowingFile]:
    """Modules in the current folder or on PYTHONPATH that hide installed ones."""
    stdlib = inventory.stdlib
    path = inventory.search_path
    ahead = path[: path.index(stdlib)] if stdlib in path else []
    # Scripts are not run from inside a package, where a `types.py` is at home.
    if not os.path.exists(os.path.join(current_folder, "__init__.py")):
        ahead.insert(0, current_folder)
    with_metadata = {(package.location, package.name) for package in inventory.packages}
    found = []
    for folder in dict.fromkeys(ahead):
        if folder in inventory.python.site_dirs:
            continue
        for module in _module_names(folder):
            local = _module_path(folder, module)
            owner = local and _owner(module, inventory)
            # A second install, as by `pip install --target`, is listed as a duplicate.
            if local and owner and (folder, owner) not in with_metadata:
                found.append(ShadowingFile(module=module, path=local, package=owner))
    return found


def _module_names(folder: str) -> list[str]:
    try:
        names = {entry.removesuffix(".py") for entry in os.listdir(folder)}
    except OSError:
        return []
    return sorted(filter(str.isidentifier, names - _STRAY_MODULES - _ALREADY_IMPORTED))


def _module_path(folder: str, module: str) -> str | None:
    """A folder without `__init__.py` does not count: any real module wins over it."""
    path = os.path.join(folder, module)
    if os.path.isfile(os.path.join(path, "__init__.py")):
        return path
    return f"{path}.py" if os.path.isfile(f"{path}.py") else None


def _owner(module: str, inventory: Inventory) -> str | None:
    if inventory.stdlib and _module_path(inventory.stdlib, module):
        return "stdlib"
    if not any(_module_path(folder, module) for folder in inventory.python.site_dirs):
        return None
    namesake = canonicalize_name(module)
    for package in sorted(inventory.packages, key=lambda package: package.name != namesake):
        if package.name == namesake or re.search(rf"^{module}(/|\.py,)", record_of(package), re.M):
            return None if package.editable else package.name
    return namesake
