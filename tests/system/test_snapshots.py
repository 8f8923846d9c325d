"""Snapshots on request and rolling ones, rollback, and fork."""

import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import Sandbox, output_of, wait_until
from stack import proc_status

HOLD_MEMORY = """python3 -c "
import mmap, os, sys
memory = mmap.mmap(-1, {mib} << 20, mmap.MAP_PRIVATE)
block = os.urandom(1 << 20)
for _ in range({mib}):
    memory.write(block)
print('held', flush=True)
sys.stdin.read()" """


def hold_memory(sandbox, mib):
    holder = sandbox.start(HOLD_MEMORY.format(mib=mib), stdin=True)
    with holder.events() as events:
        assert next(event for event in events if event["type"] in ("stdout", "closed"))["type"] == "stdout"
    return holder


def stored_mib(api, snapshot_id):
    return api.get(f"/v1/snapshots/{snapshot_id}")["stored_bytes"] / (1 << 20)


@pytest.mark.core
def test_a_new_sandbox_from_either_kind_after_the_source_is_deleted(stack, api):
    source = api.create(env={"A": "old", "B": "old"})
    source.start_counter()
    source.count(4)
    source.sh("echo unsynced > /file")
    disk, full = source.snapshot(kind="disk", label="d"), source.snapshot(label="f")
    local = source.snapshot(durable=False)
    assert [(s["id"], s["durable"]) for s in source.snapshots()] == [(local, False), (full, True), (disk, True)]
    assert api.create(snapshot_id=local).count() == 4
    source.delete()
    assert [snapshot["label"] for snapshot in source.snapshots()] == ["f", "d"]
    api.request("GET", f"/v1/snapshots/{local}").refused(404, "not_found")

    stack.wipe()
    warm = api.create(snapshot_id=full, env={"B": "new"})
    assert warm.clock_error() < 1
    assert (warm.count(), warm.sh("cat /file; echo $A $B"), warm.get()["snapshot_id"]) == (
        4,
        "unsynced\nold new\n",
        full,
    )
    cold = api.create(snapshot_id=disk, resources={"memory_mib": 256, "disk_mib": 5000})
    assert (cold.count(), cold.sh("cat /file; echo $A")) == (None, "unsynced\nold\n")
    too_big = {"snapshot_id": full, "resources": {"vcpu": 2}}
    api.request("POST", "/v1/sandboxes", too_big).refused(409, "failed_precondition", "1 vCPU")

    warm.count(1)
    warm.do("rollback", snapshot_id=full)
    warm.post(":rollback", {"snapshot_id": disk}).refused(409, "failed_precondition", "create a sandbox")
    assert api.operate("DELETE", f"/v1/snapshots/{full}")["operation"]["target_type"] == "snapshot"
    api.request("DELETE", f"/v1/snapshots/{full}").refused(404, "not_found")
    warm.do("suspend")
    stack.wipe()
    assert warm.count() == 4


@pytest.mark.core
def test_a_disk_snapshot_has_unsynced_writes_and_freezes_nothing(sandbox):
    sandbox.sh("echo written > /file")
    result = sandbox.do("snapshot", kind="disk", durable=False)
    assert (result["frozen_us"], result["flushed"]) == (0, True)
    sandbox.sh("rm /file")
    sandbox.do("rollback", snapshot_id=result["snapshot_id"])
    assert sandbox.sh("cat /file") == "written\n"


@pytest.mark.parametrize("kind", ["full", "disk"])
@pytest.mark.core
def test_rollback_undoes_rm_rf_usr(api, sandbox, kind):
    sandbox.start_counter()
    sandbox.count(1)
    sleeper = sandbox.start("exec sleep 1000")
    pid, snapshot = sleeper.get()["pid"], sandbox.snapshot(kind=kind, durable=False)
    sandbox.post("/ports/80:open").expect(200)
    sandbox.count(1)
    assert sandbox.exec("rm", "-rf", "/usr")["exit_code"] == 0
    assert sandbox.exec("python3")["exit_code"] == 127
    with sleeper.events() as events:
        sandbox.do("rollback", snapshot_id=snapshot)
        assert [event["type"] for event in events][-2:] == ["error", "closed"]
    assert sandbox.clock_error() < 1
    assert (sandbox.sh("python3 -c 'print(6*7)'"), sandbox.count()) == ("42\n", 1 if kind == "full" else None)
    api.request("GET", sleeper.path).refused(404, "not_found")
    survivors = [each["process_id"] for each in api.get(f"{sandbox.path}/processes")["data"] if each["pid"] == pid]
    assert len(survivors) == (kind == "full")
    for process_id in survivors:
        assert (process_id != sleeper.id, sandbox.post(f"/processes/{process_id}:kill").status) == (True, 200)
    assert [port["port"] for port in api.get(f"{sandbox.path}/ports")["data"]] == [80]


def test_a_rollback_that_fails_leaves_the_sandbox_and_its_streams(stack, sandbox):
    snapshot = sandbox.snapshot(durable=False)
    process = sandbox.start("read; echo unharmed", stdin=True)
    (image,) = stack.images(snapshot)
    (image / "state").write_bytes(b"not a state")
    with process.events() as events:
        assert (sandbox.attempt("rollback", snapshot_id=snapshot)["state"], sandbox.state) == ("failed", "running")
        process.write(b"\n")
        assert output_of(events) == b"unharmed\n"


@pytest.mark.core
def test_a_sleeping_sandbox_is_snapshotted_forked_and_rolled_back_where_it_lies(stack, api, sandbox):
    sandbox.start_counter()
    early = sandbox.snapshot()
    sandbox.count(2)
    sleep = sandbox.do("suspend")["snapshot_id"]
    copy, (child,) = sandbox.snapshot(label="asleep"), sandbox.fork()
    assert (sandbox.state, child.count(), stored_mib(api, copy)) == ("suspended", 2, 0)
    api.operate("DELETE", f"/v1/snapshots/{sleep}")
    time.sleep(2.5)
    stack.wipe()
    assert sandbox.count() == 2
    sandbox.do("stop")
    sandbox.do("rollback", snapshot_id=early)
    assert len(sandbox.snapshots("origin=stop")) == 1
    child.delete()
    time.sleep(2.5)
    stack.wipe()
    assert (sandbox.count(), api.create(snapshot_id=copy).count()) == (0, 2)


@pytest.mark.full
def test_fork_twenty_gives_each_its_own_identity(stack, api):
    parent = api.create(env={"SHARED": "yes"}, metadata={"team": "a"}, idle_timeout="2h", ttl="1h")
    parent.start_counter()
    parent.count(10)
    token = parent.post("/ports/80:token").expect(200)["token"]
    children = parent.fork(children=[{"name": "first", "env": {"OWN": "1"}, "metadata": {"n": "1"}}, *[{}] * 19])
    probe = "head -c 16 /dev/urandom | md5sum; hostname; cat /proc/sys/kernel/random/uuid"
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda each: each.sh(probe).splitlines(), [parent, *children]))
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [21] * 3
    assert len({child.post("/ports/80:token").json["token"] for child in children} | {token}) == 21
    stolen = {"Authorization": None, "X-Berth-Token": token}
    api.request("GET", f"{children[0].path}/ports/80/", headers=stolen).expect(401)
    first = children[0].get()
    assert (first["name"], first["metadata"], first["parent_id"]) == ("first", {"team": "a", "n": "1"}, parent.id)
    assert (first["idle_timeout"], first["expires_at"], children[0].sh("echo $SHARED $OWN")) == ("2h", None, "yes 1\n")
    assert max(child.clock_error() for child in children[-3:]) < 1
    assert [child.count(n) for n, child in enumerate(children[:3])] + [parent.count()] == [10, 11, 12, 10]

    ids = [{each["process_id"] for each in api.get(f"{s.path}/processes")["data"]} for s in [parent, children[0]]]
    assert (len(ids[0]), len(ids[1]), ids[0] & ids[1]) == (1, 1, set())
    (image,) = stack.images()
    maps = [open(f"/proc/{stack.vmms()[stack.vm_of(child)]}/maps").read() for child in children]  # noqa: SIM115
    assert all(f" {(image / 'memory').stat().st_ino} " in text for text in maps)


@pytest.mark.full
def test_fork_a_hundred(stack, api):
    parent = api.create(resources={"memory_mib": 128})
    parent.start_counter()
    parent.count(9)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Sandbox.count, parent.fork(count=100))) == [9] * 100


def test_a_fork_says_which_children_failed(api):
    parent = api.create(name="taken")
    for body, cause in [
        ({"count": 0}, "count"),
        ({"count": 101}, "count"),
        ({"children": []}, "children"),
        ({"children": [1]}, "children"),
        ({"count": 2, "children": [{}]}, "differs"),
        ({"children": [{}, {"nme": "x"}]}, "children[1].nme"),
        ({"children": [{"name": "a\nb"}]}, "children[0]"),
    ]:
        parent.post(":fork", body).refused(400, "invalid_request", cause)
    result = parent.do("fork", children=[{"name": "taken"}, {"name": "free"}], ttl="1h")
    assert [(error["index"], error["code"]) for error in result["errors"]] == [(0, "conflict")]
    assert [bool(Sandbox(api, each).get()["expires_at"]) for each in result["sandbox_ids"]] == [True]
    assert parent.attempt("fork", children=[{"name": "free"}])["terminal_error_code"] == "conflict"
    key = {"Idempotency-Key": parent.id, "Prefer": "wait=60"}
    assert parent.post(":fork", {}, key).json == parent.post(":fork", {}, key).json
    assert len(api.ids()) == 3


@pytest.mark.core
@pytest.mark.full
def test_a_clone_that_rewrites_its_memory_changes_no_other(stack, api, sandbox):
    sandbox.sh("head -c 20M /dev/urandom > /dev/shm/data")
    digest = sandbox.sh("md5sum /dev/shm/data")
    vandal, sibling = sandbox.fork(count=2)
    (image,) = stack.images()
    before = hashlib.md5((image / "memory").read_bytes()).digest()
    vandal.sh("rm /dev/shm/data; echo 3 > /proc/sys/vm/drop_caches")
    hold_memory(vandal, 380).steer("kill")
    pid = stack.vmms()[stack.vm_of(vandal)]
    wait_until(lambda: int(proc_status(pid)["RssAnon"].split()[0]) < 200 << 10, "the clone has freed its memory")
    assert hashlib.md5((image / "memory").read_bytes()).digest() == before
    assert sibling.sh("md5sum /dev/shm/data") == sandbox.sh("md5sum /dev/shm/data") == digest


@pytest.mark.full
def test_children_and_sleepers_outlive_their_parent_and_template(stack, api):
    stack.sql("""
        INSERT INTO templates (name) VALUES ('doomed');
        INSERT INTO template_releases SELECT t.id, digest, disk_mib FROM templates t, template_releases
            WHERE name = 'doomed' AND template_id = (SELECT id FROM templates WHERE name = 'base');
        INSERT INTO template_tags SELECT id, 'latest', digest FROM templates JOIN template_releases ON template_id = id
            WHERE name = 'doomed'""")
    parent = api.create(template="doomed")
    parent.start_counter()
    parent.count(3)
    parent.snapshot()
    awake, asleep = parent.fork(count=2)
    asleep.do("suspend")
    parent.delete()
    for snapshot in parent.snapshots():
        api.operate("DELETE", f"/v1/snapshots/{snapshot['id']}")
    doomed = "(SELECT id FROM templates WHERE name = 'doomed')"
    stack.sql(f"""
        DELETE FROM template_tags WHERE template_id = {doomed};
        DELETE FROM template_releases WHERE template_id = {doomed};
        DELETE FROM templates WHERE name = 'doomed'""")
    time.sleep(2.5)
    (grandchild,) = awake.fork()
    stack.wipe()
    awake.do("suspend")
    stack.wipe()
    assert [each.count() for each in [awake, asleep, grandchild]] == [3, 3, 3]


@pytest.mark.core
def test_a_server_and_a_stream_are_unharmed_by_twenty_snapshots(api, sandbox):
    sandbox.sh("head -c 300K /dev/urandom > /tmp/blob")
    blob, page = sandbox.file("GET", "/tmp/blob").body, f"{sandbox.path}/ports/8000/blob"
    sandbox.start("cd /tmp; exec python3 -m http.server 8000")
    wait_until(lambda: api.request("GET", page).status == 200, "the server listens")
    process = sandbox.start("for ((i = 0; ; i += 1000)); do seq $i $((i + 999)); [ -e /tmp/stop ] && exit; done")

    def fetch():
        fetched = 0
        while not reading.done():
            assert api.request("GET", page).body == blob
            fetched += 1
        return fetched

    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(process.all_events)
        fetching = pool.submit(fetch)
        try:
            taken = [sandbox.snapshot(kind="disk" if n % 4 == 3 else "full", durable=n % 5 == 0) for n in range(20)]
        finally:
            sandbox.sh("touch /tmp/stop")
    lines = output_of(reading.result()).split()
    assert (lines == [b"%d" % n for n in range(len(lines))], len(lines) % 1000, fetching.result() > 0) == (
        True,
        0,
        True,
    )
    assert sandbox.clock_error() < 1
    for snapshot in [taken[1], taken[10]]:
        clone = api.create(snapshot_id=snapshot)
        assert api.request("GET", f"{clone.path}/ports/8000/blob").body == blob
        clone.delete()


@pytest.mark.full
def test_snapshots_taken_while_bytes_pour_through_the_channel_all_load(sandbox):
    def trickle():
        while not done.is_set():
            time.sleep(0.001)
            yield b"x" * 2000

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        uploading = pool.submit(sandbox.file, "PUT", "/upload", trickle())
        try:
            for _ in range(12):
                (child,) = sandbox.fork()
                assert child.sh("echo fine") == "fine\n"
                child.delete()
        finally:
            done.set()
    size = uploading.result().expect(200)["size_bytes"]
    assert sandbox.sh("tr -cd x < /upload | wc -c") == f"{size}\n"


@pytest.mark.full
def test_freed_memory_goes_back_to_the_host_and_stays_out_of_snapshots(stack, api):
    def host_mib():
        return int(proc_status(stack.vmms()[stack.vm_of(sandbox)])["RssAnon"].split()[0]) >> 10

    sandbox = api.create(resources={"memory_mib": 1400})
    sandbox.start_counter()
    holder = hold_memory(sandbox, 1024)
    assert host_mib() > 1024
    holder.steer("kill")
    wait_until(lambda: host_mib() < 200, "the host has the memory back")
    assert stored_mib(api, sandbox.snapshot()) < 64

    # Memory that a guest was woken with lies in a file, and is not the VMM's own to drop.
    sandbox.sh("head -c 128M /dev/urandom > /dev/shm/data")
    sandbox.do("suspend")
    sandbox.sh("rm /dev/shm/data")

    def held_mib():
        (image,) = stack.images(sandbox.snapshot(durable=False))
        return int.from_bytes((image / "changed").read_bytes()).bit_count() >> 8

    wait_until(lambda: time.sleep(1) or held_mib() < 90, "a snapshot leaves the freed memory out")
    sandbox.do("suspend")
    stack.wipe()
    assert sandbox.count(1) == 1
    hold_memory(sandbox, 200)


@pytest.mark.core
def test_a_sandbox_that_ran_one_echo_stores_little_and_nothing_twice(api, sandbox):
    sandbox.exec("echo", "hello")
    assert stored_mib(api, sandbox.snapshot()) < 8
    sandbox.sh("head -c 24M /dev/urandom > /dev/shm/data")
    assert stored_mib(api, sandbox.snapshot()) > 24
    (child,) = sandbox.fork()
    assert max(stored_mib(api, each.do("suspend")["snapshot_id"]) for each in [sandbox, child]) < 12


@pytest.mark.full
def test_rolling_snapshots_follow_change_thin_out_and_leave_with_the_sandbox(stack, api):
    def rolling(kind):
        return [snapshot["id"] for snapshot in sandbox.snapshots(f"origin=rolling&kind={kind}")]

    sandbox = api.create(rolling_snapshots={"disk_interval": "1s", "full_interval": "2s"})
    sandbox.start_counter()
    writer = sandbox.start("while sleep 0.3; do date +%s%N > /stamp; done")
    ever = set()
    wait_until(lambda: ever.update(rolling("disk")) or len(ever) >= 9, "there have been nine disk snapshots")
    assert (len(rolling("disk")) < len(ever), len(rolling("full")) >= 2) == (True, True)
    writer.steer("kill")

    def settled():
        before = sandbox.snapshots()
        time.sleep(4.5)
        return before == sandbox.snapshots()

    wait_until(settled, "a resting sandbox gets no more")
    listed = sandbox.snapshots()
    assert not any(snapshot["durable"] for snapshot in listed)
    wait_until(lambda: len(stack.images()) == len(listed), "those that were thinned out are gone")
    stack.kill("node")
    sandbox.patch(rolling_snapshots={"disk_interval": "0s", "full_interval": "0s"}).expect(200)
    stamp, newest, unwanted = sandbox.sh("cat /stamp"), rolling("full")[0], rolling("disk")[0]
    api.operate("DELETE", f"/v1/snapshots/{unwanted}")
    wait_until(lambda: not stack.images(unwanted), "a deleted one is gone")
    sandbox.sh("rm /stamp")
    sandbox.do("rollback", snapshot_id=newest)
    assert (sandbox.sh("cat /stamp"), sandbox.count(), unwanted in rolling("disk")) == (stamp, 0, False)
    sandbox.do("suspend")
    assert [snapshot["origin"] for snapshot in sandbox.snapshots()] == ["suspend"]
    wait_until(lambda: len(stack.images()) == 1, "only the copy of that one is left")


def test_a_durable_snapshot_at_an_interval_replaces_the_one_before(api):
    def newest():
        return [snapshot["id"] for snapshot in sandbox.snapshots("origin=interval") if snapshot["durable"]]

    sandbox = api.create(rolling_snapshots={"durable_interval": "1s"})
    sandbox.start_counter()
    first = wait_until(newest, "there is one")
    sandbox.count(1)
    wait_until(lambda: (before := newest()) != first and (time.sleep(3) or before == newest()), "a newer one stays")
    (last,) = newest()
    assert api.create(snapshot_id=last).count() == 1
