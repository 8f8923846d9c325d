"""What a VMM's process has, seen from the host."""

import hashlib
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest
from api import wait_until
from stack import ROOT, VMM, proc_status

pytestmark = pytest.mark.core


def test_each_vmm_is_confined_as_a_user_of_its_own(stack, api):
    pids = [stack.vmms()[stack.vm_of(api.create())] for _ in range(2)]
    statuses = [proc_status(pid) for pid in pids]
    assert len({status["Uid"] for status in statuses} | {proc_status(os.getpid())["Uid"]}) == 3
    for status in statuses:
        assert {int(status[name], 16) for name in ["CapEff", "CapPrm", "CapBnd", "CapAmb"]} == {0}
        assert (status["NoNewPrivs"], status["Seccomp"], status["NSpid"].split()[-1]) == ("1", "2", "1")
    for kind in ["mnt", "pid", "net", "ipc", "uts", "cgroup"]:
        assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in [*pids, os.getpid()]}) == 3

    mounts = [line.split() for line in Path(f"/proc/{pids[0]}/mountinfo").read_text().splitlines()]
    access = {mount[4]: mount[5].split(",")[0] for mount in mounts}
    own = ["/vm/disk", "/vm/state", *(["/vm/freed"] if VMM == "qemu" else ["/vm/diff", "/run"])]
    assert access.pop("/usr/bin", None) == ("ro" if VMM == "firecracker" else None)
    assert access == {"/": "ro", "/usr": "ro", "/vm/memory": "ro", **dict.fromkeys(own, "rw")}
    assert os.listdir(f"/proc/{pids[0]}/root/usr/bin") == ["qemu-system-x86_64" if VMM == "qemu" else VMM]
    limits = [path.read_text() for group in stack.cgroups() for path in group.glob("vm_*/pids.max")]
    assert limits
    assert "max\n" not in limits


def test_the_guest_s_network_has_no_way_out(stack, sandbox):
    pid = stack.vmms()[stack.vm_of(sandbox)]

    def inside(*command):
        return subprocess.check_output(["nsenter", f"--net=/proc/{pid}/ns/net", "ip", *command], text=True)

    assert [line.split()[0] for line in inside("-brief", "link").splitlines()] == ["lo", "tap0"]
    assert [line.split()[:3] for line in inside("route").splitlines()] == [["169.254.0.0/30", "dev", "tap0"]]
    assert inside("-6", "address") + inside("-6", "route") == ""
    assert sandbox.sh("ls /sys/class/net") == "eth0\nlo\n"


def test_freed_memory_goes_back_and_the_shared_file_never_changes(stack, api):
    def digest():
        with open(f"/proc/{pid}/root/vm/memory", "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def private_mib():
        return int(proc_status(pid)["RssAnon"].split()[0]) // 1024

    sandbox, sibling = api.create(), api.create()
    pid = stack.vmms()[stack.vm_of(sandbox)]
    before = digest()
    process = sandbox.start(
        "python3 -c \"x = b'x' * (300 << 20); input()\"; echo 3 > /proc/sys/vm/drop_caches", stdin=True
    )
    wait_until(lambda: private_mib() > 300, "the guest has touched the memory")
    process.write(b"\n")
    wait_until(lambda: private_mib() < 170, "the host has most of it back")
    assert digest() == before
    assert sibling.sh("python3 -c 'print(6*7)'") == "42\n"


def test_berth_priv_serves_only_the_node_agent(stack):
    path = stack.dir / "run/priv.sock"
    assert (path.stat().st_uid, path.stat().st_mode & 0o777) == (
        int(proc_status(stack.service("node")["pid"])["Uid"].split()[0]),
        0o600,
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(30)
        connection.connect(str(path))
        assert connection.recv(100) == b""


def test_the_other_services_have_no_privilege_and_run_under_seccomp(stack):
    for name in ["edge", "scheduler", "credential", "node", "volume"]:
        for thread in Path(f"/proc/{stack.service(name)['pid']}/task").iterdir():
            status = proc_status(thread.name)
            assert {int(status[kind], 16) for kind in ["CapInh", "CapEff", "CapPrm", "CapBnd", "CapAmb"]} == {0}
            assert (status["NoNewPrivs"], status["Seccomp"], status["Groups"].strip()) == ("1", "2", "")


def test_the_programs_are_built_hardened():
    for program in (ROOT / "build/bin").glob("berth*"):
        facts = subprocess.check_output(["readelf", "--wide", "-dls", program], text=True)
        for wanted in ["PIE", "NOW", "GNU_RELRO", "__stack_chk_fail", "printf_chk"]:
            assert wanted in facts, (program, wanted)
        assert re.search(r"GNU_STACK.* RW ", facts)
