"""What the system's own package manager installed: dpkg, apk or rpm."""

import re
from collections.abc import Iterator

from envdoc.fingerprint.collectors.jobs import Children
from envdoc.fingerprint.collectors.tree import Tree
from envdoc.fingerprint.model import SystemPackage

_RPM_SECONDS = 60


def collect_system_packages(tree: Tree, children: Children) -> list[SystemPackage]:
    found = {*_dpkg(tree), *_apk(tree)} or set(_rpm(tree, children))
    return [SystemPackage(name=name, version=version) for name, version in sorted(found)]


def _dpkg(tree: Tree) -> Iterator[tuple[str, str]]:
    # A distroless image has a file for each package, with no status.
    for path in ("/var/lib/dpkg/status", *tree.glob("/var/lib/dpkg/status.d/*")):
        for fields in _paragraphs(tree.text(path)):
            is_there = not fields.get("Status", "").endswith(("config-files", "not-installed"))
            if is_there and {"Package", "Version"} <= fields.keys():
                yield fields["Package"], fields["Version"]


def _apk(tree: Tree) -> Iterator[tuple[str, str]]:
    paragraphs = _paragraphs(tree.text("/lib/apk/db/installed"))
    return ((fields["P"], fields["V"]) for fields in paragraphs if {"P", "V"} <= fields.keys())


def _rpm(tree: Tree, children: Children) -> list[tuple[str, str]]:
    """Its database is binary, and has had three formats."""
    if not (rpm := tree.which("rpm", "/usr/bin:/bin")):
        return []
    query = [rpm, "--query", "--all", r"--queryformat=%{NAME} %{VERSION}-%{RELEASE}\n"]
    return re.findall(r"(?m)^(?!gpg-pubkey )(\S+) (\S+)$", children.run(query, _RPM_SECONDS).stdout)


def _paragraphs(text: str) -> Iterator[dict[str, str]]:
    return (dict(re.findall(r"(?m)^(\w+): ?(.*)", part)) for part in text.split("\n\n"))
