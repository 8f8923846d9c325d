"""guestd's memory, while many calls have a reader that does not read."""

import contextlib
import socket
import time

from api import wait_until

MIB = 1 << 20
# It accepts connections, and neither reads from them nor lets them go.
DEAF_SERVER = """exec perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalPort => 9, Listen => 99);
open F, ">/run/listening"; push @held, $c while $c = $s->accept'"""


def guestd_peak_mib(sandbox):
    status = sandbox.file("GET", "/proc/1/status").body.decode()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def settle(probe, what):
    wait_until(lambda: (before := probe()) and not time.sleep(1) and before == probe(), what, 200)


def connect(api, stack, head):
    """With small buffers, so that it stalls soon."""
    host, port = api.address.split(":")
    sock = stack.enter_context(socket.socket())
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1024)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.settimeout(180)
    sock.connect((host, int(port)))
    sock.sendall(f"{head}\r\nHost: berth\r\nAuthorization: Bearer {api.key}\r\n\r\n".encode())
    return sock, sock.recv(12).split()[1]


def test_stalled_downloads_and_uploads_leave_a_small_guest_its_memory(api):
    sandbox = api.create(resources={"memory_mib": 128, "disk_mib": 768})
    sandbox.sh("mkdir /d; truncate -s 1G /d/file")
    sandbox.start(DEAF_SERVER)
    wait_until(lambda: sandbox.files("stat", path="/run/listening").status == 200, "the server listens")
    before = guestd_peak_mib(sandbox)

    uploads, sent = [], []

    def progress():
        for sock in uploads:
            with contextlib.suppress(BlockingIOError):
                while True:
                    sent.append(sock.send(bytes(MIB)))
        return sum(sent), int(sandbox.file("GET", "/proc/1/io").body.split()[1]) // MIB

    with contextlib.ExitStack() as stack:
        for route in ["files?path=/d/file", "archive?path=/d"] * 30:
            assert connect(api, stack, f"GET {sandbox.path}/{route} HTTP/1.1")[1] == b"200"
        upgrade = f"POST {sandbox.path}/ports/9:connect HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: tcp"
        for _ in range(30):
            sock, status = connect(api, stack, upgrade)
            assert status == b"101"
            sock.setblocking(False)
            uploads.append(sock)
        settle(progress, "all have stalled")
        data = bytes(range(256)) * 8192
        sandbox.file("PUT", "/other", data).expect(200)
        assert sandbox.file("GET", "/other").body == data
        assert guestd_peak_mib(sandbox) - before < 24
