"""The object store fails, is damaged and is collected; and data keys are withheld."""

import json
import os
import signal
import threading
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from api import wait_until
from conftest import scratch_directory
from s3 import MINIO, S3, SECRET_KEY
from stack import Stack, read_if_there

module_scratch = pytest.fixture(scratch_directory, name="module_scratch", scope="module")


@pytest.fixture(scope="module")
def s3_stack(module_scratch):
    if not MINIO.exists():
        pytest.skip("there is no S3 server: tests/run installs MinIO where micromamba is on PATH")
    settings = ["node.pool_size=0", "volume.s3_attempts=3", "credential.lease_s=1", "node.flush_timeout_s=3"]
    with S3(module_scratch) as s3, Stack(module_scratch / "stack", *s3.settings(), *settings) as stack:
        stack.s3 = s3
        yield stack


@pytest.fixture
def remote(s3_stack):
    """A stack whose object store is S3."""
    yield s3_stack
    s3_stack.s3.mend()
    s3_stack.api.delete_all()


def busy_sandbox(stack):
    """It has enough to store for a multipart upload."""
    sandbox = stack.api.create()
    sandbox.start_counter()
    sandbox.count(1)
    sandbox.digest = sandbox.sh("head -c 12M /dev/urandom | tee /dev/shm/data | md5sum")
    return sandbox


def assert_whole(sandbox):
    assert (sandbox.sh("md5sum < /dev/shm/data"), sandbox.count()) == (sandbox.digest, 1)


def base_ids(stack):
    return set(stack.sql("SELECT id FROM snapshots WHERE origin = 'base' AND state <> 'deleted'").split())


def stored_ids(stack):
    return {folder.name for folder in stack.dir.glob("objects/snapshots/*")} - base_ids(stack)


@contextmanager
def changed(path, content):
    """With other content, or with None missing."""
    spare = path.rename(path.with_name("spare"))
    if content is not None:
        path.write_bytes(content)
    yield
    spare.replace(path)


def test_a_directory_store_that_is_away_fails_suspend_and_wake_and_nothing_else(stack, sandbox):
    objects = stack.dir / "objects"
    sandbox.start_counter()
    for verb, state in [("suspend", "running"), ("wake", "suspended")]:
        stack.wipe()
        objects.chmod(0)
        try:
            operation = sandbox.attempt(verb)
            assert (operation["terminal_error_code"], sandbox.state) == ("service_unavailable", state)
            assert ("object store" in operation["terminal_error"], len(sandbox.snapshots())) == (True, verb == "wake")
        finally:
            objects.chmod(0o700)
        sandbox.do(verb)
    assert sandbox.count(1) == 1


def test_a_damaged_snapshot_is_refused_with_the_reason(stack, api):
    def flipped(path, at):
        content = bytearray(path.read_bytes())
        content[at] ^= 1
        return content

    sandbox, other = busy_sandbox(stack), busy_sandbox(stack)
    folder, foreign = [stack.dir / "objects/snapshots" / s.do("suspend")["snapshot_id"] for s in [sandbox, other]]
    data, manifest = folder / "data", folder / "manifest"
    whole = data.read_bytes()
    half = len(whole) // 2
    for path, content, reason in [
        (data, flipped(data, half), "damaged"),
        (data, flipped(data, -1), "damaged"),
        (data, whole[half:] + whole[:half], "damaged"),
        (data, whole[:half], "damaged"),
        (data, (foreign / "data").read_bytes(), "damaged"),
        (data, None, "missing"),
        (manifest, flipped(manifest, 100), "damaged"),
        (manifest, (foreign / "manifest").read_bytes(), "damaged"),
        (manifest, None, "missing"),
    ]:
        stack.wipe()
        with changed(path, content):
            error = sandbox.attempt("wake")["terminal_error"]
            assert (reason in error, folder.name in error, sandbox.state) == (True, True, "suspended"), error
    with changed(data, None):
        sandbox.post(":exec", {"command": ["true"]}).refused(500, "operation_failed", "missing")
    assert stack.sql("SELECT used_sandboxes FROM nodes") == "0"
    assert_whole(sandbox)


def test_what_is_stored_is_encrypted(stack, sandbox):
    marker = uuid.uuid4().hex
    sandbox.sh(f"for i in $(seq 50); do head -c 30K /dev/urandom; echo {marker}; done | tee /dev/shm/data > /data")
    snapshot = sandbox.snapshot()
    (image,) = stack.images(snapshot)
    assert marker.encode() in (image / "memory").read_bytes()
    stored = b"".join(path.read_bytes() for path in stack.dir.glob(f"objects/snapshots/{snapshot}/*"))
    assert (marker.encode() in stored, sandbox.id.encode() in stored, b"\x28\xb5\x2f\xfd" in stored[:64]) == (
        False,
    ) * 3


def test_collection_follows_references(stack, api):
    sandbox = busy_sandbox(stack)
    first, second = sandbox.snapshot(), sandbox.snapshot()
    sandbox.sh("rm /dev/shm/data")
    other = api.create()
    unrelated = other.snapshot(kind="disk")
    sandbox.delete()
    other.delete()
    for snapshot in [first, unrelated]:
        api.operate("DELETE", f"/v1/snapshots/{snapshot}")
    stack.sql("UPDATE snapshots SET collect_at = now()")
    wait_until(lambda: stored_ids(stack) == {first, second}, "only what the second needs is left")
    assert len(base_ids(stack)) == 1
    stack.wipe()
    clone = api.create(snapshot_id=second)
    clone.digest = sandbox.digest
    assert_whole(clone)
    api.operate("DELETE", f"/v1/snapshots/{second}")
    # The clone goes back to the second until it has a newer one, which has nothing in common with that.
    clone.snapshot(kind="disk")
    wait_until(lambda: not {first, second} & stored_ids(stack), "they are collected")
    wait_until(lambda: not base_ids(stack), "the base has gone after its last snapshot")
    clone.do("suspend")
    stack.wipe()
    assert_whole(clone)


def test_s3_wake_with_the_node_s_whole_cache_wiped(remote):
    sandbox = busy_sandbox(remote)
    sandbox.sh("echo on disk > /file")
    remote.s3.seen.clear()
    sandbox.do("suspend")
    assert {"begin", "part", "complete", "put manifest"} <= set(remote.s3.seen)
    remote.s3.seen.clear()
    assert_whole(sandbox)
    assert not any(stage.startswith("get") for stage in remote.s3.seen)
    for _ in range(2):
        sandbox.do("suspend")
        remote.wipe("images/*", "cache/*")
        assert_whole(sandbox)
        assert (sandbox.sh("cat /file"), "get template" in remote.s3.seen) == ("on disk\n", True)
    assert not (remote.dir / "objects/snapshots").exists()
    holders = [
        s["name"] for s in remote.status()["services"] if SECRET_KEY in read_if_there(f"/proc/{s['pid']}/environ")
    ]
    assert holders == ["volume"]


def test_s3_makes_sandboxes_durable_at_an_interval_by_default(remote, scratch):
    shown = [remote.api.create(**body).get() for body in [{}, {"rolling_snapshots": {"durable_interval": "0s"}}]]
    assert [each["rolling_snapshots"]["durable_interval"] for each in shown] == ["15m", "0s"]

    settings = [*remote.settings, "volume.store=s3://berth/often", "node.durable_interval_s=2"]
    with Stack(scratch / "stack", *settings) as stack:
        opted_out, sandbox = stack.api.create(rolling_snapshots={"durable_interval": "0s"}), stack.api.create()
        first = wait_until(sandbox.snapshots, "it has a durable snapshot")
        assert (first[0]["origin"], first[0]["durable"]) == ("interval", True)
        wait_until(
            lambda: (before := sandbox.snapshots()) and (time.sleep(5) or before == sandbox.snapshots()), "it rests"
        )
        assert opted_out.snapshots() == []


def test_s3_that_refuses_the_key_is_no_damage(remote):
    sandbox = remote.api.create()
    sandbox.do("suspend")
    remote.wipe()
    remote.s3.before = lambda _: 403
    check = json.loads(remote.berth("store", "check", "--json").out)
    assert {found["result"] for found in check["findings"]} == {"unchecked"}
    assert (sandbox.attempt("stop")["state"], sandbox.state) == ("failed", "suspended")


def test_s3_passing_failures_are_retried(remote):
    sandbox, failed = busy_sandbox(remote), set()

    def once(stage, how):
        first = (stage, how) not in failed
        failed.add((stage, how))
        return first

    remote.s3.before = lambda stage: once(stage, "refused") and 503
    remote.s3.after = lambda stage: once(stage, "lost")
    sandbox.do("suspend")
    remote.wipe()
    failed.clear()
    assert_whole(sandbox)
    assert ("get data", "lost") in failed


@pytest.mark.parametrize("broken", ["part", "complete", "put manifest"])
def test_s3_fails_during_suspend_and_the_sandbox_runs_on(remote, broken):
    remote.api.create().snapshot()
    sandbox, before = busy_sandbox(remote), remote.s3.snapshot_ids()
    process = sandbox.start("read; echo unharmed", stdin=True)
    remote.s3.before = lambda stage: stage == broken and 500
    with process.events() as events:
        operation = sandbox.attempt("suspend")
        assert (operation["terminal_error_code"], sandbox.state, sandbox.snapshots()) == (
            "service_unavailable",
            "running",
            [],
        )
        process.write(b"\n")
        assert [event["type"] for event in events][-2:] == ["process_exited", "closed"]
    assert sandbox.clock_error() < 1
    assert_whole(sandbox)
    wait_until(
        lambda: remote.s3.snapshot_ids() <= before and not remote.s3.unfinished_uploads(), "the half is collected"
    )


def test_s3_fails_during_wake_and_it_stays_suspended(remote):
    sandboxes = [busy_sandbox(remote), remote.api.create()]
    for sandbox in sandboxes:
        sandbox.do("suspend")
    remote.wipe()
    remote.s3.before = lambda stage: stage == "get data" and 503
    for sandbox in sandboxes:
        assert ("503" in sandbox.attempt("wake")["terminal_error"], sandbox.state) == (True, "suspended")
    remote.s3.before = lambda _: 403
    sandboxes[1].delete()
    remote.s3.mend()
    assert_whole(sandboxes[0])


@pytest.mark.parametrize("moment", [pytest.param("before", marks=pytest.mark.full), "after"])
def test_s3_berth_volume_is_killed_at_each_stage_of_an_upload(remote, moment):
    sandbox = remote.api.create()
    sandbox.start_counter()
    sandbox.count(1)
    for victim in ["list", "begin", "part", "complete", "get data", "put manifest"]:
        sandbox.digest = sandbox.sh("head -c 6M /dev/urandom | tee /dev/shm/data | md5sum")
        wait_until(
            lambda: remote.sql("SELECT count(*) FROM snapshots WHERE collect_at < now() AND state = 'deleted'") == "0",
            "quiet",
        )
        pid, listed = remote.service("volume")["pid"], []

        def kill(stage, victim=victim, pid=pid, listed=listed):
            if stage == victim and not listed:
                listed.append(sandbox.snapshots())
                os.kill(pid, signal.SIGKILL)
                return 500
            return None

        before = sandbox.snapshots()
        setattr(remote.s3, moment, kill)
        sandbox.do("suspend")
        assert listed[0] == before
        remote.wipe()
        assert_whole(sandbox)
    remote.api.delete_all()
    wait_until(
        lambda: remote.s3.snapshot_ids() <= base_ids(remote) and not remote.s3.unfinished_uploads(), "all is collected"
    )


def test_s3_a_snapshot_that_is_deleted_during_another_s_upload_is_collected(remote):
    sandbox = remote.api.create()
    early = sandbox.snapshot()
    sandbox.sh("echo one > /file")
    peer = sandbox.snapshot(kind="disk")
    # The next upload is allowed to refer to the peer, and has no use for it.
    sandbox.do("rollback", snapshot_id=early)
    sandbox.sh("echo other > /another")
    put_off, seen = f"SELECT collect_at > now() + interval '30 min' FROM snapshots WHERE id = '{peer}'", []

    def delete(stage):
        if stage == "put manifest":
            remote.s3.mend()
            remote.api.operate("DELETE", f"/v1/snapshots/{peer}")
            seen.append(wait_until(lambda: remote.sql(put_off) == "t", "the collector has found it in use"))

    remote.s3.before = delete
    last = sandbox.snapshot(kind="disk")
    assert (seen, peer in remote.sql(f"SELECT needs FROM snapshots WHERE id = '{last}'")) == ([True], False)
    wait_until(lambda: peer not in remote.s3.snapshot_ids(), "it is collected")


def test_s3_no_snapshot_loads_without_a_recent_unwrap(remote):
    api = remote.api
    sandbox, sleeper = api.create(), api.create()
    local = sandbox.snapshot(durable=False)
    sleeper.do("suspend")
    flip = """UPDATE data_keys SET wrapped = set_byte(wrapped, 20, get_byte(wrapped, 20) # 1)
        WHERE organization_id = 'org_default' """
    remote.sql(flip)
    try:
        time.sleep(1.1)
        assert len(remote.images()) == 2
        refused = [sandbox.attempt("rollback", snapshot_id=local), sandbox.attempt("fork"), sandbox.attempt("suspend")]
        refused.append(sleeper.attempt("wake"))
        assert all("data key" in operation["terminal_error"] for operation in refused), refused
        assert (sandbox.sh("echo runs"), sleeper.state) == ("runs\n", "suspended")
        api.create()
    finally:
        remote.sql(flip)
    remote.kill("credential")
    sleeper.do("wake")
    sandbox.do("rollback", snapshot_id=local)


def test_s3_a_guest_that_cannot_flush_delays_a_snapshot_only_until_the_deadline(remote):
    sandbox = remote.api.create()
    sandbox.sh("echo synced > /file; sync")
    pid = remote.vmms()[remote.vm_of(sandbox)]
    os.kill(pid, signal.SIGSTOP)
    try:
        result = sandbox.do("snapshot", kind="disk")
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (result["flushed"], remote.api.create(snapshot_id=result["snapshot_id"]).sh("cat /file")) == (
        False,
        "synced\n",
    )


def test_s3_up_says_what_is_wrong_with_the_store(remote, scratch):
    settings = [f"--set={setting}" for setting in remote.s3.settings()]
    stack = Stack(scratch / "stack")
    try:
        for wrong, cause in [
            ("volume.s3_secret_key=wrong", "SignatureDoesNotMatch"),
            ("volume.store=s3://missing", "NoSuchBucket"),
            ("volume.store=/elsewhere", "s3://BUCKET"),
        ]:
            result = stack.admin(
                "up", "--detach", "--listen=127.0.0.1:0", *settings, "--set=up.pool=directory", f"--set={wrong}"
            )
            assert (result.returncode, cause in result.err) == (1, True), result.err
    finally:
        stack.admin("down", "--purge")


@pytest.mark.full
def test_the_node_s_caches_are_bounded_and_the_store_cannot_change(scratch):
    with Stack(scratch / "stack", "node.pool_size=0", "node.max_cached_snapshots=1", "volume.cache_mib=0") as stack:
        sandboxes = [stack.api.create() for _ in range(3)]
        for number, sandbox in enumerate(sandboxes):
            sandbox.sh(f"echo {number} > /dev/shm/note")
            last = sandbox.do("suspend")["snapshot_id"]
        wait_until(lambda: stack.images() == stack.images(last), "only the newest copy is left")
        for entry in stack.dir.glob("pool/cache/*"):
            os.utime(entry, (0, 0))
        wait_until(lambda: not list(stack.dir.glob("pool/cache/*")), "the template has left the cache")
        assert [sandbox.sh("cat /dev/shm/note") for sandbox in sandboxes] == ["0\n", "1\n", "2\n"]
        assert stack.admin("down").returncode == 0
        assert "its own directory" in stack.admin("up", "--listen=127.0.0.1:0", "--set=volume.store=s3://bucket").err


@pytest.mark.full
def test_a_role_s_temporary_keys_are_fetched_and_renewed(remote, scratch):
    asked = []

    class Agent(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers["Authorization"])
            expiration = (datetime.now(UTC) + timedelta(seconds=4)).isoformat()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({**remote.s3.assume_role(), "Expiration": expiration}).encode())

    token = scratch / "token"
    token.write_text("first\n")
    with HTTPServer(("127.0.0.1", 0), Agent) as agent:
        threading.Thread(target=agent.serve_forever, daemon=True).start()
        settings = [
            "volume.store=s3://berth/role",
            remote.s3.settings()[1],
            f"volume.s3_role_url=http://127.0.0.1:{agent.server_port}/",
            f"volume.s3_role_token_file={token}",
            "node.pool_size=0",
        ]
        with Stack(scratch / "stack", *settings) as stack:
            sandbox = busy_sandbox(stack)
            token.write_text("second")
            time.sleep(2)
            sandbox.do("suspend")
            stack.wipe()
            assert_whole(sandbox)
        agent.shutdown()
    assert (asked[0], asked[-1]) == ("first", "second")
