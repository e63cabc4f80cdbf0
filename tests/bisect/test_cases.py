"""Real regressions on the real index. `nox -s cases` runs them all; the default run, a few."""

import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from uv import find_uv_bin

from envdoc.trial.build.pythons import find_python, minor_of

CASES = Path(__file__).parents[1] / "cases"
QUICK = {"flask-markup-same-line", "urllib3-method-whitelist"}
IN_DOCKER = {"flask-first-request-rot", "transformers-pad-keyword", "openai-httpx-proxies"}
IN_DOCKER |= {"pillow-antialias"}
# What the reason for each culprit must name, where the case has no `why_mentions`.
COMPILED = "compiled"
REASONS = {
    "flask-first-request-rot": "before_first_request",
    "flask-markup-same-line": "Markup",
    "flask-werkzeug3": "url_quote",
    "hub-cached-download": "cached_download",
    "numpy-bool-then-empty-truth": COMPILED,
    "numpy-scalar-promotion": COMPILED,
    "openai-httpx-proxies": "proxies",
    "pandas-append-rot": "DataFrame.append",
    "pandas-pyarrow-timestamp-unit": "_sequence_to_dt64ns",
    "pillow-antialias": "ANTIALIAS",
    "pydantic-after-validator-window": "model_validator",
    "pyyaml-load-loader": "Loader",
    "scipy-mode-shape": "keepdims",
    "setuptools-test-command-window": "setuptools.command.test",
    "transformers-chat-reworded": "default_chat_template",
    "transformers-pad-keyword": "padding_side",
    "transformers-rope-fixed": "_rope_scaling_validation",
    "transformers-unpad-moved": "_get_unpad_data",
    "urllib3-method-whitelist": "method_whitelist",
}
# A rewrite, an interpreter, five files at once, and a second wheel. No one change is named.
NO_REASON = {"pydantic-union-coercion", "python312-urllib3-six", "gym-install-setuptools"}
NO_REASON |= {"polars-delta-sql-hang"}

pytestmark = pytest.mark.network


def cases():
    for folder in sorted(CASES.glob("regressions*/*")):
        marks = [] if folder.name in QUICK else [pytest.mark.slow]
        yield pytest.param(folder, False, id=folder.name, marks=marks)
        if folder.name in IN_DOCKER:
            marks = [pytest.mark.slow, pytest.mark.docker]
            yield pytest.param(folder, True, id=f"{folder.name}-docker", marks=marks)


def arguments(case):
    span = case["range"]
    form = {
        "releases": [case["package"], span],
        "python": ["python", span],
        "dates": ["--dates", span],
        "between": ["--good", "good.txt", "--bad", "bad.txt"],
    }[case["mode"]]
    every = ["--all"] if case["kind"] == "broke-then-fixed" else []
    added = [f"--with={text}" for text in case["with"]]
    return [*form, "repro.py", *every, *added, *case.get("args", ())]


def empty_venv(case, folder, require):
    series = "3.11" if case["mode"] == "python" else minor_of(case["python"])
    python = find_python(series, download=False)
    require(python, f"its answer was recorded on Python {series}, which is not installed")
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", python, folder], check=True)
    return folder


def check_reason(name, case, culprits):
    reasons = [culprit["why"] for culprit in culprits if culprit["why"]]
    clues = [clue["summary"] + clue["diff"] for why in reasons for clue in why["clues"]]
    if any("`--why`" in (why["note"] or "") for why in reasons):
        pytest.skip("the culprit is right, and no time was left for its reason")
    if name in NO_REASON:
        assert not clues
    elif (wanted := case.get("why_mentions") or [REASONS[name]]) == [COMPILED]:
        assert (clues, COMPILED in reasons[0]["note"]) == ([], True)
    else:
        assert any(word in clue for word in wanted for clue in clues)


@pytest.mark.parametrize(("folder", "in_docker"), list(cases()))
def test_case(folder, in_docker, envdoc, tmp_path, require, request, record_property):
    case = msgspec.toml.decode((folder / "case.toml").read_bytes())
    if case.get("needs_torch"):
        python = os.environ.get("ENVDOC_TORCH_ENV")
    else:
        python = empty_venv(case, tmp_path / "venv", require)
    require(python, "set ENVDOC_TORCH_ENV to an environment with torch")
    image = ["--image", request.getfixturevalue("docker_image")] if in_docker else []
    done = envdoc(
        "bisect", *arguments(case), *image, "--python", python, "--format=json",
        cwd=folder, timeout=1500,
    )  # fmt: skip
    envdoc("cache", "prune")
    assert done.returncode == 0, done.stdout + done.stderr
    answer = json.loads(done.stdout)
    print(done.stderr, answer["seconds"], file=sys.stderr)
    record_property("runs", len(answer["trials"]))
    found = {(c["name"], c["after"], c["effect"]) for c in answer["culprits"]}
    effect = case.get("effect", "breaks")
    assert found == {(text.split()[0], text.split()[-1], effect) for text in case["culprits"]}
    if folder.parent.name == "regressions":  # the hard cases describe theirs in words
        assert answer["error"]["type"] == case["error"].partition(":")[0]
    check_reason(folder.name, case, answer["culprits"])
    if "fixed_in" in case:
        assert case["fixed_in"] in [
            t["after"] for t in answer["boundaries"] if t["effect"] == "fixes"
        ]
