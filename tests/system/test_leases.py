"""Sandboxes that nobody holds any more go, and time in which Berth is down counts against none."""

import os
import signal
from datetime import UTC, datetime

from api import Sandbox, wait_until
from e2b_clients import control
from stack import Stack, read_if_there
from test_stored import database_alone

A_DAY_PASSES = b"""UPDATE uptime SET alive_at = alive_at - interval '1 day';
    UPDATE sandboxes SET expires_at = expires_at - interval '1 day', expiry_due_at = expiry_due_at - interval '1 day',
        lease_until = lease_until - interval '1 day'"""


def seconds_left(sandbox, field):
    return (datetime.fromisoformat(sandbox.get()[field]) - datetime.now(UTC)).total_seconds()


def running_run(stack):
    process = stack.spawn("run", "--", "sh", "-c", "echo started; while :; do :; done")
    assert process.stdout.readline() == b"started\n"
    (sandbox_id,) = stack.api.ids()
    return process, Sandbox(stack.api, sandbox_id)


def test_the_sandbox_of_a_run_that_is_killed_goes(stack):
    process, sandbox = running_run(stack)
    with process:
        process.kill()
        assert process.stdout.read() == b""
    sandbox.becomes("deleted")

    process, sandbox = running_run(stack)
    with process:
        (keeper,) = read_if_there(f"/proc/{process.pid}/task/{process.pid}/children").split()
        os.kill(int(keeper), signal.SIGKILL)
        process.kill()
    assert 0 < seconds_left(sandbox, "lease_expires_at") <= 120
    stack.sql(f"UPDATE sandboxes SET lease_until = now() WHERE id = '{sandbox.id}'")
    assert sandbox.event("state_changed", 3)["operation"]["cause"] == "lease"
    sandbox.becomes("deleted")


def test_a_run_that_is_stopped_keeps_its_lease(stack):
    process, sandbox = running_run(stack)
    with process:
        try:
            first = sandbox.get()["lease_expires_at"]
            process.send_signal(signal.SIGSTOP)
            sandbox.do("pause")
            wait_until(lambda: sandbox.get()["lease_expires_at"] > first, "the lease is renewed")
        finally:
            process.kill()


def test_a_lease_is_renewed_only_where_there_is_one(api, sandbox):
    api.request("PUT", f"{sandbox.path}/lease").refused(409, "failed_precondition", "lease")
    api.request("POST", "/v1/sandboxes", {"lease": "2d"}).refused(400, "invalid_request", "lease")
    held = api.create(lease="1h")
    first = held.get()["lease_expires_at"]
    second = api.request("PUT", f"{held.path}/lease").expect(200)["lease_expires_at"]
    assert first < second < held.patch(metadata={}).expect(200)["lease_expires_at"]
    assert held.fork()[0].get()["lease_expires_at"] is None
    api.create(lease="1s").becomes("deleted")


def test_timeouts_and_leases_go_on_after_up_and_a_pool_keeps_its_node_s_id(scratch):
    def e2b_sandbox():
        made = control(stack.api, "POST", "/sandboxes", {"templateID": "base", "timeout": 600}).expect(201)
        return f"sbx_{made['sandboxID']}"

    with Stack(scratch / "stack", "node.pool_size=0", "node.id=first") as stack:
        ids = [
            e2b_sandbox(),
            e2b_sandbox(),
            stack.api.create(lease="10m").id,
            stack.api.create(ttl="10m").id,
            e2b_sandbox(),
        ]
        Sandbox(stack.api, ids[2]).sh("echo unsaved > /dev/shm/note")

        os.kill(stack.status()["pid"], signal.SIGTERM)
        wait_until(lambda: stack.status()["state"] == "stopped", "the supervisor has stopped", 120)
        vmms = stack.vmms()
        refused = stack.admin("up", "--detach", "--set=node.id=second")
        assert (refused.returncode, "node.id=first" in refused.err, stack.vmms()) == (1, True, vmms), refused.err
        stack.up()
        assert Sandbox(stack.api, ids[2]).sh("cat /dev/shm/note") == "unsaved\n"

        assert stack.admin("down").returncode == 0
        with database_alone(stack) as run:
            run("psql", "-X", "-v", "ON_ERROR_STOP=1", "berth", input=A_DAY_PASSES)
        stack.up()
        timed, paused, leased, mortal, connected = [Sandbox(stack.api, sandbox_id) for sandbox_id in ids]
        mortal.becomes("deleted")
        assert 300 < seconds_left(timed, "expires_at") < 600
        assert 300 < seconds_left(leased, "lease_expires_at") < 600

        assert control(stack.api, "POST", f"/sandboxes/{connected.id[4:]}/connect", {"timeout": 5}).status == 201
        assert 300 < seconds_left(connected, "expires_at") < 600
        assert control(stack.api, "POST", f"/sandboxes/{paused.id[4:]}/pause").status == 204
        assert paused.get()["expires_at"] is None
        assert control(stack.api, "POST", f"/sandboxes/{timed.id[4:]}/timeout", {"timeout": 1}).status == 204
        timed.becomes("deleted")
