"""Ask uv what must change for a Setup, and nothing more.

uv keeps what is installed unless something forbids it. So it is asked for a dry run into a folder
of stubs, one for each present package, which hold only a name, a version and requirements. It never
looks into the user's environment, and never downloads a package that stays.

What a stub leaves out steers the answer. Say the user has trl, which needs `transformers>=4.46`,
and the Setup pins transformers 4.42:

    trl-0.12.dist-info/METADATA           without that requirement, so trl stays as it is
    tokenizers-0.20.dist-info/METADATA    4.42 needs an older one, so this moves
    numpy-1.26.dist-info/METADATA         it suits, so it stays

The answer is `{"transformers": "4.42.0", "tokenizers": "0.19.1"}`. A package that has no stub is
chosen afresh, which is how `as_of` rolls packages back, and how torchvision follows torch.

A wheel that is pinned by URL has been installed already, and is pinned here by the version that it
turned out to have. Otherwise whatever needs `torch>=2.6` would put a release in the place of
2.6.0.dev1, which is older.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envdoc.fingerprint.model import Package
from envdoc.trial.build.concessions import Concessions
from envdoc.trial.build.installer import Installer
from envdoc.trial.build.torch_builds import KIN, is_irreplaceable
from envdoc.trial.build.torch_flavours import TorchFlavours
from envdoc.trial.outcome import Untestable
from envdoc.trial.requirements import (
    is_met,
    is_optional,
    metadata_text,
    name_of,
    needs,
    parse,
    parse_version,
    satisfies_pin,
)
from envdoc.trial.setup import Pin, Setup, as_requirement, is_url

_log = logging.getLogger(__name__)


@dataclass
class Resolver:
    installer: Installer
    flavours: TorchFlavours
    setup: Setup
    current: Mapping[str, Package]
    placed: frozenset[str]  # put there by this Setup, so their own needs may still be unmet
    build_seconds: float

    def changes(self) -> dict[str, Pin]:
        pins = {name: pin for name, pin in self.setup.pins.items() if not is_url(pin)}
        self.installer.builds.pinned |= pins.keys()
        if not self._moves_torch(pins):
            changes = self._resolve(pins, self.setup.requirements)
            if not self._moves_torch(changes):
                return changes
            pins["torch"] = changes["torch"]
        return self._resolve_with_torch(pins)

    def _moves_torch(self, pins: Mapping[str, Pin]) -> bool:
        if "torch" not in pins or "torch" not in self.current or is_url(pins["torch"]):
            return False
        return not satisfies_pin(self.current["torch"].version, pins["torch"])

    def _resolve_with_torch(self, pins: dict[str, Pin]) -> dict[str, Pin]:
        """Keep torch's flavour where some index has it, and move torchvision and the like too."""
        kin = sorted(KIN & self.current.keys() - self.setup.pins.keys())
        requirements = (*self.setup.requirements, *kin)
        _log.debug("torch moves to %s, with %s", pins["torch"], kin)

        def resolve(pin: Pin, *options: str) -> dict[str, Pin]:
            return self._resolve(pins | {"torch": pin}, requirements, kin, *options)

        return self.flavours.resolve(pins["torch"], resolve)

    def _resolve(
        self,
        pins: dict[str, Pin],
        requirements: Sequence[str],
        kin: Sequence[str] = (),
        *options: str,
    ) -> dict[str, Pin]:
        texts = self._lists(pins, requirements, kin)
        arguments = [
            *("-r", "wanted.txt", "--overrides", "overrides.txt"),
            *("-c", "constraints.txt", "--excludes", "excludes.txt"),
            *options,
        ]
        kept = {
            name
            for name, package in self.current.items()
            if name not in kin and (self._stays(name) or is_irreplaceable(package))
        } | self._direct.keys()
        constraints = [c for c in self.setup.constraints if name_of(c) not in self._direct]
        concessions = Concessions(self.installer, self.setup.as_of, list(pins))
        while True:
            texts["constraints.txt"] = "\n".join([*constraints, *concessions.constraints])
            stubs = {path: text for name in kept for path, text in self._stub(name, pins)}
            try:
                words = [*arguments, *concessions.arguments()]
                changes = self.installer.resolve(words, texts | stubs, self.build_seconds)
            except Untestable as refusal:
                if concessions.give_way(refusal):
                    continue
                raise
            needed = self._needed_by_vendors(changes) - kept - pins.keys()
            if not (self.setup.as_of and needed):
                return changes
            _log.debug("not rolling back %s, which a vendor's build needs", needed)
            kept |= needed

    def _lists(
        self, pins: dict[str, Pin], requirements: Sequence[str], kin: Sequence[str]
    ) -> dict[str, str]:
        pins = pins | self._direct
        wanted = [self._without_pin(text) for text in requirements]
        named = [text for name in self.setup.pins for text in wanted if name_of(text) == name]
        extras = {r.name: f"[{','.join(r.extras)}]" for r in map(parse, named) if r and r.extras}
        exact = {name: as_requirement(name + extras.get(name, ""), pins[name]) for name in pins}
        # torchvision's `torch==X` is what picks its version, and an override would erase that.
        overrides = [text for name, text in exact.items() if not (kin and name == "torch")]
        return {
            "wanted.txt": "\n".join([*wanted, *self.setup.pins, *exact.values()]),
            "overrides.txt": "" if self.setup.strict else "\n".join(overrides),
            "excludes.txt": "\n".join(self.setup.removed),
        }

    @property
    def _direct(self) -> dict[str, Pin]:
        """The versions of what is pinned by URL."""
        pins = self.setup.pins
        return {name: self.current[name].version for name in pins if is_url(pins[name])}

    def _stays(self, name: str) -> bool:
        return not self.setup.as_of or name in self.setup.kept

    def _without_pin(self, text: str) -> str:
        """A requirement on a pinned package gives only its extras."""
        requirement = parse(text)
        if requirement is None or requirement.name not in self.setup.pins:
            return text
        extras = ",".join(sorted(requirement.extras))
        return requirement.name + (f"[{extras}]" if extras else "")

    def _needed_by_vendors(self, changes: dict[str, Pin]) -> set[str]:
        """What must not be rolled back, because the torch that stays could not run without it."""
        rolled = {name: Package(name=name, version=pin) for name, pin in changes.items()}
        return {
            need.name
            for name, package in self.current.items()
            if name not in changes and is_irreplaceable(package) and not package.editable
            for need in needs(package, self.installer.markers)
            if need.name in rolled and not is_met(need, rolled) and is_met(need, self.current)
        }

    def _is_asked_for(self, name: str) -> bool:
        required = name in map(name_of, self.setup.requirements) and name not in self.setup.held
        return required or name in self.setup.pins

    def _stub(self, name: str, pins: dict[str, Pin]) -> list[tuple[str, str]]:
        package = self.current[name]
        if not (version := parse_version(package.version)):
            return []
        requires = [text for text in package.requires if is_optional(text)]
        # Otherwise a requirement on a pinned package is dropped, so that the pin wins.
        may_object = self.setup.strict and self._is_asked_for(name)
        for need in needs(package, self.installer.markers):
            if need.url or (not may_object and (need.name in self.setup.pins or need.name in pins)):
                continue
            # A requirement that the user's environment already breaks moves nothing.
            binding = is_met(need, self.current) and self._stays(name)
            still_open = name in self.placed and need.name not in self.setup.held
            if binding or still_open or (name in self.setup.pins and name in self.placed):
                requires.append(str(need))
        path = f"site/{name.replace('-', '_')}-{version}.dist-info/METADATA"
        return [(path, metadata_text(name, version, requires))]
