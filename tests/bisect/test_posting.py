"""A bisect's Markdown serves someone who has nothing else."""

import os
import sys

import pytest
from markdown_it import MarkdownIt
from support.stranger import follow
from uv import find_uv_bin

from envdoc.bisect.result import Entry, File, Recipe, Result, Steps
from envdoc.render.bisect_markdown import bisect_markdown, for_posting
from envdoc.render.report import COMMENT_LIMIT

TOKEN = "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH"


def posted_and_followed(project, tmp_path, *arguments):
    text = project.envdoc("bisect", "--format", "markdown", *arguments).stdout
    assert not any(local in text for local in (tmp_path.name, "<dir", "searches/", TOKEN)), text
    folders = map(os.path.dirname, (find_uv_bin(), os.path.realpath(sys.executable)))
    env = {name: value for name, value in project.env.items() if name.startswith("UV_")}
    env["PATH"] = os.pathsep.join([*folders, os.defpath])
    ran = follow(text, tmp_path / "elsewhere", env)
    assert (ran["good"][0], ran["bad"][0]) == (0, 1), ran
    return text, ran["bad"][1]


def test_a_stranger_can_run_both_sides_of_a_release(index, project, tmp_path):
    needed = [f"lib{n}" for n in range(7)]
    for name in needed:
        index.add(name, "1.0")
    index.add("demo", "1.0", "import lib6\ndef train(): pass", requires=needed)
    index.add("demo", "1.1", "import lib6", requires=needed)
    project.write("job.py", f"import demo\nTOKEN = '{TOKEN}'\n'''\n```\n'''")
    project.write("repro.py", "from job import demo\ndemo.train()")
    command = ("--", "python", project.folder / "repro.py")
    text, output = posted_and_followed(project, tmp_path, "demo", "1..1", *command)
    assert "has no attribute 'train'" in output
    assert "-r pins.txt demo==1.1" in text


@pytest.mark.slow
def test_a_stranger_can_run_both_sides_of_a_variable(project, tmp_path):
    project.write("good.txt", "OMP_NUM_THREADS=1\nPROJECT_NAME=unannounced")
    project.write("bad.txt", "OMP_NUM_THREADS=8\nPROJECT_NAME=unannounced")
    project.write("repro.py", "import os\nassert os.environ['OMP_NUM_THREADS'] == '1'")
    sides = ("--good", "good.txt", "--bad", "bad.txt", "--yes")
    assert "unannounced" not in posted_and_followed(project, tmp_path, *sides)[0]


@pytest.mark.slow
def test_a_stranger_can_run_both_sides_of_a_config(project, tmp_path):
    project.write("a.json", '{"batch": 1}')
    project.write("b.json", '{"batch": 0}')
    project.write("repro.py", "import json, sys\n1 / json.load(open(sys.argv[1]))['batch']")
    sides = ("--good-config", "a.json", "--bad-config", "b.json")
    posted_and_followed(project, tmp_path, *sides, "--", "python", "repro.py", "{config}")


def posted(**fields):
    result = Result(status="inconclusive", confidence=0, summary="None passes.", **fields)
    return bisect_markdown(for_posting(result, "/srv/kim/job", "/srv/kim/cache"))


def test_long_lists_are_folded_and_fit_a_comment():
    entries = [
        Entry(label=f"demo 1.{n}", verdict="untestable", detail=f"demo==1.{n} has no wheel")
        for n in range(900)
    ]
    differences = {f"lib{n}": f"{n}.0 -> {n}.1" for n in range(900)}
    text = posted(skipped=entries, trials=entries, not_varied=differences)
    assert len(text) < COMMENT_LIMIT / 4
    html = MarkdownIt().render(text)
    assert (html.count("skipped:"), html.count("not varied:"), html.count("<li>")) == (1, 3, 5)


def test_paths_in_the_cache_and_the_project_are_shortened():
    paths = [
        "/srv/kim/cache/local/environments/0123456789abcdef/lib/python3.11/site-packages/a/b.py",
        "/srv/kim/cache/local/packages/a-1.0-0123456789abcdef/a/b.py",
        "/srv/kim/job/a/b.py",
    ]
    assert posted(notes=[f"in {path}" for path in paths]).count("**note:** in a/b.py\n") == 3


def test_pins_are_not_taken_for_secrets():
    pins = ["tokenizers==0.19.1", "tiktoken==0.7.0", "google-auth==2.35.0", "secretstorage==3.3.3"]
    pins += ["nvidia-curand-cu12==10.3.5.147", "asttokens==2.4.1", "pytokens==0.1.10"]
    files = [File("pins.txt", "\n".join(pins), is_pins=True)]
    sides = [Steps("good", [["uv", "pip", "install", *pins]])]
    text = posted(recipe=Recipe(command=["true"], files=files, sides=sides))
    assert [text.count(pin) for pin in pins] == [2] * len(pins)
