import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import settings
from support.counter import Counter
from support.index import Index
from support.project import Project
from support.service import Service

pytest_plugins = ["support.engines"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# nox sets this, and it would send every test's installs into the session's own environment.
os.environ.pop("UV_PYTHON", None)


def pytest_addoption(parser):
    parser.addoption("--update-transcripts", action="store_true", help="write them anew")


@pytest.fixture(scope="session")
def require():
    """Skip a test whose service is missing. CI must have every service, so there it fails."""

    def check(available, reason):
        if not available:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)

    return check


@pytest.fixture
def envdoc(tmp_path):
    """Run the command as a user would, in an empty folder with a cache of its own."""

    def run(*arguments, env=None, cwd=tmp_path, input="", timeout=300):
        # xdist sets COLUMNS, which would wrap the output otherwise than in a lone test.
        own = {"ENVDOC_CACHE_DIR": str(tmp_path / ".cache"), "COLUMNS": ""}
        return subprocess.run(
            [sys.executable, "-m", "envdoc", *map(str, arguments)],
            env={**os.environ, **own, **(env or {})},
            cwd=cwd,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    return run


@pytest.fixture(scope="session")
def docker_image(require):
    """Debian with Python and `six`, and no pip: containers/build-test-image.sh makes it."""
    name = "envdoc-test:latest"
    inspect = ["docker", "image", "inspect", name]
    found = shutil.which("docker") and not subprocess.run(inspect, capture_output=True).returncode
    require(found, "needs Docker and the image that containers/build-test-image.sh builds")
    return name


@pytest.fixture
def index():
    served = Index()
    yield served
    served.close()


@pytest.fixture
def counter():
    served = Counter()
    yield served
    served.close()


@pytest.fixture
def service():
    served = Service()
    yield served
    served.close()


@pytest.fixture
def project(tmp_path, index, envdoc):
    """A user's project folder with an empty `.venv`, whose only index is `index`."""
    made = Project(tmp_path, index, envdoc)
    yield made
    if any(tmp_path.glob(".cache/has*-volume")):
        made.envdoc("cache", "prune")
