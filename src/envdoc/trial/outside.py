"""What becomes of a run that the hook stopped before it changed something outside this machine."""

import threading
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from envdoc.errors import EnvdocError
from envdoc.hook import injected_files
from envdoc.hook.inside.programs import PROGRAMS
from envdoc.hook.inside.trackers import TRACKERS
from envdoc.hook.inside.uploads import CLIENTS
from envdoc.redact import Redactor
from envdoc.trial.worker.guard import GuardSpec
from envdoc.trial.worker.run import RunRecord

SERVICES = sorted(
    {*CLIENTS, *(row[0] for row in PROGRAMS.values()), *(row[0] for row in TRACKERS.values())}
)
# These start programs elsewhere, which see the real files.
_LEAVES_ISOLATION = ("slurm", "batch", "ssh", "daemon", "docker", "kubernetes")
_LONGEST_STEP = 200


class Stop(NamedTuple):
    service: str
    step: str  # what the run was about to do, as in "run `git push`"
    is_after_error: bool  # as when a job saves a checkpoint because it has crashed

    @property
    def summary(self) -> str:
        step = Redactor.secrets_only().text(self.step)
        step = step if len(step) <= _LONGEST_STEP else f"{step[:_LONGEST_STEP]}...`"
        return f"a run was about to {step}, which reaches outside it ({self.service})"

    @property
    def if_allowed(self) -> str:
        if self.service in _LEAVES_ISOLATION:
            return "every run does this, and what it starts is not isolated"
        return "every run does this for real; your files stay isolated"


Choice = Literal["allow", "pass", "quit"]
# The event is set once nobody waits for the answer.
Ask = Callable[[Stop, threading.Event], Choice]


def stops(ran: RunRecord) -> list[Stop]:
    return [Stop(*record) for record in ran["records"].get("stops", ())]


def check_services(allow: Collection[str], pass_at: Collection[str]) -> None:
    for option, names in (("--allow", allow), ("--pass-at", pass_at)):
        for name in sorted(set(names) - set(SERVICES)):
            raise EnvdocError(
                f"`{option} {name}` names no service", hint=f"use one of {', '.join(SERVICES)}"
            )
    for name in sorted(set(allow) & set(pass_at)):
        raise EnvdocError(f"`--allow {name}` cannot be used with `--pass-at {name}`")


class Consent:
    """What the user has said about each service. They are asked once, however many runs go."""

    def __init__(self, allow: Collection[str], pass_at: Collection[str], ask: Ask | None) -> None:
        self._choices: dict[str, Choice] = {
            **dict.fromkeys(allow, "allow"),
            **dict.fromkeys(pass_at, "pass"),
        }
        self._ask = ask
        self._files = injected_files()
        self._asking = threading.Lock()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def guard(self) -> GuardSpec:
        choices = self._choices.copy()
        return {
            "allowed": [service for service in choices if choices[service] == "allow"],
            "programs": [name for name in PROGRAMS if choices.get(PROGRAMS[name][0]) != "allow"],
            "files": self._files,
        }

    def options(self) -> list[str]:
        """What has been agreed, as a command line says it."""
        flags = {"allow": "--allow", "pass": "--pass-at"}
        agreed = sorted(item for item in self._choices.items() if item[1] in flags)
        return [word for service, choice in agreed for word in (flags[choice], service)]

    def passes_at(self, service: str) -> bool:
        return self._choices.get(service) == "pass"

    def settled(self, run: Callable[[], RunRecord]) -> RunRecord:
        """A run that was not stopped, or only where the user counts that as its end."""
        while True:
            ran = run()
            if "allow" not in [self._choice(stop) for stop in stops(ran)]:
                return ran

    def _choice(self, stop: Stop) -> Choice:
        service = stop.service
        with self._asking:
            if service not in self._choices and self._ask and not self._closed.is_set():
                self._choices[service] = self._ask(stop, self._closed)
                if self._choices[service] == "quit":
                    self.close()
        if self._choices.get(service, "quit") == "quit":
            raise EnvdocError(
                f"{stop.summary}, and was stopped first",
                hint=f"if the failure comes before this step, `--pass-at {service}` counts a run "
                f"that gets here as a pass, and sends nothing. With `--allow {service}`, "
                f"{stop.if_allowed}.",
            )
        return self._choices[service]
