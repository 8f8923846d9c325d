"""Creating, finding and deleting sandboxes over HTTP."""

import hashlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import Api, Sandbox, wait_until
from stack import VMM


@pytest.mark.core
def test_a_sandbox_from_create_to_delete(api):
    accepted = api.request("POST", "/v1/sandboxes").expect(202)
    assert set(accepted) == {"operation_id", "sandbox_id"}
    assert re.fullmatch("sbx_[a-z0-9]+", accepted["sandbox_id"])
    sandbox = Sandbox(api, accepted["sandbox_id"])
    assert sandbox.sh("echo waited for") == "waited for\n"

    record = sandbox.get()
    assert (record["state"], record["template"], record["runtime"]) == ("running", "base", VMM)
    assert record["resources"] == {"vcpu": 1, "memory_mib": 512, "disk_mib": 4096}
    isolated = next(c for c in record["conditions"] if c["condition_type"] == "hardware_isolated")
    assert (isolated["status"] == "true") == (record["accelerator"] == "kvm")

    assert sandbox.delete()["operation"]["kind"] == "delete_sandbox"
    assert sandbox.get()["state"] == "deleted"
    assert (api.ids(), sandbox.id in api.ids("state=deleted")) == ([], True)
    operation = api.get(f"/v1/operations/{accepted['operation_id']}")
    assert (operation["kind"], operation["state"], operation["target_id"]) == (
        "create_sandbox",
        "succeeded",
        sandbox.id,
    )
    sandbox.post(":exec", {"command": ["true"]}).refused(404, "not_found", "deleted")
    sandbox.delete()


@pytest.mark.core
def test_a_waiting_pool_serves_the_next_create(api):
    def from_pool():
        time.sleep(0.5)
        return api.operate("POST", "/v1/sandboxes")["operation"]["result"]["from_pool"]

    wait_until(from_pool, "a create is served by the pool")
    first, *_ = api.ids()
    api.delete_all()
    wait_until(from_pool, "the pool has been refilled")
    assert first not in api.ids()


@pytest.mark.core
def test_each_sandbox_gets_its_own_identity(api):
    sandboxes = [api.create(env={"GREETING": f"héllo\n{i}", "EMPTY": ""}) for i in range(4)]
    randoms = {
        sandbox.sh("head -c 16 /dev/urandom | od -An -tx1; cat /proc/sys/kernel/random/boot_id")
        for sandbox in sandboxes
    }
    assert len({line for text in randoms for line in text.splitlines()}) == 8
    for i, sandbox in enumerate(sandboxes):
        name = sandbox.id.replace("_", "-")
        assert sandbox.sh("hostname; cat /etc/hostname; echo $BERTH_SANDBOX_ID").split() == [name, name, sandbox.id]
        assert sandbox.sh('printf "%s|%s" "$GREETING" "${EMPTY-unset}"') == f"héllo\n{i}|"
        before = time.time()
        assert before - 1 < float(sandbox.sh("date +%s.%N")) < time.time() + 1


def test_sandboxes_share_no_files(api):
    first = api.create()
    first.sh("echo secret > /root/mine; sync")
    assert api.create().exec("cat", "/root/mine")["exit_code"] == 1
    first.delete()
    assert api.create().exec("cat", "/root/mine")["exit_code"] == 1


@pytest.mark.full
def test_resources_size_the_guest_and_one_boot_serves_all_who_wait(stack, api):
    size = {"vcpu": 2, "memory_mib": 1024, "disk_mib": 10240}
    with ThreadPoolExecutor(3) as pool:
        sandboxes = list(pool.map(lambda _: api.create(resources=size), range(3)))
    assert stack.logs().count("with 2 vCPU and 1024 MiB") == 1
    cpus, memory, disk = (
        sandboxes[0].sh("nproc; free -m | awk '/Mem/ {print $2}'; df -m --output=size / | tail -1").split()
    )
    assert (int(cpus), 900 < int(memory) <= 1024, 9800 < int(disk) <= 10240) == (2, True, True)


@pytest.mark.core
def test_the_smallest_sandbox_works(api):
    sandbox = api.create(resources={"memory_mib": 128, "disk_mib": 768})
    assert sandbox.sh("python3 -c 'print(6*7)'") == "42\n"


@pytest.mark.full
def test_the_base_template_has_its_tools(sandbox):
    sandbox.sh("for tool in bash python python3 pip git curl sudo ip ps; do command -v $tool || exit 1; done")
    result = sandbox.exec("sudo", "-n", "id", "-un", user="user")
    assert (result["stdout"], result["stderr"]) == ("root\n", "")
    make_wheel = """
import zipfile
with zipfile.ZipFile("/tmp/tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "print('installed')")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")
"""
    sandbox.sh("python", input=make_wheel)
    assert sandbox.sh("pip install -q /tmp/*.whl && python -m tiny") == "installed\n"


@pytest.mark.full
def test_a_venv_gets_its_own_pip(sandbox):
    assert "/home/user/venv/" in sandbox.sh("python -m venv venv && venv/bin/pip --version", user="user")


def test_lists_filter_and_page(api):
    made = [api.create(name=f"n{i}", metadata={"team": "a b'\"%" if i % 2 else "z", "n": str(i)}).id for i in range(5)]
    seen, cursor = [], ""
    while cursor is not None:
        page = api.get(f"/v1/sandboxes?limit=2&cursor={cursor}")
        seen, cursor = seen + [[sandbox["id"] for sandbox in page["data"]]], page["next_cursor"]
    assert seen == [[made[4], made[3]], [made[2], made[1]], [made[0]]]
    assert api.ids("metadata.team=a+b%27%22%25") == [made[3], made[1]]
    assert api.ids("metadata.team=z&metadata.n=2") == api.ids("name=n2") == [made[2]]
    assert len(api.ids("state=running&template=base")) == 5
    assert api.ids("state=failed") == api.ids("template=other") == api.ids("name=%27%3B--") == []
    for query, cause in [("limit=0", "limit"), ("limit=1001", "limit"), ("cursor=x", "cursor"), ("state=up", "state"),
                         ("nmae=x", "nmae"), ("name=%ff", "UTF-8"), ("name=%00", "NUL")]:  # fmt: skip
        api.request("GET", f"/v1/sandboxes?{query}").refused(400, "invalid_request", cause)


def test_a_name_is_unique_until_its_sandbox_is_deleted(api):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: api.request("POST", "/v1/sandboxes", {"name": "one"}), range(4)))
    assert sorted(answer.status for answer in answers) == [202, 409, 409, 409]
    api.delete_all()
    assert api.create(name="one").get()["name"] == "one"


def test_templates_are_found_by_tag_and_digest(api):
    digest = api.create(template="base:latest").get()["template_digest"]
    assert api.create(template=f"base@{digest}", runtime="fc").get()["template_digest"] == digest


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"name": ', 400, "not valid JSON"),
        (b"[]", 400, "JSON object"),
        (b'{"name": "a", "name": "b"}', 400, "duplicate"),
        pytest.param(b"[" * 40000, 400, "depth", id="deep"),
        pytest.param(b'{"x": [' + b"0," * 400000 + b"0]}", 400, "JSON values", id="wide"),
        pytest.param(b'{"name": "' + b"x" * (2 << 20) + b'"}', 413, "too large", id="oversized"),
        ({"template": "nope"}, 404, '"nope"'),
        ({"template": "base:nope"}, 404, "base:nope"),
        ({"template": "../etc"}, 400, "template"),
        ({"resources": {"vcpu": 0}}, 400, "resources.vcpu"),
        ({"resources": {"vcpu": "2"}}, 400, "resources.vcpu"),
        ({"resources": {"memory_mib": 1}}, 400, "resources.memory_mib"),
        ({"resources": {"disk_mib": 100}}, 400, "resources.disk_mib must be at least"),
        ({"resources": {"cpu": 1}}, 400, "the nearest is vcpu"),
        ({"env": {"A=B": "c"}}, 400, "env"),
        ({"env": {"A": 1}}, 400, "env.A"),
        ({"env": {"A": "a\0b"}}, 400, "NUL"),
        ({"env": {"A": "x" * 200000}}, 400, "env is larger"),
        ({"metadata": {"k": "v" * 5000}}, 400, "metadata.k"),
        ({"name": "two\nlines"}, 400, "name"),
        ({"queue_timeout": "2d"}, 400, "queue_timeout must be at most a day"),
        ({"ttl": "10ms"}, 400, "ttl must be"),
        ({"ttl_action": "pause"}, 400, "ttl_action"),
        ({"rolling_snapshots": {"disk_interval": 5}}, 400, "rolling_snapshots.disk_interval"),
        ({"snapshot_id": "snap_nope"}, 404, "snap_nope"),
        ({"snapshot_id": "snap_nope", "template": "base"}, 400, "not both"),
    ],
)
def test_a_bad_create_is_refused_by_name(api, body, status, cause):
    code = "not_found" if status == 404 else "invalid_request"
    assert not api.request("POST", "/v1/sandboxes", body).refused(status, code, cause)["retryable"]
    assert api.ids() == []


def test_json_saved_on_windows_works(api):
    answer = api.operate("POST", "/v1/sandboxes", b'\xef\xbb\xbf{\r\n  "name": "bom",\r\n  "env": null\r\n}\r\n')
    assert Sandbox(api, answer["sandbox_id"]).get()["name"] == "bom"


@pytest.mark.core
def test_require_kvm_refuses_emulation(api, sandbox):
    answer = api.request("POST", "/v1/sandboxes", {"require_kvm": True})
    if sandbox.get()["accelerator"] == "kvm":
        answer.expect(202)
    else:
        answer.refused(409, "failed_precondition", "KVM")


def test_an_idempotency_key_makes_one_sandbox(api):
    def create(key, body):
        return api.request("POST", "/v1/sandboxes", body, {"Idempotency-Key": key})

    body = {"env": {"A": "1"}, "metadata": {"b": "2"}}
    with ThreadPoolExecutor(6) as pool:
        answers = [answer.expect(202) for answer in pool.map(lambda _: create("k'1", body), range(6))]
    replay = create("k'1", b'{"metadata":{"b":"2"},  "env":{"A":"1"}}')
    assert replay.headers["Idempotency-Replayed"] == "true"
    assert answers == [replay.json] * 6
    assert api.ids() == [replay.json["sandbox_id"]]
    create("k'1", {}).refused(409, "idempotency_conflict")
    create("k" * 300, {}).refused(400, "invalid_request", "Idempotency-Key")
    assert create("k2", body).json != replay.json


def test_delete_cancels_a_create_in_progress(api):
    accepted = api.request("POST", "/v1/sandboxes", {"resources": {"memory_mib": 320}}, {"Prefer": "wait=0"}).expect(
        202
    )
    assert accepted["operation"]["state"] == "running"
    Sandbox(api, accepted["sandbox_id"]).delete()
    operation = api.get(f"/v1/operations/{accepted['operation_id']}")
    assert (operation["state"], operation["terminal_error"]) == ("canceled", "the sandbox was deleted")


def test_keys_are_required_and_stored_hashed(stack, api):
    for header in [None, "Bearer nonsense", "Bearer e2b_" + "0" * 40, f"Basic {api.key}"]:
        api.request("GET", "/v1/sandboxes", headers={"Authorization": header}).refused(401, "unauthorized")
    api.request("GET", f"/v1/sandboxes?token={api.key}", headers={"Authorization": None}).refused(401, "unauthorized")
    assert api.request("GET", "/healthz", headers={"Authorization": None}).expect(200) == {"status": "ok"}
    keys = stack.sql("SELECT api_keys::text FROM api_keys")
    assert api.key[4:] not in keys
    assert hashlib.sha256(api.key.encode()).hexdigest() in keys


def test_another_organization_sees_no_snapshot_and_no_event(stack, api):
    """test_tenants.py walks the routes."""
    key = "e2b_" + "7" * 40
    stack.sql(f"""
        INSERT INTO organizations VALUES ('org_other', 'other');
        INSERT INTO projects VALUES ('prj_other', 'org_other', 'default');
        INSERT INTO api_keys VALUES ('key_other', 'prj_other', sha256('{key}'), 'admin')""")
    other = Api(stack.env["BERTH_URL"], key)
    snapshot = api.create().snapshot()
    other.request("POST", "/v1/sandboxes", {"snapshot_id": snapshot}).refused(404, "not_found")
    own = other.create()
    own.post(":rollback", {"snapshot_id": snapshot}).refused(404, "not_found")
    own.delete()
    with other.events("/v1/events", {"Last-Event-ID": "0"}) as events:
        assert next(iter(events))["sandbox_id"] == own.id
    assert other.ids() == other.get("/v1/snapshots")["data"] == []
    stack.sql("UPDATE api_keys SET revoked_at = now() WHERE id = 'key_other'")
    other.request("GET", "/v1/sandboxes").refused(401, "unauthorized", "revoked")
