"""Three nodes, two of each service, three NATS servers, PostgreSQL and S3: moves, losses and faults."""

import asyncio
import collections
import re
import shutil
import signal
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import Sandbox, wait_until
from bus import Team, script
from certificates import make_certificate
from cluster import HOST, LOST_S, Cluster
from s3 import MINIO
from stack import CLEAN_ENV, read_if_there
from workload import Workload

pytestmark = pytest.mark.skipif(not MINIO.exists(), reason="MinIO is installed with micromamba, which is missing")


@pytest.fixture(scope="module")
def shared_cluster(shared_scratch):
    folder = shared_scratch / "cluster"
    folder.mkdir(0o755)
    with Cluster(folder) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Whatever a test has done, nothing is left once its sandboxes are deleted."""
    cluster = shared_cluster
    yield cluster
    for name, node in cluster.nodes.items():
        node.set_link("up")
        cluster.api.request("POST", f"/v1/nodes/{name}:uncordon")
    cluster.api.delete_all()

    def leftovers():
        stored = cluster.stored_ids()
        rows = cluster.sql("""
            SELECT 'stray' FROM strays UNION ALL SELECT 'waiter' FROM waiting UNION ALL SELECT subject FROM outbox
            UNION ALL SELECT 'room on ' || id FROM nodes WHERE used_mib + used_sandboxes > 0
            UNION ALL SELECT id FROM operations WHERE completed_at IS NULL
            UNION ALL SELECT 'usage' FROM usage WHERE (sandboxes, memory_mib) <> (0, 0)""").splitlines()
        files = [path for node in cluster.nodes.values() for path in [*node.vmms(), *node.dir.glob("pool/vms/*")]]
        return [*rows, *files, *stored - set(cluster.sql("SELECT id FROM snapshots WHERE origin = 'base'").split())]

    deadline = time.monotonic() + 120
    while (left := leftovers()) and time.monotonic() < deadline:
        time.sleep(1)
    assert left == [], cluster.sql("SELECT snapshots::text FROM snapshots WHERE origin <> 'base'")


def on_node(cluster, name, count, **body):
    others = set(cluster.nodes) - {name}
    for other in others:
        cluster.api.request("POST", f"/v1/nodes/{other}:cordon").expect(200)
    made = [cluster.api.create(**body) for _ in range(count)]
    for other in others:
        cluster.api.request("POST", f"/v1/nodes/{other}:uncordon").expect(200)
    for number, sandbox in enumerate(made):
        sandbox.start_counter()
        assert sandbox.count(number + 1) == number + 1
    return made


@pytest.mark.full
def test_racing_schedulers_fill_every_node_and_overfill_none(cluster):
    with ThreadPoolExecutor(20) as pool:
        answers = list(
            pool.map(lambda number: cluster.apis[number % 2].request("POST", "/v1/sandboxes", {}), range(20))
        )
    assert collections.Counter(answer.status for answer in answers) == {202: 12, 503: 8}
    placed = [Sandbox(cluster.api, one) for one in cluster.api.ids()]
    assert collections.Counter(sandbox.get()["node_id"] for sandbox in placed) == {"n0": 4, "n1": 4, "n2": 4}
    waiter = cluster.api.request("POST", "/v1/sandboxes", {"queue_timeout": "5m"}).expect(202)["sandbox_id"]
    freed = placed[0].get()["node_id"]
    placed[0].delete()
    Sandbox(cluster.api, waiter).becomes("running")
    assert Sandbox(cluster.api, waiter).get()["node_id"] == freed


def test_a_drain_moves_every_sandbox_with_its_memory_and_its_streams(cluster):
    moved = on_node(cluster, "n0", 3, env={"WHERE": "anywhere"})
    moved[2].do("pause")
    process = moved[0].start("echo before; until [ -e /go ]; do sleep 0.1; done; echo after")
    with process.events() as events:
        assert "berth node drain" in cluster.nodes["n0"].admin("down").err
        result = cluster.berth("node", "drain", "n0")
        assert result.returncode == 0, result.err
        moved[0].becomes("running")
        moved[1].becomes("running")
        assert (moved[2].state, cluster.nodes["n0"].vmms()) == ("suspended", {})
        assert moved[0].sh("touch /go; echo $WHERE") == "anywhere\n"
        assert [event["type"] for event in events][-4:] == ["stdout", "stdout", "process_exited", "closed"]
    assert [sandbox.count() for sandbox in moved] == [1, 2, 3]
    assert "n0" not in {sandbox.get()["node_id"] for sandbox in moved}
    assert cluster.nodes["n0"].admin("down").returncode == 0
    wait_until(lambda: cluster.berth("node", "rm", "n0").returncode == 0, "the node can be removed")
    wait_until(lambda: "n0" not in cluster.berth("node", "ls").out, "it has gone")
    cluster.nodes["n0"].up()
    assert cluster.api.get("/v1/nodes/n0")["mode"] == "open"


def test_a_cut_off_node_s_sandboxes_are_adopted_again_or_have_their_disks_kept(cluster):
    untouched, woken, unsaved, deleted = on_node(cluster, "n1", 4)
    snapshots = [sandbox.snapshot() for sandbox in [untouched, woken]]
    local, left_behind = untouched.snapshot(durable=False), woken.snapshot(durable=False)
    process = untouched.start("sleep 999")
    assert (untouched.count(10), woken.count(10)) == (11, 12)
    woken.sh("echo newer > /note")
    cluster.nodes["n1"].set_link("down")
    doomed = unsaved.post(":pause").expect(202)["operation_id"]

    for sandbox, state in [(untouched, "suspended"), (woken, "suspended"), (unsaved, "failed"), (deleted, "failed")]:
        sandbox.becomes(state, 120)
    assert (cluster.api.get("/v1/nodes/n1")["state"], unsaved.get()["failure_code"]) == ("lost", "node_lost")
    assert "n1 was lost" in cluster.api.get(f"/v1/operations/{doomed}")["terminal_error"]
    assert re.search(rf"{snapshots[0]}, taken at .* \d+[sm] old", untouched.get()["conditions"][-1]["message"])
    assert woken.event("node_lost")["detail"]["snapshot_id"] == snapshots[1]
    assert [snapshot["id"] for snapshot in untouched.snapshots()] == snapshots[:1]
    assert (woken.count(100), woken.sh("ls /note || true")) == (102, "")
    deleted.delete()
    assert len(cluster.nodes["n1"].vmms()) == 4

    cluster.nodes["n1"].set_link("up")
    untouched.event("adopted")
    unsaved.event("adopted")
    assert (untouched.count(), unsaved.count(), process.get()["state"]) == (11, 3, "running")
    assert (len(untouched.get()["conditions"]), untouched.snapshots()[0]["id"]) == (2, local)
    kept = woken.event("disk_kept")["detail"]["disk_snapshot_id"]
    wait_until(
        lambda: cluster.api.get("/v1/nodes/n1")["usage"]["sandboxes"] == len(cluster.nodes["n1"].vmms()) == 2,
        "the others have ended",
    )
    assert (woken.count(), cluster.api.create(snapshot_id=kept).sh("cat /note")) == (102, "newer\n")
    assert cluster.api.create(snapshot_id=left_behind).count() == 2


@pytest.mark.minutes(15)
def test_an_upload_that_ends_long_after_it_was_given_up_is_collected(cluster):
    (sandbox,) = on_node(cluster, "n1", 1)
    cluster.nodes["n1"].set_link("down")
    sandbox.post(":snapshot").expect(202)
    sandbox.becomes("failed", 120)
    row = f"FROM snapshots WHERE sandbox_id = '{sandbox.id}' AND swept_at IS NOT NULL"
    # Until NATS drops the node, a third of the requests to remove them go there, and each costs half a minute.
    given_up = wait_until(lambda: cluster.sql(f"SELECT id {row}"), "its objects are removed a first time", 330)
    cluster.sql(f"""UPDATE snapshots SET swept_at = now() - interval '30 days', collect_at = now()
            WHERE id = '{given_up}';
        UPDATE nodes SET heard_since = now() - interval '31 days' WHERE id = 'n1'""")
    wait_until(
        lambda: cluster.sql(f"SELECT collect_at > now() + interval '1 h' {row}") == "t", "and a month later", 330
    )

    cluster.nodes["n1"].set_link("up")
    sandbox.event("adopted")
    assert f"upload {given_up}" in read_if_there(cluster.nodes["n1"].dir / "log/volume.log")
    wait_until(lambda: given_up not in cluster.stored_ids(), "they are removed again", 120)


def test_a_node_that_died_gives_back_its_disks(cluster):
    rebooted, put_away = on_node(cluster, "n2", 2)
    put_away.snapshot()
    for sandbox in [rebooted, put_away]:
        sandbox.sh("echo kept > /note; sync")
    cluster.nodes["n2"].power_off()
    rebooted.becomes("failed", 120)
    put_away.becomes("suspended")
    put_away.do("stop")
    cluster.nodes["n2"].up()
    rebooted.event("recovered")
    put_away.event("recovered")
    put_away.becomes("stopped", 120)
    assert [(sandbox.sh("cat /note"), sandbox.count()) for sandbox in [rebooted, put_away]] == [("kept\n", None)] * 2


@pytest.mark.parametrize(
    "part", ["scheduler", *(pytest.param(part, marks=pytest.mark.full) for part in ["nats", "postgres"])]
)
def test_an_outage_of_the_control_plane_loses_no_node(cluster, part):
    (sandbox,) = on_node(cluster, "n0", 1)
    names = [name for name in cluster.servers if name.startswith(part)]
    for name in names:
        cluster.servers[name].stop(signal.SIGQUIT if part == "postgres" else signal.SIGKILL)
    time.sleep(LOST_S + 5)
    # One node is also late to come back.
    cluster.nodes["n0"].set_link("down")
    for name in names:
        cluster.servers[name].start()
    time.sleep(6)
    cluster.nodes["n0"].set_link("up")
    wait_until(lambda: cluster.api.request("GET", "/v1/nodes/n0").json.get("state") == "ready", "the node is heard")
    assert sandbox.count() == 1
    assert cluster.sql(f"SELECT version FROM sandboxes WHERE id = '{sandbox.id}'") == "2"


@pytest.mark.full
def test_a_rolling_restart_loses_no_request(cluster):
    with Workload(cluster.apis, strict=True) as workload:
        for name in [name for name in cluster.servers if name.startswith(("edge", "scheduler", "credential"))]:
            workload.progress(2)
            assert cluster.restart(name, signal.SIGTERM) == 0
        for name in ["node", "volume", "gateway", "priv"]:
            for node in cluster.nodes.values():
                node.signal(name, signal.SIGTERM)
            workload.progress(2)
    assert [worker.setbacks for worker in workload.workers] == [0] * 3


@pytest.mark.full
def test_faults_under_a_steady_workload_lose_and_leak_nothing(cluster):
    def strike(fault, *arguments):
        print(time.strftime("%T"), fault.__name__, *arguments, flush=True)
        fault(*arguments)
        workload.progress()

    def outage(name, number):
        cluster.servers[name].stop(number)
        time.sleep(5)
        cluster.servers[name].start()

    def kill_on_nodes(name):
        for node in cluster.nodes.values():
            node.kill(name)

    def wipe_jetstream():
        for number in range(3):
            cluster.servers[f"nats{number}"].stop()
        for number in range(3):
            shutil.rmtree(cluster.dir / f"jetstream{number}")
            cluster.servers[f"nats{number}"].start()

    def lose_node(cut, mend):
        name = wait_until(
            lambda: (one := workload.workers[0].sandbox.get())["state"] == "running" and one["node_id"], "it runs"
        )
        cut(cluster.nodes[name])
        wait_until(lambda: cluster.api.get(f"/v1/nodes/{name}")["state"] == "lost", "the node is lost", 120)
        workload.progress()
        mend(cluster.nodes[name])

    with Workload(cluster.apis) as workload:
        for name in ["edge0", "scheduler0", "scheduler1", "credential0"]:
            strike(cluster.restart, name)
        for name in ["node", "volume", "gateway", "priv"]:
            strike(kill_on_nodes, name)
        for name in ["nats0", "nats1", "s3"]:
            strike(outage, name, signal.SIGKILL)
        strike(outage, "postgres", signal.SIGQUIT)
        strike(wipe_jetstream)
        assert [worker.setbacks for worker in workload.workers] == [0] * 3
        strike(lose_node, lambda node: node.set_link("down"), lambda node: node.set_link("up"))
        strike(lose_node, lambda node: node.power_off(), lambda node: node.up())
    for worker in workload.workers:
        worker.sandbox.do("suspend")
        assert worker.append()
    print(
        collections.Counter(operation["state"] for operation in workload.operations),
        [worker.setbacks for worker in workload.workers],
    )
    for operation in workload.operations:
        assert cluster.api.get(f"/v1/operations/{operation['id']}") == operation


def test_a_team_reaches_the_cluster_over_tls_and_nothing_trusts_another_certificate(cluster, scratch):
    creds = scratch / "team.creds"
    creds.write_text(cluster.berth("cluster", "team", "--dir", cluster.secrets, "org_default", "default").out)

    async def scenario():
        async with Team(f"tls://{HOST}:4223", creds, tls=ssl.create_default_context(cafile=cluster.roots)) as team:
            box = (await team.succeed(create={})).sandbox_id
            return (await team.succeed(exec=script(box, "echo over tls"))).exec_result.stdout

    assert asyncio.run(scenario()) == b"over tls\n"
    other, _ = make_certificate(scratch, f"IP:{HOST}", stem="other")
    refused = subprocess.run(
        cluster.program("scheduler", f"bus.ca={other}"), env=CLEAN_ENV, capture_output=True, timeout=60
    )
    assert (refused.returncode, b"bus.ca" in refused.stderr, b"connected" in refused.stderr) == (1, True, False), (
        refused.stderr
    )
