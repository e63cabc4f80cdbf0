"""Changed definitions are found, and put back so that they run."""

import subprocess
import sys
import textwrap

import pytest

from envdoc.explain.definitions import changed_definitions, first_line
from envdoc.explain.graft import graft
from envdoc.explain.release import ReleaseCode
from envdoc.explain.suspects import definition_clue, file_clue


class Files(dict):
    paths, read = dict.keys, dict.get


def release(main, **others):
    texts = {"__init__": main, **others}
    return ReleaseCode(Files({f"demo/{n}.py": textwrap.dedent(t) for n, t in texts.items()}))


def changes(old, new, idle=()):
    """As if all of the new release's main file had run, but for the `idle`."""
    module = new.file("demo/__init__.py")
    ran = {name: each for name, each in module.definitions.items() if name not in idle}
    calls = [(module.path, first_line(s), name.rpartition(".")[2]) for name, s in ran.items()]
    return changed_definitions(new, old, calls)


def test_only_behaviour_that_ran_is_a_change():
    old = release("""
        USED, UNUSED = 1, 1
        LIMIT = 1
        IDLE = 1
        def same(a, b='x'):
            return (a,
                    LIMIT)
        def idle(): return IDLE
        def both(a=1): return 1
        class Model:
            size = 1
            def default(self, *, a=1): return self.size
    """)
    new = release("""
        USED, UNUSED = 1, 1
        LIMIT: int = 2
        IDLE = 2
        def same(a: int, b: str = "x") -> tuple:
            "Now with words."
            return a, LIMIT  # and a comment
        def idle(): return -IDLE
        def both(a=2): return 2
        class Model:
            size = 2
            def default(self, *, a=2): return self.size
    """)
    assert [(each.name, each.kind) for each in changes(old, new, idle=["idle"])] == [
        ("LIMIT", "value"),
        ("Model.size", "value"),
        ("both", "defaults"),
        ("both", "function"),
        ("Model.default", "defaults"),
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(
            release(
                "import math\nHALF = 0.5\ndef up(): return math.ceil(HALF)\ndef f(): return up()"
            ),
            release("def f(): return 2"),
            id="helpers of helpers",
        ),
        pytest.param(
            release("from .util import one\ndef f(): return one()", util="def one(): return 1"),
            release("def f(): return 2", util=""),
            id="a helper that another file has lost",
        ),
        pytest.param(
            release("from .util import one\ndef f(): return one()", util="def one(): return 1"),
            release("def f(): return 2"),
            id="a file that is gone",
        ),
        pytest.param(
            release(
                "class A:\n\tdef one(self): return 1\n"
                "\t@property\n\tdef x(self): return self.one()\ndef f(): return A().x"
            ),
            release("class A:\n\t@property\n\tdef x(self): return 2\ndef f(): return A().x"),
            id="a method that is gone",
        ),
        pytest.param(
            release("from __future__ import annotations\ndef f(a: Unknown = 1): return a"),
            release("def f(): return 2"),
            id="annotations that were never evaluated",
        ),
        pytest.param(
            release(
                "if 0:\n    from nowhere import V\n    N = V\nelse:\n    N = 1\ndef f(): return N"
            ),
            release("def f(): return 2"),
            id="a helper under a condition",
        ),
        pytest.param(
            release("ONE = 1\ndef g(a=ONE): return a\nN = ONE\ndef f(): return g() * N"),
            release("def g(a=2): return a\nN = 2\ndef f(): return g() * N"),
            id="a helper that two need",
        ),
        pytest.param(
            release("def f(): return One.n\nclass Base: n = 1\nclass One(Base): pass"),
            release("def f(): return 2\nclass Base: n = 1"),
            id="a helper that is built on something further down",
        ),
        pytest.param(
            release("from . import util\ndef f(): return util.ONE", util="ONE = 1"),
            release("def f(): return 2"),
            id="a module that is gone",
        ),
        pytest.param(
            release("from . import util\ndef f(): return util.ONE", util="ONE = 1"),
            release("from . import util\ndef f(): return 2", util=""),
            id="an attribute that a module has lost",
        ),
        pytest.param(
            release("if 'é': N = 1; M = 0\ndef f(): return N + M"),
            release("if 'é': N = 2; M = 0\ndef f(): return N + M"),
            id="a line that is shared",
        ),
    ],
)
def test_an_old_definition_brings_what_it_needs(tmp_path, old, new):
    (tmp_path / "demo").mkdir()
    for path, text in (new.files | graft(new, old, changes(old, new))).items():
        (tmp_path / path).write_text(text, "utf-8")
    subprocess.run(
        [sys.executable, "-c", "import demo; assert demo.f() == 1"], cwd=tmp_path, check=True
    )


def test_new_comments_do_not_crowd_the_change_out_of_its_diff():
    old = release("def f():\n    return 1")
    new = release("def f():\n" + "    # words\n" * 30 + "    return 2")
    (change,) = changes(old, new)
    assert definition_clue(change).diff == " def f():\n-    return 1\n+    return 2"


def test_a_file_with_too_many_changes_to_show_gets_no_diff():
    old, new = (release(f"N = {n}\n" * 20).file("demo/__init__.py") for n in (1, 2))
    assert not file_clue(old, new).diff
