"""The Runner that builds each Setup's environment, and has a Scheduler run the repro in it."""

import contextlib
import dataclasses
import functools
import logging
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from envdoc.cache import in_use
from envdoc.fingerprint.inventory import Inventory
from envdoc.fingerprint.model import Package
from envdoc.process.standalone.passing import Goal
from envdoc.process.standalone.stops import Patience
from envdoc.redact import Redactor, mask
from envdoc.trial import runtimes
from envdoc.trial.build import pythons
from envdoc.trial.build.environments import Environments
from envdoc.trial.build.host import BuildHost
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
from envdoc.trial.run_specs import RunSpecs
from envdoc.trial.runtimes.container import Mount, NoSuchImage, UnusableImage, mounts_for
from envdoc.trial.runtimes.gpus import Gpus, renumber
from envdoc.trial.runtimes.interface import Engine, Runtime
from envdoc.trial.runtimes.local import Local
from envdoc.trial.schedulers.direct import Direct
from envdoc.trial.schedulers.interface import Scheduler
from envdoc.trial.setup import Pin, Setup
from envdoc.trial.worker.job import private_caches
from envdoc.trial.worker.run import RunRecord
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
        self._specs = RunSpecs(self.repro, self.user)
        self._releases = functools.cache(lambda name: list_releases(name, self.index))
        self._latest: dict[str, str] = {}  # the environment of the last run with each verdict
        self._unneeded_preloads: set[str] = set()  # each `not_preloaded` that a failure has had
        self._prepared: set[str] = set()  # paths that each view must be ready for
        self._engine: Engine | None = None
        self._is_suspended = False
        with contextlib.ExitStack() as stack:  # which lets go of the cache if a step here fails
            stack.enter_context(in_use())
            self.journal = Journal(request, self.repro, self._specs.projects)
            stack.push(
                lambda kind, *_: self.journal.close(finished=not (kind or self._is_suspended))
            )
            self._outputs = KeptOutputs(self.journal.folder)
            self._environments = Environments(self.user, self._open_host)
            stack.push(lambda kind, *_: self._environments.close(finished=kind is None))
            self._scheduler = settings.scheduler() if settings.scheduler else Direct(settings.gpus)
            stack.callback(self._scheduler.close)
            self._consent = settings.consent()
            stack.callback(self._consent.close)
            slots = self._scheduler.slots(settings.jobs or 1)
            self._exit = stack.pop_all()
        self.logs, self.resumed = str(self.journal.folder), self.journal.resumed
        self.jobs = len(slots)
        self._slots: queue.Queue[dict[str, str]] = queue.Queue()
        for slot in slots:
            self._slots.put(slot)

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
        # If LD_PRELOAD did not load, a pass counts only once a run has failed without it too.
        if (missed := trial.outcome.not_preloaded) and trial.outcome.failure:
            self._unneeded_preloads.add(missed)
        elif missed and missed not in self._unneeded_preloads:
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
            log = self.journal.save_log(label, redact(error.log or str(error)))
            return error.trial(label, setup, log)
        key = conditions(setup, environment)
        if self.repro.may_be_timed:  # a build would disturb the measurement
            self._environments.settle()
        else:
            self._environments.prepare(likely_next)
        builder, outputs = self._environments.builder(setup), self._outputs.new()
        host = builder.host

        def execute(slot: dict[str, str]) -> RunRecord:
            view: ViewSpec = {
                "prepared": sorted(self._prepared),
                "keep_in": str(outputs),
                "keep_bytes": self._outputs.room_for_one,
            }
            spec = self._specs.make(
                setup,
                environment,
                builder,
                gpu_mask=self._gpu_mask(slot, host.runtime),
                view=view,
                guard=self._consent.guard(),
                patience=patience,
                goal=goal,
            )
            return self._scheduler.run(host.runtime, spec)

        with host.lease.using([environment.folder]):
            host.lease.hold(environment.folder)
            host.lease.scratch(private_caches(host.store, environment.folder))
            host.lease.scratch(f"{host.store}/{DOWNLOADS}")
            with self._slot(is_beside) as slot:
                ran = self._consent.settled(lambda: execute(slot))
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
        except UnusableImage as error:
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
        return self._releases(name)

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
        variables = builder.base.variables(setup.variables)
        options, files = variable_options(variables, shown, self.journal.folder)
        freedoms = ["--in-place"] if self.repro.in_place else self._consent.options()
        limits = [f"--{name}={'unlimited' if n < 0 else n}:" for name, n in setup.limits.items()]
        argv = [*(["prlimit", *limits] if limits else []), *self._specs.argv(builder.base)]
        argv = [f"{folder}/bin/inside", *freedoms, *options, *argv]
        return builder.host.runtime.rerun(argv, self.repro.cwd, files, self._scheduler.gpus)

    def keep_outputs(self, trials: Iterable[Trial]) -> list[str | None]:
        return self._outputs.keep_only((each.conditions, each.outcome.verdict) for each in trials)

    def _open_host(self, image: str | None) -> BuildHost:
        if image is None:
            return BuildHost(Local(), self.index)
        if self.index.offline and not self.engine(image).has(image):
            raise NoSuchImage(f"there is no image `{image}` here, and none is pulled offline")
        prefix = self.user.python.prefix or ""
        mounts = mounts_for(self._specs.projects, prefix, self.index.folders, self._settings.mounts)
        outputs = str(self._outputs.folder)
        mounts.append(Mount(outputs, outputs, only_for_runs=True))
        return BuildHost(
            self.engine(image).runtime(image, mounts, self._scheduler.is_remote), self.index
        )

    def _gpu_mask(self, slot: dict[str, str], runtime: Runtime) -> dict[str, str]:
        is_renumbered = slot and runtime.renumbers_gpus
        return renumber(slot, Gpus.parse(self._scheduler.gpus)) if is_renumbered else slot

    @contextlib.contextmanager
    def _slot(self, is_beside: bool) -> Iterator[dict[str, str]]:
        slot = {} if is_beside else self._slots.get()
        try:
            yield slot
        finally:
            if not is_beside:
                self._slots.put(slot)
