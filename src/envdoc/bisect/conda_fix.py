"""A fix in conda's own builds, where conda installed the culprit."""

import contextlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoc.bisect.axes import conda
from envdoc.bisect.cause import Cause
from envdoc.bisect.delays import mends
from envdoc.bisect.fix import Remedy
from envdoc.bisect.tester import Step, Tester
from envdoc.search.verdict import Verdict
from envdoc.trial.conda import records
from envdoc.trial.conda.channels import Channels
from envdoc.trial.outcome import Untestable
from envdoc.trial.setup import CondaBuild, CondaBuilds, Setup

Wishes = dict[str, CondaBuild | None]  # None is absent


def mended(
    tester: Tester, causes: Sequence[Cause], names: Sequence[str], base: Setup, channels: Channels
) -> Remedy | None:
    """Of the user's own environment, which has the fault. `names` are conda's for the causes."""
    question = causes[0].question
    setup = conda.as_installed(base, tester.runner.user)
    own = tester.test("as it is, in a new prefix", setup, Step(question))
    if Verdict.FAIL not in map(question.verdict, tester.history.repeats(own)):
        return None
    ways = [] if question.flaky else list(_forwards(names, setup.conda, channels))
    for wishes in (*ways, *_backwards(causes, names, setup.conda, channels)):
        with contextlib.suppress(Untestable):
            kept = {n: build for n, build in setup.conda.items() if wishes.get(n, build)}
            builds = channels.with_builds(kept, list(filter(None, wishes.values())))
            if records.unmet(builds) - records.unmet(setup.conda):
                continue  # conda would not leave it so
            label = ", ".join(b.spec if b else f"{n} absent" for n, b in wishes.items())
            step = Step(question, is_provisional=True)
            trial = tester.test(f"as it is, but {label}", replace(setup, conda=builds), step)
            if mends(tester, causes, trial):
                return Remedy(trial, own)
    return None


def _forwards(names: Sequence[str], own: CondaBuilds, channels: Channels) -> Iterator[Wishes]:
    """The last build of the same version, of the same major version, and of all."""
    newer = {
        name: [
            build
            for build in channels.builds_like(name, [own[name]])
            if records.order(build) > records.order(own[name])
            and (
                name != "python" or build.version.split(".")[:2] == own[name].version.split(".")[:2]
            )
        ]
        for name in names
        if name in own
    }
    seen: list[Wishes] = [{}]
    for parts in (None, 1, 0):
        wishes: Wishes = {
            name: build
            for name, builds in newer.items()
            for build in builds
            if build.version.split(".")[:parts] == own[name].version.split(".")[:parts]
        }
        if wishes not in seen:
            seen.append(wishes)
            yield wishes


def _backwards(
    causes: Sequence[Cause], names: Sequence[str], own: CondaBuilds, channels: Channels
) -> Iterator[Wishes]:
    """The builds that passed. For a wheel that passed, conda's nearest on that side."""
    wishes: Wishes = {}
    for cause, name in zip(causes, names, strict=True):
        passed = cause.passing.setup.conda
        if (passed and cause.change.kind != "package") or cause.change.before is None:
            wishes[name] = passed.get(name)
            continue
        version = str(cause.change.before).partition(" ")[0].partition("+")[0]
        listed = channels.builds_like(name, [own[name]])
        if not (earlier := [build for build in listed if records.is_within(build, "", version)]):
            return
        wishes[name] = earlier[-1]
    yield wishes
