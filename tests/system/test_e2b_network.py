"""E2B's network settings, against the test internet."""

import e2b
import pytest
from e2b import Sandbox
from e2b_clients import native, point_at
from egress import curl, fetch, sent
from internet import ORIGIN, SECOND
from stack import Stack


@pytest.fixture
def api(wired_stack, monkeypatch):
    return point_at(wired_stack, monkeypatch).api


def reached(api, sandbox):
    urls = {"api": "http://api.example.com", "second": "http://second.example.com", "address": f"http://{ORIGIN}"}
    urls["banned"] = "http://banned.example.com"
    return [name for name, url in urls.items() if curl(native(api, sandbox), "--fail", url)["exit_code"] == 0]


def test_egress_is_open_until_a_list_says_otherwise(api):
    sandbox = Sandbox.create()
    assert reached(api, sandbox) == ["api", "second", "address"]
    sandbox.update_network({"deny_out": ["203.0.113.0/24"], "allow_out": [SECOND]})
    assert reached(api, sandbox) == ["second"]
    sandbox.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": ["api.example.com"]})
    assert (reached(api, sandbox), sandbox.get_info().network["allow_out"]) == (["api"], ["api.example.com"])
    for beyond in ["banned.example.com", "10.0.0.0/8"]:
        with pytest.raises(e2b.SandboxException, match=f"403.*{beyond}"):
            sandbox.update_network({"allow_out": [beyond]})
    closed = Sandbox.create(allow_internet_access=False)
    assert (reached(api, closed), closed.get_info().allow_internet_access) == ([], False)


def rule(value):
    return [{"transform": {"headers": {"X-Key": value}}}]


def test_header_rules_are_credentials_that_forks_inherit(wired_stack, api, internet):
    parent = Sandbox.create(
        network={"rules": {"api.example.com": rule("exact-secret"), "*.example.com": rule("wide-secret")}}
    )
    (child,) = parent.fork()
    parent.update_network({"rules": {"api.example.com": rule("newer-secret")}})
    for sandbox in child, parent:
        for host in "api", "second":
            assert "-secret" not in fetch(native(api, sandbox), f"https://{host}.example.com")
    assert sent(internet, "x-key") == ["exact-secret", "wide-secret", "newer-secret", ""]
    assert len(api.get(f"/v1/credentials?sandbox_id={native(api, parent).id}")["data"]) == 1
    assert "-secret" not in wired_stack.sql("SELECT sandboxes::text FROM sandboxes") + wired_stack.logs()
    with pytest.raises(e2b.SandboxException, match="400.*rules.bad host"):
        Sandbox.create(network={"rules": {"bad host": rule("value")}})
    assert len(api.ids()) == 2


@pytest.mark.full
def test_the_operator_can_change_the_default(scratch, internet, monkeypatch):
    with Stack(scratch / "stack", *internet.settings, "e2b.default_egress=operator") as stack:
        point_at(stack, monkeypatch)
        assert reached(stack.api, Sandbox.create()) == []
        assert reached(stack.api, Sandbox.create(network={"allow_out": ["api.example.com"]})) == ["api"]
