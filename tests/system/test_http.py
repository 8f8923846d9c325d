"""The edge as an HTTP server, with raw bytes."""

import re
import socket
import time
from pathlib import Path

import pytest
from api import wait_until
from stack import ROOT


def exchange(api, data):
    host, port = api.address.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(data)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def statuses(answer):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", answer)]


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x00\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\n: nameless\r\n\r\n", 400),
        (b"GET /healthz HTTP/1.1\r\nA: b\r\n folded\r\n\r\n", 400),
        (b"POST /healthz HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (b"POST /healthz HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        pytest.param(b"GET /healthz HTTP/1.1\r\nA: " + b"x" * 40000 + b"\r\n\r\n", 431, id="long header"),
        pytest.param(b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 101 + b"\r\n", 431, id="many headers"),
        (b"GET /healthz HTTP/1.0\r\nEmpty:\r\nAfter: x\r\n\r\n", 200),
        (b"GET /nowhere HTTP/1.0\r\n\r\n", 404),
        (b"PUT /healthz HTTP/1.0\r\n\r\n", 405),
        (b"GET /healthz HTTP/1.1\r\nHost: never finished", 408),
    ],
)
def test_odd_requests_get_one_clear_answer(api, request_bytes, status):
    assert statuses(exchange(api, request_bytes)) == [status]


def test_pipelined_requests_are_answered_in_order(api):
    requests = b"GET /healthz HTTP/1.1\r\n\r\nHEAD /openapi.json HTTP/1.1\r\n\r\nGET /v1/sandboxes HTTP/1.1\r\n\r\n"
    answer = exchange(api, requests * 50 + b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert statuses(answer) == [200, 200, 401] * 50 + [200]
    assert b'"openapi"' not in answer


def test_a_chunked_body_is_read_and_limited(api):
    assert api.request("POST", "/v1/sandboxes", iter([b'{"templ', b'ate": "nope"}'])).status == 404
    api.request("POST", "/v1/sandboxes", iter([b" " * 65536] * 20)).refused(413, "invalid_request", "too large")


def test_expect_continue_is_answered_before_the_body(api):
    head = f"POST /v1/sandboxes HTTP/1.1\r\nAuthorization: Bearer {api.key}\r\nExpect: 100-continue\r\n"
    assert statuses(exchange(api, f"{head}Content-Length: 9000000\r\n\r\n".encode())) == [413]
    host, port = api.address.split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(f"{head}Content-Length: 1\r\n\r\n".encode())
        assert statuses(connection.recv(1000)) == [100]
        connection.sendall(b"{")
        assert statuses(connection.recv(1000)) == [400]


def test_the_openapi_document_has_exactly_the_edge_s_routes(api):
    table = (
        (ROOT / "services/edge/routes.c")
        .read_text()
        .replace('S "', '"/v1/sandboxes/{}')
        .replace(" S,", ' "/v1/sandboxes/{}",')
    )
    served = {
        (method, re.sub(r"\{\w*\}", "{}", path.replace("*", "/{}")))
        for method, path in re.findall(r'\{"([A-Z]+)", "([^"]+)"', table)
    }
    described = {
        (method.upper(), re.sub(r"\{\w+\}", "{}", path))
        for path, item in api.document["paths"].items()
        for method in set(item) - {"parameters"}
        if "{port}/" not in path
    }
    assert len(served) > 10
    assert served == described


def test_a_client_that_never_reads_costs_no_cpu(stack, api):
    def ticks():
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    pid = stack.service("edge")["pid"]
    host, port = api.address.split(":")
    with socket.create_connection((host, int(port)), timeout=2) as connection:
        with pytest.raises(TimeoutError):
            connection.sendall(b"GET /openapi.json HTTP/1.1\r\n\r\n" * 2000000)
        wait_until(lambda: (before := ticks()) and not time.sleep(1) and ticks() - before < 10, "the edge rests", 20)


def test_no_list_takes_an_empty_or_repeated_filter_for_none(api):
    sandbox, filters = api.create(), []
    for path, methods in api.document["paths"].items():
        names = [each["name"] for each in methods.get("get", {}).get("parameters", []) if each.get("in") == "query"]
        if "cursor" in names:
            filters += [(path.replace("{id}", sandbox.id), name) for name in names if name not in ("limit", "cursor")]
    assert len(filters) > 20
    for path, name in filters:
        api.request("GET", f"{path}?{name}=").refused(400, "invalid_request", f"{name} is empty")
        api.request("GET", f"{path}?{name}=a&{name}=b").refused(400, "invalid_request", f"{name} is given twice")
    for query in "sandboxes?id_prefix=sbx_", "sandboxes?id_prefix=sbx_123", "snapshots?id_prefix=s":
        api.request("GET", f"/v1/{query}").refused(400, "invalid_request", "at least 4 more")
    api.request("GET", "/v1/events?sandbox_id=sbx_1").refused(400, "invalid_request", "sandbox_id")
    # A label's value may be empty, and so may the first page's cursor.
    assert api.ids("metadata.team=&cursor=") == []


def test_an_empty_organization_or_project_is_not_taken_for_the_caller_s_own(api):
    """For an operator, that would make another operator's key."""
    for path, body in [
        ("/v1/keys", {"organization_id": "", "role": "admin"}),
        ("/v1/keys", {"project_id": "", "role": "admin"}),
        ("/v1/projects", {"organization_id": "", "name": "web"}),
    ]:
        api.request("POST", path, body).refused(400, "invalid_request", "_id must not be empty")
