"""The tags of an image, or an image as the good or the bad side."""

import dataclasses
import functools
from collections.abc import Sequence

from msgspec.structs import replace

from envdoc.bisect.axes import environments
from envdoc.bisect.axes.interface import Axis, Candidate, Pair, Start
from envdoc.bisect.differences import Item
from envdoc.errors import EnvdocError
from envdoc.fingerprint.diff import differences
from envdoc.fingerprint.source import Source
from envdoc.fingerprint.variables import is_setting
from envdoc.trial.images.registry import Registry
from envdoc.trial.images.tags import TagRange, natural_order
from envdoc.trial.outcome import Untestable
from envdoc.trial.runtimes.container import hugging_face_folders, mirrored_variables
from envdoc.trial.setup import Setup
from envdoc.units import some


def axis(start: Start) -> Axis:
    if start.base.image:
        raise EnvdocError("the images are named already, so leave out `--image` and `--docker`")
    if start.sources and start.request.good:
        return _pair(start, *start.sources)
    span = TagRange.parse(start.request.span or "")
    engine = start.runner.engine(f"{span.repository}:{span.ends[-1]}")
    here = set(engine.tags(span.repository))
    listed = _listed(span, here, start)
    tags = span.series([*here, *listed])
    if len(tags) < 2:
        raise EnvdocError(f"{span.repository} has no other tag like `{tags[0]}` in that range")

    def setup(tag: str) -> Setup:
        image = f"{span.repository}:{tag}"
        if tag not in here:
            start.reporter.say(f"Pulling {image}.")
        if tag in span.ends:
            engine.variables(image)  # an end that cannot be pulled is an error, as this raises
        try:
            return start.runner.on_image(start.base, image)
        except Untestable as error:
            if tag in span.ends:
                raise EnvdocError(str(error)) from None
            if not engine.has(image):
                # If the registry has gone, this raises: the fault is then not the tag's.
                Registry(span.repository, start.runner.index).tags()
            raise

    return Axis(
        name="image",
        candidates=[
            Candidate(tag, functools.partial(setup, tag), is_costly=tag not in here) for tag in tags
        ],
        varies=Item("image", span.repository),
        open_left=not span.left,
    )


def _listed(span: TagRange, here: set[str], start: Start) -> Sequence[str]:
    """The registry's tags, if these images come from it. Raises if an end is nowhere."""
    absent = [end for end in span.ends if end not in here]

    def only_here(why: str) -> list[str]:
        if absent:
            raise EnvdocError(f"there is no image `{span.repository}:{absent[0]}` here, and {why}")
        start.reporter.say(f"Only the images that are here are searched: {why}.")
        return []

    if start.runner.index.offline:
        return only_here("`--offline` asks no registry")
    # Such a name is most often a local build's, and a public namesake would be a stranger's.
    if not absent and "/" not in span.repository:
        return only_here(f"`{span.repository}` names no registry or owner")
    try:
        listed = Registry(span.repository, start.runner.index).tags()
    except EnvdocError as error:
        if absent:
            raise
        return only_here(str(error))
    for end in absent:
        if end not in listed:
            alike = {*span._replace(left=end, right=None).series(listed)[1:3]}
            alike |= {*span._replace(left=None, right=end).series(listed)[-3:-1]}
            near = sorted(alike or listed, key=natural_order)[-6:]
            hint = f"it has {some(near, 6)}" if near else None
            raise EnvdocError(f"{span.repository} has no tag `{end}`", hint=hint)
    if not set(span.ends).intersection(listed):
        return only_here("the registry has neither end")
    return listed


def _pair(start: Start, good: Source, bad: Source) -> Axis:
    if not all(side.image or side.live for side in (good, bad)):
        return _on_top(start, good, bad)
    setups = [_as_it_is(start, side, good.live or bad.live) for side in (good, bad)]
    return dataclasses.replace(Pair.of(setups[0], setups[1]), varies=Item("image", "image"))


def _as_it_is(start: Start, side: Source, is_beside_shell: bool) -> Setup:
    if not side.image:
        python = side.fingerprint.python.executable
        is_users = python == start.runner.user.python.executable
        return start.base if is_users else replace(start.base, python=python)
    # A container gets the shell's settings, which here are the other side's and may be the cause.
    names = mirrored_variables().keys() - hugging_face_folders().keys() if is_beside_shell else ()
    own = {name: side.fingerprint.variables.get(name) for name in names if is_setting(name)}
    return replace(start.base, image=side.image, variables=own | start.base.variables)


def _on_top(start: Start, *sides: Source) -> Axis:
    """The other side is only described, so its packages and variables are put into the image."""
    place = 0 if sides[0].image else 1
    image, text = sides[place].fingerprint, sides[1 - place].fingerprint
    # What the text is silent on stays as the image has it, and so does the image's one Python.
    told = {name: value for name, value in image.variables.items() if name in text.variables}
    if text.variables_complete:
        told |= {name: value for name, value in image.variables.items() if is_setting(name)}
    shared = {name for name, _ in text.variables.items() & image.variables.items()}
    own, other = (
        {n: x for n, x in each.items() if n not in shared} for each in (told, text.variables)
    )
    good, bad = (
        replace(
            side,
            fingerprint=replace(
                side.fingerprint,
                python=replace(side.fingerprint.python, version=None),
                variables=own if side.image else other,
            ),
        )
        for side in sides
    )
    base = replace(start.base, image=sides[place].image)
    pair = environments.axis(start._replace(base=base, sources=(good, bad)))
    pythons = (d for d in differences(*(side.fingerprint for side in sides)) if d.kind == "python")
    return dataclasses.replace(
        pair.rebuilt_from(*(base if side.image else None for side in sides)),
        not_varied={**pair.not_varied, **{d.name: f"{d.before} -> {d.after}" for d in pythons}},
    )
