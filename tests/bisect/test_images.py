"""Series of real images, in a real registry on loopback."""

import json
import shutil

import pytest
from support.project import culprits
from support.registry import SITE, Registry, installed

pytestmark = [pytest.mark.docker, pytest.mark.slow]

WORKS, BROKEN = "def train(): pass", ""
STRICT = "import os\nassert not os.environ.get('TRAINER_MODE'), 'strict'\n"


@pytest.fixture(scope="module")
def served(require, docker_image, tmp_path_factory):
    require(shutil.which("docker-registry"), "needs Debian's docker-registry")
    registry = Registry(tmp_path_factory.mktemp("registry"), docker_image)
    yield registry
    registry.close()


@pytest.fixture
def registry(served):
    yield served
    served.forget()


@pytest.fixture(scope="module")
def monthly(served):
    """demo 1.0 until May, and then 1.4. Its `train` went in 1.2."""
    for month in range(1, 9):
        release = ("1.0", WORKS) if month <= 5 else ("1.4", BROKEN)
        files = installed("demo", *release) | installed("lib", f"{month}.0")
        served.publish(f"trainer:24.0{month}-py3", files, f"ENV BUILD={month}")
    for other in ("24.03-py3-igpu", "24.04-py2", "latest"):
        served.publish(f"trainer:{other}")
    return f"{served.host}/trainer"


def test_from_the_registry_to_the_tag_and_the_release_inside(monthly, registry, demo, project):
    demo("..xxx")
    project.write("repro.py", "import demo, lib\ndemo.train()")
    span = f"{monthly}:24.01-py3..24.12-py3"
    missing = project.envdoc("bisect", "image", span)
    assert missing.returncode == 2 and "has no tag `24.12-py3`" in missing.stderr
    span = span.replace("24.12", "24.08")
    listed = project.envdoc("bisect", "image", span, "--dry-run").stdout.split()
    assert listed == [f"24.0{month}-py3" for month in range(1, 9)]
    assert not registry.here("trainer")

    answer = project.bisect("image", span)
    assert culprits(answer) == [f"{monthly} 24.05-py3 -> 24.06-py3", "demo 1.1 -> 1.2"], answer
    assert [culprit["kind"] for culprit in answer["culprits"]] == ["image", "package"]
    pulled = registry.here("trainer")
    assert len(pulled) <= 4
    # What is here is tried first, and settles it.
    again = project.bisect("image", span.replace("24.01-py3", "24.02-py3"))
    assert culprits(again) == culprits(answer)
    assert registry.here("trainer") == pulled


def test_a_tag_that_cannot_be_pulled_is_no_verdict(registry, project):
    for tag in "1234":
        registry.publish(f"private/gaps:{tag}", {}, f"ENV TRAINER_MODE={'x' * (tag > '2')}")
    registry.spoil("private/gaps:3")
    project.write("repro.py", STRICT)
    name, env = f"{registry.host}/private/gaps", registry.logged_in

    anonymous = project.envdoc("bisect", "image", f"{name}:1..4")
    assert anonymous.returncode == 2 and "docker login" in anonymous.stderr
    end = project.envdoc("bisect", "image", f"{name}:1..3", env=env)
    assert end.returncode == 2 and "could not be pulled" in end.stderr
    answer = project.bisect("image", f"{name}:1..4", env=env)
    assert culprits(answer) == [f"{name} 2 -> 4", "TRAINER_MODE  -> x"], answer
    assert answer["culprits"][0]["suspects"] == ["3"]


def test_a_culprit_that_the_last_image_lacks_is_not_the_answer(registry, project):
    registry.build("twice:1")
    registry.build("twice:2", {}, "ENV EARLY_TOKEN=hunter22")
    registry.publish("twice:3")
    registry.publish("twice:4", {}, "ENV LATE_TOKEN=hunter22")
    registry.publish("twice:5", {}, "ENV LATE_TOKEN=hunter22")
    project.write("repro.py", "import os\nassert not {'EARLY_TOKEN', 'LATE_TOKEN'} & {*os.environ}")
    answer = project.bisect("image", f"{registry.host}/twice:1..5")
    assert culprits(answer)[0].endswith("twice 3 -> 4"), answer
    assert answer["culprits"][1]["name"] == "LATE_TOKEN"
    assert "hunter22" not in json.dumps(answer)


def test_a_break_that_nothing_inside_explains_may_not_be_the_last(registry, project):
    registry.build("again:1")
    registry.build("again:2", {"etc/broken": b""})
    registry.publish("again:3")
    for tag in "45":
        registry.publish(f"again:{tag}", {"etc/broken": b""})
    project.write("repro.py", "import os\nassert not os.path.exists('/etc/broken')")
    answer = project.bisect("image", f"{registry.host}/again:1..5")
    assert culprits(answer)[0].endswith("again 3 -> 4"), answer


def test_a_tag_with_no_python_is_passed_over(registry, project):
    registry.build("bare:1")
    registry.build("bare:2", {}, "ENV PATH=/nowhere")
    registry.build("bare:3", {}, "ENV TRAINER_MODE=x")
    project.write("repro.py", STRICT)
    answer = project.bisect("image", f"{registry.host}/bare:1..3")
    assert answer["culprits"][0]["suspects"] == ["2"], answer
    end = project.envdoc("bisect", "image", f"{registry.host}/bare:1..2")
    assert end.returncode == 2 and "has no `python3`" in end.stderr


def test_a_system_package_remains_a_suspect(registry, project):
    good = registry.build("system:1", installed("demo", "1.0", WORKS), "ENV BUILD=1")
    removal = "RUN dpkg --remove --force-depends libsqlite3-0"
    bad = registry.build("system:2", installed("demo", "1.1", WORKS), "ENV BUILD=2", removal)
    project.write("repro.py", "import demo, sqlite3")
    answer = project.bisect("image", f"{good}..2", "--offline")
    assert culprits(answer) == [f"{registry.host}/system 1 -> 2"], answer
    assert answer["suspects"] == ["libsqlite3-0"]

    diff = project.envdoc("diff", f"docker://{good}", f"docker://{bad}", "--format=json")
    found = {(each["kind"], each["name"]) for each in json.loads(diff.stdout)["differences"]}
    assert found == {("system", "libsqlite3-0"), ("package", "demo"), ("variable", "BUILD")}


def test_a_patched_copy_that_no_index_has_is_named(registry, project):
    files = installed("vendor", "2.0+nv", WORKS)
    good = registry.build("patched:old", files | installed("lib", "1.0"))
    patch = {f"{SITE}/vendor/__init__.py": b"def train(): raise ValueError('patched')"}
    bad = registry.build("patched:new", files | patch | installed("lib", "2.0"))
    project.write("repro.py", "import vendor, lib\nvendor.train()")
    answer = project.bisect("--good", f"docker://{good}", "--bad", f"docker://{bad}")
    assert culprits(answer)[1:] == ["vendor 2.0+nv (as in old) -> 2.0+nv (as in new)"], answer


def test_an_image_against_a_freeze_and_against_this_machine(registry, demo, project):
    demo("..xx")
    project.write("repro.py", STRICT + "import demo\ndemo.train()")
    project.write("good.txt", "demo==1.0\n")
    bad = registry.build("sides:bad", installed("demo", "1.3", BROKEN))
    answer = project.bisect("--good", "good.txt", "--bad", f"docker://{bad}")
    assert culprits(answer) == ["demo 1.1 -> 1.2"], answer

    project.install("demo==1.3")
    good = registry.build("sides:good", installed("demo", "1.0", WORKS))
    answer = project.bisect("--good", f"docker://{good}")
    assert culprits(answer) == [f"image {good} -> this machine", "demo 1.1 -> 1.2"], answer


def test_the_doctor_and_the_report_look_inside_an_image(registry, project):
    files = installed("torch", "2.4.0", "import missing") | installed("a", "1", requires=["six>=2"])
    image = "docker://" + registry.build("sick:1", files, "ENV NCCL_DEBUG=INFO OWN_SETTING=private")
    report = json.loads(project.envdoc("report", image, "--format=json").stdout)["fingerprint"]
    assert report["variables"].keys() == {"LANG", "PATH", "NCCL_DEBUG"}
    assert "libc6" in [package["name"] for package in report["system_packages"]]
    assert report["host"]["libstdcxx"] and "kernel" not in report["host"]
    assert [unmet["requirement"] for unmet in report["unmet"]] == ["six>=2"]
    doctor = project.envdoc("doctor", image)
    assert doctor.returncode == 1 and "No module named 'missing'" in doctor.stdout


def test_a_fix_a_number_and_a_script_are_followed_inside(registry, project):
    """The program and Debian's `six`, which has no list of its files, move with the rest."""
    for tag, rate in enumerate((1, 2), 1):
        code = f"import six\ndef main(): print('loss', {rate})"
        files = installed("tool", f"{tag}.0", code, scripts={"tool": "tool:main"})
        files["usr/local/bin/tool"] = b"#!/usr/bin/python3\nimport tool; tool.main()"
        files |= installed("six", "2.0") if tag == 2 else {}
        registry.build(f"numbers:{tag}", files, "RUN chmod +x /usr/local/bin/tool")
    name = f"{registry.host}/numbers"
    search = ("image", f"{name}:1..2", "--offline")
    answer = project.bisect(*search, "--metric", r"loss (\d)", "--", "tool")
    assert culprits(answer) == [f"{name} 1 -> 2", "tool 1.0 -> 2.0"], answer
    answer = project.bisect(*search, "--", "python", "-c", "import six; six.PY3")
    assert culprits(answer) == [f"{name} 1 -> 2", "six 1.16.0 -> 2.0"], answer
    answer = project.bisect(*search, "--match", "loss 1", "--", "tool")
    assert answer["summary"] == f"tool 2.0 fixed it, in image {name}:2.", answer


def test_a_lost_package_is_blamed_without_what_it_required(registry, project):
    files = installed("demo", "1.0", "import aid", requires=["aid"]) | installed("aid", "1.0")
    good, bad = registry.build("lost:1", files), registry.build("lost:2")
    project.write("repro.py", "import demo")
    answer = project.bisect("image", f"{good}..2", "--offline")
    assert culprits(answer)[1:] == ["demo 1.0 -> None"], answer

    # A report of the other image repeats this one's PATH, which needs no one's consent.
    project.envdoc("report", f"docker://{bad}", "--quick", "-o", "bad.json")
    answer = project.bisect("--good", f"docker://{good}", "--bad", "bad.json")
    assert culprits(answer) == ["demo 1.0 -> None"], answer
