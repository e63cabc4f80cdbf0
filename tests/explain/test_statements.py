"""Each change of a file can be undone alone, among others that stay."""

import pytest

from envdoc.explain.module import Module
from envdoc.explain.statements import Statements

BASES = "class One:\n    def n(self): return 1\nclass Two:\n    def n(self): return 2\n"
CALL = "\ndef f(): return A().n()"
# `f()` is 1 in the older file and 2 in the newer.
CHANGES = {
    "`size` changed in demo.py": (
        "from math import pi, floor as size\ndef f(): return size(1.5)",
        "from math import pi, ceil as size\ndef f(): return size(1.5)",
    ),
    "`A` changed in demo.py": (
        f"{BASES}class A(One): pass{CALL}",
        f"{BASES}class A(Two): pass{CALL}",
    ),
    "`A.n` was added to demo.py": (
        f"{BASES}class A(One):\n    def m(self): return self.n(){CALL}",
        f"{BASES}class A(One):\n    def m(self): return self.n()\n    def n(self): return 2{CALL}",
    ),
    "`A.n` was removed from demo.py": (
        f"{BASES}ONE = 1\nclass A(Two):\n    def n(self): return ONE{CALL}",
        f"{BASES}class A(Two): pass{CALL}",
    ),
    "`round` was added to demo.py": (
        "def f(): return round(1.2)",
        "from math import ceil as round\ndef f(): return round(1.2)",
    ),
    "`N` changed in demo.py": (
        "if 3 > 2:\n    N = 1\nelse:\n    N = 2\ndef f(): return N",
        "def _two(): return 2\nif 3 > 4:\n    N = 1\nelse:\n    N = _two()\ndef f(): return N",
    ),
    "a statement that runs at import was added to demo.py": (
        "HOOKS = [0]\ndef f(): return len(HOOKS)",
        "HOOKS = [0]\nHOOKS.append(0)\ndef f(): return len(HOOKS)",
    ),
}


def result(text):
    exec(text, names := {})
    return names["f"]()


@pytest.mark.parametrize("summary", CHANGES)
def test_only_the_change_that_matters_mends_and_breaks(summary):
    old, new = CHANGES[summary]
    old = f"'Words.'\nimport os\n{old}\ndef g(x: int): return os"
    new = f"from __future__ import annotations\nimport re\n{new}\ndef g(x: Unknown): return re"
    statements = Statements(Module("demo.py", new), Module("demo.py", old))
    changes = set(statements.changes)
    (cure,) = (each for each in changes if result(statements.mixed([each])) == 1)
    assert statements.clue(cure, host_is_newer=True).summary == summary
    assert result(statements.mixed(changes - {cure})) == 2


def test_annotations_docstrings_and_layout_are_no_change():
    old = "import a, b\nclass A:\n    x: int\n    def f(self, y: int): return (y,\n 1)"
    new = (
        "'A.'\nimport a\nimport b\nclass A:\n    'B.'\n    x: str\n    def f(self, y): return y, 1"
    )
    assert not Statements(Module("demo.py", new), Module("demo.py", old)).changes
