"""Identities of failures that real interpreters print."""

import glob
import os
import subprocess
import sys
import textwrap

import pytest

from envdoc.failure.identify import identify
from envdoc.failure.sameness import is_same


@pytest.fixture
def fail(tmp_path):
    def run(source, *arguments, python=sys.executable, name="repro.py", **options):
        (tmp_path / name).write_text(textwrap.dedent(source))
        done = subprocess.run(
            [python, *arguments, name],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            encoding="utf-8",
        )
        assert done.returncode, done.stdout
        return identify(done.stdout, done.returncode, script=source, **options)

    return run


HANDLED = """
    import sys, traceback
    def probe():
        try:
            import optional_thing
        except ImportError:
            traceback.print_exc()
    probe()
    print("going on without it", file=sys.stderr)
"""
WORKER = """
    import concurrent.futures, multiprocessing
    def work():
        return {}["label"]
    if __name__ == "__main__":
"""
PROGRAMS = {
    "from os import Markup": (("ImportError", "<module>", "Markup"), "certain"),
    "import os.nothing": (("ModuleNotFoundError", "<module>", "os.nothing"), "certain"),
    "import os; os.getcwdd": (("AttributeError", "<module>", "getcwdd"), "certain"),
    "pritn(1)": (("NameError", "<module>", "pritn"), "certain"),
    "def f():\n  x += 1\nf()": (("UnboundLocalError", "f", "x"), "certain"),
    "def f(proxy=1): pass\nf(proxies=1)": (("TypeError", "<module>", "proxies"), "certain"),
    "sorted([], cmp=1)": (("TypeError", "<module>", "cmp"), "certain"),
    "def f(a, b): pass\nf()": (("TypeError", "<module>", "a", "b"), "certain"),
    "def f(): pass\nf(1)": (("TypeError", "<module>"), "certain"),
    "x = (": (("SyntaxError", "<module>"), "certain"),
    "1 + ''": (("TypeError", "<module>"), "usual"),
    "def f():\n  return [1 / x for x in [0]]\nf()": (("ZeroDivisionError", "f"), "usual"),
    "import json; json.loads('[')": (("JSONDecodeError", "raw_decode"), "usual"),
    "class Stop(Exception): pass\nraise Stop": (("Stop", "<module>", "line 2"), "usual"),
    "raise ValueError('a\\nTypeError: b\\n\\nc')": (("ValueError", "<module>", "line 1"), "usual"),
    "def f(): f()\nf()": (("RecursionError", "f"), "usual"),
    "try:\n  import gone\nexcept ImportError as e:\n  raise RuntimeError('Failed') from e": (
        ("ModuleNotFoundError", "<module>", "gone"),
        "certain",
    ),
    "try:\n  import gone\nexcept ImportError:\n  [][0]": (("IndexError", "<module>"), "usual"),
    "class A:\n  def __del__(self): self.x\na = A()\n1 / 0": (
        ("ZeroDivisionError", "<module>"),
        "usual",
    ),
    "import atexit\natexit.register(lambda: {}[1])\n1 / 0": (
        ("ZeroDivisionError", "<module>"),
        "usual",
    ),
    HANDLED + "    1 / 0": (("ZeroDivisionError", "<module>"), "usual"),
    HANDLED + "    sys.exit(3)": (("exit 3", "", "line 10"), "chancy"),
    HANDLED + "    sys.exit('the loss is too high')": (
        ("exit 1", "", "line 10"),
        "chancy",
    ),
    HANDLED + "    sys.exit(1)": (("exit 1", "", "line 10"), "chancy"),
    HANDLED + "    import os; os.kill(os.getpid(), 9)": (("SIGKILL", ""), "chancy"),
    "import sys, traceback\ndef f():\n  try: 1 / 0\n  except Exception:\n"
    "    traceback.print_exc(); sys.exit(2)\nf()": (("ZeroDivisionError", "f"), "usual"),
    WORKER + "        concurrent.futures.ProcessPoolExecutor(1).submit(work).result()": (
        ("KeyError", "work", "label"),
        "usual",
    ),
    WORKER + "        multiprocessing.Pool(1).apply(work)": (
        ("KeyError", "work", "label"),
        "usual",
    ),
    "import subprocess, sys\nsubprocess.check_call([sys.executable, '-c', 'import gone'])": (
        ("ModuleNotFoundError", "<module>", "gone"),
        "certain",
    ),
    "import subprocess\nsubprocess.check_call(['sh', '-c', 'kill -9 $$'])": (
        ("SIGKILL", ""),
        "chancy",
    ),
    "import ctypes, faulthandler\nfaulthandler.enable()\nctypes.string_at(0)": (
        ("SIGSEGV", "string_at"),
        "chancy",
    ),
    "raise RuntimeError('CUDA error: an illegal memory access was encountered')": (
        ("RuntimeError", "<module>", "line 1"),
        "chancy",
    ),
}


@pytest.mark.parametrize("source", PROGRAMS, ids=range(len(PROGRAMS)))
def test_identity_and_steadiness(fail, source):
    failure = fail(source)
    assert (failure.identity, failure.steadiness) == PROGRAMS[source]


@pytest.mark.slow
@pytest.mark.parametrize("source", PROGRAMS, ids=range(len(PROGRAMS)))
def test_identity_is_the_same_on_every_python(fail, require, source):
    pythons = glob.glob(os.path.expanduser("~/.pyenv/versions/3.*/bin/python"))
    require(pythons, "needs pyenv's interpreters")
    assert {fail(source, python=python).identity for python in pythons} == {PROGRAMS[source][0]}


def test_two_checks_in_one_script_are_different_failures(fail):
    script = "import sys\nassert sys.flags.quiet, 'one'\nassert False, 'two'"
    assert not is_same(fail(script), fail(script, "-q"))


def test_a_librarys_wording_and_lines_do_not_count(fail, tmp_path):
    def with_library(source):
        (tmp_path / "library.py").write_text(source)
        return fail("import library\nlibrary.check()", "-B", stable=lambda path: "repro" in path)

    old = with_library("def check():\n    raise ValueError('no template')")
    new = with_library("\n\ndef check():\n    raise ValueError('Cannot use chat templates')")
    assert is_same(old, new)


def test_an_attribute_hook_does_not_count(fail):
    hooked = "class A:\n  def __getattr__(s, n): return object.__getattribute__(s, n)\nA().append"
    assert is_same(fail(hooked), fail("object().append"))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came in 3.11")
def test_an_exception_group_is_its_first_member(fail):
    failure = fail("""
        def caught(function):
            try:
                function()
            except Exception as error:
                return error
        def load():
            {}["weights"]
        inner = ExceptionGroup("inner", [caught(load), ValueError(2)])
        raise ExceptionGroup("outer", [inner, caught(lambda: 1 / 0)])
    """)
    assert failure.identity == ("KeyError", "load", "weights")


TESTS = """
    import unittest
    def helper():
        def unused(): pass
        try:
            {}["key"]
        except KeyError:
            import os; os.missing
    class Case(unittest.TestCase):
        def test_a(self):
            print("ValueError: only printed")
            helper()
        def test_b(self):
            1 / 0
"""


@pytest.mark.parametrize(
    "runner",
    ["unittest", "pytest", "pytest --tb=short", "pytest --tb=native", "pytest --color=yes -l"],
)
def test_a_test_run_fails_as_its_first_failed_test(fail, runner):
    failure = fail(TESTS, "-m", *runner.split(), name="test_it.py")
    assert failure.identity == ("AttributeError", "helper", "missing")


@pytest.mark.parametrize(
    ("source", "identity"),
    [
        ("def test_it():\n    assert 1 == 2", ("AssertionError", "test_it", "line 2")),
        ("import gone", ("ModuleNotFoundError", "<module>", "gone")),
    ],
)
def test_pytest_assertions_and_collection_errors(fail, source, identity):
    assert fail(source, "-m", "pytest", name="test_it.py").identity == identity


@pytest.mark.parametrize("style", ["line", "no"])
def test_pytest_without_tracebacks_still_fails_as_its_first_failed_test(fail, style):
    source = "def test_a():\n    {}['one']\ndef test_b():\n    {}['two']"
    failure = fail(source, "-m", "pytest", f"--tb={style}", name="test_it.py")
    assert failure.identity == ("KeyError", "test_a", "one")


@pytest.mark.parametrize("options", ["", "show_locals=True", "width=50"])
def test_a_rich_traceback_is_the_same_failure(fail, options):
    script = "def load_the_weights():\n    size = 3\n    {}['weights']\nload_the_weights()"
    drawn = fail(f"import rich.traceback; rich.traceback.install({options})\n{script}")
    assert drawn.identity == fail(script).identity == ("KeyError", "load_the_weights", "weights")


@pytest.mark.parametrize("padding", range(0, 42, 3))
def test_a_message_that_rich_wrapped_is_whole(fail, padding):
    name = "f" * (30 + padding)
    script = f"def {name}(a): pass\n{name}(1, 2)"
    drawn = fail(f"import rich.traceback; rich.traceback.install()\n{script}")
    assert drawn.summary == f"TypeError: {name}() takes 1 positional argument but 2 were given"


def test_rich_keeps_a_messages_own_lines_and_cuts_long_words(fail):
    first = "no file " + "/data" * 30
    drawn = fail(f"import rich.traceback as t; t.install()\nraise OSError('{first} \\nsecond')")
    assert drawn.message == f"{first}\nsecond"


@pytest.mark.parametrize("ending", ["sys.exit(3)", "sys.exit(1)", "sys.exit('wrong result')"])
@pytest.mark.parametrize(
    "noise",
    [
        "try:\n  1 / 0\nexcept Exception:\n  traceback.print_exc()",
        "def probe():\n  try:\n    import gone\n  except Exception:\n    traceback.print_exc()\n"
        "probe()",
        "class A:\n  def __del__(self): 1 / 0\na = A()",
        "import warnings; warnings.warn('this is deprecated')",
    ],
)
def test_a_releases_harmless_noise_does_not_change_an_exit(fail, tmp_path, noise, ending):
    (tmp_path / "site-packages").mkdir()

    def with_library(source):
        (tmp_path / "site-packages/library.py").write_text(f"import traceback\n{source}")
        return fail(f"import sys; sys.path += ['./site-packages']; import library; {ending}", "-B")

    noisy = with_library(noise)
    assert noisy.kind == "exit"
    assert is_same(noisy, with_library(""))


def test_exits_differ_by_their_line_and_not_by_what_was_printed():
    script = 'sys.exit(f"loss {x} is too high")\nraise SystemExit("bad %s" % y)\nsys.exit(1)'

    def identity(output):
        return identify(output, 1, script=script).identity

    assert identity("loss 0.93 is too high") == identity("loss nan is too high")
    assert identity("a cat") == identity("the dog") == identity("")
    assert len({identity("loss 1 is too high"), identity("bad tokens"), identity("")}) == 3


def test_tests_run_in_no_fixed_order_fail_alike():
    def report(*names):
        sections = (
            f"____ {name} ____\n[gw0] linux\nt.py:2: in {name}\nE   KeyError: 'x'\n"
            for name in names
        )
        return identify("==== FAILURES ====\n" + "".join(sections), 1).identity

    assert report("test_b", "test_a") == report("test_a", "test_b") == ("KeyError", "test_a", "x")


def test_ipython():
    output = """\
---------------------------------------------------------------------------
TypeError                                 Traceback (most recent call last)
Cell In[2], line 2
      1 import openai
----> 2 openai.OpenAI()

File ~/venv/lib/python3.11/site-packages/openai/_client.py:123, in OpenAI.__init__(self, key)
    122 def __init__(self, key):
--> 123     super().__init__(proxies=None)

TypeError: Client.__init__() got an unexpected keyword argument 'proxies'
"""
    assert identify(output, 1).identity == ("TypeError", "__init__", "proxies")


@pytest.mark.parametrize(
    ("returncode", "type"),
    [(-11, "SIGSEGV"), (139, "SIGSEGV"), (137, "SIGKILL"), (3221225477, "SIGSEGV"), (3, "exit 3")],
)
def test_exit_codes(returncode, type):
    assert identify("step 1\n", returncode).type == type


def test_uncaught_cpp_exceptions_differ_by_type():
    text = "terminate called after throwing an instance of '{}'\n  what():  no\n"
    failure = identify(text.format("std::bad_alloc"), -6)
    assert failure.summary == "SIGABRT: std::bad_alloc: no"
    assert not is_same(failure, identify(text.format("std::out_of_range"), -6))


@pytest.mark.parametrize(
    ("following", "message"),
    [("'evaluation_strategy'", " 'evaluation_strategy'"), ("wandb: Waiting for W&B", "")],
)
def test_a_wrapped_message_whose_paste_lost_its_spaces(following, message):
    error = "TypeError: TrainingArguments.__init__() got an unexpected keyword argument"
    title = " Traceback (most recent call last) ".center(76, "─")
    log = f"╭{title}╮\n│ {'/job/a.py:3 in <module>':74} │\n╰{'─' * 76}╯\n{error}\n{following}\n"
    assert identify(log, 1).summary == error + message


@pytest.mark.parametrize("library", ["/usr/lib64/python3.9", "/opt/py/lib/python3.13t"])
def test_the_standard_library_is_not_taken_for_the_script(library):
    log = (
        "Traceback (most recent call last):\n"
        f'  File "{library}/runpy.py", line 197, in _run_module_as_main\n    return _run_code(\n'
        '  File "/job/train.py", line 7, in <module>\n    assert loss < 2\nAssertionError\n'
    )
    assert identify(log, 1).check == 7
