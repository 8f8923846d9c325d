"""The jail from inside. A berth-priv of the test's own runs probe.c in the VMM's place, beside a live stack."""

import hashlib
import os
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from api import wait_until
from stack import BUILD, CLEAN_ENV, ROOT, SANITIZED, SANITIZER_REPORT, protoc

pytestmark = pytest.mark.core
MIB = 1 << 20
NODE_UID = 1899000001
JAIL_UIDS = 1899000100


class Priv:
    def __init__(self, directory, vmm):
        self.dir, self.pool, self.vmm, self.group = directory, directory / "pool", vmm, f"probe-{uuid.uuid4().hex}"
        probe = SANITIZED / "tests/probe"
        settings = {
            "node.pool_dir": self.pool,
            "priv.socket": directory / "priv.sock",
            "priv.node_uid": NODE_UID,
            "priv.jail_uid_base": JAIL_UIDS,
            "priv.cgroup": self.group,
            "priv.vmm": vmm,
            f"priv.{vmm}": probe,
        }
        self.command = [BUILD / "bin/berth-priv", *(f"--set={key}={value}" for key, value in settings.items())]
        self.memory = self.file("images/base_probe/memory", os.urandom(MIB), 0o666)

    def file(self, name, content=b"", mode=0o660):
        path = self.pool / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)
        os.chown(path, NODE_UID, 0)
        return path

    def new_vm(self):
        vm = f"vm_{uuid.uuid4().hex[:20]}"
        for name in ["disk", "state", "freed", "diff"]:
            self.file(f"vms/{vm}/{name}")
        return vm

    def connect(self):
        self.connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.connection.settimeout(60)
        os.seteuid(NODE_UID)
        try:
            return self.connection.connect_ex(str(self.dir / "priv.sock")) == 0 or self.connection.close()
        finally:
            os.seteuid(0)

    def ask(self, text, fds=()):
        socket.send_fds(self.connection, [protoc("encode", "priv.Request", f"serial: 1 {text}".encode())], fds)
        return protoc("decode", "priv.Response", self.connection.recv(65536)).decode()

    def launch(self, vm, *arguments, image="base_probe"):
        """berth-priv's answer, and all that the probe printed."""
        words = " ".join(f'arguments: "{argument}"' for argument in arguments)
        size = "resources {vcpu: 1 memory_mib: 128 disk_mib: 64}"
        reader, writer = os.pipe()
        answer = self.ask(f'launch {{vm_id: "{vm}" image: "{image}" {size} {words}}}', [writer])
        os.close(writer)
        with open(reader) as output:
            return answer, dict(line.rstrip().rsplit(" ", 1) for line in output)

    def limit(self, vm, *names):
        cgroups = Path("/sys/fs/cgroup")
        found = [
            path for top in ["", "*/"] for name in names for path in cgroups.glob(f"{top}{self.group}/{vm}/{name}")
        ]
        return found[0].read_text().split()[0]


@pytest.fixture(params=["qemu", "firecracker"])
def priv(request, scratch):
    priv = Priv(scratch, request.param)
    process = subprocess.Popen(priv.command, env=CLEAN_ENV, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: process.poll() is not None or priv.connect(), "berth-priv listens")
        assert process.poll() is None, process.stderr.read()
        with priv.connection:
            yield priv
    finally:
        process.terminate()
        log = process.communicate()[1]
        subprocess.run([*priv.command, "sweep"], env=CLEAN_ENV, check=True)
    assert not SANITIZER_REPORT.search(log), log


def test_a_program_in_the_vmm_s_place_reaches_nothing_else(stack, sandbox, priv):
    neighbour, vm, other = stack.vm_of(sandbox), priv.new_vm(), priv.new_vm()
    paths = [ROOT, "/etc/passwd", "/proc/1", "/sys/fs", priv.pool, stack.dir / "pool/vms" / neighbour / "disk"]
    paths += [f"/vm/../..{priv.pool}", f"/usr/../..{priv.pool}", *stack.dir.glob("pool/cache/*/disk")]
    pids = [os.getpid(), stack.vmms()[neighbour], *(service["pid"] for service in stack.status()["services"])]
    before = hashlib.sha256(priv.memory.read_bytes()).digest()
    with socket.socket(socket.AF_UNIX) as abstract, socket.socket(socket.AF_UNIX) as named:
        for listener, name in [(abstract, f"\0{priv.group}"), (named, str(priv.dir / "open.sock"))]:
            listener.bind(name)
            listener.listen()
        (priv.dir / "open.sock").chmod(0o777)
        sockets = [priv.dir / "open.sock", stack.dir / "run/priv.sock"]
        arguments = [f"path:{p}" for p in paths] + [f"pid:{p}" for p in pids] + [f"socket:{p}" for p in sockets]
        _, seen = priv.launch(vm, *arguments, f"abstract:{priv.group}")

    def named(prefix, *results):
        return {
            n.removeprefix(prefix) for n, r in seen.items() if n.startswith(prefix) and (not results or r in results)
        }

    assert [seen[name] for name in ["finished", "own-copy", "own-disk", "own-tap"]] == ["ok"] * 4
    assert (named("never:", "ok"), len(named("never:")) > 35) == (set(), True)
    assert named("pid:", "ESRCH") == {str(pid) for pid in pids}
    assert (seen["self"], seen["parent"]) == ("1", "0")
    assert JAIL_UIDS <= int(seen["user"]) != int(priv.launch(other)[1]["user"])

    is_qemu = priv.vmm == "qemu"
    assert named("descriptor:") == set("0123" if is_qemu else "012")
    writable = {"/vm/disk", "/vm/state", *(["/vm/freed"] if is_qemu else ["/vm/diff", "/dev/net/tun"])}
    assert named("write:", "ok") - {"/dev/kvm", "/run/new"} == writable
    assert {name for name in named("write:") - named("write:", "ok") if not name.startswith("/usr/")} == {
        "/vm/memory",
        "/dev/urandom",
    }
    assert named("create:", "ok") == (set() if is_qemu else {"/run"})
    assert hashlib.sha256(priv.memory.read_bytes()).digest() == before


def test_a_program_in_the_vmm_s_place_meets_its_limits(priv):
    vm = priv.new_vm()
    _, seen = priv.launch(vm, "threads", "memory")
    assert 100 < int(seen["threads"]) < 130
    assert (128 < int(seen["memory"]) <= 128 + 256, "finished" in seen) == (True, False)
    assert (seen["descriptors"], seen["never:reserve-by-ioctl"]) == ("1024", "ENOSYS")
    assert seen["never:grow-disk"] == "EFBIG"
    assert priv.limit(vm, "cpu.max", "cpu.cfs_quota_us") == "200000"


def test_berth_priv_takes_ids_and_follows_no_link(priv):
    precious = priv.dir / "precious"
    precious.write_text("untouched")
    os.chown(precious, NODE_UID, 0)

    def refused(vm, cause, **options):
        answer, seen = priv.launch(vm, **options)
        assert (cause in answer, seen) == (True, {}), answer

    refused(f"{priv.new_vm()}/../{priv.new_vm()}", "malformed")
    refused(priv.new_vm(), "malformed", image="../images/base_probe")
    for replace, cause in [(os.symlink, "symbolic links"), (os.link, "not a plain file")]:
        vm = priv.new_vm()
        (priv.pool / "vms" / vm / "disk").unlink()
        replace(precious, priv.pool / "vms" / vm / "disk")
        refused(vm, cause)
    vm = priv.new_vm()
    shutil.move(priv.pool / "vms" / vm, priv.dir / "elsewhere")
    os.symlink(priv.dir / "elsewhere", priv.pool / "vms" / vm)
    refused(vm, "symbolic links")
    vm = priv.new_vm()
    os.chown(priv.pool / "vms" / vm / "disk", 0, 0)
    refused(vm, "not a plain file")
    assert (precious.read_text(), precious.stat().st_gid) == ("untouched", 0)

    assert "unknown request" in priv.ask("")
    for kind in ["inspect", "sockets", "promote"]:
        assert "there is no jail" in priv.ask(f'{kind} {{vm_id: "{priv.new_vm()}"}}')
        assert "malformed" in priv.ask(f'{kind} {{vm_id: "../1"}}')
