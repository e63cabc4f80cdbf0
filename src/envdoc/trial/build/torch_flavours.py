"""Which build of another torch to take, found out from metadata: its wheels run to gigabytes."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator

from envdoc.fingerprint.collectors.frameworks import parse_torch
from envdoc.fingerprint.flavour import Flavour, flavour_in, flavour_of
from envdoc.fingerprint.model import Package
from envdoc.trial.build.installer import Installer
from envdoc.trial.build.torch_builds import cuda_major, installed_flavour, on_same_driver
from envdoc.trial.build.uv import IndexFault
from envdoc.trial.index.releases import File
from envdoc.trial.outcome import Untestable
from envdoc.trial.requirements import satisfies_pin
from envdoc.trial.setup import Pin

_log = logging.getLogger(__name__)


class TorchFlavours:
    """For the user's torch 2.10.0, which is built for CUDA 12.8, torch 2.11.0 is the first of:

    2.11.0+cu128    from their own indexes, or else PyTorch's
    2.11.0+cu126    or another that the same driver runs
    2.11.0          which is for CUDA 13.0, and the answer says so

    That last step is never taken from one family to another, such as from CPU to CUDA.
    """

    def __init__(self, installer: Installer, own: Package | None) -> None:
        self._installer, self._own_torch = installer, own
        self._pytorch_answers = True
        self.published = functools.cache(self._published)

    @functools.cached_property
    def own(self) -> Flavour | None:
        torch = self._own_torch
        return installed_flavour(torch, self._installer.host.call) if torch else None

    def resolve(self, pin: Pin, resolve: Callable[..., dict[str, Pin]]) -> dict[str, Pin]:
        """`resolve` is given a pin for torch, and then any options for uv. Raises Untestable."""
        if "+" in pin or not self.own:
            return resolve(pin)
        for flavour in self._alike(pin, self.own):
            if (changes := self._as(flavour, pin, resolve)) is not None:
                return changes
        self.check(pin)
        changes = resolve(pin)
        # An index may offer another flavour under a local version, or its wheel be unreadable.
        needs_cuda = any(name.startswith("nvidia-cu") for name in changes)
        self._keep_family(pin, flavour_in(changes.get("torch", "")))
        self._keep_family(pin, Flavour("cuda") if needs_cuda and not self.published(pin) else None)
        return changes

    def check(self, pin: Pin) -> None:
        """Raises Untestable if installing this very pin would change the family."""
        if self.own and "+" not in pin:
            self._keep_family(pin, self.published(pin))

    def notes(self, torch: Package, *, is_asked_for: bool) -> list[str]:
        """Of a torch that a trial has in place of the user's. Raises Untestable as `check` does."""
        own, flavour = self.own, installed_flavour(torch, self._installer.host.call)
        if not is_asked_for:
            self._keep_family(torch.version, flavour)
        if flavour is None or flavour == own:
            return []
        yours = f", and yours for {_spelled(own)}" if own else ""
        is_newer = own and cuda_major(flavour) > cuda_major(own) > 0
        driver = ", so it needs a newer driver" if is_newer else ""
        return [f"torch {torch.version} is built for {_spelled(flavour)}{yours}{driver}."]

    def _alike(self, pin: Pin, own: Flavour) -> Iterator[Flavour]:
        yield own
        if (bare := self.published(pin)) and cuda_major(bare) > cuda_major(own):
            yield from on_same_driver(own)

    def _as(
        self, flavour: Flavour, pin: Pin, resolve: Callable[..., dict[str, Pin]]
    ) -> dict[str, Pin] | None:
        """None if no index has it in this flavour."""
        exact = f"{pin}+{flavour.backend}"
        if any(satisfies_pin(file.version, exact) for file in self._wheels(pin)):
            return resolve(exact)
        if self.published(pin) == flavour:
            return resolve(pin)
        installer = self._installer
        on_linux = installer.markers.get("sys_platform") == "linux"
        if on_linux and installer.host.index.is_public and self._pytorch_answers:
            try:
                return resolve(exact, f"--torch-backend={flavour.backend}")
            except IndexFault as fault:  # the user never named it, so it need not answer
                _log.debug("going on without PyTorch's index: %s", fault)
                self._pytorch_answers = False
            except Untestable as refusal:
                _log.debug("PyTorch's index will not do for %s: %s", exact, refusal)
        return None

    def _keep_family(self, pin: Pin, flavour: Flavour | None) -> None:
        if self.own and flavour and flavour.family != self.own.family:
            silent = "" if self._pytorch_answers else ", and PyTorch's is out of reach"
            raise Untestable(f"no index has a {self.own.family} build of torch {pin}{silent}")

    def _published(self, pin: Pin) -> Flavour | None:
        """Of the wheel that has no local version. None if it cannot be told."""
        from envdoc.trial.index.wheel_reader import read_from_wheel

        index = self._installer.host.index
        for wheel in [file for file in self._wheels(pin) if "+" not in file.version][:1]:
            with contextlib.suppress(OSError):
                source = read_from_wheel(wheel.url, "torch/version.py", index)
                return flavour_of(parse_torch(source or "", pin))
        return None

    def _wheels(self, pin: Pin) -> list[File]:
        listed = self._installer.builds.releases("torch")
        own = (release for release in listed if satisfies_pin(pin, release.version))
        return [file for release in own for file in release.wheels_for(self._installer.markers)]


def _spelled(flavour: Flavour) -> str:
    return f"{flavour.family.upper().replace('ROCM', 'ROCm')} {flavour.release}".strip()
