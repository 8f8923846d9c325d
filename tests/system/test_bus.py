"""The bus and the database, as a client with `berth env`'s credentials and as each service's role."""

import asyncio
import contextlib
import re
import time
import uuid

import nats
import pytest
from api import Sandbox
from stack import protoc


def command(action, identifier=None, project="prj_default", seconds=60):
    accept_by = int((time.time() + seconds) * 1e6)
    identifier = identifier or f"op_{uuid.uuid4().hex}"
    text = f'id: "{identifier}" project_id: "{project}" accept_by: {accept_by} reply_token: "test" {action}'
    return protoc("encode", "Command", text.encode())


@contextlib.asynccontextmanager
async def client(stack, errors):
    async def on_error(error):
        errors.append(str(error))

    connection = await nats.connect(
        stack.env["BERTH_NATS_URL"], user_credentials=stack.env["BERTH_NATS_CREDS"], error_cb=on_error
    )
    try:
        yield connection
    finally:
        await connection.close()


def test_a_client_creates_a_sandbox_on_the_bus(stack, api):
    async def scenario():
        async with client(stack, []) as bus:
            replies = await bus.subscribe("berth.v1.reply.org_default.test")
            events = await bus.subscribe("berth.v1.event.org_default.*")

            async def ask(payload):
                await bus.publish("berth.v1.command.org_default", payload)
                return protoc("decode", "Reply", (await replies.next_msg(30)).data).decode()

            await bus.publish("berth.v1.command.org_default", b"\xff not protobuf")
            assert "accept_by" in await ask(command("create {}", seconds=-1))
            assert "resources.vcpu" in await ask(command("create { resources { vcpu: 99 } }"))
            assert "sealed_env" in await ask(command('create { sealed_env: "A=1" }'))
            assert "CODE_FORBIDDEN" in await ask(command("create {}", project="prj_other"))
            assert "no action" in await ask(command(""))
            assert "id must be" in await ask(command("create {}", identifier="op_'; --"))

            create = command('create { name: "from the bus" }')
            answers = [re.search(r'sandbox_id: "(.+)"', await ask(create))[1] for _ in range(2)]
            while b"STATE_RUNNING" not in protoc("decode", "Event", (await events.next_msg(60)).data):
                continue
            return answers

    first, repeat = asyncio.run(scenario())
    assert [first] == [repeat] == api.ids()
    assert Sandbox(api, first).sh("echo hello") == "hello\n"


def test_a_client_drives_the_lifecycle_on_the_bus(stack, sandbox):
    async def scenario():
        async with client(stack, []) as bus:
            replies = await bus.subscribe("berth.v1.reply.org_default.test")

            async def ask(action, fields=""):
                await bus.publish(
                    "berth.v1.command.org_default", command(f'{action} {{ sandbox_id: "{sandbox.id}" {fields} }}')
                )
                return protoc("decode", "Reply", (await replies.next_msg(30)).data).decode()

            assert "1 to 100 children" in await ask("fork")
            assert "kind must be" in await ask("snapshot", "kind: 7")
            assert "idle_timeout must be" in await ask("update", "policy { idle_timeout_ms: -5 }")
            assert "snapshot_sandbox" in await ask("snapshot", 'kind: KIND_DISK label: "from the bus"')
            assert "suspend_sandbox" in await ask("suspend")

    asyncio.run(scenario())
    sandbox.becomes("suspended")
    assert [snapshot["label"] for snapshot in sandbox.snapshots()] == [None, "from the bus"]


def test_the_bus_refuses_strangers_and_keeps_clients_to_their_subjects(stack):
    async def scenario():
        errors = []
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await nats.connect(stack.env["BERTH_NATS_URL"], allow_reconnect=False)
        async with client(stack, errors) as bus:
            await bus.publish("berth.v1.command.org_other", b"")
            await bus.publish("berth.v1.assign.local", b"")
            await bus.publish("berth.v1.unwrap.local", b"")
            await bus.publish("berth.v1.collect", b"")
            await bus.subscribe("berth.v1.relay.local")
            await bus.subscribe("_INBOX.edge.>")
            # The first PING may overtake what is queued.
            await bus.flush()
            await bus.flush()
        return errors

    errors = asyncio.run(scenario())
    assert ["permissions violation" in error for error in errors] == [True] * 6


def test_a_sandbox_s_env_is_stored_nowhere_in_the_clear(stack, api):
    secret, label = f"secret-{uuid.uuid4().hex}", f"label-{uuid.uuid4().hex}"
    body = {"env": {"TOKEN": secret}, "metadata": {"label": label}}
    answer = api.request("POST", "/v1/sandboxes", body, {"Idempotency-Key": label}).expect(202)
    assert Sandbox(api, answer["sandbox_id"]).sh("echo $TOKEN") == f"{secret}\n"
    stack.sql("CHECKPOINT")
    files = [
        path for folder in ["nats", "postgres", "log"] for path in (stack.dir / folder).rglob("*") if path.is_file()
    ]
    found = set()
    for path in [*files, *stack.dir.glob("pool/vms/*/record")]:
        with contextlib.suppress(FileNotFoundError):
            stored = path.read_bytes()
            found |= {text for text in (label, secret) if text.encode() in stored}
    assert found == {label}


def test_each_database_role_has_only_what_it_needs(stack):
    def may(role, privilege, table):
        return stack.sql(f"SELECT has_table_privilege('berth_{role}', '{table}', '{privilege}')") == "t"

    assert (may("scheduler", "UPDATE", "sandboxes"), may("edge", "SELECT", "sandboxes")) == (True, True)
    assert not any(may("edge", "INSERT, UPDATE, DELETE", table) for table in ["sandboxes", "operations", "outbox"])
    assert (may("edge", "SELECT", "scheduler_key"), may("scheduler", "SELECT", "api_keys")) == (False, False)
    assert [role for role in ["edge", "scheduler", "credential"] if may(role, "SELECT", "data_keys")] == ["credential"]
    assert not any(may("credential", "SELECT", table) for table in ["sandboxes", "snapshots", "scheduler_key"])
