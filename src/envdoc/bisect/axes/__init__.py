"""What a search varies. A new axis is a file here and a line in `axis_for`."""

from envdoc.bisect.axes.interface import Axis, Candidate, Pair, Start

__all__ = ["Axis", "Candidate", "Pair", "Start", "axis_for"]


def axis_for(start: Start) -> Axis:
    """Each is imported only when it is asked for, since start-up time counts."""
    from envdoc.bisect.axes import conda

    request = start.request
    if request.is_of_images or any(source.image for source in start.sources or ()):
        from envdoc.bisect.axes import images

        return images.axis(start)
    if of_conda := conda.first_axis(start):
        return of_conda
    if request.name == "python":
        from envdoc.bisect.axes.pythons import axis
    elif request.is_of_commits:
        from envdoc.bisect.axes.commits import axis
    elif request.name:
        from envdoc.bisect.axes.releases import axis
    elif request.dates:
        from envdoc.bisect.axes.dates import axis
    elif request.good:
        from envdoc.bisect.axes.environments import axis
    elif request.good_config:
        from envdoc.bisect.axes.configs import axis
    else:
        from envdoc.bisect.axes.now import axis
    return axis(start)
