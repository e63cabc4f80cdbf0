"""Nothing is lost, left running, leaked or misjudged when things go wrong."""

import json
import os
import random
import signal
import time

import pytest
from support.project import culprits, running, wait_until

ANSWER = ["demo 1.1 -> 1.2"]


@pytest.mark.parametrize("fault", [429, 500, "cut", "stall"])
@pytest.mark.slow
def test_a_network_fault_is_no_verdict(demo, index, project, fault):
    demo("..xx")
    index.faults["demo-1.2"] = fault
    done = project.envdoc("bisect", "demo", "1..1", env={"UV_HTTP_TIMEOUT": "1"})
    assert (done.returncode, done.stdout) == (2, "")
    assert "says nothing of the release" in done.stderr
    index.faults.clear()
    answer = project.bisect("demo", "1..1", env={"UV_HTTP_TIMEOUT": "1"})
    assert (culprits(answer), answer["skipped"]) == (ANSWER, [])
    assert "Resumed" in answer["notes"][0]


@pytest.mark.parametrize("fault", [401, 500, "cut"])
def test_a_fault_on_a_dependencys_page_is_no_verdict(demo, index, project, fault):
    index.add("lib", "1.0")
    demo("..xx", requires=["lib"])
    index.faults["simple/lib"] = fault
    done = project.envdoc("bisect", "demo", "1..1")
    assert (done.returncode, done.stdout) == (2, "")


def test_a_private_index_from_pips_settings(demo, index, project, tmp_path):
    demo("..xx")
    index.login = "reader:hunter2-hunter2"
    assert "refused the request (401)" in project.envdoc("bisect", "demo", "1..1").stderr
    settings = tmp_path / "pip.conf"
    settings.write_text(f"[global]\nindex-url = {index.url.replace('//', f'//{index.login}@')}")
    env = {"PIP_CONFIG_FILE": str(settings), "UV_DEFAULT_INDEX": ""}
    done = project.envdoc("bisect", "demo", "1..1", "--format", "json", env=env)
    assert culprits(json.loads(done.stdout)) == ANSWER
    stored = b"".join(
        path.read_bytes()
        for path in project.cache.rglob("*")
        if path.is_file() and not path.is_symlink()
    )
    assert b"hunter2" not in stored + (done.stdout + done.stderr).encode()


@pytest.mark.slow
def test_no_network(demo, index, project, tmp_path):
    demo("..xx")
    links = index.save(tmp_path / "wheel house")
    project.bisect("demo", "1..1")
    index.requests.clear()
    assert culprits(project.bisect("demo", "1..1", "--offline")) == ANSWER
    assert index.requests == []
    env = {"UV_DEFAULT_INDEX": "http://127.0.0.1:1/simple"}
    assert culprits(project.bisect("demo", "1..1", "--find-links", links, env=env)) == ANSWER


def stall_on_1_1(project, counter):
    """The first time only. The counter reaches 2 once the daemon has started."""
    project.write(
        "repro.py",
        f"""
        import subprocess, time, demo
        if demo.__version__ == "1.1" and {counter.number} == 1:
            subprocess.run(["sh", "-c", "setsid sleep 600 &"])
            {counter.number}
            time.sleep(600)
        demo.train()
        """,
    )


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL]
)
def test_an_interrupted_search_resumes(demo, project, counter, number):
    demo("..xx")
    stall_on_1_1(project, counter)
    with project.start("bisect", "demo", "1..1") as search:
        wait_until(lambda: len(counter.told) == 2)
        os.killpg(search.pid, number)
        search.communicate()
    assert search.returncode == (-9 if number == signal.SIGKILL else 130)
    wait_until(lambda: not running(project.folder))
    answer = project.bisect("demo", "1..1")
    assert (culprits(answer), "Resumed" in answer["notes"][0]) == (ANSWER, True)
    assert project.bisect("demo", "1..1")["notes"] == []


@pytest.mark.slow
def test_an_edited_project_starts_again(demo, project, counter):
    demo("..xx")
    stall_on_1_1(project, counter)
    with project.start("bisect", "demo", "1..1") as search:
        wait_until(lambda: len(counter.told) == 2)
        assert "a search is using the cache" in project.envdoc("cache", "prune").stderr
        search.send_signal(signal.SIGINT)
        search.communicate()
    project.write("model.py", "")
    assert project.bisect("demo", "1..1")["notes"] == []


@pytest.mark.parametrize("rounds", [50])
@pytest.mark.slow
def test_signals_at_random_moments(demo, project, rounds):
    demo("..xx")
    chance = random.Random(rounds)
    for _ in range(rounds):
        project.envdoc("cache", "prune")
        with project.start("bisect", "demo", "1..1") as search:
            time.sleep(chance.uniform(0.2, 2))
            os.killpg(search.pid, chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
            assert "Traceback" not in search.communicate()[1]
        wait_until(lambda: not running(project.folder))
        assert culprits(project.bisect("demo", "1..1")) == ANSWER


def test_two_searches_share_a_cache(demo, project):
    demo("..xx")
    searches = [project.start("bisect", "demo", "1..1", "--format=json") for _ in range(2)]
    assert [culprits(json.loads(search.communicate()[0])) for search in searches] == [ANSWER] * 2


@pytest.mark.slow
def test_a_corrupt_cache_is_rebuilt(demo, project):
    demo("..xx")
    project.bisect("demo", "1..1")
    for pattern in (
        "packages/demo-1.1*/**/*.py",
        "bytecode/*",
        "listings/*",
        "environments/*/*.cfg",
    ):
        for path in project.cache.glob(pattern):
            path.write_bytes(b"\xff junk")
    assert culprits(project.bisect("demo", "1..1")) == ANSWER
    assert "installed releases" in project.envdoc("cache").stdout
    project.envdoc("cache", "prune")
    assert not list(project.cache.glob("packages/*"))


@pytest.mark.slow
def test_an_unruly_repro(demo, project):
    demo("..xx")
    project.write(
        "repro.py",
        """
        import os, sys, time, demo
        sys.stdin.read()
        if not os.fork():
            os.setsid()
            time.sleep(600)
        for _ in range(100):
            os.write(1, b"\\xff\\xfe" * 500_000 + b"\\n")
        demo.train()
        """,
    )
    assert culprits(project.bisect("demo", "1.1..1.2")) == ANSWER
    assert not running(project.folder)
    assert all(path.stat().st_size < 60 << 20 for path in project.cache.glob("searches/*/*.log"))
