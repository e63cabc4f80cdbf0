"""The one sentence that names the causes."""

from collections.abc import Sequence

from envdoc.bisect.cause import Cause
from envdoc.bisect.result import short, shown
from envdoc.trial.requirements import parse_version


def headline(causes: Sequence[Cause]) -> str:
    """A commit or a nightly is told beside its release and not as a second cause."""
    first, *within = causes
    if first.change.kind == "image" and within:
        place = subject(first).rstrip(",")
        return f"{headline(within)[:-1]}, {'in ' * place.startswith('image')}{place}."
    released = {cause.change.name for cause in causes if cause.change.kind == "package"}
    finer = (cause for cause in causes if cause.change.kind in ("commit", "nightly"))
    beside = [cause for cause in finer if cause.change.name in released]
    changes = [cause for cause in causes if all(cause is not commit for commit in beside)]
    effect = changes[0].question.direction
    verb = "broke" if effect == "breaks" else "fixed"
    together = "together " * (len(changes) > 1 and all(cause.is_joint for cause in changes))
    commits = ""
    for commit in beside:
        own = commit.question.direction
        label = short(commit.told(commit.change).after)
        label += " or one before it" * bool(commit.suspects)
        commits += f", {'in' if own == effect else 'for lack of'} {commit.change.kind} {label}"
    return f"{' and '.join(map(subject, changes))} {together}{verb} it{commits}."


def subject(cause: Cause) -> str:
    change = cause.told(cause.change)
    name, after = change.name, shown(change, change.after)
    if change.after is None:
        return (
            f"{'removing' if change.kind in ('package', 'file', 'conda') else 'unsetting'} {name}"
        )
    if change.kind == "image" and name == "image":
        return f"going from {change.before} to {change.after}"
    if change.kind == "image":
        earlier = f", or a tag back to {cause.suspects[0]}," if cause.suspects else ""
        return f"image {name}:{change.after}{earlier}"
    if change.kind == "file":
        return f"{'adding' if change.before is None else 'changing'} {name}"
    if change.kind == "commit":
        return f"{name} commit {after}{', or one before it,' * bool(cause.suspects)}"
    if change.kind not in ("package", "conda", "python"):
        return f"{name}={after}" if len(after) <= 40 else name
    if suspects := cause.suspects:
        return f"{name} {after}, or a release back to {suspects[0]},"
    old, new = parse_version(str(change.before)), parse_version(after)
    if old and new and old.public != new.public and old > new:
        return f"going back to {name} {after}"
    return f"{'adding ' * (change.before is None)}{name} {after}"
