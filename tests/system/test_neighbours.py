"""A guest that takes all it can harms only itself."""

import subprocess
import time

import pytest
from api import wait_until
from stack import VMM, Stack, proc_status

MIB = 1 << 20


def used_mib(*paths):
    return int(subprocess.check_output(["du", "-cms", *paths], text=True).split()[-2])


def assert_served(sandbox):
    for number in range(5):
        assert sandbox.sh(f"echo {number} > /file; sync; cat /file") == f"{number}\n"


@pytest.mark.core
def test_a_guest_that_spins_leaves_its_neighbour_answering(api, sandbox):
    greedy = api.create(resources={"vcpu": 4})
    greedy.start("for i in 1 2 3 4; do while :; do :; done & done; wait")
    wait_until(lambda: int(greedy.sh("pgrep -c bash || true")) >= 5, "it spins")
    assert_served(sandbox)
    assert_served(api.create())


def test_a_guest_that_fills_its_disk_takes_no_more_than_its_size(stack, api, sandbox):
    greedy = api.create(resources={"disk_mib": 768})
    filling = greedy.start("cat /dev/zero > /full; sync; dd if=/dev/zero of=/dev/vda bs=1M seek=1000 oflag=direct")
    assert_served(sandbox)
    filling.ended()
    assert int(greedy.sh("df --output=avail / | tail -1")) == 0
    folder = stack.dir / "pool/vms" / stack.vm_of(greedy)
    assert (folder / "disk").stat().st_size == (768 + 256) * MIB
    assert 600 < used_mib(folder) <= 768 + 256 + 1
    assert_served(sandbox)


@pytest.mark.core
def test_a_guest_that_floods_its_console_fills_nothing_on_the_host(stack, api, sandbox):
    def footprint():
        files = [path for path in folder.iterdir() if path.name != "disk"] + [*stack.dir.glob("log/*")]
        return sum(path.stat().st_size for path in files)

    greedy = api.create()
    folder = stack.dir / "pool/vms" / stack.vm_of(greedy)
    vmm = stack.vmms()[folder.name]
    memory, files = stack.memory_mib(), footprint()
    flood = greedy.start("yes 'a flood of text' | head -c 80K > /dev/console")
    assert_served(sandbox)
    assert flood.ended()["exit_code"] == 0
    assert footprint() - files < 16 << 10
    stack.assert_memory_flat(memory)
    assert int(proc_status(vmm)["RssAnon"].split()[0]) >> 10 < 200
    assert_served(greedy)


@pytest.mark.core
@pytest.mark.full
def test_rate_limits_hold_and_follow_the_node_that_loads_a_snapshot(scratch):
    def seconds_to_write(mib):
        start = time.monotonic()
        sandbox.sh(f"dd if=/dev/zero of=/file bs=64K count={mib * 16} oflag=direct", timeout="100s")
        return time.monotonic() - start

    def tap_bytes():
        with open(f"/proc/{stack.vmms()[stack.vm_of(sandbox)]}/net/dev") as table:
            return int(next(line for line in table if "tap0:" in line).split()[1])

    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        sandbox = stack.api.create()
        assert stack.admin("down").returncode == 0
        stack.settings += ("node.disk_mib_per_s=1", "node.network_mib_per_s=1")
        sandbox.api = stack.up().api
        sandbox.do("wake")
        # A limit only ever makes it slower, so a slow machine cannot fail this.
        assert seconds_to_write(8) > 6
        if VMM != "firecracker":
            return
        start, before = time.monotonic(), tap_bytes()
        sandbox.exec("python3", "-c", BROADCAST)
        assert MIB < tap_bytes() - before < (time.monotonic() - start + 1) * MIB


# To the sandbox's own link, which ends at its tap.
BROADCAST = """
import socket, time
s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
end = time.time() + 10
while time.time() < end:
    s.sendto(bytes(60000), ("169.254.0.3", 9))
"""
