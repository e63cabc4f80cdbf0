"""What can be used of a SOURCE, and what in it a user must agree to first.

A report may be a stranger's, so nothing from it reaches an installer or a process unchecked.
"""

import os
import re
from collections.abc import Collection

from packaging.utils import canonicalize_name

from envdoc.fingerprint.facts import ALWAYS_DIFFERS
from envdoc.fingerprint.model import Package
from envdoc.fingerprint.source import Source, pip_could_install
from envdoc.redact import Redactor, expand_placeholders, is_redacted
from envdoc.trial.build.base import pin_of
from envdoc.trial.harmless import is_harmless
from envdoc.trial.index.settings import local_path
from envdoc.trial.requirements import parse
from envdoc.trial.setup import Pin, as_requirement, is_url

NO_VERSION = "no version is given"

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")
_VERSION = re.compile(r"[0-9][A-Za-z0-9_.!+-]*")
# No space, quote or `;`, which would end the URL, and no `$`, through which an installer would
# put this user's variables into a request to the stranger's host.
_URL = re.compile(
    r"(?:(?:git\+)?(?:https?://|file://(?=/))|git\+(?:ssh|git)://)(?!-)[\w.~:/?#@!&+,=%\[\]-]+",
    re.ASCII,
)
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def risks(source: Source, *, variables: Collection[str] | None = None) -> list[str]:
    """A line for each thing that would fetch or load code. Only `variables` count, if given."""
    if source.live:
        return []
    lines = [
        f"installs {as_requirement(name, pin)}"
        for name, pin in source_pins(source)[0].items()
        if is_url(pin)
    ]
    lines += [f"takes packages from {option} {url}" for option, url in index_options(source)[0]]
    lines += [
        f"sets {name}={value}"
        for name, value in portable_variables(source)[0].items()
        if (variables is None or name in variables) and not is_harmless(name, value)
    ]
    # Escaped, so that no line can pose as another or hide its end.
    return [line.encode("unicode_escape").decode() for line in lines]


def source_pins(source: Source) -> tuple[dict[str, Pin], dict[str, str]]:
    """Pins that are safe as an argument or a requirements line, and why the rest have none."""
    pins, reasons = {}, {}
    for package in source.fingerprint.packages:
        name: str = canonicalize_name(package.name)
        if reason := _why_no_pin(name, package):
            reasons[name] = reason
        else:
            pins[name] = pin_of(package)
    return pins, reasons


def index_options(source: Source) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """Pairs for `IndexSettings.with_options`, and why the rest cannot be used."""
    usable, reasons = [], {}
    for text in source.index_options:
        option, _, url = text.partition(" ")
        if reason := _why_unreachable(url) if option in _INDEX_OPTIONS else "not an index option":
            reasons[Redactor.secrets_only().text(text)] = reason
        else:
            usable.append((option, url))
    return usable, reasons


def source_variables(
    source: Source, prefix: str | os.PathLike[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Values for an environment in `prefix`, and why the rest cannot be used."""
    values, reasons = portable_variables(source)
    return {name: expand_placeholders(x, prefix=prefix) for name, x in values.items()}, reasons


def portable_variables(source: Source) -> tuple[dict[str, str], dict[str, str]]:
    """As `source_variables`, with `$HOME` and `$PREFIX` still in the values."""
    values, reasons = {}, {}
    for name, value in source.fingerprint.variables.items():
        if ALWAYS_DIFFERS.fullmatch(name):
            continue
        if not _VARIABLE_NAME.fullmatch(name) or "\0" in value:
            reasons[name] = "not a valid variable"
        elif is_redacted(value):
            reasons[name] = "its value was redacted"
        else:
            values[name] = value
    return values, reasons


def is_package_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def _why_no_pin(name: str, package: Package) -> str | None:
    if not pip_could_install(package):
        return "only conda has it"
    if not is_package_name(name):
        return "not a valid package name"
    if package.editable:
        return f"an editable checkout at {package.editable}"
    pin = pin_of(package)
    if package.url and package.installer != "conda":
        path = local_path(package.url)
        if path and os.path.isdir(path):  # building it again would write into it
            return f"built from the folder {path}"
        return _why_unreachable(package.url) or (
            None if _URL.fullmatch(pin) else "not a valid commit"
        )
    if not pin:
        return NO_VERSION
    return None if _VERSION.fullmatch(pin) and parse(f"{name}=={pin}") else "not a valid version"


def _why_unreachable(url: str) -> str | None:
    if is_redacted(url) and "file:" not in url:
        return "its address was redacted"
    if "://" not in url or "file:" in url[:9]:
        path = _URL.fullmatch(url) and local_path(url.removeprefix("git+"))
        return None if path and os.path.exists(path) else "it is a path on another machine"
    return None if _URL.fullmatch(url) else "not an address that can be installed from"
