"""What the tests of the gateway share: a stack that is wired to the test internet, and clients in its guests."""

import json
from pathlib import Path

from stack import all_pids, read_if_there

CLIENT = (Path(__file__).parent / "guest_client.py").read_text()
OPERATOR = {
    "default": {"version": "v1", "egress": {"allow": [{"domain": "default.example.com"}]}},
    "deny": [{"domain": "banned.example.com"}],
    "sets": {"mirrors": [{"domain": "mirror.example.com", "methods": ["GET"]}]},
}


def domain(name, **conditions):
    return {"domain": f"{name}.example.com", **conditions}


def policy(*allow, **egress):
    return {"egress": {"allow": allow, **egress}}


def request(host, path="/", method="GET", headers="", close=True):
    return f"{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}{'Connection: close' if close else 'A: b'}\r\n\r\n"


def talk(sandbox, *cases):
    result = sandbox.exec("python3", "-c", CLIENT, input=json.dumps(cases))
    assert result["exit_code"] == 0, result
    return json.loads(result["stdout"])


def statuses(answer):
    return [int(part[:3]) for part in answer.split("HTTP/1.1 ")[1:]]


def curl(sandbox, *arguments):
    return sandbox.exec("curl", "-sS", "--max-time", "100", *arguments)


def fetch(sandbox, *arguments):
    result = curl(sandbox, "--fail-with-body", *arguments)
    assert result["exit_code"] == 0, result
    return result["stdout"]


def children(pid):
    return [child for child in all_pids() if f"\nPPid:\t{pid}\n" in read_if_there(f"/proc/{child}/status")]


def workers(stack):
    (nursery,) = children(stack.service("gateway")["pid"])
    return children(nursery)


def add_credential(api, name, value, **fields):
    bearer = {"header": "Authorization", "format": "Bearer {value}"}
    body = {"name": name, "value": value, "hosts": ["api.example.com"], "inject": bearer, **fields}
    return api.request("POST", "/v1/credentials", body).expect(201)


def sent(internet, header="authorization"):
    """That header of each request that has reached an origin since the last time."""
    requests, internet.requests[:] = list(internet.requests), []
    return [" | ".join(value for name, value in seen["headers"] if name.lower() == header) for seen in requests]


def authorization(sandbox, internet):
    fetch(sandbox, "https://api.example.com")
    return sent(internet)[-1]
