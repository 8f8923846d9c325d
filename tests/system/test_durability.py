"""What a user has written or asked for is kept: through snapshots, stops, failures and disagreements."""

import signal
from contextlib import contextmanager

import pytest
from api import Sandbox, wait_until

# It writes its line only when it is asked to end.
BUFFERER = "trap 'sleep 0.3; echo flushed >> /out; exit' TERM; touch /run/up; while :; do sleep 1000 & wait; done"


def start_bufferer(sandbox, script=BUFFERER):
    sandbox.start(script)
    sandbox.sh("until [ -e /run/up ]; do sleep 0.05; done")


def fail(stack, sandbox):
    """As the last crash of a loop."""
    stack.sql(f"UPDATE sandboxes SET crashes = 3, crashed_at = now() WHERE id = '{sandbox.id}'")
    stack.crash(sandbox)
    sandbox.becomes("failed")


@contextmanager
def node_given_up(stack):
    """It is removed while it is silent, and comes back afterwards with all that it had."""
    stack.signal("node", signal.SIGSTOP)
    try:
        stack.sql("UPDATE nodes SET seen_at = now() - interval '1 min', mode = 'removed'")
        wait_until(
            lambda: (
                stack.sql("WITH u AS (UPDATE nodes SET mode = 'removed' RETURNING 1) SELECT count(*) FROM u") == "0"
            ),
            "the node is forgotten",
        )
        yield
    finally:
        stack.signal("node", signal.SIGCONT)
        wait_until(lambda: stack.api.request("POST", "/v1/nodes/local:uncordon").status == 200, "the node is back")


@pytest.mark.core
@pytest.mark.parametrize("durable", [True, False])
def test_the_disk_of_a_full_snapshot_has_every_write(api, sandbox, durable):
    sandbox.sh("echo 100000 > /proc/sys/vm/dirty_expire_centisecs; echo unsynced > /file")
    result = sandbox.do("snapshot", durable=durable)
    assert result["flushed"]
    assert api.create(snapshot_id=result["snapshot_id"], boot=True).sh("cat /file") == "unsynced\n"


@pytest.mark.core
@pytest.mark.parametrize("before", [None, "pause", "suspend"])
def test_a_stop_signals_its_processes_and_waits_for_them(sandbox, before):
    start_bufferer(sandbox)
    if before:
        sandbox.do(before)
    assert sandbox.do("stop", grace="2m").items() >= {"graceful": True, "flushed": True}.items()
    assert (sandbox.state, sandbox.sh("cat /out")) == ("stopped", "flushed\n")


def test_a_stop_s_grace_ends_and_can_be_none(stack, api, sandbox):
    sandbox.post(":stop", {"grace": "2h"}).refused(400, "invalid_request", "an hour")
    start_bufferer(sandbox, "trap '' TERM; touch /run/up; sleep 1000")
    assert stack.berth("stop", "--grace=1s", sandbox.id).returncode == 0
    for before in ["pause", "suspend"]:
        other = api.create()
        start_bufferer(other)
        other.do(before)
        assert other.do("stop", grace="0s")["graceful"] is False
    assert other.sh("ls /out 2>/dev/null || true") == ""


def test_a_stop_that_cannot_wake_its_sandbox_now_keeps_the_memory(stack, api, sandbox):
    sandbox.start_counter()
    sandbox.count(7)
    sandbox.do("suspend")
    api.request("POST", "/v1/nodes/local:cordon").expect(200)
    try:
        sandbox.post(":stop").refused(503, "capacity_unavailable", "0s")
    finally:
        api.request("POST", "/v1/nodes/local:uncordon").expect(200)
    # The node has its own copy to wake from, so this one fails only after the signal.
    (stack.dir / "objects").chmod(0)
    try:
        assert (sandbox.attempt("stop")["terminal_error_code"], sandbox.state) == ("service_unavailable", "suspended")
    finally:
        (stack.dir / "objects").chmod(0o700)
    assert sandbox.count() == 7


@pytest.mark.core
def test_a_clean_reboot_is_no_crash(stack, api):
    sandbox = api.create(on_crash="resume")
    sandbox.start_counter()
    sandbox.snapshot(durable=False)
    # One more crash would fail it.
    stack.sql(f"UPDATE sandboxes SET crashes = 3, crashed_at = now() WHERE id = '{sandbox.id}'")
    for number, command in enumerate(["reboot", "poweroff"], 1):
        sandbox.start(f"echo {command} >> /file; sleep 0.5; {command}")
        assert sandbox.event("rebooted", number)["operation"]["cause"] == "reboot"
    assert (sandbox.sh("cat /file"), sandbox.count()) == ("reboot\npoweroff\n", None)
    assert stack.sql(f"SELECT crashes FROM sandboxes WHERE id = '{sandbox.id}'") == "3"


def test_a_failed_sandbox_s_disk_is_stored_and_a_wake_tries_it_again(stack, sandbox):
    good = sandbox.do("suspend")["snapshot_id"]
    sandbox.do("wake")
    local = sandbox.snapshot(kind="disk", durable=False)
    sandbox.sh("echo last words > /file; sync")
    fail(stack, sandbox)
    (kept,) = wait_until(lambda: sandbox.snapshots("origin=crash"), "its disk is stored")
    assert (kept["durable"], stack.api.get(f"/v1/snapshots/{local}")["durable"]) == (True, True)
    assert [snapshot["id"] for snapshot in sandbox.snapshots("origin=suspend")] == [good]
    sandbox.post(":exec", {"command": ["true"]}).refused(409, "failed_precondition", "failed")
    # As on a machine that was restored from a backup.
    stack.wipe("images/snap_*", f"vms/{stack.vm_of(sandbox)}")
    stack.kill("node")
    sandbox.do("wake")
    assert (sandbox.sh("cat /file"), sandbox.get()["failure_code"]) == ("last words\n", None)


def test_a_failed_sandbox_wakes_from_its_node_while_the_store_is_away(stack, sandbox):
    sandbox.sh("echo last words > /file; sync")
    (stack.dir / "objects").chmod(0)
    try:
        fail(stack, sandbox)
        assert sandbox.event("operation_ended")["operation"]["terminal_error_code"] == "service_unavailable"
        refused = stack.admin("down")
        assert (refused.returncode, sandbox.id in refused.err) == (1, True), refused.err
        sandbox.do("wake")
    finally:
        (stack.dir / "objects").chmod(0o700)
    assert sandbox.sh("cat /file") == "last words\n"


def test_snapshots_that_were_asked_for_leave_the_node_with_their_sandbox(stack, api, sandbox):
    sandbox.start_counter()
    sandbox.sh("head -c 8M /dev/urandom > /shared")
    taken = []
    for number, kind in enumerate(["full", "disk", "full"]):
        sandbox.sh(f"echo {number} > /file")
        sandbox.count(1)
        taken.append(sandbox.snapshot(kind=kind, durable=False))
    # These two have no base in common with the first.
    sandbox.do("rollback", snapshot_id=taken[1])
    taken.append(sandbox.snapshot(durable=False))
    sandbox.patch(idle_timeout="1s").expect(200)
    sandbox.becomes("suspended")
    sandbox.patch(idle_timeout="0s").expect(200)

    shown = [api.get(f"/v1/snapshots/{snapshot}") for snapshot in taken]
    assert [snapshot["durable"] for snapshot in shown] == [True] * 4
    assert shown[1]["stored_bytes"] < 4 << 20
    for snapshot, expected in [(taken[0], ("0\n", 1)), (taken[2], ("2\n", 3)), (taken[3], ("1\n", None))]:
        stack.wipe()
        clone = api.create(snapshot_id=snapshot)
        assert (clone.sh("cat /file"), clone.count()) == expected


def test_the_last_durable_state_outlives_its_snapshot_and_a_removed_node_s_disks_are_kept(stack, api):
    moved_on, untouched = api.create(), api.create()
    moved_on.sh("echo durable > /file")
    snapshot = moved_on.snapshot(kind="disk")
    unrelated = api.create()
    collected = unrelated.snapshot(kind="disk")
    unrelated.delete()
    for deleted in [snapshot, collected]:
        api.operate("DELETE", f"/v1/snapshots/{deleted}")
    wait_until(lambda: not (stack.dir / "objects/snapshots" / collected).exists(), "a collection has passed")
    moved_on.sh("echo unsaved > /file")
    local = moved_on.snapshot(kind="disk", durable=False)
    untouched.start_counter()
    untouched.count(5)

    with node_given_up(stack):
        assert (moved_on.state, untouched.state) == ("stopped", "failed")
        moved_on.patch(resources={"disk_mib": 4200}).expect(200)
    untouched.becomes("running")
    kept = moved_on.event("disk_kept")["detail"]["disk_snapshot_id"]
    wait_until(lambda: stack.sql("SELECT count(*) FROM strays") == "0", "its old VM has gone")
    assert (untouched.count(), moved_on.sh("cat /file")) == (5, "durable\n")
    assert api.create(snapshot_id=kept).sh("cat /file") == "unsaved\n"
    assert api.get(f"/v1/snapshots/{local}")["durable"]


def test_a_vm_that_an_older_database_does_not_expect_keeps_its_disk(stack, api, sandbox):
    sandbox.do("suspend")
    stack.sql(f"CREATE TABLE backup AS SELECT * FROM sandboxes WHERE id = '{sandbox.id}'")
    sandbox.sh("echo after the backup > /file")
    stack.sql("""UPDATE sandboxes s SET (state, reserved, generation, step)
            = (b.state, b.reserved, b.generation, b.step) FROM backup b WHERE s.id = b.id;
        UPDATE nodes SET used_mib = 0, used_sandboxes = 0; DROP TABLE backup""")
    stack.kill("node")
    kept = sandbox.event("disk_kept")["detail"]["disk_snapshot_id"]
    wait_until(lambda: stack.sql("SELECT used_sandboxes FROM nodes") == "0", "the VM has gone")
    sandbox.do("rollback", snapshot_id=kept)
    assert sandbox.sh("cat /file") == "after the backup\n"


def test_a_vm_that_is_ahead_of_an_older_database_runs_on(stack, api):
    served, deleted = api.create(), api.create()
    for sandbox in [served, deleted]:
        sandbox.do("suspend")
        sandbox.sh("echo after the backup > /dev/shm/file")
    stack.sql("UPDATE sandboxes SET generation = 1, step = 1 WHERE state = 'running'")
    deleted.delete()
    assert "try again" in served.attempt("pause")["terminal_error"]
    served.do("pause")
    assert served.sh("cat /dev/shm/file") == "after the backup\n"


def test_a_narrower_policy_does_not_wait_for_a_snapshot_at_an_interval(stack, sandbox):
    stack.signal("volume", signal.SIGSTOP)
    try:
        sandbox.patch(rolling_snapshots={"durable_interval": "2s"}).expect(200)
        pending = wait_until(
            lambda: stack.sql("SELECT id FROM snapshots WHERE state = 'pending' AND origin = 'interval'"),
            "one is begun",
        )
        wait_until(lambda: stack.images(pending), "it waits to be uploaded")
        sandbox.set_policy()
        ended = [sandbox.event("operation_ended", number)["operation"] for number in range(3, 5)]
    finally:
        stack.signal("volume", signal.SIGCONT)
    assert [(each["cause"], each["state"]) for each in ended] == [("interval", "canceled"), ("request", "succeeded")]
    wait_until(lambda: sandbox.snapshots("origin=interval"), "the next one is stored")


def test_a_fork_that_waits_for_room_holds_up_nothing_of_its_parent(stack, new_tenant):
    tenant = new_tenant(memory_mib=512)
    parent = tenant.create()
    parent.sh("echo copied > /dev/shm/note")
    fork = parent.post(":fork", {"queue_timeout": "5m"}).expect(202)["operation_id"]
    (child_id,) = wait_until(lambda: tenant.ids("state=creating"), "the child waits")
    child = Sandbox(tenant, child_id)

    parent.set_policy()
    child.set_policy()
    stack.crash(parent)
    parent.event("recovered")
    stack.kill("node")
    assert (child.state, tenant.get(f"/v1/operations/{fork}")["state"]) == ("creating", "running")
    parent.do("suspend")
    ended = tenant.request("GET", f"/v1/operations/{fork}", headers={"Prefer": "wait=120"}).expect(200)
    assert (ended["result"]["sandbox_ids"], child.sh("cat /dev/shm/note")) == ([child.id], "copied\n")

    # A delete cancels the fork, and its child still starts once there is room.
    fork = child.post(":fork", {"queue_timeout": "5m"}).expect(202)["operation_id"]
    (grandchild_id,) = wait_until(lambda: tenant.ids("state=creating"), "the grandchild waits")
    child.delete()
    assert tenant.get(f"/v1/operations/{fork}")["state"] == "canceled"
    assert Sandbox(tenant, grandchild_id).sh("cat /dev/shm/note") == "copied\n"
    tenant.delete_all()
    wait_until(lambda: stack.sql("SELECT count(*) FROM forks") == "0" and not stack.images(), "their images have gone")
