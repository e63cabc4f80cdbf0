"""What the skill tells an agent holds for the real commands. test_docs.py parses its examples."""

import json
import re
from pathlib import Path
from typing import get_args

import yaml

from envdoc.bisect.result import Effect, Status
from envdoc.diagnose.finding import Confidence, Severity

SKILL = Path(__file__).parents[1] / "skills/envdoc/SKILL.md"
_, FRONT, BODY = SKILL.read_text().split("---\n", 2)


def rows(heading):
    section = BODY.partition(f"\n## {heading}")[2].partition("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in re.findall(r"(?m)^\| `.*", section)]


def spans(text):
    return re.findall(r"`(.*?)`", text)


def check_keys(heading, output):
    paths = [path for keys, _ in rows(heading) for path in spans(keys)]
    assert paths
    for path in paths:
        value = json.loads(output)
        for key in path.replace("[]", ".[]").split("."):
            value = value[0 if key == "[]" else key]


def test_the_front_matter_follows_the_format():
    front = yaml.safe_load(FRONT)
    assert front["name"] == SKILL.parent.name
    assert 0 < len(front["description"]) <= 1024
    assert len(front["compatibility"]) <= 500


def test_the_values_that_it_lists_are_all_there_are():
    listed = {keys: tuple(spans(text)) for keys, text in rows("JSON of doctor") + rows("JSON of b")}
    assert listed["`findings[].severity`"] == get_args(Severity)
    assert listed["`findings[].confidence`"] == get_args(Confidence)
    assert listed["`status`"] == get_args(Status)
    assert listed["`culprits[].effect`"] == get_args(Effect)


def test_the_doctor_has_its_keys(envdoc):
    log = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    done = envdoc("doctor", "-", "--format", "json", input=log)
    assert done.returncode == 1
    check_keys("JSON of doctor", done.stdout)


def test_a_diff_has_its_keys(envdoc, tmp_path):
    (tmp_path / "good.txt").write_text("numpy==1.26.4\n")
    (tmp_path / "bad.txt").write_text("numpy==2.0.0\n")
    done = envdoc("diff", "good.txt", "bad.txt", "--format", "json")
    assert done.returncode == 0
    check_keys("JSON of diff", done.stdout)


def test_a_bisect_has_its_keys(project, index):
    index.add("toy", "1.0", "def pad(): pass")
    index.add("toy", "2.0")
    project.write("repro.py", "from toy import pad")
    done = project.envdoc("bisect", "toy", "1.0..2.0", "repro.py", "-o", "answer.json")
    assert done.returncode == 0
    check_keys("JSON of bisect", (project.folder / "answer.json").read_text())
