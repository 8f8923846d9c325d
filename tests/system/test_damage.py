"""Damage in the object store: it never spreads to a new snapshot, and `berth store check` names it."""

import json
from contextlib import contextmanager

import pytest


def data_of(stack, snapshot_id):
    return stack.dir / "objects/snapshots" / snapshot_id / "data"


@contextmanager
def damaged(path):
    """A bit in each 64 KiB is flipped. Other tests may need the object afterwards."""
    whole = path.read_bytes()
    content = bytearray(whole)
    for at in range(100, len(content), 1 << 16):
        content[at] ^= 1
    path.write_bytes(content)
    try:
        yield
    finally:
        if path.exists():
            path.write_bytes(whole)


def fill(sandbox):
    sandbox.sh("head -c 3M /dev/urandom > /dev/shm/data; head -c 3M /dev/urandom > /data")
    return digest(sandbox)


def digest(sandbox):
    return sandbox.sh("md5sum /dev/shm/data /data")


def findings(stack):
    result = stack.berth("store", "check", "--json")
    check = json.loads(result.out)
    assert (check["state"], check["checked"], result.returncode) == (
        "completed",
        check["total"],
        bool(check["findings"]),
    )
    return {
        found["snapshot_id"] or found["template_digest"]: {sandbox["id"] for sandbox in found["sandboxes"]}
        for found in check["findings"]
    }


def base_of(stack, snapshot_id):
    query = f"SELECT b.id FROM snapshots k, snapshots b WHERE k.id = '{snapshot_id}' AND b.id = ANY (k.needs)"
    return stack.sql(f"{query} AND b.origin = 'base'")


@pytest.mark.parametrize("victim", ["its last snapshot", "its base"])
def test_a_suspend_refers_to_nothing_that_is_damaged(stack, sandbox, victim):
    before = fill(sandbox)
    for _ in range(2):
        snapshot = sandbox.do("suspend")["snapshot_id"]
        sandbox.do("wake")
    needs = stack.sql(f"SELECT unnest(needs) FROM snapshots WHERE id = '{snapshot}'").split()
    base = base_of(stack, snapshot)
    largest = max(set(needs) - {base}, key=lambda other: data_of(stack, other).stat().st_size)
    with damaged(data_of(stack, base if victim == "its base" else largest)):
        assert findings(stack) == {snapshot: {sandbox.id}}
        sandbox.do("suspend")
        assert findings(stack) == {}
        stack.wipe("images/snap_*", "cache/org_*")
        assert digest(sandbox) == before


def test_a_sandbox_outlives_damage_to_its_template(stack, api, sandbox):
    sandbox.sh("head -c 1M /dev/urandom > /from-template")
    expected = sandbox.sh("md5sum < /from-template")
    source = sandbox.snapshot(kind="disk")
    release = api.request("POST", "/v1/templates", {"name": "fragile", "snapshot_id": source}).expect(201)["digest"]
    sandbox.delete()
    api.operate("DELETE", f"/v1/snapshots/{source}")
    user = api.create(template="fragile")
    first = user.snapshot(kind="disk")
    with damaged(data_of(stack, source)):
        assert findings(stack) == {release: {user.id}, first: {user.id}}
        user.do("stop")
        stack.wipe("images/snap_*", "cache/org_*")
        assert user.sh("md5sum < /from-template") == expected
    api.request("DELETE", "/v1/templates/fragile")


def test_a_boot_needs_only_the_disk(stack, api, sandbox):
    sandbox.sh("echo on the disk > /file; echo in memory > /dev/shm/file")
    snapshot = sandbox.do("suspend")["snapshot_id"]
    data = data_of(stack, snapshot)
    whole = data.read_bytes()
    # The disk's pieces come first, and the VM's state is last.
    data.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    stack.wipe()
    assert api.create(snapshot_id=snapshot, boot=True).sh("cat /file") == "on the disk\n"
    assert "damaged" in sandbox.attempt("wake")["terminal_error"]

    # The node's copy, which has only the disk, does not pass for the whole.
    data.write_bytes(whole)
    assert api.create(snapshot_id=snapshot).sh("cat /dev/shm/file") == "in memory\n"
    data.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    stack.wipe()
    assert (sandbox.do("stop"), sandbox.sh("cat /file")) == ({"graceful": False}, "on the disk\n")


def test_a_check_of_the_store_names_what_is_missing_and_whom_that_affects(stack, api, new_tenant):
    tenant = new_tenant()
    tenant.request("POST", "/v1/store/check").refused(403, "forbidden", "operator")
    sleeper, other = tenant.create(name="sleeper"), api.create()
    fill(sleeper)
    first, second = sleeper.snapshot(kind="disk"), sleeper.do("suspend")["snapshot_id"]
    other.do("stop")
    assert findings(stack) == {}
    assert api.get("/v1/store/check")["total"] >= 5

    data_of(stack, first).unlink()
    result = stack.berth("store", "check")
    assert (result.returncode, other.id in result.out) == (1, False)
    for snapshot in [first, second]:
        line = f"snapshot {snapshot} is damaged: the data of {first} is missing from the object store"
        assert f"{line}\n  affects {sleeper.id} (sleeper, suspended)\n" in result.out
    assert api.get("/v1/store/check")["finding_count"] == 2

    template = (stack.dir / "objects/templates" / other.get()["template_digest"][7:]).read_bytes()
    chunk = next(path for path in stack.dir.glob("objects/chunks/*") if bytes.fromhex(path.name) in template)
    with damaged(chunk):
        assert any(found.startswith("sha256:") for found in findings(stack))
        # The node has read that template lately, and does so again after a check.
        other.do("wake")
        assert other.do("stop")["snapshot_id"] not in findings(stack)
    (stack.dir / "objects").chmod(0)
    try:
        result = stack.berth("store", "check")
    finally:
        (stack.dir / "objects").chmod(0o700)
    assert (result.returncode, "could not go on" in result.err, "damaged" in result.out) == (1, True, False)
