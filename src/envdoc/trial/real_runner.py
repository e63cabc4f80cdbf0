"""The Runner that builds each Setup's environment, and has a Scheduler run the repro in it."""

import contextlib
import dataclasses
import logging
import os
import queue
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import to_builtins
from msgspec.structs import replace

from envdoc.cache import cache_folder, in_use
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Package
from envdoc.hook import injected_files
from envdoc.process.standalone.passing import Goal
from envdoc.process.standalone.stops import Patience
from envdoc.redact import Redactor, mask
from envdoc.trial import runtimes
from envdoc.trial.build import pythons
from envdoc.trial.build.builder import Builder
from envdoc.trial.build.environments import Environments
from envdoc.trial.build.host import BuildHost
from envdoc.trial.build.installer import entry_of
from envdoc.trial.index.release_files import FolderFiles, ReleaseFiles, WorkerFiles
from envdoc.trial.index.releases import Release, list_releases
from envdoc.trial.index.settings import IndexSettings
from envdoc.trial.journal import Journal
from envdoc.trial.judging import judge
from envdoc.trial.kept_outputs import KeptOutputs
from envdoc.trial.outcome import Environment, Trial, Untestable, conditions
from envdoc.trial.outside import Consent
from envdoc.trial.repro import Repro
from envdoc.trial.rerun import variable_options
from envdoc.trial.runtimes.container import Mount, NoSuchImage, mounts_for
from envdoc.trial.runtimes.gpus import Gpus, renumber
from envdoc.trial.runtimes.interface import Engine
from envdoc.trial.runtimes.local import Local
from envdoc.trial.schedulers.direct import Direct
from envdoc.trial.schedulers.interface import Scheduler
from envdoc.trial.setup import Pin, Setup
from envdoc.trial.under_test import modules_under_test
from envdoc.trial.worker.comparing import CompareSpec
from envdoc.trial.worker.job import private_caches
from envdoc.trial.worker.run import RunRecord, RunSpec
from envdoc.trial.worker.view import DOWNLOADS, ViewSpec

if TYPE_CHECKING:
    from envdoc.trial.images.place import Place

_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class RunnerSettings:
    """Everything about trials that a search does not vary."""

    repro: Repro
    user: Inventory
    index: IndexSettings
    runtime: str | None  # the container engine's name
    mounts: Sequence[Mount]
    gpus: str | None
    jobs: int | None
    scheduler: Callable[[], Scheduler] | None
    consent: Callable[[], Consent]


class RealRunner:
    """Use it in a `with`. If that ends in an error, a runner of the same `request` resumes."""

    def __init__(self, settings: RunnerSettings, request: object) -> None:
        self._settings = settings
        self.repro, self.user, self.index = settings.repro, settings.user, settings.index
        editables = (package.editable for package in self.user.packages)
        folders = [self.repro.cwd, *(str(path.resolve().parent) for path in self.repro.scripts)]
        self._projects = _outermost([*folders, *filter(None, editables)])
        self._latest: dict[str, str] = {}  # the environment of the last run with each verdict
        self._needless: set[str] = set()  # each `not_preloaded` that a failure has had
        self._exit = contextlib.ExitStack()
        self._exit.enter_context(in_use())
        self.journal = Journal(request, self.repro, self._projects)
        self._is_suspended = False
        self._exit.push(
            lambda kind, *_: self.journal.close(finished=not (kind or self._is_suspended))
        )
        self.logs, self.resumed = str(self.journal.folder), self.journal.resumed
        self._outputs = KeptOutputs(self.journal.folder)
        self._prepared: set[str] = set()  # paths that each view must be ready for
        self._engine: Engine | None = None
        self._environments = Environments(self.user, self._open_host)
        self._exit.push(lambda kind, *_: self._environments.close(finished=kind is None))
        self._scheduler = settings.scheduler() if settings.scheduler else Direct(settings.gpus)
        self._exit.callback(self._scheduler.close)
        self._consent = settings.consent()
        self._exit.callback(self._consent.close)
        self._slots: queue.Queue[dict[str, str]] = queue.Queue()
        for slot in self._scheduler.slots(settings.jobs or 1):
            self._slots.put(slot)
        self.jobs = self._slots.qsize()

    def __enter__(self) -> "RealRunner":
        return self

    def __exit__(self, *error: Any) -> None:
        self._exit.__exit__(*error)

    def run(
        self,
        label: str,
        setup: Setup,
        likely_next: Iterable[Setup] = (),
        patience: Patience | None = None,
        goal: Goal | None = None,
        *,
        is_beside: bool = False,
    ) -> Trial:
        trial = self._run(label, setup, likely_next, patience, goal, is_beside)
        if trial.environment and not is_beside:
            self.journal.record(trial.conditions, trial.outcome)
        return self._noted(trial)

    def has_room_for_two(self, like: Trial) -> bool:
        from envdoc.trial.headroom import has_room_for_two

        repro = self.repro
        is_apart = not (repro.in_place or self._consent.guard()["allowed"] or self.resumed)
        is_measured = repro.timeout or repro.pass_after or repro.max_memory or repro.may_be_timed
        may = self._settings.jobs is None and is_apart and not is_measured
        return may and self._scheduler.is_on_own_cpus() and has_room_for_two(like.outcome)

    def replay(self, label: str, setup: Setup) -> Trial | None:
        with contextlib.suppress(Untestable):
            environment = self.build(setup) if self.resumed else None
            outcome = environment and self.journal.recall(conditions(setup, environment))
            if outcome and all(map(self._consent.passes_at, outcome.stopped_at)):
                return self._noted(
                    Trial(label, setup, environment, replace(outcome, replayed=True))
                )
        return None

    def forget(self) -> None:
        self.journal.clear()
        self.resumed = 0

    def suspend(self) -> None:
        self._is_suspended = True

    def _noted(self, trial: Trial) -> Trial:
        # A pass without a preload means nothing, until the failure is seen not to need it.
        if (missed := trial.outcome.not_preloaded) and trial.outcome.failure:
            self._needless.add(missed)
        elif missed and missed not in self._needless:
            trial.outcome = trial.outcome.untestable(missed)
        if trial.environment:
            self._latest[trial.outcome.verdict] = trial.environment.folder
        # A search most often goes back to its last pass and its last failure.
        self._environments.make_room(list(self._latest.values()))
        return trial

    def _run(
        self,
        label: str,
        setup: Setup,
        likely_next: Iterable[Setup],
        patience: Patience | None,
        goal: Goal | None,
        is_beside: bool,
    ) -> Trial:
        mask(setup.variables, self.repro.argv)
        redact = Redactor.secrets_only().text
        try:
            environment = self.build(setup)
        except Untestable as error:
            outcome = error.outcome(self.journal.save_log(label, redact(error.log or str(error))))
            return Trial(label, setup, None, outcome)
        key = conditions(setup, environment)
        if self.repro.may_be_timed:  # a build would disturb the measurement
            self._environments.settle()
        else:
            self._environments.prepare(likely_next)
        builder, outputs = self._environments.builder(setup), self._outputs.new()
        host = builder.host
        with host.lease.using([environment.folder]):
            host.lease.hold(environment.folder)
            host.lease.scratch(private_caches(host.store, environment.folder))
            host.lease.scratch(f"{host.store}/{DOWNLOADS}")
            with self._slot(is_beside) as slot:
                ran = self._consent.settled(
                    lambda: self._execute(setup, environment, slot, patience, goal, outputs)
                )
            outcome, text = judge(ran, self.repro, setup)
        for fault in set(ran["records"].get("faults", ())):
            _log.debug("a feature of the hook failed: %s", fault)
        if builder.note_damage(ran["damaged"], ran["wrote"]):
            self._environments.forget()
        outcome.log = self.journal.save_log(label, redact(text))
        self._outputs.add(
            outputs, ran["isolated"].get("kept", 0), key, outcome.verdict, outcome.log
        )
        self._prepared.update(ran["isolated"].get("prepared", ()))
        return Trial(label, setup, environment, outcome)

    def build(self, setup: Setup) -> Environment:
        self._scheduler.warm_up(self._environments.host(setup.image).runtime)
        return self._environments.build(setup)

    def built(self, setup: Setup) -> Environment | None:
        return self._environments.ready(setup)

    def resolve(self, setup: Setup) -> dict[str, Pin]:
        return self._environments.resolve(setup)

    def failed_builds(self, setup: Setup) -> dict[str, str]:
        """The releases whose source builds have failed, for any Setup on this one's base."""
        return self._environments.builder(setup).installer.builds.failed

    def for_repro(self, repro: Repro, request: object) -> "RealRunner":
        return RealRunner(dataclasses.replace(self._settings, repro=repro), request)

    def on_python(self, setup: Setup, version: str, *, download: bool = True) -> Setup:
        if setup.image and setup.image.startswith("python:") and pythons.is_version(version):
            return self.on_image(setup, f"python:{version}")
        if setup.image:
            raise Untestable(f"the image `{setup.image}` has its own Python")
        if pythons.is_in(self.user.python.version or "", version):
            return setup
        return pythons.on_python(setup, version, download=download and self.index.is_online)

    def on_image(self, setup: Setup, image: str) -> Setup:
        try:
            self._environments.host(image)
        except NoSuchImage as error:
            raise Untestable(str(error)) from None
        return replace(setup, image=image)

    def engine(self, image: str) -> Engine:
        self._engine = self._engine or runtimes.choose_engine(self._settings.runtime, image)
        return self._engine

    def place(self, setup: Setup) -> "Place":
        from envdoc.trial.images.place import Place

        builder, image = self._environments.builder(setup), setup.image
        variables = self.engine(image).variables(image) if image else None
        return Place(builder.host, builder.base.interpreter, variables)

    def releases(self, name: str) -> list[Release]:
        return list_releases(name, self.index)

    def modules(self, setup: Setup) -> dict[str, list[str]]:
        packages = self._environments.build(setup).packages
        return self._environments.builder(setup).modules(packages.values())

    def installed_files(self, setup: Setup, name: str) -> ReleaseFiles:
        package = self._environments.build(setup).packages[name]
        host, metadata = self._environments.host(setup.image), package.metadata_path or ""
        with host.lease.using([metadata]):  # which installs it again, if it was evicted
            if host.runtime.is_local and package.location is None:  # a folder of the store
                return FolderFiles(Path(metadata).parent)
            return WorkerFiles(host.call, metadata)

    def departure(self, setup: Setup, package: Package) -> str | None:
        return package.location and self._environments.builder(setup).copies.departure(package)

    def published_files(self, release: Release) -> ReleaseFiles | None:
        from envdoc.trial.index.wheel_reader import WheelReader

        if not release.wheel:
            return None
        return self._exit.enter_context(contextlib.closing(WheelReader(release.wheel, self.index)))

    def rerun(self, trial: Trial, shown: str = "") -> list[str]:
        assert trial.environment
        folder, setup = trial.environment.folder, trial.setup
        builder = self._environments.builder(setup)
        with builder.host.lease.using([folder]):
            builder.host.lease.hold(folder)
        variables = {**builder.host.variables, **builder.base.variables(setup.variables)}
        options, files = variable_options(variables, shown, self.journal.folder)
        freedoms = ["--in-place"] if self.repro.in_place else self._consent.options()
        limits = [f"--{name}={'unlimited' if n < 0 else n}:" for name, n in setup.limits.items()]
        argv = [*(["prlimit", *limits] if limits else []), *self._argv(builder)]
        argv = [f"{folder}/bin/inside", *freedoms, *options, *argv]
        return builder.host.runtime.rerun(argv, self.repro.cwd, files, self._scheduler.gpus)

    def keep_outputs(self, trials: Iterable[Trial]) -> list[str | None]:
        return self._outputs.keep_only((each.conditions, each.outcome.verdict) for each in trials)

    def _open_host(self, image: str | None) -> BuildHost:
        if image is None:
            return BuildHost(Local(), self.index)
        prefix = self.user.python.prefix or ""
        mounts = mounts_for(self._projects, prefix, self.index.folders, self._settings.mounts)
        outputs = str(self._outputs.folder)
        mounts.append(Mount(outputs, outputs, only_for_runs=True))
        return BuildHost(
            self.engine(image).runtime(image, mounts, self._scheduler.is_remote), self.index
        )

    def _execute(
        self,
        setup: Setup,
        environment: Environment,
        slot: dict[str, str],
        patience: Patience | None,
        goal: Goal | None,
        outputs: Path,
    ) -> RunRecord:
        builder = self._environments.builder(setup)
        host, base, repro = builder.host, builder.base, self.repro
        view: ViewSpec = {
            "prepared": sorted(self._prepared),
            "keep_in": str(outputs),
            "keep_bytes": self._outputs.room_for_one,
        }
        is_renumbered = slot and host.runtime.renumbers_gpus
        mask = renumber(slot, Gpus.parse(self._scheduler.gpus)) if is_renumbered else slot
        spec: RunSpec = {
            "argv": self._argv(builder),
            "cwd": repro.cwd,
            "store": host.store,
            "environment": environment.folder,
            "extra_path": base.script_dirs,
            "variables": {**host.variables, **mask, **base.variables(setup.variables)},
            "limits": setup.limits,
            "config": to_builtins(setup.config),
            "signs": {
                "match": repro.match,
                "metric": repro.metric,
                "pass_match": repro.pass_match,
                "pass_after": repro.pass_after,
                "timeout": repro.timeout,
            },
            "compare": _compare_spec(repro, environment),
            "goal": goal,
            "patience": patience,
            "max_memory": repro.max_memory,
            "features": _hook_features(setup, environment, builder),
            "guard": None if repro.in_place else self._consent.guard(),
            "redirect": {"prefixes": base.own_prefixes, "files": injected_files()},
            "view": None if repro.in_place else view,
            "in_container": not host.runtime.is_local,
            "sealed": [
                *(entry_of(environment.packages[name]) for name in environment.installed),
                *filter(None, [base.conda_prefix]),
            ],
            "shared_sites": base.shared_sites,
            "projects": self._projects,
            "not_project": [
                self.user.python.prefix or "",
                str(cache_folder()),
                *_own_outputs(),
            ],
        }
        return self._scheduler.run(host.runtime, spec)

    @contextlib.contextmanager
    def _slot(self, is_beside: bool) -> Iterator[dict[str, str]]:
        slot = {} if is_beside else self._slots.get()
        try:
            yield slot
        finally:
            if not is_beside:
                self._slots.put(slot)

    def _argv(self, builder: Builder) -> list[str]:
        """A path into the user's environment means the trial's copy of that program."""
        program, *arguments = self.repro.argv
        folder, name = os.path.split(os.path.normpath(os.path.join(self.repro.cwd, program)))
        if os.sep in program and folder in (*self.user.script_dirs, *builder.base.script_dirs):
            program = name
        return ["python" if re.fullmatch(r"python3[\d.]*", program) else program, *arguments]


def _compare_spec(repro: Repro, environment: Environment) -> CompareSpec | None:
    if not repro.compare:
        return None
    varied = [environment.packages[name].version for name in environment.installed]
    series = [".".join(each.split(".")[:2]) for each in (*varied, environment.python_version)]
    return {
        "what": repro.compare,
        "versions": [*series, *(package.version for package in environment.packages.values())],
        "may_stop": not (repro.pass_after or repro.pass_match),
    }


def _hook_features(setup: Setup, environment: Environment, builder: Builder) -> dict[str, Any]:
    """What the hook must watch for, so that a run is known to have tested this very Setup."""
    ours = [f"{builder.host.store}/{part}/" for part in ("environments", "packages")]
    under_test = {**modules_under_test(setup, environment, builder), "folders": ours}
    features: dict[str, Any] = {"imports": {}, "shadowed": under_test}
    if setup.traced:
        features["calls"] = {"modules": list(setup.traced)}
    if "torch" in environment.installed and "torch" in builder.base.packages:
        features["torch_extensions"] = {"folders": ours}  # the base's were built for its own torch
    return features


def _outermost(folders: list[str]) -> list[str]:
    present = set(filter(os.path.isdir, folders))
    return sorted(f for f in present if not any(f.startswith(other + os.sep) for other in present))


def _own_outputs() -> list[str]:
    return [os.path.realpath(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
