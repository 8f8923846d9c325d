"""Clients that are slow, many or oversized. Others are served meanwhile, and the edge's memory has a bound."""

import contextlib
import resource
import selectors
import socket
import time

import pytest
from api import wait_until
from stack import ROOT, Stack, proc_status
from test_http import statuses


class Crowd:
    def __init__(self, stack):
        self.stack, self.sockets, self.pid = stack, [], stack.service("edge")["pid"]
        self.sandbox = stack.api.create()
        self.before = self.memory_mib()

    def memory_mib(self):
        return int(proc_status(self.pid)["RssAnon"].split()[0]) / 1024

    def connect(self, count, data=b"", receive_buffer=None):
        host, port = self.stack.api.address.split(":")
        made = [socket.socket() for _ in range(count)]
        self.sockets += made
        for each in made:
            if receive_buffer:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
            each.connect((host, int(port)))
            each.setblocking(False)
            each.send(data)
        return made

    def post(self, length, path="/v1/sandboxes"):
        key = self.stack.api.key
        return f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}\r\n\r\n".encode()

    def check(self, most_mib):
        assert self.sandbox.sh("echo served") == "served\n"
        assert self.memory_mib() - self.before < most_mib

    def first_answers(self, sockets, seconds, trickle=b""):
        """The status that each gets, or None for a connection that is just closed."""
        answers, deadline = [], time.monotonic() + seconds
        with selectors.DefaultSelector() as waiting:
            for each in sockets:
                waiting.register(each, selectors.EVENT_READ)
            while waiting.get_map():
                assert time.monotonic() < deadline, f"{len(waiting.get_map())} got no answer"
                time.sleep(1 if trickle else 0)
                for key, _ in waiting.select(0 if trickle else 1):
                    answers.append([*statuses(key.fileobj.recv(4096)), None][0])
                    waiting.unregister(key.fileobj)
                for key in waiting.get_map().values():
                    with contextlib.suppress(OSError):
                        key.fileobj.send(trickle)
        return set(answers)


@pytest.fixture(scope="module")
def plain_stack(shared_scratch):
    """Without the sanitizers, whose own memory would be most of what is measured."""
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with Stack(
        shared_scratch / "abuse", "node.pool_size=0", "edge.max_connections=5100", build=ROOT / "build"
    ) as stack:
        yield stack


@pytest.fixture
def crowd(plain_stack):
    crowd = Crowd(plain_stack)
    yield crowd
    for each in crowd.sockets:
        each.close()
    wait_until(lambda: len(list((ROOT / f"/proc/{crowd.pid}/fd").iterdir())) < 100, "the edge has let them go")
    assert plain_stack.service("edge")["pid"] == crowd.pid
    plain_stack.api.delete_all()


def test_idle_connections_cost_little_and_make_way_for_new_ones(crowd):
    idle = crowd.connect(5000)
    crowd.check(most_mib=24)
    crowd.connect(300)
    assert crowd.first_answers(idle[:200], 30) == {None}
    crowd.check(most_mib=24)


@pytest.mark.full
def test_idle_connections_are_closed(crowd):
    assert crowd.first_answers(crowd.connect(5000), 120) == {None}


def test_heads_that_trickle_in_are_timed_out(crowd):
    slow = crowd.connect(1000, b"GET /healthz HTTP/1.1\r\nA: " + b"x" * 30000)
    crowd.check(most_mib=64)
    assert crowd.first_answers(slow, 60, trickle=b"x") == {408}


@pytest.mark.full
def test_bodies_that_trickle_in_or_stop_are_timed_out(crowd):
    slow, stalled = (crowd.connect(500, crowd.post(100000) + b"{") for _ in range(2))
    crowd.check(most_mib=24)
    assert crowd.first_answers(slow, 120, trickle=b" ") == {408}
    assert crowd.first_answers(stalled, 60) == {None}


def test_clients_that_never_read_hold_one_answer_each(crowd):
    crowd.connect(100, b"GET /openapi.json HTTP/1.1\r\n\r\n" * 30000, receive_buffer=4096)
    wait_until(
        lambda: (before := crowd.memory_mib()) and not time.sleep(1) and crowd.memory_mib() == before, "it rests"
    )
    crowd.check(most_mib=24)


def test_oversized_heads_are_refused_before_they_end(crowd):
    heads = [b"GET /healthz HTTP/1.1\r\nA: " + b"x" * 40000, b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 8000]
    assert crowd.first_answers([each for head in heads for each in crowd.connect(250, head)], 30) == {431}
    assert crowd.first_answers(crowd.connect(250, b"GET /" + b"x" * 40000), 30) <= {414, 431}
    crowd.check(most_mib=48)


def test_deep_and_wide_json_is_refused(crowd):
    api = crowd.stack.api
    for body, cause in [
        (b'{"metadata":' + b"[" * 40000, "depth"),
        (b'{"a":' * 20000, "depth"),
        (b'{"metadata":' + b"[" * 2000 + b"]" * 2000 + b"}", "metadata"),
        (b"[" * 1000000, "50000 JSON values"),
    ] * 10:
        api.request("POST", "/v1/sandboxes", body).refused(400, "invalid_request", cause)
    crowd.sandbox.post(":exec", b'{"command":[' + b"0," * 12000000 + b"0]}").refused(400, "invalid_request", "50000")
    assert crowd.first_answers(crowd.connect(500, crowd.post(1 << 40)), 30) == {413}
    crowd.check(most_mib=64)
