"""Values in other vaults, and organizations' own keys."""

import hashlib
import json

import pytest
from api import wait_until
from egress import add_credential, authorization, curl, domain, policy
from stack import Stack
from vaults import Aws, Vault

QUICK = ["credential.key_check_s=1", "credential.lease_s=1", "credential.secret_lease_s=1", "node.pool_size=0"]


@pytest.fixture(scope="module")
def servers(shared_scratch):
    with Vault(shared_scratch) as vault, Aws(shared_scratch) as aws:
        yield {"vault": vault, "aws": aws}
        assert aws.faults == []


@pytest.fixture(scope="module")
def shared_stack(shared_scratch, shared_internet, servers):
    settings = [*QUICK, *shared_internet.settings, *servers["vault"].settings, *servers["aws"].settings]
    with Stack(shared_scratch / "vaults", *settings) as stack:
        yield stack


def restart(stack, *settings):
    assert stack.admin("down").returncode == 0
    stack.settings += settings
    return stack.up().api


def key_state(api):
    return api.get("/v1/encryption-key")["state"]


def stored(stack):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in stack.dir.glob("objects/snapshots/*/*")}


def lose_the_database_after_the_write(stack, server):
    """A create and a rotation each fail between the vault's write and the commit."""
    api = stack.api
    made = add_credential(api, "doomed", "kept")
    stack.sql("""CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                     AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5); RETURN NEW; END';
                 CREATE TRIGGER hang_up BEFORE INSERT OR UPDATE ON credentials
                     FOR EACH ROW EXECUTE FUNCTION hang_up()""")
    try:
        body = {"name": "lost", "value": "orphan", "hosts": ["api.example.com"], "inject": {"header": "X-Lost"}}
        api.request("POST", "/v1/credentials", body).expect(503)
        api.request("PUT", f"/v1/credentials/{made['id']}", {"value": "second orphan"}).expect(503)
    finally:
        stack.sql("DROP FUNCTION hang_up CASCADE")
    assert set(server.values()) == {"kept", "orphan", "second orphan"}
    # In the place of the minute that a write is given to land.
    stack.sql("UPDATE secrets SET collect_at = now()")
    wait_until(lambda: server.values() == ["kept"], "the values that nothing refers to are gone")
    api.request("DELETE", f"/v1/credentials/{made['id']}").expect(200)


def test_each_value_stays_in_the_vault_that_it_was_put_in_and_none_is_left_behind(stack, servers, internet):
    names = ["builtin", "vault", "aws"]
    for name in names:
        api = restart(stack, f"credential.vault={name}") if name != "builtin" else stack.api
        if name in servers:
            lose_the_database_after_the_write(stack, servers[name])
        made = add_credential(api, name, "first", inject={"header": f"X-{name}"})
        api.request("PUT", f"/v1/credentials/{made['id']}", {"value": f"in {name}, é"}).expect(200)
    for name, server in servers.items():
        wait_until(lambda name=name, server=server: server.values() == [f"in {name}, é"], "the first value is gone")
    sandbox = api.create(network_policy=policy(domain("api")), credentials=names)
    assert curl(sandbox, "-f", "https://api.example.com")["exit_code"] == 0
    headers = dict(internet.requests.pop()["headers"])
    assert [headers[f"X-{name}"].encode("latin-1").decode() for name in names] == [f"in {name}, é" for name in names]

    servers["aws"].refusal = "ThrottlingException"
    wait_until(
        lambda: "AWS Secrets Manager answered 400" in curl(sandbox, "https://api.example.com")["stdout"], "it fails"
    )
    assert all("X-aws" in dict(seen["headers"]) for seen in internet.requests)
    servers["aws"].grant()
    for credential in api.get("/v1/credentials")["data"]:
        api.request("DELETE", f"/v1/credentials/{credential['id']}").expect(200)
    wait_until(lambda: servers["vault"].values() == servers["aws"].values() == [], "both vaults are empty")
    assert {"CreateSecret", "GetSecretValue", "DeleteSecret"} <= servers["aws"].actions
    api.delete_all()
    restart(stack, "credential.vault=builtin")


@pytest.mark.parametrize("name", ["vault", pytest.param("aws", marks=pytest.mark.full)])
def test_a_revoked_key_locks_everything_and_a_granted_one_brings_it_back(stack, api, servers, internet, name):
    server = servers[name]
    add_credential(api, name, "token-1234")
    live, asleep = [api.create(network_policy=policy(domain("api")), credentials=[name]) for _ in range(2)]
    for sandbox in live, asleep:
        sandbox.start_counter()
        sandbox.count(7)
    snapshot = asleep.do("suspend")["snapshot_id"]
    api.request("POST", "/v1/templates", {"name": name, "snapshot_id": snapshot}).expect(201)
    api.create(template=name).delete()
    before = stored(stack)
    assert json.loads(stack.berth("encryption-key", "set", server.provider, server.key).out)["key"] == server.key
    assert (
        stack.sql("SELECT wrapper FROM data_keys WHERE organization_id = 'org_default'")
        == f"{server.provider}:{server.key}"
    )
    assert any(image.name.startswith(snapshot) for image in stack.images())

    server.revoke()
    live.becomes("paused")
    assert key_state(api) == "revoked"
    for refused in [
        asleep.post(":wake"),
        asleep.post(":fork"),
        live.post(":wake"),
        live.post(":rollback", {"snapshot_id": snapshot}),
        live.post(":exec", {"command": ["true"]}),
        live.file("GET", "/etc/hostname"),
        api.request("POST", "/v1/sandboxes", {"snapshot_id": snapshot}),
        api.request("POST", "/v1/sandboxes", {"template": name}),
        api.request("PUT", f"/v1/credentials/{api.get('/v1/credentials')['data'][0]['id']}", {"value": "new"}),
        api.request("DELETE", "/v1/encryption-key"),
    ]:
        refused.refused(403, "forbidden", server.key)
    wait_until(
        lambda: not any(image.name.startswith(snapshot) for image in stack.images()), "the node has erased its copy"
    )
    wait_until(lambda: len(stack.images("base_")) == 1, "it has erased the template's base snapshot")
    wait_until(lambda: not list(stack.dir.glob("pool/cache/org_default-*")), "and the template's disk")

    server.grant()
    live.becomes("running")
    assert (live.count(), asleep.count()) == (7, 7)
    assert authorization(asleep, internet) == "Bearer token-1234"
    assert stored(stack) == before
    assert name != "vault" or api.create(template=name).sh("echo whole") == "whole\n"
    api.request("DELETE", f"/v1/templates/{name}").expect(200)
    checks = [record["decision"] for record in api.get("/v1/audit")["data"] if record["action"] == "check_key"]
    assert checks[:2] == ["allow", "deny"]
    assert api.request("DELETE", "/v1/encryption-key").expect(200)["provider"] == "builtin"


def test_rotation_uploads_nothing_and_an_outage_is_no_revocation(stack, api, servers, sandbox):
    vault, aws = servers.values()
    for provider, key in ("vault_transit", "missing"), ("aws_kms", "alias/name"):
        api.request("PUT", "/v1/encryption-key", {"provider": provider, "key": key}).refused(403, "forbidden", key)
    api.request("PUT", "/v1/encryption-key", {"provider": "vault_transit", "key": "../sys"}).refused(
        400, "invalid_request"
    )
    api.request("PUT", "/v1/encryption-key", {"provider": vault.provider, "key": vault.key}).expect(200)
    sandbox.start_counter()
    sandbox.count(7)
    sandbox.do("suspend")
    before = stored(stack)
    vault.rotate()
    assert stack.berth("encryption-key", "rotate").returncode == 0
    vault.retire_old_versions()
    stack.wipe()
    assert (sandbox.count(), key_state(api), stored(stack)) == (7, "active", before)

    api.request("PUT", "/v1/encryption-key", {"provider": aws.provider, "key": aws.key}).expect(200)
    aws.refusal = "KMSInternalException"
    wait_until(lambda: key_state(api) == "unreachable", "the outage has been seen")
    # It may hold the data key for another second.
    stack.kill("volume")
    assert aws.key in sandbox.attempt("suspend")["terminal_error"]
    assert (sandbox.state, sandbox.count()) == ("running", 7)
    aws.grant()
