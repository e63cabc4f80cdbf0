import pytest

from envdoc.fingerprint.readers.paste import read_paste
from envdoc.fingerprint.source import read_text

CLOCK = "2025-01-01T03:00:01.1234567Z "
PIP = """\
Successfully set up CPython (3.11.9)
Obtaining file:///home/runner/work/app/app
  Running command pip subprocess to install build dependencies
  Collecting hatchling
  Successfully installed hatchling-1.25.0
Requirement already satisfied: six>=1 in ./lib/site-packages (from my-app==0.1) (1.16.0)
Collecting numpy (from my-app==0.1)
Collecting scikit_learn
  Building editable for my-app (pyproject.toml): started
Successfully installed my-app-0.1 numpy-2.1.3 scikit_learn-1.5.2
Collecting numpy<2
      Successfully uninstalled numpy-2.1.3
Successfully installed numpy-1.26.4
"""
UV = """\
Using CPython 3.11.9
Installed 1 package in 2ms
 + ruff==0.6.0
Installed 1 executable: ruff
Installed 4 packages in 120ms
 + my-app==0.1 (from file:///home/runner/work/app/app)
 \x1b[32m+\x1b[39m \x1b[1mnumpy\x1b[0m\x1b[2m==2.1.3\x1b[0m
 + scikit-learn==1.5.2
 + six==1.16.0
Uninstalled 1 package in 3ms
Installed 1 package in 9ms
 - numpy==2.1.3
 + numpy==1.26.4
Would install 1 package
 + torch==2.5.0
"""
LEFT = {"my-app": "0.1", "numpy": "1.26.4", "scikit-learn": "1.5.2", "six": "1.16.0"}


def logged(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def versions(source):
    return {package.name: package.version for package in source.fingerprint.packages}


@pytest.mark.parametrize("log", [PIP, UV], ids=["pip", "uv"])
@pytest.mark.parametrize(
    "prefix",
    [
        "",
        CLOCK,
        f"test\tInstall\t{CLOCK}",
        "2025-01-01T03:00:01.123456Z 01O ",
        "12:00:01  ",
        "#8 1.25 ",
    ],
)
def test_installs_are_played_through(log, prefix):
    source = read_text(logged(prefix, log), "log")
    assert versions(source) == LEFT
    assert source.fingerprint.package("my-app").url == "file:///home/runner/work/app/app"
    assert source.fingerprint.python.version == "3.11.9"
    assert not source.fingerprint.packages_complete


def test_poetry_and_ruby():
    log = """Package operations: 2 installs, 1 update, 1 removal
  - Installing six (1.16.0)
  - Installing idna (3.0)
  - Downgrading numpy (2.0.0 -> 1.26.4)
  - Removing idna (3.0)
Successfully installed bundler-2.5.0
1 gem installed
"""
    assert versions(read_text(log, "log")) == {"six": "1.16.0", "numpy": "1.26.4"}


def test_a_checkout_keeps_its_commit():
    url, commit = "https://example.org/a/toy.git", "ab" * 20
    log = f"Collecting git+{url}@main\n  Resolved {url} to commit {commit}\n"
    toy = read_text(f"{log}Successfully installed toy-2.0.dev0\n", "").fingerprint.package("toy")
    assert (toy.version, toy.url, toy.commit) == ("2.0.dev0", f"git+{url}", commit)


def test_a_job_ends_as_its_last_step_left_it():
    log = f"$ pip freeze\nidna==3.0\nnumpy==1.0\nsix==1.16.0\n{PIP}"
    (job,) = read_paste(logged(CLOCK, log))
    assert versions(job) == LEFT | {"idna": "3.0"}


def test_jobs_are_kept_apart_in_the_order_of_their_names():
    new = logged(f"new\tInstall\t{CLOCK}", PIP.replace("1.26.4", "1.26.5"))
    jobs = read_paste(logged(f"old\tInstall\t{CLOCK}", PIP) + new)
    assert [versions(job)["numpy"] for job in jobs] == ["1.26.5", "1.26.4"]
    assert jobs[0].notes == ["what was read is the job `new`"]


def test_an_image_that_a_job_builds_is_kept_apart():
    build = "#6 2.604 Successfully installed numpy-2.2.0\n"
    job, image = read_paste(logged(CLOCK, UV + build))
    assert (versions(job), versions(image)) == (LEFT, {"numpy": "2.2.0"})


@pytest.mark.parametrize(
    ("begins", "ends"),
    [
        ("{}: 2229 W install_deps> python -m pip install numpy", "{}: OK ✔ in 3.1 seconds"),
        ("nox > Running session {}", "nox > Session {} was successful."),
    ],
)
def test_each_environment_of_tox_or_nox_is_read_apart(begins, ends):
    lines = ["Successfully installed runner-1.0"]
    for name, packages in (("new", "numpy-2.0.0 rich-13.0.0"), ("old", "numpy-1.26.4")):
        lines += [begins.format(name), f"Successfully installed {packages}", ends.format(name)]
    lines.append("Successfully installed codecov-2.0")
    log = "".join(f"2025-03-01T12:00:00.0000000Z {line}\n" for line in lines)
    found = [{p.name: p.version for p in each.fingerprint.packages} for each in read_paste(log)]
    assert found == [
        {"numpy": "2.0.0", "rich": "13.0.0"},
        {"numpy": "1.26.4"},
        {"runner": "1.0", "codecov": "2.0"},
    ]
