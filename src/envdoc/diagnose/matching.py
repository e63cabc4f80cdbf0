"""One rule against the evidence: which of its signs hold, and the finding that they make."""

import contextlib
import logging
import re
from typing import Literal

from msgspec import UNSET, Struct

from envdoc.diagnose.catalogue import PLACEHOLDER, Rule, Sign
from envdoc.diagnose.checks import check_named
from envdoc.diagnose.conditions import holds
from envdoc.diagnose.evidence import Evidence
from envdoc.diagnose.finding import CONFIDENCES, SEVERITIES, Confidence, Finding, Severity
from envdoc.diagnose.logsearch import Hit, SearchableLog

logger = logging.getLogger(__name__)

# What a message in the log had to do with how the job ended. `relevance.py` explains each.
Relevance = Literal["fatal", "noted", "warned", "survived", "unrelated", "earlier", "after-effect"]

_MOST_EVIDENCE = 12


class Match(Struct):
    """A sign that holds."""

    sign: Sign
    severity: Severity
    confidence: Confidence
    hit: Hit | None = None  # the message that shows it
    relevance: Relevance | None = None  # None unless that message is in the job's log
    lines: list[str] = []  # of evidence
    values: dict[str, str] = {}  # for the rule's placeholders
    ranks: list[int] = []  # at fault


def match_rule(rule: Rule, evidence: Evidence, log: SearchableLog | None) -> list[Match]:
    if rule.measured and rule.measured not in evidence.measurements:
        return []
    return [match for sign in rule.signs if (match := _match(rule, sign, evidence, log))]


def _match(rule: Rule, sign: Sign, evidence: Evidence, log: SearchableLog | None) -> Match | None:
    match = Match(sign, sign.severity or rule.severity, sign.confidence)
    if sign.reads_log and not (log and _find_messages(match, log)):
        return None
    for condition in sign.when:
        if not (statement := holds(evidence, condition)):
            return None
        match.lines.append(statement)
    if sign.check and not _observe(match, rule, evidence):
        return None
    against = [holds(evidence, condition) for condition in sign.ruled_out_by]
    if log and (hit := log.first(sign.unless)):
        against.append(hit.line)
    if any(against):
        logger.debug("%s is ruled out: %s", rule.id, next(filter(None, against)))
        return None
    return match


def _find_messages(match: Match, log: SearchableLog) -> bool:
    sign = match.sign
    for wanted in filter(None, (sign.signal, sign.log, sign.also)):
        final = sign.final and wanted is sign.log
        hit = log.death_by(wanted) if isinstance(wanted, str) else log.first(wanted, final=final)
        if not hit:
            return False
        match.hit = match.hit or hit
        match.lines.append(hit.line)
        match.values = hit.values | match.values
    return True


def _observe(match: Match, rule: Rule, evidence: Evidence) -> bool:
    subject = evidence.measurements[rule.measured] if rule.measured else match.values
    name, *arguments = (match.sign.check or "").split()
    if not (observations := list(check_named(name)(evidence, subject, *arguments))):
        return False
    first = observations[0]
    match.lines += [line for observation in observations for line in observation.lines]
    match.ranks += [rank for observation in observations for rank in observation.ranks]
    match.values = first.values | match.values
    match.severity = first.severity or match.severity
    match.confidence = first.confidence or match.confidence
    return True


def finding_of(rule: Rule, matches: list[Match], evidence: Evidence) -> Finding:
    values = {name: value for each in reversed(matches) for name, value in each.values.items()}
    # A fault in the fingerprint confirms what a log suggests. A mere risk, however sure, does not.
    confirming = [each for each in matches if each.hit or each.severity == "error"]
    decisive = confirming if any(each.hit for each in matches) else matches
    lines = list(dict.fromkeys(line for each in matches for line in each.lines))
    if len(lines) > _MOST_EVIDENCE + 1:
        lines[_MOST_EVIDENCE:] = [f"and {len(lines) - _MOST_EVIDENCE} more"]
    fix = _fill(rule.fix, values, evidence)
    if rule.bisect and (package := "".join(_fill(rule.bisect, values, evidence))):
        fix.append(bisect_advice(package, evidence))
    return Finding(
        id=rule.id,
        severity=min((each.severity for each in matches), key=SEVERITIES.index),
        title=" ".join(_fill(rule.title, values, evidence)),
        why=" ".join(_fill(rule.why, values, evidence)),
        evidence=lines,
        fix="\n".join(fix),
        confidence=min((each.confidence for each in decisive), key=CONFIDENCES.index),
        sources=rule.sources,
        ranks=sorted({rank for each in matches for rank in each.ranks}) or UNSET,
    )


def bisect_advice(package: str, evidence: Evidence) -> str:
    version = evidence.versions.get(package, "").partition("+")[0]
    span = f" ..{version}" if version else ""
    return (
        "If this once worked, find the release that broke it: "
        f"`envdoc bisect {package}{span} -- YOUR_COMMAND`."
    )


def _fill(template: str, values: dict[str, str], evidence: Evidence) -> list[str]:
    """The lines whose placeholders can all be filled."""

    def value_of(placeholder: re.Match[str]) -> str:
        name, default, only_required = placeholder.groups()
        value = values.get(name) or evidence.fact(name)
        if value and value is not True:
            return "" if only_required else str(value)
        if default is None:
            raise LookupError(name)
        return default

    lines = []
    for line in template.strip().split("\n"):
        with contextlib.suppress(LookupError):
            lines.append(re.sub(PLACEHOLDER, value_of, line))
    return lines
