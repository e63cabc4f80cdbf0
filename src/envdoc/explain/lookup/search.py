"""From an Inquiry to its Answer, by trying each possible owner in turn."""

import ast
import logging
from collections.abc import Iterator

from msgspec.structs import replace

from envdoc.explain.history import Sighting
from envdoc.explain.lookup.caller import Caller
from envdoc.explain.lookup.model import Answer, Inquiry
from envdoc.explain.lookup.owners import Owner, distribution, is_evident, owners, package_of
from envdoc.explain.lookup.published import Index, Published
from envdoc.explain.lookup.standard_library import in_standard_library
from envdoc.explain.lookup.timeline import Timeline, oldest_in_use

_log = logging.getLogger(__name__)

_MOST_OWNERS = 5
_OF_MODULES = ("module", "import", "global")


def look_up(inquiry: Inquiry, index: Index) -> Iterator[Answer]:
    """Ever fuller answers, so that one is at hand if time runs out. None if the files cannot tell.

    For peft's `from transformers import HybridCache`, the first says in which release of
    transformers it went, the second what replaced it, and the third which peft copes.
    """
    frame, name = inquiry.caller, package_of(inquiry.caller, inquiry)

    def caller() -> Caller | None:
        package = index.package(name) if name else None
        return Caller(inquiry, frame, package) if frame and package else None

    answer, timeline = in_standard_library(inquiry), None
    if not answer:
        answer, timeline = _by_owner(inquiry, index, name)
    is_doubtful = not answer or answer.package == name or answer.verdict == "unknown"
    if is_doubtful and inquiry.mismatch.kind == "keyword" and (calling := caller()):
        answer = _newly_passed(calling) or answer
    if not answer or (answer.verdict == "unknown" and name not in (None, answer.package)):
        return  # The caller is a published package, so an unknown name is hardly a typo.
    yield answer
    if timeline:
        yield (answer := timeline.with_successor(answer))
    if answer.verdict in ("removed", "window") and answer.package != name and (calling := caller()):
        yield replace(answer, caller=calling.history())


def _by_owner(
    inquiry: Inquiry, index: Index, caller: str | None
) -> tuple[Answer | None, Timeline | None]:
    """The first owner in whose releases the name came or went."""
    queue = [*_imported_by_caller(inquiry, index, caller), *owners(inquiry)]
    tried: set[tuple[str, str]] = set()
    fallback = None
    while queue and len(tried) < _MOST_OWNERS:
        owner = queue.pop(0)
        if (owner.package, owner.name) in tried or not (package := index.package(owner.package)):
            continue
        tried.add((owner.package, owner.name))
        _log.debug("looking for %s in %s", inquiry.mismatch.name, owner)
        timeline = Timeline(inquiry, owner, package)
        is_long_shot = len(tried) > 2 and not is_evident(owner.package, inquiry)
        answer = _as_seen_from(caller, inquiry, timeline.answer(is_long_shot=is_long_shot))
        if answer and answer.verdict != "unknown":
            return answer, timeline
        fallback = fallback or answer
        queue[:0] = _foreign_bases(inquiry, timeline, package)
    return fallback, None


def _as_seen_from(caller: str | None, inquiry: Inquiry, answer: Answer | None) -> Answer | None:
    """Correct the verdict for who made the call. None if nothing of it is left.

    If a package asks itself for the name, no upgrade or downgrade of it is the cure. And a change
    in a class that is only presumed to be a base proves little.
    """
    kind = inquiry.mismatch.kind
    if not answer or answer.verdict in ("unknown", "present"):
        return answer
    # A lazy package's "Failed to import" names the module that was importing.
    is_own = answer.package == caller or (
        not inquiry.failure.frames
        and f"Failed to import {answer.mismatch.owner.partition('.')[0]}."
        in inquiry.failure.message
    )
    if is_own and kind in _OF_MODULES and inquiry.failure.type != "ValueError":  # as for a model
        return replace(answer, verdict="mixed", confidence="likely")
    if is_own and kind == "member":
        is_new = answer.verdict == "added"
        return replace(answer, verdict="expected", confidence="possible") if is_new else None
    if answer.is_inherited and inquiry.is_in_method:  # an override, which its base has outgrown
        return (
            replace(answer, verdict="expected", mismatch=inquiry.mismatch)
            if answer.verdict == "added"
            else None
        )
    if kind in ("required", "arguments") and (answer.is_inherited or is_own):
        return None
    return None if answer.is_inherited and answer.verdict == "added" else answer


def _imported_by_caller(inquiry: Inquiry, index: Index, caller: str | None) -> list[Owner]:
    """The calling file says where its class or function comes from, if it names it."""
    kind, owner, _, _ = inquiry.mismatch
    frame, head = inquiry.caller, owner.partition(".")[0]
    if kind in _OF_MODULES or not (frame and caller and (package := index.package(caller))):
        return []
    installed = package.number_of(inquiry.versions.get(caller))
    with package.reading():
        module = package.code(package.newest if installed is None else installed).file(
            frame.site_path
        )
        if module and head in module.text:
            source = module.imports.get(head, f"{module.name}.{head}").rpartition(".")[0]
            is_named = head in module.imports or head in module.definitions
            if is_named and (name := distribution(source, inquiry)):
                return [Owner(name, source, owner, "named")]
    return []


def _foreign_bases(inquiry: Inquiry, timeline: Timeline, package: Published) -> list[Owner]:
    """trl's `SFTConfig` has most of its keywords from transformers' `TrainingArguments`."""
    number, owner = timeline.release_with_owner(), timeline.probe.owner
    if number is None or inquiry.mismatch.kind in _OF_MODULES:
        return []
    found = []
    with package.reading():
        release = package.code(number)
        place = timeline.probe.locate(release)
        for each in release.lineage(place) if place else ():
            bases = each.statement.bases if isinstance(each.statement, ast.ClassDef) else []
            for full in filter(None, map(each.module.absolute, bases)):
                module, _, base = full.rpartition(".")
                if (name := distribution(full, inquiry)) and name != package.name:
                    member = "".join(owner.name.partition(".")[1:])
                    found.append(owner._replace(package=name, module=module, name=base + member))
    return found


def _newly_passed(caller: Caller) -> Answer | None:
    """A package began to pass a keyword to a method that its users override."""
    inquiry, package = caller.inquiry, caller.package
    if not (found := caller.uses()):
        return None
    history, using = found
    began = history.end(using, min(oldest_in_use(package, inquiry.python), using))
    if not began or history.seen[began.outside] is not Sighting.LACKS:
        return None
    return Answer(
        verdict="expected",
        mismatch=inquiry.mismatch,
        package=package.name,
        installed=inquiry.versions.get(package.name) or None,
        came=package.change(began),
    )
