"""HTTP, SSE, WebSockets and TCP into the guest."""

import hashlib
import http.client
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from api import output_of
from websockets.sync.client import connect

NO_KEY = {"Authorization": None}


@pytest.fixture(scope="module")
def served(shared_stack):
    sandbox = shared_stack.api.create()
    sandbox.file("PUT", "/server.py", Path(__file__).with_name("guest_server.py").read_bytes()).expect(200)
    with sandbox.start("python3 /server.py 2> /dev/null").events() as events:
        assert any(output_of([event]) for event in events)
    sandbox.stack, sandbox.port = shared_stack, f"{sandbox.path}/ports/8000"
    sandbox.host = {"Host": f"8000-{sandbox.id[4:]}.localhost:80"}
    yield sandbox
    sandbox.delete()


def test_events_stream_through_as_they_come(served):
    with served.api.events(f"{served.port}/events") as stream:
        events = iter(stream)
        assert next(events)["type"] == "first"
        served.api.get(f"{served.port}/release")
        assert [event["type"] for event in events] == ["second"]


@pytest.mark.core
def test_requests_reach_a_loopback_server_whole(served):
    api, data = served.api, os.urandom(3 << 20)
    seen = api.request("PROPFIND", f"{served.port}/a%2Fb//c?x=%zz&y", headers={"X-Mine": "1"}).expect(200)
    assert (seen["method"], seen["path"], seen["headers"]["X-Mine"]) == ("PROPFIND", "/a%2Fb//c?x=%zz&y", "1")
    assert (seen["headers"]["Host"], seen["headers"]["X-Forwarded-Prefix"]) == ("localhost:8000", served.port)
    for body in [data, iter([data[:5], data[5:]])]:
        assert api.request("PATCH", served.port, body).expect(200)["sha256"] == hashlib.sha256(data).hexdigest()
    assert api.request("POST", f"{served.port}/raw", b"HTTP/1.0 200 OK\r\n\r\n" + data).body == data
    head = api.request("HEAD", f"{served.port}/")
    assert (head.body, int(head.headers["Content-Length"]) > 0) == (b"", True)
    assert api.request("GET", "/v1/sandboxes", headers=served.host).expect(200)["path"] == "/v1/sandboxes"
    api.request("GET", f"{served.path}/ports/9/").refused(502, "service_unavailable", "nothing is listening")
    api.request("GET", f"{served.path}/ports/70000/").refused(400, "invalid_request", "port")


@pytest.mark.core
def test_a_websocket_passes_through(served):
    key = {"Authorization": f"Bearer {served.api.key}"}
    with connect(f"ws://{served.api.address}{served.port}/ws", additional_headers=key, proxy=None) as connection:
        assert connection.recv(30) == "hello"
        connection.send("echo")
        assert connection.recv(30) == "echo"


def test_a_port_is_private_until_it_has_a_token_or_is_opened(served):
    def status(path="/", **headers):
        return api.request("GET", path, headers={**NO_KEY, **served.host, **headers}).status

    api = served.api
    assert (status(), api.request("GET", f"{served.port}/", headers=NO_KEY).status) == (401, 401)
    grant = served.post("/ports/8000:token").expect(200)
    token = grant["token"]
    assert urlsplit(grant["url"]).hostname == served.host["Host"].split(":")[0]
    assert [status(f"/?berth_token={token}"), status(**{"X-Berth-Token": token})] == [200, 200]
    assert api.request("GET", f"{grant['path']}?berth_token={token}", headers=NO_KEY).status == 200
    bearer = {"Authorization": f"Bearer {token}"}
    assert [api.request("GET", p, headers=bearer).status for p in [f"{served.path}/ports/7000/", served.path]] == [
        401
    ] * 2
    assert status(f"/?berth_token={api.key}") == 401

    cookie = api.request("GET", f"/?berth_token={token}", headers={**NO_KEY, **served.host}).headers["Set-Cookie"]
    assert cookie == f"berth_token={token}; Path=/; HttpOnly; SameSite=Lax"
    cookie = cookie.split(";")[0]
    assert status(Cookie=cookie, Origin=f"http://{served.host['Host']}") == 200
    assert status(Cookie=cookie, Origin="http://8000-another.localhost:80") == 401

    brief = served.post("/ports/8000:token", {"expires_in": "1s"}).expect(200)["token"]
    time.sleep(2.1)
    assert status(f"/?berth_token={brief}") == 401
    url = served.stack.berth("port", "open", served.id, "8000").out
    assert served.stack.berth("port", "ls", served.id).out == url
    assert (status(), status(f"/?berth_token={brief}")) == (200, 200)
    assert api.request("GET", f"{served.path}/ports/7000/", headers=NO_KEY).status == 401
    assert served.stack.berth("port", "close", served.id, "8000").returncode == 0
    assert (status(), api.get(f"{served.path}/ports")["data"]) == (401, [])


def test_no_credential_of_berth_s_reaches_the_guest(served):
    api, token = served.api, served.post("/ports/8000:token").json["token"]
    everywhere = {
        "X-API-Key": api.key,
        "X-Berth-Token": token,
        "Cookie": f"a=1; berth_token={token}; b=2",
        "Referer": f"http://example.com/?berth_token={token}",
    }
    for path, headers in [(f"{served.port}/", everywhere), ("/", {**everywhere, **served.host})]:
        seen = api.request("GET", f"{path}?x=1&berth_token={token}&y=2", headers=headers).expect(200)
        assert (api.key in json.dumps(seen), token in json.dumps(seen), seen["path"]) == (False, False, "/?x=1&y=2")
        assert seen["headers"].get("Cookie") == ("a=1; b=2" if "Host" in headers else None)
    own = {"X-Berth-Token": token, "Authorization": "Bearer the-app-s-own"}
    assert api.request("GET", f"{served.port}/", headers=own).json["headers"]["Authorization"] == own["Authorization"]


def test_a_guest_s_page_cannot_act_on_the_api_s_origin(served):
    response = (
        b"HTTP/1.1 302 Found\r\nLocation: ../../next\r\nSet-Cookie: own=1\r\nSet-Cookie: wide=1; domain=localhost\r\n"
        b'Service-Worker-Allowed: /\r\nClear-Site-Data: "*"\r\nContent-Type: text/html\r\nContent-Length: 0\r\n\r\n'
    )
    headers = served.api.request("POST", f"{served.port}/raw", response).headers
    assert headers["Content-Security-Policy"].startswith("sandbox ")
    assert "allow-same-origin" not in headers["Content-Security-Policy"]
    assert [headers[name] for name in ["Set-Cookie", "Service-Worker-Allowed", "Clear-Site-Data"]] == [None] * 3
    assert headers["Location"] == f"{served.port}/next"
    headers = served.api.request("POST", "/raw", response, served.host).headers
    assert (headers.get_all("Set-Cookie"), headers["Location"]) == (["own=1"], "../../next")
    assert served.file("GET", "/server.py").headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(
    "response",
    [
        b"",
        b"SSH-2.0-not-http\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nxx",
        b"HTTP/1.1 101 Unasked\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n\r\n",
        pytest.param(b"HTTP/1.1 200 OK\r\nA: " + b"x" * 100000 + b"\r\n\r\n", id="long header"),
    ],
)
def test_a_bad_response_is_a_502(served, response):
    served.api.request("POST", f"{served.port}/raw", response).refused(502, "service_unavailable", "port 8000")


def test_a_response_can_neither_smuggle_a_second_nor_pass_for_whole_when_cut(served):
    connection = http.client.HTTPConnection(served.api.address)
    smuggler = b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 418 Extra\r\n\r\n"
    connection.request("POST", f"{served.port}/raw", smuggler, {"Authorization": f"Bearer {served.api.key}"})
    assert connection.getresponse().read() == b"ok"
    connection.request("GET", "/healthz")
    assert connection.getresponse().status == 200
    connection.close()
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        served.api.request(
            "POST", f"{served.port}/raw", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"
        )


@pytest.mark.core
def test_port_forward_carries_tcp_both_ways_with_half_close(served):
    def echo(data):
        with (
            socket.create_connection(("127.0.0.1", ports[0]), timeout=120) as connection,
            ThreadPoolExecutor(1) as pool,
        ):
            reading = pool.submit(lambda: b"".join(iter(lambda: connection.recv(65536), b"")))
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return reading.result() == data + b"bye"

    with served.stack.spawn("port-forward", served.id, "0:7000", ":9") as forward:
        try:
            ports = [int(forward.stdout.readline().split()[1].split(b":")[1]) for _ in range(2)]
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(echo, [b"", b"x", os.urandom(100000), os.urandom(6 << 20)])) == [True] * 4
            with (
                socket.create_connection(("127.0.0.1", ports[1]), timeout=60) as refused,
                pytest.raises(ConnectionError),
            ):
                refused.recv(1)
            assert b"nothing is listening" in forward.stderr.readline()
        finally:
            forward.terminate()
