"""Which packages may own the name in an error.

Every package that an index is asked about comes from `distribution`, which gives only those that
are installed, in a site-packages path of the error, or in the map of well-known ones. So the name
of a project's own module is never sent, and no stranger's package is offered in its place.
"""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from envdoc.explain.lookup.model import Inquiry
from envdoc.failure.model import Frame

_ALIASES = {"np": "numpy", "pd": "pandas", "tf": "tensorflow", "nn": "torch.nn", "sns": "seaborn"}
_WORD = r"[A-Z]+(?![a-z])|[A-Z][a-z]+|\d+"


class Known(Struct):
    """A package in `public_names.toml`, whose header explains the fields."""

    modules: str
    dropped: str = ""
    families: str = ""
    names: dict[str, str] = {}
    bases: dict[str, str] = {}


class Owner(NamedTuple):
    """A place to look. `Owner("trl", "trl", "SFTConfig.__init__", "namesake")`."""

    package: str
    module: str  # where to start looking for a class or function
    name: str  # as the Mismatch's owner
    #   named      the error, or the calling code, says which module
    #   namesake   the package has a class of that name, which may be another's too
    #   base       a class with such a name usually inherits from this one
    basis: Literal["named", "namesake", "base"]


@cache
def well_known() -> dict[str, Known]:
    path = Path(__file__).with_name("public_names.toml")
    return msgspec.toml.decode(path.read_bytes(), type=dict[str, Known])


def distribution(module: str, inquiry: Inquiry) -> str | None:
    """The package that provides a module, if an index may be asked about it."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:
        return None
    for package, known in well_known().items():
        if any(
            f"{module}.".startswith(f"{x}.") for x in f"{known.modules} {known.dropped}".split()
        ):
            return _as_installed(package, inquiry)
    name = re.sub(r"_+", "-", top).strip("-").lower()
    if name in inquiry.versions:
        return None if name in inquiry.unpublished else name
    is_in_site = any(frame.package == top for frame in files_in(inquiry))
    return name if is_in_site and not inquiry.is_complete else None


def _as_installed(package: str, inquiry: Inquiry) -> str | None:
    """`tensorflow-cpu` stands for `tensorflow`. If neither is installed, the module is another."""
    builds = (f"{package}{end}" for end in ("", "-cpu", "-gpu", "-headless", "-macos", "-rocm"))
    installed = next((name for name in builds if name in inquiry.versions), None)
    return installed or (None if inquiry.is_complete else package)


def files_in(inquiry: Inquiry) -> list[Frame]:
    """The traceback's frames, and the file that "cannot import name" ends with."""
    path = re.search(r"from '[\w.]+' \((.+\.py)\)", inquiry.failure.message)
    return [*inquiry.failure.frames, *([Frame(path[1], 0, "")] if path else [])]


def package_of(frame: Frame | None, inquiry: Inquiry) -> str | None:
    path = (frame and frame.site_path) or ""
    return distribution(path.removesuffix(".py").replace("/", "."), inquiry) if path else None


def is_evident(package: str, inquiry: Inquiry) -> bool:
    """Whether the job is known to have the package."""
    in_traceback = (package_of(frame, inquiry) for frame in inquiry.failure.frames)
    return package in (*inquiry.versions, *inquiry.mentioned, *in_traceback)


def owners(inquiry: Inquiry) -> list[Owner]:
    """The likeliest first."""
    kind, owner, name, _ = inquiry.mismatch
    if kind == "module":
        is_dropped = any(name in known.dropped.split() for known in well_known().values())
        package = distribution(name, inquiry) if "." in name or is_dropped else None
        return [Owner(package, name, "", "named")] if package else []
    if kind in ("import", "global"):
        package = None if _is_own_module(inquiry) else distribution(owner, inquiry)
        return [Owner(package, owner, owner, "named")] if package else []
    head = owner.partition(".")[0]
    if "<" in owner or head in vars(sys.modules["builtins"]) or head in ("NoneType", "__init__"):
        return []
    namesakes = sorted(_namesakes(inquiry), key=lambda each: not is_evident(each.package, inquiry))
    return [*_spelt_out(inquiry), *namesakes, *_decorators(inquiry), *_bases(inquiry)]


def _is_own_module(inquiry: Inquiry) -> bool:
    """Whether the import found a project's own `datasets/`, and not the package or its checkout."""
    top = inquiry.mismatch.owner.partition(".")[0]
    found = files_in(inquiry)[len(inquiry.failure.frames) :]
    checkout = re.compile(rf"(?i)[/\\]{top.replace('_', '.')}[^/\\]*[/\\](?:src[/\\])?{top}[/\\]")
    return any(not each.site_path and not checkout.search(each.path) for each in found)


def _spelt_out(inquiry: Inquiry) -> Iterator[Owner]:
    """The calling line may show the module, as in `yaml.load(f)`. So does a compiled class."""
    owner, caller = inquiry.mismatch.owner, inquiry.caller
    compiled = re.search(rf"'([\w.]+)\.{re.escape(owner)}'", inquiry.failure.message)
    if compiled and (package := distribution(compiled[1], inquiry)):
        yield Owner(package, compiled[1], owner, "namesake")
    call = rf"(?<![\w.])(\w+)([\w.]*)\.{re.escape(owner.removesuffix('.__init__'))}\("
    if caller and (shown := re.search(call, caller.code)):
        module = _ALIASES.get(shown[1], shown[1]) + shown[2]
        if package := distribution(module, inquiry):
            yield Owner(package, module, owner, "named")


def _decorators(inquiry: Inquiry) -> Iterator[Owner]:
    """A wrapper that had `inspect` check the call most likely wraps its own package's function."""
    frames = inquiry.failure.frames
    wrapper = next((frame for frame in reversed(frames) if not frame.is_standard), None)
    if wrapper and wrapper is not frames[-1] and (package := package_of(wrapper, inquiry)):
        yield Owner(package, wrapper.package or "", inquiry.mismatch.owner, "namesake")


def _namesakes(inquiry: Inquiry) -> Iterator[Owner]:
    owner = inquiry.mismatch.owner
    head = owner.partition(".")[0]
    listed = list(_listed(head, inquiry))
    yield from (Owner(package, module, owner, "namesake") for package, module in listed)
    starts = {head[: word.end()].lower().replace("_", "") for word in re.finditer(_WORD, head)}
    for package, known in well_known().items():
        is_family = not listed and starts.intersection(known.families.split())
        if is_family and (installed := _as_installed(package, inquiry)):
            yield Owner(installed, known.modules, owner, "namesake")


def _listed(name: str, inquiry: Inquiry) -> Iterator[tuple[str, str]]:
    for package, known in well_known().items():
        homes = (home for home, names in known.names.items() if name in names.split())
        if (home := next(homes, None)) and (installed := _as_installed(package, inquiry)):
            yield installed, home


def _bases(inquiry: Inquiry) -> Iterator[Owner]:
    """`AxolotlGRPOConfig` is probably a `GRPOConfig`, and `CaptionModel` a `PreTrainedModel`."""
    head, dot, rest = inquiry.mismatch.owner.partition(".")
    endings = [head[word.start() :] for word in re.finditer(_WORD, head)]
    for ending in endings[1:]:
        if found := list(_listed(ending, inquiry))[:2]:
            yield from (Owner(package, at, ending + dot + rest, "base") for package, at in found)
            break
    for package, known in well_known().items():
        module, _, base = known.bases.get(endings[-1] if endings else "", "").partition(":")
        if base and base != head and (installed := _as_installed(package, inquiry)):
            yield Owner(installed, module, base + dot + rest, "base")
