"""The manual's examples run or at least parse, and its links lead somewhere."""

import importlib
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from envdoc.cli import COMMANDS
from envdoc.matrix.file import parse_matrix

ROOT = Path(__file__).parents[1]
PAGES = [
    page for pages in ("*.md", "docs/*.md", "skills/*/*.md") for page in sorted(ROOT.glob(pages))
]
MODULES = {name: importlib.import_module(f"envdoc.cli.{name}") for name in COMMANDS}
# At the start of a line, a code span, a quoted script or a pipe's stage, and up to its end.
COMMAND_LINE = re.compile(
    rf"(?:^ {{4}}|^|\$ |[`']|\| )envdoc ((?:{'|'.join(COMMANDS)}) .*?)(?=`|$| +#| \| )",
    re.MULTILINE,
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def command_lines(text):
    lines = COMMAND_LINE.findall(text.replace("\\\n", " "))
    return [line.removesuffix("'") if line.count("'") % 2 else line for line in lines]


def parse(line):
    name, *words = shlex.split(line)
    module = MODULES[name]
    words = getattr(module, "prepare", list)([name, *words])[1:]
    command = module.command
    # Prose names an option without its value, as in "use `envdoc bisect --good`".
    if len(words) == 1 and any(words[0] in option.opts for option in command.params):
        return
    command.make_context(name, words)


@each_page
def test_command_lines_parse(page):
    for line in command_lines(page.read_text()):
        parse(line)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_examples_that_parse(name):
    lines = command_lines(re.sub(r"(?m)^ +", "", MODULES[name].command.help))
    assert lines
    for line in lines:
        parse(line)


def test_a_wrong_command_line_would_be_noticed():
    (line,) = command_lines("Run `envdoc report --quickly` first.")
    with pytest.raises(Exception, match="No such option"):
        parse(line)


@each_page
def test_links_resolve(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_api_examples_run(project, index, monkeypatch):
    index.add("urllib3", "1.26.18", "def request(): pass")
    index.add("urllib3", "2.0.2")
    project.write("repro.py", "from urllib3 import request")
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    script = "\n".join(blocks("docs/api.md", "python"))
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=project.folder, text=True)
    assert "open-file limit" in printed
    assert printed.endswith("found [('urllib3', '2.0.2')]\n")


def test_the_notebook_example_runs():
    (example,) = blocks("docs/reports.md", "python")
    *setup, last = example.splitlines()
    names = {}
    exec("\n".join(setup), names)
    assert eval(last, names).startswith("### envdoc report")


def test_the_matrix_example_is_a_matrix(tmp_path):
    (tmp_path / "repro.py").touch()
    (example,) = blocks("docs/matrices.md", "toml")
    assert len(parse_matrix(example, tmp_path / "matrix.toml").axes) == 2


def test_the_diff_example_prints_what_it_shows(envdoc, tmp_path):
    (tmp_path / "good.txt").write_text("click==8.1.7\nnumpy==1.26.4\nsix==1.16.0\n")
    (tmp_path / "bad.txt").write_text("click==8.1.8\nnumpy==2.0.0\nrich==13.0.0\nsix==1.16.0\n")
    printed = envdoc("diff", "good.txt", "bad.txt").stdout
    assert printed
    assert textwrap.indent(printed, "    ") in (ROOT / "docs/sources.md").read_text()
