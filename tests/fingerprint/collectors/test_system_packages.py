from envdoc.fingerprint.collectors.jobs import Children
from envdoc.fingerprint.collectors.system_packages import collect_system_packages

DPKG = """\
Package: libnccl2
Status: hold ok installed
Version: 2.19.4-1+cuda12.3
Description: collectives
 Version: not a field

Package: removed
Status: deinstall ok config-files
Version: 1.0
"""


def test_dpkg_and_apk_list_what_is_still_installed(machine):
    tree = machine(
        {
            "var/lib/dpkg/status": DPKG,
            "var/lib/dpkg/status.d/libc6": "Package: libc6\nVersion: 2.36-9\n",
            "lib/apk/db/installed": "C:Q1x=\nP:musl\nV:1.2.5-r0\n\nP:zlib\nV:1.3.1-r1\n",
        }
    )
    found = [f"{each.name} {each.version}" for each in collect_system_packages(tree, Children())]
    assert found == ["libc6 2.36-9", "libnccl2 2.19.4-1+cuda12.3", "musl 1.2.5-r0", "zlib 1.3.1-r1"]
