"""Crashes, a reboot of the host, and the idle and ttl timers."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import Sandbox, output_of, wait_until
from stack import Stack, all_pids


@pytest.mark.parametrize("cause", ["the VMM ended", "Kernel panic"])
@pytest.mark.core
def test_a_crashed_sandbox_boots_its_disk_by_itself(stack, sandbox, cause):
    sandbox.start_counter()
    sandbox.snapshot(durable=False)
    sandbox.sh("echo never synced > /file")
    process = sandbox.start("read; echo c > /proc/sysrq-trigger", stdin=True)
    time.sleep(6)
    with process.events() as events:
        if cause == "Kernel panic":
            process.write(b"\n")
        else:
            stack.crash(sandbox)
        assert [event["type"] for event in events][-2:] == ["error", "closed"]
    assert cause in sandbox.event("crashed")["detail"]["cause"]
    assert (sandbox.sh("cat /file"), sandbox.count()) == ("never synced\n", None)
    recovered = sandbox.event("recovered")
    assert (recovered["detail"]["recovery"], "processes" in recovered["detail"]["lost"]) == ("reboot", True)
    assert stack.sql("SELECT used_sandboxes FROM nodes") == "1"


@pytest.mark.core
def test_resume_goes_on_from_its_own_lineage_and_keeps_the_newer_disk(stack, api):
    sandbox = api.create(on_crash="resume")
    sandbox.start_counter()
    sandbox.count(1)
    early = sandbox.snapshot(durable=False)
    sandbox.count(1)
    sandbox.snapshot(durable=False)
    sandbox.do("rollback", snapshot_id=early)
    sandbox.count(100)
    sandbox.sh("echo newer > /file; sync")
    stack.crash(sandbox)
    detail = sandbox.event("recovered")["detail"]
    assert sandbox.clock_error() < 1
    assert (detail["recovery"], sandbox.count(), sandbox.sh("cat /file || true")) == ("resume", 1, "")
    sandbox.do("suspend")
    (kept,) = sandbox.snapshots("origin=crash")
    assert (kept["id"], kept["kind"], kept["durable"]) == (detail["disk_snapshot_id"], "disk", True)
    stack.wipe()
    sandbox.do("rollback", snapshot_id=kept["id"])
    assert sandbox.sh("cat /file") == "newer\n"
    stack.crash(sandbox)
    detail = sandbox.event("recovered", 2)["detail"]
    assert (detail["recovery"], "no full snapshot" in detail["not_resumed"]) == ("reboot", True)


def test_a_crash_loop_ends_in_failed_with_the_disk_kept(stack, api):
    sandbox = api.create(on_crash="resume")
    sandbox.snapshot(durable=False)
    for number in range(1, 4):
        stack.crash(sandbox)
        sandbox.event("recovered", number)
    sandbox.sh("echo last words > /file; sync")
    stack.crash(sandbox)
    assert sandbox.event("crashed", 4)["state"] == "failed"
    record = sandbox.get()
    assert (record["failure_code"], "4 times" in record["conditions"][0]["message"]) == ("vm_crashed", True)
    sandbox.post(":exec", {"command": ["true"]}).refused(409, "failed_precondition", "failed")
    assert stack.sql("SELECT used_sandboxes FROM nodes") == "0"
    stack.kill("node")
    sandbox.do("rollback", snapshot_id=sandbox.snapshot(kind="disk"))
    assert (sandbox.sh("cat /file"), sandbox.get()["failure_code"]) == ("last words\n", None)


def test_a_sandbox_that_failed_in_a_crash_loop_can_be_deleted(stack, sandbox):
    stack.sql(f"UPDATE sandboxes SET crashes = 3, crashed_at = now() WHERE id = '{sandbox.id}'")
    disk = stack.dir / "pool/vms" / stack.vm_of(sandbox) / "disk"
    stack.crash(sandbox)
    sandbox.becomes("failed")
    assert disk.exists()
    sandbox.delete()
    assert (sandbox.state, disk.exists()) == ("deleted", False)


def test_an_idle_sandbox_that_is_used_again_before_the_scheduler_hears_is_spared(stack, api):
    sandbox = api.create(idle_timeout="2s", idle_action="delete")
    stack.signal("scheduler", signal.SIGSTOP)
    try:
        time.sleep(3)
        process = sandbox.start("read; echo spared", stdin=True)
        events = process.events()
    finally:
        stack.signal("scheduler", signal.SIGCONT)
    with events:
        assert sandbox.event("state_changed", 4)["operation"]["state"] == "canceled"
        process.write(b"\n")
        assert output_of(events) == b"spared\n"
    sandbox.becomes("deleted")


def test_a_crash_during_a_suspend_fails_it_and_is_recovered_from(stack, sandbox):
    sandbox.sh("echo kept > /file")
    stack.signal("volume", signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(1) as pool:
            suspending = pool.submit(sandbox.attempt, "suspend")
            wait_until(stack.images, "the snapshot has been taken")
            stack.crash(sandbox)
            assert "crashed" in suspending.result()["terminal_error"]
    finally:
        stack.signal("volume", signal.SIGCONT)
    assert (sandbox.sh("cat /file"), sandbox.snapshots()) == ("kept\n", [])


def test_after_a_reboot_of_the_host_every_sandbox_comes_back(scratch):
    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        rebooted, paused, resumed = stack.api.create(), stack.api.create(), stack.api.create(on_crash="resume")
        resumed.start_counter()
        resumed.count(5)
        resumed.snapshot(durable=False)
        rebooted.sh("echo one > /file; sync")
        paused.sh("echo two > /file")
        paused.do("pause")
        boot_id = open("/proc/sys/kernel/random/boot_id", "rb").read().strip()  # noqa: SIM115
        asked_for = rebooted.snapshot(durable=False)

        pids = [stack.status()["pid"], *(s["pid"] for s in stack.status()["services"]), *stack.vmms().values()]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        for pid in reversed(pids):
            os.kill(pid, signal.SIGKILL)
        # A record with this boot's id stands for files that a power cut may have left incomplete.
        assert boot_id not in (stack.images(asked_for)[0] / "record").read_bytes()
        wait_until(lambda: not set(pids) & set(all_pids()), "they are gone")
        stack.up()

        rebooted, paused, resumed = [Sandbox(stack.api, each.id) for each in [rebooted, paused, resumed]]
        ways = [each.event("recovered")["detail"]["recovery"] for each in [rebooted, paused, resumed]]
        assert ways == ["reboot", "reboot", "resume"]
        assert (rebooted.sh("cat /file"), paused.sh("cat /file"), resumed.count()) == ("one\n", "two\n", 5)
        assert [snapshot["id"] for snapshot in rebooted.snapshots()] == [asked_for]


def test_what_counts_as_activity(api):
    """Each case has a sandbox of its own, and all wait at once."""

    def attached_command():
        sandbox = api.create(idle_timeout="5s")
        assert sandbox.sh("sleep 15; echo ok") == "ok\n"
        return sandbox

    def busy_guest():
        sandbox = api.create(idle_timeout="5s")
        sandbox.start("end=$((SECONDS + 14)); while ((SECONDS < end)); do :; done")
        time.sleep(13)
        return sandbox

    def port_traffic():
        sandbox = api.create(idle_timeout="5s")
        for _ in range(7):
            time.sleep(2)
            api.request("GET", f"{sandbox.path}/ports/1/")
        return sandbox

    def stays_awake_and_then_sleeps(case):
        sandbox = case()
        with api.events(f"{sandbox.path}/events") as events:
            awake_until = time.time()
            first = next(event for event in events if event["state"] == "suspending")
        assert (first["version"], first["operation"]["cause"], time.time() - awake_until > 1) == (3, "idle", True)
        sandbox.becomes("suspended")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(stays_awake_and_then_sleeps, [attached_command, busy_guest, port_traffic]))


def test_idle_and_ttl_actions(api):
    pauses, deletes = (
        api.create(idle_timeout="2s", idle_action="pause"),
        api.create(idle_timeout="2s", idle_action="delete"),
    )
    paused, spared = api.create(), api.create(idle_timeout="3s", ttl="3s")
    spared.patch(idle_timeout="0s", ttl="0s").expect(200)
    paused.start("sleep 1000")
    paused.do("pause")
    paused.patch(idle_timeout="2s").expect(200)
    ends, sleeps, asleep = api.create(ttl="3s"), api.create(ttl="3s", ttl_action="suspend"), api.create()
    sleeps.start("while :; do :; done")
    with ends.start("while :; do :; done").events() as events:
        assert [event["type"] for event in events][-2:] == ["error", "closed"]
    asleep.do("suspend")
    asleep.patch(ttl="1s").expect(200)
    for sandbox, state in [
        (pauses, "paused"),
        (deletes, "deleted"),
        (paused, "suspended"),
        (ends, "deleted"),
        (sleeps, "suspended"),
        (asleep, "deleted"),
    ]:
        sandbox.becomes(state)
    assert sleeps.get()["expires_at"] is None
    sleeps.do("wake")
    time.sleep(3)
    assert (pauses.state, spared.state, sleeps.state) == ("paused", "running", "running")
