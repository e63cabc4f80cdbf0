"""A Setup to an Environment, on one interpreter and base."""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from msgspec.structs import replace

from envdoc import hook
from envdoc.fingerprint.model import Package
from envdoc.trial.build.base import Base, pin_of
from envdoc.trial.build.copies import Copies
from envdoc.trial.build.host import BuildHost
from envdoc.trial.build.installer import Installer
from envdoc.trial.build.resolver import Resolver
from envdoc.trial.build.torch_flavours import TorchFlavours
from envdoc.trial.build.uv import Uv
from envdoc.trial.outcome import Conflict, Environment, Untestable
from envdoc.trial.requirements import is_met, needs, satisfies_pin
from envdoc.trial.rerun import inside_program
from envdoc.trial.setup import Pin, Setup, as_requirement, digest, exactly, is_url
from envdoc.trial.worker import assemble, contents, distributions, files

T = TypeVar("T")

_log = logging.getLogger(__name__)

_LENIENT_BUILD_SECONDS = 30
_COMMIT_BUILD_SECONDS = 1800  # a commit has no wheel, so the user expects the wait
# A trial's environment always has the hook. Only under a worker is it asked for more than this.
_START_HOOK = (
    "import os, sys; sys.dont_write_bytecode = True; import _envdoc_hook as hook; "
    "hook.load('bytecode', {'cache': os.path.normpath(sys.prefix + '/../../bytecode')}); "
    "hook.start_in_trial()\n"
)


class Builder:
    """Starts from the base, places what the Setup holds, resolves the rest, and links it all."""

    def __init__(self, host: BuildHost, base: Base) -> None:
        self.host, self.base = host, base
        self.installer = Installer(host, base.interpreter)
        self._flavours = TorchFlavours(self.installer, base.packages.get("torch"))
        self.copies = Copies(self.installer, base.copies)
        self._markers = base.interpreter.markers
        self._hook = {**hook.sources(), "00-envdoc.pth": _START_HOOK}
        self._inside = inside_program(base, in_container=not host.runtime.is_local)
        self._signature = digest(base.signature, host.runtime.platform, self._hook, self._inside)
        self._stand_ins: dict[tuple[str, float], dict[str, Pin]] = {}
        self._spoiled: set[str] = set()  # base packages that a repro has written to
        self._strays: set[str] = set()  # and the files it wrote
        self._modules: dict[str, list[str]] = {}

    def build(self, setup: Setup, build_seconds: float) -> Environment:
        """Raises Untestable. No source build gets more than `build_seconds`."""
        with self.host.lease.using([]):
            self.base.provide()
            return self.installer.builds.retrying(lambda: self._build(setup, build_seconds))

    def _build(self, setup: Setup, build_seconds: float) -> Environment:
        packages, unmatched, changes = self._resolve(setup, build_seconds)
        packages |= self._install_all(changes, setup, build_seconds)
        self._check(setup, packages, changes)
        spared = self._part_from_removed(setup, packages, unmatched)
        for name in self._spoiled:
            if name in packages and packages[name] is self.base.packages[name]:
                with contextlib.suppress(Untestable):
                    packages[name] = self.installer.install(name, packages[name].version, None, 30)
        added = {n: p for n, p in packages.items() if p is not self.base.packages.get(n)}
        return Environment(
            folder=self._assemble(packages, added, spared, setup),
            python_version=self.base.interpreter.python.version or "",
            markers=self._markers,
            packages=packages,
            pins={name: pin_of(package) for name, package in packages.items()},
            installed={name: pin_of(p) for name, p in added.items() if not p.editable},
            conflicts=list(self._conflicts(packages, added)),
            unmatched=unmatched,
            notes=[*self._torch_notes(setup, added), *self.installer.builds.notes],
        )

    def resolve(self, setup: Setup, build_seconds: float) -> dict[str, Pin]:
        with self.host.lease.using([self.installer.python]):
            return self.installer.builds.retrying(lambda: self._resolve(setup, build_seconds)[2])

    def modules(self, packages: Iterable[Package]) -> dict[str, list[str]]:
        """The top-level modules of each package."""
        paths = {package.name: package.metadata_path or "" for package in packages}
        if new := [path for path in paths.values() if path not in self._modules]:
            with self.host.lease.using(new):
                found = self.host.call(distributions.modules, new)
            self._modules.update(zip(new, found, strict=True))
        return {name: self._modules[path] for name, path in paths.items()}

    def note_damage(self, entries: list[str], wrote: list[str]) -> bool:
        """Keep what a run wrote into packages from later ones. True if there was any."""
        for entry in entries:
            self.installer.forget(entry)
        if self.base.conda_prefix in entries:
            self.base.provide()  # at once, since the next prefix would share its files
        tops = {
            path: os.path.relpath(path, site).split(os.sep)[0].partition(".")[0]
            for path in wrote
            for site in self.base.site_dirs
            if path.startswith(site + os.sep)
        }
        if tops:
            owners = self.modules(self.base.packages.values())
            self._spoiled |= {name for name in owners if set(tops.values()) & set(owners[name])}
            self._strays |= tops.keys()
            _log.debug("the repro wrote into %s, so later runs get new copies", self._spoiled)
        return bool(entries or tops)

    def _resolve(
        self, setup: Setup, seconds: float
    ) -> tuple[dict[str, Package], dict[str, str], dict[str, Pin]]:
        """The packages before resolving, those not to be had, and the resolver's changes."""
        start = {**self.base.packages, **self.base.editables}
        packages = {name: package for name, package in start.items() if name not in setup.removed}
        self._check_held_torch(setup)
        unmatched = self._place(setup, packages, seconds)
        if not (setup.pins or setup.requirements or (self.base.rebuilt and not setup.held)):
            return packages, unmatched, {}
        placed = frozenset(name for name in packages if packages[name] is not start.get(name))
        wanting = self._wanting(setup, packages, unmatched)
        # Under a version that no pin accepts, a copy that will not serve is resolved anew.
        unfit = {
            name: replace(packages[name], version="0.dev0", requires=[])
            for name, pin in setup.pins.items()
            if name in packages
            and satisfies_pin(packages[name].version, pin)
            and not self._may_serve(packages[name], setup)
        }
        changes = Resolver(
            self.installer, self._flavours, wanting, packages | unfit, placed, seconds
        ).changes()
        asked = [*map(as_requirement, setup.pins, setup.pins.values()), *setup.requirements]
        _log.debug("as of %s, %s changes %s", setup.as_of or "today", asked, changes)
        return packages, unmatched, changes

    def _place(self, setup: Setup, packages: dict[str, Package], seconds: float) -> dict[str, str]:
        """Install what the Setup names outright. Returns what could not be had, and why."""
        direct = {name: pin for name, pin in setup.pins.items() if is_url(pin)}
        wished = {**self.base.rebuilt, **setup.held}
        wished = {n: pin for n, pin in wished.items() if n not in (*setup.removed, *setup.pins)}
        strict = {} if setup.lenient else {n: wished[n] for n in wished if n in setup.held}
        unmatched: dict[str, str] = {}
        undated = replace(setup, as_of=None)

        def try_install(name: str) -> Package | None:
            short = min(seconds, _LENIENT_BUILD_SECONDS)
            try:
                return self._install(name, wished[name], undated, short)
            except Untestable as error:
                if error.slow and seconds < _LENIENT_BUILD_SECONDS:
                    raise
                unmatched[name] = f"{wished[name]}: {error}"
                _log.debug("going on without %s %s", name, unmatched[name])
            with contextlib.suppress(Untestable):
                if name not in setup.held:
                    return self._install(name, self._stand_in(name, short), undated, short)
            return None

        tried = _in_parallel(try_install, wished.keys() - strict.keys())
        packages |= {name: package for name, package in tried.items() if package}
        packages |= self._install_all(strict | direct, setup, seconds)
        return unmatched

    def _stand_in(self, name: str, seconds: float) -> Pin:
        """The newest release that has a wheel for this Python."""
        if name == "torch":
            raise Untestable("another torch would be another flavour")
        if (name, seconds) not in self._stand_ins:
            arguments = ["--no-deps", "--no-build", name]
            self._stand_ins[name, seconds] = self.installer.resolve(arguments, {}, seconds)
        return self._stand_ins[name, seconds][name]

    def _wanting(
        self, setup: Setup, packages: dict[str, Package], unmatched: dict[str, str]
    ) -> Setup:
        """Rebuilt packages are wanted too, since a wheel may need what its conda build did not."""
        rebuilt = {n: p for n, p in self.base.rebuilt.items() if n in packages and not setup.as_of}
        wanted = [text for text in (*setup.requirements, *rebuilt) if text not in unmatched]
        held = {name: pin for name, pin in (rebuilt | setup.held).items() if name not in unmatched}
        lost = [name for name in unmatched if name not in packages]
        return replace(
            setup, requirements=tuple(wanted), held=held, removed=(*setup.removed, *lost)
        )

    def _install_all(
        self, pins: dict[str, Pin], setup: Setup, seconds: float
    ) -> dict[str, Package]:
        return _in_parallel(lambda name: self._install(name, pins[name], setup, seconds), pins)

    def _install(self, name: str, pin: Pin, setup: Setup, seconds: float) -> Package:
        present = self.base.editables.get(name) or self.base.packages.get(name)
        lent = self.base.lent.get(name, [])
        at_hand = [copy for copy in (present, *lent) if copy and pin == pin_of(copy)]
        at_hand += [present] if present and satisfies_pin(present.version, pin) else []
        if named := self._named_copy(name, pin, setup):
            at_hand = [named] if named in at_hand or self._travels(named, setup) else []
        for copy in at_hand:
            if self._may_serve(copy, setup):
                _log.debug("%s %s is at hand in %s", name, pin, copy.location)
                return copy if copy is present else self.installer.borrow(copy)
        if is_url(pin) and seconds > _LENIENT_BUILD_SECONDS:
            seconds = _COMMIT_BUILD_SECONDS
        return self.installer.install(name, pin, setup.as_of, seconds)

    def _named_copy(self, name: str, pin: Pin, setup: Setup) -> Package | None:
        if name in setup.published or name not in setup.copies:
            return None
        key = name, pin, setup.copies[name].location
        return next((p for p in self.base.copies if key == (p.name, pin_of(p), p.location)), None)

    def _travels(self, copy: Package, setup: Setup) -> bool:
        """Whether another Python's copy will do. If not, its release must be the same thing."""
        is_pure = self.copies.contents(copy)["is_pure"]
        if not is_pure and setup.copies[copy.name].remark:
            raise Untestable(f"that copy of {copy.name} was built for another Python")
        return is_pure

    def _may_serve(self, copy: Package, setup: Setup) -> bool:
        """A checkout, a fork or an edited install carries a release's number without being it."""
        pin = setup.pins.get(copy.name)
        if copy.location is None or is_url(pin or ""):  # the first is a folder of the store
            return True
        if copy.name in setup.published:
            return not self.copies.departure(copy)
        return not pin or copy.name in setup.copies or not self.copies.alteration(copy)

    def _check(self, setup: Setup, packages: dict[str, Package], resolved: dict[str, Pin]) -> None:
        for name, pin in setup.pins.items():
            got = packages[name].version
            if is_url(pin) and name in resolved:
                raise Untestable(f"{name} {got} took the place of the build that was asked for")
            if not is_url(pin) and not satisfies_pin(got, pin):
                raise Untestable(f"asked for {name} {pin}, but got {got}")
        for name in set(setup.published) & packages.keys():
            version, got = (setup.held | resolved).get(name), packages[name].version
            if version and version != got and got.startswith(f"{version}+"):
                packages[name] = self.installer.install(name, exactly(version), setup.as_of, 120)

    def _part_from_removed(
        self, setup: Setup, packages: dict[str, Package], unmatched: dict[str, str]
    ) -> list[str]:
        """Packages may share files, as opencv-python and its headless build share `cv2`.

        One that a removed package had overwritten gets a clean copy. The files of any other are
        returned, so that they stay.
        """
        own = self.base.packages
        removed = [own[name] for name in own.keys() - packages.keys()]
        modules = self.modules(own.values()) if removed else {}
        spared = []
        for gone, name in itertools.product(removed, sorted(own.keys() & packages.keys())):
            if packages[name] is not own[name] or not {*modules[name]} & {*modules[gone.name]}:
                continue
            shared = self.host.call(contents.shared_paths, _path(gone), _path(own[name]))
            if shared and _path(gone) in self.copies.contents(own[name])["overwritten_by"]:
                try:
                    packages[name] = self._clean_copy(own[name], setup)
                except Untestable as error:
                    unmatched[name] = f"{gone.name} has overwritten it: {error}"
            else:
                spared += shared
        return sorted(spared)

    def _clean_copy(self, package: Package, setup: Setup) -> Package:
        pin = pin_of(package)
        for lent in self.base.lent.get(package.name, ()):
            if pin_of(lent) == pin:
                return self.installer.borrow(lent)
        return self.installer.install(package.name, pin, setup.as_of, 120)

    def _check_held_torch(self, setup: Setup) -> None:
        """Before its gigabytes, and those of NVIDIA's libraries, are downloaded."""
        pin = setup.held.get("torch")
        at_hand = self.base.packages.get("torch"), *self.base.lent.get("torch", ())
        versions = [torch.version for torch in at_hand if torch]
        if pin and "torch" not in setup.pins and not any(satisfies_pin(v, pin) for v in versions):
            self._flavours.check(pin)

    def _torch_notes(self, setup: Setup, added: dict[str, Package]) -> list[str]:
        is_asked_for = "+" in (setup.held | setup.pins).get("torch", "")
        torch = added.get("torch")
        return self._flavours.notes(torch, is_asked_for=is_asked_for) if torch else []

    def _conflicts(self, packages: dict[str, Package], added: dict[str, Package]) -> list[Conflict]:
        return [
            Conflict(package.name, f"{need.name}{need.specifier}", need.name)
            for package in packages.values()
            for need in needs(package, self._markers)
            if need.name in added and not is_met(need, packages)
        ]

    def _assemble(
        self,
        packages: dict[str, Package],
        added: dict[str, Package],
        spared: list[str],
        setup: Setup,
    ) -> str:
        own = self.base.packages
        gone = {name for name in own if packages.get(name) is not own[name]}
        dependents: dict[str, list[str]] = {}
        for name in own.keys() - gone:
            if own[name].installer != "conda":  # conda's libraries all lie in the prefix
                for need in needs(own[name], self._markers):
                    if need.name in added:
                        dependents.setdefault(_path(added[need.name]), []).append(_path(own[name]))
        copies = [*own.values(), *self.base.shadowed]
        layout: assemble.Layout = {
            "python": self.installer.python,
            "entries": [_path(added[name]) for name in sorted(added)],
            "site_dirs": self.base.site_dirs,
            "prefix": self.base.prefix,
            "script_dirs": self.base.script_dirs,
            "replaced": [_path(copy) for copy in copies if copy.name in gone],
            "unseen": [*map(_path, self.base.shadowed), *sorted(self._strays)],
            "spared": spared,
            "loose": self._loose_changes(setup.loose),
            "edits": setup.edits,
            "dependents": {entry: sorted(paths) for entry, paths in dependents.items()},
        }
        folder = f"{self.host.store}/environments/{digest(layout, self._signature)}"

        def make() -> None:
            self.host.lease.require([layout["python"], *layout["entries"]])
            if not self.host.call(files.is_intact, folder):
                uv, words = Uv(self.host, layout["python"], 90), ["--relocatable", "--no-project"]
                uv.run(
                    ["venv", *words], assemble.assemble, folder, layout, self._hook, self._inside
                )

        self.host.lease.provide(folder, make)
        _log.debug("%s adds %s, and hides %s", folder, sorted(added), sorted(gone))
        return folder

    def _loose_changes(self, loose: dict[str, str | None]) -> dict[str, str | None]:
        """Less those that the base has anyway, so that equal environments get one folder."""
        changes = {}
        for name, path in loose.items():
            places = (f"{site}/{name}" for site in self.base.site_dirs)
            if path != next(filter(os.path.lexists, places), None):
                changes[name] = path
        return changes


def _path(package: Package) -> str:
    return package.metadata_path or ""


def _in_parallel(work: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
    ordered = sorted(names)
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(ordered, pool.map(work, ordered), strict=True))
