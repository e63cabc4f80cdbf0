"""The two sides of a boundary that the files explain are run at once, where that is safe."""

import json
import os
import socket
import subprocess
import sys
from itertools import pairwise

import pytest
from support.project import culprits

from envdoc.trial import headroom
from envdoc.trial.outcome import Outcome

# The machine may be busy with other tests, so it is made to look idle.
IDLE = """\
import sys, envdoc.trial.headroom as headroom
headroom.has_room_for_two = lambda like: True
from envdoc.__main__ import main
main()
"""
TIMED = """\
import time
print("from", time.time())
time.sleep(0.5)
print("to", time.time())
import demo
demo.train()
"""


def overlap(answer):
    spans = []
    for trial in answer["trials"]:
        with open(trial["log"]) as log:
            spans.append([float(x.split()[1]) for x in log if x.startswith(("from ", "to "))])
    spans.sort()
    return any(later[0] < earlier[1] for earlier, later in pairwise(spans))


@pytest.fixture
def bisect(demo, project):
    demo("...xxx")

    def run(*words, env=None):
        command = [sys.executable, "-c", IDLE, "bisect", "demo", "1.0..1.5", "--format=json"]
        variables = os.environ | project.env | (env or {})
        printed = subprocess.check_output([*command, *words], cwd=project.folder, env=variables)
        return json.loads(printed)

    return run


def test_both_sides_go_at_once(bisect, project):
    project.write("repro.py", TIMED)
    answer = bisect()
    assert culprits(answer) == ["demo 1.2 -> 1.3"]
    assert len(answer["trials"]) == 3
    assert overlap(answer)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "variables"),
    [
        (["--jobs=1"], {}),
        (["--in-place"], {}),
        (["--timeout=1m"], {}),
        (["--allow=hub"], {}),
        ([], {"CUDA_VISIBLE_DEVICES": "0"}),
    ],
)
def test_one_at_a_time_where_runs_could_meet(bisect, project, words, variables):
    project.write("repro.py", TIMED)
    assert not overlap(bisect(*words, env=variables))


def test_a_run_that_loses_a_port_to_the_other_is_made_again_alone(bisect, project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    listen = f"import socket\nheld = socket.create_server(('127.0.0.1', {port}))\n"
    project.write("repro.py", listen + TIMED)
    answer = bisect()
    assert culprits(answer) == ["demo 1.2 -> 1.3"]
    assert sorted(trial["verdict"] for trial in answer["trials"]) == ["fail", "fail", "pass"]


@pytest.mark.parametrize(
    ("busy", "cores", "memory", "expected"),
    [(0, 1, 1, True), (50, 1, 1, False), (0, 2, 1, False), (0, 1, 1 << 50, False)],
)
def test_room_needs_idle_cores_and_free_memory(monkeypatch, busy, cores, memory, expected):
    monkeypatch.setattr(headroom.psutil, "cpu_percent", lambda *_, **__: [busy, busy, 0, 0])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(headroom, "collect_cgroup", lambda _: None)
    like = Outcome(verdict="fail", cores=cores, largest_process=memory)
    assert headroom.has_room_for_two(like) is expected


def test_no_room_is_claimed_where_the_cores_are_not_known(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert not headroom.has_room_for_two(Outcome(verdict="fail"))
