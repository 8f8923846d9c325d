"""What becomes of a guest's TCP connections when it is frozen, or loaded into a new VM."""

import json

from api import output_of, wait_until
from internet import ORIGIN, RAW_PORT

LOST = ["out", "mapped", "from container"]
# For each line that it is sent, it says which of its connections have anything to tell a reader.
HOLDER = f"""
import ctypes, json, socket, subprocess
# A socket in this mode closes without a word.
TCP_REPAIR = 19
def pair(address):
    server = socket.create_server((address, 0))
    return [socket.create_connection(server.getsockname()), server.accept()[0]]
def echo(address, family=socket.AF_INET):
    sock = socket.socket(family)
    sock.connect((address, {RAW_PORT}))
    sock.sendall(b"hello\\n")
    while not sock.recv(100).endswith(b"hello\\n"):
        pass
    return [sock]
held = dict(loopback=pair("127.0.0.1"), own=pair("169.254.0.2"), out=echo("{ORIGIN}"))
held["mapped"] = echo("::ffff:{ORIGIN}", socket.AF_INET6)

# From a network namespace, as in a container. The guest has no tool to translate addresses with, so one
# connection stands in for those to the outside: its other end vanishes, address and all.
def sh(script):
    subprocess.run(["sh", "-ec", script], check=True)
server = socket.create_server(("0.0.0.0", 0))
ctypes.CDLL(None).unshare(0x40000000)
sh("ip link add name in0 type veth peer name out0 netns 1; ip address add 10.9.0.2/24 dev in0; ip link set in0 up")
sh("nsenter -t1 -n sh -ec 'ip link set out0 up; for n in 1 3; do ip address add 10.9.0.$n/24 dev out0; done'")
held["container"] = [socket.create_connection(("10.9.0.1", server.getsockname()[1])), server.accept()[0]]
held["from container"] = [socket.create_connection(("10.9.0.3", server.getsockname()[1]))]
with server.accept()[0] as other_end:
    other_end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
sh("nsenter -t1 -n ip address del 10.9.0.3/24 dev out0")

def is_broken(sock):
    try:
        return sock.recv(1, socket.MSG_DONTWAIT) == b""
    except OSError as error:
        return not isinstance(error, BlockingIOError)
open("/run/ready", "w").close()
while open("/run/ask").read():
    with open("/run/answer", "w") as answer:
        json.dump([name for name, socks in held.items() if any(map(is_broken, socks))], answer)
"""


def broken(sandbox):
    return json.loads(sandbox.sh("echo > /run/ask; cat /run/answer", timeout="60s"))


def test_a_load_resets_the_connections_to_the_outside_and_no_others(wired_stack):
    sandbox = wired_stack.api.create()
    sandbox.set_policy({"cidr": f"{ORIGIN}/32", "ports": [RAW_PORT]})
    sandbox.sh("mkfifo /run/ask /run/answer")
    holder = sandbox.start('exec python3 -c "$HOLDER"', env={"HOLDER": HOLDER})
    wait_until(
        lambda: sandbox.files("stat", path="/run/ready").status == 200 or holder.get()["state"] != "running",
        "it is ready",
    )
    assert holder.get()["state"] == "running", output_of(holder.all_events(), "stderr").decode()

    sandbox.do("pause")
    snapshot = sandbox.snapshot()
    (child,) = sandbox.fork(count=1)
    assert (broken(sandbox), broken(child)) == ([], LOST)
    child.delete()
    sandbox.do("suspend")
    assert broken(sandbox) == LOST
    sandbox.do("rollback", snapshot_id=snapshot)
    assert broken(sandbox) == LOST
    assert broken(wired_stack.api.create(snapshot_id=snapshot)) == LOST
