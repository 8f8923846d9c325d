"""Organizations, keys and roles, quotas, waiting for room, and the audit log."""

import json
import re
import time

import pytest
from api import Sandbox, wait_until

CREDENTIAL = {"name": "token", "value": "a secret value", "hosts": ["api.example.com"], "inject": {"header": "X-Token"}}


def key_for(api, role, **body):
    return api.with_key(api.request("POST", "/v1/keys", {"role": role, **body}).expect(201)["key"])


def routes(api):
    for path, item in api.document["paths"].items():
        for method in sorted(set(item) - {"parameters"}):
            yield method.upper(), path, item[method]


def status_and_text(api, method, path, body, headers=None):
    connection, response = api.open(method, path, body, headers)
    text = "" if response.headers["Content-Type"] == "text/event-stream" else response.read().decode()
    response.close()
    connection.close()
    return response.status, text


def test_every_route_keeps_out_another_tenant_a_reader_s_changes_and_no_key(stack, api, new_tenant):
    # The stranger's audit logs will hold the ids that it has tried, so another tenant does the listing.
    owner, stranger, lister = new_tenant(), new_tenant(), new_tenant()
    box = owner.create(name="the-owner-s")
    process = box.start("sleep 999")
    snapshot = box.post(":snapshot", {"kind": "disk"}, {"Prefer": "wait=150"}).expect(202)["operation"]
    snapshot_id = snapshot["result"]["snapshot_id"]
    owner.request("POST", "/v1/templates", {"name": "private", "snapshot_id": snapshot_id}).expect(201)
    stack.sql(f"""INSERT INTO builds (id, organization_id, project_id, name, state)
                  VALUES ('bld_theirs', '{owner.organization}', '{owner.project}', 'private', 'failed')""")
    ids = {
        "sandboxes": box.id,
        "sessions": process.id,
        "snapshots": snapshot_id,
        "operations": snapshot["id"],
        "templates": "private",
        "credentials": owner.request("POST", "/v1/credentials", CREDENTIAL).expect(201)["id"],
        "builds": "bld_theirs",
        "organizations": owner.organization,
        "keys": owner.get("/v1/keys")["data"][0]["id"],
        "nodes": "local",
    }
    # Routes that name nothing in their path are given something of the owner's in the body.
    bodies = {
        "createSandbox": {"snapshot_id": snapshot_id},
        "createKey": {"project_id": owner.project},
        "createProject": {"name": "x", "organization_id": owner.organization},
    }
    by_path = {
        "/v1/templates": {"name": "mine", "source": "private"},
        "/v1/pools": {"template": "private", "size": 1},
        "/v1/credentials": {**CREDENTIAL, "scope": {"level": "sandbox", "sandbox_id": box.id}},
    }
    reader, walked = key_for(owner, "read-only"), 0
    for method, template, operation in routes(api):
        if operation.get("security") == [] and not template.startswith("/v1/"):
            continue
        walked += 1
        kind = template.split("/")[2]
        path = template.replace("{process_id}", process.id).replace("{port}", "80").replace("{path}", "")
        path = re.sub(r"\{(id|template)\}", ids.get(kind, ""), path)
        body = None if method in ("GET", "DELETE") else bodies.get(operation.get("operationId"), by_path.get(path))
        where = (method, path)
        assert status_and_text(api, method, path, body, {"Authorization": None})[0] == 401 or path.endswith(
            "/attach"
        ), where
        assert status_and_text(api.with_key("e2b_" + "0" * 40), method, path, body)[0] == 401, where
        status, text = status_and_text(stranger if "{" in template or body else lister, method, path, body)
        if "(operator)" in operation.get("summary", ""):
            assert status == 403, where
        elif "{" in template or body:
            assert status == 404 and "no route" not in text, (where, text)
        else:
            assert status < 500 and not any(
                mark in text for mark in [*ids.values(), owner.project] if mark != "local"
            ), (where, text)
        if method != "GET" and not path.endswith((":stat", ":list")) or path.endswith(("/attach", "/ports/80/")):
            assert status_and_text(reader, method, path, body)[0] == 403, where
    assert walked > 80
    for path in ["/v1/keys", "/v1/projects", "/v1/audit-log"]:
        stranger.request("GET", f"{path}?organization_id={owner.organization}").refused(404, "not_found")
    assert (box.state, process.get()["state"], len(box.snapshots()), stranger.ids()) == ("running", "running", 1, [])

    assert Sandbox(reader, box.id).file("GET", "/etc/passwd").status == 200
    assert "envdAccessToken" not in status_and_text(reader, "GET", f"/sandboxes/{box.id[4:]}", None)[1]
    assert "envdAccessToken" in status_and_text(owner, "GET", f"/sandboxes/{box.id[4:]}", None)[1]
    box.do("pause")
    Sandbox(reader, box.id).file("GET", "/etc/passwd").refused(409, "failed_precondition", "paused")
    owner.request("DELETE", "/v1/templates/private").expect(200)


def test_an_empty_choice_and_the_first_of_many_unknown_fields_are_refused(new_tenant):
    admin = new_tenant()
    admin.request("POST", "/v1/keys", {"role": ""}).refused(400, "invalid_request", "role must be one of")
    admin.request("PUT", "/v1/encryption-key", {"provider": "", "key": "k"}).refused(
        400, "invalid_request", "provider must be one of"
    )
    assert admin.request("POST", "/v1/keys", {"expires_in": "0s"}).expect(201)["expires_at"] is None
    unknown = {f"unknown_{number:06}": 0 for number in range(20000)}
    admin.request("POST", "/v1/sandboxes", unknown).refused(400, "invalid_request", "unknown_000000 is not a known")


def test_keys_have_roles_projects_and_an_end(stack, api, new_tenant):
    admin = new_tenant()
    member = key_for(admin, "member")
    for method, path, body in [
        ("POST", "/v1/keys", {}),
        ("GET", "/v1/keys", None),
        ("POST", "/v1/projects", {"name": "x"}),
        ("GET", "/v1/audit-log", None),
        ("POST", "/v1/encryption-key:rotate", None),
        ("POST", "/v1/credentials", {**CREDENTIAL, "scope": {"level": "organization"}}),
    ]:
        member.request(method, path, body).refused(403, "forbidden", "admin")
    shared = admin.request("POST", "/v1/credentials", {**CREDENTIAL, "scope": {"level": "organization"}}).expect(201)
    member.request("PUT", f"/v1/credentials/{shared['id']}", {"hosts": ["other.example.com"]}).refused(403, "forbidden")
    member.request("DELETE", f"/v1/credentials/{shared['id']}").refused(403, "forbidden")
    own = member.request("POST", "/v1/credentials", CREDENTIAL).expect(201)

    project = admin.request("POST", "/v1/projects", {"name": "second"}).expect(201)
    admin.request("POST", "/v1/projects", {"name": "second"}).refused(409, "conflict", "second")
    admin.request("POST", "/v1/projects", {"name": "a'; --"}).refused(400, "invalid_request", "name")
    colleague = key_for(admin, "member", project_id=project["id"])
    colleague.request("GET", f"/v1/credentials/{own['id']}").refused(404, "not_found")
    assert (colleague.get("/v1/projects")["data"], len(admin.get("/v1/projects")["data"])) == ([project], 2)

    first, again = (
        admin.request("POST", "/v1/keys", {"name": "ci"}, {"Idempotency-Key": "k"}).expect(201) for _ in range(2)
    )
    assert first == again
    assert first["key"] not in stack.sql("SELECT encode(response, 'escape') FROM idempotency_keys") + json.dumps(
        admin.get("/v1/keys")
    )
    assert admin.with_key(first["key"]).ids() == []
    assert admin.request("DELETE", f"/v1/keys/{first['id']}").expect(200)["state"] == "revoked"
    admin.with_key(first["key"]).request("GET", "/v1/sandboxes").refused(401, "unauthorized", "revoked")

    admin.request("POST", "/v1/keys", {"expires_at": "2001-01-01T00:00:00Z"}).refused(
        400, "invalid_request", "expires_at"
    )
    assert key_for(admin, "member", expires_in="1h").ids() == []
    brief = key_for(admin, "member", expires_in="100ms")
    wait_until(lambda: brief.request("GET", "/v1/sandboxes").status == 401, "the key has expired")
    assert admin.get("/v1/keys")["data"][0]["state"] == "expired"


def test_quotas_count_sandboxes_memory_and_stored_bytes(api, new_tenant):
    tenant = new_tenant(sandboxes=2, memory_mib=512)
    path = f"/v1/organizations/{tenant.organization}"
    first = tenant.create()
    tenant.request("POST", "/v1/sandboxes", {}).refused(403, "quota_exceeded", "memory")
    tenant.request("POST", "/v1/sandboxes", {"queue_timeout": "1m", "resources": {"memory_mib": 1024}}).refused(
        403, "quota_exceeded"
    )
    assert "quota" in first.attempt("fork")["terminal_error"]
    first.do("suspend")
    second = tenant.create()
    tenant.request("POST", "/v1/sandboxes", {"queue_timeout": "1m"}).refused(403, "quota_exceeded", "2 sandboxes")
    first.post(":wake").refused(403, "quota_exceeded", "memory")
    stored = first.snapshots()[0]["stored_bytes"]
    assert tenant.get(path)["usage"] == {"sandboxes": 2, "memory_mib": 512, "stored_bytes": stored}

    quotas = api.request("PATCH", path, {"quotas": {"stored_bytes": stored, "sandboxes": None}}).expect(200)["quotas"]
    assert quotas == {"sandboxes": None, "memory_mib": 512, "stored_bytes": stored, "requests_per_second": None}
    second.post(":snapshot").refused(403, "quota_exceeded", "stored")
    waking = first.post(":wake", {"queue_timeout": "2m"}).expect(202)
    assert tenant.get(f"/v1/operations/{waking['operation_id']}")["state"] == "queued"
    second.do("stop")
    first.becomes("running")
    tenant.delete_all()
    wait_until(lambda: not any(tenant.get(path)["usage"].values()), "nothing is counted")


def test_a_rate_limit_slows_one_tenant_and_says_when_to_come_back(api, new_tenant):
    tenant = new_tenant(requests_per_second=2)
    refusal = wait_until(
        lambda: (answer := tenant.request("GET", "/v1/sandboxes")).status != 200 and answer, "it is limited"
    )
    assert refusal.refused(429, "rate_limited", "2 requests a second")["retryable"]
    assert [api.request("GET", "/v1/sandboxes").status for _ in range(10)] == [200] * 10
    time.sleep(int(refusal.headers["Retry-After"]))
    assert tenant.ids() == []


@pytest.fixture
def cordon(stack, api):
    yield lambda: stack.berth("node", "cordon", "local").check_returncode()
    api.request("POST", "/v1/nodes/local:uncordon").expect(200)


def test_a_burst_waits_for_room_in_order_and_tenants_take_turns(stack, api, new_tenant, cordon):
    def queue(tenant, timeout="5m"):
        answer = tenant.request("POST", "/v1/sandboxes", {"queue_timeout": timeout}).expect(202)
        return Sandbox(tenant, answer["sandbox_id"]), f"/v1/operations/{answer['operation_id']}"

    greedy, modest = new_tenant(), new_tenant()
    cordon()
    greedy.request("POST", "/v1/sandboxes", {}).refused(503, "capacity_unavailable", "cordoned")
    greedy.request("POST", "/v1/sandboxes", {"queue_timeout": "1m", "resources": {"memory_mib": 262144}}).refused(
        503, "capacity_unavailable"
    )
    hasty, hasty_operation = queue(greedy, "100ms")
    given_up, given_up_operation = queue(greedy)
    waiting = [queue(greedy), queue(greedy), queue(greedy), queue(modest)]
    assert (given_up.get()["node_id"], given_up.state, greedy.get(given_up_operation)["state"]) == (
        "",
        "creating",
        "queued",
    )
    given_up.delete()
    hasty.becomes("failed")
    assert [greedy.get(path)["state"] for path in [hasty_operation, given_up_operation]] == ["expired", "canceled"]

    assert stack.berth("node", "uncordon", "local").returncode == 0
    assert [box.sh("echo up") for box, _ in waiting] == ["up\n"] * 4
    started = [box.api.get(path)["started_at"] for box, path in waiting]
    assert sorted(started) == [started[index] for index in [0, 3, 1, 2]]


def test_a_fork_s_children_wait_for_room(new_tenant):
    tenant = new_tenant(memory_mib=1024)
    parent = tenant.create()
    parent.sh("echo copied > /dev/shm/note")
    fork = parent.post(":fork", {"count": 2, "queue_timeout": "5m"}).expect(202)
    for _ in range(2):
        (child,) = wait_until(lambda: set(tenant.ids("state=running")) - {parent.id}, "one child runs")
        assert Sandbox(tenant, child).sh("cat /dev/shm/note") == "copied\n"
        Sandbox(tenant, child).delete()
    ended = tenant.request("GET", f"/v1/operations/{fork['operation_id']}", headers={"Prefer": "wait=60"}).expect(200)
    assert (len(ended["result"]["sandbox_ids"]), ended["result"]["errors"]) == (2, [])


def test_a_drain_with_nowhere_to_go_says_so_and_leaves_the_sandbox_running(stack, api, sandbox, cordon):
    assert stack.berth("node", "drain", "--detach", "local").returncode == 0
    obstacle = wait_until(lambda: api.get("/v1/nodes/local")["drain_obstacle"], "the obstacle is shown")
    assert (sandbox.id in obstacle, sandbox.state) == (True, "running")
    assert re.search(r"local +ready +draining +\w+ +\w+ +1 +512 ", stack.berth("node", "ls").out)
    assert "drain it and stop it" in stack.berth("node", "rm", "local").err
    assert "no node" in stack.berth("node", "cordon", "other").err


def test_mutations_are_audited_and_old_rows_go(stack, api, new_tenant):
    tenant = new_tenant()
    reader, box = key_for(tenant, "read-only"), tenant.create(env={"A": "hidden"})
    box.sh("echo hidden")
    box.files("stat", path="/")
    Sandbox(reader, box.id).post(":pause").refused(403, "forbidden")
    deletion = box.delete()["operation_id"]
    wait_until(lambda: all(row["result"] for row in tenant.get("/v1/audit-log")["data"]), "results are in")
    log = tenant.get("/v1/audit-log")["data"]
    assert [(row["action"], row["sandbox_id"], row["result"]) for row in log] == [
        (f"DELETE {box.path}", box.id, "ok"),
        (f"POST {box.path}:pause", box.id, "forbidden"),
        (f"POST {box.path}:exec", box.id, "ok"),
        ("POST /v1/sandboxes", box.id, "ok"),
        ("POST /v1/keys", None, "ok"),
    ]
    assert (log[0]["target_id"], log[1]["actor"], "hidden" in json.dumps(log)) == (
        deletion,
        log[-1]["target_id"],
        False,
    )
    assert box.path in stack.berth("audit", "--org", tenant.organization).out

    kept = tenant.operate("POST", "/v1/sandboxes", {})["operation_id"]
    stack.sql(f"""UPDATE operations SET completed_at = now() - interval '31 days' WHERE sandbox_id = '{box.id}';
                  UPDATE sandboxes SET updated_at = now() - interval '31 days' WHERE id = '{box.id}';
                  UPDATE events SET created_at = now() - interval '31 days';
                  UPDATE mutations SET time = now() - interval '366 days'
                  WHERE position < (SELECT max(position) FROM mutations)""")
    wait_until(lambda: tenant.request("GET", box.path).status == 404, "the deleted sandbox is forgotten")
    assert [tenant.request("GET", f"/v1/operations/{one}").status for one in [deletion, kept]] == [404, 200]
    wait_until(
        lambda: len(tenant.get("/v1/audit-log")["data"]) == 1 and stack.sql("SELECT count(*) FROM events") == "0",
        "old rows have gone",
    )


def test_the_command_line_makes_organizations_projects_and_keys(stack, api):
    def run(*words):
        result = stack.berth(*words)
        assert result.returncode == 0, result.err
        return result.out

    assert re.search(
        r"acme +0 +5 +0 +2048 +0 +1073741824",
        run("org", "create", "acme", "--max-sandboxes=5", "--max-memory=2G", "--max-stored=1024"),
    )
    assert json.loads(run("org", "update", "acme", "--max-sandboxes=none", "--json"))["quotas"]["sandboxes"] is None
    project = json.loads(run("project", "create", "--org=acme", "web", "--json"))
    key = json.loads(run("key", "create", "--org", "acme", "--json"))
    assert [one["name"] for one in api.with_key(key["key"]).get("/v1/organizations")["data"]] == ["acme"]
    reader = api.with_key(
        run("key", "create", "--org=acme", "--project=web", "--role=read-only", "--expires-in=1d").strip()
    )
    assert reader.get("/v1/projects")["data"] == [project]
    assert "revoked" in run("key", "revoke", key["id"])
    assert re.search(r"read-only .* active .*\n.* member .* revoked", run("key", "ls", "--org=acme"))
    for words, message in [
        (["org", "create", "acme"], "already"),
        (["key", "create", "--org=nope"], '"nope"'),
        (["org", "update", "acme", "--max-memory=lots"], "--max-memory"),
        (["key", "create", "--role=root"], "role"),
    ]:
        assert message in stack.berth(*words).err
