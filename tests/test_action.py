"""The GitHub Action's steps, run night after night."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.github import ACTION, ROOT, Repository
from uv import find_uv_bin

EXAMPLE = (ROOT / "examples/nightly.yml").read_text()
STEPS = ACTION["runs"]["steps"]


@pytest.fixture
def repository(project, tmp_path):
    path = f"{project.python.parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, **project.env, "PATH": path}
    return Repository(tmp_path / "github", project.folder, env, tool=Path(sys.prefix))


def test_no_expression_is_pasted_into_a_script():
    assert [step["name"] for step in STEPS if "${{" in step.get("run", "")] == []


def test_the_manual_shows_the_example_and_every_input():
    page = (ROOT / "docs/action.md").read_text()
    assert EXAMPLE in page
    assert [name for name in ACTION["inputs"] if f"| `{name}` |" not in page] == []


def test_a_red_night_is_bisected_from_the_green_one(repository, project, index):
    for version in ("1.0", "1.1", "1.2"):
        index.add("toy", version, "def pad(): pass" if version < "1.2" else "")
    project.install("toy==1.0")
    command = "python -c 'from toy import pad'"
    green = repository.job(run=command)
    assert (green.status, green.summary) == (0, "")

    project.install("toy==1.2")
    red = repository.job(run=command, options="--env 'GREETING=two words'")
    assert red.status == 1
    assert "toy 1.2 broke it" in red.summary
    assert "/actions/runs/1)" in red.summary
    assert Path(red.outputs["answer"]).read_text() == red.summary
    assert len(repository.cache) == 1


def test_an_empty_command_is_refused(repository):
    job = repository.job(run=" \n")
    assert job.status == 2
    assert "needs a command" in job.log


@pytest.mark.slow
def test_a_fault_of_envdoc_does_not_change_the_colour(repository):
    assert repository.job(run="true", python="no/such/python").status == 0
    assert not repository.cache
    red = repository.job(run="exit 7", budget="a while")
    assert red.status == 7
    assert "without an answer" in red.summary
    assert "a while" in red.log


@pytest.mark.slow
def test_inputs_stay_text(repository, project):
    text = "$(touch expanded)"
    assert repository.job(run="false | true", python=text, budget=text, options=text).status == 1
    assert not (project.folder / "expanded").exists()


@pytest.mark.slow
@pytest.mark.network
def test_nights_of_a_real_project(tmp_path):
    """MarkupSafe 2.1 dropped a name that Jinja 2 imports."""
    folder, environment = tmp_path / "checkout/library", tmp_path / "environment"
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text(
        '[project]\nname = "envdoc-greeter"\nversion = "1"\ndependencies = ["jinja2<3"]\n'
    )
    source = folder / "greeter.py"
    source.write_text("import jinja2\nGREETING = jinja2.Template('hi {{ 1 }}').render()\n")
    (folder / "tests").mkdir()
    (folder / "tests/test_it.py").write_text(
        "import greeter\ndef test_it():\n    assert greeter.GREETING == 'hi 1'\n"
    )

    def install(*requirements):
        command = [find_uv_bin(), "pip", "install", "-qp", environment, *requirements]
        subprocess.run(command, cwd=folder, check=True)

    subprocess.run([find_uv_bin(), "venv", "-qp", sys.executable, environment], check=True)
    install("-e", ".", "pytest", "markupsafe==2.0.1", "six==1.15.0")
    env = {**os.environ, "PATH": f"{environment}/bin{os.pathsep}{os.environ['PATH']}"}
    env.pop("VIRTUAL_ENV", None)
    env.pop("CONDA_PREFIX", None)
    repository = Repository(tmp_path / "github", folder.parent, env)
    inputs = {"run": "pytest -x", "working-directory": "library"}

    assert repository.job(**inputs).status == 0
    assert len(repository.cache) == 1
    repository.tool = Path(sys.prefix)  # the first night has shown that it installs

    install("markupsafe==2.1.5", "six==1.16.0")
    upgraded = repository.job(**inputs)
    assert upgraded.status == 2
    assert "markupsafe 2.1.0 broke it" in upgraded.summary
    assert "the same commit" in upgraded.summary

    never_green = repository.job(matrix={"os": "another"}, **inputs)
    assert never_green.status == 2
    assert "No green run" in never_green.summary
    assert "markupsafe 2.1.0 broke it" in never_green.summary

    install("markupsafe==2.0.1")
    source.write_text(source.read_text().replace("hi", "hello"))
    own_fault = repository.job(commit="b" * 40, **inputs)
    assert own_fault.status == 1
    assert "broke it" not in own_fault.summary
    assert "Both ends fail alike" in own_fault.summary
    assert f"/compare/{'a' * 40}...{'b' * 40}" in own_fault.summary


@pytest.mark.slow
def test_actionlint_passes_the_workflows_and_the_steps(require, tmp_path):
    require(shutil.which("actionlint") and shutil.which("shellcheck"), "needs `dev.py action`")
    workflows = shutil.copytree(ROOT / ".github/workflows", tmp_path / ".github/workflows")
    shutil.copy(ROOT / "action.yml", tmp_path)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    # Of a local action, it checks the metadata and the inputs that a workflow gives.
    (workflows / "example.yml").write_text(EXAMPLE.replace("OWNER/envdoc@main", "./"))
    # It reads no steps but a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "strategy": {"matrix": {"cell": [1]}}, "steps": STEPS}
    steps = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (workflows / "steps.yml").write_text(yaml.safe_dump(steps))
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
