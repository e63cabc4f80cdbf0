from envdoc.search.fragile import minimal_cure
from envdoc.search.verdict import Verdict


def cure(needed, toxic, weights, *, shown=False):
    tried = set()

    def test(items):
        tried.add(items)
        return Verdict.SKIP if items & toxic else Verdict.PASS if needed <= items else Verdict.FAIL

    found = minimal_cure(
        dict(enumerate(weights)), test, lambda items: items & toxic if shown else ()
    )
    return found and found.items, len(tried)


def test_halves_where_all_can_be_mixed():
    assert cure({13}, set(), [1] * 32) == ({13}, 6)


def test_finds_a_likely_item_among_many_that_break_any_mix():
    found, runs = cure({7}, set(range(0, 300, 2)), [100 if n == 7 else 1 for n in range(300)])
    assert (found, runs <= 4) == ({7}, True)


def test_an_item_that_is_seen_to_spoil_a_mix_is_left_out():
    (found, runs), (_, blind) = (cure({15}, {0}, [1] * 16, shown=s) for s in (True, False))
    assert (found, runs <= blind) == ({15}, True)
    assert cure({1}, {0}, [1, 1], shown=True) == ({1}, 2)  # the spoiler is not tried alone


def test_two_runs_clear_them_all():
    assert cure({99}, set(), [1] * 32) == (None, 2)


def test_a_cure_whose_parts_lie_either_side_of_a_spoiler():
    assert cure({0, 7}, {3}, [1] * 8)[0] == {0, 7}


def test_a_likely_item_that_was_taken_for_a_spoiler_does_not_wait_for_all_the_rest():
    tried = []

    def test(items):
        tried.append(items)
        return Verdict.PASS if items == {0} else Verdict.SKIP

    found = minimal_cure({n: 1 if n else 9 for n in range(16)}, test, lambda items: items & {0})
    assert (found.items, len(tried)) == ({0}, 2)
