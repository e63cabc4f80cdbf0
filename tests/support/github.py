"""Runs the steps of action.yml as GitHub's runner would.

Scripts run for real. The three actions that it uses are stood in for, and of the expression
language only what action.yml needs is understood: anything else raises.
"""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@dataclass
class Job:
    status: int
    summary: str
    log: str
    outputs: dict[str, str]


class Repository:
    """Its cache lasts from one job to the next. All else on the runner is new each time."""

    def __init__(self, folder, workspace, env, tool=None):
        """`tool` is an environment with envdoc, to stand for an earlier use in the same job."""
        self.folder, self.workspace, self.env, self.tool = folder, workspace, env, tool
        self.temp = folder / "runner temp"
        self.cache = {}
        self.runs = 0

    def job(self, commit="a" * 40, matrix=None, **inputs):
        self.runs += 1
        shutil.rmtree(self.temp, ignore_errors=True)
        self.temp.mkdir(parents=True)
        if self.tool:
            (self.temp / "envdoc").symlink_to(self.tool)
        defaults = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        self.context = {
            **{f"inputs.{name}": value for name, value in {**defaults, **inputs}.items()},
            "github.workflow": "Nightly",
            "github.job": "test",
            "github.run_id": str(self.runs),
            "github.run_attempt": "1",
            "runner.arch": "X64",
            "runner.temp": str(self.temp),
            "toJSON(matrix)": json.dumps(matrix),
        }
        job = Job(0, "", "", {})
        for step in ACTION["runs"]["steps"]:
            if job.status or not self._value(step.get("if", "'always'")):
                continue
            status, outputs = self._use(step) if "uses" in step else self._run(step, commit, job)
            name = f"steps.{step.get('id')}"
            self.context[f"{name}.outcome"] = "failure" if status else "success"
            self.context.update({f"{name}.outputs.{key}": x for key, x in outputs.items()})
            job.status = 0 if step.get("continue-on-error") else status
        job.outputs = {name: self._expand(x["value"]) for name, x in ACTION["outputs"].items()}
        return job

    def _run(self, step, commit, job):
        script, output, summary = (self.temp / name for name in ("step.sh", "output", "summary"))
        script.write_text(step["run"])
        output.write_text("")
        summary.write_text("")
        env = {
            **self.env,
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_REPOSITORY": "owner/project",
            "GITHUB_RUN_ID": str(self.runs),
            "GITHUB_SERVER_URL": "https://forge.example",
            "GITHUB_SHA": commit,
            "GITHUB_STEP_SUMMARY": str(summary),
            "RUNNER_TEMP": str(self.temp),
            "ENVDOC_CACHE_DIR": str(self.temp / "cache"),
            **{name: self._expand(value) for name, value in step.get("env", {}).items()},
        }
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", script],
            cwd=self.workspace / self._expand(step.get("working-directory", ".")),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        job.log += done.stdout
        job.summary += summary.read_text()
        return done.returncode, dict(x.split("=", 1) for x in output.read_text().splitlines())

    def _use(self, step):
        given = {name: self._expand(str(value)) for name, value in step["with"].items()}
        match step["uses"].partition("@")[0]:
            case "actions/setup-python":
                return 0, {"python-path": sys.executable}
            case "actions/cache/save":
                kept = self.folder / "caches" / given["key"]
                self.cache[given["key"], given["path"]] = shutil.copytree(given["path"], kept)
            case "actions/cache/restore":
                for (key, path), kept in reversed(self.cache.items()):
                    if key.startswith(given["restore-keys"]) and path == given["path"]:
                        shutil.copytree(kept, path)
                        break
            case other:
                raise NotImplementedError(other)
        return 0, {}

    def _expand(self, text):
        return re.sub(r"\$\{\{ (.*?) }}", lambda found: self._value(found[1]), text)

    def _value(self, expression):
        for sign, combine in _OPERATORS.items():
            left, found, right = expression.partition(f" {sign} ")
            if found:
                return combine(self._value(left), self._value(right))
        if re.fullmatch(r"steps\.[\w.-]+", expression):
            return self.context.get(expression, "")
        return expression[1:-1] if expression.startswith("'") else self.context[expression]


# The loosest comes first.
_OPERATORS = {
    "||": lambda left, right: left or right,
    "&&": lambda left, right: left and right,
    "==": lambda left, right: left == right,
    "!=": lambda left, right: left != right,
}
