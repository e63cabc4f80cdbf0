import ast
import sys
from pathlib import Path

import pytest

import envdoc
from envdoc import api
from envdoc.trial.runtimes.interface import WORKER_FILES


def test_collect_and_diagnose():
    assert api.collect(quick=True).package("pytest").version == pytest.__version__
    findings = api.diagnose(log="OSError: [Errno 24] Too many open files")
    assert "open" in findings[0].title.lower()


def test_bisect(index, project, monkeypatch):
    index.add("demo", "1.0", "def train(): pass")
    index.add("demo", "1.1")
    project.write("repro.py", "from demo import train")
    monkeypatch.chdir(project.folder)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    result = api.bisect(api.Request(package="demo", span="1..1"))
    assert (result.status, result.culprits[0].after) == ("found", "1.1")


@pytest.mark.parametrize("pattern", [*WORKER_FILES, "hook/**/*.py"])
def test_what_runs_in_containers_needs_only_an_old_standard_library(pattern):
    root = Path(envdoc.__file__).parent
    shipped = [path for each in WORKER_FILES for path in root.glob(each)]
    allowed = {f"envdoc.{'.'.join(p.relative_to(root).with_suffix('').parts)}" for p in shipped}
    allowed |= {name.rpartition(".")[0] for name in allowed}
    allowed.add("pydantic_core")  # words.py does without it
    for path in root.glob(pattern):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            is_from = isinstance(node, ast.ImportFrom) and not node.level
            for name in [node.module] if is_from else names:
                assert name.split(".")[0] in sys.stdlib_module_names or name in allowed
