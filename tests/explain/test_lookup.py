"""The doctor's lookup of a name, against real wheels on a loopback index."""

import os
import socket
import textwrap

import pytest
from support.diagnosis import fingerprint_of
from support.environments import Environment
from support.index import sdist

from envdoc import api
from envdoc.diagnose.engine import diagnose
from envdoc.diagnose.evidence import Evidence
from envdoc.diagnose.lookup import look_up_names
from envdoc.failure.digest import digest_text

SITE = "/env/lib/python3.11/site-packages"
LAZY = """
import sys
from typing import TYPE_CHECKING
_import_structure = {{"optimization": {names!r}}}
if TYPE_CHECKING:
    from .optimization import {listed}
else:
    sys.modules[__name__] = _LazyModule(__name__, __file__, _import_structure)
"""


@pytest.fixture(autouse=True)
def only_this_index(index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENVDOC_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", "")


def publish(index, name, *releases, **options):
    """Releases 1.0, 2.0 and so on. Each is its `__init__.py`, or its files within the package."""
    for number, release in enumerate(releases, 1):
        files = release if isinstance(release, dict) else {"__init__": release}
        files = {f"{name}/{path}.py": textwrap.dedent(text) for path, text in files.items()}
        index.add(name, f"{number}.0", files=files, **options)


def traceback(error, *frames):
    """Each frame is a path, a function and a line of code."""
    rows = (f'  File "{path}", line 1, in {name}\n    {code}\n' for path, name, code in frames)
    return f"Traceback (most recent call last):\n{''.join(rows)}{error}\n"


def findings_of(log, packages=None, said=None, **facts):
    evidence = Evidence(fingerprint=fingerprint_of(packages, **facts), log=digest_text(log))
    look_up_names(evidence, (), [].append if said is None else said.append)
    return diagnose(evidence)


def first(log, packages=None, **facts):
    return findings_of(log, packages, **facts)[0]


def no_import(name, module):
    return f"ImportError: cannot import name '{name}' from '{module}'"


def no_keyword(callee, name):
    return f"TypeError: {callee}() got an unexpected keyword argument '{name}'"


def lazy(*names):
    return {
        "__init__": LAZY.format(names=list(names), listed=", ".join(names)),
        "optimization": "".join(f"class {name}: pass\n" for name in names),
    }


def dataclass(name, *fields, base="", body=""):
    rows = "".join(f"    {field}: int = 0\n" for field in fields)
    return f"from dataclasses import dataclass\n@dataclass\nclass {name}({base}):\n{rows}{body}"


def warns(text):
    return f"    def __post_init__(self):\n        warnings.warn({text!r})\n"


def test_a_lazy_import_is_followed_from_one_pasted_line(index):
    publish(index, "transformers", *[lazy("AdamW", "Adafactor")] * 3, *[lazy("Adafactor")] * 2)
    finding = first(no_import("AdamW", "transformers"))
    assert finding.title == "`transformers.AdamW` was removed in transformers 4.0"
    assert "too new" in finding.why
    assert 'pip install "transformers<4.0"' in finding.fix
    assert (finding.severity, finding.confidence) == ("error", "likely")


@pytest.mark.parametrize(
    "paste",
    [
        "cannot import name 'size' from 'peft'",
        "File /job/train.py:3, in main()\n      2 x = 1\n----> 3 peft.size\n\n"
        "AttributeError: module 'peft' has no attribute 'size'",
    ],
    ids=["no type", "a notebook's last frame"],
)
def test_part_of_an_error_is_enough(index, paste):
    publish(index, "peft", "size = 1", "")
    finding = first(paste)
    assert finding.title == "`peft.size` was removed in peft 2.0"
    assert ("used in /job/train.py:3" in finding.evidence) == ("File" in paste)


def test_a_re_export_is_followed_and_the_installed_release_is_too_old(index):
    starred = {"__init__": "from .io import *", "io": "def load(): pass"}
    later = starred | {"io": "def load(): pass\ndef save(): pass"}
    publish(index, "tool", starred, starred, later, later)
    finding = first(no_import("save", "tool"), {"tool": "1.0"})
    assert finding.title == "`tool.save` was added in tool 3.0"
    assert "tool 1.0 is too old" in finding.why
    assert finding.confidence == "certain"


def test_a_fork_is_never_judged_with_certainty(index):
    publish(index, "peft", "def merge(): pass", "")
    log = digest_text(no_import("merge", "peft"))
    evidence = Evidence(fingerprint=fingerprint_of({"peft": "2.0"}), log=log)
    evidence.fingerprint.packages[0].editable = "/src/peft"
    look_up_names(evidence, (), print)
    finding = diagnose(evidence)[0]
    assert (finding.id, finding.confidence) == ("name-removed", "likely")


def test_an_inherited_dataclass_field_and_its_successor(index):
    notice = warns("`evaluation_strategy` is deprecated. Use `eval_strategy` instead")
    child = dataclass("Seq2SeqTrainingArguments", "beams", base="TrainingArguments")
    old = dataclass("TrainingArguments", "evaluation_strategy", "eval_strategy", body=notice)
    new = dataclass("TrainingArguments", "eval_strategy")
    publish(index, "transformers", old + child, old + child, new + child)
    finding = first(no_keyword("Seq2SeqTrainingArguments.__init__", "evaluation_strategy"))
    assert "removed from `Seq2SeqTrainingArguments` in transformers 3.0" in finding.title
    assert "Its place is taken by `eval_strategy`." in finding.why


def test_a_base_class_in_another_package_owns_the_keyword(index):
    fields = (["lr", "warmup_ratio"], ["lr", "warmup_ratio"], ["lr"])
    publish(index, "transformers", *(dataclass("TrainingArguments", *each) for each in fields))
    config = dataclass("SFTConfig", "packing", base="TrainingArguments")
    publish(index, "trl", *[f"from transformers import TrainingArguments\n{config}"] * 2)
    finding = first(no_keyword("SFTConfig.__init__", "warmup_ratio"))
    assert finding.title.endswith("removed from `TrainingArguments` in transformers 3.0")


def test_an_attribute_hook_in_the_traceback_is_not_the_owner(index):
    base = "class PreTrainedModel:\n    def {}(self): pass\n"
    publish(index, "transformers", *map(base.format, ["generate", "generate", "save"]))
    hook = (f"{SITE}/torch/nn/modules/module.py", "__getattr__", "raise AttributeError(")
    error = "AttributeError: 'CaptionModel' object has no attribute 'generate'"
    finding = first(traceback(error, ("train.py", "main", "model.generate()"), hook))
    assert finding.title == "`generate` was removed from `PreTrainedModel` in transformers 3.0"
    assert "used in train.py:1" in finding.evidence


def test_an_attribute_that_is_set_from_a_table_has_not_gone(index):
    start = "class GenerationConfig:\n    def __init__(self):\n        "
    table = 'for key, value in {"top_k": 50}.items(): setattr(self, key, value)'
    publish(index, "transformers", f"{start}self.top_k = 50", start + table, f"{start}pass")
    finding = first("AttributeError: 'GenerationConfig' object has no attribute 'top_k'")
    assert finding.title.endswith("in transformers 3.0")


def test_a_compiled_class_is_read_from_its_stub(index):
    for version, method in [("1.0", "encode"), ("2.0", "encode_fast")]:
        stub = f"class Tokenizer:\n    def {method}(self): ..."
        files = {
            "tokenizers/__init__.py": "from .native import Tokenizer",
            "tokenizers/__init__.pyi": stub,
        }
        index.add("tokenizers", version, files=files)
    finding = first("AttributeError: 'tokenizers.Tokenizer' object has no attribute 'encode_fast'")
    assert finding.title == "`encode_fast` was added to `Tokenizer` in tokenizers 2.0"


def test_a_keyword_that_another_constructor_used_to_take(index):
    model = """
    class PreTrainedModel:
        @classmethod
        def from_pretrained(cls, path, **kwargs):
            {}
            return cls(path, **kwargs)
    class CLIPTextModel(PreTrainedModel):
        def __init__(self, config): pass
    """
    publish(index, "transformers", model.format('kwargs.pop("offload", None)'), model.format(""))
    finding = first(no_keyword("CLIPTextModel.__init__", "offload"))
    assert finding.title == "`offload` was removed from `CLIPTextModel` in transformers 2.0"


@pytest.mark.parametrize(
    ("error", "title"),
    [
        ("AttributeError: BertTokenizer has no attribute encode_plus", "`encode_plus` was removed"),
        (
            "ValueError: Some specified arguments are not used by the HfArgumentParser: "
            "['--warmup_ratio', '0.1']",
            "`warmup_ratio` was removed",
        ),
        (
            "ValueError: The checkpoint you are trying to load has model type `qwen3` but "
            "Transformers does not recognize this architecture.",
            "`transformers.models.qwen3` was added",
        ),
    ],
)
def test_errors_in_transformers_own_words(index, error, title):
    old = dataclass("TrainingArguments", "warmup_ratio") + dataclass("BertTokenizer", "encode_plus")
    new = dataclass("TrainingArguments", "lr") + dataclass("BertTokenizer", "encode")
    releases = {"__init__": old, "models/__init__": ""}, {"__init__": new, "models/qwen3": ""}
    publish(index, "transformers", *releases)
    function = "__getattr__" if error.startswith("Attribute") else "load"
    log = traceback(error, (f"{SITE}/transformers/utils.py", function, "raise Error(message)"))
    assert first(log).title.startswith(title)


BODY = "(x):\n    y = x + 1\n    return y * 2\n"
DEPRECATED_CLASS = """
class Old:
    @classmethod
    def load(cls):
        warnings.warn("The class `Old` is deprecated. Please use `New` instead.")
"""


@pytest.mark.parametrize(
    ("error", "old", "new", "successor"),
    [
        (no_import("int8", "tool"), f"def int8{BODY}", f"def kbit{BODY}", "kbit"),
        (no_import("Old", "tool"), DEPRECATED_CLASS, "", "New"),
        (
            no_import("pad", "tool.utils"),
            {"utils": f"def pad{BODY}"},
            {"utils": "", "padding": f"def pad{BODY}"},
            "tool.padding.pad",
        ),
        (
            "ModuleNotFoundError: No module named 'tool.zero'",
            {"zero": "warnings.warn('It is deprecated. Please import it from tool.plugins')"},
            "",
            "tool.plugins",
        ),
    ],
    ids=["renamed", "deprecated class", "moved", "deprecated module"],
)
def test_what_replaced_a_name(index, error, old, new, successor):
    publish(index, "tool", old, new)
    assert f"Change the code to use `{successor}`." in first(error, {"tool": "2.0"}).fix


def test_a_function_whose_decorator_refuses_the_keyword(index):
    exports = {"__init__": "", "checks": "", "scores/__init__": "from ._fit import rmse"}
    old, new = ({**exports, "scores/_fit": f"def rmse({x}): pass"} for x in ("y, squared", "y"))
    publish(index, "kit", old, new)
    log = traceback(
        "TypeError: got an unexpected keyword argument 'squared'",
        ("train.py", "<module>", "rmse(y, squared=False)"),
        (f"{SITE}/kit/checks.py", "wrapper", "signature.bind(*args, **kwargs)"),
        ("/env/lib/python3.11/inspect.py", "bind", "return self._bind(args, kwargs)"),
    )
    finding = first(log)
    assert "kit 2.0" in finding.title
    assert "used in train.py:1" in finding.evidence


def test_a_decorator_that_lists_keywords_is_quoted_without_the_list(index):
    old = """
    class SFTTrainer:
        @_deprecate_arguments("2.0", ["packing"], "Deprecated. Please use the SFTConfig instead.")
        def __init__(self, model, packing=False): pass
    """
    publish(index, "trl", old, "class SFTTrainer:\n    def __init__(self, model): pass")
    finding = first(no_keyword("SFTTrainer.__init__", "packing"))
    assert "trl says: Deprecated. Please use the SFTConfig instead." in finding.evidence
    assert "`SFTConfig`" in finding.fix


@pytest.mark.parametrize("installed", [None, "4.0", "6.0"])
def test_a_name_that_came_back_was_removed_first(index, installed):
    publish(index, "peft", *["size = 1"] * 2, *[""] * 4, "size = 1")
    finding = first(no_import("size", "peft"), installed and {"peft": installed})
    assert finding.title == "`peft.size` was removed in peft 3.0"
    assert "It came back in peft 7.0." in finding.why


def test_a_short_lived_name_gives_both_sides(index):
    publish(index, "peft", *[""] * 5, "size = 1", "size = 1", "")
    finding = first(no_import("size", "peft"))
    assert finding.title == "`peft.size` works only with peft 6.0 to 7.0"
    assert 'pip install "peft>=6.0,<8.0"' in finding.fix


USES = "from tool import Cache"
GUARDS = "try:\n    from tool import Cache\nexcept ImportError:\n    Cache = None"
IN_PLUGIN = traceback(no_import("Cache", "tool"), (f"{SITE}/plugin/__init__.py", "<module>", USES))


@pytest.mark.parametrize("cure", ["", GUARDS], ids=["dropped", "guarded"])
def test_the_callers_first_release_that_copes(index, cure):
    publish(index, "tool", "class Cache: pass", "")
    publish(index, "plugin", USES, USES, USES, cure, cure)
    finding = first(IN_PLUGIN, {"tool": "2.0", "plugin": "2.0"})
    assert finding.fix.startswith('Upgrade plugin: `pip install "plugin>=4.0"`.')


def test_no_upgrade_is_advised_where_the_newest_caller_fails_too(index):
    publish(index, "tool", "class Cache: pass", "")
    publish(index, "plugin", USES, USES)
    finding = first(IN_PLUGIN, {"tool": "2.0", "plugin": "1.0"})
    assert "Even the newest plugin, 2.0, uses it" in finding.why
    assert finding.fix == 'Go back: `pip install "tool<2.0"`.'


def test_a_strangers_package_with_the_callers_name_is_not_advised(index):
    publish(index, "tool", "class Cache: pass", "")
    publish(index, "plugin", "unrelated = 1", "unrelated = 2")
    finding = first(IN_PLUGIN, {"tool": "2.0"})
    assert finding.id == "name-removed"
    assert "plugin" not in finding.fix


@pytest.mark.parametrize(
    "error",
    [
        no_keyword("CustomTrainer.compute_loss", "items"),
        "TypeError: CustomTrainer.compute_loss() takes 2 positional arguments but 3 were given",
    ],
)
def test_an_override_that_its_base_has_outgrown(index, error):
    base = "class Trainer:\n    def compute_loss(self, model{}): pass"
    publish(index, "transformers", base.format(""), base.format(""), base.format(", items=None"))
    finding = first(error)
    assert finding.id == "override-outdated"
    assert finding.title.endswith("since a change in transformers 3.0")


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (no_import("SFTConfigg", "trl"), "Write `SFTConfig`."),
        (no_keyword("SFTConfig.__init__", "packng"), "Write `packing`."),
        (no_keyword("SFTConfig.__init__", "labels"), "Check its spelling."),
        ("ModuleNotFoundError: No module named 'trl.coco'", "Check its spelling."),
    ],
)
def test_a_name_that_never_existed_is_the_users_slip(index, error, advice):
    publish(index, "trl", *[dataclass("SFTConfig", "packing")] * 3)
    (finding,) = findings_of(error)
    assert (finding.id, finding.severity, finding.fix) == ("name-never-existed", "info", advice)


def test_an_old_lazy_name_points_to_the_import_that_is_hidden(index):
    for version, date, names in [
        ("1.0", "2019", []),
        ("2.0", "2020", ["Trainer"]),
        ("3.0", "2026", ["Trainer"]),
    ]:
        files = {f"transformers/{path}.py": text for path, text in lazy("Adam", *names).items()}
        index.add("transformers", version, files=files, date=f"{date}-06-01")
    finding = first(no_import("Trainer", "transformers"))
    assert finding.confidence == "possible"
    assert 'python -c "import transformers.optimization"' in finding.fix


@pytest.mark.parametrize(
    "error",
    [
        no_keyword("Model.forward", "labels"),
        "AttributeError: 'Net' object has no attribute 'fc3'",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "ImportError: cannot import name 'clock2' from 'time' (unknown location)",
    ],
)
def test_a_projects_own_mistake_is_blamed_on_no_package(error):
    assert [each.severity for each in findings_of(error)] == ["info"]


@pytest.mark.parametrize(
    ("error", "python", "title"),
    [
        (no_import("Self", "typing"), "3.10.4", "`typing.Self` was added in Python 3.11"),
        (
            no_import("Mapping", "collections"),
            None,
            "`collections.Mapping` was removed in Python 3.10",
        ),
        (
            "ModuleNotFoundError: No module named 'imp'",
            "3.12.1",
            "`imp` was removed in Python 3.12",
        ),
        (
            "AttributeError: 'str' object has no attribute 'removeprefix'",
            "3.8.10",
            "`removeprefix` was added to `str` in Python 3.9",
        ),
    ],
)
def test_the_standard_library_needs_no_index(index, error, python, title):
    assert first(error, python={"version": python}).title == title
    assert not index.requests


def test_a_python_that_has_the_name_is_not_blamed():
    assert first(no_import("Self", "typing"), python={"version": "3.12.1"}).severity == "info"


@pytest.mark.parametrize(
    ("log", "packages"),
    [
        (no_import("Key", "acme_secret.vault"), None),
        ("ModuleNotFoundError: No module named 'acme_secret'", None),
        ("ModuleNotFoundError: No module named 'acme_secret.vault'", {"torch": "2.4.0"}),
        ("AttributeError: module 'acme_secret' has no attribute 'key'", None),
        (
            traceback(
                no_keyword("connect", "key"),
                ("/src/acme_secret/a.py", "f", "acme_secret.connect(key=1)"),
            ),
            None,
        ),
        (no_import("coco", "datasets") + " (/src/project/datasets/__init__.py)", None),
    ],
)
def test_a_private_modules_name_is_never_sent(index, log, packages):
    publish(index, "acme-secret", "Key = 1", "")
    findings = findings_of(log, packages)
    assert not index.requests
    assert not any("pip install" in each.fix for each in findings if each.id.startswith("name-"))


def test_only_wheels_are_read_and_the_gap_is_admitted(index):
    index.add("peft", "1.0", "size = 1")
    index.add("peft", "2.0", "size = 1", build=sdist)
    index.add("peft", "3.0", "")
    finding = first(no_import("size", "peft"))
    assert finding.title == "`peft.size` was removed between peft 1.0 and 3.0"
    assert 'pip install "peft<=1.0"' in finding.fix
    assert all(path == "/simple/peft/" or path.endswith(".whl") for path in index.requests)


def test_it_says_that_it_asks_and_then_remembers(index):
    publish(index, "peft", "size = 1", "")
    said = []
    cold = findings_of(no_import("size", "peft"), said=said)
    index.requests.clear()
    assert findings_of(no_import("size", "peft"), said=said) == cold
    assert not index.requests
    assert said == [
        "Looking for `size` in the wheels on your index, 127.0.0.1. `--offline` skips this."
    ]


def test_an_index_that_takes_no_connection_gives_the_plain_class_of_error(monkeypatch):
    # Once a listener's queue is full, Linux leaves further connections unanswered.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf:
        host, port = deaf.getsockname()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}:{port}/simple")
        with socket.create_connection((host, port)):
            said = []
            finding = first(no_import("size", "peft"), said=said)
    assert finding.id == "name-moved"
    assert said[-1].endswith("no connection to the index within 2 s")


def test_an_index_in_trouble_is_asked_again_next_time(index):
    publish(index, "peft", "size = 1", "")
    index.faults[".whl"] = 404
    assert first(no_import("size", "peft")).id == "name-moved"
    index.faults.clear()
    assert first(no_import("size", "peft")).id == "name-removed"


def test_only_the_doctor_asks_and_not_when_offline(index, envdoc, tmp_path):
    publish(index, "peft", "size = 1", "")
    log = tmp_path / "train.log"
    log.write_text(no_import("size", "peft"))
    assert "name-moved" in envdoc("doctor", "--offline", log).stdout
    assert api.diagnose(fingerprint_of(), log=log.read_text())[0].id == "name-moved"
    assert not index.requests
    assert "was removed in peft 2.0" in envdoc("doctor", log).stdout


@pytest.mark.slow
def test_report_and_run_ask_nothing(index, envdoc, tmp_path):
    environment = Environment(tmp_path / "env")
    environment.install("peft", "2.0", {"peft/__init__.py": ""})
    publish(index, "peft", "size = 1", "")
    run = envdoc("run", "--", environment.python, "-c", "from peft import size")
    (tmp_path / "train.log").write_text(no_import("size", "peft"))
    report = envdoc("report", "--log", "train.log", "--python", environment.python)
    assert "name-moved" in run.stdout + run.stderr
    assert "name-moved" in report.stdout
    assert not index.requests
