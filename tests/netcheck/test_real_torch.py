"""On real torch: under each launcher, and on eight hosts made of network namespaces."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.hosts import Hosts, can_make_hosts

pytestmark = pytest.mark.slow

ENVDOC = str(Path(sys.executable).with_name("envdoc"))
HOSTS = 8


def environment(require, variable):
    require(folder := os.environ.get(variable), f"needs {variable}: see `nox -s netcheck`")
    return folder


@pytest.fixture
def torch(require):
    return environment(require, "ENVDOC_TORCH_ENV")


@pytest.fixture
def old_torch(require):
    return environment(require, "ENVDOC_OLD_TORCH_ENV")


@pytest.fixture
def hosts(require):
    require(can_make_hosts(), "needs root, iproute2 and nftables")
    made = Hosts(HOSTS)
    yield made
    made.close()


def launched(launcher, torch):
    command = [*launcher, ENVDOC, "netcheck", "--python", torch, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert document["findings"] == []
    assert document["overall"]["timings"][-1]["size"] >= 256 << 10
    return document["launcher"], len(document["overall"]["ranks"])


def test_alone(torch, old_torch):
    assert launched([], torch) == launched([], old_torch) == (None, 2)


def test_under_torchrun(torch):
    torchrun = [f"{torch}/bin/torchrun", "--standalone", "--nproc-per-node=3", "--no-python"]
    assert launched(torchrun, torch) == ("torchrun", 3)


def test_under_mpirun(torch, require):
    mpirun = f"{environment(require, 'ENVDOC_MPI_ENV')}/bin/mpirun"
    launcher = [mpirun, "--allow-run-as-root", "--oversubscribe", "-np", "3"]
    assert launched(launcher, torch) == ("mpirun", 3)


@pytest.mark.slurm
def test_under_srun(torch, require):
    is_running = shutil.which("srun") and os.path.exists("/etc/slurm/slurm.conf")
    require(is_running, "needs `containers/slurm.sh start`")
    assert launched(["srun", "--ntasks", "3"], torch) == ("srun", 3)


def findings(hosts, pythons, **layout):
    ended = hosts.netcheck(pythons, "--format", "json", **layout)
    (printed,) = [each.stdout for each in ended.values() if each.stdout]
    found = json.loads(printed)["findings"]
    print(json.dumps(found, indent=1))
    errors = any(each["severity"] == "error" for each in found)
    assert {each.returncode for each in ended.values()} == {int(errors)}
    assert "trainer-a" not in printed
    assert "10.99.0." not in printed
    return [(each["id"], each.get("ranks")) for each in found]


def test_a_small_mtu(hosts, torch):
    hosts.small_mtu(5)
    assert findings(hosts, [torch] * HOSTS) == [("mtu-mismatch", [5])]


def test_a_small_mtu_on_the_host_of_rank_0(hosts, torch):
    hosts.small_mtu(0)
    assert findings(hosts, [torch] * HOSTS) == [("mtu-mismatch", [0])]


def test_a_blocked_pair(hosts, torch):
    hosts.block(1, 6)
    assert findings(hosts, [torch] * HOSTS) == [("link-blocked", [1, 6])]


def test_a_wrong_interface(hosts, torch):
    hosts.hosts[3].sh("ip link add mgmt0 up type bridge", "ip addr add 10.1.0.3/24 dev mgmt0")
    hosts.variables[3]["GLOO_SOCKET_IFNAME"] = "mgmt0"
    assert findings(hosts, [torch] * HOSTS) == [("nccl-wrong-interface", [3])]


def test_an_interface_on_which_gloo_only_gets_by(hosts, torch):
    hosts.variables[3]["GLOO_SOCKET_IFNAME"] = "docker0"
    assert findings(hosts, [torch] * HOSTS) == [("nccl-wrong-interface", [3])]


def test_a_slow_link(hosts, torch):
    hosts.slow(2, "100mbit")
    assert findings(hosts, [torch] * HOSTS) == [("slow-link", [2])]


def test_packet_loss(hosts, torch):
    hosts.lose(4, percent=2)
    assert findings(hosts, [torch] * HOSTS) == [("packet-loss", [4])]


@pytest.mark.parametrize("missing", [6, 0])
def test_a_missing_rank(hosts, torch, missing):
    pythons = [None if host == missing else torch for host in range(HOSTS)]
    assert findings(hosts, pythons) == [("rank-missing", [missing])]


def test_a_different_torch(hosts, torch, old_torch):
    pythons = [old_torch if host == 7 else torch for host in range(HOSTS)]
    assert findings(hosts, pythons) == [("torch-differs-between-ranks", [7])]


def test_the_old_torch_everywhere_and_two_ranks_a_host(require, old_torch):
    require(can_make_hosts(), "needs root, iproute2 and nftables")
    with contextlib.closing(Hosts(3)) as three:
        assert findings(three, [old_torch] * 3, per_host=2) == []
        three.small_mtu(1)
        assert findings(three, [old_torch] * 3, per_host=2) == [("mtu-mismatch", [2, 3])]


@pytest.mark.parametrize("run", range(20))
def test_healthy(hosts, torch, run):
    assert findings(hosts, [torch] * HOSTS) == []
