"""Rows and steps that cannot be understood fail alone, and say why."""

import asyncio

from api import Sandbox, wait_until
from bus import Team, schemas
from e2b_clients import control

node = schemas()["node"]


def assign(stack, payload):
    values = f"'berth.v1.assign.local', '\\x{payload.hex()}', '-infinity'"
    stack.sql(f"INSERT INTO outbox (subject, payload, sent_at) VALUES ({values})")


def test_e2b_settings_of_an_unknown_format_are_refused_and_stall_nothing(stack, new_tenant):
    tenant = new_tenant()
    sandbox = tenant.create()

    async def refusals():
        async with Team.of(stack, tenant) as team:
            actions = [{"create": {"e2b_json": text}} for text in ['{"format":2}', "[]", "{"]]
            actions.append({"update": {"sandbox_id": sandbox.id, "e2b_json": '{"format":2}'}})
            return [(await team.ask(**action)).refusal.message for action in actions]

    assert all("e2b_json" in message for message in asyncio.run(refusals()))
    stored = '{"format":2,"network":{"allowPublicTraffic":true}}'
    stack.sql(f"UPDATE sandboxes SET e2b = '{stored}' WHERE id = '{sandbox.id}'")
    assert (tenant.ids(), len(control(tenant, "GET", "/v2/sandboxes").expect(200))) == ([sandbox.id], 1)
    assert tenant.request("GET", f"{sandbox.path}/ports/80/", headers={"Authorization": None}).status == 401
    sandbox.delete()


def test_a_sandbox_whose_repair_fails_holds_up_no_other(stack, api):
    bad, good = api.create(), api.create()
    stack.sql(f"""ALTER TABLE sandboxes ADD CONSTRAINT bad CHECK (id <> '{bad.id}' OR state = 'running');
        UPDATE sandboxes SET expires_at = now(), expiry_due_at = now() - interval '1 h' WHERE id = '{bad.id}'""")
    try:
        good.patch(ttl="1s").expect(200)
        good.becomes("deleted")
        assert bad.state == "running"
    finally:
        stack.sql("ALTER TABLE sandboxes DROP CONSTRAINT bad; UPDATE sandboxes SET troubled_until = NULL")
    bad.becomes("deleted")


def test_a_bad_row_at_the_head_of_the_queue_lets_the_next_one_in(stack, new_tenant):
    tenant = new_tenant(memory_mib=512)
    first = tenant.create()
    body = {"queue_timeout": "5m", "env": {"A": "b"}}
    bad, good = [Sandbox(tenant, tenant.request("POST", "/v1/sandboxes", body).json["sandbox_id"]) for _ in range(2)]
    stack.sql(f"UPDATE sandboxes SET sealed_env = 'damaged' WHERE id = '{bad.id}'")
    first.delete()
    good.becomes("running")
    bad.delete()


def test_a_step_that_the_node_does_not_know_fails(stack, api, sandbox):
    step = int(stack.sql(f"SELECT step + 1 FROM sandboxes WHERE id = '{sandbox.id}'"))
    known = node.Assignment(sandbox_id=sandbox.id, generation=1, state="STATE_RUNNING", step=step)
    # An empty message with the number 99.
    payload = known.SerializeToString() + b"\x9a\x06\x00"
    operation = f"op_{sandbox.id[4:]}"
    stack.sql(f"""INSERT INTO operations (id, project_id, sandbox_id, kind, state, request_id, started_at)
            VALUES ('{operation}', 'prj_default', '{sandbox.id}', 'apply_policy', 'running', '', now());
        UPDATE sandboxes SET operation_id = '{operation}', step = {step}, previous_state = 'running',
            assignment = '\\x{payload.hex()}' WHERE id = '{sandbox.id}'""")
    assign(stack, payload)
    ended = api.request("GET", f"/v1/operations/{operation}", headers={"Prefer": "wait=60"}).expect(200)
    assert (ended["state"], "does not know the step with the number 99" in ended["terminal_error"]) == ("failed", True)
    assert sandbox.sh("echo unharmed") == "unharmed\n"


def test_a_load_that_comes_after_its_sandbox_has_gone_leaves_no_vm(stack, api):
    def late_load(sandbox):
        size = {"vcpu": 1, "memory_mib": 512, "disk_mib": 4096}
        spec = {"template_digest": sandbox.get()["template_digest"], "resources": size, "hostname": "late"}
        message = node.Assignment(sandbox_id=sandbox.id, generation=1, step=1, load={"spec": spec})
        assign(stack, message.SerializeToString())

    def log():
        return (stack.dir / "log/node.log").read_text()

    suspended, deleted = api.create(), api.create()
    suspended.do("suspend")
    deleted.delete()
    for sandbox in [suspended, deleted]:
        late_load(sandbox)
        wait_until(lambda s=sandbox: f"{s.id}: that VM of the sandbox has been ended" in log(), "the node refuses it")

    # An agent that has restarted remembers nothing, and the scheduler has the VM ended.
    stack.kill("node")
    late_load(deleted)
    wait_until(lambda: log().count(f"{deleted.id} has left") == 2, "the late VM is ended")
    assert not any(deleted.id.encode() in record.read_bytes() for record in stack.dir.glob("pool/vms/*/record"))
