"""Whether this machine has the cores and the memory for two runs at once."""

import math
import os

import psutil

from envdoc.fingerprint.collectors.cgroup import collect_cgroup
from envdoc.fingerprint.collectors.tree import Tree
from envdoc.trial.outcome import Outcome

_GLANCE_SECONDS = 0.04  # the kernel counts a core's time in hundredths
_MEMORY_MARGIN = 2


def has_room_for_two(like: Outcome) -> bool:
    """Of runs that take what this one took."""
    if not hasattr(os, "sched_getaffinity"):  # macOS, where containers run in a machine apart
        return False
    cores, group = max(like.cores, 1), collect_cgroup(Tree())
    busy = psutil.cpu_percent(_GLANCE_SECONDS, percpu=True)
    idle = sum(1 - busy[core] / 100 for core in os.sched_getaffinity(0) if core < len(busy))
    free = psutil.virtual_memory().available
    if group and group.memory_limit:
        free = min(free, group.memory_limit - (group.memory_used or 0))
    # The kernel knows only the largest process, so each busy core is taken to have one such.
    memory = like.largest_process * math.ceil(cores)
    has_cores = min(idle, (group and group.cpus) or math.inf) > 2 * cores - 0.75
    return has_cores and free > 2 * memory * _MEMORY_MARGIN
