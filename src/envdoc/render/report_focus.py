"""What a report for people puts first, and what it leaves out."""

import re
from collections.abc import Iterable

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from envdoc.errors import EnvdocError
from envdoc.fingerprint.model import Fingerprint


def package_names(given: Iterable[str]) -> list[str]:
    """Normalised, for `report_sections.summary`. One may hold several, with commas between."""
    names = [name.strip() for text in given for name in text.split(",")]
    for name in names:
        if not re.fullmatch(r"[^\W_][\w.-]*", name, re.ASCII):
            raise EnvdocError(f"`{name}` is not a package's name", hint="write it as pip takes it")
    return list(dict.fromkeys(map(canonicalize_name, names)))


def without_idle_interfaces(fingerprint: Fingerprint) -> Fingerprint:
    """A host of containers has hundreds. One that a variable may select is not idle."""
    if not (network := fingerprint.network):
        return fingerprint
    settings = (value for name, value in fingerprint.variables.items() if name.endswith("IFNAME"))
    selected = tuple(re.findall(r"[\w.-]+", " ".join(settings)))
    has_ipv4 = any(
        each.has_address and each.up and each.name != "lo" for each in network.interfaces
    )
    kept = [
        each
        for each in network.interfaces
        if not (each.virtual and (each.up is False or (has_ipv4 and each.has_address is False)))
        or each.name.startswith(selected)
    ]
    return replace(fingerprint, network=replace(network, interfaces=kept))
