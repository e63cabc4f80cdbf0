from textwrap import dedent

import pytest
from support.releases import InMemory, failure_of, release

from envdoc.explain import explain
from envdoc.explain.hint import marker_for
from envdoc.failure.model import Failure

UNPAD = "def unpad(mask):\n    total = sum(mask)\n    return [mask, total]\n"
FORWARD = "def forward(mask):\n    return unpad(mask)\n"
SETTINGS = "import dataclasses\n@dataclasses.dataclass\nclass Settings:\n    rate: float = 1\n"
CRASH = Failure(kind="signal", type="SIGSEGV")

# The passing release, the failing one, the repro, and the first clue.
BREAKS = {
    "moved": (
        {"kit/models/llama.py": UNPAD, "kit/other.py": UNPAD},
        {"kit/models/llama.py": "", "kit/other.py": UNPAD, "kit/utils.py": UNPAD},
        "from kit.models import llama\nllama.unpad",
        "`unpad` left models/llama.py and is now in utils.py",
    ),
    "removed": (
        {"kit/a.py": "LIMIT = 3"},
        {"kit/a.py": ""},
        "from kit.a import LIMIT",
        "`LIMIT` was removed from kit/a.py",
    ),
    "removed behind a re-export": (
        {"kit/__init__.py": "from .a import unpad", "kit/a.py": UNPAD},
        {"kit/__init__.py": "", "kit/a.py": ""},
        "from kit import unpad",
        "`unpad` was removed from kit/a.py",
    ),
    "left behind in a stub": (
        {"kit/__init__.py": "from ._fast import unpad", "kit/_fast.pyi": "def unpad(mask): ..."},
        {"kit/__init__.py": "", "kit/_fast.pyi": "def unpad(mask): ..."},
        "from kit import unpad",
        "`unpad` was removed from kit/__init__.py",
    ),
    "renamed": (
        {"kit/a.py": UNPAD},
        {"kit/a.py": UNPAD.replace("unpad", "strip")},
        "from kit.a import unpad",
        "`unpad` in kit/a.py was renamed `strip`",
    ),
    "no longer served by __getattr__": (
        {"kit/a.py": "def __getattr__(name):\n    return {'OLD': 1}[name]"},
        {"kit/a.py": ""},
        "import kit.a\nkit.a.OLD",
        "`OLD` was removed from kit/a.py",
    ),
    "module moved": (
        {"kit/a.py": UNPAD},
        {"kit/core/a.py": UNPAD},
        "import kit.a",
        "the module `kit.a` is now kit/core/a.py",
    ),
    "inherited method": (
        {
            "kit/a.py": "from .b import Base\nclass Table(Base): pass",
            "kit/b.py": "class Base:\n    def append(self): pass",
        },
        {
            "kit/a.py": "from .b import Base\nclass Table(Base): pass",
            "kit/b.py": "class Base: pass",
        },
        "from kit.a import Table\nTable().append()",
        "`Base.append` was removed from kit/b.py",
    ),
    "keyword": (
        {"kit/a.py": "class Client:\n    def __init__(self, proxies=None, retries=1): pass"},
        {"kit/a.py": "class Client:\n    def __init__(self, retries=2): pass"},
        "from kit.a import Client\nClient(proxies=1)",
        "`Client.__init__` no longer takes `proxies`",
    ),
    "dataclass field": (
        {"kit/a.py": SETTINGS + "    strategy: str = 'no'"},
        {"kit/a.py": SETTINGS},
        "from kit.a import Settings\nSettings(strategy='steps')",
        "`Settings.__init__` no longer takes `strategy`",
    ),
    "catch-all": (
        {"kit/a.py": "def load(**options): pass"},
        {"kit/a.py": "def load(): pass"},
        "from kit.a import load\nload(fast=1)",
        "`load` no longer takes `**options`",
    ),
    "required": (
        {"kit/a.py": "def load(text, loader=None): pass"},
        {"kit/a.py": "def load(text, loader): pass"},
        "from kit.a import load\nload('')",
        "`load` now requires `loader`",
    ),
    "keyword-only": (
        {"kit/a.py": "def load(text, safe=1): pass"},
        {"kit/a.py": "def load(text, *, safe=1): pass"},
        "from kit.a import load\nload('', 0)",
        "`load` changed which arguments it takes by position",
    ),
    "call site": (
        {"kit/a.py": "class Base:\n    def pad(self):\n        self._pad()"},
        {"kit/a.py": "class Base:\n    def pad(self):\n        self._pad(side=1)"},
        "from kit.a import Base\nclass Mine(Base):\n    def _pad(self): pass\nMine().pad()",
        "the call to `_pad` gained `side`, in `Base.pad`",
    ),
    "raise": (
        {"kit/a.py": "def render(template):\n    return template"},
        {"kit/a.py": "def render(template):\n    raise ValueError('no template is set')"},
        "from kit.a import render\nrender(None)",
        "`render` in kit/a.py now raises this `ValueError`",
    ),
}
SILENT_BREAKS = {
    "default": (
        {"kit/__init__.py": "from .a import *", "kit/a.py": "def mode(x, keep=1): return keep"},
        {"kit/__init__.py": "from .a import *", "kit/a.py": "def mode(x, keep=0): return keep"},
        "import kit as k\nassert k.mode(1)",
        "`mode` changed the default of `keep` from `1` to `0`; repro.py calls it",
    ),
    "failing line": (
        {"kit/a.py": "def mean(xs):\n    return sum(xs) / max(len(xs), 1)"},
        {"kit/a.py": "\n\ndef mean(xs):\n    return sum(xs) / len(xs)"},
        "from kit.a import mean\nmean([])",
        "the line of `mean` in which the error arose changed",
    ),
    "a default that the error names": (
        {"kit/a.py": "def load(as_dict=0): return as_dict"},
        {"kit/a.py": "def load(as_dict=1): return as_dict"},
        "from kit.a import load\nx = load()\nassert not x, 'as_dict is on'",
        "`load` changed the default of `as_dict` from `0` to `1`; repro.py calls it",
    ),
}
# Each differs in code that the failing run goes through, or that the repro uses.
UNTIED = {
    "an outer frame": (
        "def f(x):\n    return 1 / x\ndef g(x):\n    return f(x)",
        "def f(x):\n    return 1 / x\ndef g(x):\n    print(x)\n    return f(x=x)",
        "kit.a.g(0)",
    ),
    "another line of the innermost frame": (
        "def f(x):\n    y = 1\n    return y / x",
        "def f(x):\n    y = 2\n    return y / x",
        "kit.a.f(0)",
    ),
    "an annotation on the failing line": (
        "def f(x):\n    y: int = 1 / x",
        "def f(x):\n    y: float = (1 /\n        x)",
        "kit.a.f(0)",
    ),
    "a default of something that was called": (
        "def f(x, loss=0):\n    return 1 / x",
        "def f(x, loss=1):\n    return 1 / x",
        "kit.a.f(1)\nassert False, 'the loss is off'",
    ),
    "a patch": (UNPAD + FORWARD, UNPAD, "kit.a.unpad = 1\n1 / 0"),
}


@pytest.fixture
def releases(tmp_path):
    return lambda old, new: (release(tmp_path / "old", old), release(tmp_path / "new", new))


@pytest.mark.parametrize("case", [*BREAKS, *SILENT_BREAKS])
def test_the_change_behind_a_failure_is_the_only_clue(releases, case):
    old, new, repro, summary = (BREAKS | SILENT_BREAKS)[case]
    before, after = releases(old, new)
    clues = explain(before, after, failure=failure_of(after, repro), clients={"repro.py": repro})
    assert [clue.summary for clue in clues] == [summary]


@pytest.mark.parametrize("case", UNTIED)
def test_a_change_that_is_not_tied_to_the_error_is_no_clue(releases, case):
    *texts, repro = UNTIED[case]
    before, after = releases(*({"kit/a.py": text} for text in texts))
    repro = f"import kit.a\n{repro}"
    assert explain(before, after, failure=failure_of(after, repro), clients={"r": repro}) == []


def test_a_raise_that_only_moved_is_no_clue(releases):
    code = "def check():\n    raise ValueError('no template is set')"
    before, after = releases({"kit/a.py": "", "kit/b.py": code}, {"kit/a.py": code})
    failure = failure_of(after, "import kit.a\nkit.a.check()")
    assert explain(before, after, failure=failure, clients={}) == []


def test_new_annotations_are_kept_out_of_a_signature_diff(releases):
    before, after = releases(
        {"kit/a.py": "def load(\n    path: str,\n    fast: int = 1,\n): pass"},
        {"kit/a.py": "def load(\n    path: 'str | None',\n): pass"},
    )
    failure = failure_of(after, "import kit.a\nkit.a.load('', fast=1)")
    (clue,) = explain(before, after, failure=failure, clients={})
    assert clue.diff == " def load(\n     path,\n-    fast=1,\n ):"


@pytest.mark.parametrize("case", BREAKS)
def test_a_hint_tells_the_failing_release_from_the_passing_one(releases, case):
    old, new, repro, _ = BREAKS[case]
    _, after = releases(old, new)
    marker = marker_for(failure_of(after, repro), InMemory(new))
    assert (marker.looks_failing(InMemory(old)), marker.looks_failing(InMemory(new))) == (
        False,
        True,
    )


@pytest.mark.parametrize("case", BREAKS)
def test_files_rule_a_fault_out_only_where_they_settle_it(releases, case):
    old, new, repro, _ = BREAKS[case]
    marker = marker_for(failure_of(releases(old, new)[1], repro), InMemory(new))
    is_open = case in ("raise", "catch-all", "no longer served by __getattr__")
    assert marker.is_proof == (case != "raise")
    assert marker.rules_out(InMemory(old)) == (not is_open)
    assert not marker.rules_out(InMemory(new))


# An older release, a newer one, and a repro that fails on both, though their files differ.
FALSE_LEADS = {
    "for type checkers": (
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from os import sep",
        "",
        "from kit.a import sep",
    ),
    "optional": ("try:\n    import gone\nexcept ImportError:\n    pass", "", "kit.a.gone"),
    "deleted": ("x = 1\ndel x", "", "kit.a.x"),
    "declared": ("x: int", "", "kit.a.x"),
    "refused with advice": (
        "def __getattr__(name):\n    raise AttributeError({'x': 'use y'}.get(name))",
        "",
        "kit.a.x",
    ),
    "set later": ("class A:\n    def fit(self): self.x = 1", "class A: pass", "kit.a.A().x"),
    "passed on": (
        "def g(): pass\ndef f(**options): g(**options)",
        "def f(): pass",
        "kit.a.f(x=1)",
    ),
    "positional only": ("def f(x=0, /): pass", "def f(): pass", "kit.a.f(x=1)"),
    "defined twice": (
        "if True:\n    def f(): pass\nelse:\n    def f(x): pass",
        "def f(): pass",
        "kit.a.f(x=1)",
    ),
    "renamed and required": ("def f(x): pass", "def f(y): pass", "kit.a.f()"),
    "still too many": ("def f(x, y): pass", "def f(x): pass", "kit.a.f(1, 2, 3)"),
    "no field": (
        "from dataclasses import *\n@dataclass\nclass A:\n    x: int = field(init=False)",
        "from dataclasses import *\n@dataclass\nclass A: pass",
        "kit.a.A(x=1)",
    ),
    "hidden in a call": (
        "def g(): pass\ndef f(): g(**{'x': 1})",
        "def g(): pass\ndef f(): g(x=1)",
        "kit.a.f()",
    ),
    "a namesake's": ("class Same:\n    x = 1", "class Same: pass", "kit.b.Same().x"),
}


@pytest.mark.parametrize("case", FALSE_LEADS)
def test_a_release_that_fails_too_is_never_ruled_out(releases, case):
    *texts, repro = FALSE_LEADS[case]
    old, new = releases(*({"kit/a.py": text, "kit/b.py": "class Same: pass"} for text in texts))
    earlier, failure = (failure_of(each, f"import kit.a, kit.b\n{repro}") for each in (old, new))
    assert earlier.type == failure.type
    assert not marker_for(failure, new).rules_out(old)


@pytest.mark.parametrize("repro", ["assert False", "import elsewhere", "[].push", "len(x=1)"])
def test_no_hint_for_a_failure_outside_the_package(tmp_path, repro):
    files = {"kit/a.py": UNPAD}
    assert marker_for(failure_of(release(tmp_path, files), repro), InMemory(files)) is None


def test_a_hint_survives_a_reworded_error(tmp_path):
    code = "def f():\n    raise ValueError('Cannot use {} because no chat template is set')"
    files = {"kit/a.py": code.format("this")}
    marker = marker_for(
        failure_of(release(tmp_path, files), "import kit.a\nkit.a.f()"), InMemory(files)
    )
    assert marker.looks_failing(InMemory({"kit/a.py": code.format("templates")}))


def test_the_raise_that_is_shown_is_the_one_that_was_reached(releases):
    check = "    if kind == {0}:\n        raise ValueError(\n            '{1}'\n        )\n"
    checks = "".join(check.format(n, f"kind{n} " * 3) for n in range(12))
    sites = releases({"kit/a.py": "def f(kind): pass"}, {"kit/a.py": f"def f(kind):\n{checks}"})
    failure = failure_of(sites[1], "import kit.a\nkit.a.f(9)")
    (clue,) = explain(*sites, failure=failure, clients={})
    assert "kind9" in clue.diff


def test_a_fix_is_told_forwards(releases):
    passing, failing, repro, _ = BREAKS["raise"]
    before, after = releases(failing, passing)
    (clue,) = explain(before, after, failure=failure_of(before, repro), clients={}, fixed=True)
    assert clue.summary == "`render` in kit/a.py no longer raises this `ValueError`"
    assert "-    raise ValueError('no template is set')" in clue.diff.splitlines()


@pytest.mark.parametrize(
    "patch",
    [
        "import kit\ndef apply():\n    kit.llama.unpad = mine",
        "def apply():\n    from kit import llama as m\n    m.unpad = mine",
        "import kit.llama\nm = kit.llama\nsetattr(m, 'unpad', mine)",
        "from unittest import mock\nmock.patch('kit.llama.unpad', mine).start()",
        "from unittest.mock import patch\nfrom kit import llama\npatch.object(llama, 'unpad')",
        "import importlib\nm = importlib.import_module('kit.llama')\nm.unpad = mine",
        "import sys\nsys.modules['kit.llama'].unpad = mine",
    ],
)
def test_a_patch_that_stopped_applying_is_found(releases, patch):
    sites = releases(
        {"kit/llama.py": UNPAD + FORWARD},
        {"kit/llama.py": "from .utils import forward", "kit/utils.py": UNPAD + FORWARD},
    )
    (clue,) = explain(*sites, failure=CRASH, clients={"trainer/patch.py": patch}, topics=["unpad"])
    assert clue.summary == (
        "`unpad` left kit/llama.py and is now in kit/utils.py; trainer/patch.py patches it"
    )


def test_a_patched_name_that_is_still_there_but_no_longer_called(releases):
    sites = releases(
        {"kit/llama.py": UNPAD + FORWARD},
        {"kit/llama.py": UNPAD + FORWARD.replace("unpad", "fast")},
    )
    (clue,) = explain(
        *sites, failure=CRASH, clients={"p": "import kit\nkit.llama.unpad = 1"}, topics=["unpad"]
    )
    assert "`unpad` is still in kit/llama.py but no longer used there" in clue.summary
    assert "+    return fast(mask)" in clue.diff


def test_changes_that_do_not_bear_on_the_failure_give_no_clue(releases):
    new = '''
        def mean(xs: list) -> float:
            """Now with a docstring."""
            return 1 / len(xs)  # and a comment
        '''
    before, after = releases(
        {"kit/a.py": "def mean(xs):\n    return 1 / len(xs)", "kit/b.py": UNPAD},
        {"kit/a.py": dedent(new), "kit/b.py": "print 'not even Python 3'"},
    )
    repro = "from kit.a import mean\nmean([])"
    clients = {"repro.py": repro, "broken.py": "def (", "user.py": "import kit\nkit.b.unpad = 1"}
    assert explain(before, after, failure=failure_of(after, repro), clients=clients) == []


def test_cyclic_imports_and_bases_end(releases):
    files = {"kit/a.py": "from .b import *\nclass A(A): pass", "kit/b.py": "from .a import *"}
    clients = {"p": "import kit\nkit.a.A.x = 1\nkit.a.missing()"}
    assert explain(*releases(files, files), failure=CRASH, clients=clients) == []


def test_a_long_diff_is_cut(releases):
    body = "".join(f"    x{n} = {n}\n" for n in range(200))
    before, after = releases({"kit/a.py": f"def f():\n{body}"}, {"kit/a.py": ""})
    (clue,) = explain(before, after, failure=failure_of(after, "from kit.a import f"), clients={})
    assert clue.diff.startswith("-def f():")
    assert len(clue.diff.splitlines()) < 20
