"""What a known message in a log had to do with how the job ended.

Logs are full of errors that did no harm, so a match counts for nothing until it has been placed
against the root error, which `failure/` has found:

    CUDA out of memory. Tried to allocate 2 GiB    survived: training went on
    step 1 loss 2.3 (and two more such lines)
    /bin/sh: nvcc: not found                       unrelated: the job ran on, into a bug of its own
    Traceback (most recent call last): ...
    KeyError: 'labels'                             the root error
    gloo: Connection closed by peer                after-effect: a symptom outside the root error

A message that was only printed as a warning, and did no harm that shows, is `warned`, and one from
a run before the file's last is `earlier`. One that nothing clears is `fatal`, or `noted` if its
sign is no error. The ranking acts on these verdicts.

A message above an exception, and no part of it, needs a link to it (`links.py`). Such a link is
inferred, so the finding is then never `certain`.
"""

import re
from functools import cached_property
from itertools import takewhile

from envdoc.diagnose.catalogue import Rule
from envdoc.diagnose.ending import ending_of, is_wrapper, last_lines, was_caught, was_outlived
from envdoc.diagnose.finding import Finding
from envdoc.diagnose.links import RAISED, is_model_bug, is_own_bug, may_follow_from
from envdoc.diagnose.logsearch import SearchableLog
from envdoc.diagnose.matching import Match, Relevance
from envdoc.failure.digest import LogDigest
from envdoc.failure.lines import BLOCK_EDGE, CAUSE, CONTEXT, HEADER
from envdoc.failure.status_lines import (
    CARRIES_ON,
    FINISHED,
    PROGRESS,
    WARNED,
    did_work,
    kept_printing,
    went_on,
)

_FROM_ANOTHER_PROCESS = r"Error|WARN|^\W*\[|\w:\d"
_COMPLAINT = r"(?i)(?!raise |File ).*(?:error|fatal|fail|cannot|not found|no such|denied|unable)"
_LOW_LEVEL = r"^.{0,60}(?:\b(?:INFO|DEBUG)\b(?<!CCL INFO)(?<!=INFO)|: [IW] \w)|^[IW]\d{4} "
_ASIDE = rf"{CARRIES_ON}|{WARNED}|{_LOW_LEVEL}"
_SAVED = r"\bsaved\b"
_PROBE = r"NVIDIA-SMI has failed"  # job scripts run it for the record, and go on whatever it says
_FOLLOW_ON = {
    "the NCCL watchdog's abort": [r"watchdog thread terminated", r"Watchdog caught collective"],
    "peers losing their connection": [r"Connection (?:closed|reset) by (?:remote )?peer"],
    "the launcher stopping the other ranks": [
        r"closing signal SIGTERM",
        r"Killing subprocess \d",
        r"BAD TERMINATION OF ONE",
    ],
    "ChildFailedError, which is only the launcher's summary": [r"errors\.ChildFailedError"],
    "errors during clean-up at exit": [r"Exception ignored in"],
}


class Timeline:
    """A log, and the place of its root error. Places are offsets into `log.text`."""

    def __init__(self, digest: LogDigest) -> None:
        failure, line = digest.failure, digest.failure_line
        self.log = SearchableLog(digest.text, failure.type if failure else None, line)
        self._digest, self._failure, self._returncode = digest, failure, digest.returncode
        self._root = None if line is None else self.log.offset_of_line(line)
        # An exception that a rerun would repeat, unlike a signal or a device's or network's error.
        steady = failure and failure.frames and failure.steadiness != "chancy"
        self._exception = failure if failure and steady and not is_wrapper(failure) else None
        self.log.run_start = self.log.offset_of_line(digest.run_line)
        if self._returncode != 0 and not self.finished:
            self.log.ending = [self._places(lines) for lines in ending_of(digest)]

    def _places(self, lines: range) -> range:
        return range(*map(self.log.offset_of_line, (lines.start, lines.stop)))

    def judge(self, match: Match, rule: Rule) -> None:
        """Set the match's relevance, by the last time that its message appears."""
        if match.sign.final:
            match.relevance = "after-effect" if self._is_beside_the_end(match) else "fatal"
            return
        last = self.log.last_offset(match.sign.log)
        match.relevance = self._relevance(match, rule, last)
        is_sure = match.relevance == "fatal" and match.confidence == "certain"
        if is_sure and match.sign.log and not self._is_direct(rule, last):
            match.confidence = "likely"

    def _is_direct(self, rule: Rule, place: int) -> bool:
        """Whether the message at this place is part of how the job ended, with nothing inferred."""
        if not self._failure or rule.takes_away == "time":
            return True
        if self._exception:
            return self._in_root_error(place)
        is_raised = re.search(RAISED, self.log.line_at(place))
        is_near = any(place - 1 in span for span in self.log.ending)
        return bool(is_raised) or is_near or place > (self._root or 0)

    def _is_beside_the_end(self, match: Match) -> bool:
        """Whether one of the last lines was only a remark, or the job was stopped from outside."""
        assert match.hit
        if any(match.hit.end - 1 in self._places(lines) for lines in self._digest.chain):
            return False
        if self._failure and self._failure.type in ("SIGKILL", "SIGTERM"):
            return match.sign.symptom or match.severity == "error"
        return bool(re.search(_ASIDE, self.log.line_at(match.hit.end)))

    def _relevance(self, match: Match, rule: Rule, last: int) -> Relevance:
        if match.sign.log and last <= self.log.run_start:
            return "earlier"
        if match.sign.symptom and self._ended_otherwise(match):
            return "after-effect"
        if match.severity == "info":
            return "noted"
        if self._returncode == 0 or self.finished or self._went_on_after(match, last):
            return "survived"
        if self._unrelated(match, rule, last):
            return "unrelated"
        line = self.log.line_at(last) if match.sign.log else ""
        warning = re.search(f"{WARNED}|{_LOW_LEVEL}", line) and not re.search(RAISED, line)
        if (warning and (match.sign.symptom or not self._failure)) or self._only_probed(last):
            return "warned"
        is_the_root = self._root is not None and self._root < last <= self._root + len(line)
        return "fatal" if match.severity == "error" or is_the_root else "noted"

    def _only_probed(self, place: int) -> bool:
        """Whether a look at the machine failed, in a log that holds more and shows no failure."""
        is_alone = not self._same_log(place, None).partition("\n")[2].strip()
        return not (self._failure or is_alone) and bool(re.match(_PROBE, self.log.line_at(place)))

    @cached_property
    def finished(self) -> bool:
        """Whether even the root error was handled, and the job went on."""
        failure = self._failure
        if failure is None or failure.rank is not None or self._returncode:
            return False
        after = self._same_log(self._root or 0, None)
        return was_outlived(failure, self._digest, after)

    @property
    def own_bug(self) -> bool:
        return bool(self._exception and is_own_bug(self._exception))

    @property
    def quotes(self) -> list[str]:
        """The other exceptions in the root error's chain, and the complaints above a wrapper."""
        if self._failure and self.finished:
            return [f"the log goes on after {self._failure.summary}"]
        if not self._failure and self._digest.run_line:
            return ["the file holds several runs, and only the last was judged"]
        lines, root = self.log.text.split("\n"), self._digest.failure_line
        chained = [lines[each.start] for each in self._digest.chain if each.start != root]
        quotes = [f"chained to it: {line}" for line in dict.fromkeys(chained)][-4:]
        if self._failure and is_wrapper(self._failure):
            above = (lines[i] for i in last_lines(self._digest) if i != root)
            complaints = [line for line in above if re.match(_COMPLAINT, line)]
            quotes += [f"above it: {line}" for line in dict.fromkeys(complaints)][-3:]
        return quotes

    def annotate(self, cause: Finding) -> None:
        """Add to the root error's finding which rank failed first, and what only followed."""
        if not self._failure or self.finished:
            return
        if self._failure.rank is not None:
            cause.evidence.append(f"rank {self._failure.rank} failed first")
        shown = SearchableLog("\n".join(cause.evidence))
        for what, patterns in _FOLLOW_ON.items():
            if self.log.first(patterns) and not shown.first(patterns):
                cause.set_aside.append(what)

    def _same_log(self, start: int, end: int | None) -> str:
        """The text between two places, up to where another file or code block begins."""
        return re.split(BLOCK_EDGE, self.log.text[start:end], maxsplit=1)[0]

    def _ended_otherwise(self, match: Match) -> bool:
        """Whether the job ended with an exception of which this symptom is no part."""
        failure = self._failure
        if not failure or failure.kind != "exception" or not failure.frames:
            return False
        if self._in_chain(match) or (is_wrapper(failure) and self._is_above(match)):
            return False
        lines = failure.message.split("\n")[1:]
        if failure.steadiness != "chancy" and not failure.summary.endswith(":"):
            lines = list(takewhile(lambda x: not re.search(_FROM_ANOTHER_PROCESS, x), lines[:3]))
        if SearchableLog("\n".join([failure.summary, *lines])).first(match.sign.log):
            return False
        assert match.hit and self._root is not None
        if match.hit.start <= self._root < match.hit.end:
            return False
        return failure.steadiness != "chancy" or match.hit.start > self._root

    def _in_chain(self, match: Match) -> bool:
        """Whether it opens the message of an exception that is chained to the root error."""
        starts = (self.log.offset_of_line(each.start) for each in self._digest.chain)
        told = "\n".join(self.log.line_at(start + 1) for start in starts)
        return len(self._digest.chain) > 1 and bool(SearchableLog(told).first(match.sign.log))

    def _is_above(self, match: Match) -> bool:
        return bool(match.hit and match.hit.start < (self._root or 0))

    def _went_on_after(self, match: Match, last: int) -> bool:
        if match.sign.signal:
            return False
        between = self._same_log(last, self._root)
        if self._root is None:
            if match.sign.symptom and re.search(FINISHED, self.log.text):
                return True  # ranks lose each other as a finished job shuts down
            line, _, rest = between.partition("\n")
            line = self.log.line_at(last) + line
            retried = re.search(CARRIES_ON, line) and re.search(f"{PROGRESS}|{_SAVED}", rest)
            return bool(retried) or did_work(between) or kept_printing(between)
        if self._root <= last:
            return False
        killed = self._failure and self._failure.type == "SIGKILL"
        if (
            killed
            and last + len(between) == self._root
            and "ImportError: " in self.log.line_at(last)
        ):
            return True  # uncaught, the ImportError would have ended the process before the kill
        return went_on(between)

    def _in_root_error(self, place: int) -> bool:
        """Whether no new traceback begins between here and the root error or its chain."""
        if place >= (self._root or 0):
            return any(place - 1 in span for span in self.log.ending)
        before, header, _ = self.log.text[place : self._root].partition(HEADER)
        return not header or bool(re.search(f"{CAUSE}|{CONTEXT}|Original $", before))

    def _unrelated(self, match: Match, rule: Rule, last: int) -> bool:
        """Whether the job died of an exception that this message cannot have brought on."""
        if not (failure := self._exception) or not match.sign.log:
            return False
        assert self._root is not None
        start, end = sorted((last, self._root))
        is_same_log = self._same_log(start, end) == self.log.text[start:end]
        if is_model_bug(failure):
            return is_same_log
        line = self.log.line_at(last)
        is_raised = re.search(RAISED, line)
        if last >= self._root:  # such as `nvidia-smi`, run after the crash
            if rule.takes_away == "time":  # the other ranks waited for the one that died
                return not was_caught(failure, self._digest)
            is_apart = not is_raised and not may_follow_from(failure, rule, line)
            return is_apart and (self.own_bug or not self._in_root_error(last))
        if self._in_root_error(last) or (is_raised and not is_same_log):
            return False  # in another file, it may have ended another rank
        header = self.log.text.rfind(HEADER, 0, last) if is_raised else -1
        told = line if header < 0 else self.log.text[header:last] + line
        return not may_follow_from(failure, rule, told)
