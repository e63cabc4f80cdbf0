"""Every task. `python dev.py SESSION` runs one with no set-up; `nox -s SESSION` works as well."""

import contextlib
import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "types", "layers", "tests"]

GROUPS = nox.project.load_toml("pyproject.toml")["dependency-groups"]
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
PLATFORMS = [
    f"{machine}-{system}"
    for machine in ("x86_64", "aarch64")
    for system in ("manylinux_2_17", "unknown-linux-musl", "apple-darwin", "pc-windows-msvc")
]
# The oldest releases in the examples have no wheels for newer Pythons.
EXAMPLE_PYTHON = ">=3.9,<3.13"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# The spare worker keeps the cores busy while a test waits for a timeout or a container.
IN_PARALLEL = ("-q", f"--numprocesses={CORES + 1}", "--dist=worksteal")
# The slow tests that have a session of their own. `slow` runs all the others.
OWN_TESTS = {
    "action": ["tests/test_action.py"],
    "cases": ["tests/bisect/test_cases.py", "tests/bisect/test_torchrun.py"],
    "images": ["tests/bisect/test_images.py"],
    "netcheck": ["tests/netcheck/test_real_torch.py"],
    "stalls": ["tests/stall/test_real_torch.py"],
}


def install(session: nox.Session, group: str | None = None) -> None:
    session.install("-e", ".", *(GROUPS[group] if group else ()))


def install_for_tests(session: nox.Session) -> None:
    """The tests start envdoc a thousand times, often where it may not write its own bytecode."""
    install(session, "test")
    folders = ("src", session.virtualenv.location)
    session.run("python", "-m", "compileall", "-qq", "-j0", *folders, success_codes=[0, 1])


def run_own_tests(session: nox.Session, **env: str) -> None:
    session.run("pytest", "-m", "", *OWN_TESTS[session.name], *session.posargs, env=env)


def require_test_image(session: nox.Session) -> None:
    """Without it, tests would skip."""
    inspect = ("docker", "image", "inspect", "envdoc-test:latest")
    if not shutil.which("docker") or subprocess.run(inspect, capture_output=True).returncode:
        session.error("start Docker, and run containers/build-test-image.sh as root")


def example_environment(session: nox.Session) -> str:
    folder = str(Path(session.create_tmp(), "examined").resolve())
    session.run("uv", "venv", "-q", "--clear", "--no-project", "-p", EXAMPLE_PYTHON, folder)
    return folder


def conda_environment(session: nox.Session, name: str, *packages: str) -> str:
    """ENVDOC_<NAME>_ENV, else an environment of these packages from conda-forge."""
    variable = f"ENVDOC_{name.upper()}_ENV"
    if chosen := os.environ.get(variable):
        return chosen
    folder = Path(".nox", name).resolve()
    if not (folder / "bin").exists():
        if not shutil.which("micromamba"):
            session.error(f"install micromamba, or set {variable} to an environment with {name}")
        create = ("micromamba", "create", "-yq", "-p", str(folder), "-c", "conda-forge")
        session.run(*create, *packages, external=True)
    return str(folder)


def torch_environment(session: nox.Session) -> str:
    """conda-forge's CPU torch is a tenth of the default wheel."""
    return conda_environment(session, "torch", "python=3.11", "pytorch-cpu", "numpy", "pip")


def old_torch_environment(session: nox.Session) -> str:
    return conda_environment(session, "old_torch", "python=3.11", "pytorch-cpu=2.5", "numpy")


@contextlib.contextmanager
def running_slurm(session: nox.Session) -> Iterator[None]:
    session.run("containers/slurm.sh", "install", external=True)
    try:
        session.run("containers/slurm.sh", "start", external=True)
        yield
    finally:
        session.run("containers/slurm.sh", "stop", external=True)


@nox.session
def demo(session: nox.Session) -> None:
    """Find what broke a job that never ends, knowing nothing. Needs no Docker, GPU or torch."""
    install(session)
    python = example_environment(session)
    upgraded = ("transformers==4.46.3", "--exclude-newer=2024-12-01")
    session.run("uv", "pip", "install", "-q", "-p", python, *upgraded)
    session.chdir("examples/endless-job")
    session.run("envdoc", "bisect", "--python", python, "--", "python", "train.py")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests, less those marked slow."""
    install_for_tests(session)
    session.run("pytest", *(session.posargs or IN_PARALLEL))


@nox.session
def slow(session: nox.Session) -> None:
    """The slow tests that no other session runs. Needs Docker and micromamba."""
    require_test_image(session)
    install_for_tests(session)
    session.run(
        "pytest",
        *("-m", "slow and not slurm and not runtimes"),
        *(f"--ignore={path}" for paths in OWN_TESTS.values() for path in paths),
        *session.posargs,
        env={"ENVDOC_TORCH_ENV": torch_environment(session)},
    )


@nox.session
def action(session: nox.Session) -> None:
    """Lint the GitHub Action and the workflows, and run its steps on a real project."""
    install_for_tests(session)
    linters = conda_environment(session, "actionlint", "actionlint", "shellcheck")
    run_own_tests(session, PATH=f"{session.bin}:{linters}/bin:{os.environ['PATH']}")


@nox.session
def cases(session: nox.Session) -> None:
    """Every real regression in tests/cases, some in Docker too, and a two-rank torchrun."""
    require_test_image(session)
    install_for_tests(session)
    run_own_tests(session, ENVDOC_TORCH_ENV=torch_environment(session))


@nox.session
def images(session: nox.Session) -> None:
    """Bisect images in a registry on loopback. Needs Docker, and Debian's docker-registry."""
    require_test_image(session)
    if not shutil.which("docker-registry"):  # whose package also starts a service, so ask
        session.error("install Debian's docker-registry")
    install_for_tests(session)
    run_own_tests(session)


@nox.session
def netcheck(session: nox.Session) -> None:
    """Score netcheck under each launcher, and on eight hosts with faults. Needs root."""
    install_for_tests(session)
    environments = {
        "ENVDOC_TORCH_ENV": torch_environment(session),
        "ENVDOC_OLD_TORCH_ENV": old_torch_environment(session),
        "ENVDOC_MPI_ENV": conda_environment(session, "mpi", "openmpi"),
    }
    with running_slurm(session):
        run_own_tests(session, **environments, PYTEST_ADDOPTS="--durations=0")


@nox.session
def stalls(session: nox.Session) -> None:
    """Stall a real job in each way, on an old torch and a new one."""
    install_for_tests(session)
    new, old = torch_environment(session), old_torch_environment(session)
    run_own_tests(session, ENVDOC_TORCH_ENV=new, ENVDOC_OLD_TORCH_ENV=old)


@nox.session
def slurm(session: nox.Session) -> None:
    """Start a one-node Slurm, test on it, and stop it. Needs root and Debian's packages."""
    install_for_tests(session)
    tests = ("-m", "slurm and not runtimes", "--ignore=tests/netcheck")
    with running_slurm(session):
        session.run("pytest", "-q", *tests, *session.posargs)


@nox.session
def runtimes(session: nox.Session) -> None:
    """The container tests under Podman and Apptainer, on Slurm too. Needs root and Docker."""
    session.install("uv")
    tools = conda_environment(session, "engines", "podman", "apptainer", "python=3.11")
    with running_slurm(session):
        session.run("containers/test-runtimes.sh", tools, *session.posargs, external=True)


@nox.session(reuse_venv=False)
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session: nox.Session, source: str) -> None:
    """A bisect, with envdoc installed from a built wheel or a git URL and run elsewhere."""
    scratch = Path(session.create_tmp()).resolve()
    if source == "wheel":
        session.install("uv")
        session.run("uv", "build", "-q", "--wheel", "-o", str(scratch))
        session.install(str(next(scratch.glob("*.whl"))))
    else:
        session.install(f"envdoc-ml @ git+{Path.cwd().as_uri()}")
    python = example_environment(session)
    shutil.copy("examples/transformers-pad-keyword/repro.py", scratch)
    session.chdir(scratch)
    session.run("envdoc", "bisect", "transformers", "4.42..4.46", "repro.py", "--python", python)
    session.run("envdoc", "report", "--quick", "-o", "report.md")


@nox.session
def wheels(session: nox.Session) -> None:
    """The newest release of every dependency has a wheel for every Python and platform."""
    session.install("uv")
    scratch = Path(session.create_tmp())
    lock = scratch / "pylock.toml"  # it lists every wheel, so the index is asked only once
    everywhere = ("--extra=slurm", "--universal", "--upgrade", f"--python-version={PYTHONS[0]}")
    session.run("uv", "pip", "compile", "pyproject.toml", *everywhere, "-o", lock, silent=True)
    rehearse = ("install", "--dry-run", "--offline", "--no-build", "--target", scratch / "empty")
    for python, platform in itertools.product(PYTHONS, PLATFORMS):
        if platform == "aarch64-pc-windows-msvc" and python in ("3.10", "3.11"):
            continue  # PyYAML has no wheel for these
        target = (f"--python-version={python}", f"--python-platform={platform}")
        session.run("uv", "pip", *rehearse, "-r", lock, *target, silent=True)


@nox.session(python=PYTHONS[0], reuse_venv=False)
def oldest(session: nox.Session) -> None:
    """The tests, on the oldest Python and the oldest release allowed of each dependency."""
    session.install("--resolution=lowest-direct", "-e", ".[slurm]")
    session.install(*GROUPS["test"])
    session.run("pytest", *(session.posargs or IN_PARALLEL))


@nox.session
def tables(session: nox.Session) -> None:
    """Rewrite the doctor's table of what goes with each torch, from the wheels' metadata."""
    install(session)
    session.run("python", "scripts/torch_pairs.py")


@nox.session
def name_tables(session: nox.Session) -> None:
    """Regenerate the doctor's tables of public names and of the standard library's changes."""
    install(session)
    session.run("python", "scripts/public_names.py")
    # conda-forge still has the old releases of Python that logs come from.
    folders = [Path(session.create_tmp(), f"3.{minor}").resolve() for minor in range(6, 10)]
    folders += [Path(session.create_tmp(), python).resolve() for python in PYTHONS]
    for folder in (each for each in folders if not each.exists()):
        create = ("micromamba", "create", "-yq", "-p", str(folder), "-c", "conda-forge")
        session.run(*create, f"python={folder.name}", external=True)
    session.run("python", "scripts/standard_library.py", *(x / "bin/python" for x in folders))


@nox.session
def lint(session: nox.Session) -> None:
    """ruff's checks and formatting."""
    session.install(*GROUPS["lint"])
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    install(session, "types")
    session.run("mypy")


@nox.session
def layers(session: nox.Session) -> None:
    """Imports point down the list in pyproject.toml."""
    install(session, "layers")
    session.run("lint-imports")


@nox.session
def bench(session: nox.Session) -> None:
    """Every benchmark beside its peers, or those named: `bench -- bisecting report`."""
    session.install("--reinstall-package=envdoc-ml", ".", "pip")
    names = session.posargs or sorted(path.stem for path in Path("benchmarks").glob("*.py"))
    for name in names:
        needs_torch = name in ("bisecting", "jobs", "report", "stalls")
        torch = [torch_environment(session)] if needs_torch else []
        script = f"benchmarks/{name}.py"
        session.run("python", script, *torch, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
@nox.parametrize(
    "name", [nox.param(path.name, id=path.name) for path in sorted(Path("matrices").iterdir())]
)
def matrix(session: nox.Session, name: str) -> None:
    """One of the matrices in matrices/. A failing cell is a result, not an error."""
    install(session)
    python = torch_environment(session) if name == "transformers" else example_environment(session)
    arguments = (f"matrices/{name}/matrix.toml", "--python", python, *session.posargs)
    session.run("envdoc", "matrix", *arguments, success_codes=[0, 1])
