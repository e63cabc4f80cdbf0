"""From where the ranks stand to the one at fault, with no torch."""

import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stalls import FAULTS

from envdoc.diagnose.engine import diagnose
from envdoc.diagnose.evidence import Evidence
from envdoc.failure.digest import digest_text
from envdoc.failure.model import Frame
from envdoc.render.findings import findings_text
from envdoc.stall.model import Call, Group, Process, Stall, Wait
from envdoc.stall.stragglers import Sample, shares
from envdoc.stall.verdict import verdict
from envdoc.units import rank_list

RECORDED = sorted(Path(__file__).with_name("recorded").glob("*.json"))


def at(line, function="step"):
    return (Frame("/job/train.py", line, function),)


def waiting(rank, operation="all_reduce", line=16, group="0", members=(), **more):
    wait = Wait(Call(operation, at(line)), group, **more)
    return Process(rank=rank, stack=at(line), wait=wait, groups={group: Group(list(members), 5)})


def having_called(rank, lines, **more):
    """Each letter is a line that makes a collective."""
    calls = [Call("all_reduce", at(line)) for line in range(26)]
    history = [ord(letter) - ord("a") for letter in lines]
    wait = None if more else Wait(calls[history[-1]], "0", len(history))
    groups = {"0": Group([], len(history), history)}
    return Process(rank=rank, wait=wait, calls=calls, groups=groups, **more)


def stalled(*processes, size=None, course="stalled"):
    size = size or len(processes)
    return Stall(course=course, seconds=60, world_size=size, processes=list(processes))


def judged(*processes, **more):
    found = verdict(stalled(*processes, **more))
    return found and (found.kind, found.ranks)


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_recordings_of_real_jobs(path):
    recorded = json.loads(path.read_text())
    (found,) = diagnose(Evidence(stall=msgspec.convert(recorded["stall"], Stall)))
    assert (found.id, found.ranks or []) == FAULTS[path.stem.partition("-")[0]]
    assert f"({recorded['line']})" in found.title


def test_the_headline():
    stuck = Process(rank=1, stack=at(7, "load_batch"))
    assert verdict(stalled(waiting(0), stuck, waiting(2))).headline == (
        "rank 1 is in `load_batch` (train.py:7). "
        "Ranks 0 and 2 have waited 60 s for it in all_reduce (train.py:16)."
    )


@pytest.mark.parametrize("culprit", [0, 301, 511])
def test_a_chain_through_512_ranks_fits_a_screen(culprit):
    """Eight ranks share a model. The culprit's seven wait for it, and all the rest for those."""
    processes = []
    for rank in range(512):
        if rank == culprit:
            processes.append(Process(rank=rank, stack=at(7, "load_batch")))
        elif rank // 8 == culprit // 8:
            first = rank // 8 * 8
            processes.append(waiting(rank, "all_gather", 9, "model", range(first, first + 8)))
        else:
            processes.append(
                waiting(rank, group=f"data{rank % 8}", members=range(rank % 8, 512, 8))
            )
    (found,) = diagnose(Evidence(stall=stalled(*processes)))
    assert (found.id, found.ranks) == ("stuck-in-python", [culprit])
    assert len(findings_text([found]).splitlines()) <= 24


def test_512_ranks_at_512_places_fit_a_screen():
    found = verdict(stalled(*(waiting(rank, line=rank) for rank in range(512))))
    assert (found.kind, len(found.evidence)) == ("network", 6)


def test_a_pipeline_is_followed_to_its_head():
    stages = [waiting(rank, "recv", peer=rank + 1) for rank in range(63)]
    assert judged(*stages, Process(rank=63, stack=at(7))) == ("python", [63])


@pytest.mark.parametrize(
    ("operations", "expected"),
    [(("recv", "recv"), ("reordered", [0, 1])), (("send", "recv"), ("network", []))],
)
def test_two_ranks_in_sends_and_receives(operations, expected):
    assert judged(*(waiting(r, op, peer=1 - r) for r, op in enumerate(operations))) == expected


def test_a_rank_that_is_stopped_inside_the_collective_is_not_waiting():
    stopped = msgspec.structs.replace(waiting(1), state="stopped")
    assert judged(waiting(0), stopped) == ("stopped", [1])


def test_a_rank_that_has_sent_more_is_not_taken_to_be_waiting():
    sender = Process(rank=1, stack=at(7), groups={"0": Group([], 50)})
    assert judged(waiting(0), sender) == ("python", [1])


def test_a_rank_that_no_one_waits_for_is_not_blamed():
    idle = Process(rank=2, stack=at(30))
    assert judged(waiting(0, members=[0, 1]), Process(rank=1, stack=at(7)), idle) == ("python", [1])


def test_of_two_ranks_that_disagree_neither_is_surely_wrong():
    found = verdict(stalled(waiting(0), waiting(1, "barrier")))
    assert (found.kind, found.ranks, found.sure) == ("mismatched", [0, 1], False)


@pytest.mark.parametrize(
    ("operation", "kind"), [("all_reduce", "mismatched"), ("all_to_all", "network")]
)
def test_shapes_must_agree_only_where_the_operation_needs_it(operation, kind):
    ranks = (waiting(r, operation, shape=f"float[{8 + (r == 1)}]") for r in range(3))
    assert judged(*ranks)[0] == kind


@pytest.mark.parametrize("size", [2, 3, 512])
def test_a_skip_is_found_long_before_the_hang(size):
    others = [having_called(rank, "abc" * 200) for rank in range(1, size)]
    found = verdict(stalled(having_called(0, "abcabcac" + "abc" * 197 + "z"), *others))
    # Its last call is past the loop, where the others have yet to come.
    assert (found.kind, found.ranks, found.stack) == ("skipped", [0], at(1))
    assert "first differ at collective 8" in found.evidence[-2]


@pytest.mark.parametrize(
    ("odd", "usual", "expected"),
    [
        ("ababxabab", "ababababa", ("skipped", [1])),  # one call too many
        ("abcabcacb", "abcabcabc", ("reordered", [1])),
        ("axbaxbaxb", "aybaybayb", ("network", [])),  # `if rank == 1: ... else: ...`
    ],
)
def test_orders_that_differ(odd, usual, expected):
    assert (
        judged(having_called(0, usual), having_called(1, odd), having_called(2, usual)) == expected
    )


def test_a_rank_with_lines_of_its_own_is_merely_late():
    late = having_called(1, "axbaxba", stack=at(7))
    assert judged(having_called(0, "aybaybay"), late) == ("python", [1])


def test_a_rank_that_skipped_and_left_is_blamed_for_the_others_error():
    left, failed = (
        having_called(1, "ababaab", state="exited"),
        having_called(0, "abababab", state="dead"),
    )
    assert judged(failed, left, course="none") == ("skipped", [1])
    crashed = having_called(1, "ababaab", state="dead")
    assert judged(failed, crashed, course="none") is None


def test_unseen_ranks_are_not_blamed():
    assert judged(waiting(0), waiting(1), size=3) == ("elsewhere", [])
    assert judged(waiting(0, "rendezvous"), size=16) == ("rendezvous", [])


def test_the_error_of_a_rank_that_died_comes_before_the_wait_for_it():
    log = digest_text("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
    findings = diagnose(Evidence(log=log, stall=stalled(waiting(0), Process(rank=1, state="dead"))))
    assert [each.id for each in findings] == ["gpu-oom", "rank-gone"]


@pytest.mark.parametrize(
    ("course", "error", "first"),
    [
        ("interrupted", "RuntimeError: Timed out waiting 600000ms for recv operation", True),
        ("interrupted", "TimeoutError: The read operation timed out", False),
        ("stalled", "RuntimeError: Timed out waiting 600000ms for recv operation", True),
        ("stalled", "KeyboardInterrupt", True),
        ("stalled", "KeyError: 'labels'", False),
    ],
)
def test_a_wait_is_the_cause_only_if_the_job_ended_for_it(course, error, first):
    trace = 'Traceback (most recent call last):\n  File "train.py", line 3, in step\n    go()\n'
    stall = stalled(waiting(0), Process(rank=1, stack=at(7)), course=course)
    findings = diagnose(Evidence(log=digest_text(trace + error), stall=stall))
    errors = [each.id for each in findings if each.severity == "error"]
    assert ("stuck-in-python" in errors) is first
    assert first or "no-known-cause" in [each.id for each in findings] or errors


def test_an_error_inside_the_collective_that_all_are_in_is_the_networks():
    frame = (
        '  File "/env/site-packages/torch/distributed/distributed_c10d.py", line 3, in all_reduce'
    )
    log = digest_text(f"Traceback (most recent call last):\n{frame}\nRuntimeError: Read error")
    first = diagnose(Evidence(log=log, stall=stalled(waiting(0), waiting(1))))[0]
    assert (first.id, first.severity) == ("stuck-in-collective", "error")


def timed(rank, steps):
    """A step is its samples: `w` waiting, `l` loading and `f` computing."""
    samples = [
        Sample(number, letter == "w", at(ord(letter)))
        for number, step in enumerate(steps)
        for letter in step
    ]
    return Process(rank=rank, time=shares(samples))


def test_a_straggler_is_late_in_every_step_and_not_just_once():
    assert judged(timed(0, ["fwww"] * 30), timed(1, ["flll"] * 30), course="none") == (
        "straggler",
        [1],
    )
    once = [timed(rank, ["ffw"] * 30 + [letter * 200]) for rank, letter in enumerate("wl")]
    assert judged(*once, course="none") is None


def test_rank_lists():
    assert rank_list([*range(7), *range(8, 512)]) == "ranks 0-6 and 8-511"
    assert rank_list(range(0, 512, 8)) == "64 ranks (0, 8, 16, 24, 32, 40, ...)"


small = st.integers(-1, 4)
calls = st.builds(Call, st.sampled_from(["all_reduce", "recv", "send", "rendezvous"]))
names = st.sampled_from(["0", "1"])
groups = st.builds(Group, st.lists(small, max_size=3), small, st.lists(small, max_size=5))
processes = st.builds(
    Process,
    rank=st.none() | small,
    state=st.sampled_from(["still", "unknown", "exited", "gil"]),
    wait=st.none()
    | st.builds(Wait, calls, st.none() | names, st.none() | small, peer=st.none() | small),
    groups=st.dictionaries(names, groups),
    calls=st.lists(calls, max_size=4),
)


@given(st.lists(processes, max_size=4), small, st.sampled_from(["stalled", "none"]))
def test_a_report_that_makes_no_sense_gets_no_traceback(processes, size, course):
    found = verdict(Stall(course=course, world_size=size, processes=processes))
    assert found is None or found.headline
