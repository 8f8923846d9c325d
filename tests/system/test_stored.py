"""What each release stored, in tests/stored, opens in this one. A data set is never changed once it is there.

To add this version's: unshare --net sh -c 'ip link set lo up && build/venv/bin/python tests/system/test_stored.py NAME'
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from api import Sandbox, wait_until
from bus import common
from egress import add_credential, authorization, domain, policy
from stack import ROOT, Stack

STORED = ROOT / "tests/stored"
ON_DISK, IN_MEMORY, SEALED, SECRET = b"kept on the disk", b"kept in memory " * 8, "kept sealed", "kept-secret"


@contextmanager
def database_alone(stack):
    """Of a stack that is down. Gives a function that runs one of PostgreSQL's clients."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    data = stack.dir / "postgres"

    def run(program, *arguments, **options):
        command = [programs / program, *arguments]
        return subprocess.check_output(command, user="postgres", cwd=data, env={"PGHOST": str(data)}, **options)

    run("pg_ctl", "start", "-D.", "--log=/dev/null", "-o", f"--listen_addresses= --unix_socket_directories={data}")
    try:
        yield run
    finally:
        run("pg_ctl", "stop", "-D.")


def restore(stack, folder):
    """Over a stack that has been started once with the same secret, and so has the roles."""
    stack.dir.mkdir()
    shutil.copy(folder / "stack.json", stack.dir)
    (stack.dir / "stack.json").chmod(0o600)
    stack.up()
    assert stack.admin("down").returncode == 0
    with database_alone(stack) as run:
        run("psql", "-X", "-v", "ON_ERROR_STOP=1", input=(folder / "database.sql").read_bytes())
    owner = (stack.dir / "objects").stat().st_uid
    shutil.copytree(folder / "objects", stack.dir / "objects", dirs_exist_ok=True, copy_function=shutil.copyfile)
    subprocess.run(["chown", "-R", f"{owner}:{owner}", stack.dir / "objects"], check=True)


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/")), ids=lambda folder: folder.name)
def test_a_release_s_data_opens(folder, scratch, wiring, internet):
    about = json.loads((folder / "about.json").read_text())
    stack = Stack(scratch / "stack", "node.pool_size=0", *wiring)
    try:
        restore(stack, folder)
    except BaseException:
        stack.admin("down", "--purge")
        raise
    with stack:
        sandbox = Sandbox(stack.api, about["sandbox_id"])
        shown = sandbox.get()
        assert {name: shown[name] for name in about["shown"]} == about["shown"]
        policy_hex = stack.sql("SELECT encode(policy, 'hex') FROM sandboxes")
        stored_policy = common.Policy.FromString(bytes.fromhex(policy_hex))
        assert (stored_policy.durable_interval_ms, stored_policy.full_interval_ms) == (0, 1800000)

        # The base snapshot's memory is too large to keep. Zeros stand in for it, so the guest must be booted.
        base = stack.dir / f"pool/cache/org_shared-{about['base_id']}"
        base.mkdir()
        (base / "memory").touch()
        body = {"snapshot_id": sandbox.snapshots()[0]["id"]}
        doomed = Sandbox(stack.api, stack.api.request("POST", "/v1/sandboxes", body).expect(202)["sandbox_id"])
        (image,) = wait_until(stack.images, "the whole snapshot has been fetched")
        assert IN_MEMORY in (image / "memory").read_bytes()
        doomed.delete()
        sandbox.do("stop", grace="0s")
        sandbox.do("wake")
        assert sandbox.file("GET", "/note").body == ON_DISK
        with tarfile.open(ROOT / "build/images/busybox.tar") as image:
            program = next(member for member in image if member.isfile() and member.name.endswith("bin/busybox"))
            sandbox.file("PUT", "/busybox", image.extractfile(program).read(), mode="0755").expect(200)
        assert sandbox.exec("/busybox", "sh", "-c", "echo $SEALED")["stdout"] == f"{SEALED}\n"

        user = stack.api.create(credentials=["token"], network_policy=policy(domain("api")))
        assert authorization(user, internet) == f"Bearer {SECRET}"


def keep_objects(store, folder, base_id, template):
    manifest = store / "templates" / template.removeprefix("sha256:")
    chunks = [chunk for chunk in store.glob("chunks/*") if bytes.fromhex(chunk.name) in manifest.read_bytes()]
    for path in {manifest, *chunks, *store.glob("snapshots/*/*")} - {store / "snapshots" / base_id / "data"}:
        target = folder / "objects" / path.relative_to(store)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def make(folder, directory):
    folder.mkdir(parents=True)
    # Keys that nobody could take for real ones.
    keys = {"format": 1, "id": "berth-stored", "secret": "0" * 64, "api_key": "e2b_" + "0" * 40, "uid_base": 1900000000}
    (directory / "stack").mkdir()
    (directory / "stack/stack.json").write_text(json.dumps(keys))
    with Stack(directory / "stack", "node.pool_size=0") as stack:
        add_credential(stack.api, "token", SECRET)
        body = {"name": "sleeper", "metadata": {"note": "é"}, "credentials": ["token"], "idle_timeout": "0s"}
        resources = {"memory_mib": 128, "disk_mib": 128}
        sandbox = stack.api.create(
            template="scratch",
            env={"SEALED": SEALED},
            network_policy=policy(domain("api")),
            resources=resources,
            **body,
        )
        sandbox.file("PUT", "/note", ON_DISK).expect(200)
        sandbox.file("PUT", "/dev/shm/note", IN_MEMORY).expect(200)
        sandbox.do("suspend")
        shown = {name: sandbox.get()[name] for name in [*body, "state", "resources", "created_at", "template_digest"]}
        base_id = stack.sql("SELECT id FROM snapshots WHERE origin = 'base'")
        about = {"sandbox_id": sandbox.id, "base_id": base_id, "shown": shown}
        (folder / "about.json").write_text(json.dumps(about, indent=2) + "\n")
        assert stack.admin("down").returncode == 0
        shutil.copyfile(stack.dir / "stack.json", folder / "stack.json")
        keep_objects(stack.dir / "objects", folder, base_id, shown["template_digest"])
        with database_alone(stack) as run:
            dump = run("pg_dump", "--create", "--clean", "berth")
        # Not every psql knows these two commands.
        lines = [line for line in dump.splitlines(True) if not line.startswith((b"\\restrict", b"\\unrestrict", b"--"))]
        (folder / "database.sql").write_bytes(b"".join(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as parent:
        Path(parent).chmod(0o755)
        make(STORED / sys.argv[1], Path(parent))
