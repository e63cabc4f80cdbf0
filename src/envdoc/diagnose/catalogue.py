"""Every finding that envdoc can give, and the tables, as their TOML files have them."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from envdoc.diagnose.finding import Confidence, Severity
from envdoc.errors import EnvdocError

NO_KNOWN_CAUSE = "no-known-cause"  # the one finding that is no rule's
PLACEHOLDER = r"(?<!\$)\{([\w.+-]+)(?:\|([^}]*)|(\?))?\}"  # {name}, {name|default} or {name?}

_FOLDER = Path(__file__).parent


class Sign(Struct, kw_only=True, forbid_unknown_fields=True):
    """One way in which a cause shows. Every part that is given must hold."""

    log: list[str] = []  # patterns, of which one must be found
    signal: str | None = None  # the signal that must be the root failure
    also: list[str] = []  # patterns, of which one must be found as well
    unless: list[str] = []  # patterns, of which none may be found
    when: list[str] = []  # conditions, all of which must be known to hold
    ruled_out_by: list[str] = []  # conditions, none of which may be known to hold
    check: str | None = None  # `module.function` in `checks`, for what conditions cannot say
    confidence: Confidence = "certain"
    severity: Severity | None = None  # where it differs from the rule's
    symptom: bool = False  # many failures bring this on, so any other cause wins
    final: bool = False  # `log` counts only in the error that ended the job
    example: str = ""  # a log that shows the sign
    given: dict[str, Any] = {}  # the rest of the example's evidence

    @property
    def reads_log(self) -> bool:
        return bool(self.log or self.signal)


class Rule(Struct, kw_only=True, forbid_unknown_fields=True):
    id: str
    severity: Severity = "error"
    lasting: bool = False  # a job that goes on is still harmed, as by falling back to the CPU
    takes_away: str | None = None  # `packages`, `time`, `anything`, or a key of the table `needs`
    title: str
    why: str
    fix: str
    sources: list[str] = []
    measured: str | None = None  # which of `Evidence.measurements` it reads
    explains: list[str] = []  # rules whose signs follow from this cause
    bisect: str | None = None  # the package whose version is suspect
    signs: list[Sign] = msgspec.field(name="sign")

    @property
    def generic_title(self) -> str:
        return re.sub(PLACEHOLDER, lambda match: match[2] or match[1].upper(), self.title)


class _RuleFile(Struct, forbid_unknown_fields=True):
    rule: list[Rule]


def rules(measured_only: bool = False) -> list[Rule]:
    return _rules_in("measured*.toml" if measured_only else "*.toml")


@cache
def _rules_in(pattern: str) -> list[Rule]:
    paths = sorted((_FOLDER / "rules").glob(pattern))
    files = (msgspec.toml.decode(path.read_bytes(), type=_RuleFile) for path in paths)
    return [rule for file in files for rule in file.rule]


def causes() -> dict[str, Rule]:
    """A rule for each id. Where a cause is both read and measured, it is the rule that reads."""
    by_id: dict[str, Rule] = {}
    for rule in sorted(rules(), key=lambda rule: bool(rule.measured)):
        by_id.setdefault(rule.id, rule)
    return by_id


def check_ids(ids: Iterable[str]) -> None:
    """Refuse an id that no rule has, since a misspelt one would silently do nothing."""
    for id in ids:
        if id not in (known := [NO_KNOWN_CAUSE, *causes()]):
            from difflib import get_close_matches

            close = get_close_matches(id, known, n=1)
            hint = f"did you mean `{close[0]}`?" if close else "see `envdoc doctor --list-rules`"
            raise EnvdocError(f"no rule is called `{id}`", hint=hint)


@cache
def tables() -> dict[str, dict[str, Any]]:
    return msgspec.toml.decode(
        (_FOLDER / "tables.toml").read_bytes(), type=dict[str, dict[str, Any]]
    )


def distribution_of(module: str) -> str:
    return str(tables()["distribution_of_module"].get(module, module.lower().replace("_", "-")))
