"""A stand-in takes the guest's end of one sandbox's channel, and misbehaves."""

import contextlib
import http.client
import os
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import wait_until

MAGIC, ODD, WORD = 0x48B7E2F1, 0x9E3779B97F4A7C15, (1 << 64) - 1


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Protobuf, from (number, value) pairs."""
    return b"".join(
        varint(n << 3) + varint(v) if isinstance(v, int) else varint(n << 3 | 2) + varint(len(v)) + v for n, v in fields
    )


def frame(nonce, body):
    total = ((nonce ^ len(body)) * ODD + 1) & WORD
    for (word,) in struct.iter_unpack("<Q", body + bytes(8 - len(body) % 8)):
        total = (((total << 29 | total >> 35) & WORD ^ word) * ODD) & WORD
    return struct.pack("<IQII", MAGIC, nonce, len(body), (((total ^ total >> 32) * ODD) & WORD) >> 32) + body


class StandIn:
    def __init__(self, listener):
        self.listener, self.connection = listener, None

    def read_frame(self):
        while padding := len(waiting := self.input.peek(1)) - len(waiting.lstrip(b"\0")):
            self.input.read(padding)
        _, self.nonce, size, _ = struct.unpack("<IQII", self.input.read(20))
        return self.input.read(size)

    def accept(self):
        self.close()
        self.connection, _ = self.listener.accept()
        self.connection.settimeout(60)
        self.input = self.connection.makefile("rb")
        self.read_frame()
        self.send(frame(self.nonce, message((1, message((1, 1))))))

    def close(self):
        if self.connection:
            self.input.close()
            self.connection.close()

    def send(self, data):
        self.connection.sendall(data)

    def packet(self, stream_id, *fields):
        return frame(self.nonce, message((2, b"\x09" + stream_id + message(*fields))))

    def next_call(self, containing=b""):
        """The id of the next stream whose packet has a payload with these bytes in it."""
        while containing not in (body := self.read_frame()) or len(body) < 24:
            continue
        return body[body.index(b"\x09", 2) + 1 :][:8]

    def is_hung_up_on(self, data, times=1):
        with contextlib.suppress(ConnectionError):
            for _ in range(times):
                self.send(data)
            while self.input.read1(65536):
                continue
        return True


@pytest.fixture
def hostile(stack, api):
    """The sandbox and its stand-in. Afterwards its neighbour, and every service, must be unharmed."""
    sandbox, neighbour = api.create(), api.create()
    directory = os.open(stack.dir / "pool/vms" / stack.vm_of(sandbox), os.O_PATH)
    path = f"/proc/self/fd/{directory}/channel.sock"
    os.unlink(path)
    with socket.create_server(path, family=socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as pool:
        os.chmod(path, 0o777)
        os.close(directory)
        listener.settimeout(60)
        stack.kill("node")
        services, memory, over = stack.status()["services"], stack.memory_mib(), threading.Event()

        def keep_working():
            while not over.wait(0.1):
                assert neighbour.sh("echo fine") == "fine\n"

        working = pool.submit(keep_working)
        guest = StandIn(listener)
        try:
            guest.accept()
            yield sandbox, guest
            stack.assert_memory_flat(memory)
        finally:
            over.set()
            guest.close()
        working.result()
    assert stack.status()["services"] == services
    sandbox.delete()


def test_malformed_and_oversized_frames_cost_the_connection(hostile):
    _, guest = hostile
    for make in [
        lambda: os.urandom(100000),
        lambda: struct.pack("<IQII", MAGIC, guest.nonce, 0xFFFFFFFF, 0),
        lambda: frame(guest.nonce, b"\xff" * 50),
        lambda: frame(guest.nonce, b"\x1a\x00")[:-1] + b"\x01",
        lambda: frame(guest.nonce ^ 1, b"\x1a\x00"),
    ]:
        assert guest.is_hung_up_on(make())
        guest.accept()


def test_a_flood_that_nobody_asked_for_costs_the_connection(hostile):
    _, guest = hostile
    assert guest.is_hung_up_on(guest.packet(os.urandom(8), (3, bytes(60000))), times=20000)
    guest.accept()
    assert guest.is_hung_up_on(frame(guest.nonce, b"\x1a\x00") * 1000, times=20000)


@pytest.mark.full
def test_a_guest_that_stops_reading_holds_up_only_its_own_callers(hostile):
    sandbox, guest = hostile

    data = bytes(30 << 20)

    def upload(_):
        with contextlib.suppress(ConnectionError):
            return sandbox.file("PUT", "/x", data).status

    with ThreadPoolExecutor(12) as pool:
        uploads = pool.map(upload, range(12))
        guest.next_call(b"/x")
        wait_until(lambda: len(guest.connection.recv(1 << 20, socket.MSG_PEEK)) > 100000, "its socket fills")
        threading.Event().wait(3)
        sandbox.delete()
        assert set(uploads) <= {404, None}


@pytest.mark.full
def test_answers_that_break_the_protocol_fail_only_their_call(hostile):
    sandbox, guest = hostile

    def answer(call, *responses):
        with ThreadPoolExecutor(1) as pool:
            marker = f"/marker{os.urandom(4).hex()}"
            result = pool.submit(call, marker)
            stream_id, offset = guest.next_call(marker.encode()), 0
            for response in responses:
                guest.send(guest.packet(stream_id, (2, offset), (3, response)))
                offset += len(response)
            return result.result()

    def stat(path):
        return sandbox.files("stat", path=path)

    def read(path):
        return sandbox.file("GET", path)

    answer(stat, b"\xff\xff").refused(500, "internal", "broke the protocol")
    answer(stat, message((2, b""))).refused(500, "internal", "broke the protocol")
    answer(stat, message((1, message((1, 999), (2, b"\xff\n"))))).refused(500, "internal", "\ufffd")
    odd = answer(stat, message((20, message((1, b"\xff\0/"), (2, (1 << 32) - 1), (3, WORD), (4, 1 << 62))))).expect(200)
    assert odd["modified_at"].startswith("9999-")
    answer(read, message((21, message((1, 1), (4, WORD))))).refused(500, "internal")
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        answer(read, message((21, message((1, 1), (4, 2)))), message((22, message((1, b"okHTTP/1.1 200 Smuggled")))))
