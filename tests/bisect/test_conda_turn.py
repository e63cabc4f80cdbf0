from support.fake_runner import CRASH, PASS, FakeRunner

from envdoc.bisect import conda_turn, tester
from envdoc.bisect.axes import Pair, Start, axis_for
from envdoc.bisect.bisection import Bisection
from envdoc.bisect.conclusion import Conclusion
from envdoc.bisect.criteria import Question, SameFailure
from envdoc.bisect.pipeline import search
from envdoc.bisect.progress import Reporter
from envdoc.bisect.request import Request
from envdoc.bisect.result import NoCulprit
from envdoc.errors import EnvdocError
from envdoc.trial.setup import Setup


def test_the_first_answer_keeps_its_notes_if_condas_search_breaks_off(monkeypatch):
    runner, axis = FakeRunner(lambda _: PASS), Pair.of(Setup(), Setup())
    bisection = Bisection(tester.Tester(runner), axis, Question(SameFailure()))
    first, history = Conclusion([bisection], NoCulprit("no-change", "")), bisection.tester.history
    history.add_note("Of wheels.")

    def conclude(_):
        history.add_note("Of conda.")
        raise EnvdocError("the channel is down")

    monkeypatch.setattr(conda_turn.conda, "axis", lambda *_: axis)
    start = Start(Request(), Setup(), runner, Reporter())
    assert conda_turn.reconsidered(first, start, conclude) is first
    assert history.notes == ["Of wheels.", "conda's builds were not varied: the channel is down."]


def test_no_prefix_is_fetched_once_the_budget_has_run_out(monkeypatch):
    asked = []
    monkeypatch.setattr(conda_turn.conda, "axis", lambda *given: asked.append(given))
    runner = FakeRunner(lambda has: PASS if has["demo"] == "0" else CRASH, {"demo": "012"})
    request = Request(package="demo", span="0..2")
    start = Start(request, Setup(), runner, Reporter())
    result = search(tester.Tester(runner, budget=1e-9), axis_for(start), request, start)
    assert ("budget" in result.summary, asked) == (True, [])
