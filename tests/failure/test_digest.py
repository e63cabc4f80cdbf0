import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envdoc.errors import EnvdocError
from envdoc.failure.condense import BLOCK, condense_blocks, without_floods
from envdoc.failure.digest import clip, digest_file, digest_text
from envdoc.failure.identify import identify

STEP = "step 1200 | loss 2.184 | 41.2k tok/s\n"
CRASH = (
    "[rank3]: Traceback (most recent call last):\n"
    + '[rank3]:   File "/job/train.py", line 9, in <module>\n[rank3]:     main()\n' * 40
    + '[rank3]:   File "/job/model.py", line 5, in forward\n[rank3]:     x = table[key]\n'
    + "[rank3]: KeyError: 'labels'\n"
)


@pytest.mark.parametrize("shift", range(-3200, 400, 300))
def test_a_traceback_in_the_middle_is_kept_whole_wherever_blocks_end(shift):
    block = BLOCK // len(STEP)
    before = STEP * (3 * block + shift // len(STEP))

    digest = digest_text(before + CRASH + STEP * (6 * block))

    assert digest.failure.identity == ("KeyError", "forward", "labels")
    assert len(digest.failure.frames) == 41
    assert "KeyError: 'labels'" in digest.excerpt


def test_a_flood_of_distinct_trouble_neither_grows_the_digest_nor_hides_the_error():
    rng = random.Random(0)
    lines = (f"WARN the error in {rng.randbytes(20).hex()} failed\n" for _ in range(60_000))
    flood = "".join(lines)

    digest = digest_text(flood + CRASH + flood)

    assert digest.failure.type == "KeyError"
    assert len(digest.text) < 3 << 20


def test_a_warning_on_every_step_does_not_hide_a_new_one():
    flood = "".join(f"[{step}] NCCL WARN will retry\n{STEP}" for step in range(30_000))

    text = digest_text(f"{flood}[7] NCCL WARN socket closed\n{flood}").text

    assert "socket closed" in text
    assert len(text) < 6 * BLOCK


def test_pieces_of_any_size_give_the_same_digest():
    data = ("é █ " + STEP * 40_000 + CRASH + STEP * 40_000).encode()
    pieces = (data[start : start + 4099] for start in range(0, len(data), 4099))
    assert digest_text(condense_blocks(pieces)) == digest_text(data.decode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "log").write_text(CRASH, encoding=encoding, newline="\r\n")
    assert digest_file(tmp_path / "log") == digest_text(CRASH)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(EnvdocError, match=r"cannot read .*gone"):
        digest_file(tmp_path / "gone")


def test_a_command_that_succeeded_has_no_failure():
    assert digest_text(CRASH, returncode=0).failure is None


def test_clipping_never_leaves_part_of_a_word():
    assert clip("token hf_abcdefghijklmnop", 12) == "token [...]"


FRAGMENTS = [
    *CRASH.splitlines()[-3:],
    "Traceback (most recent call last):",
    "Original Traceback (most recent call last):",
    '  File "a.py", line 1, in f',
    "ValueError: x",
    "The above exception was the direct cause of the following exception:",
    "During handling of the above exception, another exception occurred:",
    "  + Exception Group Traceback (most recent call last):",
    "  +-+---------------- 1 ----------------",
    "╭─── Traceback (most recent call last) ───╮",
    "│ ❱ 3 x",
    "KeyError   Traceback (most recent call last)",
    "----> 2 x",
    "=== FAILURES ===",
    "=" * 70,
    "E   assert 1",
    "Exception ignored in: <x>",
    "failed (exitcode: -6) local_rank: 0",
    "terminate called after throwing an instance of 'x'",
    "Killed",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=8)), st.sampled_from([1, 2, -6, 137]))
def test_any_jumble_of_output_has_an_identity(lines, returncode):
    assert identify("\n".join(lines), returncode).identity[0]
    assert len(digest_text("\n".join(lines)).excerpt) < 60_000


def test_a_flood_is_cut_and_all_around_it_stays():
    steps = "".join(f"step {n} loss 1.7\n" for n in range(20_000))
    kept = without_floods(f"{steps}numpy==1.26.4\n{steps}")
    assert len(kept) < len(steps) / 8
    assert "1.7\nnumpy==1.26.4\nstep 0 loss" in kept
    assert kept.endswith("\n")


def test_a_long_list_of_numbered_names_is_no_flood():
    freeze = "".join(f"plugin-{n}==1.{n}\n" for n in range(5000))
    assert without_floods(freeze) == freeze
