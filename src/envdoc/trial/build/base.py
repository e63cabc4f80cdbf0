"""The packages that a trial starts from."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec

from envdoc.fingerprint.inventory import Inventory, take_inventory
from envdoc.fingerprint.model import Package, Python
from envdoc.trial.build.host import BuildHost
from envdoc.trial.build.lease import here
from envdoc.trial.build.torch_builds import installed_flavour
from envdoc.trial.conda.installed import prefix_of
from envdoc.trial.setup import Pin, Setup, digest
from envdoc.trial.worker import files
from envdoc.trial.worker.distributions import owned_paths

_SYSTEM_PREFIXES = ("/usr", "/usr/local")
# These find conda itself, which a job may call. A trial has its own way with PATH.
_STAY = re.compile(r"PATH|_|\w*(CONDA|MAMBA)\w*_(EXE|ROOT|ROOT_PREFIX)")
_SITE = "lib/python/site-packages"


class Base:
    """What all Setups with one image, Python, conda prefix, `base` and `lender` have in common."""

    def __init__(self, setup: Setup, user: Inventory, host: BuildHost) -> None:
        is_local, is_own = host.runtime.is_local, setup.base == "own"
        self._host, self._user, self._builds = host, user, setup.conda
        self.conda_prefix = self.provide()
        path = f"{self.conda_prefix}/bin/python" if self.conda_prefix else setup.python
        python = take_inventory(path) if path and is_local else user
        self.interpreter = host.inventory or python
        # The environments that a script may choose, and that a trial stands for.
        self.own_prefixes = [p.prefix for p in (user.python, self.interpreter.python) if p.prefix]
        own = self.interpreter if is_own else Inventory(python=Python(version=None), packages=[])
        self.packages = {package.name: package for package in own.packages}
        self.shadowed, self.site_dirs = own.shadowed, own.python.site_dirs
        self.prefix = None if own.python.prefix in _SYSTEM_PREFIXES else own.python.prefix
        # The user's `torchrun` must start the trial's Python, even with none of their packages.
        self.script_dirs = list(dict.fromkeys(own.script_dirs + user.script_dirs * is_local))
        paths = [*own.python.site_dirs, *(package.metadata_path or "" for package in own.packages)]
        # Changes whenever a package does. An image's packages never do.
        self.signature = digest(paths, is_local and files.stamps(paths))
        self.rebuilt = _pins_to_rebuild(user) if setup.base == "rebuilt" else {}
        carries = setup.base == "rebuilt" or (is_own and (not is_local or bool(setup.conda)))
        self.editables = _carry_editables(user.packages, host) if carries else {}
        lender = take_inventory(setup.lender) if setup.lender and is_local else None
        # What pip put into the user's conda environment goes on top of any other.
        lenders = [each for each in (lender, user if setup.conda else None) if each]
        self.lent: dict[str, list[Package]] = {}
        for package in (p for each in lenders for p in _lent(each, self.interpreter)):
            if not (setup.conda and package.installer == "conda"):
                self.lent.setdefault(package.name, []).append(package)
        # Every copy that a Setup may name, whichever Python it was installed for.
        self.copies = [*own.packages, *(lender.packages if lender else ())]
        self.copies += user.packages if lenders else []
        # Those that a run may write to, where no seal would show it.
        self.shared_sites = self.site_dirs if is_local and not setup.conda else []

    def provide(self) -> str | None:
        """The conda prefix, made again if it was evicted or written to. Raises Untestable."""
        if not self._builds:
            return None
        from envdoc.trial.conda import solver

        solver.require(self._host.index)
        from envdoc.trial.conda.prefix import provide

        return provide(self._builds, self._host, self._user.python.base_prefix)

    def variables(self, own: Mapping[str, str | None]) -> dict[str, str | None]:
        """What a run is given: the host's variables, and `own`.

        In a conda prefix, any path into the user's conda environment is moved to the trial's.
        Activation sets such variables, and so do users: `LD_LIBRARY_PATH=$CONDA_PREFIX/lib`.
        """
        own, new = {**self._host.variables, **own}, self.conda_prefix
        if not (new and (old := prefix_of(self._user.python))):
            return own

        def moved(path: str) -> str:
            other = new + path.removeprefix(old)
            is_inside = path == old or path.startswith(f"{old}/")
            return other if is_inside and os.path.exists(other) else path

        ambient = {
            n: value for n, value in os.environ.items() if old in value and not _STAY.fullmatch(n)
        }
        return {
            name: value and ":".join(map(moved, value.split(":")))
            for name, value in {**ambient, **own}.items()
        }


def pin_of(package: Package) -> Pin:
    """What installs this package again, here or elsewhere."""
    if package.editable:
        return f"file://{quote(package.editable)}"
    if not package.url or package.installer == "conda":
        return package.version
    if not package.commit or package.commit in package.url:
        return package.url
    url, mark, fragment = package.url.partition("#")
    return f"{'' if url.startswith('git+') else 'git+'}{url}@{package.commit}{mark}{fragment}"


def _pins_to_rebuild(user: Inventory) -> dict[str, Pin]:
    """On Linux a bare version of torch means its CUDA build, so any other is spelled out."""
    pins = {package.name: pin_of(package) for package in user.packages if not package.editable}
    for package in user.packages:
        if package.name == "torch" and "+" not in pins.get("torch", "+"):
            flavour = installed_flavour(package, here)
            if flavour and flavour.family != "cuda" and user.markers["sys_platform"] == "linux":
                pins["torch"] += f"+{flavour.backend}"
    return pins


def _lent(lender: Inventory, borrower: Inventory) -> list[Package]:
    usable = lender.packages if lender.soabi == borrower.soabi else []
    return [p for p in usable if (p.metadata_path or "").endswith(".dist-info")]


def _carry_editables(packages: Iterable[Package], host: BuildHost) -> dict[str, Package]:
    """Copy the few files that point at each checkout. Installing it again would write into it."""
    carried = {}
    for package in packages:
        if package.editable and package.metadata_path:
            name, texts = _pointer_files(package, Path(package.metadata_path))
            entry = f"{host.store}/packages/{package.name}-editable-{digest(texts)}"
            host.lease.hold(entry)
            host.call(files.write_tree, entry, texts)
            path = f"{entry}/{_SITE}/{name}"
            carried[package.name] = msgspec.structs.replace(package, metadata_path=path)
    return carried


def _pointer_files(package: Package, metadata: Path) -> tuple[str, dict[str, str]]:
    if metadata.suffix != ".dist-info":  # `setup.py develop` keeps its metadata in the checkout
        return metadata.name, {f"{_SITE}/{package.name}.pth": f"{metadata.parent}\n"}
    paths = [path for path in owned_paths(str(metadata)) if not path.endswith((".pyc", ".so"))]
    texts = {
        os.path.normpath(f"{_SITE}/{os.path.relpath(path, metadata.parent)}"): text
        for path, text in files.read_texts(paths).items()
    }
    return metadata.name, {path: text for path, text in texts.items() if not path.startswith("..")}
