"""Examine this machine and one of its Python environments."""

import logging
import os
import re
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from envdoc.errors import EnvdocError
from envdoc.fingerprint.collectors.imports import Importer
from envdoc.fingerprint.collectors.jobs import Children, Job, how_it_ended
from envdoc.fingerprint.collectors.tree import Tree
from envdoc.fingerprint.interpreter import find_interpreter
from envdoc.fingerprint.inventory import TIMEOUT, Inventory, inventory_command, parse_inventory
from envdoc.fingerprint.model import Check, Fingerprint, Host, Python
from envdoc.fingerprint.variables import ml_variables
from envdoc.process.capture import Captured

T = TypeVar("T")
log = logging.getLogger(__name__)

_DRIVER_TIMEOUT = 20.0


def collect(
    python: str | None = None,
    *,
    quick: bool = False,
    progress: Callable[[str], None] | None = None,
    timeout: float = TIMEOUT,
    meanwhile: Callable[[], None] = lambda: None,
) -> Fingerprint:
    """Only a `python` that is no Python raises. Any other trouble is recorded in `checks`.

    `quick` imports nothing from the environment. `progress` hears of any step that is slow.
    `meanwhile` is called while the imports are awaited, if there are any.
    """
    with Children() as children:
        collection = _Collection(find_interpreter(python), children, progress, timeout)
        return collection.run(quick=quick, meanwhile=meanwhile)


def for_inventory(inventory: Inventory, variables: dict[str, str]) -> Fingerprint:
    from envdoc.fingerprint.collectors.packages import for_report

    return Fingerprint(
        python=inventory.python,
        packages=[for_report(each, inventory.python) for each in inventory.packages],
        packages_complete=True,
        duplicates=[for_report(each, inventory.python) for each in inventory.shadowed],
        variables=variables,
        variables_complete=True,
    )


def describe_packages(found: Fingerprint, inventory: Inventory, tree: Tree) -> None:
    """Add what their files say."""
    from envdoc.fingerprint.collectors import frameworks, packages

    found.torch = frameworks.torch_build(inventory, tree)
    found.jax = frameworks.jax_build(inventory)
    found.tensorflow = frameworks.tensorflow_build(inventory, tree)
    found.conda_packages = packages.conda_packages(inventory.python, tree)
    found.unmet = packages.unmet_requirements(inventory)


class _Collection(Struct):
    """Starts every collector at once, and notes how each fared."""

    python: str
    children: Children
    progress: Callable[[str], None] | None
    timeout: float
    checks: dict[str, Check] = {}

    def run(self, *, quick: bool, meanwhile: Callable[[], None]) -> Fingerprint:
        python, children, timeout = self.python, self.children, self.timeout
        log.debug("examining %s", python)
        importer = None if quick else Importer(python, children, timeout)
        listing = Job(lambda: children.run(inventory_command(python), timeout), timeout + 5)

        # Imported here, while the children are already at work.
        from envdoc.fingerprint.collectors import (
            amd,
            conda_history,
            host,
            intel,
            kernel_log,
            libraries,
            network,
            nvidia,
            packages,
            preloads,
            tools,
        )  # fmt: skip
        from envdoc.fingerprint.collectors.loader import Loader

        tree, env = Tree(), dict(os.environ)
        loader = Loader(tree, env)
        brief = min(timeout, _DRIVER_TIMEOUT)

        def start(work: Callable[[], T]) -> Job[T]:
            return Job(work, brief + 5)

        nvidia_job = start(lambda: nvidia.collect_nvidia(tree, loader, children, brief))
        tools_job = start(lambda: tools.collect_tools(python, env, children, brief, quick=quick))
        host_job = start(lambda: host.collect_host(tree, env, children))
        amd_job = start(lambda: amd.collect_amd(tree, env))
        network_job = start(lambda: network.collect_network(tree))

        inventory = self._inventory(listing)
        prefix = inventory.python.prefix
        found = for_inventory(inventory, ml_variables(env))
        found.packages_complete = self.checks["packages"].status == "ok"
        found.limits, found.checks = inventory.limits, self.checks

        def examine_packages() -> Fingerprint:
            describe_packages(found, inventory, tree)
            found.conda_history = conda_history.recent_changes(prefix)
            found.shadowing = packages.shadowing_files(inventory, os.getcwd())
            return found

        def examine_preloads() -> Fingerprint:
            active = [env["CONDA_PREFIX"]] if "CONDA_PREFIX" in env else []
            settings = preloads.activation_assignments(active + ([prefix] if prefix else []))
            found.variable_sources = {n: file for n, _, file in settings if n in found.variables}
            variables = found.variables
            found.preloads = preloads.collect_preloads(tree, loader, variables, settings)
            return found

        packages_job = Job(examine_packages, timeout)
        libraries_job = Job(lambda: libraries.collect_libraries(inventory, loader, env), timeout)
        preloads_job = start(examine_preloads)
        disks_job = start(lambda: host.collect_disks(tree, env, prefix))

        self._wait("requirements", packages_job)
        self._wait("preloads", preloads_job)
        found.libraries = self._wait("libraries", libraries_job) or []
        if importer:
            imports_job = Job(lambda: importer.finish(inventory, found.torch), 8 * timeout + 60)
            meanwhile()
            if imported := self._wait("imports", imports_job):
                found.imports, found.torch = imported.imports, imported.torch
                if imported.mapped:
                    found.libraries = libraries.mark_loaded(found.libraries, imported.mapped)
        else:
            self.checks["imports"] = Check(status="skipped")
        intel_job = start(lambda: intel.collect_intel(tree, env, found.libraries))

        found.host = self._wait("host", host_job) or Host()
        found.host.disks = self._wait("disks", disks_job) or {}
        found.host.libstdcxx = libraries.system_libstdcxx(found.libraries)
        found.tools = self._wait("tools", tools_job) or {}
        found.network = self._wait("network", network_job)
        found.amd = self._wait("amd", amd_job)
        found.intel = self._wait("intel", intel_job)
        found.nvidia = self._wait("nvidia", nvidia_job)
        if found.nvidia:
            self.checks["nvidia"] = Check(status=found.nvidia.status, error=found.nvidia.error)
            logged = self._wait("kernel-log", start(kernel_log.read_kernel_log))
            found.nvidia.xids = kernel_log.find_xids(logged or "", uptime=time.monotonic())
        return found

    def _wait(self, name: str, job: Job[T]) -> T | None:
        def still_waiting(seconds: float) -> None:
            if self.progress:
                limit = f"; each may take {self.timeout:g} s" if name == "imports" else ""
                self.progress(f"Still checking {name} ({seconds:.0f} s so far{limit})")

        check = self.checks[name] = job.wait(still_waiting)
        log.debug("%s: %s", name, check.error or check.status, exc_info=job.error)
        return job.value if check.status == "ok" else None

    def _inventory(self, listing: Job[Captured]) -> Inventory:
        result = self._wait("packages", listing)
        if isinstance(listing.error, OSError):
            raise EnvdocError(f"cannot run `{self.python}`: {listing.error.strerror}")
        if result is None or result.timed_out:
            self.checks["packages"] = Check(status="timed-out", error="Python did not start")
        else:
            try:
                return parse_inventory(result.stdout)
            except EnvdocError:
                self.checks["packages"] = Check(status="failed", error=how_it_ended(result))
        return Inventory(python=self._broken_python(), packages=[])

    def _broken_python(self) -> Python:
        """A Python whose start-up is broken still deserves a report. `--version` skips that."""
        result = self.children.run([self.python, "--version"], min(self.timeout, 10))
        version = re.match(r"Python ((\d+)\.(\d+)\S*)", result.stdout or result.stderr)
        if not version:
            reason = self.checks["packages"].error
            raise EnvdocError(f"`{self.python}` is not a working Python: {reason}")
        if (int(version[2]), int(version[3])) < (3, 8):
            raise EnvdocError(f"`{self.python}` is Python {version[1]}; envdoc needs 3.8 or newer")
        return Python(version=version[1], executable=self.python)
