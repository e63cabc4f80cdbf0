import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support.matrix import run_matrix, verdicts
from support.project import wait_until

MATRICES = Path(__file__).parents[2] / "matrices"


def test_a_grid_with_two_failures_and_an_exclusion(project, index):
    for version in ("1.0", "2.0", "3.0"):
        index.add("frame", version)
        index.add("arrow", version)
    project.write(
        "repro.py",
        """
        import arrow, frame
        if frame.__version__ == "1.0" == arrow.__version__:
            frame.missing
        assert frame.__version__ < "2" or arrow.__version__ < "3", "wrong unit"
        """,
    )
    text = """
        exclude = [{ frame = "2.0", arrow = "1.0" }]
        [axes]
        Frame = "1..3"
        arrow = ["1.0", "2.0", "3.0"]
    """
    result = run_matrix(project, text, "--jobs", "2")
    failed = [cell for cell, verdict in verdicts(result).items() if verdict == "fail"]
    assert (len(result["cells"]), failed) == (8, ["1.0 1.0", "2.0 3.0", "3.0 3.0"])
    assert [(g["error"].partition(":")[0], g["pattern"]) for g in result["failures"]] == [
        ("AssertionError", "frame >= 2.0 and arrow >= 3.0"),
        ("AttributeError", "frame <= 1.0 and arrow <= 1.0"),
    ]
    assert result["cells"][-1]["packages"] == {"arrow": "3.0", "frame": "3.0"}
    assert "wrong unit" in result["cells"][-1]["log"]


@pytest.mark.parametrize("installed", [(), ("model==1.0",)])
@pytest.mark.slow
def test_axes_that_conflict_are_untestable_unless_forced(project, index, installed):
    index.add("tensor", "1.0")
    index.add("tensor", "2.0")
    index.add("model", "1.0", requires=["tensor<2"])
    if installed:
        project.install(*installed)
    project.write("repro.py", "import model")
    axes = 'axes = { model = "1.0", tensor = ["1.0", "2.0", "1.9"] }'
    result = run_matrix(project, axes)
    assert list(verdicts(result).values()) == ["pass", "untestable", "untestable"]
    assert "tensor<2" in result["cells"][1]["reason"]
    assert "tensor==1.9" in result["cells"][2]["reason"]
    forced = run_matrix(project, f"force = true\n{axes}")["cells"][1]
    assert (forced["verdict"], forced["notes"]) == (
        "pass",
        ["model requires tensor<2, which was overridden"],
    )


def test_extras_are_resolved_around_the_cell_and_the_users_pins_are_overridden(project, index):
    index.add("core", "1.0")
    index.add("core", "2.0")
    index.add("addon", "1.0", requires=["core"])
    index.add("addon", "2.0", requires=["core>=2"])
    index.add("trainer", "1.0", requires=["core==2.0"])
    project.install("trainer")
    project.write("repro.py", "import addon, core, trainer")
    result = run_matrix(project, 'with = ["addon"]\naxes.core = "1..2"')
    assert [cell["packages"]["addon"] for cell in result["cells"]] == ["1.0", "2.0"]
    assert result["cells"][0]["notes"] == ["trainer requires core==2.0, which was overridden"]
    assert result["shared_packages"] == {"trainer": "1.0"}


@pytest.mark.slow
def test_only_a_release_that_no_longer_imports_gets_dependencies_of_its_day(project, index):
    index.add("base", "1.0", "old = later = 1")
    index.add("lib", "1.0", "from base import old", requires=["base"])
    index.add("lib", "2.0", "import base\ndef use(): base.later", requires=["base"])
    index.add("lib", "3.0", "import never_there", requires=["base"])
    index.add("base", "2.0")
    project.write("repro.py", "import lib\ngetattr(lib, 'use', int)()")
    result = run_matrix(project, 'axes.lib = "1..3"')
    seen = [(c["verdict"], c["packages"]["base"], c["as_of"]) for c in result["cells"]]
    assert seen == [("pass", "1.0", "2024-01-22"), ("fail", "2.0", None), ("fail", "2.0", None)]
    assert "cannot import name 'old'" in result["cells"][0]["rot"]
    for choice, expected in (("current", ["fail", "fail"]), ("dated", ["pass", "pass"])):
        result = run_matrix(project, f'dependencies = "{choice}"\naxes.lib = "1..2"')
        assert list(verdicts(result).values()) == expected


@pytest.mark.slow
def test_rot_is_not_blamed_on_a_newer_axis(project, index):
    index.add("base", "1.0", "old = 1")
    index.add("lib", "1.0", "from base import old", requires=["base"])
    index.add("other", "1.0")
    index.add("base", "2.0")
    index.add("other", "2.0")
    index.add("extra", "1.0")
    project.write("repro.py", "import lib")
    text = 'with = ["extra==1.0"]\naxes = { lib = "1", other = "1..2" }'
    assert verdicts(run_matrix(project, text)) == {"1 1.0": "pass", "1 2.0": "pass"}


def test_variables_are_set_and_unset_in_the_files_folder(project):
    project.write(
        "sub/check.py", "import os; assert (os.environ['BOTH'], os.getenv('X')) == ('b', None)"
    )
    project.write("sub/m.toml", 'command = "check.py"\nenv.BOTH = "b"\naxes.env.X = [false, ""]')
    done = project.envdoc("matrix", "sub/m.toml", "--format=json", env={"X": "mine"})
    assert verdicts(json.loads(done.stdout)) == {"None": "pass", "": "fail"}


def test_a_missing_preload_is_not_a_pass(project):
    result = run_matrix(project, 'command = "python -c 0"\naxes.env.LD_PRELOAD = "libnone.so"')
    assert result["cells"][0]["reason"] == "`libnone.so` cannot be preloaded"


def test_pythons(project):
    mine = "{}.{}".format(*sys.version_info)
    text = f'command = "python -c 0"\naxes.python = ["{mine}", "3.99"]'
    result = run_matrix(project, text, "--offline")
    assert verdicts(result) == {mine: "pass", "3.99": "untestable"}
    assert result["cells"][0]["python"].startswith(mine)


@pytest.mark.slow
def test_images(project, index, engine):
    index.add("lib", "1.0")
    index.add("lib", "2.0", "raise KeyError")
    project.write("repro.py", "import lib, six")
    absent = "127.0.0.1:1/absent"
    result = run_matrix(
        project,
        f'axes = {{ image = ["{engine.image}", "{absent}"], lib = "1..2" }}',
        *engine.options[:2],
    )
    assert list(verdicts(result).values()) == ["pass", "fail", "untestable", "untestable"]
    assert result["pattern"] == "lib >= 2.0"


def test_cells_side_by_side_never_share_a_gpu(project, tmp_path):
    project.write(
        "repro.py",
        f"""
        import os, time
        claim = "{tmp_path}/gpu" + os.environ["CUDA_VISIBLE_DEVICES"]
        os.mkdir(claim), time.sleep(0.2), os.rmdir(claim), print(claim[-1])
        """,
    )
    gpus = {"CUDA_VISIBLE_DEVICES": "3,5"}
    result = run_matrix(project, "axes.env.N = [1, 2, 3, 4, 5]", "--jobs", "4", env=gpus)
    assert {cell["log"] for cell in result["cells"]} == {"3\n", "5\n"}


def test_an_interrupted_matrix_resumes(project, counter):
    number = counter.tell("os.environ['N']")
    project.write("repro.py", f"import os, time\ntime.sleep(60 * ({number} == 3))")
    project.write("m.toml", "axes.env.N = [1, 2, 3, 4]")
    first = project.start("matrix", "m.toml")
    wait_until(lambda: len(counter.told) == 3)
    os.killpg(first.pid, signal.SIGINT)
    assert ("to resume" in first.communicate()[1], first.returncode) == (True, 130)
    second = project.envdoc("matrix", "m.toml")
    assert "4 cells: 4 passed." in second.stdout
    assert "".join(counter.told) == "12334"


def test_no_format_holds_a_secret(project):
    project.write(
        "repro.py",
        "import os; key = os.environ['API_KEY']; assert key[0] == 'f', key",
    )
    project.write("m.toml", 'axes.env.API_KEY = ["first-hunter2-value", "second-hunter2-value"]')
    files = [f"out.{suffix}" for suffix in ("txt", "md", "json", "xml", "html")]
    done = project.envdoc("matrix", "m.toml", *(f"-o{name}" for name in files))
    assert "1 passed, 1 failed" in done.stderr
    assert "hunter2" not in done.stderr + "".join((project.folder / f).read_text() for f in files)


def test_a_dry_run_builds_nothing(project, index):
    index.add("lib", "1.0")
    project.write("m.toml", 'command = "false"\naxes.lib = "1..2"')
    done = project.envdoc("matrix", "m.toml", "--dry-run")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 cell would be run.")
    assert not (project.cache / "environments").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["--docker"], "`axes.image` in m.toml"), (["-o", "m.toml"], "would overwrite its input")],
)
def test_options_that_do_not_fit(project, arguments, said):
    project.write("m.toml", 'command = "true"\naxes.image = ["a"]')
    done = project.envdoc("matrix", "m.toml", *arguments)
    assert (done.returncode, said in done.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    "where", ["here", "unpinned", pytest.param("docker", marks=pytest.mark.docker)]
)
def test_pandas_by_pyarrow(envdoc, tmp_path, request, where):
    in_docker = where == "docker"
    if not in_docker and sys.version_info >= (3, 12):
        pytest.skip("these releases have no wheels for Python 3.12")
    shipped = MATRICES / "pandas-pyarrow"
    text = (shipped / "matrix.toml").read_text()
    (tmp_path / "m.toml").write_text(text.replace("with =", "#") if where == "unpinned" else text)
    (tmp_path / "repro.py").write_bytes((shipped / "repro.py").read_bytes())
    options = ["--image", request.getfixturevalue("docker_image")] if in_docker else []
    done = envdoc("matrix", "m.toml", "--format=json", "-j2", "--python", sys.executable, *options)
    envdoc("cache", "prune")
    result = json.loads(done.stdout)
    assert verdicts(result) == {
        f"{pandas} {pyarrow}": "fail" if pandas != "1.5.3" and pyarrow == "13.0.0" else "pass"
        for pandas in ("1.5.3", "2.0.0", "2.0.1", "2.0.2", "2.0.3", "2.1.0")
        for pyarrow in ("11.0.0", "12.0.0", "12.0.1", "13.0.0")
    }
    assert result["pattern"] == "pandas >= 2.0.0 and pyarrow >= 13.0.0"


def test_a_password_in_the_command_goes_from_the_logs(project):
    project.write("repro.py", "import sys; sys.exit('refused ' + sys.argv[2])")
    command = 'command = "python repro.py --password hunter2hunter"'
    written = json.dumps(run_matrix(project, f"{command}\naxes.env.N = [1]"))
    assert ("refused" in written, "hunter2" in written) == (True, False)
