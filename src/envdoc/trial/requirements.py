"""Requirements: from files and scripts, and between installed packages."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import Package
from envdoc.fingerprint.source import MAX_SIZE, open_text

_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_OPTION = re.compile(r"(-[a-z]|--[\w-]+)[\s=]*(.*)")
_INDEX_OPTIONS = {"-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--no-index"}
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")  # the one form that pip expands
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass
class Wanted:
    """What the user asked to have installed."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    index_options: list[tuple[str, str]] = field(default_factory=list)
    requires_python: str | None = None

    def add(self, text: str, folder: Path = Path()) -> None:
        path, bracket, extras = text.partition("[")
        is_path = text.startswith((".", "/")) or os.path.isfile(folder / text)
        if is_path and (path.endswith(_ARCHIVES) or (folder / path).is_dir()):
            text = (folder / path).resolve().as_uri() + bracket + extras
        elif parse(text) is None and not re.match(r"[\w+]+://", text):
            raise EnvdocError(
                f"`{text}` is not a requirement", hint="write it like `numpy` or `numpy==1.26.4`"
            )
        self.requirements.append(text)

    def add_file(self, path: Path, *, constraints: bool = False, depth: int = 0) -> None:
        if depth > 20:
            raise EnvdocError(f"`{path}` includes itself")
        for line in _read(path).replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)#.*|\s--hash[=\s]\S+", "", line).strip()
            option = _OPTION.fullmatch(line)
            if not option:
                if line:
                    (self.constraints.append if constraints else self.add)(line)
            elif option[1] in ("-r", "--requirement", "-c", "--constraint"):
                nested = constraints or "-c" in option[1]
                self.add_file(path.parent / option[2], constraints=nested, depth=depth + 1)
            elif option[1] in ("-e", "--editable"):
                self.add(option[2])
            elif option[1] in _INDEX_OPTIONS:
                value = _VARIABLE.sub(lambda name: os.environ.get(name[1]) or name[0], option[2])
                self.index_options.append((option[1], value))

    def add_script(self, path: Path) -> None:
        """Inline script metadata (PEP 723)."""
        if block := _SCRIPT_BLOCK.search(path.read_text("utf-8-sig", "replace")):
            self._add_table(re.sub(r"(?m)^# ?", "", block[1]), path, _Dependencies)

    def add_project(self, folder: Path) -> None:
        if (folder / "pyproject.toml").is_file():
            self._add_table(_read(folder / "pyproject.toml"), folder / "pyproject.toml", _Project)
        if not self.requirements and (folder / "requirements.txt").is_file():
            self.add_file(folder / "requirements.txt")

    def _add_table(self, text: str, path: Path, shape: "type[_Dependencies | _Project]") -> None:
        try:
            table = msgspec.toml.decode(text, type=shape)
        except msgspec.DecodeError as error:
            raise EnvdocError(f"cannot read the dependencies in `{path}`: {error}") from None
        listed = table.project if isinstance(table, _Project) else table
        self.requires_python = listed.requires_python
        for text in listed.dependencies:
            self.add(text, path.parent)


class _Dependencies(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    requires_python: str | None = None


class _Project(msgspec.Struct):
    project: _Dependencies = msgspec.field(default_factory=_Dependencies)


def _read(path: Path) -> str:
    with open_text(path) as file:
        return file.read(MAX_SIZE)


@functools.cache
def parse(text: str) -> Requirement | None:
    """With its name normalised; None for a bare URL, or metadata that is not valid."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def name_of(text: str) -> str | None:
    requirement = parse(text)
    return requirement.name if requirement else None


def exact_pins(requirements: Iterable[str]) -> dict[str, str]:
    """The versions that are asked for with `==`, on every platform."""
    return {
        requirement.name: clause.version
        for requirement in filter(None, map(parse, requirements))
        for clause in requirement.specifier
        if clause.operator == "==" and "*" not in clause.version and not requirement.marker
    }


def metadata_text(name: str, version: object, requires: Iterable[str]) -> str:
    """The least METADATA file that an installer takes."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in requires)])


def is_optional(text: str) -> bool:
    return "extra" in text.partition(";")[2]


def needs(package: Package, markers: Mapping[str, str]) -> Iterable[Requirement]:
    """What a package requires on this platform, without extras."""
    for text in package.requires:
        requirement = None if is_optional(text) else parse(text)
        if requirement and (not requirement.marker or requirement.marker.evaluate(dict(markers))):
            yield requirement


def with_needs(
    names: Iterable[str], packages: Mapping[str, Package], markers: Mapping[str, str]
) -> set[str]:
    """These names, and all that they require at any depth, whether or not `packages` has it."""
    found = list(names)
    for name in found:  # grows as it goes
        wanted = needs(packages[name], markers) if name in packages else ()
        found += {need.name for need in wanted}.difference(found)
    return set(found)


def is_met(requirement: Requirement, packages: Mapping[str, Package]) -> bool:
    if requirement.name not in packages:
        return False
    version = parse_version(packages[requirement.name].version)
    return version is None or requirement.specifier.contains(version, prereleases=True)


@functools.cache
def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def satisfies_pin(version: str, pin: str) -> bool:
    """As `==` does: a pin without a local part accepts any build of that version."""
    have, want = parse_version(version), parse_version(pin)
    if have is None or want is None:
        return version == pin
    return have == want or (not want.local and Version(have.public) == want)


def dependents_first(
    names: Iterable[str], packages: Mapping[str, Package], markers: Mapping[str, str]
) -> list[str]:
    """A resolver gives the first name its newest release, and bends the later ones to suit.

    With `huggingface-hub` before `transformers`, the newest hub would drag in a transformers that
    no one who installed on that day got.
    """
    return sorted(names, key=lambda name: (-len(with_needs([name], packages, markers)), name))
