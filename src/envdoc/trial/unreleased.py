"""Putting a nightly's or a commit's wheel in the place of a release."""

from collections.abc import Mapping

from msgspec.structs import replace

from envdoc.fingerprint.collectors.frameworks import parse_torch
from envdoc.fingerprint.flavour import Flavour, flavour_in, flavour_of
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Pin, Setup


def with_wheels(setup: Setup, wheels: Mapping[str, Pin], runner: Runner) -> Setup:
    """All else is held as `setup` came out. Raises Untestable."""
    environment = runner.build(setup)
    return replace(
        setup,
        held=setup.held | environment.installed,
        pins=setup.pins | dict(wheels),
        kept=tuple(environment.packages) if setup.as_of else (),
    )


def flavour_for(name: str, setup: Setup, runner: Runner) -> Flavour | None:
    """The one that its version names there, or else torch's. Raises Untestable."""
    packages = runner.build(setup).packages
    named = flavour_in(packages[name].version) if name in packages else None
    if named or "torch" not in packages:
        return named
    source = runner.installed_files(setup, "torch").read("torch/version.py")
    return flavour_of(parse_torch(source or "", packages["torch"].version))
