"""berth up, down, status, env and doctor, on stacks of the tests' own."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api import Sandbox, wait_until
from stack import CLEAN_ENV, ROOT, SANITIZED, SERVICES, Stack, all_pids, berth, proc_status, read_if_there


def traces(stack, pids):
    """Whatever is left of a stack that had these processes. A namespace lasts only while one of them does."""
    loops = [read_if_there(path) for path in Path("/sys/block").glob("loop*/loop/backing_file")]
    mounts = [read_if_there(f"/proc/{pid}/mountinfo") for pid in all_pids()]
    alive = [pid for pid in pids if re.search(r"State:\t[^Z]", read_if_there(f"/proc/{pid}/status"))]
    segments = [line for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:] if int(line.split()[4]) in pids]
    named = [text for text in loops + mounts if str(stack.dir) in text]
    return named + alive + segments + stack.cgroups() + [path for path in [stack.dir] if path.exists()]


def processes_of(stack):
    status = stack.status()
    return [status["pid"], *(service["pid"] for service in status["services"]), *filter(None, stack.vmms().values())]


def test_each_service_runs_as_its_own_user(stack):
    services = stack.status()["services"]
    assert {(service["name"], service["state"]) for service in services} == {(name, "running") for name in SERVICES}
    users = {service["name"]: proc_status(service["pid"])["Uid"].split()[0] for service in services}
    assert len(set(users.values())) == len(SERVICES)
    assert [name for name, uid in users.items() if uid == "0"] == ["priv"]
    assert "btrfs" in stack.admin("doctor").out
    assert re.search(r"node +running +\d+", stack.admin("status").out)
    assert "already running" in stack.admin("up", "--detach").err


def test_down_keeps_data_and_purge_leaves_nothing(scratch):
    with Stack(scratch / "stack") as stack:
        assert "Booting the template" in stack.progress
        sandbox, key = stack.api.create(name="kept"), stack.api.key
        sandbox.start_counter()
        assert sandbox.count(7) == 7
        stack.api.create().do("pause")
        (stack.dir / "objects").chmod(0)
        refused = stack.admin("down")
        assert (refused.returncode, "keeps running" in refused.err, "cannot suspend" in refused.err) == (1, True, True)
        (stack.dir / "objects").chmod(0o700)
        assert sandbox.count() == 7

        pids = processes_of(stack)
        stopped = stack.admin("down")
        assert (stopped.returncode, "Suspending 2 sandboxes" in stopped.err) == (0, True), stopped.err
        assert traces(stack, pids) == [stack.dir]
        assert (stack.admin("status").returncode, stack.admin("env").returncode) == (3, 1)

        stack.up()
        assert ("Booting" in stack.progress, stack.api.key) == (False, key)
        sandbox = Sandbox(stack.api, sandbox.id)
        assert (sandbox.get()["name"], len(stack.api.ids("state=suspended")), sandbox.count()) == ("kept", 2, 7)
        stack.api.create().start("sleep 1000")
        pids = processes_of(stack)
        assert stack.admin("down", "--purge").returncode == 0
        assert traces(stack, pids) == []


def test_a_stack_remembers_its_options_and_its_sandboxes_outlive_the_supervisor(scratch):
    def remembered():
        return json.loads(stack.admin("status", "--settings", "--json").out)

    def refusal(*options):
        result = stack.admin("up", "--detach", *options)
        assert result.returncode == 1, result.err
        return result.err

    def environment_of(service):
        return Path(f"/proc/{stack.service(service)['pid']}/environ").read_text().split("\0")

    (scratch / "my.ini").write_text("[node]\npool_size = 0\nmax_sandboxes = 7\n")
    (scratch / "policy.json").write_text('{"deny": [{"domain": "example.com"}]}')
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    key = "e2b_" + "7" * 40
    settings = ["Node.ID=first", "node.max_sandboxes=9", "gateway.policy_file=policy.json", f"edge.bootstrap_key={key}"]
    settings += ["credential.vault_token=hunter2", "credential.vault_url=https://me:hunter2@vault.example.com"]
    options = ["--config=my.ini", f"--listen={address}", *(f"--set={setting}" for setting in settings)]
    stack = Stack(scratch / "stack")
    stack.up = lambda: stack.start(*options, cwd=scratch)
    with stack:
        expected = {"node.id": "first", "node.max_sandboxes": "9", "edge.listen": address}
        expected |= {"config": f"{scratch}/my.ini", "gateway.policy_file": f"{scratch}/policy.json"}
        expected |= {"credential.vault_token": None, "credential.vault_url": None}
        table = stack.admin("status", "--settings").out
        assert (remembered(), "hunter2" in table, table.count("(hidden)")) == (expected, False, 2)
        assert (stack.dir / "settings.json").stat().st_mode & 0o777 == 0o600
        assert "already running" in stack.up().progress
        assert "`berth down` first" in refusal("--set=node.max_sandboxes=10")
        sandbox = stack.api.create()
        sandbox.sh("echo in memory > /dev/shm/note")
        postgres = stack.service("postgres")["pid"]
        os.kill(postgres, signal.SIGSTOP)
        os.kill(stack.status()["pid"], signal.SIGKILL)
        # Its PostgreSQL is slow to follow, and the next start has to wait for it.
        threading.Timer(3, os.kill, [postgres, signal.SIGCONT]).start()
        wait_until(lambda: stack.status()["state"] == "stopped", "the supervisor is gone")
        assert "berth up" in stack.admin("down").err

        # The first is refused by `berth up` itself, and the second only by a service.
        assert "the nearest is node.id" in refusal("--unset=node.di")
        assert '"ten"' in refusal("--set=gateway.allow_private=ten", "--unset=node.max_sandboxes")
        assert remembered() == expected

        stack.start(env={"BERTH_NODE_ID": "second"})
        assert "The remembered node.id wins" in stack.progress
        assert "hunter2" not in stack.progress + stack.logs()
        assert (stack.api.address, stack.api.key, sandbox.get()["node_id"]) == (address, key, "first")
        assert sandbox.sh("cat /dev/shm/note") == "in memory\n"
        assert {"BERTH_NODE_MAX_SANDBOXES=9", "BERTH_NODE_POOL_SIZE=0"} <= set(environment_of("node"))
        assert "BERTH_CREDENTIAL_VAULT_TOKEN=hunter2" in environment_of("credential")
        stack.stop_services()

        (scratch / "policy.json").unlink()
        assert re.search(r"--unset.*\n.*gateway.policy_file: cannot open", refusal(), re.S)
        stack.start("--unset=gateway.policy_file", "--unset=NODE.max_sandboxes", "--unset=log.level")
        assert set(expected) - set(remembered()) == {"gateway.policy_file", "node.max_sandboxes"}
        assert "BERTH_NODE_MAX_SANDBOXES=7" in environment_of("node")


def test_a_blank_file_in_a_setting_is_refused_by_name(scratch):
    def refusal(setting):
        result = berth("up", "--detach", "--listen=127.0.0.1:0", "--dir", scratch / "stack", f"--set={setting}")
        assert result.returncode == 1, result.err
        return result.err

    file = scratch / "file"
    try:
        for content, cause in [
            (b"", "is empty"),
            (b"\xef\xbb\xbf\r\n \r\n", "is empty"),
            ("{}".encode("utf-16"), "is UTF-16"),
        ]:
            file.write_bytes(content)
            assert f"gateway.policy_file: {file} {cause}" in refusal(f"gateway.policy_file={file}")
        file.write_text("\n")
        for key in (
            "gateway.upstream_ca",
            "credential.vault_ca",
            "volume.s3_ca",
            "bus.ca",
            "edge.tls_cert",
            "edge.tls_key",
        ):
            assert f"{key}: {file} is empty" in refusal(f"{key}={file}")
        assert "names no file" in refusal("gateway.policy_file=")
    finally:
        assert berth("down", "--purge", "--dir", scratch / "stack").returncode == 0


def test_a_gateway_that_is_started_by_hand_refuses_a_blank_policy_file(scratch):
    command = [SANITIZED / "bin/berth-gateway", "--set=gateway.policy_file=/dev/null"]
    command += [f"--set=gateway.socket={scratch}/socket"]
    result = subprocess.run(command, env=CLEAN_ENV, capture_output=True, text=True, timeout=60)
    assert (result.returncode != 0, "gateway.policy_file: /dev/null is empty" in result.stderr) == (True, True)


@pytest.mark.full
def test_a_purge_leaves_nothing_after_the_supervisor_and_postgres_were_killed(scratch):
    def kill_supervisor():
        pids = processes_of(stack)
        os.kill(pids[0], signal.SIGKILL)
        wait_until(lambda: stack.status()["state"] == "stopped", "the supervisor is gone")
        return pids

    with Stack(scratch / "stack", "node.pool_size=0") as stack:
        sandbox = stack.api.create()
        sandbox.sh("echo in memory > /dev/shm/note")
        kill_supervisor()
        assert "berth up" in stack.admin("down").err
        stack.up()
        assert Sandbox(stack.api, sandbox.id).sh("cat /dev/shm/note") == "in memory\n"
        postgres = stack.service("postgres")["pid"]
        os.kill(postgres, signal.SIGSTOP)
        pids = kill_supervisor()
        os.kill(postgres, signal.SIGKILL)
        assert stack.admin("down", "--purge").returncode == 0
        wait_until(lambda: traces(stack, pids) == [], "nothing is left", 10)


@pytest.mark.full
def test_a_small_node_on_a_plain_directory_under_a_private_home(scratch, stack):
    """Also a second stack beside the shared one, with an awkward path and settings saved on Windows."""
    home = scratch / "home"
    home.mkdir(mode=0o700)
    for folder in ["bin", "lib"]:
        shutil.copytree(SANITIZED / folder, home / "build" / folder)
    (home / "build/share").symlink_to(SANITIZED / "share")
    (home / "berth.ini").write_bytes(
        b"\xef\xbb\xbf[Node]\r\n\r\n  Memory_MiB = 512 ; small\r\n[up]\r\npool=Directory\r\n"
    )
    key = "e2b_" + "5" * 40
    small = Stack(
        home / ("it's a long name " * 7), "node.memory_overcommit=3", f"edge.bootstrap_key={key}", build=home / "build"
    )
    small.env = {"BERTH_CONFIG": str(home / "berth.ini"), "BERTH_NODE_MAX_IDLE_BASES": "0"}
    with small:
        api = small.api
        assert (api.key, small.status()["pool"]) == (key, "directory")
        assert "copies its whole disk" in small.admin("doctor").out
        api.request("POST", "/v1/sandboxes", {"resources": {"memory_mib": 600}}).refused(
            503, "capacity_unavailable", "512"
        )

        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda _: api.request("POST", "/v1/sandboxes"), range(8)))
        assert sorted(answer.status for answer in answers) == [202] * 3 + [503] * 5
        assert api.request("POST", "/v1/sandboxes").refused(503, "capacity_unavailable", "full")["retryable"]
        assert "full" in small.berth("run", "true").err
        assert stack.api.ids() == []
        Sandbox(api, api.ids()[0]).delete()
        assert small.berth("run", "--memory=256", "echo", "room").out == "room\n"
        wait_until(lambda: len(small.images("base_")) == 1, "the unused base is removed")

        sandbox = Sandbox(api, api.ids()[0])
        sandbox.start_counter()
        sandbox.sh("echo kept > /file")
        disk = sandbox.do("snapshot", kind="disk")
        assert disk["frozen_us"] > 0
        assert small.api.get(f"/v1/snapshots/{disk['snapshot_id']}")["stored_bytes"] < 8 << 20
        forked = sandbox.do("fork", count=2)
        assert (len(forked["sandbox_ids"]), forked["errors"][0]["code"]) == (1, "capacity_unavailable")
        sandbox.do("suspend")
        api.create()
        sandbox.post(":wake").refused(503, "capacity_unavailable", "full")
        sandbox.post(":exec", {"command": ["true"]}).refused(503, "capacity_unavailable", "cannot wake")
        Sandbox(api, forked["sandbox_ids"][0]).delete()
        small.wipe()
        assert (sandbox.count(3), sandbox.sh("cat /file")) == (3, "kept\n")


@pytest.mark.full
def test_a_damaged_template_stops_up_with_the_reason(scratch):
    with Stack(scratch / "stack", "node.pool_size=0", "up.pool=directory") as stack:
        assert stack.admin("down").returncode == 0
        stack.wipe("cache/*", "images/*")
        first, second, *_ = stack.dir.glob("objects/chunks/*")
        first.write_bytes(second.read_bytes())
        result = stack.admin("up", "--detach", "--listen=127.0.0.1:0")
        assert (result.returncode, f"{first.name} is damaged" in result.err) == (1, True), result.err
        assert list(stack.dir.glob("pool/cache/*")) == stack.cgroups() == []


def with_fake_files(mounts, *command):
    script = "".join(f"mount {mount} && " for mount in mounts) + 'exec "$@"'
    return subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", *command], env=CLEAN_ENV,
                          capture_output=True, text=True)  # fmt: skip


@pytest.mark.parametrize("program", [[ROOT / "deploy/quickstart"], [ROOT / "build/bin/berth", "up", "--detach"]])
def test_a_missing_prerequisite_stops_early_with_one_message(scratch, program):
    (scratch / "meminfo").write_text("MemTotal: 400000 kB\nMemAvailable: 300000 kB\n")
    command = [*program, "--dir", scratch / "disk/stack"]
    (scratch / "disk").mkdir()
    for result, advice in [
        (with_fake_files([], "setarch", "i686", *command), "use an x86-64 machine"),
        (with_fake_files([], "unshare", "--user", *command), "sudo"),
        (with_fake_files([f"--bind {scratch}/meminfo /proc/meminfo"], *command), "1 GiB of memory"),
        (with_fake_files([f"-t tmpfs -o size=10m small {scratch}/disk"], *command), "make room"),
    ]:
        assert (result.returncode, advice in result.stderr, result.stderr.count("\n")) == (1, True, 1), result.stderr
    assert not (scratch / "disk/stack").exists()


def test_up_refuses_what_it_cannot_use(scratch):
    (scratch / "precious").write_text("mine")
    (scratch / "utf16.ini").write_text("[node]\npool_size = 1\n", encoding="utf-16")
    (scratch / "typo.ini").write_text("[node]\n\npool_sise = 1\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            (["--dir", scratch], "is not empty"),
            ([f"--listen=127.0.0.1:{taken.getsockname()[1]}"], "--listen"),
            (["--listen=7780"], "HOST:PORT"),
            (["--set=node.poolsize=1"], "nearest is node.pool_size"),
            (["--set=node.pool_size=many"], "whole number"),
            (["--set=priv.qemu=no-such-qemu"], "qemu-system-x86"),
            (["--config", scratch / "utf16.ini"], "UTF-16"),
            (["--config", scratch / "typo.ini"], "line 3"),
        ]:
            result = berth("up", "--detach", "--dir", scratch / "new", *options)
            assert (result.returncode, cause in result.err, result.err.count("\n")) == (1, True, 1), result.err
    assert berth("down", "--purge", "--dir", scratch).returncode == 0
    assert ((scratch / "precious").read_text(), (scratch / "new").exists()) == ("mine", False)


def test_doctor_says_whether_vms_are_emulated(stack, sandbox):
    checks = {check["name"]: check for check in json.loads(stack.admin("doctor", "--json").out)["checks"]}
    emulated = sandbox.get()["accelerator"] == "emulation"
    assert ("not a hardware boundary" in checks["isolation"]["message"]) == emulated
    assert stack.admin("doctor", "--set=node.allow_emulation=no").returncode == int(emulated)


def test_quickstart_runs_a_first_sandbox_and_can_run_again(scratch):
    command = [ROOT / "deploy/quickstart", "--dir", scratch / "stack", "--listen=127.0.0.1:0"]
    try:
        for _ in range(2):
            result = subprocess.run(command, env=CLEAN_ENV, capture_output=True, text=True)
            assert (result.returncode, result.stdout.startswith("Linux sbx-")) == (0, True), result.stderr
    finally:
        assert berth("down", "--purge", "--dir", scratch / "stack").returncode == 0


def test_every_setting_is_documented_with_its_default():
    manual = (ROOT / "docs/settings.md").read_text()
    settings = re.findall(r'^SETTING\("(.+?)", \w+, "(.*?)["|]', (ROOT / "schemas/settings.def").read_text(), re.M)
    assert sorted(settings) == sorted(re.findall(r"^\| `(\w+\.\w+)` \| `?(.*?)`? ?\|", manual, re.M))


def test_a_full_pool_prunes_refuses_and_freezes_writers_without_loss(scratch):
    with Stack(scratch / "stack", "up.pool_gib=3", "node.pool_size=0") as stack:
        sandbox, filler = stack.api.create(rolling_snapshots={"disk_interval": "1s"}), stack.dir / "pool/filler"
        sandbox.start_counter()
        kept = sandbox.snapshot(durable=False)
        sleeper = stack.api.create()
        sleeper.sh("echo asleep > /dev/shm/note")
        sleeper.do("suspend")
        wait_until(lambda: sandbox.snapshots("origin=rolling"), "there is a rolling snapshot")
        writer = sandbox.start(
            "read; head -c 80M /dev/zero | tr '\\0' x | dd of=/x bs=1M conv=fsync 2> /dev/null", stdin=True
        )

        def commit():
            """btrfs may count room as taken, or as free, only at its next commit."""
            subprocess.run(["sync", "--file-system", filler.parent], check=True)

        def leave(mib):
            commit()
            size = filler.stat().st_size if filler.exists() else 0
            more = shutil.disk_usage(filler.parent).free - (mib << 20)
            subprocess.run(["fallocate", "-o", str(size), "-l", str(more), filler], check=True)
            commit()

        leave(700)
        wait_until(lambda: [s["id"] for s in sandbox.snapshots()] == [kept], "rolling snapshots have made way")
        wait_until(lambda: len(list(stack.dir.glob("pool/images/snap_*"))) == 1, "cached ones have too")
        assert stack.sql("SELECT pressure FROM nodes") == ""

        leave(20)
        wait_until(lambda: stack.sql("SELECT pressure FROM nodes"), "the node says that it is full")
        stack.api.request("POST", "/v1/sandboxes").refused(503, "capacity_unavailable", "pool")
        sleeper.post(":wake").refused(503, "capacity_unavailable", "pool")
        for verb in ["snapshot", "suspend", "fork"]:
            operation = sandbox.attempt(verb)
            assert (operation["terminal_error_code"], sandbox.state) == ("capacity_unavailable", "running")
            assert "pool is too full" in operation["terminal_error"]
        writer.write(b"\n")
        wait_until(lambda: shutil.disk_usage(filler.parent).free < 4 << 20, "the pool is full")
        time.sleep(3)
        filler.unlink()
        assert writer.ended()["exit_code"] == 0
        assert sandbox.sh("echo 3 > /proc/sys/vm/drop_caches; tr -cd x < /x | wc -c") == f"{80 << 20}\n"
        commit()
        wait_until(lambda: not stack.sql("SELECT pressure FROM nodes"), "the node has room again")
        sandbox.do("rollback", snapshot_id=kept)
        assert (sandbox.count(), sleeper.sh("cat /dev/shm/note")) == (0, "asleep\n")


def test_root_does_not_trust_a_stack_that_another_user_can_write(scratch):
    (scratch / "stack.json").write_text("{}")
    os.chown(scratch, 1000, 1000)
    for verb in [["up", "--detach", "--listen=127.0.0.1:0"], ["down", "--purge"]]:
        assert "must belong to root" in berth(*verb, "--dir", scratch).err
