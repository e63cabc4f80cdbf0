"""Which flavour of a package would suit a Setup."""

from envdoc.fingerprint.collectors.frameworks import parse_torch
from envdoc.fingerprint.flavour import Flavour, flavour_in, flavour_of
from envdoc.trial.runner import Runner
from envdoc.trial.setup import Setup


def flavour_for(name: str, setup: Setup, runner: Runner) -> Flavour | None:
    """The one that its version names there, or else torch's. Raises Untestable."""
    packages = runner.build(setup).packages
    named = flavour_in(packages[name].version) if name in packages else None
    if named or "torch" not in packages:
        return named
    source = runner.installed_files(setup, "torch").read("torch/version.py")
    return flavour_of(parse_torch(source or "", packages["torch"].version))
