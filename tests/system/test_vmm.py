"""Which VMM a node takes, what loads where, and what is particular to Firecracker."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from api import Sandbox, wait_until
from stack import BUILD, CLEAN_ENV, ROOT, VMM, Stack, berth

on_firecracker = pytest.mark.skipif(VMM != "firecracker", reason="needs `tests/run --kvm --firecracker PATH`")


def saying(directory, version):
    """A program that only says that it is that Firecracker."""
    path = directory / "firecracker"
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "Firecracker v{version}" || echo v9.0.0\n')
    path.chmod(0o755)
    return path


def doctor(scratch, *settings):
    # A copy, so that no Firecracker lies beside it.
    (scratch / "bin").mkdir(exist_ok=True)
    shutil.copy(BUILD / "bin/berth", scratch / "bin")
    env = {"PATH": f"{scratch}:{CLEAN_ENV['PATH']}"}
    settings = [f"--set={setting}" for setting in ["priv.vmm=auto", "priv.firecracker=", *settings]]
    report = berth("doctor", "--json", "--dir", scratch / "none", *settings, env=env, build=scratch).out
    return {check["name"]: (check["status"], check["message"]) for check in json.loads(report)["checks"]}


@pytest.mark.core
def test_firecracker_is_chosen_where_it_is_found_and_kvm_works(scratch):
    program = saying(scratch, "1.15.1")
    checks = doctor(scratch)
    if checks["isolation"][0] == "ok":
        assert checks["vmm"] == ("ok", f"Firecracker 1.15.1, from {program}")
    else:
        assert (checks["vmm"][1].startswith("QEMU"), "needs KVM" in checks["vmm"][1]) == (True, True)
        status, message = doctor(scratch, "priv.vmm=firecracker")["vmm"]
        assert (status, "needs KVM" in message) == ("missing", True)
    assert doctor(scratch, "priv.vmm=qemu")["vmm"][1].startswith("QEMU")
    assert "no such program" in doctor(scratch, "priv.firecracker=/no/firecracker")["vmm"][1]
    program.unlink()
    message = doctor(scratch)["vmm"][1]
    assert message.startswith("Firecracker") or "quickstart --firecracker" in message


@pytest.mark.parametrize(("version", "fault"), [("1.16.1", "vsock"), ("1.14.0", "corrupted"), ("1.7.0", "freed")])
def test_a_faulty_firecracker_is_refused_by_name(scratch, version, fault):
    settings = ["--set=priv.vmm=firecracker", f"--set=priv.firecracker={saying(scratch, version)}"]
    result = berth("up", "--detach", "--dir", scratch / "new", *settings)
    assert (result.returncode, f"Firecracker {version} is refused" in result.err, fault in result.err) == (
        1,
        True,
        True,
    )


def test_quickstart_refuses_a_firecracker_that_it_cannot_use(scratch):
    for program, cause in [(scratch / "none", "is not a file"), (saying(scratch, "1.16.0"), "1.16.0 is refused")]:
        command = [ROOT / "deploy/quickstart", "--build-only", "--firecracker", program]
        result = subprocess.run(command, env=CLEAN_ENV, capture_output=True, text=True)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr


@pytest.mark.full
def test_a_snapshot_that_no_node_can_load_says_so_and_still_boots(stack, api, sandbox):
    sandbox.start_counter()
    sandbox.sh("echo kept > /file; sync")
    snapshot = sandbox.snapshot()
    sandbox.do("suspend")
    stack.sql("UPDATE snapshots SET platform = regexp_replace(platform, 'version=[0-9]+', 'version=999')")
    sandbox.post(":wake").refused(409, "failed_precondition", "version=999")
    sandbox.post(":rollback", {"snapshot_id": snapshot}).refused(409, "failed_precondition", "can still be booted")
    api.request("POST", "/v1/sandboxes", {"snapshot_id": snapshot}).refused(409, "failed_precondition", "no node")
    api.request("POST", "/v1/sandboxes", {"boot": True}).refused(400, "invalid_request", "snapshot_id")
    assert sandbox.state == "suspended"

    child = Sandbox(api, stack.berth("create", "--snapshot", snapshot, "--boot", "--memory=256").out.strip())
    sandbox.do("stop")
    assert [(s.sh("cat /file; rm /file"), s.count()) for s in [child, sandbox]] == [("kept\n", None)] * 2
    assert stack.berth("rollback", "--boot", sandbox.id, snapshot).returncode == 0
    assert sandbox.sh("cat /file") == "kept\n"


@pytest.mark.core
@pytest.mark.parametrize("command", ["b", "o"])
def test_a_guest_that_resets_or_powers_off_comes_back(sandbox, command):
    sandbox.sh("echo kept > /file; sync")
    sandbox.start(f"sleep 1; echo {command} > /proc/sysrq-trigger")
    if command == "b":
        assert "the guest stopped" in sandbox.event("crashed")["detail"]["cause"]
    sandbox.event("recovered" if command == "b" else "rebooted")
    assert sandbox.sh("cat /file") == "kept\n"


@pytest.mark.core
def test_a_vm_is_adopted_and_each_of_its_snapshots_has_all_that_went_before(stack, api, sandbox):
    sandbox.start_counter()
    snapshots = []
    for number, victim in enumerate([None, "node", "priv"], 1):
        sandbox.sh(f"head -c 4M /dev/urandom > /dev/shm/{number}; cd /dev/shm; md5sum {number} >> sums")
        pid = stack.vmms()[stack.vm_of(sandbox)]
        if victim:
            stack.kill(victim)
        assert (sandbox.count(1), stack.vmms()[stack.vm_of(sandbox)]) == (number, pid)
        snapshots.append(sandbox.snapshot())
    stack.wipe()
    for number, snapshot in enumerate(snapshots, 1):
        child = api.create(snapshot_id=snapshot)
        assert (child.count(), child.sh("cd /dev/shm; md5sum -c sums").count("OK")) == (number, number)
        child.delete()


@pytest.mark.core
def test_a_guest_with_memory_past_4_gib_forks_whole(api):
    """Its memory is then in two regions."""
    sandbox = api.create(resources={"memory_mib": 4200})
    for _ in range(2):
        sandbox.sh("cd /dev/shm; head -c 16M /dev/urandom >> data; md5sum data > sum")
        (child,) = sandbox.fork()
        sandbox.delete()
        sandbox = child
        assert sandbox.sh("cd /dev/shm; md5sum -c sum") == "data: OK\n"


@pytest.mark.core
@on_firecracker
def test_after_a_failed_snapshot_firecracker_saves_every_page(stack, api, sandbox):
    sandbox.start_counter()
    sandbox.count(7)
    sandbox.snapshot(durable=False)
    diff = stack.dir / "pool/vms" / stack.vm_of(sandbox) / "diff"
    diff.chmod(0o600)
    assert "Permission denied" in sandbox.attempt("snapshot", durable=False)["terminal_error"]
    diff.chmod(0o660)
    assert diff.stat().st_blocks == 0
    for number in [8, 9]:
        assert sandbox.count(1) == number
        snapshot = sandbox.snapshot()
        assert api.create(snapshot_id=snapshot).count() == number
        assert api.get(f"/v1/snapshots/{snapshot}")["stored_bytes"] < 16 << 20
        assert diff.stat().st_blocks * 512 < 64 << 20


@pytest.mark.core
@on_firecracker
def test_a_node_that_changes_its_vmm_keeps_what_runs_and_boots_what_sleeps(scratch):
    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        running, sleeping = stack.api.create(), stack.api.create()
        running.start_counter()
        sleeping.sh("echo kept > /file")
        sleeping.do("suspend")
        os.kill(stack.status()["pid"], signal.SIGTERM)
        wait_until(lambda: stack.status()["state"] == "stopped", "the supervisor has stopped", 120)
        stack.settings += ("priv.vmm=qemu",)
        running.api = sleeping.api = stack.up().api
        running.do("pause")
        assert (running.count(1), running.get()["runtime"]) == (1, "firecracker")
        snapshot = running.snapshot(durable=False)
        answer = running.post(":rollback", {"snapshot_id": snapshot}, {"Prefer": "wait=150"})
        assert (b"firecracker/" in answer.body, running.count()) == (True, 1)
        sleeping.post(":wake").refused(409, "failed_precondition", "firecracker/")
        sleeping.do("stop")
        assert (sleeping.sh("cat /file"), sleeping.get()["runtime"]) == ("kept\n", "qemu")


@pytest.mark.core
def test_a_pause_does_not_use_up_a_command_s_timeout(sandbox):
    process = sandbox.start("read line", stdin=True, timeout="8s")
    sandbox.do("pause")
    time.sleep(8)
    process.write(b"\n")
    assert process.ended()["exit_code"] == 0
